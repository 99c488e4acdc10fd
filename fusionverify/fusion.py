"""Stored findings of format 1, and their repro.py, import our fusions from here."""

import sys

from fusionverify import epilogue
from fusionverify.linear import fusion

sys.modules |= {f"{__name__}.epilogue": epilogue, f"{__name__}.linear": fusion}
