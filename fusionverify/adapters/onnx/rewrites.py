"""The ONNX optimisers with their default settings. `without` names passes to switch off.

The text of each function is copied into repro.py, so it imports what it needs itself.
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
    with tempfile.NamedTemporaryFile(suffix=".onnx", dir=in_memory) as file:
        try:
            load(levels.ORT_ENABLE_EXTENDED, file.name)
        except Exception as error:
            if "NOT_IMPLEMENTED" not in str(error):
                raise
            # A kernel that the input lacks too is no fault of the optimiser, and this raises the same again.
            load(levels.ORT_DISABLE_ALL)
            missing = str(error).partition("NOT_IMPLEMENTED : ")[2]
            raise RuntimeError(f"the model loads only without optimisation: {missing}") from None
        return onnx.load(file.name)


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
