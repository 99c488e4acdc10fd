"""Calling a pair again on other shapes and layouts. Each call is only run, and one that looks wrong is then judged."""

import itertools
import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from dis import opname
from typing import Any

import torch

from fusionverify.adapters.protocol import Pairing
from fusionverify.adapters.torch.dimensions import Variation, broadcasts_of, dimensions_of, resized, sizes_of
from fusionverify.adapters.torch.invocations import Invocation
from fusionverify.adapters.torch.results import LAYOUTS
from fusionverify.ir.errors import Malformed, Unsupported, one_line

Pairer = Callable[[Invocation, Invocation], tuple[Invocation, Invocation]]
_AGREES, _DIFFERS, _REFUSED = "agree", "are judged and pass", "are not for before"
_DECLINED, _UNREAD = "are declined by after", "are not modelled"
_USUAL_BLOCKS, _LONGEST_SIDE, _MOST_ELEMENTS = (16, 64, 1024), 2**24, 2**32
_DEAR_ELEMENTS = 2**21
_CHEAP_ELEMENTS, _LARGEST_BLOCK, _SMALL, _SHRINKING_SHARE = 2**17, 2**16, 18, 0.5


def _is_refusal(error: BaseException) -> bool:
    """An `assert` or a `raise`, of the wrapper or of Triton's compiler, and no error that an operator ran into."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    return bool(last and opname[last.tb_frame.f_code.co_code[last.tb_lasti]] in ("RAISE_VARARGS", "RERAISE"))


def _excess(old: Any, new: Any) -> float:
    """The largest difference, in units of what rounding usually explains."""
    if (old.shape, old.dtype) != (new.shape, new.dtype):
        return math.inf
    unit = max(4 * torch.finfo(old.dtype).eps, 2.0**-15) if old.is_floating_point() else 0
    if torch.equal(old, new):
        return 0.0
    wide = torch.float32 if old.is_floating_point() and old.itemsize <= 4 else torch.float64
    a, b = (x.detach().to(wide) for x in (old, new))
    a, b = (a, b) if (is_finite := a.isfinite()).all() else (a[is_finite], b[is_finite])
    if not (is_other := a != b).any():
        return 0.0
    size = a.abs() + torch.linalg.vector_norm(a, dtype=torch.float64) / math.sqrt(a.numel())
    return float(((a - b).abs() / (unit * size)).where(is_other, 0).nan_to_num(math.inf, math.inf).max())


def difference(sides: Sequence[Invocation], blocks: set[int] | None = None) -> float:
    """Of one run of each side, in units of what rounding usually explains. `blocks` collects those of the kernels."""
    results = []
    for side in sides:
        session, inputs = side.session(), side.example_inputs()
        results.append([*side(inputs, session=session), *inputs[: len(side.tensors)]])
        if blocks is not None:
            blocks |= {each for each in session.blocks if each > 1}
    # A backward may use a saved input as its scratch space, and the judge knows which writes count.
    return max(itertools.starmap(_excess, zip(*results, strict=True)))


def with_fewer_programs(before: Invocation, after: Invocation) -> tuple[Invocation, Invocation] | None:
    """A large call of kernels at sizes that are cheap to prove, and that give the same kernels the same blocks."""

    def largest(side: Invocation) -> int:
        return max((x.numel() for x in side.tensors.values()), default=0)

    if largest(before) <= _DEAR_ELEMENTS or not after.launches.kernels:
        return None
    dimensions, found, like = dimensions_of(before), None, after.launches
    sizes = [each.size for each in dimensions]
    for divisor, k in itertools.product((256, 16, 16, 4), range(len(sizes))):
        for size in (sizes[k] // divisor + 1, sizes[k] // divisor):
            tried = [*sizes[:k], size, *sizes[k + 1 :]]
            if size > 2 and not (found and largest(found[0]) <= _CHEAP_ELEMENTS // 4):
                old, new = (resized(side, sizes_of(dimensions, tried)) for side in (before, after))
                with suppress(Exception):
                    if old.observed and (new.launches.kernels, new.launches.blocks) == (
                        like.kernels,
                        like.blocks,
                    ):
                        found, sizes = (old, new), tried
                        break
    shapes = ", ".join(f"{name} of {list(x.shape)}" for name, x in found[0].tensors.items()) if found else ""
    unread = (f"sizes other than {shapes}",)
    return found and (replace(found[0], unread=unread), replace(found[1], unread=unread))


class Variations:
    """Of a pair that has passed on its example. `pair` gives two sides the same flat inputs and outputs."""

    def __init__(self, before: Invocation, after: Invocation, pair: Pairer, deadline: float) -> None:
        self._sides, self._pair, self._deadline = (before, after), pair, deadline
        self._dimensions, self._broadcasts = dimensions_of(before), broadcasts_of(before)
        launches = pair(before, after)[1].launches
        self._blocks = {each for each in launches.blocks if each > 1} or set(_USUAL_BLOCKS)
        self._configurations, self._has_kernels = launches.count, bool(launches.kernels)
        self._example = Variation(tuple(each.size for each in self._dimensions), ("",) * len(before.leaves))
        self._allowed, self._first_refusal = 1.0, ""

    def _varied(self, variation: Variation, is_meta: bool = False) -> list[Invocation]:
        sizes = sizes_of(self._dimensions, variation.sizes)
        return [
            replace(
                resized(side, sizes, variation.layouts, is_meta),
                upstream_layout=variation.upstream,
                configuration=variation.configuration,
            )
            for side in self._sides
        ]

    def _elements(self, sizes: Sequence[int]) -> int:
        """Of the largest input."""
        own, leaves = sizes_of(self._dimensions, sizes), enumerate(self._sides[0].leaves)
        shapes = (
            (own.get((at, k), n) for k, n in enumerate(x.shape)) for at, x in leaves if torch.is_tensor(x)
        )
        return max(map(math.prod, shapes))

    def _label(self, variation: Variation, side: Invocation) -> str:
        layouts = dict(zip(side.names, variation.layouts, strict=True))
        parts = [f"{name} of {list(x.shape)} {layouts[name]}".strip() for name, x in side.tensors.items()]
        parts += [f"the upstream gradient {variation.upstream}"] * bool(variation.upstream)
        return f"with {', '.join(parts)}"

    def _drawn(self) -> Iterator[Variation]:
        """One change at a time, and then several. Each layout comes early, and each size near a block."""
        draw, example, before = random.Random(0), self._example, self._sides[0]
        count, tensors = len(example.sizes), [at for at, x in enumerate(before.leaves) if torch.is_tensor(x)]
        upstreams = [*LAYOUTS, "expanded"] * any(x.requires_grad for x in before.tensors.values())
        most = max(_CHEAP_ELEMENTS, self._elements(example.sizes))

        def fitted(sizes: Sequence[int], kept: int = -1) -> tuple[int, ...]:
            """The other sizes give way until the call is cheap."""
            fit = list(sizes)
            while self._elements(fit) > _CHEAP_ELEMENTS or math.prod(fit) > 32 * _CHEAP_ELEMENTS:
                if not (others := [k for k in range(count) if k != kept and fit[k] > 3]):
                    break
                largest = max(others, key=fit.__getitem__)
                fit[largest] = fit[largest] // 4 + 2
            return tuple(fit)

        def near_blocks() -> list[int]:
            blocks = sorted(each for each in self._blocks if each <= _LARGEST_BLOCK)
            return [
                1,
                *(n for block in blocks for n in (block + 1, block - 1, 3 * block + 2, block, 2 * block)),
            ]

        start = example._replace(sizes=fitted(example.sizes))
        layouts = [
            start._replace(layouts=tuple(layout * (at == k) for k in range(len(before.leaves))))
            for layout, at in itertools.product(LAYOUTS, tensors)
            if before.leaves[at].dim() > (layout != "strided")
        ]
        alone = [
            start._replace(sizes=fitted((*start.sizes[:k], n, *start.sizes[k + 1 :]), k))
            for n, k in itertools.product([*near_blocks()[:16], 1025, 4099], range(count))
        ]
        together = [start._replace(sizes=fitted([n] * count)) for n in near_blocks()[:3]]
        firsts = itertools.zip_longest(
            alone, layouts, [start._replace(upstream=x) for x in upstreams], together
        )
        planned = (each for group in firsts for each in group if each)
        for step in range(10_000):
            if step % 4 == 3 or (variation := next(planned, None)) is None:
                sizes = [
                    draw.choice([draw.choice(near_blocks()), draw.randint(1, 40), n]) for n in start.sizes
                ]
                laid = [
                    draw.choice([*LAYOUTS, "", "", ""]) * (at in tensors) for at in range(len(before.leaves))
                ]
                variation = Variation(fitted(sizes), tuple(laid), draw.choice([*upstreams, "", ""]))
            if self._elements(variation.sizes) <= 4 * most:
                yield variation._replace(configuration=step % self._configurations)

    def _screened(self, variation: Variation) -> tuple[str, float]:
        """What became of the call, and by how much the sides differ."""
        before, after = self._varied(variation)
        broadcasts = broadcasts_of(before)
        if not (broadcasts and self._broadcasts and broadcasts.is_like(self._broadcasts)):
            return _REFUSED, 0
        try:
            excess = difference(self._pair(before, after), self._blocks)
        except (Unsupported, MemoryError):
            return _UNREAD, 0
        except Exception as error:
            if isinstance(error, Malformed) or not _is_refusal(error):
                return _DIFFERS, math.inf
            self._first_refusal = self._first_refusal or f"{self._label(variation, after)}: {one_line(error)}"
            return _DECLINED, 0
        return _DIFFERS if excess > self._allowed else _AGREES, excess

    def _shrunk(self, variation: Variation, fails: Callable[[Variation], bool]) -> Variation:
        """Without the layouts that it does not need, and then with each size as small as it can be."""
        end = time.monotonic() + _SHRINKING_SHARE * (self._deadline - time.monotonic())

        def simpler(own: Variation) -> Iterator[Variation]:
            yield from [own._replace(upstream="")] * bool(own.upstream)
            for at in (at for at, layout in enumerate(own.layouts) if layout):
                yield own._replace(layouts=(*own.layouts[:at], "", *own.layouts[at + 1 :]))
            for k, size in enumerate(own.sizes):
                edges = (2**power + step for power in range(4, size.bit_length()) for step in (0, 1, 2))
                for n in (n for n in (*range(1, _SMALL), *edges, size // 2, size * 7 // 8) if 0 < n < size):
                    yield own._replace(sizes=(*own.sizes[:k], n, *own.sizes[k + 1 :]))

        tried = {variation}
        while True:
            fresh = (each for each in simpler(variation) if each not in tried)
            for each in itertools.takewhile(lambda _: time.monotonic() < end, fresh):
                tried.add(each)
                if fails(each):
                    variation = each
                    break
            else:
                return variation

    def _to_judge(self, variation: Variation) -> Pairing:
        sides: Sequence[Invocation] = self._varied(variation)
        with suppress(Exception):  # Lifting says why one does not run.
            sides = self._pair(*sides)
        label = self._label(variation, sides[1]) + f" and {sides[1].tuning}" * bool(sides[1].tuning)
        return Pairing(sides[0], sides[1], label, is_suspect=True)

    def _huge(self) -> Iterator[Variation]:
        """Each dimension in turn is as long as it may be. Another, or all others, then fill the largest input."""
        count, example = len(self._dimensions), self._example
        longest = [_LONGEST_SIDE // max(each.multiples.values()) for each in self._dimensions]
        plans: list[list[Sequence[int]]] = [
            [[a], [b], range(count)] for a, b in itertools.permutations(range(count), 2)
        ]
        layouts = tuple(
            "transposed" * bool(torch.is_tensor(x) and x.dim() > 1) for x in self._sides[0].leaves
        )

        def doubled(sizes: list[int], growing: Sequence[int]) -> Iterator[list[int]]:
            for k in (k for k in sorted(growing, key=sizes.__getitem__) if 2 * sizes[k] <= longest[k]):
                yield [*sizes[:k], 2 * sizes[k], *sizes[k + 1 :]]

        plans[12:] = [[range(count)]]
        for plan in plans:
            sizes = list(example.sizes)
            for growing in plan:
                while (grown := next(filter(self._fits, doubled(sizes, growing)), None)) is not None:
                    sizes = grown
            for configuration in range(self._configurations):
                grown_example = example._replace(sizes=tuple(sizes), configuration=configuration)
                yield from (grown_example, grown_example._replace(layouts=layouts))

    def _fits(self, sizes: Sequence[int]) -> bool:
        if self._elements(sizes) > _MOST_ELEMENTS:
            return False
        with suppress(Exception):
            before = self._varied(self._example._replace(sizes=tuple(sizes)), True)[0]
            return all(x.numel() <= _MOST_ELEMENTS for x in before.without_storage(self._sides[0], False))
        return True

    def _wrapping(self, variation: Variation) -> Malformed | bool:
        """The access that goes astray, or else whether the call could be followed."""
        try:
            self._varied(variation, True)[1].without_storage(self._sides[1], True)
        except Malformed as defect:
            return defect
        except Exception:
            return False
        return True

    def _offsets(self) -> str:
        """Raises `Malformed` where one wraps."""
        followed = 0
        for variation in itertools.takewhile(
            lambda _: time.monotonic() < self._deadline, dict.fromkeys(self._huge())
        ):
            if isinstance(found := self._wrapping(variation), Malformed):
                small = self._shrunk(
                    variation,
                    lambda each: (
                        self._elements(each.sizes) > 2**30 and isinstance(self._wrapping(each), Malformed)
                    ),
                )
                defect = found if isinstance(again := self._wrapping(small), bool) else again
                label = self._label(small, self._varied(small, True)[1])
                raise Malformed(defect.reason, f"{label}, an offset wraps: {defect.detail}")
            followed += found and self._elements(variation.sizes) > 2**31
        if not followed:
            return "no call with over 2³¹ elements could be followed, so offsets may wrap there"
        return f"no offset wraps in the first, middle and last programs of {followed} calls with over 2³¹ elements"

    def pairings(self, count: int) -> Iterator[Pairing | str]:
        """Those to judge, and notes."""
        tally, seen = Counter[str](), {self._example}
        for variation in self._drawn():
            if (
                tally.total() - tally[_REFUSED] >= count
                or tally.total() >= 3 * count
                or time.monotonic() > self._deadline
            ):
                break
            if variation not in seen:
                seen.add(variation)
                fate, excess = self._screened(variation)
                tally[fate] += 1
                if fate == _DIFFERS:
                    small = self._shrunk(variation, lambda each: self._screened(each)[0] == _DIFFERS)
                    yield from map(self._to_judge, dict.fromkeys([small, variation]))
                    self._allowed = 2 * excess if math.isfinite(excess) else self._allowed
        counts = ", ".join(f"{n} {fate}" for fate, n in tally.most_common())
        late = ", and then the time ran out" * (time.monotonic() > self._deadline)
        yield f"of {tally.total()} calls with other shapes and layouts, which are only run, {counts or 'none'}{late}"
        yield from [f"after declines, for one, {self._first_refusal}"] * bool(self._first_refusal)
        yield from ["no size could be changed, since before then fails"] * (not self._dimensions)
        if self._has_kernels and self._dimensions:
            yield self._offsets()
