"""One mutant from its number: make it, judge it without a backend, and hold the verdict against native runs."""

import json
import random
import re
import time
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fusionverify as fv
from benchmarks.soundness import onnx_mutants, rungs, tvm_mutants
from benchmarks.soundness.oracle import Run, agree_in_double, casts_out_of_range, differ, probes
from benchmarks.soundness.standard import evaluator_agrees, node_tests
from fusionverify.adapters.onnx.running import in_onnxruntime, reference
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.sources import form_of, pair_in
from fusionverify.adapters.subject import LiftFailure, capture
from fusionverify.ir.dtypes import Array, numpy_type
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.programs import Outline, Port, outline, specialise, symbolic_sizes
from fusionverify.ir.reasons import Reason
from fusionverify.judge.effort import Effort
from fusionverify.judge.verdict import Verdict
from fusionverify.trial.comparison import Comparison

PAIRS = Path(__file__).parents[2] / "tests" / "pairs"
_MOST_WORK, _SAMPLED_PAIRS = 20_000, 30
# Compiling with LLVM takes a hundred times as long as a session of onnxruntime.
_TVM_SHARE = 0.01
# Large programs would take all the time, so each is drawn in inverse proportion to its work plus this much.
_FIXED_COST = 50


class Held(NamedTuple):
    """`fault` is `false proof`, `false alarm`, `rungs disagree`, or empty.

    It is `not runnable` for an alarm that no run can check. A proof whose runs differ is `rounding` if they agree in
    a wider type, and `miscompiled` if only a kernel that has no reference is at odds with its definition.
    """

    source: str
    verdict: Verdict
    fault: str = ""
    by_reference: bool = False


class Source(NamedTuple):
    name: str
    native: Any
    work: int


def _outline(form: str, native: Any) -> Outline | None:
    """None for a program that is large or not modelled."""
    program = capture(form, native, whole=False).program
    try:
        found = (
            None
            if isinstance(program, LiftFailure)
            else outline(specialise(program, dict.fromkeys(symbolic_sizes(program), 2)))
        )
    except (Malformed, Unsupported):
        return None
    return found if found and found.work <= _MOST_WORK else None


@cache
def sources(modules: tuple[str, ...]) -> dict[str, list[Source]]:
    """For each form, the small programs that are modelled. With `modules`: their node tests, and a sample of the pairs."""
    found: dict[str, list[tuple[str, Any]]] = {"onnx": [], "tir": []}
    entries = json.loads((PAIRS / "index.json").read_text())
    for entry in random.Random(0).sample(entries, _SAMPLED_PAIRS) if modules else entries:
        if entry["family"] != "torch":
            path = pair_in(PAIRS / entry["family"] / entry["name"])[0]
            found[form_of(path)].append((entry["name"], compiler(form_of(path)).read(path, None)))
    tests = node_tests(modules).values()
    found["onnx"] += [(test.name, test.model) for test in tests if evaluator_agrees(test)]
    return {
        form: [Source(*each, small.work) for each in listed if (small := _outline(form, each[1]))]
        for form, listed in found.items()
    }


def _runner(
    form: str, native: Any, ports: list[Port], outputs: list[str], literally: bool = False
) -> Run | None:
    """None for a legal program that cannot run here."""

    def broken(inputs: Mapping[str, Array]) -> Any:
        raise RuntimeError("it does not load")

    try:
        if form == "tir":
            compiled = compiler(form).build(native)
            return lambda inputs: compiled([inputs[port.name] for port in ports])
        if not literally and any(numpy_type(port.dtype).isbuiltin != 1 for port in ports):
            return None  # onnxruntime's Python interface takes no such array.
        session = reference(native) if literally else in_onnxruntime(native)
    except Unsupported:
        return None
    except Exception:
        return broken
    names = {each.name for each in native.graph.input}
    return session and (lambda inputs: session(outputs, {k: v for k, v in inputs.items() if k in names}))


def _pair(form: str, native: Any, chance: random.Random) -> tuple[Any, Any]:
    if form == "onnx":
        before = onnx_mutants.edited(native, onnx_mutants.SETTINGS, chance.choice([0, 1, 1, 2]), chance)
        return before, onnx_mutants.edited(before, onnx_mutants.MUTATIONS, chance.choice([1, 1, 2]), chance)
    tool = compiler(form)
    program = tvm_mutants.masked(tool.lift(native), chance) if chance.random() < 0.4 else tool.lift(native)
    return tool.emit(program), tool.emit(tvm_mutants.mutant(program, chance))


