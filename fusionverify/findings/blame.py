"""Which of a tool's passes a failure comes from."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache

from fusionverify.adapters.target import Target
from fusionverify.ir.reasons import Reason
from fusionverify.trial.outcome import Outcome
from fusionverify.trial.protocol import Trial


def guilty_passes(target: Target, trial: Trial, outcome: Outcome, deadline: float) -> tuple[str, ...]:
    """The passes without which a failure goes away, if the target can tell."""
    if target.passes is None or (before := outcome.before) is None:
        return ()
    # The backend is slow, and is asked only if it took the backend to see the failure.
    natively = not trial.decide(before, deadline).verdict.failed

    def passes_without(names: tuple[str, ...]) -> bool:
        attempt = trial.decide(before, deadline, names)
        verdict = attempt.confirm() if natively or attempt.verdict.verdict == "unknown" else attempt.verdict
        return verdict.passed or verdict.reason == Reason.UNCHANGED

    passes, helps = target.passes(), cache(passes_without)
    found = guilty(passes, helps)
    return (*accomplices(passes, found, helps), *found)


def accomplices(
    passes: Sequence[str], found: tuple[str, ...], passes_without: Callable[[tuple[str, ...]], bool]
) -> tuple[str, ...]:
    """The further passes that the guilty ones need in order to fail."""
    others = [name for name in passes if name not in found]
    return guilty(others, passes_without) if len(found) == 1 else ()


def guilty(passes: Sequence[str], passes_without: Callable[[tuple[str, ...]], bool]) -> tuple[str, ...]:
    """A few passes that must all be switched off for the case to pass. Empty if no choice helps.

    Switching off a pass that only prepares the ground for the guilty one helps too. That one runs
    earlier, so the search keeps as many of the early passes as it can.
    """
    helps, found, suspects = cache(passes_without), tuple[str, ...](), tuple(passes)
    if not suspects or not helps(suspects):
        return ()
    while not (found and helps(found)):
        if not suspects:
            return ()
        # Switching off all from `first` on helps, and all after it does not.
        first = bisect_left(range(1, len(suspects)), True, key=lambda at: not helps(found + suspects[at:]))
        found, suspects = (*found, suspects[first]), suspects[first + 1 :]
    return found
