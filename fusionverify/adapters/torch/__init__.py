"""PyTorch. Importing this package does not import it."""

from fusionverify.adapters.protocol import Adapter
from fusionverify.adapters.torch.targets import TARGETS
from fusionverify.adapters.torch.versions import mismatch

ADAPTER = Adapter(
    f"{__name__}.compiler:Torch",
    dict.fromkeys(("torch", "inductor"), "fusionverify.strategies:linear_chains"),
    ".pt2",
    packages=("torch", "cloudpickle"),
    extra="torch",
    distributions=("torch",),
    operators=(f"{__name__}.operators",),
    targets=TARGETS,
    watcher=f"{__name__}.watch:watching",
    language="python",
    mismatch=mismatch,
)
