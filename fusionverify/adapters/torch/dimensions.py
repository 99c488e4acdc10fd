"""Which sizes of an example may change, and which must change together. *before* is asked, by running it."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from fusionverify.adapters.torch import private
from fusionverify.adapters.torch.dispatches import tensors_in
from fusionverify.adapters.torch.invocations import Invocation
from fusionverify.adapters.torch.results import laid_out

Axis = tuple[int, int]
"""The position of a leaf, and an axis of it. A Python integer has the one axis 0."""
_FACTOR, _MOST_PROBES, _PROBED_ELEMENTS = 7, 300, 2**16


class Dimension(NamedTuple):
    """Axes whose sizes are fixed multiples of one number, which is `size` in the example."""

    multiples: Mapping[Axis, int]
    size: int


class Variation(NamedTuple):
    """A size for each dimension, a layout for each leaf, and the layout of the upstream gradients."""

    sizes: tuple[int, ...]
    layouts: tuple[str, ...]
    upstream: str = ""
    configuration: int = 0


class Broadcasts(private.DispatchMode):
    """The axes of size 1 among the operands of elementwise operators, and those of them that are `stretched`."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.ones: set[tuple[object, ...]] = set()
        self.stretched: set[tuple[object, ...]] = set()
        self._count = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = op(*args, **(kwargs or {}))
        if torch.Tag.pointwise in getattr(op, "tags", ()) and len(operands := tensors_in(args)) > 1:
            self._count += 1
            for k, x in enumerate(operands):
                for axis in (axis for axis in range(-x.dim(), 0) if x.shape[axis] == 1):
                    self.ones.add((self._count, k, axis))
                    self.stretched |= (
                        {(self._count, k, axis)} if tensors_in(made)[0].shape[axis] > 1 else set()
                    )
        return made

    def is_like(self, example: "Broadcasts") -> bool:
        return self.stretched <= example.stretched <= self.ones


def _axes(side: Invocation) -> dict[Axis, int]:
    sizes: dict[Axis, int] = {}
    for at, x in enumerate(side.leaves):
        sizes |= {(at, k): n for k, n in enumerate(x.shape)} if isinstance(x, torch.Tensor) else {}
    # Such a number may be a size that only one side reads.
    return sizes | {
        (at, 0): x for at, x in enumerate(side.leaves) if type(x) is int and x > 1 and x in sizes.values()
    }


def _values(x: Any, shape: Sequence[int], shrunk: Mapping[int, int], random: Any) -> Any:
    """Drawn from the example's own. An integer may be a position, and so stays under each size that it was under."""
    flat, count = x.detach().cpu().flatten(), math.prod(shape)
    is_real = x.is_floating_point() or x.is_complex()
    if is_real and x.itemsize > 1 and not x.is_complex() and len(flat[:64].unique()) < min(len(flat), 3):
        return torch.randn(shape, generator=random).to(x.dtype)
    if count != len(flat):
        is_distinct = not is_real and x.dtype != torch.bool and len(flat.unique()) == len(flat) > 2
        picks = torch.randint(len(flat), (count,), generator=random)
        flat = torch.randperm(count, generator=random).to(x.dtype) if is_distinct else flat[picks]
    if not is_real and x.dtype != torch.bool:
        for old, new in shrunk.items():
            flat = torch.where(flat < 0, flat, flat % new) if int(x.max()) < old else flat
    return flat.reshape(shape).clone()


def resized(
    side: Invocation, sizes: Mapping[Axis, int], layouts: Sequence[str] = (), is_meta: bool = False
) -> Invocation:
    """An input that is given no layout keeps the order of its axes in memory. With `is_meta`, none has values."""
    old, random, leaves = _axes(side), torch.Generator().manual_seed(0), []
    shrunk = {old[axis]: new for axis, new in sizes.items() if new < old.get(axis, 0)}
    for at, (x, layout) in enumerate(itertools.zip_longest(side.leaves, layouts)):
        if not isinstance(x, torch.Tensor):
            leaves.append(sizes.get((at, 0), x))
            continue
        shape = [sizes.get((at, k), n) for k, n in enumerate(x.shape)]
        values = (
            torch.empty(shape, dtype=x.dtype, device="meta") if is_meta else _values(x, shape, shrunk, random)
        )
        order = sorted(range(x.dim()), key=lambda k: 0 if x.is_contiguous() else -x.stride(k))
        values = values.permute(order).contiguous().permute([*map(order.index, range(x.dim()))])
        leaves.append(laid_out(values, layout or "").requires_grad_(x.requires_grad))
    return replace(side, leaves=tuple(leaves))


