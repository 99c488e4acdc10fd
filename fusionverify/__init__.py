"""Find, prove and explain wrong fusion rewrites in tensor compilers.

The names load on first use, so importing the package imports no compiler and no solver.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fusionverify.adapters.target import Target
    from fusionverify.api.checking import assert_equivalent, check
    from fusionverify.api.fusing import fuse_reduction_epilogue
    from fusionverify.checks.verdict import Verdict
    from fusionverify.ir.errors import Declined, UsageError

_HOMES = {
    "Declined": "ir.errors",
    "Target": "adapters.target",
    "UsageError": "ir.errors",
    "Verdict": "checks.verdict",
    "assert_equivalent": "api.checking",
    "check": "api.checking",
    "fuse_reduction_epilogue": "api.fusing",
}
__all__ = [
    "Declined",
    "Target",
    "UsageError",
    "Verdict",
    "assert_equivalent",
    "check",
    "fuse_reduction_epilogue",
]


def __getattr__(name: str) -> Any:
    if name == "strategies":
        return import_module(f"{__name__}.strategies")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "strategies"]
