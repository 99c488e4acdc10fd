"""Inputs for whole runs. A large tensor has so many elements that one input tries many values."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.backend import NATIVE, SIDES, Arithmetic
from fusionverify.ir.dtypes import DTYPES, FLOATS, INTEGERS, NUMBERS, Array, Number, numpy_type
from fusionverify.ir.graph import Graph
from fusionverify.ir.inference import typing_of
from fusionverify.ir.programs import Port, Program, constants_of
from fusionverify.judge.pair import Pair
from fusionverify.judge.witnesses.tables import suspect_rows
from fusionverify.judge.witnesses.trials import (
    NORMAL_DRAW,
    WIDE,
    fit,
    near_constants,
    near_precision,
    plain_inputs,
)
from fusionverify.semantics.bounds import UNDEFINED, Bounded
from fusionverify.semantics.engines import BoundsEngine

_WORTH_WHOLE_TENSORS, _MOST_SCREENED = 300, 256
_LONGEST_SETTING, _LARGEST_SETTING = 16, 8
Fill = Callable[[tuple[int, ...]], Array]


class Purpose(Enum):
    """What a difference on an input may be blamed on."""

    EXAMPLE = auto()
    """The user's own input, on which every difference counts."""
    ORDINARY = auto()
    VALUES = auto()
    """It is aimed at ties, masks and limits, where only wrong values count, and not *after*'s rounding."""
    EXTREME = auto()
    ABSORBING = auto()


class Draw(NamedTuple):
    """`words` say what the inputs are. The ones at the positions in `scaled` were drawn at this `magnitude`."""

    inputs: list[Array]
    purpose: Purpose = Purpose.VALUES
    words: str = ""
    magnitude: float = 1.0
    scaled: tuple[int, ...] = ()
    arithmetic: Arithmetic = NATIVE


def fit_normal(values: Array, dtype: str) -> Array:
    """As `fit`, but with no subnormal float of 16 bits or more: even its reciprocal overflows."""
    if dtype in FLOATS and dtype in DTYPES:
        least = FLOATS[dtype].smallest_normal
        values = np.where(np.abs(values) < least, np.sign(values) * least, values)
    return fit(values, dtype)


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
        (normal(2**-6), np.ones),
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
        # An epsilon counts only beside a square that is as small.
        *(
            (normal(math.sqrt(each)), np.ones)
            for each in [c for c in constants if 1e-30 < c < 1e-3][:2] or [1e-6]
        ),
        (normal(1), lambda shape: np.arange(math.prod(shape)).reshape(shape)),
        (np.zeros, np.zeros),
    ]


def _examples(
    ports: Sequence[Port], examples: Sequence[Mapping[str, Array]], plain: Sequence[Array]
) -> Iterator[Draw]:
    """One draw for each. What an example lacks, or has at other sizes, comes from `plain`."""
    for example in examples:
        own = {
            p.name: example[p.name] for p in ports if p.name in example and example[p.name].shape == p.shape
        }
        inputs = [own.get(port.name, x).copy() for port, x in zip(ports, plain, strict=True)]
        is_whole = own.keys() >= example.keys() & {port.name for port in ports}
        yield Draw(inputs, Purpose.EXAMPLE, "the example") if is_whole else Draw(inputs)


def _with_no_empty_row(drawn: Array, example: Array) -> Array:
    """For a program that cannot be read, a mask keeps the first element of each row if its example does.

    Attention over nothing has no agreed value, and such a program may take for granted that it never happens.
    """
    is_mask = example.ndim and example.size and np.isin(example, (0, 1)).all() and example[..., 0].all()
    if not is_mask:
        return drawn
    mask = (drawn != 0).astype(drawn.dtype)
    mask[..., 0] = 1
    return np.asarray(mask)


def _settings(graph: Graph) -> set[str]:
    """The inputs that may say how large a result is. Drawn like any others, they would ask for gigabytes."""
    names = typing_of(graph).settings
    nodes = replace(graph, outputs=names).with_nodes(graph.nodes).nodes if names else ()
    return {*names, *(name for node in nodes for name in node.inputs)}


def whole_inputs(
    ports: Sequence[Port], programs: Sequence[Program], examples: Sequence[Mapping[str, Array]]
) -> Iterator[Draw]:
    """The user's examples come first, and the defaults in the next. Defaults that are integers stay for most others.

    The integers of an example may be the only ones on which the program runs, so each draw comes with those too.
    """
    defaults = {each.name: each.array for each in getattr(programs[0], "defaults", ())}
    integers_of_example: dict[int, Array] = {}
    settings = {name for each in programs if isinstance(each, Graph) for name in _settings(each)}
    for number, (floats, integers) in enumerate(_ways(np.random.default_rng(0), ports, programs)):
        inputs = []
        for port in ports:
            is_float = port.dtype not in INTEGERS
            if port.name in defaults and (number == 0 or not (is_float or number == 1)):
                inputs.append(defaults[port.name])
            else:
                values = np.asarray((floats if is_float else integers)(port.shape))
                if port.name in settings and not is_float and values.size <= _LONGEST_SETTING:
                    values = np.asarray(np.clip(values, -_LARGEST_SETTING, _LARGEST_SETTING))
                inputs.append(
                    fit_normal(values, port.dtype)
                    if port.dtype in NUMBERS
                    else values.astype(numpy_type(port.dtype))
                )
        for given in _examples(ports, examples, inputs) if number == 0 else ():
            yield given
            if given.purpose == Purpose.EXAMPLE and not integers_of_example:
                integers_of_example = {k: x for k, x in enumerate(given.inputs) if ports[k].dtype in INTEGERS}
        for k, x in integers_of_example.items() if programs[0].opaque else ():
            inputs[k] = _with_no_empty_row(inputs[k], x)
        purpose = Purpose.VALUES if number else Purpose.ORDINARY
        if 0 < len(integers_of_example) < len(ports):
            yield Draw([integers_of_example.get(k, x).copy() for k, x in enumerate(inputs)], purpose)
        yield Draw(inputs, purpose)
        if number == 0:
            yield from map(Draw, _at_suspect_rows(inputs, ports, programs))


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


def small_inputs(pair: Pair, examples: Sequence[Mapping[str, Array]]) -> Iterator[Draw]:
    """For a traced pair: the user's examples, and then mostly small integers."""
    for number, drawn in enumerate(plain_inputs(pair.inputs, pair.outputs)):
        own = Draw([x.copy() for x in drawn], Purpose.ORDINARY if number == NORMAL_DRAW else Purpose.VALUES)
        for draw in (*_examples(pair.inputs, () if number else examples, drawn), own):
            yield draw._replace(inputs=pair.pin(draw.inputs))


def is_defined_at(pair: Pair, inputs: list[Array], domain: BoundsEngine | None) -> bool:
    """For a traced pair: whether neither side is known to trap, nor with a `domain` to be undefined."""
    return pair.is_safe(inputs) and not (
        domain and pair.may_be_undefined and _is_undefined(pair, inputs, domain)
    )


def _is_undefined(pair: Pair, inputs: list[Array], domain: BoundsEngine) -> bool:
    sides: Iterable[Sequence[Bounded] | None] = [None]
    if isinstance(pair.before, Graph) and pair.work > _WORTH_WHOLE_TENSORS:
        sides = [pair.whole_bounds(side, inputs, domain) for side in SIDES]
    if any(side is None for side in sides):
        sides = pair.bounds(inputs, list(pair.roots)[:_MOST_SCREENED], domain).values()
    return any(np.any(each.flags & UNDEFINED) for side in sides for each in side or ())
