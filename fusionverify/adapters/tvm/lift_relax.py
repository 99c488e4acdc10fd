"""Relax functions as graphs. Inner functions are inlined, and a tuple is a list of values."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import tvm
import tvm_ffi
from msgspec.structs import replace
from tvm import relax

from fusionverify.adapters.tvm import operators, relax_values
from fusionverify.adapters.tvm.fields import unread_keys
from fusionverify.adapters.tvm.lift_tir import lift_tir
from fusionverify.adapters.tvm.lowering import alone
from fusionverify.adapters.tvm.relax_models import in_ours, is_modelled, operand_types
from fusionverify.adapters.tvm.relax_values import dimensions, dtype_of, size_text, type_of
from fusionverify.adapters.tvm.spellings import ARGUMENTS, CALL, FROM_PLAIN, FROM_REDUCTIONS, ORIGINS
from fusionverify.adapters.tvm.versions import constant_data
from fusionverify.ir.assembly import Assembly
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import ANY_RANK, Graph, Input, Node
from fusionverify.ir.layers import with_origins
from fusionverify.ir.loops import Loops
from fusionverify.ir.reasons import Reason
from fusionverify.ir.walk import fresh

__all__ = ["lift_relax", "operators"]

_DEEPEST_CALL = 50
# For each operator that is one of ours: its name, and ours for each of its attributes.
_OURS: dict[str, tuple[str, dict[str, str]]] = {
    **{theirs: (ours, {}) for theirs, ours in FROM_PLAIN.items()},
    **{theirs: (ours, {"axis": "axes", "keepdims": "keepdims"}) for theirs, ours in FROM_REDUCTIONS.items()},
    "matmul": ("matmul", {"out_dtype": "out_dtype"}),
    "nn.gelu_tanh": ("gelu", {}),
    "nn.leakyrelu": ("leaky_relu", {"alpha": "alpha"}),
    "nn.softmax": ("softmax", {"axis": "axis"}),
    "astype": ("cast", {"dtype": "dtype"}),
    "permute_dims": ("transpose", {"axes": "axes"}),
    "reshape": ("reshape", {"shape": "shape"}),
    "concat": ("concat", {"axis": "axis"}),
    "einsum": ("einsum", {"subscripts": "subscripts"}),
    "take": ("take", {"axis": "axis", "mode": "mode"}),
}
_VIEWS = ("reshape", "identity", "call", "cast", "transpose", "concat", "relax.")
_BODIES: dict[Any, Graph | None] = {}

Env: TypeAlias = dict[int, Any]
"""By the hash of a variable: a tensor's name, a list for a tuple, a `_Closure`, a `_Shape`, or a size."""


class _Closure(NamedTuple):
    function: Any
    env: Env


class _Shape(NamedTuple):
    sizes: tuple[int | str, ...]


def lift_relax(module: Any, entry: str) -> Graph:
    main, lifter, env = module[entry], _Lifter(module), Env()
    inputs = [lifter.parameter(str(param.name), param.ty, env) for param in main.params]
    try:
        graph = lifter.graph(lifter.function(_Closure(main, env), inputs, 0))
    except Unsupported as gap:
        outputs = tuple(f"result{k}" for k in range(_count(relax_values.result_type(main))))
        return Graph(tuple(lifter.parts.inputs), (), (), outputs, opaque=str(gap))
    return with_origins(graph, str(main.attrs[ORIGINS])) if main.attrs and ORIGINS in main.attrs else graph


def _count(kind: Any) -> int:
    return sum(map(_count, kind.fields)) if isinstance(kind, tvm.ir.TupleType) else 1


def _flat(value: Any) -> list[str]:
    if not isinstance(value, list | str):
        raise Unsupported("a value that is not a tensor")
    return [name for part in value for name in _flat(part)] if isinstance(value, list) else [value]


def _is_variable(size: Any) -> bool:
    return type(size).__name__ in ("Var", "SizeVar")


