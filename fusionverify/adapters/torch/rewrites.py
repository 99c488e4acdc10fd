"""PyTorch's groups of graph passes as functions from a module to a module. None generates code.

Each returns None where its passes change nothing, so that a mere decomposition does not count as a rewrite.
"""

import copy
import operator
from collections.abc import Sequence
from functools import cache, partial
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch.fx.experimental import optimization
from torch.fx.experimental.proxy_tensor import make_fx

from fusionverify.adapters.torch import examples, modules, private
from fusionverify.adapters.torch.emit import emit
from fusionverify.adapters.torch.lift import lift
from fusionverify.adapters.torch.modules import example_inputs, listing
from fusionverify.adapters.torch.private import OPT_IN
from fusionverify.ir.errors import Declined, UsageError, one_line

_FX_PATTERNS = (
    "Conv1d + BatchNorm1d",
    "Conv2d + BatchNorm2d",
    "Conv3d + BatchNorm3d",
    "Linear + BatchNorm1d",
)


@cache
def _names(group: str) -> list[str]:
    defaults, optional = private.default_passes(group), [name + OPT_IN for name in private.opt_ins(group)]
    return defaults + optional if group == "freezing" else defaults[:1] + optional + defaults[1:]


@cache
def passes(group: str) -> list[str]:
    """Raises `UsageError` if this release of PyTorch lacks a private name that the group needs."""
    try:
        return _passes(group)
    except (ImportError, AttributeError) as error:
        lack = f"needs a private interface that PyTorch {torch.__version__} lacks: {one_line(error)}"
        raise UsageError(lack) from None


def _passes(group: str) -> list[str]:
    """The group also runs once, so that no forked worker has to import what it needs."""
    lift(gm := emit(next(iter(examples.drafted(group).values()))))
    with modules.eager():
        globals()[group](gm)
    if group in ("fx_fuse", "jit_freeze"):
        return list(_FX_PATTERNS if group == "fx_fuse" else private.JIT_PASSES)
    return _names(group)


class _LoweringExpander(fx.Transformer):  # type: ignore[misc]
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        is_ours = private.is_lowering(target) or (target is operator.getitem and isinstance(args[0], list))
        return target(*args, **kwargs) if is_ours else super().call_function(target, args, kwargs)

    def call_method(self, target: Any, args: Any, kwargs: Any) -> Any:
        return None if target == "realize" else super().call_method(target, args, kwargs)


def runnable(gm: Any) -> Any:
    """With ATen operators in the place of each node that only Inductor can call."""
    if not any(private.is_lowering(node.target) for node in gm.graph.nodes):
        return gm
    try:
        with private.lowerings_as_operators():
            expanded = _LoweringExpander(gm).transform()
        for node in expanded.graph.find_nodes(op="call_method"):
            if node.target == "realize":
                expanded.graph.erase_node(node)
        expanded.recompile()
        return expanded
    except Exception as error:
        raise Declined(f"the result has a node that only Inductor can call: {one_line(error)}") from None


def _sharing(gm: Any, like: Any) -> object:
    inputs = example_inputs(like, 1)
    return modules.aliases(inputs, modules.execute(gm, inputs))


def _steps(gm: Any) -> modules.Listing:
    """Two of the groups first turn each view into a reshape."""
    parts, aten = listing(gm), torch.ops.aten
    nodes = [
        (n, op, aten.view.default if f is aten.reshape.default else f, *rest)
        for n, op, f, *rest in parts.nodes
    ]
    return parts._replace(nodes=nodes)  # type: ignore[arg-type]


def _inductor(group: str, gm: Any, without: Sequence[str]) -> Any:
    if not any(each.dtype for each in modules.arguments(gm)):
        raise Declined("torch.compile leaves a program without tensor inputs alone")
    try:
        if group == "pre_grad":
            private.annotate(given := gm, example_inputs(gm))  # type: ignore[no-untyped-call]
        else:
            given = private.decomposed(lambda *xs: modules.execute(gm, xs, shared=True), example_inputs(gm))  # type: ignore[no-untyped-call]
            if _sharing(given, gm) != _sharing(gm, gm):
                raise ValueError("it changes which outputs are views of inputs")
    except Exception as error:
        raise Declined(f"the program cannot be traced for these passes: {one_line(error)}") from None
    before = _steps(given)
    settings = private.options(group, [name for name in _names(group) if name not in without])
    with private.switched_off(group, without):
        after = runnable(private.in_inductor(group, given, settings))  # type: ignore[no-untyped-call]
    return None if modules.are_same(before, _steps(after)) else after


def pre_grad(gm: Any, without: Sequence[str] = ()) -> Any:
    return _inductor("pre_grad", gm, without)


def joint_graph(gm: Any, without: Sequence[str] = ()) -> Any:
    return _inductor("joint_graph", gm, without)


def post_grad(gm: Any, without: Sequence[str] = ()) -> Any:
    return _inductor("post_grad", gm, without)


def freezing(gm: Any, without: Sequence[str] = ()) -> Any:
    return _inductor("freezing", gm, without)


def fx_fuse(gm: Any, without: Sequence[str] = ()) -> Any:
    def matches(original: Any, pattern: Any, *rest: Any) -> Any:
        return " + ".join(kind.__name__ for kind in pattern) not in without and original(pattern, *rest)

    with mock.patch.object(
        optimization, "matches_module_pattern", partial(matches, optimization.matches_module_pattern)
    ):
        after = optimization.fuse(gm, no_trace=True)
    return after if len(after.graph.nodes) != len(gm.graph.nodes) else None


def jit_freeze(gm: Any, without: Sequence[str] = ()) -> Any:
    def operators(graph: Any) -> list[str]:
        return sorted(kind for node in graph.nodes() if (kind := node.kind()).startswith("aten::"))

    inputs = example_inputs(gm, 1)
    with torch.jit.optimized_execution(False):
        try:
            traced = torch.jit.trace(gm, tuple(copy.deepcopy(inputs)), check_trace=False).eval()
        except Exception as error:
            raise Declined(f"the program cannot be traced: {one_line(error)}") from None
        frozen = private.frozen_without(traced, without) if without else torch.jit.freeze(traced)
        if operators(frozen.graph) == operators(traced.inlined_graph):
            return None
        return make_fx(lambda *xs: frozen(*xs))(*inputs)