def sizes_of(dimensions: Sequence[Dimension], sizes: Sequence[int]) -> dict[Axis, int]:
    return {
        axis: n * size
        for each, size in zip(dimensions, sizes, strict=True)
        for axis, n in each.multiples.items()
    }


def broadcasts_of(side: Invocation) -> Broadcasts | None:
    """None if it does not run. A side with kernels broadcasts nothing itself."""
    with suppress(Exception):
        side(side.example_inputs(), mode := Broadcasts())
        return Broadcasts() if side.observed.is_on_a_gpu else mode
    return None


def _is_table(x: Any, sizes: Sequence[int]) -> bool:
    """Of offsets into an axis, such as the ends of packed sequences."""
    is_integer = isinstance(x, torch.Tensor) and x.dim() == 1 and x.dtype in (torch.int32, torch.int64)
    return bool(is_integer and len(x) > 1 and int(x[-1]) in sizes and (x[1:] >= x[:-1]).all())


def _groups(side: Invocation, axes: Mapping[Axis, int]) -> list[tuple[Axis, ...]]:
    """The axes that are not tried apart: those of a size that a Python integer states. Tables fix theirs."""
    tables = [at for at, x in enumerate(side.leaves) if _is_table(x, [*axes.values()])]
    fixed = {0, *(int(side.leaves[at][-1]) for at in tables)}
    stated = {n for (at, _), n in axes.items() if type(side.leaves[at]) is int}
    groups: dict[object, tuple[Axis, ...]] = {}
    for axis, n in axes.items():
        if n not in fixed and axis[0] not in tables:
            key = n if n in stated else axis
            groups[key] = (*groups.get(key, ()), axis)
    return sorted(groups.values(), key=lambda group: axes[group[0]] == 1)


def _candidates(
    groups: Sequence[tuple[Axis, ...]], axes: Mapping[Axis, int]
) -> Iterator[set[tuple[Axis, ...]]]:
    """The smallest sets first, and among them those of one size."""
    by_size: dict[int, list[tuple[Axis, ...]]] = {}
    for group in groups:
        by_size.setdefault(axes[group[0]], []).append(group)
    for count in range(1, len(groups) + 1):
        for alike in by_size.values():
            is_affordable = math.comb(len(alike), count) < _MOST_PROBES // 4
            yield from map(set, itertools.combinations(alike, count) if is_affordable else ())
    for count in range(2, len(by_size) + 1):
        for sizes in itertools.combinations(by_size, count):
            yield {group for size in sizes for group in by_size[size]}


def dimensions_of(before: Invocation) -> list[Dimension]:
    """Each is a smallest set of axes that can grow alone, with no new broadcasting."""
    axes, example = _axes(before), broadcasts_of(before)
    left = set(groups := _groups(before, axes))
    found, tried = [], list[set[tuple[Axis, ...]]]()
    is_large = sum(x.numel() for x in before.tensors.values()) > _PROBED_ELEMENTS
    for candidate in _candidates(groups, axes) if example else ():
        is_one_size = len({axes[group[0]] for group in candidate}) == 1
        chosen = candidate if is_one_size else candidate & left
        if not (chosen and chosen <= left) or chosen in tried or len(tried) > _MOST_PROBES:
            continue
        tried.append(chosen)
        own = {axis: axes[axis] for group in chosen for axis in group}
        unit = math.gcd(*own.values())
        smaller = (n for n in (3, 5, 7) if n < unit and n not in axes.values())
        size = next(smaller, _FACTOR * unit) if is_large else _FACTOR * unit
        grown = broadcasts_of(resized(before, {axis: n // unit * size for axis, n in own.items()}))
        if grown and example and grown.is_like(example):
            found.append(Dimension({axis: n // unit for axis, n in own.items()}, unit))
            left -= chosen
    return found
