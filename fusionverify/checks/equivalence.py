"""The judge: are two programs equal?"""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from fusionverify.checks.effort import Effort, OutOfTime
from fusionverify.checks.ieee import special_difference
from fusionverify.checks.interface import new_ties
from fusionverify.checks.large import compare_large, native_runs
from fusionverify.checks.native import Runs
from fusionverify.checks.pair import BadBefore, Pair, blaming_before
from fusionverify.checks.regions import judge_models
from fusionverify.checks.small import compare_small
from fusionverify.checks.verdict import Verdict, unproved
from fusionverify.ir.backend import Backend
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import ANY_RANK, Graph
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import (
    Program,
    check_program,
    matching_sizes,
    outline,
    specialise,
    symbolic_sizes,
)
from fusionverify.ir.shapes import is_modelled

# The most scalar operations of one side that are ever unrolled.
UNROLLING_BUDGET = 200_000


def judge(before: Program, after: Program, backend: Backend | None, effort: Effort) -> Verdict:
    """Raises `BadBefore` if `before` is itself malformed."""
    notes = (note for program in (before, after) if isinstance(program, Graph) for note in program.notes)
    verdict, unread = _judge(before, after, backend, effort), before.unread + after.unread
    return (unproved(verdict, unread) if unread and verdict.verdict == "proved" else verdict).noting(*notes)


def _judge(before: Program, after: Program, backend: Backend | None, effort: Effort) -> Verdict:
    try:
        with np.errstate(all="ignore"):
            _check_ties(before, after, effort)
            if (
                backend
                and isinstance(before, Graph)
                and isinstance(after, Graph)
                and _needs_regions(before, after, effort)
            ):
                return _judge_models(before, after, backend, effort)
            if symbolic_sizes(before) or symbolic_sizes(after):
                return _judge_symbolic(before, after, backend, effort)
            return _judge_pair(
                Pair(before, after, {}), backend, effort, generalising=effort.thorough and effort.remarks
            )
    except Malformed as defect:
        return Verdict("invalid", defect.reason, defect.detail)
    except Unsupported as gap:
        return Verdict("unknown", "not-modelled", f"{gap} is not modelled")
    except OutOfTime:
        return Verdict("unknown", "timeout", "the time limit ran out")


def _check_ties(before: Program, after: Program, effort: Effort) -> None:
    """*After* may spell out what *before* needed anyway, so a tie counts only if *before* does without it."""
    names = [name for name in symbolic_sizes(before) if name not in effort.sizes]
    for tie in new_ties(before, after, names) if names else ():
        with suppress(Malformed, Unsupported, BadBefore):
            alone = specialise(before, {**tie.sizes, **effort.sizes})
            if outline(alone).work <= UNROLLING_BUDGET:
                Pair(alone, alone, tie.sizes).trace_all()
            break
    else:
        return
    raise Malformed("interface", tie.detail)


def _needs_regions(before: Graph, after: Graph, effort: Effort) -> bool:
    """Only ONNX's backend can show a model's inner values."""
    if not (before.opset and after.opset) or any(each.shape == ANY_RANK for each in before.inputs):
        return False
    try:
        return any(
            outline(specialise(graph, effort.sizes)).work > UNROLLING_BUDGET for graph in (before, after)
        )
    except Unsupported:
        return True
    except Malformed:
        return not all(map(is_modelled, before.nodes + after.nodes))


def _judge_models(before: Graph, after: Graph, backend: Backend, effort: Effort) -> Verdict:
    """At two settings of the open sizes on which *before* runs. The later guesses suit convolutions."""
    names = [name for name in symbolic_sizes(before) if name not in effort.sizes]
    guesses = [
        *itertools.islice(_samples(names), 2),
        *({**dict.fromkeys(names, n), **dict.fromkeys(names[:1], 1)} for n in (64, 224)),
    ]
    results: dict[str, Verdict] = {}
    for guess in guesses if names else [{}]:
        old = specialise(before, sizes := {**guess, **effort.sizes})
        new = specialise(after, matching_sizes(after, old, sizes))
        assert isinstance(old, Graph) and isinstance(new, Graph)
        verdict = judge_models(old, new, backend, effort, _judge)
        if names and verdict.reason == "never-defined":
            continue
        if not names or verdict.verdict not in ("proved", "tested"):
            return verdict.noting(f"at {_label(sizes)}") if sizes else verdict
        results[_label(sizes)] = verdict
        if len(results) == 2:
            break
    details = (f"at {label}, {each.detail}" for label, each in results.items())
    return Verdict("tested", None, "; ".join(details)) if results else verdict


