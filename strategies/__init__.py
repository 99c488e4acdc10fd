"""Hypothesis strategies for programs. Each program is a plain base plus a few named traits."""

from fusionverify.strategies.reductions import reduction_epilogues
from fusionverify.strategies.space import Trait, from_traits

__all__ = ["Trait", "from_traits", "reduction_epilogues"]
