"""From a graph of calls, or of our own operators, to a module; and the edits that only PyTorch has."""

import keyword
import operator
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from msgspec.structs import replace
from torch import fx, nn

from fusionverify.adapters.spelling import in_others, spelt
from fusionverify.adapters.torch import allowlist, calls
from fusionverify.adapters.torch.custom import written_by
from fusionverify.adapters.torch.modules import (
    RANKS,
    Argument,
    declare,
    identifier,
    module_of,
    name_of,
    tensor_of,
)
from fusionverify.adapters.torch.transcript import BARE, EFFECT, ORDER, WRITTEN
from fusionverify.ir.assembly import Assembly
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import Graph, Node
from fusionverify.ir.inference import typing_of
from fusionverify.ir.layers import dump_origins
from fusionverify.ir.ops import lookup
from fusionverify.ir.scalars import COMPARISONS, FUNCTIONS

_NAMES = {
    **{
        name: name for name in (*FUNCTIONS, *COMPARISONS, "add", "sub", "mul", "abs", "pow", "matmul", "relu")
    },
    **{name: name for name in ("gelu", "silu", "leaky_relu", "reshape", "softmax")},
    **{name: f"logical_{name}" for name in ("and", "or", "not")},
    **{
        f"reduce_{ours}": name
        for ours, name in {"add": "sum", "mean": "mean", "max": "amax", "min": "amin"}.items()
    },
    "negative": "neg",
    "max": "maximum",
    "min": "minimum",
    "select": "where",
    "identity": "clone",
    "transpose": "permute",
    "concat": "cat",
    "expand": "broadcast_to",
    "div": "div",
    "linear": "linear",
}
_OVERLOADS = {"sum": "dim_IntList", "mean": "dim", "where": "self", "softmax": "int", "pow": "Tensor_Tensor"}
_SPELLINGS = in_others(("add", "min", "max", "clip", "dropout"))


