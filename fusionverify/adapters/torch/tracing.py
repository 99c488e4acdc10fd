"""A callable as a `GraphModule`, for a pass, the edits or the analyzer. `check` itself never needs one."""

from contextlib import suppress
from typing import Any

import torch
from torch import fx

from fusionverify.adapters.torch import modules, private
from fusionverify.adapters.torch.invocations import Invocation
from fusionverify.adapters.torch.modules import argument_for, declare, eager, listing, placeholders
from fusionverify.adapters.torch.state import is_same
from fusionverify.ir.errors import UsageError, one_line


def flat(gm: Any) -> Any:
    """With flat inputs, and without the checks that an exported program makes of them."""
    made = modules.assembled(listing(gm))
    for node in made.graph.find_nodes(op="call_module"):
        if node.target == "_guards_fn":
            made.graph.erase_node(node)
    return made


def _symbolically(call: Invocation) -> Any | None:
    """None unless the trace gives the callable's own results. It reads `x += y` as `x + y`, and skips hooks."""
    function, leaves = private.uncompiled(call.function), call.leaves
    is_leaf = isinstance(function, torch.nn.Module) and fx.Tracer().is_leaf_module(function, "")
    root = torch.nn.Sequential(function) if is_leaf and len(leaves) == 1 else function
    gm = function if isinstance(function, fx.GraphModule) else fx.symbolic_trace(root)
    if not len(placeholders(gm)) == len(leaves) == len(call.tensors):
        return None
    made = modules.with_example(declare(flat(gm), [*map(argument_for, leaves)]), leaves)
    # The example may be all ones, on which a wrong trace can agree.
    random = torch.Generator().manual_seed(0)
    noisy = [
        x + torch.rand(x.shape, generator=random).to(x.dtype) if x.is_floating_point() else x
        for x in modules.example_inputs(made)
    ]
    traced = modules.execute(made, [x.clone() for x in noisy])
    real = call([x.clone() for x in noisy])
    is_faithful = call.observed.draws or (len(traced) == len(real) and all(map(is_same, traced, real)))
    return made if is_faithful else None


def traced(call: Invocation) -> Any:
    """Symbolically, which keeps modules and calls as they are written, or else by running it."""
    from torch.fx.experimental.proxy_tensor import make_fx

    def on_leaves(*leaves: Any) -> Any:
        args, kwargs = private.tree_unflatten(list(leaves), call.structure)
        return call.function(*args, **kwargs)

    with eager(), private.compiling(False):
        with suppress(Exception), call.state.kept(frozenset()):
            if (made := _symbolically(call)) is not None:
                return made
        try:
            trace = make_fx(on_leaves, tracing_mode="fake", _allow_non_fake_inputs=True, pre_dispatch=True)
            # One tensor that is given twice would be traced as one input.
            apart = [x.detach().clone() if isinstance(x, torch.Tensor) else x for x in call.leaves]
            with call.state.kept():
                gm = trace(*apart)
        except Exception as error:
            raise UsageError(
                f"the PyTorch program cannot be traced on its inputs: {one_line(error)}"
            ) from None
        return modules.with_example(
            declare(_named(flat(gm), call), [*map(argument_for, call.leaves)]), call.leaves
        )


def _named(gm: Any, call: Invocation) -> Any:
    """With the names of the parameters for its inputs."""
    parts = listing(gm)
    taken, names = {name for name, *_ in parts.nodes}, iter(call.names)
    nodes = []
    for name, op, target, *rest in parts.nodes:
        if op == "placeholder":
            name = target = modules.identifier(next(names), taken)
            taken.add(name)
        nodes.append((name, op, target, *rest))
    return modules.assembled(parts._replace(nodes=nodes))  # type: ignore[arg-type]
