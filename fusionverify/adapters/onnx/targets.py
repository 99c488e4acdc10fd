"""The ONNX optimisers as targets, each with the passes that it can switch off, in the order in which it runs them."""

from fusionverify.adapters.onnx.rewrites import onnxscript_opt_in_rules, onnxscript_rules
from fusionverify.adapters.target import Target

# onnxruntime cannot be asked for its passes, and ignores a name that it does not have.
# Left out are those for other providers, and those that do nothing unless a session option asks for them.
_ONNXRUNTIME = """
    EliminateIdentity EliminateSlice UnsqueezeElimination EliminateDropout ExpandElimination CastElimination
    PreShapeNodeElimination NoopElimination DivMulFusion FuseReluClip GemmSumFusion GemmTransposeFusion
    NotWhereFusion ConvAddFusion ConvMulFusion ConvBNFusion Pad_Fusion MatMul_BatchNormalization_Fusion
    LabelEncoderFusion DoubleQDQPairsRemover ConstantSharing CommonSubexpressionElimination ConstantFolding
    MatMulAddFusion ReshapeFusion SliceConcatToSpaceToDepthFusion GeluFusionL1 LayerNormFusionL1
    QDQPropagationTransformer WeightBiasQuantization EnsureUniqueDQForNodeUnit WhereDummyDq TransposeOptimizer
    ClipQuantRewrite ReluQuantRewrite TransposeOptimizer_CPUExecutionProvider QDQS8ToU8Transformer
    QDQSelectorActionTransformer GemmActivationFusion MatMulIntegerToFloatFusion DynamicQuantizeMatMulFusion
    ConvActivationFusion GeluFusionL2 LayerNormFusionL2 SimplifiedLayerNormFusion AttentionFusion
    EmbedLayerNormFusion GatherSliceToSplitFusion GatherToSliceFusion MatmulTransposeFusion BiasGeluFusion
    SkipLayerNormFusion BiasSkipLayerNormFusion FastGeluFusion QuickGeluFusion
    MatMulScaleFusion MatMulNBitsFusion QDQFinalCleanupTransformer
"""
_TRANSFORMERS = """
    layer_norm gelu skip_layer_norm rotary_embeddings attention embed_layer_norm bias_gelu bias_skip_layer_norm
"""
_EXAMPLES = "fusionverify.strategies.examples:for_onnx"


def _passes_of_onnxruntime() -> list[str]:
    return _ONNXRUNTIME.split()


def _passes_of_onnxoptimizer() -> list[str]:
    import onnxoptimizer

    return list(onnxoptimizer.get_fuse_and_elimination_passes())


def _passes_of_onnxslim() -> list[str]:
    from onnxslim.core import OptimizationSettings
    from onnxslim.core.pattern.registry import get_fusion_patterns

    stages = OptimizationSettings.keys()
    return [
        name for stage in stages for name in (get_fusion_patterns() if stage == "graph_fusion" else [stage])
    ]


def _passes_of_onnxsim() -> list[str]:
    from onnxsim.onnxsim_cpp2py_export import _list_optimizers

    return ["constant_folding", *_list_optimizers()]


def _passes_of_onnxscript() -> list[str]:
    return ["FoldConstants", *dict.fromkeys(name for name, _ in onnxscript_rules())]


def _passes_of_onnxscript_opt_in() -> list[str]:
    return list(onnxscript_opt_in_rules())


def _passes_of_onnxruntime_transformers() -> list[str]:
    return _TRANSFORMERS.split()


_TOOLS = {
    "onnxruntime": (
        "onnxruntime",
        "the graph that a session saves at ORT_ENABLE_EXTENDED",
        _passes_of_onnxruntime,
    ),
    "onnxoptimizer": ("onnxoptimizer", "onnxoptimizer.optimize", _passes_of_onnxoptimizer),
    "onnxslim": ("onnxslim.core", "onnxslim.slim", _passes_of_onnxslim),
    "onnxsim": ("onnxsim", "onnxsim.simplify", _passes_of_onnxsim),
    "onnxscript": ("onnxscript.optimizer", "onnxscript.optimizer.optimize", _passes_of_onnxscript),
    "onnxscript_opt_in": (
        "onnxscript.rewriter",
        "the rewrite rules of onnxscript that are off by default",
        _passes_of_onnxscript_opt_in,
    ),
    "onnxruntime_transformers": (
        "onnxruntime.transformers.optimizer",
        "onnxruntime's transformer optimiser for BERT, with a raw attention mask",
        _passes_of_onnxruntime_transformers,
    ),
}
# The generator's graphs hold few of the patterns that these look for.
_EXAMPLES_ALONE = ("onnxscript_opt_in", "onnxruntime_transformers")

TARGETS = [
    Target(
        f"onnx.{tool}",
        "onnx",
        f"{__package__}.rewrites:with_{tool}",
        None if tool in _EXAMPLES_ALONE else "fusionverify.strategies:onnx_graphs",
        summary,
        modules=(module,),
        passes=passes,
        examples=_EXAMPLES,
        is_opt_in=tool.endswith("_opt_in"),
    )
    for tool, (module, summary, passes) in _TOOLS.items()
]
