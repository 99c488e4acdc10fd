"""Inputs at which a program that is right over the reals may overflow, underflow or cancel.

The magnitudes are those at which an exp, a square or a cube leaves the type, and those of the large constants that the
rewrite changed. Each failure of this kind spans a wide range of magnitudes, so a scale on the way does not hide it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fusionverify.ir.dtypes import FLOATS, SMALL_FLOATS, Array, FloatType, widest
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import constants_of, dtypes_in, operations_of
from fusionverify.judge.native.inputs import Draw, Purpose, fit_normal
from fusionverify.judge.pair import QUICK_RUN, Pair
from fusionverify.judge.witnesses.trials import fit

FAR = 2.0**30
"""No real tensor holds values this far from 1, so a quick search leaves them out."""
_EXPONENTIALS = frozenset({"exp", "exp2", "pow", "sigmoid", "tanh"})
_LARGE_CONSTANT, _MOST_CONSTANTS, _MOST_ALONE = 1000, 2, 3
_PAST = 1.25
_QUICK_WORK = 10**8


class _Distribution(NamedTuple):
    """`values` is given the rank of the input among those that are chosen, and its shape.

    With `is_scale`, the point is the `magnitude` itself, and a true failure also shows at one further out.
    """

    words: str
    values: Callable[[int, tuple[int, ...]], Array]
    magnitude: float = 1.0
    is_scale: bool = False


def _changed_constants(pair: Pair) -> list[float]:
    old, new = ({abs(each) for each in constants_of(side)} for side in (pair.before, pair.after))
    return sorted(each for each in old ^ new if _LARGE_CONSTANT <= each < math.inf)[-_MOST_CONSTANTS:]


def _may_have_exp(pair: Pair) -> bool:
    if pair.complete:
        return not pair.terms.ops.isdisjoint(_EXPONENTIALS)
    if isinstance(pair.after, Loops) and not pair.gap:
        return not _EXPONENTIALS.isdisjoint(operations_of(pair.after))
    return True


def _magnitudes(kind: FloatType, has_exp: bool, is_thorough: bool) -> list[float]:
    """The nearest to 1 first."""
    exp = _PAST * math.log(kind.largest)
    found = [_PAST * kind.largest ** (1 / power) for power in (2, 3)]
    found += [kind.smallest ** (1 / power) for power in (2, 3)]
    found += [exp] * has_exp + [4 * kind.unit] * (has_exp or is_thorough)
    # The operand of an exp is often a small multiple of the input.
    found += [64 * exp] * (has_exp and is_thorough and 64 * exp < math.sqrt(kind.largest))
    usable = (each for each in found if is_thorough or 1 / FAR < each < FAR)
    return sorted(usable, key=lambda each: abs(math.log(each)))


def _distributions(pair: Pair, kind: FloatType, is_thorough: bool) -> Iterator[_Distribution]:
    random = np.random.default_rng(0)
    has_exp = _may_have_exp(pair)

    def around(mean: float) -> _Distribution:
        return _Distribution(
            f"normal with mean {mean:g}", lambda _, shape: mean + random.standard_normal(shape)
        )

    def spread(size: float) -> _Distribution:
        words = f"normal with deviation {size:.2g}"
        return _Distribution(words, lambda _, shape: size * random.standard_normal(shape), size, True)

    def between(size: float, first: int, others: int, is_scale: bool = True) -> _Distribution:
        words = f"between {first * size:.2g} and {2 * first * size:.2g}"
        return _Distribution(
            words + ", all but the first negated" * (first != others),
            lambda rank, shape: (others if rank else first) * size * random.uniform(1, 2, shape),
            size,
            is_scale,
        )

    # At this mean a square has lost the digits that its variance needs.
    yield around(2 ** (kind.precision // 2))
    for size in _magnitudes(kind, has_exp, is_thorough):
        yield between(size, 1, 1)
        if is_thorough or has_exp:
            yield spread(size)
        if has_exp and 1 < size < FAR:
            yield from (between(size, -1, -1), between(size, 1, -1))
    for size in _changed_constants(pair):
        if is_thorough or size < FAR:
            yield from (between(size / 2, sign, sign, is_scale=False) for sign in (1, -1))
            # A finite stand-in for −∞ holds only while the inputs stay above it.
            yield from [between(2 * size, -1, -1, is_scale=False)] * (size < FAR)


def extreme_inputs(pair: Pair, plain: Sequence[Array], is_patient: bool) -> Iterator[Draw]:
    """`plain` is an input on which *before* runs. Its floats are replaced, all together and then one by one."""
    ordinary = FLOATS.keys() - SMALL_FLOATS
    floats = [k for k, port in enumerate(pair.inputs) if port.dtype in ordinary and all(port.shape)]
    if not floats:
        return
    is_thorough = is_patient and pair.work < _QUICK_WORK
    alone = floats[: _MOST_ALONE if is_thorough else pair.work < QUICK_RUN]
    # The inputs decide the magnitudes, unless *after* has a type that overflows sooner.
    types = {pair.inputs[k].dtype for k in floats} | ({"float16"} & dtypes_in(pair.after))
    for dtype in sorted(types, key=lambda each: FLOATS[each].largest):
        for each in _distributions(pair, FLOATS[dtype], is_thorough):
            for chosen in dict.fromkeys([tuple(floats), *((k,) for k in alone)]):
                if len(chosen) == 1 and "negated" in each.words:
                    continue
                inputs = [x.copy() for x in plain]
                for rank, k in enumerate(chosen):
                    inputs[k] = fit_normal(
                        np.asarray(each.values(rank, plain[k].shape)), pair.inputs[k].dtype
                    )
                names = ", ".join(pair.inputs[k].name for k in chosen)
                yield Draw(
                    pair.pin(inputs),
                    Purpose.EXTREME,
                    f"{names} {each.words}",
                    each.magnitude,
                    chosen if each.is_scale else (),
                )


def further_out(draw: Draw) -> list[Array]:
    """Any reordering moves the point of overflow a little. This input is further out than that can explain."""
    factor = draw.magnitude**0.25
    return [
        fit(widest(x) * factor, x.dtype.name) if k in draw.scaled else x for k, x in enumerate(draw.inputs)
    ]


def absorbing_inputs(pair: Pair, plain: Sequence[Array], dtype: str) -> Iterator[Draw]:
    """Each sum starts with a term so large that an accumulator of this type ignores the others, or their tiles."""
    floats = [k for k, port in enumerate(pair.inputs) if port.dtype in FLOATS and all(port.shape)]
    precision, small = FLOATS[dtype].precision, 2.0**-4
    for k in floats[:_MOST_ALONE]:
        for axis in (axis for axis, size in enumerate(plain[k].shape) if size > 1):
            for power in (precision, precision // 2 + 1, *range(precision + 1, precision + 9)):
                inputs = [np.ones_like(x) if at in floats else x.copy() for at, x in enumerate(plain)]
                values = np.full(plain[k].shape, small)
                values.swapaxes(0, axis)[0] *= 2**power
                inputs[k] = fit(values, pair.inputs[k].dtype)
                words = f"{pair.inputs[k].name} with one large value along axis {axis}"
                yield Draw(pair.pin(inputs), Purpose.ABSORBING, words)
