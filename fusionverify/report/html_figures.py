"""The geometry of the pictures of a Linear chain, on a canvas of 400 by 170, and of a model's chains."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from fusionverify.linear.records import FoundChain, Study

_LEFT, _WIDTH, _TOP, _HEIGHT = 10, 380, 20, 125
_MOST_LABELS = 10
_SHEET, _TILE_WIDTH, _TILE_HEIGHT, _TILE_STEP, _MOST_STEPS, _COLOURS = 1256, 46, 34, 52, 32, 4


class Bar(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    value: str
    labelled: bool
    marked: bool

    @property
    def middle(self) -> float:
        return round(self.x + self.width / 2, 2)


class Spectrum(NamedTuple):
    """A bar is marked if rounding could explain it. `line` is the height of the bound."""

    bars: list[Bar]
    bound: float | None
    line: float


class Tile(NamedTuple):
    x: int
    y: int
    points: str
    label: str
    title: str
    style: str


class TileSheet(NamedTuple):
    """`kinds` gives the style of each kind of chain."""

    tiles: list[Tile]
    kinds: dict[str, str]
    scale: int
    width: int
    height: int


def chain_tiles(chains: Sequence[FoundChain]) -> TileSheet:
    """A few chains get larger tiles. A row of 24 holds the two chains of each of 12 heads."""
    scale = 3 if len(chains) <= 16 else 2 if len(chains) <= 48 else 1
    step, tiles = _TILE_STEP * scale, []
    kinds = {kind: f"kind-{k % _COLOURS}" for k, kind in enumerate(dict.fromkeys(c.kind for c in chains))}
    for place, chain in enumerate(chains):
        row, column = divmod(place, _SHEET // step)
        rank = "?" if chain.rank is None else chain.rank
        is_wrong = any(check.passed is False for check in chain.all_checks)
        if is_wrong:
            kinds["a check failed"] = "unpassed"
        tiles.append(
            Tile(
                7 + column * step,
                7 + row * step,
                _staircase(chain.singular_values),
                f"{rank}/{chain.bottleneck}/{chain.widths[0]}",
                f"{chain.output}: {chain.kind}, rank {rank}, bottleneck {chain.bottleneck}",
                "unpassed" if is_wrong else kinds[chain.kind],
            )
        )
    return TileSheet(tiles, kinds, scale, _SHEET, max((tile.y for tile in tiles), default=0) + step)


def _staircase(values: Sequence[float]) -> str:
    if not values or not all(map(_is_finite, values)) or values[0] <= 0:
        return ""
    count = min(len(values), _MOST_STEPS)
    points = [f"0,{_TILE_HEIGHT}"]
    for k in range(count):
        y = _TILE_HEIGHT * (1 - values[k * len(values) // count] / values[0])
        points += [f"{_TILE_WIDTH * edge / count:.1f},{y:.1f}" for edge in (k, k + 1)]
    return " ".join([*points, f"{_TILE_WIDTH},{_TILE_HEIGHT}"])


def _fact(study: Study, name: str) -> object:
    return study.facts[name].value if name in study.facts else None


def _slots(count: int) -> list[tuple[float, float]]:
    step = _WIDTH / max(count, 1)
    width = min(step * 0.7, 36)
    return [(round(_LEFT + step * (i + 0.5) - width / 2, 2), round(width, 2)) for i in range(count)]


def width_bars(study: Study) -> list[Bar]:
    """The bottleneck is the first width that equals the narrowest cut and is below the input's."""
    widths, cut = study.widths, _fact(study, "narrowest_cut")
    neck = next((i for i, width in enumerate(widths) if width == cut and width < widths[0]), None)
    bars = []
    for i, ((x, thickness), width) in enumerate(zip(_slots(len(widths)), widths, strict=True)):
        height = round(max(2, _HEIGHT * width / max(*widths, 1)), 2)
        labelled = len(widths) <= _MOST_LABELS or i in (0, neck, len(widths) - 1)
        bars.append(Bar(x, _TOP + (_HEIGHT - height) / 2, thickness, height, str(width), labelled, i == neck))
    return bars


def spectrum(study: Study) -> Spectrum | None:
    """The singular values on a logarithmic scale."""
    listed, given = _fact(study, "singular_values"), _fact(study, "rounding_bound")
    if not isinstance(listed, list) or not listed or not all(map(_is_finite, listed)):
        return None
    bound = given if isinstance(given, int | float) and math.isfinite(given) else None
    exponents = [math.log10(value) for value in (*listed, bound or 0) if value > 0] or [0.0]
    bars = []
    for i, ((x, width), value) in enumerate(zip(_slots(len(listed)), listed, strict=True)):
        height = _log_height(value, exponents)
        labelled = len(listed) <= _MOST_LABELS or i in (0, len(listed) - 1)
        lost = value <= (bound or 0)
        bars.append(Bar(x, _TOP + _HEIGHT - height, width, height, f"{value:.2g}", labelled, lost))
    return Spectrum(bars, bound, _TOP + _HEIGHT - _log_height(bound or 0, exponents))


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _log_height(value: float, exponents: Sequence[float]) -> float:
    low, high = min(exponents) - 3, max(exponents)
    return round(_HEIGHT * (math.log10(value) - low) / (high - low), 2) if value > 0 else 2
