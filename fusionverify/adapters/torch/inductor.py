"""The form `inductor`: a pass that gets the graph which `post_grad_custom_post_pass` would get."""

from collections.abc import Callable
from typing import Any

from torch import fx
from torch.fx.experimental.proxy_tensor import make_fx

from fusionverify.adapters.torch import modules, private
from fusionverify.adapters.torch.custom import agree
from fusionverify.adapters.torch.rewrites import runnable
from fusionverify.ir.errors import Declined, one_line


class _PassRaised(BaseException):
    """It carries an error of the pass through Inductor, whose own errors are no finding."""


def _graphs(function: Callable[[Any], Any], gm: Any) -> tuple[Callable[..., Any], list[Any]]:
    """The compiled program, and the graphs from which it can be run: as the pass got it, and as it left it."""
    graphs: list[modules.Listing] = []

    def hook(graph: Any) -> None:
        graphs.append(modules.listing(graph.owning_module))
        try:
            function(graph)
        except BaseException as error:
            raise _PassRaised(error) from None
        graphs.append(modules.listing(graph.owning_module))

    def run(inputs: list[Any]) -> Any:
        return fx.Interpreter(runnable(modules.assembled(graphs[-1]))).run(*inputs)

    try:
        return private.up_to_custom_pass(gm, modules.example_inputs(gm), hook, run), graphs
    except _PassRaised as raised:
        raise raised.args[0] from None
    except Exception as error:
        raise Declined(f"Inductor does not take the program: {one_line(error)}") from None


def through_inductor(function: Callable[[Any], Any], gm: Any) -> Any:
    """The module after Inductor's own passes and the user's, with its old inputs and results. No code is generated."""
    original = modules.assembled(modules.listing(gm))
    expected = modules.execute(original, modules.example_inputs(original))
    compiled, graphs = _graphs(function, gm)
    if len(graphs) != 2 or modules.are_same(*graphs):
        return original
    changed = graphs.pop()
    results = private.tree_leaves(compiled(*modules.example_inputs(original)))
    if len(results) != len(expected) or not all(map(agree, expected, results)):
        raise Declined("Inductor's own passes have already changed the results")
    graphs.append(changed)
    return make_fx(lambda *inputs: compiled(*inputs))(*modules.example_inputs(original))
