"""The study of a chain with gaps. Each piece is studied alone, so the result holds whatever stands between."""

from collections.abc import Callable, Sequence

from fusionverify.ir.graph import Graph
from fusionverify.linear.analyzer import analyze
from fusionverify.linear.checks import Check, check_preservation
from fusionverify.linear.facts import Analysis
from fusionverify.linear.gaps import pieces, with_pieces
from fusionverify.linear.models import Model
from fusionverify.linear.records import Study, study_of


def study_in_pieces(
    name: str, graph: Graph, model: Model, study: Callable[[Model], tuple[Graph, Study]]
) -> tuple[Graph, Study]:
    """The costs leave out the unknown functions."""
    olds = pieces(graph)
    news, parts = zip(*(study(Model(piece, has_weights=model.has_weights)) for piece in olds), strict=True)
    fused = (
        graph
        if all(new.nodes == old.nodes for new, old in zip(news, olds, strict=True))
        else with_pieces(graph, news)
    )
    after = analyze(fused)
    checks = [
        check_preservation(analyze(graph), after),
        _check_whole(after, [analyze(p, weights=False) for p in olds]),
    ]
    for number, part in enumerate(parts, 1):
        for each in (*part.checks, *part.undecided):
            # An undecided check keeps its words, by which the exit code is chosen.
            detail = each.detail if each.passed is None else f"piece {number}: {each.detail}"
            checks.append(Check(each.name, each.passed, detail, each.lemmas))
    costs = {
        side: {key: sum(part.costs[side].get(key, 0) for part in parts) for key in keys}
        for side, keys in parts[0].costs.items()
    }
    notes = list(dict.fromkeys([*model.notes, *(note for part in parts for note in part.notes)]))
    return fused, study_of(
        name, graph, fused, after, checks, costs, parts[0].batch, {}, notes, model.has_weights
    )


def _check_whole(whole: Analysis, parts: Sequence[Analysis]) -> Check:
    """Only the first piece can force two inputs together, and only the last can keep an output out of reach."""
    supported = {
        "narrowest_cut": min(part.guaranteed("narrowest_cut") for part in parts),
        **{name: parts[0].guaranteed(name) for name in ("many_to_one", "irreversible", "input_recoverable")},
        "surjective": parts[-1].guaranteed("surjective"),
    }
    for name, value in supported.items():
        if whole.guaranteed(name) not in (None, value):
            return Check(
                "gaps", False, f"{name} is guaranteed to be {whole.guaranteed(name)}, and no piece shows it"
            )
    return Check("gaps", True, f"the guarantees follow from those of the {len(parts)} pieces")
