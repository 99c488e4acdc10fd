"""The ONNX operators that are ours under another name, with the same for their attributes."""

PLAIN = {
    **{
        name: name.lower()
        for name in ("Add", "Sub", "Mul", "Div", "Min", "Max", "Abs", "Relu", "Identity", "Not", "And", "Or")
    },
    **{
        name: name.lower()
        for name in ("Exp", "Log", "Sqrt", "Tanh", "Sigmoid", "Erf", "Sin", "Cos", "Floor", "Ceil")
    },
    **{name: name.lower() for name in ("MatMul", "Transpose", "Concat", "Cast")},
    "Neg": "negative",
    "Where": "select",
    "LeakyRelu": "leaky_relu",
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
}
ATTRIBUTES = {"perm": "axes", "to": "dtype"}
ORIGINS = "fusionverify.origins"
LAST_CHECKED = 28
"""An operator that was revised in a later opset has no model."""
FLAGS = ("keepdims", "noop_with_empty_axes", "transA", "transB", "transBatchA", "transBatchB", "allowzero")
"""Runtimes disagree on what these mean unless they are 0 or 1."""