class _ModuleWriter:
    def __init__(self, graph: Graph) -> None:
        self._source, self._habits = graph, dict(graph.habits)
        self._is_aten = any(node.op.startswith("torch.ops.") for node in graph.nodes)
        self.graph, self.state = fx.Graph(), dict[str, Any]()
        self._weights = {name: tensor_of(array) for name, array in graph.weights.items()}
        self._weights |= {
            n: nn.Parameter(x, False) for n, x in self._weights.items() if x.is_floating_point()
        }
        self._taken: set[str] = set()
        self._values = {each.name: self.graph.placeholder(self._name(each.name)) for each in graph.inputs}
        self._modules: dict[object, str] = {}

    def _name(self, name: str) -> str:
        self._taken.add(plain := identifier(name, self._taken))
        return plain

    def _stored(self, name: str, value: Any) -> str:
        self.state[target := self._name(name)] = value
        return target

    def value(self, name: str) -> Any:
        if name and name not in self._values:
            self._values[name] = self.graph.get_attr(self._stored(name, self._weights[name]))
        return self._values.get(name)

    def add(self, node: Node) -> None:
        if node.program or node.body:
            raise Unsupported(f"the operator {node.op}")
        for name, value in node.attrs:
            if not (_is_keyword(name) and _is_literal(value)):
                raise Unsupported(f"the attribute {name!r} of {node.op}")
        made = self._theirs(node) if node.op.startswith("torch.") else self._ours(node)
        if node.op.startswith("torch.ops.") and calls.gives_nothing(node.op):
            self._values |= dict(
                zip(node.outputs, written_by(made.target, made.args, dict(made.kwargs)), strict=False)
            )
            return
        if not node.more and not _gives_list(node):
            self._values[node.output] = made
            return
        for k, name in enumerate(node.outputs):
            self._values[name] = self.graph.create_node(
                "call_function", operator.getitem, (made, k), name=name
            )

    def _module(self, op: str, node: Node, weights: dict[str, Any], attrs: dict[str, Any]) -> Any:
        """Calls with the same weights are calls of one module."""
        if (key := (op, node.inputs[1:] or node.output, node.attrs)) not in self._modules:
            self._modules[key] = self._stored(node.output, calls.module(op, weights, attrs))
        return self.graph.create_node(
            "call_module", self._modules[key], (self.value(node.inputs[0]),), name=node.output
        )

    def _theirs(self, node: Node) -> Any:
        if not allowlist.is_allowed(node.op):
            raise Unsupported(f"the operator {node.op}, which is not on the list of tensor operators,")
        if calls.KINDS in dict(node.attrs):
            typing_of(self._source)  # It raises if an edit has changed them.
        if lookup(node.op) is None:
            raise Unsupported(f"the operator {node.op}")
        if calls.is_module(node.op):
            if not self._weights.keys() >= set(filter(None, node.inputs[1:])):
                raise Unsupported("a module whose weights are not constants")
            names = (each.name for each in (calls.parameters(node.op) or ())[1:])
            weights = {
                key: self._weights.get(name) for key, name in zip(names, node.inputs[1:], strict=False)
            }
            return self._module(node.op, node, weights, dict(node.attrs))
        written = self._habits.get(WRITTEN + node.output, "")
        target, args, kwargs = calls.call_of(
            node.op, [*map(self.value, node.inputs)], dict(node.attrs), written
        )
        method = node.op.startswith("torch.Tensor.") and node.op.partition("@")[0].rpartition(".")[2]
        name = None if node.more else node.output
        return self.graph.create_node(
            "call_method" if method else "call_function", method or target, args, kwargs, name
        )

    def _function(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """A pass on ATen graphs must not meet any other kind of node."""
        if self._is_aten:
            packet = getattr(torch.ops.aten, name)
            overload = _OVERLOADS.get(name, "Tensor" if "Tensor" in packet.overloads() else "default")
            target = getattr(packet, "Tensor_mode" if "rounding_mode" in kwargs else overload)
        else:
            target = getattr(torch, name, None) or getattr(nn.functional, name)
        return self.graph.call_function(target, args, kwargs)

    def _ours(self, node: Node) -> Any:
        attrs, kind = dict[str, Any](node.attrs), typing_of(self._source).types.get(node.inputs[0])
        if kind is None or any(isinstance(n, str) for n in attrs.get("shape", ())):
            raise Unsupported(f"this {node.op}")
        if node.op == "linear" and not self._is_aten and self._weights.keys() >= set(node.inputs[1:]):
            weight, *bias = (self._weights[name].data for name in node.inputs[1:])
            if weight.is_floating_point():
                weights = {"weight": weight.T.contiguous(), "bias": next(iter(bias), None)}
                return self._module("torch.nn.Linear", node, weights, {})
        x, *others = map(self.value, node.inputs)
        call, axes = (
            partial(self._function, _NAMES.get(node.op, "")),
            list(attrs.get("axes", range(kind.rank))),
        )
        match node.op:
            case "cast" if self._is_aten:
                return self._function("_to_copy", x, dtype=_dtype(attrs["dtype"]))
            case "cast":
                return self.graph.call_method("to", (x, _dtype(attrs["dtype"])))
            case "slice":
                part = attrs["start"], attrs.get("stop"), attrs.get("step", 1)
                if self._is_aten:
                    return self._function("slice", x, attrs["axis"], *part)
                index = (*[slice(None)] * (attrs["axis"] % kind.rank), slice(*part))
                return self.graph.call_function(operator.getitem, (x, index))
            case "linear":
                return call(x, self._function("t", others[0]), *others[1:])
            case "transpose":
                return call(x, axes if "axes" in attrs else axes[::-1])
            case "reshape" | "expand":
                return call(x, list(typing_of(self._source).types[node.output].shape))
            case "concat":
                return call([x, *others], attrs.get("axis", -1))
            case "softmax":
                return call(x, attrs.get("axis", -1))
            case "div" if "float" not in kind.dtype:
                return call(x, *others, rounding_mode="trunc")
            case "leaky_relu":
                return call(x, attrs.get("alpha", 0.01))
            case "gelu":
                return call(x, **attrs)
            case name if name.startswith("reduce_") and name in _NAMES and axes and "float" in kind.dtype:
                return call(x, axes, attrs.get("keepdims", False))
            case name if name in _NAMES and not attrs and not name.startswith("reduce_"):
                return call(x, *others)
        raise Unsupported(f"the operator {node.op}")


def _is_keyword(name: str) -> bool:
    """FX writes the keyword of an argument into source code as it is, and the value by its `repr`."""
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def _is_literal(value: object) -> bool:
    return all(map(_is_literal, value)) if isinstance(value, tuple) else isinstance(value, int | float | str)


def _dtype(name: object) -> Any:
    if not isinstance(found := vars(torch).get(str(name)), torch.dtype):
        raise Unsupported(f"the type {name!r}")
    return found


def _gives_list(node: Node) -> bool:
    """Such a call may give a list of one."""
    return bool(re.search(r"\.(\w*split\w*|chunk|unbind)\b", node.op))


def emit(graph: Graph) -> Any:
    if graph.defaults or graph.opaque or any(isinstance(n, str) for each in graph.inputs for n in each.shape):
        raise Unsupported(graph.opaque or "an input with a default or an open size")
    emitter, habits = _ModuleWriter(graph := spelt(graph, _SPELLINGS)), dict(graph.habits)
    for node in graph.nodes:
        emitter.add(node)
    results = tuple(emitter.value(name) for name in graph.outputs if (EFFECT, name) not in graph.habits)
    is_bare = len(results) == 1 and (
        BARE in habits or not any(n.op.startswith("torch.") for n in graph.nodes)
    )
    emitter.graph.output(results[0] if is_bare else results)
    for node in reversed(emitter.graph.find_nodes(op="call_function", target=operator.getitem)):
        if not node.users:
            emitter.graph.erase_node(node)
    given = []
    for each in graph.inputs:
        order = tuple(map(int, habits.get(ORDER + each.name, "").split()))
        shape, dtype = tuple(map(int, each.shape)), name_of(_dtype(each.dtype))
        given.append(Argument(shape, dtype, order if sorted(order) == list(range(len(shape))) else ()))
    gm = declare(module_of(emitter.graph, emitter.state), given)
    if graph.origins():
        gm.meta[RANKS] = dump_origins(graph)
    return gm


def _in_place(graph: Graph, name: str, overload: str) -> str:
    is_aten = any(node.op.startswith("torch.ops.") for node in graph.nodes)
    return f"torch.ops.aten.{name}@{overload}" if is_aten else f"torch.Tensor.{name}@{overload}"


def _with_write(graph: Graph, at: int, op: str, *inputs: str, **attrs: Any) -> Graph:
    parts = Assembly(graph.names())
    name = parts.node(op, *inputs, name="write", **attrs)
    nodes = (*graph.nodes[:at], *parts.nodes, *graph.nodes[at:])
    return replace(graph, nodes=nodes, outputs=(*graph.outputs, name), habits=(*graph.habits, (EFFECT, name)))


def _doubled(name: str, is_early: bool, graph: Graph) -> Graph:
    uses = [at + 1 for at, node in enumerate(graph.nodes) if name in node.inputs]
    at = uses[0] if is_early else len(graph.nodes)
    return _with_write(graph, at, _in_place(graph, "mul_", "Tensor"), name, other=2)


def _overwritten(name: str, graph: Graph) -> Graph:
    return _with_write(graph, len(graph.nodes), _in_place(graph, "copy_", "default"), name, graph.outputs[0])


def _laid_out(name: str, graph: Graph) -> Graph:
    rank = len({each.name: each.shape for each in graph.inputs}[name])
    order = (0, *range(2, rank), 1) if rank > 2 else range(rank)[::-1]
    return replace(graph, habits=(*graph.habits, (ORDER + name, " ".join(map(str, order)))))


def spellings(graph: Graph) -> dict[str, dict[str, Callable[[Graph], Graph]]]:
    inputs = [each.name for each in graph.inputs]
    used = [
        name
        for name in (*inputs, *(n.output for n in graph.nodes))
        if any(name in n.inputs for n in graph.nodes)
    ]
    # A pass may take for granted that writes come last, unless its example shows that it expects them.
    used *= any(re.search(r"[a-z]_(@|$)", node.op) for node in graph.nodes)
    return {
        "written-in-place": {
            **{f"{name}, after its first use": partial(_doubled, name, True) for name in used},
            **{f"{name}, at the end": partial(_doubled, name, False) for name in inputs},
            **{f"{name}, with the result": partial(_overwritten, name) for name in inputs},
        },
        "layout": {
            f"{each.name} {'channels last' if each.shape[2:] else 'transposed'}": partial(
                _laid_out, each.name
            )
            for each in graph.inputs
            if each.shape[1:]
        },
    }
