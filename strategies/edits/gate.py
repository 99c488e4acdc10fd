"""Whether the compiler accepts a program. It is asked in a child process, since an odd program can kill it."""

from contextlib import suppress
from functools import cache

import numpy as np

from fusionverify.adapters.protocol import Feed
from fusionverify.adapters.registry import compiler, runtime, translator
from fusionverify.ir.dtypes import numpy_type
from fusionverify.ir.graph import Graph
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program, outline, specialise, symbolic_sizes
from fusionverify.judge.pair import Pair
from fusionverify.workers import Worker, WorkerDied

_SECONDS, _IDLE = 60.0, 5.0


def _runs(form: str, native: object, program: Program, natively: bool, open_size: int) -> None:
    tool = runtime(form)
    fixed = specialise(program, dict.fromkeys(symbolic_sizes(program), open_size))
    ports, _, _, gap = outline(fixed)
    if isinstance(fixed, Loops) and (pair := Pair(fixed, fixed, {})).is_small:
        pair.trace_all()
    if (natively or gap or tool.is_quick) and tool.runs(program):
        defaults = {each.name: each.array for each in program.defaults} if isinstance(program, Graph) else {}
        feed = Feed(defaults.get(p.name, np.ones(p.shape, numpy_type(p.dtype))) for p in ports)
        feed.names = [port.name for port in ports]
        if getattr(tool.build(native)(feed), "by_stand_in", False) and not natively:
            raise NotImplementedError("the compiler has no kernel for it")


def _examine(request: tuple[str, Program, bool]) -> Program | None:
    form, program, natively = request
    tool = translator(form)
    try:
        native = tool.emit(program)
        if tool.objection(native):
            return None
        program = tool.example(native)
    except Exception:
        return None
    for open_size in (2, 8) if symbolic_sizes(program) else (2,):
        with suppress(Exception):
            _runs(form, native, program, natively, open_size)
            return program
    return None


@cache
def _worker(form: str) -> Worker[tuple[str, Program, bool], Program | None]:
    compiler(form)
    return Worker(_examine, idle=_IDLE)


def accepted(form: str, program: Program, natively: bool = False) -> Program | None:
    """The program as the compiler reads it, if it passes the checker and, where that is quick or asked for, runs."""
    try:
        return _worker(form)((form, program, natively), _SECONDS)
    except WorkerDied:
        return None