class _Lifter:
    def __init__(self, module: Any) -> None:
        self._module, self.parts = module, Assembly()
        self._notes: list[str] = []
        self._unread: list[str] = []
        self._constants: dict[Any, str] = {}
        self._symbols: dict[int, str] = {}

    def graph(self, result: Any) -> Graph:
        graph = self.parts.graph(*_flat(result))
        unread = (*self._unread, *_overwritten(graph))
        return replace(graph, notes=tuple(dict.fromkeys(self._notes)), unread=tuple(dict.fromkeys(unread)))

    def parameter(self, name: str, kind: Any, env: Env) -> str:
        if not isinstance(kind, relax.TensorType) or (sizes := dimensions(kind)) is None:
            raise Unsupported("a parameter that is not a tensor of known rank")
        for size in filter(_is_variable, sizes):
            if hash(size) not in self._symbols:
                self._symbols[hash(size)] = fresh(str(size.name), self._symbols.values())
                env[hash(size)] = repr(self._symbols[hash(size)])
        if not all(hasattr(size, "value") or _is_variable(size) for size in sizes):
            raise Unsupported("a size that is an expression")
        return self.parts.input(
            name, [self._symbols.get(hash(size)) or int(size.value) for size in sizes], dtype_of(kind)
        )

    def function(self, closure: _Closure, args: Sequence[Any], depth: int) -> Any:
        function = closure.function
        if depth > _DEEPEST_CALL or not isinstance(function, relax.Function):
            raise Unsupported("a recursive or external call")
        if len(args) != len(function.params):
            raise Malformed(
                Reason.ILL_FORMED,
                f"a function of {len(function.params)} parameters gets {len(args)} arguments",
            )
        self._unread += unread_keys(function.attrs, "attribute") if depth else ()
        env = closure.env | {hash(param): arg for param, arg in zip(function.params, args, strict=True)}
        return self._value(function.body, env, depth)

    def _match(self, pattern: Any, actual: Any, outer: Env, inner: Env) -> None:
        """Bind the sizes of `pattern`. A demand that the types do not show to be met is checked as the program runs."""
        if isinstance(pattern, tvm.ir.TupleType) and isinstance(actual, tvm.ir.TupleType):
            for a, b in zip(pattern.fields, actual.fields, strict=False):
                self._match(a, b, outer, inner)
        elif wanted := dimensions(pattern):
            if (given := dimensions(actual)) is None or len(given) != len(wanted):
                raise Unsupported("a match of sizes that are not known")
            for size, value in zip(wanted, (size_text(each, outer) for each in given), strict=True):
                if _is_variable(size):
                    inner.setdefault(hash(size), value)
                if (_is_variable(size) or hasattr(size, "value")) and size_text(size, inner) != value:
                    self._unread.append(f"the demand that {value} be {size}")

    def _value(self, node: Any, env: Env, depth: int, name: str | None = None) -> Any:
        match kind := type(node).__name__:
            case "Var" | "DataflowVar":
                if hash(node) not in env:
                    raise Malformed(Reason.ILL_FORMED, f"the variable {node.name} is used outside its scope")
                return env[hash(node)]
            case "GenericConst" | "Constant":
                if hash(node) not in self._constants:
                    dtype_of(node.ty)
                    self._constants[hash(node)] = self.parts.constant(
                        name or "constant", constant_data(node).numpy()
                    )
                    self._constants[node] = ""  # Kept alive, so that no other gets its address.
                return self._constants[hash(node)]
            case "SeqExpr":
                for binding in (binding for block in node.blocks for binding in block.bindings):
                    if isinstance(binding, relax.MatchCast):
                        self._match(binding.ty, binding.value.ty, env, env)
                    env[hash(binding.var)] = self._value(binding.value, env, depth, str(binding.var.name))
                return self._value(node.body, env, depth)
            case "Tuple":
                return [self._value(field, env, depth) for field in node.fields]
            case "TupleGetItem":
                return self._value(node.tuple_value, env, depth)[node.index]
            case "ShapeExpr":
                return _Shape(tuple(size_text(size, env) for size in node.values))
            case "Function":
                return _Closure(node, env)
            case "GlobalVar":
                return _Closure(self._module[node], {})
            case "If":
                return self._branch(node, env, depth, name)
            case "Call":
                return self._call(node, env, depth, name)
        raise Unsupported(f"the Relax expression {kind}")

    def _branch(self, node: Any, env: Env, depth: int, name: str | None) -> Any:
        condition, outer = _flat(self._value(node.cond, env, depth)), self.parts
        visible = outer.graph().names()
        bodies = []
        for branch in (node.true_branch, node.false_branch):
            constants, self.parts = dict(self._constants), Assembly(visible)
            try:
                bodies.append(self.parts.graph(*_flat(self._value(branch, dict(env), depth))))
            finally:  # What is not modelled still leaves the inputs of the outer graph.
                self._constants, self.parts = constants, outer
        used = sorted(
            {n for body in bodies for n in (*body.outputs, *(i for each in body.nodes for i in each.inputs))}
            & visible
        )
        then, otherwise = (
            replace(body, inputs=tuple(Input(n, ANY_RANK, "") for n in used)) for body in bodies
        )
        results = outer.several(
            len(then.outputs), "branch", *condition, *used, name=name, then=then, otherwise=otherwise
        )
        return _nested(results, node.ty)

    def _call(self, call: Any, env: Env, depth: int, name: str | None) -> Any:
        if not isinstance(call.op, tvm.ir.Op):
            callee = self._value(call.op, env, depth)
            inner = dict(callee.env)
            for param, arg in zip(getattr(callee.function, "params", ()), call.args, strict=False):
                self._match(param.ty, arg.ty, env, inner)
            return self.function(
                _Closure(callee.function, inner), [self._value(a, env, depth) for a in call.args], depth + 1
            )
        op = str(call.op.name).removeprefix("relax.")
        if op in ("call_tir", "call_tir_inplace"):
            return self._kernel(call, env, depth, name)
        if op == "shape_of" and (sizes := dimensions(call.args[0].ty)) is not None:
            return _Shape(tuple(size_text(size, env) for size in sizes))
        args, attrs, kinds = self._arguments(op, call, env, depth)
        ours, names = _OURS.get(op, ("", {}))
        if ours and attrs.keys() <= names.keys() and _is_as_ours(ours, attrs):
            return self._ours(op, call, args, {names[key]: value for key, value in attrs.items()}, name)
        key = (
            relax_values.type_key(call.attrs) if call.attrs is not None and not call.op.attrs_type_key else ""
        )
        if key or set(kinds) != {"tensor"}:
            attrs[CALL] = " ".join([*kinds, key]).strip()
        if len(call.ty_args):
            attrs["ty_args"] = relax_values.plain(call.ty_args)
        results = self.parts.several(_count(call.ty), f"relax.{op}", *args, name=name or op, **attrs)
        self._complete(self.parts.nodes.pop(), call, env)
        return _nested(results, call.ty)

    def _arguments(
        self, op: str, call: Any, env: Env, depth: int
    ) -> tuple[list[str], dict[str, Any], list[str]]:
        """The tensors, the other arguments together with the attributes, and the kind of each argument."""
        tensors, attrs, kinds = list[str](), relax_values.attributes_of(call.attrs), list[str]()
        names = itertools.chain(ARGUMENTS.get(op, ()), (f"argument{k}" for k in itertools.count()))
        for arg in call.args:
            fields = list(arg.ty.fields) if isinstance(arg.ty, tvm.ir.TupleType) else None
            if isinstance(arg.ty, relax.TensorType) or (
                fields and all(isinstance(f, relax.TensorType) for f in fields)
            ):
                tensors += _flat(self._value(arg, env, depth))
                kinds.append("tensors" if fields else "tensor")
            elif isinstance(arg.ty, relax.ShapeType) and "shape" not in attrs:
                attrs["shape"] = self._value(arg, env, depth).sizes
                kinds.append("shape")
            else:
                attrs[next(names)] = relax_values.argument(arg)
                kinds.append("value")
        if kinds.count("tensors") > 1:
            raise Unsupported(f"{op} of several tuples")
        return tensors, {key: value for key, value in attrs.items() if value is not None}, kinds

    def _ours(self, op: str, call: Any, args: list[str], attrs: dict[str, Any], name: str | None) -> str:
        if op == "nn.gelu_tanh":
            attrs["approximate"] = "tanh"
        if op == "matmul":
            attrs["out_dtype"] = (
                dtype_of(call.ty) if any(dtype_of(a.ty) != dtype_of(call.ty) for a in call.args) else None
            )
        if (
            op == "reshape"
            and sum(isinstance(size, str) for size in attrs["shape"]) == 1
            and 0 not in attrs["shape"]
        ):
            attrs["shape"] = tuple(-1 if isinstance(size, str) else size for size in attrs["shape"])
        return self.parts.node(_OURS[op][0], *args, name=name, **attrs)

    def _complete(self, node: Node, call: Any, env: Env) -> None:
        """A node that has no model gets a body if it can, and its declared types."""
        if not _count(call.ty):
            raise Unsupported(f"{node.op}, which is called for its effect,")
        kinds = list(call.ty.fields) if isinstance(call.ty, tvm.ir.TupleType) else [call.ty]
        if not is_modelled(node, operand_types(call), kinds, env):
            node = replace(node, types=tuple(type_of(kind, env) for kind in kinds))
            body = in_ours(node) or self._legalised(node, call, env)
            node = replace(node, body=body)
        self.parts.nodes.append(node)

    def _legalised(self, node: Node, call: Any, env: Env) -> Graph | None:
        """Trust TVM's own definition of the operator."""
        kinds = operand_types(call)
        key = (node.op, node.attrs, *(type_of(kind, env) for kind in kinds))
        if key not in _BODIES:
            _BODIES[key] = _lowered(call, env)
        if body := _BODIES[key]:
            self._notes.append(
                f"{node.op.removeprefix('relax.')} has no model of its own, and was lowered by TVM's LegalizeOps"
            )
            self._unread += body.unread
        return body

    def _kernel_arguments(
        self, call: Any, program: Loops, env: Env, depth: int
    ) -> tuple[list[str], tuple[Any, ...]]:
        """The tensors, and the sizes that stand among them."""
        given = list(getattr(call.args[1], "fields", ()))
        is_size = [not isinstance(each.ty, relax.TensorType) for each in given]
        if not any(is_size):
            return _flat(self._value(call.args[1], env, depth)), ()
        wanted = [each.scope == "size" for each in program.params]
        if (
            call.attrs is not None
            or len(call.args) > 2
            or is_size != wanted[: len(given)]
            or any(wanted[len(given) :])
        ):
            raise Unsupported("this way to pass numbers to a kernel")
        tensors = [
            self._value(each, env, depth) for each, size in zip(given, is_size, strict=True) if not size
        ]
        return _flat(tensors), tuple(size_text(each, env) for each in itertools.compress(given, is_size))

    def _kernel(self, call: Any, env: Env, depth: int, name: str | None) -> Any:
        function = self._module[call.args[0]]
        if not isinstance(function, tvm.tirx.PrimFunc):
            raise Unsupported("an external kernel")
        program = lift_tir(function)
        args, sizes = self._kernel_arguments(call, program, env, depth)
        self._unread += [*program.unread, *unread_keys(function.attrs, "attribute")]
        if len(call.args) > 2:
            self._unread.append("the sizes that are passed to a kernel")
            program = replace(program, params=tuple(each for each in program.params if each.scope != "size"))
        kinds = list(call.ty.fields) if isinstance(call.ty, tvm.ir.TupleType) else [call.ty]
        new = itertools.count(len(args))
        places = (
            [int(at) if at >= 0 else next(new) for at in call.attrs.inplace_indices]
            if call.attrs is not None
            else None
        )
        if (next(new) if places else len(args) + len(sizes) + len(kinds)) != len(program.params):
            raise Malformed(Reason.ILL_FORMED, "a call does not match the parameters of its loop program")
        digest = str(tvm_ffi.structural_hash(function)) if program.opaque else None
        results = self.parts.several(
            len(kinds), "call", *args, name=name, results=places, digest=digest, shape=sizes or None
        )
        self.parts.nodes[-1] = replace(
            self.parts.nodes[-1], program=program, types=tuple(type_of(k, env) for k in kinds)
        )
        overwritten = {
            args[at]: result for at, result in zip(places or (), results, strict=False) if at < len(args)
        }
        env.update(
            {
                key: overwritten[value]
                for key, value in env.items()
                if isinstance(value, str) and value in overwritten
            }
        )
        return _nested(results, call.ty)


