"""The facts that follow from a graph's structure alone."""

from collections.abc import Sequence

from fusionverify.linear.analyzer.cut import Cut, narrowest_cut
from fusionverify.linear.analyzer.flow import Flow
from fusionverify.linear.facts import RANK_BOUND, Fact
from fusionverify.linear.gaps import pieces

_OPEN = Fact(None, "possible", "it depends on the unknown function in a gap")


def facts_of_form(flow: Flow) -> dict[str, Fact]:
    """These describe the operation, so a bias that happens to be zero does not change them."""
    bend = next((node for node in flow.nodes if not flow.is_affine(node)), None)
    biased, outputs = bool(flow.biases), flow.graph.outputs
    bias = f"{flow.biases[0]} is a bias" if biased else "no layer has a bias"
    kind = "nonlinear" if bend else "affine" if biased else "linear"
    why = f"{bend.output} applies {bend.op}" if bend else f"every operation is affine, and {bias}"
    effect = (
        "preservation"
        if flow.inputs == flow.outputs
        else "reduction"
        if flow.inputs > flow.outputs
        else "expansion"
    )
    widths = f"the width goes from {flow.inputs} to {flow.outputs}"
    count = sum(
        flow.origins[n.output].source_linear_count if n.output in flow.origins else 1 for n in flow.layers
    )
    found = {
        "source_linear_count": (
            count,
            f"{len(flow.layers)} in this graph, of which {len(flow.origins)} fused",
        ),
        "parameter_count": (
            sum(flow.types[name].size for name in flow.weight_leaves),
            "the elements of all weights and biases",
        ),
        "linear": (kind == "linear", why),
        "affine": (bend is None, why),
        "nonlinear": (bend is not None, why),
        "algebraic_kind": (kind, why),
        "bias_enabled": (biased, bias),
        "shape_preserving": (len(outputs) == 1 and effect == "preservation", widths),
        "dimension_effect": (effect, widths),
        "feature_dimension_effect": (effect, widths),
    }
    facts = {name: Fact(value, "guaranteed", source) for name, (value, source) in found.items()}
    unsettled = ["linear", "affine", "nonlinear", "algebraic_kind", *["bias_enabled"] * (not biased)]
    return facts | dict.fromkeys(unsettled if flow.gaps else (), _OPEN)


def _ends(flow: Flow, cut: Cut) -> tuple[Cut, Cut]:
    """The narrowest cuts before the first gap and after the last.

    An unknown function need not be continuous, so it may pack any width into a narrower one, or fill a wider one.
    """
    if not flow.gaps:
        return cut, cut
    first, *_, last = pieces(flow.graph)
    early, late = narrowest_cut(Flow(first)), narrowest_cut(Flow(last))
    return early, late._replace(reason=f"the layers after the last gap pass a width of {late.size}")


def facts_of_rank(flow: Flow, cut: Cut, observed_rank: int | None, notes: Sequence[str]) -> dict[str, Fact]:
    """A cut narrower than the input forces many-to-one, across activations too (invariance of domain)."""
    reason = "; ".join((cut.reason, *notes))
    early, late = _ends(flow, cut)
    loses = f"{early.reason}, below the input's {flow.inputs}" if early.size < flow.inputs else None
    misses = f"{late.reason}, below the output's {flow.outputs}" if late.size < flow.outputs else None
    if loses and flow.gaps:
        loses += ", before any gap"
    elif loses and not flow.affine:
        loses += " (invariance of domain)"
    reached = cut.size if flow.affine and flow.is_generic else observed_rank

    def settled(value: bool, because: str | None) -> Fact:
        return (
            Fact(value, "guaranteed", because)
            if because
            else Fact(None, "possible", "it depends on the weights" + " and the gaps" * bool(flow.gaps))
        )

    def potential(because: str | None, needed: int) -> Fact:
        if because:
            return Fact(False, "guaranteed", because)
        if reached is not None and reached >= needed:
            return Fact(True, "possible", f"some weights reach rank {needed}")
        return Fact(None, "possible", "no cut rules it out, and no such weights are known")

    return {
        RANK_BOUND: Fact(cut.size, "guaranteed", reason)
        if flow.affine
        else _OPEN
        if flow.gaps
        else Fact(None, "guaranteed", "a nonlinear map has no matrix"),
        "narrowest_cut": Fact(cut.size, "guaranteed", reason),
        "irreversible": settled(True, loses),
        "irreversible_guaranteed": Fact(
            bool(loses),
            "guaranteed",
            loses or f"no cut{' before the first gap' * bool(flow.gaps)} is narrower than the input",
        ),
        "many_to_one": settled(True, loses),
        "input_recoverable": settled(False, loses),
        "surjective": settled(False, misses),
        "bijective": settled(False, loses or misses),
        "potentially_input_recoverable": potential(loses, flow.inputs),
        "potentially_surjective": potential(misses, flow.outputs),
        "potentially_bijective": potential(loses or misses, flow.inputs),
    }
