"""Hypothesis strategies for programs. Each program is a plain base plus a few named traits."""

from fusionverify.strategies.chains import linear_chains
from fusionverify.strategies.nearby import near
from fusionverify.strategies.onnx_models import onnx_graphs
from fusionverify.strategies.products import matrix_products
from fusionverify.strategies.reductions import reduction_epilogues
from fusionverify.strategies.schedules import schedules
from fusionverify.strategies.space import Trait, from_traits

__all__ = [
    "Trait",
    "from_traits",
    "linear_chains",
    "matrix_products",
    "near",
    "onnx_graphs",
    "reduction_epilogues",
    "schedules",
]