def _nested(names: list[str], kind: Any) -> Any:
    rest = iter(names)

    def take(part: Any) -> Any:
        return [take(field) for field in part.fields] if isinstance(part, tvm.ir.TupleType) else next(rest)

    return take(kind)


def _is_as_ours(op: str, attrs: dict[str, Any]) -> bool:
    has_axis = "axis" in attrs or op not in ("concat", "take")
    return (
        has_axis
        and attrs.get("mode") != "nan"
        and "." not in attrs.get("subscripts", "")
        and attrs.get("axis") != ()
    )


def _lowered(call: Any, env: Env) -> Graph | None:
    try:
        lowered = relax.transform.LegalizeOps()(alone(call))
        if len(lowered.functions) < 2:
            return None
        lifter = _Lifter(lowered)
        inputs = [lifter.parts.input(str(param.name), ANY_RANK, "") for param in lowered["main"].params]
        return lifter.graph(lifter.function(_Closure(lowered["main"], dict(env)), inputs, 0))
    except Exception:
        return None


def _overwritten(graph: Graph) -> list[str]:
    """An in-place call is a plain one, unless what it overwrites may share its memory with a value still in use."""
    found = []
    for at, node in enumerate(graph.nodes):
        places: Any = dict(node.attrs).get("results", ()) if node.program else ()
        for name in (node.inputs[k] for k in places if k < len(node.inputs)):
            shared = {name}
            for earlier in (*reversed(graph.nodes[:at]), *graph.nodes[:at]):
                is_view = earlier.op.startswith(_VIEWS) and len(earlier.inputs) == 1
                if is_view and not shared.isdisjoint((*earlier.inputs, *earlier.outputs)):
                    shared.update(earlier.inputs, earlier.outputs)
            later = (n for each in graph.nodes[at + 1 :] for n in each.inputs)
            others = (n for k, n in enumerate(node.inputs) if k not in places and n != name)
            if shared.intersection(
                [*later, *others, *graph.outputs, *(each.name for each in graph.inputs), *graph.weights]
            ):
                found.append(f"the in-place write to {name}, whose memory may still be in use")
    return found
