"""Apache TVM. Importing this package does not import TVM."""

from fusionverify.adapters.protocol import Adapter
from fusionverify.adapters.tvm.targets import TARGETS

ADAPTER = Adapter(
    f"{__name__}.compiler:Tvm",
    {"tir": "fusionverify.strategies:reduction_epilogues", "relax": "fusionverify.strategies:linear_chains"},
    ".py",
    packages=("tvm",),
    distributions=("apache-tvm", "apache-tvm-ffi"),
    operators=(f"{__name__}.operators",),
    targets=TARGETS,
    watcher=f"{__name__}.watch:watching",
    language="python",
)