def _label(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name} = {size}" for name, size in sizes.items())


def _for_all_extents(before: Program, after: Program, effort: Effort) -> Verdict | None:
    if not isinstance(before, Loops):
        return None
    from fusionverify.checks.extents import prove_for_all_extents

    return prove_for_all_extents(before, after, effort)


def _judge_pair(pair: Pair, backend: Backend | None, effort: Effort, generalising: bool) -> Verdict:
    runs = Runs(pair, backend, effort)
    if pair.work <= UNROLLING_BUDGET:
        verdict = compare_small(pair, runs, effort)
        if generalising and verdict.verdict in ("proved", "tested") and not verdict.modulo:
            verdict = _for_all_extents(pair.before, pair.after, effort) or verdict
    elif proof := _for_all_extents(pair.before, pair.after, effort):
        verdict = (runs.cross_check(False, min(native_runs(pair), 2)) if backend else None) or proof
    else:
        verdict = compare_large(pair, runs, effort)
    passes = verdict.verdict in ("proved", "tested")
    if (
        passes
        and (effort.strict_ieee or (effort.thorough and effort.remarks and pair.complete))
        and (special := special_difference(pair, runs, effort.strict_ieee))
    ):
        note = f"at NaN, infinity or a signed zero, {special.detail} (a finding under --strict-ieee)"
        verdict = special if effort.strict_ieee else verdict.noting(note) if special.failed else verdict
    if runs.fault and not verdict.failed:
        verdict = Verdict(
            "unknown", "backend-disagrees", f"a bug in the backend or in fusionverify: {runs.fault}"
        )
    return replace(verdict, backend_fault=runs.fault).noting(*runs.notes)


def _samples(names: list[str]) -> Iterator[Mapping[str, int]]:
    """Distinct small sizes, all ones, equal sizes, and each in turn past a tile."""
    yield {name: 2 + k % 4 for k, name in enumerate(names)}
    yield from (dict.fromkeys(names, size) for size in (1, 4))
    for size in (1, 17, 65):
        yield from ({**dict.fromkeys(names, 3), name: size} for name in names[:4])


def _judge_symbolic(before: Program, after: Program, backend: Backend | None, effort: Effort) -> Verdict:
    if isinstance(before, Loops):
        with blaming_before():
            check_program(before)
        check_program(after)
    results: dict[str, Verdict] = {}
    excuse: BadBefore | None = None
    names = [name for name in symbolic_sizes(before) if name not in effort.sizes]
    for sample in _samples(names):
        label = _label(sizes := {**sample, **effort.sizes})
        if label in results:
            continue
        try:
            old = specialise(before, sizes)
            verdict = _judge_pair(
                Pair(old, specialise(after, matching_sizes(after, old, sizes)), sizes), backend, effort, False
            )
        except BadBefore as defect:  # It may need some relation between its sizes.
            excuse = excuse or defect
            continue
        except Malformed as defect:
            verdict = Verdict("invalid", defect.reason, defect.detail)
        if verdict.failed or verdict.verdict == "unknown" or not names:
            return verdict.noting(f"at {label}") if label else verdict
        results[label] = verdict
        if len(results) == 2 and (proof := _for_all_extents(before, after, effort)):
            return proof.noting(*verdict.notes)
    if excuse and not results:
        raise excuse
    how = "proved" if all(each.verdict == "proved" for each in results.values()) else "no difference"
    return Verdict("tested", None, f"{how} at {'; '.join(results)}").noting(
        *next(iter(results.values())).notes
    )
