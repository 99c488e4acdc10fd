"""Graphs as Relax modules."""

from functools import reduce
from operator import attrgetter
from typing import Any

import numpy as np
import tvm
from tvm import relax

from fusionverify.adapters.tvm.emit_tir import emit_tir
from fusionverify.adapters.tvm.relax_ops import ORIGINS, PLAIN, REDUCTIONS
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import Graph, Node
from fusionverify.ir.layers import dump_origins
from fusionverify.ir.shapes import infer

op = relax.op


def constant(values: Any) -> Any:
    return relax.const(tvm.runtime.tensor(np.array(values, order="C")), values.dtype.name)


def emit_relax(graph: Graph) -> Any:
    builder, sizes = relax.BlockBuilder(), dict[str, Any]()

    def size(given: int | str) -> Any:
        return sizes.setdefault(given, tvm.tirx.Var(given, "int64")) if isinstance(given, str) else given

    params = [
        relax.Var(each.name, relax.TensorType(list(map(size, each.shape)), each.dtype))
        for each in graph.inputs
    ]
    values = {each.name: param for each, param in zip(graph.inputs, params, strict=True)}
    values |= {each.name: constant(each.array) for each in graph.constants}
    with builder.function("main", params, attrs={ORIGINS: dump_origins(graph)} if graph.origins() else None):
        with builder.dataflow():
            for node in graph.nodes:
                args = [values.get(name) for name in node.inputs]
                made = _call(builder, graph, node, args) if node.program else _operator(builder, node, args)
                values[node.output] = builder.emit(made, node.output)
            outputs = [values[name] for name in graph.outputs]
            result = builder.emit_output(outputs[0] if len(outputs) == 1 else relax.Tuple(outputs))
        builder.emit_func_output(result)
    return builder.get()


def _call(builder: Any, graph: Graph, node: Node, args: list[Any]) -> Any:
    assert node.program is not None
    if len(node.program.params) != len(args) + 1:
        raise Unsupported("a call with several results")
    function = builder.add_func(emit_tir(node.program).without_attr("global_symbol"), "kernel")
    shape, dtype, _ = infer(graph)[node.output]
    return relax.call_tir(function, relax.Tuple(args), relax.TensorType(list(shape), dtype))


def _operator(builder: Any, node: Node, args: list[Any]) -> Any:
    attrs: dict[str, Any] = dict(node.attrs)
    x, dtype = args[0], str(args[0].ty.dtype)
    if node.op in PLAIN and not attrs:
        function = attrgetter(PLAIN[node.op])(op)
        return reduce(function, args) if node.op in ("add", "min", "max") else function(*args)
    if node.op in REDUCTIONS:
        return getattr(op, REDUCTIONS[node.op])(x, attrs.get("axes"), attrs.get("keepdims", False))
    match node.op:
        case "linear":
            product = op.matmul(x, args[1])
            return op.add(builder.emit(product), args[2]) if args[2:] else product
        case "matmul":
            return op.matmul(*args, out_dtype=attrs.get("out_dtype"))
        case "gelu":
            return op.nn.gelu_tanh(x) if attrs["approximate"] == "tanh" else op.nn.gelu(x)
        case "leaky_relu":
            return op.nn.leakyrelu(x, attrs.get("alpha", 0.01))
        case "dropout":
            scaled = builder.emit(op.multiply(x, relax.const(1 / (1 - attrs.get("rate", 0.5)), dtype)))
            return op.where(args[1], scaled, relax.const(0, dtype))
        case "clip":
            raised = x if args[1] is None else op.maximum(x, args[1])
            return op.minimum(raised, args[2]) if args[2:] and args[2] is not None else raised
        case "identity":
            return x
        case "cast":
            return op.astype(x, attrs["dtype"])
        case "softmax":
            return op.nn.softmax(x, attrs.get("axis", -1))
        case "transpose":
            return op.permute_dims(x, attrs.get("axes") and list(attrs["axes"]))
        case "reshape":
            return op.reshape(x, attrs["shape"])
        case "expand":
            return op.broadcast_to(x, attrs["shape"])
        case "concat":
            return op.concat(args, attrs.get("axis", -1))
        case "slice":
            step = attrs.get("step", 1)
            stop = attrs.get("stop", 2**31 if step > 0 else -(2**31))
            return op.strided_slice(x, [attrs["axis"] % x.ty.ndim], [attrs["start"]], [stop], [step])
        case "take" if attrs.get("mode") != "signed":
            return op.take(x, args[1], attrs.get("axis", 0), attrs.get("mode", "fast"))
        case "einsum":
            return op.einsum(args, attrs["subscripts"])
    raise Unsupported(f"the operator {node.op} in Relax")
