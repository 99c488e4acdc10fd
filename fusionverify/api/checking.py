"""Comparing two programs."""

from fusionverify.campaign.checking import check_pair
from fusionverify.campaign.examine import Limits
from fusionverify.checks.verdict import Verdict
from fusionverify.ir.errors import UsageError
from fusionverify.report.text import show_verdict


def check(before: object, after: object, *, timeout: float = 60.0, strict_ieee: bool = False) -> Verdict:
    """Judge two programs, each a path, a compiler's object or one of our own."""
    if not timeout > 0:
        raise UsageError(f"timeout must be a positive number of seconds, and is {timeout!r}")
    return check_pair(before, after, Limits(check=timeout, strict_ieee=strict_ieee)).verdict


def assert_equivalent(
    before: object, after: object, *, timeout: float = 60.0, strict_ieee: bool = False
) -> Verdict:
    """Raise `AssertionError` unless the verdict is `proved` or `tested`."""
    __tracebackhide__ = True
    verdict = check(before, after, timeout=timeout, strict_ieee=strict_ieee)
    if verdict.verdict not in ("proved", "tested"):
        raise AssertionError(show_verdict(verdict))
    return verdict
