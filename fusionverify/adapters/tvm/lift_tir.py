"""PrimFuncs as loop programs. With a node that is not modelled, only the parameters are lifted."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import tvm
import tvm_ffi

from fusionverify.adapters.tvm.fields import unread_keys
from fusionverify.adapters.tvm.spellings import FROM_CALLS, FROM_NODES, LOOP_KINDS, THREAD_BINDING
from fusionverify.adapters.tvm.threads import as_lowered
from fusionverify.adapters.tvm.versions import buffer_of
from fusionverify.ir.build import cast, const, integer
from fusionverify.ir.dtypes import INTEGERS
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.indices import is_static
from fusionverify.ir.loops import (
    BARRIER,
    Annotations,
    Axis,
    Block,
    Buffer,
    Const,
    Expr,
    For,
    If,
    Load,
    Loops,
    Op,
    Region,
    Stmt,
    Store,
    Var,
)
from fusionverify.ir.reasons import Reason
from fusionverify.ir.scalars import COMPARISONS
from fusionverify.ir.walk import (
    fresh,
    loads,
    may_trap,
    subexpressions,
)
from fusionverify.ir.wellformed import check_dtype

_AXES: dict[int, Literal["spatial", "reduce", "opaque"]] = {0: "spatial", 2: "reduce"}


class _View(NamedTuple):
    """A buffer, or with `offsets` a window that a `match_buffer` opens on one."""

    buffer: Buffer
    offsets: tuple[Expr, ...] | None = None


def lift_tir(function: Any) -> Loops:
    return _TirLifter().function(function)


def _dtype(node: Any) -> str:
    dtype = getattr(node.ty, "dtype", None)
    if dtype is None:
        raise Unsupported("a handle or pointer")
    name = str(dtype)
    check_dtype(name)
    return name


def _promoted(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """A pass can leave operands of two types, which TVM then promotes while it lowers them."""
    if a.dtype == b.dtype:
        return a, b
    dtype = _dtype(tvm.tirx.Var("a", a.dtype) + tvm.tirx.Var("b", b.dtype))
    return cast(a, dtype), cast(b, dtype)


def _is_barrier(call: Any) -> bool:
    is_sync = str(getattr(getattr(call, "op", None), "name", "")).endswith(".tvm_storage_sync")
    return is_sync and str(call.args[0].value).startswith("shared")


def _is_row_major(kind: Any) -> bool:
    if (layout := getattr(kind, "layout", None)) is None:
        return True
    return bool(tvm_ffi.structural_equal(layout, tvm.tirx.decl_buffer(kind.shape, kind.dtype).ty.layout))


class _TirLifter:
    def __init__(self) -> None:
        self._vars: dict[int, Expr] = {}
        self._var_names: set[str] = set()
        self._views: dict[int, _View] = {}
        self._buffer_names: set[str] = set()
        self._in_signature = False
        self._unread: list[str] = []

    def _annotations(self, node: Any) -> Annotations:
        if not (found := node.annotations):
            return ()
        self._unread += unread_keys(found, "annotation")
        plain = ((str(key), getattr(value, "value", value)) for key, value in found.items())
        return tuple(
            sorted(
                (k, str(v) if isinstance(v, str) else v) for k, v in plain if isinstance(v, int | float | str)
            )
        )

    def function(self, function: Any) -> Loops:
        natives = list(function.params)
        self._in_signature = True
        buffers = {i: self._declare(p) for i, p in enumerate(natives) if type(p.ty).__name__ == "BufferType"}
        self._in_signature = False
        params = tuple(buffers.get(i) or self._scalar(native) for i, native in enumerate(natives))
        try:
            body = as_lowered(function, self._body(function.body))
        except Unsupported as gap:
            return Loops(params, (), (), opaque=str(gap))
        allocs: tuple[Buffer, ...] = ()
        match body:
            case (Block(axes=(), init=(), where=None) as root,):
                allocs, body = root.allocs, root.body
        return Loops(params, allocs, body, tuple(dict.fromkeys(self._unread)))

    def _scalar(self, native: Any) -> Buffer:
        """An integer parameter that sizes a buffer is a size, and any other is data."""
        known = self._vars.get(hash(native))
        if isinstance(known, Var):
            self._buffer_names.add(known.name)
            return Buffer(known.name, (), known.dtype, "size")
        buffer = Buffer(self._buffer_name(native.name), (), _dtype(native), "value")
        self._vars[hash(native)] = Load(buffer.name, (), buffer.dtype)
        return buffer

    def _buffer_name(self, wanted: str) -> str:
        name = fresh(str(wanted), self._buffer_names)
        self._buffer_names.add(name)
        return name

    def _declare(self, native: Any) -> Buffer:
        kind = native.ty
        if len(kind.strides) or getattr(kind.elem_offset, "value", 0):
            raise Unsupported("a buffer with strides or an offset")
        if not _is_row_major(kind) or len(getattr(kind, "allocated_addr", ())):
            self._unread.append(f"the layout or address of {native.name}")
        sizes = self._all(kind.shape)
        shape = tuple(int(size.value) if isinstance(size, Const) else size for size in sizes)
        buffer = Buffer(
            self._buffer_name(native.name), shape, _dtype(native), str(kind.storage_scope) or "global"
        )
        self._views[hash(native)] = _View(buffer)
        return buffer

    def _bind(self, native: Any) -> Var:
        var = Var(fresh(str(native.name), self._var_names), _dtype(native))
        self._vars[hash(native)] = var
        self._var_names.add(var.name)
        return var

    def _release(self, native: Any, var: Var) -> None:
        self._vars.pop(hash(native), None)
        self._var_names.discard(var.name)

    def _access(self, native: Any, indices: tuple[Expr, ...]) -> tuple[Buffer, tuple[Expr, ...]]:
        view = self._views.get(hash(native))
        if view is None:
            raise Malformed(
                Reason.ILL_FORMED,
                f"the buffer {native.name} is used but is neither a parameter nor allocated",
            )
        if view.offsets is None:
            return view.buffer, indices
        fixed = len(view.offsets) - len(indices)
        moved = (
            Op("add", (a, cast(i, a.dtype)), a.dtype)
            for a, i in zip(view.offsets[fixed:], indices, strict=True)
        )
        return view.buffer, (*view.offsets[:fixed], *moved)

    def _all(self, nodes: Iterable[Any]) -> tuple[Expr, ...]:
        return tuple([self._expr(node) for node in nodes])

    def _expr(self, node: Any) -> Expr:
        kind = type(node).__name__
        match kind:
            case "Var" | "SizeVar":
                if (known := self._vars.get(hash(node))) is not None:
                    return known
                if self._in_signature:
                    return self._bind(node)
                raise Malformed(Reason.ILL_FORMED, f"the variable {node.name} is used outside its scope")
            case "IntImm":
                return integer(node.value, _dtype(node))
            case "FloatImm":
                return const(node.value, _dtype(node))
            case "TensorLoad" | "BufferLoad":
                if getattr(node, "predicate", None) is not None:
                    raise Unsupported("a masked load")
                buffer, indices = self._access(buffer_of(node), self._all(node.indices))
                return Load(buffer.name, indices, buffer.dtype)
            case "Cast":
                return Op("cast", (self._expr(node.value),), _dtype(node))
            case "Not":
                return Op("not", (self._expr(node.a),), "bool")
            case "BitwiseNot":
                return self._complement(self._expr(node.a))
            case "Select":
                return Op(
                    "select", self._all((node.condition, node.true_value, node.false_value)), _dtype(node)
                )
            case "Let":
                self._vars[hash(node.var)] = value = self._expr(node.value)
                self._lose_place(value)
                return self._expr(node.body)
            case "Call":
                return self._call(node)
        if kind not in FROM_NODES:
            raise Unsupported(f"the TIR expression {kind}")
        op, operands = FROM_NODES[kind], (self._expr(node.a), self._expr(node.b))
        if op not in ("and", "or"):
            operands = _promoted(*operands)
        return Op(op, operands, "bool" if op in COMPARISONS or op in ("and", "or") else operands[0].dtype)

    def _lose_place(self, value: Expr) -> None:
        """This value is computed where it is used, or not at all, which moves any trap in it."""
        if any(map(may_trap, subexpressions(value))) or not all(
            is_static(i) for each in loads(value) for i in each.indices
        ):
            self._unread.append("a bound or unused value that can trap")

    def _complement(self, value: Expr) -> Expr:
        return Op("bitxor", (value, const(-1, value.dtype)), value.dtype)

    def _call(self, node: Any) -> Expr:
        if not isinstance(node.op, tvm.ir.Op):
            raise Unsupported("a call to another function")
        name = str(node.op.name).partition(".")[2]
        if name == "likely":
            return self._expr(node.args[0])
        if name == "bitwise_not":
            return self._complement(self._expr(node.args[0]))
        if name not in FROM_CALLS:
            raise Unsupported(f"the intrinsic {name}")
        return Op(FROM_CALLS[name], self._all(node.args), _dtype(node))

    def _body(self, node: Any) -> tuple[Stmt, ...]:
        return (
            ()
            if node is None
            else self._sequence(list(node.seq) if type(node).__name__ == "SeqStmt" else [node])
        )

    def _sequence(self, nodes: Sequence[Any]) -> tuple[Stmt, ...]:
        """An allocation or a binding holds for the rest of its sequence."""
        result: list[Stmt] = []
        for at, node in enumerate(nodes):
            match type(node).__name__:
                case "AllocBuffer":
                    buffer, first = self._declare(node.buffer), list[Stmt]()
                    self._annotations(node)
                case "Bind" if is_static(value := self._expr(node.value)):
                    self._vars[hash(node.var)] = value
                    self._lose_place(value)
                    continue
                case "Bind":
                    buffer = Buffer(self._buffer_name(node.var.name), (), value.dtype, "local")
                    first = [Store(buffer.name, (), value)]
                    self._vars[hash(node.var)] = Load(buffer.name, (), buffer.dtype)
                case _:
                    result.extend(self._statement(node))
                    continue
            return (
                *result,
                Block(buffer.name, (), (*first, *self._sequence(nodes[at + 1 :])), allocs=(buffer,)),
            )
        return tuple(result)

    def _statement(self, node: Any) -> tuple[Stmt, ...]:
        match kind := type(node).__name__:
            case "BufferStore" if getattr(node, "predicate", None) is None:
                buffer, indices = self._access(node.buffer, self._all(node.indices))
                return (Store(buffer.name, indices, self._expr(node.value)),)
            case "For":
                return (self._loop(node),)
            case "SBlockRealize":
                return (self._block(node),)
            case "SeqStmt":
                return self._body(node)
            case "IfThenElse":
                return (
                    If(self._expr(node.condition), self._body(node.then_case), self._body(node.else_case)),
                )
            case "Evaluate" if _is_barrier(node.value):
                return (BARRIER,)
            case "Evaluate":
                self._lose_place(self._expr(node.value))
                return ()
        raise Unsupported(f"the TIR statement {kind}")

    def _loop(self, node: Any) -> For:
        if node.step is not None and getattr(node.step, "value", None) != 1:
            raise Unsupported("a loop with a step")
        start, extent, native, code = (
            self._expr(node.min),
            self._expr(node.extent),
            node.loop_var,
            int(node.kind),
        )
        kind = str(node.thread_binding.thread_tag) if code == THREAD_BINDING else LOOP_KINDS[code]
        var = self._bind(native)
        body = self._body(node.body)
        self._release(native, var)
        return For(var, extent, body, start, kind, self._annotations(node))

    def _region(self, node: Any) -> Region:
        spans = list(node.region)
        buffer, starts = self._access(buffer_of(node), self._all(span.min for span in spans))
        extents = (Const(1),) * (len(starts) - len(spans)) + self._all(span.extent for span in spans)
        return Region(buffer.name, tuple(zip(starts, extents, strict=True)))

    def _match(self, window: Any, source: Any) -> None:
        """A size of the window that is a new variable takes the extent of the region."""
        spans, kind = list(source.region), window.ty
        view = self._views[hash(window)] = _View(
            *self._access(buffer_of(source), self._all(s.min for s in spans))
        )
        extents = self._all(span.extent for span in spans[len(spans) - len(kind.shape) :])
        for size, extent in zip(kind.shape, extents, strict=False):
            if type(size).__name__ in ("Var", "SizeVar") and hash(size) not in self._vars:
                self._vars[hash(size)] = cast(extent, _dtype(size))
        if _dtype(window) != view.buffer.dtype:
            raise Unsupported("a match_buffer that changes the type")
        if any(hasattr(stride, "value") for stride in kind.strides) or not _is_row_major(kind):
            self._unread.append(f"the strides or layout of {window.name}")

    def _block(self, node: Any) -> Block:
        block, bindings, where = node.block, self._all(node.iter_values), self._expr(node.predicate)
        natives = [(axis.var, axis.iter_type, axis.dom) for axis in block.iter_vars]
        domains = [(self._expr(dom.min), self._expr(dom.extent)) for _, _, dom in natives]
        axes = tuple(
            Axis(self._bind(var), _AXES.get(int(kind), "opaque"), extent, binding, start)
            for (var, kind, _), (start, extent), binding in zip(natives, domains, bindings, strict=True)
        )
        allocs = tuple(map(self._declare, block.alloc_buffers))
        for match in block.match_buffers:
            self._match(match.buffer, match.source)
        reads, writes = tuple(map(self._region, block.reads)), tuple(map(self._region, block.writes))
        body, init = self._body(block.body), self._body(block.init)
        for (var, _, _), axis in zip(natives, axes, strict=True):
            self._release(var, axis.var)
        predicate = None if isinstance(where, Const) and where.dtype in INTEGERS and where.value else where
        return Block(
            str(block.name_hint), axes, body, init, predicate, reads, writes, allocs, self._annotations(block)
        )
