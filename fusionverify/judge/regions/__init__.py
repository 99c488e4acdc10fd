"""Cutting two graphs down to the regions that a rewrite changed, and judging each of those alone."""

from fusionverify.judge.regions.verdicts import Decide, Regions, labels

__all__ = ["Decide", "Regions", "labels"]
