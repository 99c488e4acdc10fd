"""Index conditions as integer arithmetic. This runs in the solver's process.

Such questions are many and small, so they are handed over as text, which is ten times as quick as building terms.
"""

from collections.abc import Sequence

import z3

from fusionverify.ir.dtypes import holds
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.loops import Const, Expr, Op, Var

_DEFINITIONS = """
(define-fun floordiv ((a Int) (b Int)) Int (ite (> b 0) (div a b) (div (- a) (- b))))
(define-fun floormod ((a Int) (b Int)) Int (- a (* b (floordiv a b))))
(define-fun truncdiv ((a Int) (b Int)) Int (ite (= (>= a 0) (> b 0)) (floordiv a b) (- (floordiv (- a) b))))
(define-fun truncmod ((a Int) (b Int)) Int (- a (* b (truncdiv a b))))
(define-fun least ((a Int) (b Int)) Int (ite (< a b) a b))
(define-fun most ((a Int) (b Int)) Int (ite (> a b) a b))
"""
_OPERATIONS = {
    **{name: name for name in ("and", "or", "not", "floordiv", "floormod")},
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "truncdiv",
    "mod": "truncmod",
    "min": "least",
    "max": "most",
    "eq": "=",
    "ne": "distinct",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "select": "ite",
    "if": "ite",
}


def _written(expr: Expr, names: dict[str, str]) -> str:
    match expr:
        case Var(name):
            return names.setdefault(name, f"x{len(names)}")
        case Const(value, dtype):
            return (
                str(bool(value)).lower() if dtype == "bool" else f"(- {-value})" if value < 0 else str(value)
            )
        case Op("cast", (inner,), dtype) if "bool" not in (dtype, inner.dtype) and holds(dtype, "int32"):
            return _written(inner, names)
        case Op(op, args) if op in _OPERATIONS:
            return f"({_OPERATIONS[op]} {' '.join(_written(arg, names) for arg in args)})"
    raise Unsupported("this index")


def satisfy(conditions: Sequence[Expr], work: int) -> dict[str, int] | bool | None:
    names, solver = dict[str, str](), z3.SimpleSolver()
    solver.set(rlimit=work)
    try:
        claims = "".join(f"(assert {_written(each, names)})" for each in conditions)
        solver.from_string(
            _DEFINITIONS + "".join(f"(declare-const {x} Int)" for x in names.values()) + claims
        )
        if (result := solver.check()) != z3.sat:
            return False if result == z3.unsat else None
    except (Unsupported, z3.Z3Exception):
        return None
    model = solver.model()
    found = {each.name(): model[each].as_long() for each in model.decls() if not each.arity()}
    return {name: found.get(own, 0) for name, own in names.items()}
