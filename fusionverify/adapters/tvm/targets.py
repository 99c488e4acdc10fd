"""TVM's rewrites as targets."""

from fusionverify.adapters.target import Target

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
_EXAMPLES = "fusionverify.strategies.examples:for_relax"
_PASSES_WITHOUT_GENERATOR = {
    "FoldBatchnormToConv2D": "folds a batch normalisation into a convolution",
    "DataflowUseInplaceCalls": "lets elementwise operators overwrite an operand",
    "FuseOpsByPattern": "groups a product or a convolution with its bias and activation",
    "ConvertLayout": "moves convolutions, and what follows them, to NHWC",
}

# Moving a block changes how lowering sizes its buffers, which only a native run can see.
_PRIMITIVES = {
    "compute_inline": ("inlines a block into its consumers", 100),
    "reverse_compute_inline": ("inlines a block into its producer", 100),
    "compute_at": ("moves a producer under a loop of its consumer", 20),
    "reverse_compute_at": ("moves a consumer under a loop of its producer", 20),
    "decompose_reduction": ("makes a reduction's init a block of its own", 100),
    "rfactor": ("factors a reduction into partial results", 100),
    "cache_write": ("writes through a local buffer", 50),
    "bind": ("binds loops to GPU threads, and then takes a further step", 100),
}
_GPU_RULES = {
    "Matmul": "tiles a product, with shared memory and virtual threads",
    "GEMV": "spreads a product with a vector over threads",
    "LowBatchGEMV": "the same for a few rows, whose count is open",
    "Reduction": "spreads one reduction over threads",
    "GeneralReduction": "gives each row of a softmax or a norm one block",
    "RMSNorm": "the same for an RMS norm",
    "Transpose": "transposes through shared memory",
    "Fallback": "gives each element of a result one thread",
}
_DOCUMENTED = {
    "rfactor": {"recurrence": "the manual of rfactor requires an associative reducer"},
    "cache_write": {
        "no-init": "the manual of cache_write requires a stage pipeline, whose reductions have an init"
    },
}
_OF_EPILOGUES = {
    **dict.fromkeys(("relu", "clip"), _PER_STEP),
    "recurrence": "the manual of fuse_reduction_epilogue requires a complete reduction block",
    "broadcast-result": "fuse_reduction_epilogue refuses blocks of different ranks with a check of its own",
}

_SCHEDULE_TARGETS = [
    Target(
        f"tvm.{name}",
        "tir",
        "fusionverify.adapters.tvm.rewrites:apply_step",
        strategy=f"fusionverify.strategies.schedules:for_primitive.{name}",
        summary=summary,
        documented=_DOCUMENTED.get(name, {}),
        native_every=native_every,
        native_traits=1,
        steps=f"fusionverify.strategies.schedules:steps_of.{name}",
    )
    for name, (summary, native_every) in _PRIMITIVES.items()
]

TARGETS = [
    Target(
        "tvm.fuse_reduction_epilogue",
        "tir",
        f"{_REWRITES}:fuse_reduction_epilogue",
        summary="Schedule.fuse_reduction_epilogue",
        documented=_OF_EPILOGUES,
        steps="fusionverify.strategies.schedules:steps_of.fuse_reduction_epilogue",
    ),
    *(
        Target(
            f"tvm.{name}",
            "relax",
            f"{_REWRITES}:{name}",
            f"fusionverify.strategies.products:for_pass.{name}",
            summary,
            examples=_EXAMPLES,
        )
        for name, summary in _PASSES.items()
    ),
    *(
        Target(f"tvm.{name}", "relax", f"{_REWRITES}:{name}", summary=summary, examples=_EXAMPLES)
        for name, summary in _PASSES_WITHOUT_GENERATOR.items()
    ),
    *_SCHEDULE_TARGETS,
    *(
        Target(
            f"tvm.dlight.{name}",
            "tir",
            f"{_REWRITES}:{name}",
            summary=summary,
            modules=("tvm.s_tir.dlight",),
            examples="fusionverify.strategies.examples.kernels:for_gpus",
        )
        for name, summary in _GPU_RULES.items()
    ),
]
