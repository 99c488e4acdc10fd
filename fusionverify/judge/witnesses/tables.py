"""The rows of a table in which a fault may hide. Random indices would seldom reach one row among thousands."""

from collections.abc import Iterator

import numpy as np

from fusionverify.ir.dtypes import DTYPES, INTEGERS, Array, widest
from fusionverify.ir.graph import Graph
from fusionverify.ir.inference import typing_of
from fusionverify.ir.programs import Program

_FEW_ROWS, _MOST_ROWS, _MOST_TABLES, _FITTED_PER_COLUMN = 4, 4, 4, 8


def suspect_rows(before: Program, after: Program) -> list[list[int]]:
    """For each table that the rewrite replaced, the rows that changed least like the others."""
    if not (isinstance(before, Graph) and isinstance(after, Graph)):
        return []
    old, new = (
        {c.data: c for c in graph.constants if c.name in _indexed(graph)} for graph in (before, after)
    )
    replaced = [
        (a.array, b.array)
        for a in old.values()
        for b in new.values()
        if b.data not in old and a.shape[:1] == b.shape[:1] > (_FEW_ROWS,) and a.size and b.size
        if {a.dtype, b.dtype} <= DTYPES
    ]
    return [list(dict.fromkeys(_odd_rows(*tables))) for tables in replaced[:_MOST_TABLES]]


def _indexed(graph: Graph) -> set[str]:
    """The operands of the nodes that also take integers which depend on the input."""
    indices = {
        name for name, each in typing_of(graph).types.items() if each.dtype in INTEGERS and not each.fixed
    }
    return {name for node in graph.nodes if indices.intersection(node.inputs) for name in node.inputs}


def _odd_rows(before: Array, after: Array) -> Iterator[int]:
    """A right fold makes each new row the same affine function of the old one, which least squares finds."""
    old, new = (np.nan_to_num(widest(x).reshape(len(x), -1), posinf=0, neginf=0) for x in (before, after))
    misfits = [new - old] if old.shape == new.shape else []
    if len(old) > 2 * old.shape[1]:
        rows = np.column_stack([old, np.ones(len(old))])
        some = slice(None, None, max(len(old) // (_FITTED_PER_COLUMN * rows.shape[1]), 1))
        misfits.insert(0, new - rows @ np.linalg.lstsq(rows[some], new[some])[0])
    for misfit in misfits:
        yield from np.argsort(-np.abs(misfit).max(1), kind="stable")[:_MOST_ROWS].tolist()
