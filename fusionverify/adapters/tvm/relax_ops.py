"""How Relax spells the operators that map one to one."""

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
FROM_PLAIN = {theirs: ours for ours, theirs in PLAIN.items()}
FROM_REDUCTIONS = {theirs: ours for ours, theirs in REDUCTIONS.items()}

ORIGINS = "fusionverify.origins"
"""The function attribute that holds the origins of the fused layers, as JSON."""
