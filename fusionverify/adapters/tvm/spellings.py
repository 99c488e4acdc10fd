"""How Relax and TIR spell the operators that map one to one."""

from fusionverify.ir.scalars import FUNCTIONS

# The operator's name after `relax.`, which is also its path below `relax.op`.
PLAIN = {
    **{name: name for name in FUNCTIONS if name not in ("exp2", "log2", "log1p")},
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "pow": "power",
    "min": "minimum",
    "max": "maximum",
    "abs": "abs",
    "negative": "negative",
    "select": "where",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "not": "logical_not",
    "and": "logical_and",
    "or": "logical_or",
    **{f"bit{name}": f"bitwise_{name}" for name in ("and", "or", "xor")},
    "shl": "left_shift",
    "shr": "right_shift",
    "relu": "nn.relu",
    "gelu": "nn.gelu",
    "silu": "nn.silu",
}
REDUCTIONS = {
    "reduce_add": "sum",
    "reduce_mul": "prod",
    "reduce_min": "min",
    "reduce_max": "max",
    "reduce_mean": "mean",
}
# Those whose attributes differ from ours, which the emitter writes one by one.
OTHERS = {
    "transpose": "permute_dims",
    "cast": "astype",
    "leaky_relu": "nn.leakyrelu",
    "softmax": "nn.softmax",
}
# The names of the arguments that are not tensors, in order. Any others are numbered.
ARGUMENTS = {
    "strided_slice": ("axes", "begin", "end", "strides"),
    "clip": ("low", "high"),
    "arange": ("start", "stop", "step"),
    **dict.fromkeys(("tril", "triu"), ("diagonal",)),
}
CALL = "call"
"""The attribute that gives the kind of each argument of a call, unless all are tensors, and its type of attributes."""
FROM_PLAIN = {theirs: ours for ours, theirs in PLAIN.items()}
FROM_REDUCTIONS = {theirs: ours for ours, theirs in REDUCTIONS.items()}

ORIGINS = "fusionverify.origins"
"""The function attribute that holds the origins of the fused layers, as JSON."""
NO_DATAFLOW = "no dataflow block"
"""A habit of a graph. Its other habits are the attributes of its function, with their values as JSON."""


NODES = {
    **{name.lower(): name for name in ("Add", "Sub", "Mul", "Div", "Mod", "FloorDiv", "FloorMod")},
    **{name.lower(): name for name in ("Min", "Max", "And", "Or", "EQ", "NE", "LT", "LE", "GT", "GE")},
}
CALLS = {
    **{name: name for name in (*FUNCTIONS, "pow")},
    "round": "nearbyint",
    "shl": "shift_left",
    "shr": "shift_right",
    "if": "if_then_else",
    "bitand": "bitwise_and",
    "bitor": "bitwise_or",
    "bitxor": "bitwise_xor",
}
FROM_NODES = {node: op for op, node in NODES.items()} | {
    "LShift": "shl",
    "RShift": "shr",
    "BitwiseAnd": "bitand",
    "BitwiseOr": "bitor",
    "BitwiseXor": "bitxor",
}
FROM_CALLS = {call: op for op, call in CALLS.items()} | {"fabs": "abs", "round": "round"}
LOOP_KINDS = ("serial", "parallel", "vectorized", "unrolled")
THREAD_BINDING = 4
AXIS_KINDS = {"spatial": 0, "reduce": 2, "opaque": 4}
