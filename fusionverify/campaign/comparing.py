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
from fusionverify.checks.pair import BadBefore
from fusionverify.checks.verdict import Verdict
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import UsageError
from fusionverify.ir.graph import Graph
from fusionverify.ir.programs import by_name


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
    """Raises `BadBefore`."""
    old, new = before.program, after.program
    if isinstance(old, Obstacle):
        if old.verdict == "invalid":
            raise BadBefore(old.detail)
        return Verdict(*old)
    if isinstance(new, Obstacle):
        return Verdict(*new)
    if isinstance(old, Graph) and isinstance(new, Graph) and old.opset and new.opset:
        old, new = by_name(old, new)
        before, after = replace(before, program=old), replace(after, program=new)
    if native is None or not (before.runs_natively and after.runs_natively):
        return judge(old, new, None, effort)
    return judge(old, new, native.backend(before, after, effort.deadline), effort)
