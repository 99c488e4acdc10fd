"""Relax functions as graphs. Inner functions are inlined, and a tuple is a list of values."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm
from msgspec.structs import replace
from tvm import relax

from fusionverify.adapters.tvm.fields import field_names, unread_keys
from fusionverify.adapters.tvm.lift_tir import lift_tir
from fusionverify.adapters.tvm.relax_ops import FROM_PLAIN, FROM_REDUCTIONS, ORIGINS
from fusionverify.adapters.tvm.versions import constant_data
from fusionverify.ir.assembly import Assembly
from fusionverify.ir.dtypes import FLOATS, limits
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Graph
from fusionverify.ir.layers import with_origins
from fusionverify.ir.wellformed import check_dtype

_DEEPEST_CALL = 50


class _Closure(NamedTuple):
    function: Any
    env: dict[int, Any]


# The attributes that the rows read. An operator with any other is left to TVM's own definition.
_READ = {
    "axis",
    "axes",
    "keepdims",
    "out_dtype",
    "dtype",
    "alpha",
    "subscripts",
    "mode",
    "indices_or_sections",
}


def lift_relax(module: Any, entry: str) -> Graph:
    main, lifter = module[entry], _Lifter(module)
    inputs = [lifter.parts.input(str(p.name), _shape(p.ty), _dtype(p.ty)) for p in main.params]
    graph = lifter.parts.graph(*_flat(lifter.function(_Closure(main, {}), inputs, 0)))
    graph = replace(
        graph, notes=tuple(dict.fromkeys(lifter.notes)), unread=tuple(dict.fromkeys(lifter.unread))
    )
    return with_origins(graph, str(main.attrs[ORIGINS])) if main.attrs and ORIGINS in main.attrs else graph


def _flat(value: Any) -> list[str]:
    if isinstance(value, _Closure):
        raise Unsupported("a function as a result")
    return [name for part in value for name in _flat(part)] if isinstance(value, list) else [value]


def _dtype(kind: Any) -> str:
    check_dtype(str(getattr(kind, "dtype", kind)))
    return str(kind.dtype)


def _shape(kind: Any) -> list[int | str]:
    values = getattr(getattr(kind, "shape", None), "values", None)
    if values is None:
        raise Unsupported("a parameter that is not a tensor of known rank")
    if not all(hasattr(size, "value") or hasattr(size, "name") for size in values):
        raise Unsupported("a size that is an expression")
    return [int(size.value) if hasattr(size, "value") else str(size.name) for size in values]


def _ints(values: Any) -> list[int] | None:
    return None if values is None else [int(value) for value in values]


class _Lifter:
    def __init__(self, module: Any) -> None:
        self._module, self.parts = module, Assembly()
        self.notes: list[str] = []
        self.unread: list[str] = []

    def function(self, closure: _Closure, args: Sequence[Any], depth: int) -> Any:
        function = closure.function
        if depth > _DEEPEST_CALL or not isinstance(function, relax.Function):
            raise Unsupported("a recursive or external call")
        self.unread += unread_keys(function.attrs, "attribute") if depth else ()
        env = closure.env | {hash(param): arg for param, arg in zip(function.params, args, strict=True)}
        for binding in (binding for block in function.body.blocks for binding in block.bindings):
            if not isinstance(binding, relax.VarBinding):
                raise Unsupported("match_cast")
            env[hash(binding.var)] = self._value(binding.value, env, depth, str(binding.var.name))
        return self._value(function.body.body, env, depth)

    def _value(self, node: Any, env: dict[int, Any], depth: int, name: str | None = None) -> Any:
        match kind := type(node).__name__:
            case "Var" | "DataflowVar":
                if hash(node) not in env:
                    raise Malformed("ill-formed", f"the variable {node.name} is used outside its scope")
                return env[hash(node)]
            case "GenericConst" | "Constant":
                _dtype(node.ty)
                return self.parts.constant(name or "constant", constant_data(node).numpy())
            case "Tuple":
                return [self._value(field, env, depth) for field in node.fields]
            case "TupleGetItem":
                return self._value(node.tuple_value, env, depth)[node.index]
            case "Function":
                return _Closure(node, env)
            case "Call":
                return self._call(node, env, depth, name)
        raise Unsupported(f"the Relax expression {kind}")

    def _call(self, call: Any, env: dict[int, Any], depth: int, name: str | None) -> Any:
        if not isinstance(call.op, tvm.ir.Op):
            callee = (
                _Closure(self._module[call.op], {})
                if isinstance(call.op, tvm.ir.GlobalVar)
                else self._value(call.op, env, depth)
            )
            return self.function(callee, [self._value(arg, env, depth) for arg in call.args], depth + 1)
        op = str(call.op.name).removeprefix("relax.")
        if op == "call_tir" and len(call.args) == 2:
            return self._kernel(call, _flat(self._value(call.args[1], env, depth)), name)
        if op.startswith("call_"):
            raise Unsupported(f"the operator {op} with these arguments")
        tensors = [arg for arg in call.args if isinstance(arg.ty, relax.TensorType | tvm.ir.TupleType)]
        args = [self._value(arg, env, depth) for arg in tensors]
        return self._operator(op, call, args, name) or self._legalised(op, call, tensors, args, depth)

    def _kernel(self, call: Any, args: list[str], name: str | None) -> Any:
        program = lift_tir(self._module[call.args[0]])
        self.unread += [*program.unread, *unread_keys(self._module[call.args[0]].attrs, "attribute")]
        results = []
        for position in range(len(program.params) - len(args)):
            results.append(self.parts.node("call", *args, name=name, result=position or None))
            self.parts.nodes[-1] = replace(self.parts.nodes[-1], program=program)
        return results if isinstance(call.ty, tvm.ir.TupleType) else results[0]

    def _operator(self, op: str, call: Any, args: list[Any], name: str | None) -> Any:
        """None if the operator has no row."""
        attrs, node = call.attrs, self.parts.node
        if attrs is not None and not _READ.issuperset(field_names(attrs)):
            return None
        if op in FROM_PLAIN and len(args) == len(call.args):
            return node(FROM_PLAIN[op], *args, name=name)
        if op in FROM_REDUCTIONS:
            return node(
                FROM_REDUCTIONS[op], *args, name=name, axes=_ints(attrs.axis), keepdims=bool(attrs.keepdims)
            )
        match op:
            case "matmul":
                widened = _dtype(call.ty) != _dtype(call.args[0].ty) or _dtype(call.ty) != _dtype(
                    call.args[1].ty
                )
                return node("matmul", *args, name=name, out_dtype=_dtype(call.ty) if widened else None)
            case "nn.gelu_tanh":
                return node("gelu", *args, name=name, approximate="tanh")
            case "nn.leakyrelu":
                return node("leaky_relu", *args, name=name, alpha=float(attrs.alpha))
            case "nn.softmax":
                return node("softmax", *args, name=name, axis=int(attrs.axis))
            case "astype":
                return node("cast", *args, name=name, dtype=_dtype(call.ty))
            case "permute_dims":
                return node("transpose", *args, name=name, axes=_ints(attrs.axes))
            case "reshape" | "flatten" | "squeeze" | "expand_dims" if (
                sum(isinstance(n, str) for n in _shape(call.ty)) < 2
            ):
                return node(
                    "reshape",
                    *args,
                    name=name,
                    shape=[-1 if isinstance(n, str) else n for n in _shape(call.ty)],
                )
            case "concat" if attrs.axis is not None:
                return node("concat", *args[0], name=name, axis=int(attrs.axis))
            case "einsum" if "..." not in str(attrs.subscripts):
                return node("einsum", *args[0], name=name, subscripts=str(attrs.subscripts))
            case "take" if (
                attrs.axis is not None and len(args) == 2 and str(attrs.mode) in ("fast", "clip", "wrap")
            ):
                return node("take", *args, name=name, axis=int(attrs.axis), mode=str(attrs.mode))
            case "clip" if all(hasattr(limit, "value") for limit in call.args[1:]):
                dtype, given = _dtype(call.ty), [limit.value for limit in call.args[1:]]
                if dtype in FLOATS or all(limits(dtype)[0] <= limit <= limits(dtype)[1] for limit in given):
                    low, high = (self.parts.constant("limit", np.array(limit), dtype) for limit in given)
                    return node("max", node("min", args[0], high), low, name=name)
            case "split":
                sizes = [_shape(field)[int(attrs.axis)] for field in call.ty.fields]
                if all(isinstance(size, int) for size in sizes):
                    edges = np.cumsum([0, *sizes]).tolist()
                    return [
                        node("slice", *args, axis=int(attrs.axis), start=a, stop=b)
                        for a, b in itertools.pairwise(edges)
                    ]
        return None

    def _legalised(self, op: str, call: Any, tensors: list[Any], args: list[Any], depth: int) -> Any:
        """Trust TVM's own definition of an operator that has no row."""
        builder = relax.BlockBuilder()
        params = {hash(arg): relax.Var(f"p{k}", arg.ty) for k, arg in enumerate(tensors)}
        try:
            with builder.function("main", list(params.values())):
                operands = [params.get(hash(arg), arg) for arg in call.args]
                builder.emit_func_output(
                    builder.emit(relax.Call(call.op, operands, call.attrs, call.ty_args))
                )
            lowered = relax.transform.LegalizeOps()(builder.get())
        except Exception:
            raise Unsupported(f"the Relax operator {op}") from None
        if len(lowered.functions) < 2:
            raise Unsupported(f"the Relax operator {op}")
        self.notes.append(f"{op} has no model of its own, and was lowered by TVM's LegalizeOps")
        outer, self._module = self._module, lowered
        result = self.function(
            _Closure(lowered["main"], {}),
            list({hash(t): a for t, a in zip(tensors, args, strict=True)}.values()),
            depth + 1,
        )
        self._module = outer
        return result
