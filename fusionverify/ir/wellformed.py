"""Scopes and types of loop programs."""

from collections.abc import Iterable

from fusionverify.ir.dtypes import DTYPES, FLOATS, INTEGERS
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.loops import Block, Buffer, Const, Expr, For, If, Load, Loops, Stmt, Store, Var
from fusionverify.ir.reasons import Reason
from fusionverify.ir.scalars import COMPARISONS, SCALARS
from fusionverify.ir.sizes import loop_sizes

_OPERANDS = {"any": DTYPES, "float": FLOATS, "integer": INTEGERS, "bool": ("bool",)}


def check_loops(program: Loops) -> None:
    """Raise `Malformed` for an undefined name or a type error, and `Unsupported` for what is not modelled."""
    if program.opaque:
        raise Unsupported(program.opaque)
    scope = _Scope(set(loop_sizes(program)))
    scope.declare((*program.params, *program.allocs))
    scope.body(program.body)


def _ill_formed(detail: str) -> Malformed:
    return Malformed(Reason.ILL_FORMED, detail)


def check_dtype(dtype: str) -> None:
    if dtype not in DTYPES:
        raise Unsupported(f"the type {dtype}")


def check_operands(name: str, types: list[str], result: str) -> None:
    if name not in SCALARS:
        raise Unsupported(f"the operator {name}")
    signature = SCALARS[name]
    if len(types) != signature.arity:
        raise _ill_formed(f"{name} takes {signature.arity} operands, and has {len(types)}")
    if name in ("select", "if"):
        if types[0] != "bool":
            raise _ill_formed(f"the condition of {name} is {types[0]}, not bool")
        types = types[1:]
    if types[0] != types[-1] or (name != "cast" and result != ("bool" if name in COMPARISONS else types[0])):
        raise _ill_formed(f"{name} of {' and '.join(types)} cannot give {result}")
    arithmetic_on_bools = types[0] == "bool" and name in ("add", "sub", "div", "shl", "shr")
    if types[0] not in _OPERANDS[signature.operands] or arithmetic_on_bools:
        raise Unsupported(f"the operator {name} on {types[0]}")


class _Scope:
    def __init__(self, names: set[str]) -> None:
        self.names = names
        self.buffers: dict[str, Buffer] = {}
        self.declared: set[str] = set()

    def declare(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            check_dtype(buffer.dtype)
            if buffer.name in self.declared:
                raise _ill_formed(f"two buffers are named {buffer.name}")
            for size in buffer.shape:
                if not isinstance(size, int):
                    self.index(size)
                elif size < 0:
                    raise _ill_formed(f"{buffer.name} has a dimension of {size}")
            self.declared.add(buffer.name)
            self.buffers[buffer.name] = buffer

    def bind(self, bound: list[Var], body: Iterable[Stmt], declared: Iterable[Expr] = ()) -> None:
        for var in bound:
            if var.name in self.names:
                raise _ill_formed(f"the variable {var.name} is defined again inside its own scope")
            self.names.add(var.name)
        for expr in declared:
            self.index(expr)
        self.body(body)
        self.names.difference_update(var.name for var in bound)

    def body(self, body: Iterable[Stmt]) -> None:
        for stmt in body:
            match stmt:
                case Store(buffer, indices, value):
                    self.expr(value)
                    self.access(buffer, indices, value.dtype)
                case For():
                    self.index(stmt.start)
                    self.index(stmt.extent)
                    self.bind([stmt.var], stmt.body)
                case If(condition, then, otherwise):
                    self.condition(condition)
                    self.body(then + otherwise)
                case Block():
                    self.block(stmt)

    def block(self, block: Block) -> None:
        for axis in block.axes:
            self.index(axis.binding)
            self.index(axis.start)
        if block.where is not None:
            self.condition(block.where)
        self.declare(block.allocs)
        regions = (*(block.reads or ()), *(block.writes or ()))
        for region in regions:
            self.buffer(region.buffer, len(region.ranges))
        bounds = [expr for region in regions for span in region.ranges for expr in span]
        self.bind([axis.var for axis in block.axes], block.init + block.body, bounds)
        for buffer in block.allocs:
            del self.buffers[buffer.name]

    def buffer(self, name: str, rank: int) -> Buffer:
        if name not in self.buffers:
            raise _ill_formed(f"the buffer {name} is used but is neither a parameter nor allocated")
        if len(self.buffers[name].shape) != rank:
            raise _ill_formed(
                f"{name} has {len(self.buffers[name].shape)} dimensions and gets {rank} indices"
            )
        return self.buffers[name]

    def access(self, name: str, indices: tuple[Expr, ...], dtype: str) -> None:
        if self.buffer(name, len(indices)).dtype != dtype:
            raise _ill_formed(f"{name} holds {self.buffers[name].dtype} and is accessed as {dtype}")
        for index in indices:
            self.index(index)

    def index(self, expr: Expr) -> None:
        self.expr(expr)
        if expr.dtype not in INTEGERS:
            raise _ill_formed(f"an index or extent has the type {expr.dtype}")

    def condition(self, expr: Expr) -> None:
        self.expr(expr)
        if expr.dtype != "bool":
            raise _ill_formed(f"a condition has the type {expr.dtype}")

    def expr(self, expr: Expr) -> None:
        if (dtype := expr.dtype) not in DTYPES:
            check_dtype(dtype)
        if isinstance(expr, Var):
            if expr.name not in self.names:
                raise _ill_formed(f"the variable {expr.name} is used outside its scope")
        elif isinstance(expr, Const):
            low, high = INTEGERS.get(dtype, (0, 0))
            if high and not (isinstance(expr.value, int) and low <= expr.value <= high):
                raise _ill_formed(f"the constant {expr.value} is not a value of {dtype}")
        elif isinstance(expr, Load):
            self.access(expr.buffer, expr.indices, dtype)
        else:
            for arg in expr.args:
                self.expr(arg)
            check_operands(expr.op, [arg.dtype for arg in expr.args], dtype)
