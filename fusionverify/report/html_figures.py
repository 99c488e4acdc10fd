"""The geometry of the pictures of a Linear chain, on a canvas of 400 by 170."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from fusionverify.linear.records import Study

_LEFT, _WIDTH, _TOP, _HEIGHT = 10, 380, 20, 125
_MOST_LABELS = 10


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
