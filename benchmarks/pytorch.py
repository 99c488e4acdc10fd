"""Verdicts per CPU-second on Inductor's passes, beside `torch.compile` and allclose on the same programs."""

import os
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec

from benchmarks.measure import Row, cpu_seconds
from fusionverify.adapters.native import NativeRunner
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.targets import resolve_one
from fusionverify.campaign import sweeps
from fusionverify.campaign.source import Source
from fusionverify.ir.programs import Program
from fusionverify.trial.attempt import RewriteTrial
from fusionverify.trial.outcome import Limits

_GROUPS, _CASES, _COMPILED = ("pre_grad", "joint_graph", "post_grad", "freezing"), 80, 4


def _cases(source: Source) -> Iterator[Program]:
    """The single edits of the examples, in the order of a run."""
    singles = (sweeps.single_edits(source.edits(name)) for name in source.near)
    for recipe in sweeps.in_turn(singles, [each.cost for each in source.near.values()]):
        if (case := source.home(recipe).build(recipe)) is not None:
            yield case


def _compiled(program: Program, is_frozen: bool) -> None:
    import torch

    from fusionverify.adapters.torch.modules import example_inputs

    gm = compiler("torch").emit(program)
    torch.compiler.reset()
    with torch.no_grad(), suppress(Exception):
        compiled = torch.compile(gm, options={"freezing": is_frozen, "compile_threads": 1})
        torch.testing.assert_close(compiled(*example_inputs(gm)), gm(*example_inputs(gm)))


def _rates(group: str) -> tuple[float, float]:
    """Neither side pays for its imports, nor `torch.compile` for its first compilation."""
    target = resolve_one(f"torch.{group}", None)
    assert target.passes and target.passes()
    trial, cases = RewriteTrial(target, Limits(), NativeRunner()), _cases(Source(target))
    warm, decided, started = next(cases), list[Program](), cpu_seconds()
    while len(decided) < _CASES:
        attempt = trial.decide(case := next(cases), float("inf"))
        decided += [case] * (attempt.confirm().verdict not in ("declined", "unknown"))
    ours = _CASES / (cpu_seconds() - started)
    trial.restart()
    if group == _GROUPS[0]:
        _compiled(warm, False)
    started = cpu_seconds()
    for case in decided[:: _CASES // _COMPILED]:
        _compiled(case, group == "freezing")
    return ours, _COMPILED / (cpu_seconds() - started)


def _ratio(ours: float, theirs: float) -> str:
    return f"{ours:.1f} and {theirs:.2f}: {ours / theirs:.0f}×"


def rows() -> Iterator[Row]:
    if not find_spec("torch"):
        yield Row("PyTorch", "not installed: use the environment of `make test-torch`")
        return
    rates = []
    with tempfile.TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"]:
        for group in _GROUPS:
            rates.append(pair := _rates(group))
            yield Row(
                f"Verdicts per CPU-second on `torch.{group}`, beside `torch.compile` and allclose",
                _ratio(*pair),
            )
    ours, theirs = (statistics.mean(each) for each in zip(*rates, strict=True))
    yield Row(
        "The same with equal time for each, as in a run",
        _ratio(ours, theirs),
        "20× or more",
        ours >= 20 * theirs,
    )
