"""TVM's rewrites as targets."""

from fusionverify.adapters.target import Target
from fusionverify.adapters.tvm import schedule_targets

_REWRITES = f"{__package__}.rewrites"
_PER_STEP = "the manual of fuse_reduction_epilogue says that ReLU and clipping move inside the reduction"
_PASSES = {
    "AdjustMatmulOrder": "reassociates a chain of products",
    "CombineParallelMatmul": "joins products that share their input",
    "ExpandMatmulOfSum": "x @ (A + B) becomes x @ A + x @ B",
    "FuseTransposeMatmul": "folds a transpose into a product",
    "ReorderTakeAfterMatmul": "gathers after the product",
    "ReorderPermuteDimsAfterConcat": "permutes after the concatenation",
    "FoldConstant": "computes what depends on constants alone",
    "FuseOps": "LegalizeOps, AnnotateTIROpPattern, FuseOps and FuseTIR",
}

TARGETS = [
    Target(
        "tvm.fuse_reduction_epilogue",
        "tir",
        f"{_REWRITES}:fuse_reduction_epilogue",
        summary="Schedule.fuse_reduction_epilogue",
        documented={"relu": _PER_STEP, "clip": _PER_STEP},
    ),
    *(
        Target(
            f"tvm.{name}",
            "relax",
            f"{_REWRITES}:{name}",
            f"fusionverify.strategies.products:for_pass.{name}",
            summary,
        )
        for name, summary in _PASSES.items()
    ),
    *schedule_targets.TARGETS,
]
