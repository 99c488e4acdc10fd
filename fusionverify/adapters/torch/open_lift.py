"""Lifting an exported program with its dynamic sizes left open.

A recording is for the example's sizes. So each call that takes or hides a size is written out here, and any other is
recorded only if what it leaves in the graph names no size.
"""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import fx

from fusionverify.adapters.torch import private
from fusionverify.adapters.torch.dispatches import Dispatch, tensors_in
from fusionverify.adapters.torch.modules import name_of
from fusionverify.adapters.torch.recorder import OperatorRecorder
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import Graph
from fusionverify.ir.inference import typing_of

_ARITHMETIC = {
    operator.add: "add",
    operator.sub: "sub",
    operator.mul: "mul",
    operator.floordiv: "floordiv",
    operator.mod: "floormod",
    operator.neg: "negative",
}
_RECORDED = {
    *("softmax", "_softmax", "log_softmax", "_log_softmax", "sum", "mean", "amax", "amin", "var", "var_mean"),
    *("layer_norm", "native_layer_norm", "rms_norm", "batch_norm", "_native_batch_norm_legit_no_training"),
    *("conv1d", "conv2d", "conv3d", "convolution", "max_pool2d", "max_pool2d_with_indices", "avg_pool2d"),
    *("adaptive_avg_pool2d", "mm", "bmm", "addmm", "baddbmm", "scaled_dot_product_attention", "embedding"),
    *("cat", "concat", "stack", "transpose", "permute", "t", "mT", "numpy_T", "tril", "triu", "flip"),
    *("to", "_to_copy", "type_as", "contiguous", "clone", "detach", "alias", "dropout", "where", "cumsum"),
    *("masked_fill", "gelu", "silu", "relu", "relu6", "leaky_relu", "hardtanh", "square", "rsub"),
}
"""With the pointwise ones, the operators that do the same at any size."""
_NAMING_SIZES = ("reshape", "expand", "slice", "aten.read_strided", "aten.write_strided")
_FILLS = ("ones", "zeros", "full")


