"""Inputs for whole runs. A large tensor has so many elements that one input tries many values."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from fusionverify.ir.backend import SIDES
from fusionverify.ir.dtypes import DTYPES, FLOATS, INTEGERS, Array, Number, numpy_type
from fusionverify.ir.graph import Graph
from fusionverify.ir.programs import Port, Program, constants_of
from fusionverify.judge.pair import Pair
from fusionverify.judge.witnesses.tables import suspect_rows
from fusionverify.judge.witnesses.trials import WIDE, fit, near_constants, near_precision, plain_inputs
from fusionverify.semantics.bounds import UNDEFINED, Bounded
from fusionverify.semantics.engines import BoundsEngine

_WORTH_WHOLE_TENSORS, _MOST_SCREENED = 300, 256
Fill = Callable[[tuple[int, ...]], Array]


def _padded(start: float, stop: float) -> Fill:
    """A mask with zeros at its start or its end."""

    def fill(shape: tuple[int, ...]) -> Array:
        length = shape[-1] if shape else 1
        kept = (np.arange(length) >= math.ceil(start * length)) & (np.arange(length) < max(stop * length, 1))
        return np.broadcast_to(kept | (length == 1), shape or (1,)).reshape(shape) * 1

    return fill


def _ways(
    random: np.random.Generator, ports: Sequence[Port], programs: Sequence[Program]
) -> list[tuple[Fill, Fill]]:
    """How to fill the floats, and how the integers. Those start as 0 and 1, which suits tokens and masks alike."""
    constants = sorted(
        {abs(each) for program in programs for each in constants_of(program) if math.isfinite(each) and each}
    )[:64]
    longest = max([1, *(size for port in ports for size in port.shape)])
    precision = min((FLOATS[port.dtype].precision for port in ports if port.dtype in FLOATS), default=53)

    def normal(scale: float) -> Fill:
        return lambda shape: random.standard_normal(shape, np.float32) * scale

    def whole(low: int, high: int, share: float = 1.0) -> Fill:
        return lambda shape: (
            random.integers(low, high, shape, np.int16) * (random.random(shape, np.float32) < share)
        )

    def among(pool: Sequence[Number], share: float) -> Fill:
        values = np.array([*pool, *(-each for each in pool)], WIDE).astype(np.float64)
        return lambda shape: random.choice(values, shape) * (random.random(shape, np.float32) < share)

    # One value in a row keeps its sums exact, and so keeps a tie a tie.
    rare, near = min(2 / longest, 0.5), near_constants(constants)
    ties = [(k + 0.5) * scale for scale in (1, *constants) for k in range(4)]
    limits = [*near_precision(["float16", "bfloat16", "float32"]), 127, 128, 255, 256, 32767, 70000]
    return [
        (normal(1), lambda shape: (np.arange(math.prod(shape)) % 4 != 2).reshape(shape) * 1),
        (whole(-3, 4, min(math.sqrt(2**precision / 36 / longest), 1)), whole(0, 2)),
        (lambda shape: random.random(shape, np.float32) + 0.05, np.ones),
        (normal(1), _padded(0.25, 1)),
        (among(near, 1), among(near, 1)),
        (lambda shape: -random.random(shape, np.float32) - 0.05, np.zeros),
        (among(ties, 1), whole(-128, 256)),
        (normal(1), _padded(0, 0.5)),
        (among(near + ties, rare), whole(0, 2)),
        (among(limits, 1), among(limits, 1)),
        (among(limits, rare), whole(-3, 4)),
        (normal(10), whole(-3, 4)),
        (normal(1), lambda shape: np.arange(math.prod(shape)).reshape(shape)),
        (np.zeros, np.zeros),
    ]


def whole_inputs(
    ports: Sequence[Port], programs: Sequence[Program], given: Mapping[str, Array]
) -> Iterator[list[Array]]:
    """What the user gave and the defaults come first. Those that are integers stay for most of the others."""
    defaults = {each.name: each.array for each in getattr(programs[0], "defaults", ())}
    for number, (floats, integers) in enumerate(_ways(np.random.default_rng(0), ports, programs)):
        inputs = []
        for port in ports:
            is_float = port.dtype not in INTEGERS
            if port.name in given and (number == 0 or not is_float):
                inputs.append(given[port.name].copy())
            elif port.name in defaults and (number == 0 or not (is_float or number == 1)):
                inputs.append(defaults[port.name])
            else:
                values = np.asarray((floats if is_float else integers)(port.shape))
                inputs.append(
                    fit(values, port.dtype) if port.dtype in DTYPES else values.astype(numpy_type(port.dtype))
                )
        yield inputs
        if number == 0:
            yield from _at_suspect_rows(inputs, ports, programs)


def _at_suspect_rows(
    plain: list[Array], ports: Sequence[Port], programs: Sequence[Program]
) -> Iterator[list[Array]]:
    """One integer input at a time, since the others may index shorter tables."""
    indices = [k for k, port in enumerate(ports) if port.dtype in INTEGERS and port.dtype != "bool"]
    for rows in suspect_rows(*programs) if indices else ():
        for k in indices:
            inputs = [each.copy() for each in plain]
            inputs[k] = fit(np.resize(rows, ports[k].shape), ports[k].dtype)
            yield inputs


def defined_inputs(
    pair: Pair, given: Mapping[str, Array], domain: BoundsEngine | None
) -> Iterator[list[Array]]:
    """For a traced pair: inputs on which neither side is known to be undefined, since that can kill the backend."""
    for number, drawn in enumerate(plain_inputs(pair.inputs, pair.outputs)):
        own = given if number == 0 else {}
        inputs = pair.pin([own.get(p.name, x).copy() for p, x in zip(pair.inputs, drawn, strict=True)])
        if pair.is_safe(inputs) and not (
            domain and pair.may_be_undefined and _is_undefined(pair, inputs, domain)
        ):
            yield inputs


def _is_undefined(pair: Pair, inputs: list[Array], domain: BoundsEngine) -> bool:
    sides: Iterable[Sequence[Bounded] | None] = [None]
    if isinstance(pair.before, Graph) and pair.work > _WORTH_WHOLE_TENSORS:
        sides = [pair.whole_bounds(side, inputs, domain) for side in SIDES]
    if any(side is None for side in sides):
        sides = pair.bounds(inputs, list(pair.roots)[:_MOST_SCREENED], domain).values()
    return any(np.any(each.flags & UNDEFINED) for side in sides for each in side or ())
