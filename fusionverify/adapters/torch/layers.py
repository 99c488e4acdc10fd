"""The Linear layers of a user's `nn.Module`, and a copy of the module in which some are replaced."""

import copy
import operator
from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from torch import fx, nn

from fusionverify.adapters.protocol import LayerOutline
from fusionverify.adapters.torch import private
from fusionverify.adapters.torch.modules import array_of, eager, tensor_of
from fusionverify.ir import storage
from fusionverify.ir.assembly import Assembly
from fusionverify.ir.errors import UsageError, one_line
from fusionverify.ir.graph import Graph, Node, Origin
from fusionverify.ir.walk import fresh

_ORIGIN = "fusionverify_origin"
_ARITHMETIC = {
    target: op
    for op, name in {"add": "add", "sub": "sub", "mul": "mul", "div": "truediv"}.items()
    for target in (op, getattr(torch, op), getattr(operator, name))
}


def split(value: Any) -> tuple[Any, bool] | None:
    """The module of a module or of a pair (module, inputs), and whether there are inputs."""
    is_pair = isinstance(value, tuple) and len(value) == 2
    module = value[0] if is_pair else value
    return (module, is_pair) if isinstance(module, nn.Module) else None


def _origin(layer: Any) -> Origin | None:
    text = getattr(layer, _ORIGIN, None)
    return storage.loads(text, Origin, "the rank metadata") if text else None


def origins(module: Any) -> list[Origin]:
    return [origin for layer in module.modules() if (origin := _origin(layer))]


def _traced(module: Any) -> Any:
    if private.has_hooks(module) and not fx.Tracer().is_leaf_module(module, ""):
        raise UsageError("the module has a forward hook, which a traced copy of it would lose")
    try:
        with eager():
            own = copy.deepcopy(module)
            return fx.symbolic_trace(nn.Sequential(own) if fx.Tracer().is_leaf_module(own, "") else own)
    except Exception as error:
        raise UsageError(
            f"the module cannot be traced without inputs: {one_line(error)}; give the pair (module, inputs)"
        ) from None


def example_input(module: Any) -> Any:
    """Two rows for the Linear layer that reads the module's one input."""
    gm = _traced(module)
    inputs = [node for node in gm.graph.find_nodes(op="placeholder") if node.users]
    pending = list(inputs[0].users) if len(inputs) == 1 else []
    for node in pending:
        layer = gm.get_submodule(node.target) if node.op == "call_module" else None
        if isinstance(layer, nn.Linear):
            return torch.ones(2, layer.in_features, dtype=layer.weight.dtype)
        pending += (
            node.users if isinstance(layer, nn.Identity | nn.Dropout | nn.Flatten | nn.LayerNorm) else ()
        )
    raise UsageError("no Linear layer gives the width of the module's input: give the pair (module, inputs)")


def _writes(node: Any, layer: Any) -> bool:
    name = "" if layer is not None else str(getattr(node.target, "__name__", node.target))
    by_name = node.op.startswith("call_") and (name.partition(".")[0].endswith("_") or name == "setitem")
    by_option = getattr(layer, "inplace", False) or node.kwargs.get("inplace") or "out" in node.kwargs
    return bool(by_name or by_option or any(each is True for each in node.args[1:]))


