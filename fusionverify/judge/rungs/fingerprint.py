"""Proof by fingerprint, which unrolls nothing.

A rounding cast is hashed, and each element carries the conditions under which it is defined. So a match also shows
that *after* is as exact and as defined as *before*.
"""

import gc
import math
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

import numpy as np

from fusionverify.ir.dtypes import FLOATS, Array, widest
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Graph
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program, constants_of, operations_of
from fusionverify.ir.tensors import Tensor
from fusionverify.judge.effort import Effort, OutOfTime
from fusionverify.judge.expansion import FOLDING_COST
from fusionverify.judge.pair import QUICK_RUN, Pair
from fusionverify.judge.problem import Problem
from fusionverify.judge.verdict import Equal, Obligation
from fusionverify.semantics import graphs
from fusionverify.semantics.coefficients import Coefficients
from fusionverify.semantics.exponentials import Exponentials
from fusionverify.semantics.fingerprints import Fingerprints, Print
from fusionverify.semantics.residues import Field, Size, chance_of_a_false_match

_CERTAINTY = -60
_USUAL_PRIMES, _MOST_PRIMES = 5, 16
# Past this work, one prime first shows whether the others are worth their time.
_DEAR = 10**7
_QUICKER_THAN_FORMS = 3000
_METHOD = "the fingerprints are equal (by Schwartz–Zippel, the chance of a false match is below 2⁻⁶⁰)"


class _Algebra(NamedTuple):
    tensors: bool = False
    quotients: bool = False


class _Match(NamedTuple):
    primes_needed: float
    epsilon: float


def _tensors(program: Program) -> set[bytes]:
    return (
        {c.data for c in program.constants if c.dtype in FLOATS and c.size > 1}
        if isinstance(program, Graph)
        else set()
    )


def _algebras(pair: Pair) -> Iterator[_Algebra]:
    """The likeliest first. A loop program that takes exp in more places than the other has been made online."""
    if _tensors(pair.before) != _tensors(pair.after):
        yield _Algebra(tensors=True)
    old, new = (
        list(operations_of(program)).count("exp") if isinstance(program, Loops) else 0
        for program in (pair.before, pair.after)
    )
    yield from (_Algebra(quotients=each) for each in (old != new, old == new))


def _covers(old: Print, new: Print) -> bool:
    is_defined = new.needs is None or bool(((new.needs == 0) | (new.needs == old.needs)).all())
    return is_defined and all(np.array_equal(a, b) for a, b in zip(old.planes, new.planes, strict=True))


def _match(pair: Pair, effort: Effort, algebra: _Algebra, primes: int) -> tuple[_Match | None, bool]:
    """The match if there is one, and whether anything was hashed that `Exponentials` would compute."""
    shared, numbers = (
        _tensors(pair.before) & _tensors(pair.after),
        {abs(each) for each in constants_of(pair.after)},
    )

    def is_lost(values: Array) -> bool:
        return (
            abs(widest(values).item()) not in numbers if values.size == 1 else values.tobytes() not in shared
        )

    inner = (Exponentials if algebra.quotients else Fingerprints)(Field(primes), effort.remaining)
    engine = Coefficients(inner, algebra.tensors, is_lost)
    # With the same numbers on both sides of a loop program, there is nothing to keep apart.
    is_plain = (
        isinstance(pair.before, Loops)
        and {abs(each) for each in constants_of(pair.before) if isinstance(each, float)} <= numbers
    )
    inputs = [
        inner.input(port.shape, port.dtype, k in (effort.cut or ())) for k, port in enumerate(pair.inputs)
    ]
    for k, size in pair.pinned.items():
        inputs[k] = inner.const(size, pair.inputs[k].dtype)
    sides, traps = [], []
    for program in (pair.before, pair.after):
        results = zip(pair.outputs, graphs.run(program, inner if is_plain else engine, inputs), strict=True)
        sides.append([engine.settle(Tensor(port.shape, port.dtype, data)).data for port, data in results])
        traps.append([np.concatenate([np.zeros(0, np.uint64), *(t[k] for t in inner.traps)]) for k in (0, 1)])
        engine.matching, inner.traps = True, []
    # A trap of *after* is harmless if *before* has it under the same conditions, or under none.
    (_, granted), (alone, guarded) = traps
    if not (all(map(_covers, *sides)) and (np.isin(alone, granted) | np.isin(guarded, granted)).all()):
        return None, inner.has_quotients
    weight = reduce(Size.either, (each.size for side in sides for each in side), Size())
    enough = (
        n
        for n in range(1, _MOST_PRIMES + 1)
        if chance_of_a_false_match(weight, inner.hashed, inner.hashes, n) < _CERTAINTY
    )
    return _Match(next(enough, math.inf), engine.epsilon), inner.has_quotients


def is_worth_before_forms(problem: Problem) -> bool:
    """Not where a smaller pair has a witness, or where the regions of a very large graph have had their turn."""
    pair, regions = problem.pair, problem.regions
    if pair.is_small:
        is_folded = isinstance(pair.before, Graph) and pair.may_be_folded
        return pair.work * (FOLDING_COST if is_folded else 1) > _QUICKER_THAN_FORMS
    return not problem.hints and not (regions and (regions.is_whole or pair.work >= QUICK_RUN))


def is_worth_after_forms(problem: Problem) -> bool:
    return problem.pair.is_small and bool(problem.doubtful) and not problem.is_fingerprinted


def by_fingerprint(problem: Problem) -> Iterator[Equal]:
    pair, problem.is_fingerprinted = problem.pair, True
    with suppress(OutOfTime):
        if match := _proof(pair, problem.effort.share(0.85 if isinstance(pair.before, Loops) else 0.6)):
            yield Equal(_METHOD, frozenset({Obligation.DEFINED, Obligation.EXACT}), match.epsilon)


def _proof(pair: Pair, effort: Effort) -> _Match | None:
    has_quotients = True
    for algebra in () if pair.gap else _algebras(pair):
        primes = (
            1
            if pair.work > _DEAR and isinstance(pair.before, Graph) and not algebra.tensors
            else _USUAL_PRIMES + 3 * algebra.quotients
        )
        with suppress(Unsupported, Malformed, MemoryError):
            while has_quotients or not algebra.quotients:
                match, has_quotients = _match(pair, effort, algebra, primes)
                if pair.work > _DEAR:
                    gc.collect()  # The engines refer to themselves.
                if match is None or match.primes_needed > _MOST_PRIMES:
                    break
                if match.primes_needed <= primes:
                    return match
                primes = int(match.primes_needed)
    return None
