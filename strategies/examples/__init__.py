"""One plain program for each pattern that the built-in targets look for.

None is written after a known bug. Those are for the edits to find.
"""

from functools import cache

from fusionverify.ir.graph import Graph
from fusionverify.strategies.examples import (
    attention,
    convolutions,
    elementwise,
    layout,
    norms,
    products,
    quantisation,
    shapes,
)

_SUBJECTS = (convolutions, products, elementwise, layout, shapes, norms, attention, quantisation)


def _in_form(form: str) -> dict[str, Graph]:
    return {name: graph for subject in _SUBJECTS for name, graph in subject.example.drafted(form).items()}


@cache
def for_onnx() -> dict[str, Graph]:
    return _in_form("onnx")


@cache
def for_relax() -> dict[str, Graph]:
    return _in_form("relax")
