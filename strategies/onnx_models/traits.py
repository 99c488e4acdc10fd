"""The traits of ONNX graphs.

A known cause hides the other variants of its traits, so each kind of near miss is a trait of its own.
A trait is left out of a program whose type, rank or opset has no room for it.
"""

from fusionverify.strategies.space import Trait, in_category

TRAITS = [
    *in_category(
        "layers",
        Trait("gemm", ("with-bias", "then-add", "then-sum")),
        Trait("gemm-alpha", (0.5, -1.0, 0.0)),
        Trait("gemm-beta", (2.0, 0.0)),
        Trait("gemm-transposed", ("weight", "input", "both")),
        Trait("transposed", ("input", "weight", "result", "twice", "batch")),
        Trait("batched-input", ("plain", "one-row", "and-weight")),
        Trait("vector-operand", ("weight", "input", "both")),
        Trait("scaled-product", ("result", "divided", "input", "dividend", "higher-rank")),
        Trait("second-layer", ("biased", "plain")),
    ),
    *in_category(
        "weights",
        Trait("computed-weight", ("product", "sum", "input")),
        Trait("shared-initializer", ("reused", "read-elsewhere", "weight-as-bias", "equal")),
        Trait("overridable", ("all", "bias", "weight")),
        Trait("bias-form", ("none", "first", "matrix", "row", "column", "scalar", "input")),
        Trait("zero-bias"),
        Trait("wide-bias", ("rows", "batch", "higher-rank", "unit-rank")),
    ),
    *in_category(
        "affine",
        Trait("batch-norm", ("plain", "large-epsilon", "no-bias")),
        Trait("scale", ("vector", "scalar", "column", "divisor")),
        Trait("wide-scale", ("last-axis", "higher-rank", "unit-rank")),
        Trait("shift", ("vector", "scalar", "subtracted", "higher-rank")),
        Trait("neutral-constant", ("times-one", "plus-zero", "minus-zero", "over-one", "power-one")),
        Trait("neutral-first", ("zero-minus", "one-over", "one-over-times", "zero-plus", "one-times")),
        Trait("wide-neutral", ("unit-rank", "higher-rank")),
        Trait("near-zero", ("added", "subtracted", "denominator")),
        Trait("near-one", ("factor", "divisor")),
    ),
    *in_category(
        "layout",
        Trait("reshape", ("same", "column", "regrouped", "flat", "flatten", "unsqueeze")),
        Trait("stacked-reshapes", ("back", "squeezes", "unsqueezes", "transposes", "slices", "concats")),
        Trait("copied-dimension", ("second", "only")),
        Trait("no-op", ("identity", "dropout", "expand", "transpose", "concat", "slice")),
        Trait("cast", ("same", "float64", "float16", "int32")),
    ),
    *in_category(
        "clips",
        Trait("stacked-clips", ("overlapping", "relu-clip", "clip-relu", "relu-relu", "one-sided")),
        Trait("disjoint-clips", ("rising", "falling")),
        Trait("negative-clip", ("then-relu", "after-relu")),
        Trait("min-max", ("max-min", "min-max", "min-min", "max-max", "crossed")),
        Trait("wide-bound", ("unit-rank", "vector")),
    ),
    *in_category(
        "activations",
        Trait("activation", ("relu", "leaky-relu", "sigmoid", "tanh", "softmax", "clip")),
        Trait("gelu", ("erf", "quick", "tanh", "half-first", "silu", "operator")),
        Trait("gelu-constant", ("inner", "half", "one", "exponent")),
        Trait("gelu-operand", ("other", "swapped")),
        Trait("wide-gelu-constant"),
    ),
    *in_category(
        "norms",
        Trait("norm", ("layer", "rms", "layer-operator", "rms-operator", "l2")),
        Trait("skip", ("input", "broadcast", "biased")),
        Trait("norm-swapped", ("difference", "quotient")),
        Trait("norm-exponent", (4, 1, "product")),
        Trait("norm-axis", ("last-two", "first", "mixed")),
        Trait("norm-keepdims", ("both", "spread")),
        Trait("norm-gain", ("higher-rank", "matrix", "scalar", "none")),
        Trait("norm-epsilon", (0.5, "vector")),
    ),
    *in_category(
        "reductions",
        Trait("reduction", ("Sum", "Mean", "Max", "Min", "L1", "SumSquare", "Prod")),
        Trait("stacked-reductions", ("other-axis", "same-axis", "other-kind")),
        Trait("keepdims", ("dropped", "unsqueezed", "unsqueezed-elsewhere", "first-only")),
        Trait("empty-axes", ("no-op", "all")),
    ),
    *in_category(
        "branches",
        Trait("parallel", ("three", "two", "biased", "unequal", "beside")),
        Trait("twins", ("same", "attribute", "operand-order", "constant")),
        Trait("twin-slots", ("inputs", "outputs")),
        Trait("intermediate-returned", ("layer", "product", "all")),
        Trait("second-consumer", ("layer", "product", "all", "same-epilogue")),
    ),
    *in_category(
        "types",
        Trait("integer-type", ("int32", "int64")),
        Trait("float-type", ("float16", "float64")),
        Trait("older-opset", (13, 11, 9)),
        Trait("newer-opset", (21, 23)),
    ),
    *in_category(
        "sizes",
        Trait("symbolic-batch"),
        Trait("extents", ((2, 3, 4), (1, 3, 2), (2, 3, 1), (2, 1, 2), (4, 2, 4))),
    ),
]
