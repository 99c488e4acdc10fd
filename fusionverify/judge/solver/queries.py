"""Questions about terms, as plain data that can cross to the solver's process."""

import importlib
import signal
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fusionverify.ir.dtypes import Number
from fusionverify.ir.loops import Expr
from fusionverify.judge.effort import Effort, OutOfTime
from fusionverify.semantics.domain import Element
from fusionverify.semantics.terms import Term, Terms
from fusionverify.workers import Worker, WorkerDied, WorkerTimedOut

WORK = {False: 150_000, True: 2_000_000}


class Answer(NamedTuple):
    """Neither a proof nor a model means unknown. A model is only a hint until it is replayed."""

    proved: bool = False
    model: dict[Element, Number] | None = None


def _extract(terms: Terms, roots: Iterable[Term]) -> tuple[Terms, dict[Term, Term]]:
    copy = Terms()
    return copy, terms.replay(terms.cone(roots), copy, copy.input)


def compare(terms: Terms, before: Term, after: Term, effort: Effort) -> Answer:
    """Is `after` defined and equal to `before` wherever that is defined?"""
    copy, names = _extract(terms, (before, after))
    answer = ask(
        ".equalities", "compare", copy, names[before], names[after], WORK[effort.patient], effort=effort
    )
    return answer or Answer()


def implies(terms: Terms, given: Term | None, claim: Term, effort: Effort) -> bool:
    """Whether a boolean term holds wherever another does, with products of unknowns abstracted."""
    copy, names = _extract(terms, [claim] if given is None else [claim, given])
    premise = None if given is None else names[given]
    return bool(ask(".equalities", "implies", copy, premise, names[claim], WORK[False], effort=effort))


def satisfy(conditions: Sequence[Expr], effort: Effort) -> dict[str, int] | bool | None:
    """Values of the variables for which all these index conditions hold, False if there are none, or None."""
    answer: dict[str, int] | bool | None = ask(
        ".indices", "satisfy", conditions, 10 * WORK[True], effort=effort
    )
    return answer


# Queries are limited by Z3's own count of work, so that answers do not depend on the machine's load.
# These seconds of CPU time are for the non-linear problems on which it ignores that count.
_PATIENCE = {False: 1.5, True: 5.0}


def _answer(request: tuple[str, str, tuple[Any, ...], float]) -> Any:
    module, name, args, seconds = request
    function = getattr(importlib.import_module(module, __package__), name)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        return function(*args)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


_worker = Worker(_answer, memory=2**31)


def ask(module: str, function: str, *args: Any, effort: Effort) -> Any:
    """Call a function that uses Z3 in the child. None if it does not answer."""
    try:
        return _worker((module, function, args, _PATIENCE[effort.patient]), min(effort.remaining(), 10**6))
    except WorkerTimedOut:
        raise OutOfTime from None
    except (WorkerDied, MemoryError):
        return None