class OpenRecording:
    """`step` takes the place of the recorder's. In the graph, a size is an int64 tensor of one element."""

    def __init__(self, recorder: OperatorRecorder) -> None:
        self._recorder, self._memory = recorder, recorder.memory
        self._values, self._sizes = dict[Any, Any](), dict[Any, str]()
        self._varying, self._fresh = set[Any](), set[Any]()
        self._for_the_example: dict[str, str] = {}
        self._fixed_axes: list[tuple[str, int]] = []

    def step(self, node: Any, call: Callable[[], Any]) -> Any:
        operands, is_operator = node.all_input_nodes, isinstance(node.target, private.Overload)
        if is_operator and private.schema(node.target).is_mutable:
            # Views are copied here, so a write must be one that no other value can see.
            if node.kwargs.get("out") or node.args[0] not in self._fresh or len(node.args[0].users) > 1:
                raise Unsupported(f"the write of {node.name} at open sizes")
            self._fresh.add(node)
        if node.op == "output" and any(each in self._sizes for each in operands):
            raise Unsupported("a size as a result")
        if node.op == "placeholder" or not self._varying.isdisjoint(operands):
            self._varying.add(node)
        if node.op in ("placeholder", "output") or node not in self._varying:
            value = self._recorder.step(node, call)
        else:
            self._memory.label = node.name
            value = self._operator(node, call) if is_operator else self._function(node, call)
        self._values[node] = value
        return value

    def check(self, graph: Graph) -> None:
        """That the finished graph, whose inputs have open sizes, holds nothing of the example's."""
        types, names = typing_of(graph).types, graph.names()
        for name in names & self._for_the_example.keys():
            raise Unsupported(f"{self._for_the_example[name]} at open sizes")
        for name, axis in self._fixed_axes:
            if name in names and not (name in types and isinstance(types[name].shape[axis], int)):
                raise Unsupported("a split or a squeeze of an open axis")

    def _function(self, node: Any, call: Callable[[], Any]) -> Any:
        if node.target in _ARITHMETIC:
            self._sizes[node] = self._memory.node(_ARITHMETIC[node.target], *map(self._size, node.args))
        elif node.target is not operator.getitem:
            raise Unsupported(f"the call {node.name} at open sizes")
        return call()

    def _operator(self, node: Any, call: Callable[[], Any]) -> Any:
        written = Dispatch(node.target, node.args, dict(node.kwargs))
        name, given = written.name, written.given
        if name == "_assert_tensor_metadata" and given["size"] is given["stride"] is None:
            return None
        if name == "sym_size":
            self._sizes[node] = self._dimensions(given["self"])[given["dim"]]
            return call()
        if torch.Tag.pointwise in node.target.tags or name.removesuffix("_") in _RECORDED:
            return self._recorded(node, name, call)
        result = call()
        copies = [x.clone(memory_format=torch.contiguous_format) for x in tensors_in(result)]
        for x, value in zip(copies, self._written_out(name, given, copies), strict=True):
            self._memory.bind(x, value)
        self._fresh |= {node} if name in ("linear", "matmul") else set()
        return copies[0] if isinstance(result, torch.Tensor) else copies

    def _recorded(self, node: Any, name: str, call: Callable[[], Any]) -> Any:
        memory, is_pointwise = self._memory, torch.Tag.pointwise in node.target.tags
        if any(each in self._sizes for each in node.all_input_nodes):
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), self._as_tensor)
            if not is_pointwise or not getattr(args[0], "ndim", 0):
                raise Unsupported(f"{name} with an open size")
            call = partial(node.target.overloadpacket, *args, **kwargs)
        operands = tensors_in([self._values[each] for each in node.all_input_nodes])
        for x in operands:
            memory.read(x)
        nodes, constants = len(memory.parts.nodes), len(memory.parts.constants)
        noted, self._recorder.decomposed = self._recorder.decomposed, {}
        result = self._recorder.step(node, call)
        if self._recorder.decomposed and not is_pointwise:
            raise Unsupported(f"{name} at open sizes")
        self._recorder.decomposed = noted | self._recorder.decomposed
        made = [each.name for each in memory.parts.constants[constants:] if each.shape]
        for each in memory.parts.nodes[nodes:]:
            made += each.outputs if each.types or each.op in _NAMING_SIZES else ()
        self._for_the_example |= dict.fromkeys(made, name)
        if {*map(private.storage_of, tensors_in(result))}.isdisjoint(map(private.storage_of, operands)):
            self._fresh.add(node)
        return result

    def _as_tensor(self, node: Any) -> Any:
        if node not in self._sizes:
            return self._values[node]
        self._memory.bind(x := torch.tensor(self._values[node]), self._scalar(node))
        return x

    def _read(self, node: Any) -> str:
        return self._memory.read(self._values[node])

    def _size(self, size: Any) -> str:
        if isinstance(size, fx.Node) and size in self._sizes:
            return self._sizes[size]
        if type(size) is not int:
            raise Unsupported(f"{size} as a size")
        return self._memory.constant(torch.tensor([size]))

    def _scalar(self, size: Any) -> str:
        return self._memory.node("reshape", self._size(size), shape=())

    def _dimensions(self, node: Any) -> list[str]:
        axes = range(self._values[node].dim())
        return [self._memory.node("onnx.Shape", self._read(node), start=k, end=k + 1) for k in axes]

    def _shape(self, sizes: Sequence[str]) -> str:
        empty = torch.zeros(0, dtype=torch.int64)
        return self._memory.node("concat", *sizes, axis=0) if sizes else self._memory.constant(empty)

    def _written_out(self, name: str, given: Mapping[str, Any], results: Sequence[Any]) -> list[str]:
        node, x, first = self._memory.node, given.get("self"), results[0]
        match name:
            case "linear":
                product = node(
                    "matmul", self._read(given["input"]), node("transpose", self._read(given["weight"]))
                )
                return [node("add", product, self._read(given["bias"])) if given["bias"] else product]
            case "matmul":
                return [node("matmul", self._read(x), self._read(given["other"]))]
            case "expand":
                sizes = [self._size(1 if each == -1 else each) for each in given["size"]]
                return [node("onnx.Expand", self._read(x), self._shape(sizes))]
            case "expand_as":
                return [node("onnx.Expand", self._read(x), node("onnx.Shape", self._read(given["other"])))]
            case "slice":
                end = 2**63 - 1 if given["end"] is None else given["end"]
                numbers = map(self._size, (given["start"] or 0, end, given["dim"], given["step"]))
                return [node("onnx.Slice", self._read(x), *numbers)]
            case "select":
                return [node("onnx.Gather", self._read(x), self._scalar(given["index"]), axis=given["dim"])]
            case "chunk" | "split" | "split_with_sizes" if not self._has_sizes(given):
                axis = given["dim"] % first.dim()
                self._fixed_axes.append((self._read(x), axis))
                ends = itertools.accumulate((each.shape[axis] for each in results), initial=0)
                return [
                    node("slice", self._read(x), axis=axis, start=a, stop=b)
                    for a, b in itertools.pairwise(ends)
                ]
            case "arange":
                numbers = map(self._scalar, (given.get("start", 0), given["end"], given.get("step", 1)))
                return [node("cast", node("onnx.Range", *numbers), dtype=name_of(first.dtype))]
        if name.removeprefix("new_").removesuffix("_like") in _FILLS and not isinstance(
            given.get("fill_value"), fx.Node
        ):
            sizes = [*map(self._size, given["size"])] if "size" in given else self._dimensions(x)
            return [node("onnx.Expand", self._memory.constant(first.flatten()[0]), self._shape(sizes))]
        shape = self._shape(self._reshaped(name, given, first.dim()))
        return [node("onnx.Reshape", self._read(x), shape, allowzero=1)]

    def _has_sizes(self, given: Mapping[str, Any]) -> bool:
        return any(isinstance(x, fx.Node) and x in self._sizes for x in private.tree_leaves(dict(given)))

    def _reshaped(self, name: str, given: Mapping[str, Any], rank: int) -> list[str]:
        """The sizes of the result, which has this rank."""
        if name in ("view", "reshape", "_unsafe_view") and "dtype" not in given:
            return [*map(self._size, given["size"] if "size" in given else given["shape"])]
        if name in ("view_as", "reshape_as"):
            return self._dimensions(given["other"])
        if name not in ("flatten", "unflatten", "unsqueeze", "squeeze"):
            raise Unsupported(f"{name} at open sizes")
        x, one = self._values[given["self"]], self._size(1)
        sizes, times = self._dimensions(given["self"]), partial(self._memory.node, "mul")
        if name == "squeeze":
            axes = [k % x.dim() for k in private.tree_leaves(given.get("dim", [*range(x.dim())]))]
            self._fixed_axes += [(self._read(given["self"]), k) for k in axes]
            return [size for k, size in enumerate(sizes) if k not in axes or x.shape[k] != 1]
        if name == "flatten":
            first, last = (given[key] % x.dim() for key in ("start_dim", "end_dim"))
            return [*sizes[:first], reduce(times, sizes[first : last + 1]), *sizes[last + 1 :]]
        if name == "unsqueeze":
            return [*sizes[: given["dim"] % rank], one, *sizes[given["dim"] % rank :]]
        axis, known = given["dim"] % x.dim(), [self._size(each) for each in given["sizes"] if each != -1]
        rest = self._memory.node("floordiv", sizes[axis], reduce(times, known, one))
        parts = [rest if each == -1 else self._size(each) for each in given["sizes"]]
        return [*sizes[:axis], *parts, *sizes[axis + 1 :]]
