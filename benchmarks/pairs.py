"""Right, wrong and undecided answers on the labelled pairs, from the judge and from the alternatives."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnxsim.certify import REFUTED, certify

import fusionverify as fv
from benchmarks.allclose import drawn_inputs, natively_close
from benchmarks.measure import Row
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.sources import form_of, load, pair_in
from fusionverify.adapters.subject import LiftFailure
from fusionverify.workers import Worker, WorkerDied

_PAIRS = Path(__file__).parent.parent / "tests" / "pairs"
INDEX = [each for each in json.loads((_PAIRS / "index.json").read_text()) if each["family"] != "torch"]
Method = Callable[[Path, Path], bool | None]
"""Whether the two are equal, or None if it cannot tell."""


def _ours(before: Path, after: Path) -> bool | None:
    verdict = fv.check(before, after)
    return None if verdict.verdict == "unknown" else not verdict.failed


def _allclose(distribution: str, count: int, before: Path, after: Path) -> bool:
    """A result that does not load or run counts as caught. Inputs that have a default keep it."""
    program, tool = load(before, whole=False).program, compiler(form_of(before))
    assert not isinstance(program, LiftFailure)
    if isinstance(program, fv.Graph):
        program = program.with_defaults_fixed([each.name for each in program.defaults])
    draws = [drawn_inputs(program, getattr(np.random.default_rng(k), distribution)) for k in range(count)]
    old = tool.build(tool.read(before, None))
    try:
        return natively_close(old, tool.build(tool.read(after, None)), draws)
    except Exception:
        return False


def _certify(before: Path, after: Path) -> bool | None:
    try:
        report = certify(onnx.load(before), onnx.load(after), total_timeout_ms=20_000)
    except Exception:
        return None
    return True if report.ok else False if REFUTED in report.outputs.values() else None


def _score(method: Method, families: tuple[str, ...], if_killed: bool | None = None) -> tuple[str, bool]:
    counts: Counter[str] = Counter()
    for entry in (each for each in INDEX if each["family"] in families):
        sides = pair_in(_PAIRS / entry["family"] / entry["name"])
        compiler(form_of(sides[0]))
        try:
            with Worker(lambda paths: method(*paths)) as worker:
                equal = worker(sides, 90)
        except WorkerDied:
            equal = if_killed
        counts[
            "unknown" if equal is None else "right" if equal == (entry["truth"] == "equivalent") else "wrong"
        ] += 1
    return ", ".join(f"{counts[key]} {key}" for key in ("right", "wrong", "unknown")), set(counts) == {
        "right"
    }


def rows() -> Iterator[Row]:
    every = tuple({entry["family"] for entry in INDEX})
    figure, perfect = _score(_ours, every)
    yield Row(f"The {len(INDEX)} labelled pairs", figure, "none wrong or unknown", perfect)
    for label, method in (
        ("one U[0,1) input", partial(_allclose, "random", 1)),
        ("ten normal inputs", partial(_allclose, "standard_normal", 10)),
    ):
        yield Row(f"The same by allclose on {label}", _score(method, every, if_killed=False)[0])
    yield Row("The ONNX pairs among them by `onnxsim.certify`", _score(_certify, ("onnx",))[0])
