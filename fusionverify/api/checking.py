"""Comparing two programs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fusionverify.adapters.registry import loaded_compilers
from fusionverify.findings.text import show_verdict
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import UsageError
from fusionverify.judge.verdict import Verdict
from fusionverify.trial.isolated import check_pair
from fusionverify.trial.outcome import Limits
from fusionverify.trial.supplied import Supplied


def check(
    before: object,
    after: object,
    *,
    timeout: float = 60.0,
    strict_ieee: bool = False,
    strict_stability: bool = True,
    by_position: bool = False,
    shapes: Mapping[str, int | Sequence[int]] | None = None,
    inputs: Mapping[str, Any] | None = None,
    vary: int = 0,
) -> Verdict:
    """Judge two programs, each a path, a compiler's object or one of our own.

    `shapes` fixes the shapes of inputs or single symbolic sizes, and `inputs` are run before any that are drawn.
    With `by_position`, inputs and outputs are matched by their order even where they have names.
    With `vary`, two PyTorch callables are also called on that many other shapes and layouts.
    """
    if not timeout > 0:
        raise UsageError(f"timeout must be a positive number of seconds, and is {timeout!r}")
    if not (isinstance(vary, int) and vary >= 0):
        raise UsageError(f"vary must be a number of calls, and is {vary!r}")
    given = Supplied(
        {
            name: (shape,) if isinstance(shape, int) else tuple(shape)
            for name, shape in (shapes or {}).items()
        },
        {name: _array(values) for name, values in (inputs or {}).items()},
    )
    return check_pair(
        before,
        after,
        Limits(
            check=timeout,
            strict_ieee=strict_ieee,
            strict_stability=strict_stability,
            by_position=by_position,
            supplied=given,
            vary=vary,
        ),
    ).verdict


def _array(values: object) -> Array:
    found = (each.array_of(values) for each in loaded_compilers())
    array = next((each for each in found if each is not None), None)
    return np.asarray(values) if array is None else array


def assert_equivalent(before: object, after: object, **options: Any) -> Verdict:
    """Raise `AssertionError` unless the verdict is `proved` or `tested`. The options are those of `check`."""
    __tracebackhide__ = True
    verdict = check(before, after, **options)
    if verdict.verdict not in ("proved", "tested"):
        raise AssertionError(show_verdict(verdict))
    return verdict
