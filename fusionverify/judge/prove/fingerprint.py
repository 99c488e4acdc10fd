"""Proof by fingerprint, which unrolls nothing."""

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
from fusionverify.ir.loops import Loops, Op
from fusionverify.ir.programs import Program, constants_of
from fusionverify.ir.tensors import Tensor
from fusionverify.ir.walk import expressions, statements, subexpressions
from fusionverify.judge.effort import Effort
from fusionverify.judge.pair import Pair
from fusionverify.judge.verdict import Verdict, proved
from fusionverify.semantics import graphs
from fusionverify.semantics.coefficients import Coefficients
from fusionverify.semantics.fingerprints import Fingerprints, Print
from fusionverify.semantics.residues import Field, Size, chance_of_a_false_match

_CERTAINTY = -60
_USUAL_PRIMES, _MOST_PRIMES = 5, 16
# Past this work, one prime first shows whether the others are worth their time.
_DEAR = 10**7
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


def _operations(program: Program) -> Iterator[str]:
    every = (
        (expr for stmt in statements(program.body) for expr in expressions(stmt))
        if isinstance(program, Loops)
        else ()
    )
    return (part.op for expr in every for part in subexpressions(expr) if isinstance(part, Op))


def _algebras(pair: Pair) -> Iterator[_Algebra]:
    """The likeliest first. A loop program that takes exp in more places than the other has been made online."""
    if _tensors(pair.before) != _tensors(pair.after):
        yield _Algebra(tensors=True)
    old, new = (sum(op == "exp" for op in _operations(program)) for program in (pair.before, pair.after))
    yield from (_Algebra(quotients=each) for each in (old != new, old == new))


def _covers(old: Print, new: Print) -> bool:
    is_defined = new.needs is None or bool(((new.needs == 0) | (new.needs == old.needs)).all())
    return is_defined and all(np.array_equal(a, b) for a, b in zip(old.planes, new.planes, strict=True))


def _match(pair: Pair, effort: Effort, algebra: _Algebra, primes: int) -> tuple[_Match | None, bool]:
    """The match if there is one, and whether anything was hashed that `quotients` would compute."""
    shared, numbers = (
        _tensors(pair.before) & _tensors(pair.after),
        {abs(each) for each in constants_of(pair.after)},
    )

    def is_lost(values: Array) -> bool:
        return (
            abs(widest(values).item()) not in numbers if values.size == 1 else values.tobytes() not in shared
        )

    inner = Fingerprints(Field(primes), algebra.quotients, effort.remaining)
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
        traps.append(np.concatenate([np.zeros(0, np.uint64), *(each.ravel() for each in inner.traps)]))
        engine.matching, inner.traps = True, []
    if not (all(map(_covers, *sides)) and np.isin(traps[1], traps[0]).all()):
        return None, inner.has_quotients
    weight = reduce(Size.either, (each.size for side in sides for each in side), Size())
    enough = (
        n
        for n in range(1, _MOST_PRIMES + 1)
        if chance_of_a_false_match(weight, inner.hashed, inner.hashes, n) < _CERTAINTY
    )
    return _Match(next(enough, math.inf), engine.epsilon), inner.has_quotients


def prove_by_fingerprint(pair: Pair, effort: Effort) -> Verdict | None:
    """It settles values, traps, narrowing and undefined values, but not the regions that a block declares."""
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
                    return proved(_METHOD, match.epsilon)
                primes = int(match.primes_needed)
    return None
