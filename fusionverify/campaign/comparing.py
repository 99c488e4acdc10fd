"""Handing two subjects to the judge, with their backend."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from fusionverify.adapters.form import Obstacle, Subject
from fusionverify.adapters.native import NativeRunner
from fusionverify.checks.effort import Effort
from fusionverify.checks.equivalence import judge
from fusionverify.checks.given import sizes_from, typed, with_ranks
from fusionverify.checks.interface import check_exports, lined_up
from fusionverify.checks.native import refuses_after
from fusionverify.checks.pair import BadBefore
from fusionverify.checks.verdict import Verdict, unproved
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Malformed, UsageError
from fusionverify.ir.graph import Graph

OWN_FORMS = ("loops", "graph")


class Given(NamedTuple):
    """What `--shape` and `--inputs` supply."""

    shapes: Mapping[str, Sequence[int]] = {}
    inputs: Mapping[str, Array] = {}


def compare_as_given(
    before: Subject, after: Subject, native: NativeRunner, effort: Effort, given: Given
) -> Verdict:
    """Raises `BadBefore`, and `UsageError` if what is given does not fit the program."""
    arrays = dict(given.inputs)
    if isinstance(before.program, Graph) and len(arrays) == len(before.program.inputs) == 1:
        arrays = {before.program.inputs[0].name: next(iter(arrays.values()))}
    shapes = {name: values.shape for name, values in arrays.items()}
    before, after = (
        replace(side, program=with_ranks(side.program, {**given.shapes, **shapes}))
        if isinstance(side.program, Graph)
        else side
        for side in (before, after)
    )
    if not isinstance(program := before.program, Obstacle):
        named, implied = sizes_from(program, given.shapes, "--shape"), sizes_from(program, shapes, "--inputs")
        if clash := next((name for name, size in named.items() if implied.get(name, size) != size), None):
            raise UsageError(
                f"the size {clash} is {named[clash]} in --shape and {implied[clash]} in --inputs"
            )
        effort = dataclasses.replace(effort, sizes=named | implied, inputs=typed(program, arrays))
    return compare(before, after, native, effort)


def compare(before: Subject, after: Subject, native: NativeRunner | None, effort: Effort) -> Verdict:
    """The worst verdict of all exported functions. Raises `BadBefore`."""
    entries = [before.entry, *before.others]
    try:
        if before.interface and after.interface:
            check_exports(before.interface, after.interface)
    except Malformed as defect:
        return Verdict("invalid", defect.reason, defect.detail)
    verdicts = []
    for entry in entries:
        verdict = _compare_entry(before.at(entry), after.at(entry), native, effort)
        verdicts.append(verdict.noting(f"in the function {entry}") if entries[1:] else verdict)
        if verdict.failed:
            return verdicts[-1]
        effort = dataclasses.replace(effort, inputs={})
    if after.objection and after.objection.fatal and not before.objection:
        return Verdict("invalid", "ill-formed", after.objection.detail)
    worst = min(verdicts, key=lambda verdict: ("unknown", "tested", "proved").index(verdict.verdict))
    is_native = before.form not in OWN_FORMS and after.form not in OWN_FORMS
    old, new = (side.interface.attributes if side.interface and is_native else {} for side in (before, after))
    if worst.verdict == "proved" and (changed := old.items() ^ new.items()):
        worst = unproved(worst, (f"the attribute {key}" for key, _ in sorted(changed)))
    return worst.noting(*(note for verdict in verdicts for note in verdict.notes))


def _compare_entry(before: Subject, after: Subject, native: NativeRunner | None, effort: Effort) -> Verdict:
    old, new = before.program, after.program
    try:
        if isinstance(old, Obstacle) and old.verdict == "invalid":
            raise BadBefore(old.detail, old.reason)
        if isinstance(old, Graph) and isinstance(new, Graph):
            by_name = all(side.interface and side.interface.by_name for side in (before, after))
            old, new = lined_up(old, new, by_name and not effort.by_position)
            before, after = replace(before, program=old), replace(after, program=new)
        runs = native is not None and before.runs_natively and after.runs_natively
        backend = native.backend(before, after, effort.deadline) if native and runs else None
        if isinstance(old, Obstacle):
            return Verdict(*old)
        verdict = Verdict(*new) if isinstance(new, Obstacle) else judge(old, new, backend, effort)
    except Malformed as defect:
        return Verdict("invalid", defect.reason, defect.detail)
    except BadBefore as defect:
        if defect.reason == "ill-formed" and _is_accepted(before):
            return _our_gap(defect.detail)
        raise
    if (
        verdict.reason == "ill-formed"
        and _is_accepted(after)
        and not (backend and refuses_after(old, backend))
    ):
        return _our_gap(verdict.detail)
    return verdict


def _is_accepted(subject: Subject) -> bool:
    """Our own forms have no checker but ours."""
    return subject.objection is None and subject.form not in OWN_FORMS


def _our_gap(detail: str) -> Verdict:
    return Verdict("unknown", "not-modelled", f"the compiler accepts what fusionverify cannot read: {detail}")
