"""The scalar operators that both program forms are made of."""

from typing import Literal, NamedTuple


class Signature(NamedTuple):
    arity: int
    operands: Literal["any", "float", "integer", "bool"]
    symbol: str | None = None
    precedence: int = 0


COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
FUNCTIONS = (
    *("exp", "exp2", "log", "log2", "log1p", "sqrt", "rsqrt", "tanh", "sigmoid", "erf"),
    *("sin", "cos", "atan", "floor", "ceil", "trunc"),
)

STEPS = frozenset({"floor", "ceil", "trunc"})
DIVISIONS = frozenset({"div", "mod", "floordiv", "floormod"})

SCALARS: dict[str, Signature] = {
    "add": Signature(2, "any", "+", 8),
    "sub": Signature(2, "any", "-", 8),
    "mul": Signature(2, "any", "*", 9),
    # On integers, `div` and `mod` round towards zero.
    "div": Signature(2, "any", "/", 9),
    "mod": Signature(2, "integer"),
    "floordiv": Signature(2, "integer", "//", 9),
    "floormod": Signature(2, "integer", "%", 9),
    "min": Signature(2, "any"),
    "max": Signature(2, "any"),
    "abs": Signature(1, "any"),
    "pow": Signature(2, "float"),
    "shl": Signature(2, "integer", "<<", 7),
    "shr": Signature(2, "integer", ">>", 7),
    "bitand": Signature(2, "integer", "&", 6),
    "bitxor": Signature(2, "integer", "^", 5),
    "bitor": Signature(2, "integer", "|", 4),
    "and": Signature(2, "bool", "and", 2),
    "or": Signature(2, "bool", "or", 1),
    "not": Signature(1, "bool"),
    "cast": Signature(1, "any"),
    # `select` reads both branches; `if` reads only the chosen one, and so can guard an index.
    "select": Signature(3, "any"),
    "if": Signature(3, "any"),
    **{name: Signature(2, "any", symbol, 3) for name, symbol in COMPARISONS.items()},
    **dict.fromkeys(FUNCTIONS, Signature(1, "float")),
}
