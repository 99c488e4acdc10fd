"""The operators of the graph form that belong to no compiler. Each is defined once, in primitives."""

from fusionverify.ir.ops import elementwise, layout, sums
from fusionverify.ir.ops.schema import OPERATORS, Operator, lookup, operator

__all__ = ["OPERATORS", "Operator", "elementwise", "layout", "lookup", "operator", "sums"]