class ModuleOutline(LayerOutline):
    """Whatever is not a Linear layer, a sum or a scale is a node that nothing is fused across."""

    def __init__(self, module: Any) -> None:
        self._module, self._gm = module, _traced(module)
        self._nodes = {node.name: node for node in self._gm.graph.nodes}
        self._parts, self._values, self._device = Assembly(self._nodes), dict[Any, str](), None
        for node in self._gm.graph.nodes:
            layer = self._gm.get_submodule(node.target) if node.op == "call_module" else None
            has_hooks = layer is not None and private.has_hooks(layer)
            writes = has_hooks or _writes(node, layer)
            known = None if writes else self._known(node, layer)
            inputs = tuple(self._values[each] for each in node.all_input_nodes)
            self._parts.nodes.append(known or Node("torch.call", inputs, node.name))
            if writes:  # What is read after a write may not be what was read before it.
                self._values = {
                    each: self._afresh(each, name)
                    for each, name in self._values.items()
                    if any(user > node for user in each.users)
                }
            self._values[node] = node.name
        unused = (name for name, node in self._nodes.items() if not node.users)
        self.graph = past_identities(self._parts.graph(*unused))

    def _afresh(self, node: Any, old: str) -> str:
        name = self._parts.node("torch.call", old, name=node.name)
        self._nodes[name] = node
        return name

    def _known(self, node: Any, layer: Any) -> Node | None:
        parts, values = self._parts, [self._values[x] for x in node.args if isinstance(x, fx.Node)]
        if node.kwargs or not values:
            return None
        if type(layer) is nn.Linear and type(layer.weight) is nn.Parameter and not layer.weight.is_meta:
            self._device = layer.weight.device
            names = [parts.constant(f"{node.name}_weight", array_of(layer.weight).T)]
            names += [] if layer.bias is None else [parts.constant(f"{node.name}_bias", array_of(layer.bias))]
            return Node("linear", (*values, *names), node.name, origin=_origin(layer))
        if type(layer) is nn.Identity or (type(layer) is nn.Dropout and not (layer.training and layer.p)):
            return Node("identity", (*values,), node.name)
        op = _ARITHMETIC.get(node.target) if node.op in ("call_function", "call_method") else None
        if op and len(node.args) == 2 and all(isinstance(x, fx.Node | int | float) for x in node.args):
            operands = (
                self._values[x] if isinstance(x, fx.Node) else parts.constant("number", np.float64(x))
                for x in node.args
            )
            return Node(op, tuple(operands), node.name)
        return None

    def _layer(self, node: Node, graph: Graph) -> Any:
        weight, *bias = (tensor_of(graph.weights[name]).to(self._device) for name in node.inputs[1:])
        layer = nn.Linear(*weight.shape, bias=bool(bias), device="meta")
        learns = any(each.requires_grad for each in self._module.parameters())
        layer.weight = nn.Parameter(weight.T.contiguous(), learns)
        layer.bias = nn.Parameter(bias[0], learns) if bias else None
        setattr(layer, _ORIGIN, storage.dumps(node.origin, indent=None))
        return layer.train(self._module.training)

    def rebuilt(self, graph: Graph) -> Any:
        gm, old, kept = self._gm, set(self.graph.nodes), {node.output for node in graph.nodes}
        if graph is self.graph:
            return copy.deepcopy(self._module)
        for node in graph.nodes:
            if node not in old and node.op == "linear":
                place = self._nodes[node.output]
                calls = (
                    gm.graph.find_nodes(op="call_module", target=place.target)
                    if place.op == "call_module"
                    else []
                )
                reads = (each.target for each in gm.graph.find_nodes(op="get_attr"))
                is_free = len(calls) == 1 and not any(name.startswith(f"{place.target}.") for name in reads)
                target = place.target if is_free else fresh("fused", set(dir(gm)))
                gm.add_submodule(target, self._layer(node, graph))
                place.op, place.target, place.args = "call_module", target, (self._nodes[node.inputs[0]],)
        for place in reversed(gm.graph.nodes):
            if place.name not in kept and not place.users and place.op.startswith("call_"):
                gm.graph.erase_node(place)
        gm.graph = copy.deepcopy(gm.graph)
        gm.delete_all_unused_submodules()
        return self._as_sequential() or gm

    def _as_sequential(self) -> Any:
        """For a `Sequential` that is still one. A fused layer has the name of the last that it stands for."""
        first, *calls, last = self._gm.graph.nodes
        is_line = all(
            b.args == (a,) and not b.kwargs for a, b in zip((first, *calls), (*calls, last), strict=True)
        )
        if (
            type(self._module) is not nn.Sequential
            or not is_line
            or any(n.op != "call_module" for n in calls)
        ):
            return None
        layers = OrderedDict[str, Any]()
        for node in calls:
            layers[fresh(node.target.replace(".", "_"), set(layers))] = self._gm.get_submodule(node.target)
        made = nn.Sequential(layers)
        made.training = self._module.training
        return made


def past_identities(graph: Graph) -> Graph:
    """A layer after an `identity` reads its operand, so that the layers on both sides of it form a run."""
    same: dict[str, str] = {}
    nodes = []
    for node in graph.nodes:
        nodes.append(
            replace(node, inputs=tuple(same.get(name, name) for name in node.inputs))
            if node.op in ("linear", "identity")
            else node
        )
        if node.op == "identity":
            same[node.output] = nodes[-1].inputs[0]
    return graph.with_nodes(nodes)
