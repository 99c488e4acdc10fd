"""Numbers and the elements of tensors as readable text."""

import math
from collections.abc import Iterable

from fusionverify.ir.dtypes import FLOATS, Number, stored


def show_share(share: float) -> str:
    """A relative error, as a percentage where that is easy to read."""
    return f"{float(f'{100 * share:.2g}'):g}%" if 1e-4 <= share < 100 else f"{share:.2g}"


def show_number(value: Number, dtype: str) -> str:
    """The shortest text that stands for this value in its type."""
    if dtype not in FLOATS or not math.isfinite(value):
        return str(value)
    if abs(value) < 1e7 and value == int(value):
        return f"{value:.0f}"
    texts = (f"{value:.{digits}g}" for digits in range(1, 18))
    return next((text for text in texts if stored(float(text), dtype) == value), repr(value))


def show_element(name: str, index: Iterable[object]) -> str:
    return f"{name}[{', '.join(map(str, index))}]"
