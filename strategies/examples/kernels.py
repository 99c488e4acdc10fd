"""Plain loop programs for the rules that schedule them for a GPU: products, reductions and norms, with epilogues."""

from collections.abc import Callable, Mapping
from functools import cache

from fusionverify.ir.build import as_expr, const, load, nest, op, with_regions
from fusionverify.ir.dtypes import limits
from fusionverify.ir.loops import Axis, Block, Buffer, Expr, Loops, Stmt, Store, Var

_TYPE = "float32"


class _Stages:
    """An axis is a letter, and a tensor is known by its name and the letters of its axes."""

    def __init__(self, **sizes: int | Expr) -> None:
        self._sizes, self._inputs = sizes, dict[str, Buffer]()
        self._made, self._body = dict[str, Buffer](), list[Stmt]()

    def _buffer(self, name: str, axes: str) -> Buffer:
        return Buffer(name, tuple(self._sizes[axis] for axis in axes), _TYPE)

    def __call__(self, name: str, axes: str) -> Expr:
        buffer = self._made.get(name) or self._inputs.setdefault(name, self._buffer(name, axes))
        return load(buffer, *(Var(f"v{axis}") for axis in axes))

    def stage(self, name: str, axes: str, value: Expr, over: str = "", fold: str = "add") -> Expr:
        self._made[name] = self._buffer(name, axes)
        own, extents = self(name, axes), {axis: as_expr(self._sizes[axis]) for axis in axes + over}
        bound = (
            Axis(Var(f"v{x}"), "reduce" if x in over else "spatial", n, Var(x)) for x, n in extents.items()
        )
        at, start = (
            tuple(Var(f"v{axis}") for axis in axes),
            const(limits(_TYPE)[0] * (fold == "max") + 0, _TYPE),
        )
        step, init = (
            Store(name, at, op(fold, own, value) if over else value),
            (Store(name, at, start),) * bool(over),
        )
        block = with_regions(Block(name, tuple(bound), (step,), init))
        self._body += nest([(Var(axis), n) for axis, n in extents.items()], [block])
        return own

    def program(self) -> Loops:
        *inner, result = self._made.values()
        return Loops((*self._inputs.values(), result), tuple(inner), tuple(self._body))


def _with_epilogue(s: _Stages, rows: str, weight: str) -> None:
    product = s.stage("product", f"{rows}j", op("mul", s("X", f"{rows}k"), s("W", weight)), "k")
    s.stage("Y", f"{rows}j", op("max", op("add", product, s("bias", "j")), 0))


def _softmax(s: _Stages) -> None:
    largest = s.stage("largest", "i", s("X", "ik"), "k", "max")
    weights = s.stage("weights", "ik", op("exp", op("sub", s("X", "ik"), largest)))
    s.stage("Y", "ik", op("div", weights, s.stage("total", "i", weights, "k")))


def _rms_norm(s: _Stages) -> None:
    x = s.stage("wide", "bik", s("X", "bik"))
    total = s.stage("total", "bi", s.stage("squares", "bik", op("mul", x, x)), "k")
    scale = s.stage("scale", "bi", op("rsqrt", op("add", op("mul", total, 1 / 16), 1e-6)))
    s.stage("Y", "bik", s.stage("normed", "bik", op("mul", op("mul", scale, x), s("gain", "k"))))


_WRITERS: Mapping[str, tuple[Mapping[str, int | Expr], Callable[[_Stages], object]]] = {
    "matmul": ({"b": 1, "i": 6, "j": 10, "k": 12}, lambda s: _with_epilogue(s, "bi", "kj")),
    "matrix-vector": ({"b": 1, "j": 12, "k": 32}, lambda s: _with_epilogue(s, "b", "jk")),
    "vector-matrix": ({"b": 1, "j": 32, "k": 12}, lambda s: _with_epilogue(s, "b", "kj")),
    "few-rows": ({"i": Var("n"), "j": 16, "k": 32}, lambda s: _with_epilogue(s, "i", "jk")),
    "row-mean": (
        {"i": 3, "k": 20},
        lambda s: s.stage("Y", "i", op("div", s.stage("total", "i", s("X", "ik"), "k"), 20)),
    ),
    "column-maximum": ({"k": 6, "j": 20}, lambda s: s.stage("Y", "j", s("X", "kj"), "k", "max")),
    "softmax": ({"i": 3, "k": 20}, _softmax),
    "rms-norm": ({"b": 1, "i": 3, "k": 16}, _rms_norm),
    "transpose": (
        {"i": 10, "j": 12},
        lambda s: s.stage("Y", "ji", s.stage("scaled", "ij", op("mul", s("X", "ij"), 2))),
    ),
}


@cache
def for_gpus() -> dict[str, Loops]:
    programs = {}
    for name, (sizes, write) in _WRITERS.items():
        write(stages := _Stages(**sizes))
        programs[name] = stages.program()
    return programs
