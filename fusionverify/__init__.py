"""Find, prove and explain wrong fusion rewrites in tensor compilers.

The names load on first use, so importing the package imports no compiler and no solver.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# onnxruntime reads this as it starts, wherever it is imported. The optimisers and our workers start it too.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from fusionverify.adapters.target import Target as Target
    from fusionverify.api.checking import assert_equivalent as assert_equivalent
    from fusionverify.api.checking import check as check
    from fusionverify.api.extending import register_operator as register_operator
    from fusionverify.api.fusing import cost as cost
    from fusionverify.api.fusing import fuse_linear as fuse_linear
    from fusionverify.api.fusing import fuse_reduction_epilogue as fuse_reduction_epilogue
    from fusionverify.api.testing import verify_analyzer as verify_analyzer
    from fusionverify.api.testing import verify_rewrite as verify_rewrite
    from fusionverify.api.watching import watch as watch
    from fusionverify.ir.errors import Declined as Declined
    from fusionverify.ir.errors import UsageError as UsageError
    from fusionverify.ir.graph import Graph as Graph
    from fusionverify.ir.loops import Loops as Loops
    from fusionverify.judge.verdict import Verdict as Verdict
    from fusionverify.linear.facts import Analysis as Analysis
    from fusionverify.linear.facts import Fact as Fact
    from fusionverify.linear.models import linear_chain as linear_chain
    from fusionverify.linear.models import load as load
    from fusionverify.linear.models import save as save
    from fusionverify.linear.study import analyze as analyze

_HOMES = {
    "Analysis": "linear.facts",
    "Declined": "ir.errors",
    "Fact": "linear.facts",
    "Graph": "ir.graph",
    "Loops": "ir.loops",
    "Target": "adapters.target",
    "UsageError": "ir.errors",
    "Verdict": "judge.verdict",
    "analyze": "linear.study",
    "assert_equivalent": "api.checking",
    "check": "api.checking",
    "cost": "api.fusing",
    "fuse_linear": "api.fusing",
    "fuse_reduction_epilogue": "api.fusing",
    "linear_chain": "linear.models",
    "load": "linear.models",
    "register_operator": "api.extending",
    "save": "linear.models",
    "verify_analyzer": "api.testing",
    "verify_rewrite": "api.testing",
    "watch": "api.watching",
}
__all__ = [*_HOMES, "strategies"]


def __getattr__(name: str) -> Any:
    if name == "strategies":
        return import_module(f"{__name__}.strategies")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
