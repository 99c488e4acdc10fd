"""How TIR spells our scalar operators and loop kinds."""

from fusionverify.ir.scalars import FUNCTIONS

NODES = {
    **{name.lower(): name for name in ("Add", "Sub", "Mul", "Div", "Mod", "FloorDiv", "FloorMod")},
    **{name.lower(): name for name in ("Min", "Max", "And", "Or", "EQ", "NE", "LT", "LE", "GT", "GE")},
}
CALLS = {
    **{name: name for name in (*FUNCTIONS, "pow")},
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
FROM_CALLS = {call: op for op, call in CALLS.items()} | {"fabs": "abs"}
LOOP_KINDS = ("serial", "parallel", "vectorized", "unrolled")
THREAD_BINDING = 4
AXIS_KINDS = {"spatial": 0, "reduce": 2, "opaque": 4}
