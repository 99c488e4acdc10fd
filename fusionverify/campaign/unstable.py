"""A failure that was seen and does not recur on its own: the rewrite depends on earlier calls, or on chance."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, takewhile
from typing import NamedTuple

from fusionverify.findings.finding import BY_CHANCE, BY_HISTORY
from fusionverify.ir.steps import Case
from fusionverify.judge.effort import OutOfTime
from fusionverify.trial.reducer import reductions

_REPEATS, _SAMPLES = 4, 20


class Instability(NamedTuple):
    cause: str
    note: str
    earlier: tuple[Case, ...] = ()


def investigate(
    case: Case, history: Sequence[Case], fails_after: Callable[[Sequence[Case]], bool]
) -> Instability | None:
    """None if the case always fails alone. `fails_after` starts a fresh process, makes these calls, and tries the case."""

    def always(calls: Sequence[Case]) -> bool:
        return bool(calls) and all(fails_after(calls) for _ in range(_REPEATS))

    found, tries = Instability(BY_CHANCE, ""), list[bool]()
    with suppress(OutOfTime):
        tries += (fails_after(()) for _ in range(_REPEATS))
        if all(tries):
            return None
        for suspects in () if any(tries) else ([case], history):
            # One failure is enough to go on with a shorter history, but only one that always fails is reported.
            histories = chain([suspects], reductions(suspects, _shorter_histories, fails_after))
            for calls in takewhile(always, histories):
                count = f"{len(calls)} earlier call" + "s" * (len(calls) > 1)
                note = f"the rewrite depends on earlier calls: it is right in a fresh process, and wrong after {count}"
                found = Instability(BY_HISTORY, note, tuple(calls))
            if found.earlier:
                break
        tries += (fails_after(()) for _ in range(0 if found.earlier else _SAMPLES))
    if found.earlier:
        return found
    note = f"the rewrite is not deterministic: it failed once, and then in {sum(tries)} of {len(tries)} fresh processes"
    return Instability(BY_CHANCE, note)


def _shorter_histories(calls: Sequence[Case]) -> Iterator[Sequence[Case]]:
    """The subsets and complements of delta debugging (Zeller and Hildebrandt)."""
    size = len(calls) // 2
    while size:
        for start in range(0, len(calls), size):
            yield calls[start : start + size]
            yield [*calls[:start], *calls[start + size :]]
        size //= 2
