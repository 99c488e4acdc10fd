"""Graphs as Relax modules."""

import itertools
import json
from contextlib import nullcontext
from operator import attrgetter
from typing import Any

import numpy as np
import tvm
from tvm import relax

from fusionverify.adapters.protocol import Names
from fusionverify.adapters.spelling import Speller, Spelling, in_others, spelt, take_in_range
from fusionverify.adapters.tvm.emit_tir import emit_tir
from fusionverify.adapters.tvm.relax_values import decoded, make_attributes, refuse_foreign_calls, size_expr
from fusionverify.adapters.tvm.spellings import (
    ARGUMENTS,
    CALL,
    NO_DATAFLOW,
    ORIGINS,
    OTHERS,
    PLAIN,
    REDUCTIONS,
)
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import Encoded, Graph, Node
from fusionverify.ir.inference import typing_of
from fusionverify.ir.layers import dump_origins
from fusionverify.ir.symbols import is_symbolic

op = relax.op
_END = 2**31


def _take(s: Speller, x: str, indices: str, axis: int = 0, mode: str = "fast") -> str | None:
    return s("take", x, take_in_range(s, x, indices, axis, mode), axis=axis) if mode == "signed" else None


def _slice(s: Speller, x: str, axis: int, start: int, stop: int | None = None, step: int = 1) -> str:
    end = stop if stop is not None else _END if step > 0 else -_END
    bounds = {"axes": [axis % s.type(x).rank], "begin": [start], "end": [end], "strides": [step]}
    return s("relax.strided_slice", x, **bounds, assume_inbound=False, call="tensor value value value value")


def _expand(s: Speller, x: str, shape: tuple[int, ...]) -> str:
    whole = np.broadcast_shapes(s.type(x).shape, shape)
    return s("relax.broadcast_to", x, shape=whole, call="tensor shape")


SPELLINGS: dict[str, Spelling] = {
    **in_others(["linear", "dropout", "clip", "add", "min", "max", "exp2", "log2", "log1p"]),
    "silu": lambda s, x, alpha=1.0: None if alpha == 1 else in_others(["silu"])["silu"](s, x, alpha),
    "mod": lambda s, a, b: s("relax.mod", a, b),
    "floormod": lambda s, a, b: s("relax.floor_mod", a, b),
    "floordiv": lambda s, a, b: s("relax.floor_divide", a, b),
    "take": _take,
    "slice": _slice,
    "expand": _expand,
}


def names_of(node: Node) -> Names:
    name = (PLAIN | REDUCTIONS | OTHERS).get(node.op, node.op.removeprefix("relax."))
    is_known = f"relax.{name}" in tvm.ir.Op.list_op_names() and name not in ("concat", "einsum")
    operands = [str(each.name) for each in tvm.ir.Op.get(f"relax.{name}").arguments] if is_known else []
    return Names(f"R.{name}", operands, {"axes": "axis"} if node.op in REDUCTIONS else {})


def constant(values: Any) -> Any:
    return relax.const(tvm.runtime.tensor(np.array(values, order="C")), values.dtype.name)


def emit_relax(graph: Graph) -> Any:
    if graph.opaque:
        raise Unsupported(graph.opaque)
    attrs = {key: json.loads(value) for key, value in graph.habits if key != NO_DATAFLOW}
    origins = {ORIGINS: dump_origins(graph)} if graph.origins() else {}
    return _Emitter(spelt(graph, SPELLINGS)).module(attrs | origins)