def mutant_pair(number: int, modules: tuple[str, ...] = ()) -> tuple[str, str, Any, Any]:
    """The first pair from this seed in which *before* is legal and *after* is another program."""
    chance = random.Random(number)
    form = "tir" if chance.random() < _TVM_SHARE else "onnx"
    listed = sources(modules)[form]
    while True:
        name, native, _ = chance.choices(listed, [1 / (_FIXED_COST + each.work) for each in listed])[0]
        try:
            before, after = _pair(form, native, chance)
        except Exception:
            continue
        tool = compiler(form)
        if not tool.same(before, after) and not tool.objection(before) and _outline(form, before):
            return name, form, before, after


def hold(number: int, modules: tuple[str, ...] = ()) -> Held:
    """Run it in a child process: a wrong program can kill the backend."""
    name, form, before, after = mutant_pair(number, modules)
    effort = Effort(patient=False, deadline=time.monotonic() + 5)
    sides = capture(form, before), capture(form, after)
    verdict = Comparison(*sides, None, effort).decide()
    if (pair := rungs.concrete(*sides)) and rungs.contradict(found := rungs.answers(*pair, seconds=1)):
        return Held(name, verdict.noting(str(found)), "rungs disagree")
    is_rejected = verdict.verdict == "invalid" and sides[1].objection
    if is_rejected or (verdict.verdict != "proved" and not verdict.failed):
        return Held(name, verdict)
    ports = small.inputs if (small := _outline(form, before)) else []
    outputs = [each.name for each in before.graph.output] if form == "onnx" else []
    if not verdict.failed:
        old, new = (_runner(form, side, ports, outputs) for side in (before, after))
        fixed = (
            {each.name for each in before.graph.initializer} - {each.name for each in after.graph.input}
            if form == "onnx"
            else ()
        )
        free = [port for port in ports if port.name not in fixed]
        # On large inputs an exponential overflows or magnifies rounding, of which a proof says nothing.
        is_steep = form == "onnx" and any(
            re.search("Exp$|Softmax|Attention", n.op_type) for n in before.graph.node
        )
        wrong_on = [
            inputs
            for inputs in probes(free, number, not is_steep)
            if old and new and differ(old, new, inputs)
        ]
        if (
            wrong_on and form == "onnx"
        ):  # A fault of one kernel is no false proof, so the reference must agree.
            old, new = (_runner(form, side, ports, outputs, literally=True) for side in (before, after))
            if old and new:
                wrong_on = [
                    each
                    for each in wrong_on
                    if differ(old, new, each) is not False and not casts_out_of_range(old, each)
                ]
        is_private = form == "onnx" and any(node.domain == "com.microsoft" for node in after.graph.node)
        if wrong_on and is_private:  # The reference lacks onnxruntime's own operators.
            return Held(
                name,
                verdict,
                "miscompiled" if fv.check(before, after).reason == Reason.LOWERING else "false proof",
            )
        if wrong_on and form == "onnx" and agree_in_double(before, after, wrong_on, is_steep):
            return Held(name, verdict, "rounding")
        return Held(name, verdict, "false proof" * bool(wrong_on))
    if form == "tir" and (verdict.verdict == "invalid" or verdict.reason == Reason.UNDEFINED):
        return Held(name, verdict)  # It is not safe to run, and a run need not show anything.
    # onnxruntime hides a loss of precision, and lacks the newest opsets. The reference evaluator then stands in.
    old, new = (_runner(form, side, ports, outputs) for side in (before, after))
    has_kernels = old and new and any(differ(old, old, each) is not None for each in probes(ports, number))
    needs_reference = form == "onnx" and (verdict.reason == Reason.PRECISION or not has_kernels)
    for literally in (False, True)[: 1 + needs_reference]:
        if literally:
            old, new = (_runner(form, side, ports, outputs, literally) for side in (before, after))
        trials = [verdict.witness] if verdict.witness else probes(ports, number)
        with np.errstate(all="ignore"):
            if old and new and any(differ(old, new, inputs, exactly=True) for inputs in trials):
                return Held(name, verdict, by_reference=literally)
    # The backend has the last word, so only what survives it is an alarm.
    verdict = fv.check(before, after)
    if verdict.failed and not has_kernels:
        return Held(name, verdict, "not runnable")
    is_shown = verdict.replayed or compiler(form).objection(after) or verdict.reason == Reason.INTERFACE
    return Held(name, verdict, "false alarm" * (verdict.failed and not is_shown))
