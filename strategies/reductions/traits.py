"""The ways in which a program departs from `D = A @ B + C`."""

from hypothesis import strategies as st

from fusionverify.strategies.space import Trait, in_category

ACTIVATIONS = ("tanh", "abs", "sigmoid", "exp", "gelu")

_constants = st.builds(
    lambda digit, exponent, sign: sign * digit * 10.0**exponent,
    st.integers(1, 9),
    st.integers(-9, 9),
    st.sampled_from([1, -1]),
)
_trees = st.recursive(
    st.sampled_from(["result", "X", "Y"]) | _constants,
    lambda trees: (
        st.tuples(st.sampled_from(["add", "sub", "mul", "div", "min", "max", "select"]), trees, trees)
        | st.tuples(st.sampled_from(["relu", "cast", "shift", *ACTIVATIONS]), trees)
    ),
    max_leaves=5,
)

TRAITS = [
    *in_category(
        "reduction",
        Trait("extremum-reducer", ("max", "min")),
        Trait("product-reducer"),
        Trait("logical-reducer", ("or", "and")),
        Trait("batched"),
        Trait("row-wise", ("plain", "squares", "exponentials")),
        Trait("convolution", ("valid", "strided", "padded")),
        Trait("two-reduction-axes"),
        Trait("start-value", (1, "tensor", -1000)),
        Trait("recurrence", ("own-element", "other-element")),
        Trait("reduction-outermost"),
        Trait("tiled", ("reduction", "spatial")),
        Trait("masked-steps"),
    ),
    *in_category(
        "epilogue",
        Trait("no-bias"),
        Trait("bias-first"),
        Trait("bias-expression", ("product", "quotient")),
        Trait("second-addend", ("tensor", "nested")),
        Trait("constant-addend", (1, 1e-7, 1e6), free=_constants),
        Trait("subtraction", ("bias", "result", "tiny")),
        Trait("scale", ("constant", "tensor", "divide")),
        Trait("relu"),
        Trait("clip", (2, 1000, 1e6)),
        Trait("activation", ACTIVATIONS),
        Trait("select", ("leaky", "guarded-division", "at-zero")),
        Trait("shift", ("shr", "shl")),
        Trait("result-twice", ("add", "mul", "neighbour")),
        Trait("widening-cast", ("integer", "float", "to-float")),
        Trait("narrowing-cast", ("result", "output", "quantise")),
        Trait(
            "expression-tree",
            (("max", ("sub", "X", "result"), "Y"), ("add", ("div", "X", "Y"), "result")),
            free=_trees,
        ),
    ),
    *in_category(
        "access",
        Trait("broadcast-bias", ("row", "column", "scalar", "unit-dimension")),
        Trait("transposed-bias"),
        Trait("transposed-read", ("square", "oblong")),
        Trait("transposed-output", ("square", "oblong")),
        Trait("moved-read", ("reversed", "offset", "strided")),
        Trait("padded-read"),
        Trait("partial-output", ("smaller", "part-of-buffer")),
        Trait("broadcast-result"),
        Trait("predicated"),
        Trait("axis-order", ("square", "oblong")),
    ),
    *in_category(
        "neighbours",
        Trait("second-consumer", ("after", "between")),
        Trait("second-producer"),
        Trait("producer-before", ("bias", "operand")),
        Trait("producer-between", ("bias", "output")),
        Trait("operand-overwritten"),
        Trait("output-consumer", ("after", "between")),
        Trait("intermediate-output"),
        Trait("in-place", ("bias", "operand", "neighbour")),
    ),
    *in_category(
        "types",
        Trait("float-type", ("float16", "float64")),
        Trait("integer-type", ("int32", "int8", "int16", "int64", "uint8")),
        Trait("narrow-operands", ("int8", "float16", "bool")),
    ),
    *in_category(
        "sizes",
        Trait("unit-extent", ("k", "i", "j")),
        Trait("square"),
        Trait("past-a-tile", (("k", 17), ("j", 33), ("k", 65), ("i", 17))),
        Trait("free-sizes", ((4, 2, 3), (3, 5, 2)), free=st.tuples(*[st.integers(1, 7)] * 3)),
    ),
]
