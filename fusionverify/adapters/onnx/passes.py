"""The passes that each optimiser can switch off, in the order in which it runs them."""

from fusionverify.adapters.onnx.rewrites import onnxscript_rules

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


def of_onnxruntime() -> list[str]:
    return _ONNXRUNTIME.split()


def of_onnxoptimizer() -> list[str]:
    import onnxoptimizer

    return list(onnxoptimizer.get_fuse_and_elimination_passes())


def of_onnxslim() -> list[str]:
    from onnxslim.core import OptimizationSettings
    from onnxslim.core.pattern.registry import get_fusion_patterns

    stages = OptimizationSettings.keys()
    return [
        name for stage in stages for name in (get_fusion_patterns() if stage == "graph_fusion" else [stage])
    ]


def of_onnxsim() -> list[str]:
    from onnxsim.onnxsim_cpp2py_export import _list_optimizers

    return ["constant_folding", *_list_optimizers()]


def of_onnxscript() -> list[str]:
    return ["FoldConstants", *dict.fromkeys(name for name, _ in onnxscript_rules())]
