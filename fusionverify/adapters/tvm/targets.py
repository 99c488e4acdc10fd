"""TVM's rewrites as targets."""

from fusionverify.adapters.target import Target

_REWRITES = f"{__package__}.rewrites"
_PER_STEP = "the manual of fuse_reduction_epilogue says that ReLU and clipping move inside the reduction"

TARGETS = [
    Target(
        "tvm.fuse_reduction_epilogue",
        "tir",
        f"{_REWRITES}:fuse_reduction_epilogue",
        summary="Schedule.fuse_reduction_epilogue",
        documented={"relu": _PER_STEP, "clip": _PER_STEP},
    ),
]
