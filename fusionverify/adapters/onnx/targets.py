"""The ONNX optimisers as targets, each with the passes that it can switch off, in the order in which it runs them."""

from fusionverify.adapters.onnx.rewrites import onnxscript_rules
from fusionverify.adapters.target import Target

# onnxruntime cannot be asked for its passes, and ignores a name that it does not have.
_ONNXRUNTIME = """
    EliminateIdentity EliminateSlice UnsqueezeElimination EliminateDropout ExpandElimination CastElimination
    CastChainElimination PreShapeNodeElimination NoopElimination DivMulFusion FuseReluClip GemmSumFusion
    GemmTransposeFusion NotWhereFusion MatMul_BatchNormalization_Fusion ConstantSharing
    CommonSubexpressionElimination ConstantFolding MatMulAddFusion ReshapeFusion GeluFusionL1
    LayerNormFusionL1 TransposeOptimizer TransposeOptimizer_CPUExecutionProvider GemmActivationFusion
    GeluFusionL2 LayerNormFusionL2 SimplifiedLayerNormFusion AttentionFusion EmbedLayerNormFusion
    GatherSliceToSplitFusion GatherToSliceFusion MatmulTransposeFusion BiasGeluFusion SkipLayerNormFusion
    BiasSkipLayerNormFusion FastGeluFusion QuickGeluFusion SwiGluFusion BiasSoftmaxFusion BiasDropoutFusion
    MatMulScaleFusion MatMulActivationFusion
"""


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
}

TARGETS = [
    Target(
        f"onnx.{tool}",
        "onnx",
        f"{__package__}.rewrites:with_{tool}",
        "fusionverify.strategies:onnx_graphs",
        summary,
        modules=(module,),
        passes=passes,
    )
    for tool, (module, summary, passes) in _TOOLS.items()
]
