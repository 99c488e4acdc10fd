"""Cutting two graphs down to the regions that a rewrite changed, and judging each of those alone."""

from fusionverify.judge.regions.verdicts import Decide, Regions, as_one_region

__all__ = ["Decide", "Regions", "as_one_region"]
