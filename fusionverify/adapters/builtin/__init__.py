"""Our own two forms and their JSON."""

from fusionverify.adapters.protocol import Adapter
from fusionverify.adapters.target import Target

ADAPTER = Adapter(
    f"{__name__}.compiler:Builtin",
    {
        "loops": "fusionverify.strategies:reduction_epilogues",
        "graph": "fusionverify.strategies:linear_chains",
    },
    ".json",
    distributions=("fusionverify", "numpy", "hypothesis", "z3-solver"),
    targets=[
        Target(f"reference.{name}", form, f"fusionverify.{module}:{name}", summary=f"fusionverify.{name}")
        for name, form, module in (
            ("fuse_reduction_epilogue", "loops", "epilogue"),
            ("fuse_linear", "graph", "linear.fusion"),
        )
    ],
)
