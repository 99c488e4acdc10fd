"""What the Relax passes share: queries, edits, the driver and a notation for examples."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import tvm
from tvm import relax

from benchmarks.guards.registry import MAX_REWRITES, PASSES, Array, Guarded, NoMatch, Pass, require

Expr: TypeAlias = Any


def const(values: Any, dtype: str = "float32") -> Expr:
    return relax.const(tvm.runtime.tensor(np.array(values, dtype, order="C")), dtype)


@dataclass(frozen=True)
class RelaxExample:
    """A module whose `main` is one dataflow block, with the parameters and the result of `body`."""

    shapes: Sequence[Sequence[int]]
    body: Callable[..., Expr]
    dtype: str = "float32"

    def __call__(self) -> tvm.IRModule:
        inputs = zip(inspect.signature(self.body).parameters, self.shapes, strict=True)
        params = [relax.Var(name, relax.TensorType(list(shape), self.dtype)) for name, shape in inputs]
        builder = relax.BlockBuilder()
        with builder.function("main", params):
            with builder.dataflow():
                result = builder.emit_output(self.body(*params))
            builder.emit_func_output(result)
        return builder.get()


def op_name(value: Expr) -> str:
    is_operator = isinstance(value, relax.Call) and isinstance(value.op, tvm.ir.Op)
    return str(value.op.name).removeprefix("relax.") if is_operator else ""


def shape(value: Expr) -> tuple[int | str, ...]:
    require(isinstance(value.ty, relax.TensorType) and isinstance(value.ty.shape, relax.ShapeExpr))
    sizes = tuple(int(n) if isinstance(n, tvm.tirx.IntImm) else str(n) for n in value.ty.shape.values)
    require(0 not in sizes)
    return sizes


def rank(value: Expr) -> int:
    return len(shape(value))


def dtype(value: Expr) -> str:
    require(isinstance(value.ty, relax.TensorType))
    return str(value.ty.dtype)


def number(value: Expr) -> Any:
    require(isinstance(value, tvm.tirx.IntImm | tvm.tirx.FloatImm))
    return value.value


def is_constant(value: Expr) -> bool:
    return isinstance(value, tvm.ir.GenericConst) and isinstance(value.value, tvm.runtime.Tensor)


def constant(value: Expr) -> Array:
    require(is_constant(value) and 0 not in tuple(value.value.shape))
    return np.asarray(value.value.numpy())


def with_constant(call: Expr) -> tuple[Expr, Expr]:
    """The two operands of a call, with the constant last."""
    a, b = call.args
    return (a, b) if is_constant(b) else (b, a)


def _operands(value: Expr) -> Iterator[Expr]:
    if isinstance(value, relax.Var):
        yield value
    elif isinstance(value, relax.Call | relax.Tuple):
        for each in value.args if isinstance(value, relax.Call) else value.fields:
            yield from _operands(each)
    else:
        yield from relax.analysis.free_vars(value)


class RelaxBlock(Guarded):
    """A view of one dataflow block. Queries raise `NoMatch`, so a pass edits only after its last one."""

    def __init__(self, block: Any, removed: frozenset[str]) -> None:
        super().__init__(removed)
        self.values = {each.var: each.value for each in block.bindings if isinstance(each, relax.VarBinding)}
        self._uses = Counter(var for each in block.bindings for var in _operands(each.value))
        self.edits: dict[Expr, Expr] = {}

    def made_by(self, value: Expr, *ops: str) -> bool:
        return isinstance(value, relax.Var) and op_name(self.values.get(value)) in ops

    def producer(self, value: Expr, *ops: str) -> Expr:
        require(self.made_by(value, *ops))
        return self.values[value]

    def either(self, call: Expr, *ops: str) -> tuple[Expr, Expr]:
        """The two operands of a call, with the one that one of `ops` makes first."""
        a, b = call.args
        return (a, b) if self.made_by(a, *ops) else (b, a)

    def private(self, var: Expr) -> bool:
        return isinstance(var, relax.DataflowVar) and self._uses[var] == 1

    def rebind(self, var: Expr, value: Expr) -> Expr:
        """Give `var` another value, for all of its consumers."""
        self.edits[var] = value
        return var


RelaxRule = Callable[[RelaxBlock, Expr], Expr]


def _edited(function: Expr, edits: dict[Expr, Expr]) -> Expr:
    @relax.expr_functor.mutator
    class Editor(relax.PyExprMutator):  # type: ignore[misc]
        def visit_var_binding_(self, binding: Any) -> None:
            var, builder = binding.var, self.builder_
            value = builder.normalize(self.visit_expr(edits.get(var, binding.value)))
            emit = (
                builder.emit_output
                if type(var) is relax.Var and builder.current_block_is_dataflow()
                else builder.emit
            )
            self.set_var_remap(var, emit(value, var.name))

    return relax.analysis.remove_all_unused(Editor().visit_expr(function))


def _supported(function: Expr) -> bool:
    """Writes in place, which other functions may hide, make it matter which values share memory."""
    if not isinstance(function, relax.Function):
        return False
    values = [each.value for block in function.body.blocks for each in block.bindings]
    names = [op_name(each) for each in values if isinstance(each, relax.Call)]
    nested = any(isinstance(each, relax.If | relax.Function) for each in values)
    return bool(function.is_pure) and not nested and all(name and "inplace" not in name for name in names)


def _first_edits(
    rule: RelaxRule, roots: list[str], function: Expr, removed: frozenset[str]
) -> dict[Expr, Expr]:
    for block in function.body.blocks:
        view = RelaxBlock(block, removed)
        for var, call in view.values.items():
            if isinstance(block, relax.DataflowBlock) and op_name(call) in roots:
                try:
                    view.rebind(var, rule(view, call))
                except NoMatch:
                    continue
                return view.edits
    return {}


def _rewrite(
    rule: RelaxRule, roots: list[str], module: tvm.IRModule, removed: frozenset[str]
) -> tvm.IRModule:
    result = module.clone()
    for name, function in module.functions_items():
        for _ in range(MAX_REWRITES if _supported(function) else 0):
            if not (edits := _first_edits(rule, roots, function, removed)):
                break
            function = _edited(function, edits)
            result[name] = function
    return result


def relax_pass(roots: str, guards: str, example: RelaxExample) -> Callable[[RelaxRule], RelaxRule]:
    """Register a rule that gives the new value of a call whose operator is among `roots`."""

    def register(rule: RelaxRule) -> RelaxRule:
        rewrite = partial(_rewrite, rule, roots.split())
        PASSES[f"relax.{rule.__name__}"] = Pass("relax", example, tuple(guards.split()), rewrite)
        return rule

    return register