class _Emitter:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._builder, self._sizes = graph, relax.BlockBuilder(), dict[str, Any]()

    def _variable(self, name: str) -> Any:
        return self._sizes.setdefault(name, tvm.tirx.Var(name, "int64"))

    def _shape(self, sizes: Any) -> list[Any]:
        return [size if size == -1 else size_expr(size, self._variable) for size in sizes]

    def module(self, attrs: dict[str, Any]) -> Any:
        graph, builder = self._graph, self._builder
        shapes = (
            [self._variable(n) if isinstance(n, str) else n for n in each.shape] for each in graph.inputs
        )
        params = [
            relax.Var(each.name, relax.TensorType(shape, each.dtype))
            for each, shape in zip(graph.inputs, shapes, strict=True)
        ]
        values = {each.name: param for each, param in zip(graph.inputs, params, strict=True)}
        values |= {each.name: constant(each.array) for each in graph.constants}
        used = {*graph.outputs, *(name for node in graph.nodes for name in node.inputs)}
        is_plain = (NO_DATAFLOW, "") in graph.habits
        entry = attrs.pop("global_symbol", "main")
        if not str(entry).isidentifier():  # TVM would print it as it is, and a printed program is code.
            raise Unsupported(f"the function name {entry!r}")
        with builder.function(entry, params, attrs=attrs or None):
            with nullcontext() if is_plain else builder.dataflow():
                for node in graph.nodes:
                    made = builder.normalize(self._call(node, [values[name] for name in node.inputs]))
                    if not isinstance(made.ty, tvm.ir.TupleType):
                        values[node.output] = builder.emit(made, node.output)
                        continue
                    made = builder.emit(made, f"{node.output}_tuple")
                    values |= {
                        name: builder.emit(made[k], name)
                        for k, name in enumerate(node.outputs)
                        if name in used
                    }
                outputs = [values[name] for name in graph.outputs]
                result = outputs[0] if len(outputs) == 1 else relax.Tuple(outputs)
                result = result if is_plain else builder.emit_output(result)
            builder.emit_func_output(result)
        return builder.get()

    def _call(self, node: Node, args: list[Any]) -> Any:
        if node.program:
            return self._kernel(node, args)
        return self._own(node, args) if node.op.startswith("relax.") else self._ours(node, args)

    def _kernel(self, node: Node, args: list[Any]) -> Any:
        assert node.program is not None
        function = self._builder.add_func(emit_tir(node.program).without_attr("global_symbol"), "kernel")
        types = [typing_of(self._graph).complete()[name] for name in node.outputs]
        shapes = [
            node.types[k].shape if is_symbolic(*each.shape) else each.shape for k, each in enumerate(types)
        ]
        kinds = [
            relax.TensorType(self._shape(shape), each.dtype)
            for shape, each in zip(shapes, types, strict=True)
        ]
        result, places = kinds if node.more else kinds[0], dict[str, Any](node.attrs).get("results")
        if passed := dict[str, Any](node.attrs).get("shape"):
            sizes, tensors = iter(self._shape(passed)), iter(args)
            given = node.program.params[: len(args) + len(passed)]
            args = [next(sizes if each.scope == "size" else tensors) for each in given]
        if places is None:
            return relax.call_tir(function, relax.Tuple(args), result)
        return relax.call_tir_inplace(
            function, relax.Tuple(args), [at if at < len(args) else -1 for at in places], result
        )

    def _own(self, node: Node, tensors: list[Any]) -> Any:
        refuse_foreign_calls(node.op)
        attrs, native = dict[str, Any](node.attrs), tvm.ir.Op.get(node.op)
        kinds, key = attrs.pop(CALL, "tensor " * len(tensors)).split(), str(native.attrs_type_key)
        key = kinds.pop() if kinds and "." in kinds[-1] else key
        names = itertools.chain(
            ARGUMENTS.get(node.op.removeprefix("relax."), ()), (f"argument{k}" for k in itertools.count())
        )
        rest, args = iter(tensors), []
        for kind in kinds:
            if kind == "tensors":
                args.append(relax.Tuple(list(itertools.islice(rest, len(tensors) - kinds.count("tensor")))))
            elif kind == "shape":
                args.append(relax.ShapeExpr(self._shape(attrs.pop("shape"))))
            else:
                args.append(next(rest) if kind == "tensor" else self._argument(attrs.pop(next(names))))
        ty_args = self._argument(attrs.pop("ty_args")) if "ty_args" in attrs else None
        return relax.Call(native, [*args, *rest], make_attributes(key, attrs) if key else None, ty_args)

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Encoded):
            return decoded(value)
        return (
            relax.Tuple([*map(self._argument, value)])
            if isinstance(value, tuple)
            else size_expr(value, self._variable)
        )

    def _ours(self, node: Node, args: list[Any]) -> Any:
        attrs, x = dict[str, Any](node.attrs), args[0]
        if node.op == "gelu" and attrs.get("approximate") == "tanh":
            return op.nn.gelu_tanh(x)
        if node.op in PLAIN:
            return attrgetter(PLAIN[node.op])(op)(*args)
        if node.op in REDUCTIONS:
            axes = attrs.get("axes")
            return (
                x
                if axes == ()
                else getattr(op, REDUCTIONS[node.op])(x, axes and list(axes), attrs.get("keepdims", False))
            )
        match node.op:
            case "matmul":
                return op.matmul(*args, out_dtype=attrs.get("out_dtype"))
            case "leaky_relu":
                return op.nn.leakyrelu(x, attrs.get("alpha", 0.01))
            case "identity":
                return x
            case "cast":
                return op.astype(x, attrs["dtype"])
            case "softmax":
                return op.nn.softmax(x, attrs.get("axis", -1))
            case "transpose":
                return op.permute_dims(x, attrs.get("axes") and list(attrs["axes"]))
            case "reshape":
                return op.reshape(x, self._shape(attrs["shape"]))
            case "concat":
                return op.concat(args, attrs.get("axis", -1))
            case "take":
                return op.take(x, args[1], attrs.get("axis", 0), attrs.get("mode", "fast"))
            case "einsum":
                return op.einsum(args, attrs["subscripts"])
        raise Unsupported(f"the operator {node.op} in Relax")
