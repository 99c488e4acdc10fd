"""Tensors as grids of text, with the elements that matter marked."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fusionverify.findings.finding import Finding, StoredTensor
from fusionverify.ir.printing import show_number

_MOST_ROWS, _MOST_COLUMNS = 12, 10


class Cell(NamedTuple):
    text: str
    mark: str


class Grid(NamedTuple):
    """Rows run over all axes but the last, and are labelled by their index."""

    tensor: StoredTensor
    columns: list[int]
    rows: list[tuple[str, list[Cell]]]

    @property
    def partial(self) -> bool:
        return len(self.rows) * len(self.columns) < math.prod(self.tensor.shape)


def witness_grids(finding: Finding) -> list[Grid]:
    return [
        _grid(tensor, {at: "set" for at, value in enumerate(tensor.values or ()) if value != 0})
        for tensor in finding.witness
    ]


def result_grids(finding: Finding) -> list[Grid]:
    marks = _differing(finding)
    return [_grid(tensor, marks) for tensor in finding.results]


def _differing(finding: Finding) -> dict[int, str]:
    """By flat position, with the element that the finding names first."""
    if len(finding.results) != 2 or finding.results[0].shape != finding.results[1].shape:
        return {}
    before, after = finding.results
    pairs = enumerate(zip(before.values or (), after.values or (), strict=False))
    marks = {at: "differs" for at, (a, b) in pairs if a != b and not (math.isnan(a) and math.isnan(b))}
    index = finding.difference.index if finding.difference else None
    named = next((at for at in marks if _index(at, before.shape) == index), None)
    return marks if named is None else {named: ""} | marks | {named: "differs named"}


def _index(position: int, shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(position, shape)))


def _grid(tensor: StoredTensor, marks: dict[int, str]) -> Grid:
    values = tensor.values
    if not values or len(values) != math.prod(tensor.shape):
        return Grid(tensor, [], [])
    width = tensor.shape[-1] if tensor.shape else 1
    row, column = divmod(next(iter(marks), 0), width)
    columns = _window(column, width, _MOST_COLUMNS)

    def cells(start: int) -> list[Cell]:
        return [Cell(show_number(values[start + j], tensor.dtype), marks.get(start + j, "")) for j in columns]

    rows = [
        (",".join(map(str, _index(i, tensor.shape[:-1]))), cells(i * width))
        for i in _window(row, len(values) // width, _MOST_ROWS)
    ]
    return Grid(tensor, list(columns), rows)


def _window(centre: int, size: int, most: int) -> range:
    start = max(0, min(centre - most // 2, size - most))
    return range(start, min(size, start + most))
