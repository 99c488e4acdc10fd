"""The ONNX optimisers. `without` names passes to switch off.

The text of a function may be copied into repro.py, so it imports what it needs itself.
"""

from typing import Any


def with_onnxruntime(model: Any, without: tuple[str, ...] = ()) -> Any:
    import os
    import tempfile

    import onnx
    import onnxruntime

    def load(level: Any, saved: str = "") -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level, options.optimized_model_filepath = level, saved
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        onnxruntime.InferenceSession(
            model.SerializeToString(),
            options,
            ["CPUExecutionProvider"],
            disabled_optimizers=set(without),
            enable_fallback=False,
        )

    levels = onnxruntime.GraphOptimizationLevel
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) and model.ByteSize() < 2**20 else None
    # The file has no name, so nothing stays behind if onnxruntime crashes.
    with tempfile.TemporaryFile(dir=in_memory) as file:
        try:
            load(levels.ORT_ENABLE_EXTENDED, f"/dev/fd/{file.fileno()}")
        except Exception as error:
            if "NOT_IMPLEMENTED" not in str(error):
                raise
            # A kernel that the input lacks too is no fault of the optimiser, and this raises the same again.
            load(levels.ORT_DISABLE_ALL)
            missing = str(error).partition("NOT_IMPLEMENTED : ")[2]
            raise RuntimeError(f"the model loads only without optimisation: {missing}") from None
        file.seek(0)
        return onnx.load_from_string(file.read())


def with_onnxoptimizer(model: Any, without: tuple[str, ...] = ()) -> Any:
    import onnxoptimizer

    passes = [name for name in onnxoptimizer.get_fuse_and_elimination_passes() if name not in without]
    return onnxoptimizer.optimize(model, passes)


def with_onnxslim(model: Any, without: tuple[str, ...] = ()) -> Any:
    import onnxslim

    return onnxslim.slim(model, skip_optimizations=without, skip_fusion_patterns=without)


def with_onnxsim(model: Any, without: tuple[str, ...] = ()) -> Any:
    import onnxsim

    # Its own certification with Z3 only reports, and takes longer than the rewrite.
    return onnxsim.simplify(
        model,
        skipped_optimizers=[name for name in without if name != "constant_folding"],
        skip_constant_folding="constant_folding" in without,
        certify=False,
    )[0]


def with_onnxscript(model: Any, without: tuple[str, ...] = ()) -> Any:
    from onnxscript import ir, optimizer, rewriter

    if not without:
        return optimizer.optimize(model)
    # The optimiser has no switch for a rule, but reads this list on each call.
    rules, lifted = rewriter._DEFAULT_REWRITE_RULES, ir.from_proto(model)
    kept = [rule for name, rule in onnxscript_rules() if name not in without]
    rewriter._DEFAULT_REWRITE_RULES = rewriter.RewriteRuleSet(rules)
    rewriter._DEFAULT_REWRITE_RULES.rules = kept
    try:
        optimizer.optimize_ir(lifted, should_fold=lambda node: False if "FoldConstants" in without else None)
    finally:
        rewriter._DEFAULT_REWRITE_RULES = rules
    return ir.to_proto(lifted)


def onnxscript_rules() -> list[tuple[str, Any]]:
    """A rule without a name goes by the one it is exported under. Its commuted copy comes next, and has neither."""
    from onnxscript import rewriter
    from onnxscript.rewriter.rules import common

    exported = {str(getattr(rule, "_target_pattern", "")): name for name, rule in vars(common).items()}
    named, name = [], "unnamed"
    for rule in getattr(rewriter, "_DEFAULT_REWRITE_RULES", ()):
        name = rule.name or exported.get(str(rule._target_pattern), name)
        named.append((name, rule))
    return named


def with_onnxscript_opt_in(model: Any, without: tuple[str, ...] = ()) -> Any:
    import onnx
    from onnxscript import rewriter

    kept = [
        rule for name, rules in onnxscript_opt_in_rules().items() if name not in without for rule in rules
    ]
    # Many rules decline a value whose shape is not written down.
    return rewriter.rewrite(onnx.shape_inference.infer_shapes(model), kept) if kept else model


def onnxscript_opt_in_rules() -> dict[str, list[Any]]:
    """The rules by the name under which they are exported. Of two that overlap, the larger comes first."""
    from onnxscript.rewriter.rules import common
    from onnxscript.rewriter.rules.fusion import _gqa, _layer_norm, _rms_normalization, _rotary_embedding

    single = (
        "affine_conv_fusion_rule",
        "conv_affine_fusion_rule",
        "gemm_to_matmul_add_rule",
        "transpose_ab_matmul_add_to_gemm_rule",
        "transpose_a_matmul_add_to_gemm_rule",
        "transpose_b_matmul_add_to_gemm_rule",
        "matmul_add_to_gemm_rule",
    )
    return {
        **{name: [getattr(common, name)] for name in single},
        "fuse_hardswish_rules": list(common.fuse_hardswish_rules()),
        "expand_before_binary_op_rules": list(common.expand_before_binary_op_rules),
        "layer_normalization_rules": list(_layer_norm.layer_normalization_rules),
        "rms_normalization_rules": list(_rms_normalization.rms_normalization_rules),
        "rotary_embedding_rules": list(_rotary_embedding.rotary_embedding_rules),
        "partial_embedding_rules": list(_rotary_embedding.partial_embedding_rules),
        "gqa_rules": list(_gqa.gqa_rules),
    }


def with_onnxruntime_transformers(model: Any, without: tuple[str, ...] = ()) -> Any:
    import logging

    from onnxruntime.transformers import optimizer

    options = optimizer.FusionOptions("bert")
    # The default format is right only for masks whose zeros all come last.
    options.use_raw_attention_mask()
    for name in without:
        setattr(options, f"enable_{name}", False)
    # It warns of each pattern that it declines, through loggers that have no common parent.
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        return optimizer.optimize_by_fusion(model, "bert", optimization_options=options).model
    finally:
        logging.disable(disabled)
