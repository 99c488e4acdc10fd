"""Look for false proofs and false alarms. docs/benchmarks.md has the method."""

import argparse
import gc
import json
import multiprocessing
import os
import re
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import fusionverify as fv
from benchmarks.measure import table
from benchmarks.soundness import rungs
from benchmarks.soundness.mutants import PAIRS, Held, hold, sources
from benchmarks.soundness.standard import REFUTATIONS, evaluator_agrees, expansions, node_tests
from fusionverify.adapters.native import NativeRunner
from fusionverify.adapters.sources import load, pair_in
from fusionverify.ir.reasons import Reason
from fusionverify.judge.pair import Pair
from fusionverify.judge.verdict import Verdict
from fusionverify.workers import Worker, WorkerDied

_AT_ONCE = 1000


def _mutants(numbers: range) -> tuple[Counter[str], list[str]]:
    counts, faults = Counter[str](), []
    with Worker(hold) as worker:
        for number in numbers:
            try:
                held = worker(number, 120)
            except (WorkerDied, RuntimeError, fv.UsageError) as error:
                held = Held("", Verdict("unknown", detail=str(error)[-300:]), "no answer")
            counts[held.fault or held.verdict.verdict] += 1
            faults += [
                f"- mutant {number} of {held.source}: {held.fault}: {held.verdict} {held.verdict.notes}"
            ] * (held.fault not in ("", "not runnable", "rounding"))
    return counts, faults


def _labelled(entry: dict[str, str]) -> tuple[str, str]:
    """What the rungs make of a pair, and what becomes of its verdict once it is tiled."""
    sides = [load(path) for path in pair_in(PAIRS / entry["family"] / entry["name"])]
    if (pair := rungs.concrete(*sides)) is None:
        return "not one modelled pair", "not tiled"
    agreement = "rungs disagree" if rungs.contradict(rungs.answers(*pair, seconds=2)) else "rungs agree"
    if not Pair(*pair, {}).is_small:
        return agreement, "already large"
    native = NativeRunner()
    try:
        small, large = (rungs.judged(sides[0].form, *each, native) for each in (pair, rungs.tiled(*pair)))
    finally:
        native.close()
    if small.reason == Reason.NOT_EMITTED:
        return agreement, "not tiled"
    return agreement, "kept" if rungs.keeps(small, large) else f"{small.verdict} becomes {large.verdict}"


def _on_labelled_pairs(pool: ProcessPoolExecutor) -> None:
    entries = [each for each in json.loads((PAIRS / "index.json").read_text()) if each["family"] != "torch"]
    outcomes = list(pool.map(_labelled, entries))
    for column in zip(*outcomes, strict=True):
        print(table(tuple(tally := Counter(column)), [tuple(tally.values())]), end="\n\n")
    for entry, outcome in zip(entries, outcomes, strict=True):
        if re.search("disagree|becomes", " ".join(outcome)):
            print(f"- {entry['name']}: {', '.join(outcome)}", flush=True)


def _expansion(position: int) -> tuple[str, Verdict]:
    name, plain, expanded = list(expansions())[position]
    try:
        return name, fv.check(plain, expanded, timeout=20)
    except fv.UsageError as error:
        return name, Verdict("unknown", Reason.BAD_BEFORE, str(error))


def _explained(name: str) -> str:
    return next((why for start, why in REFUTATIONS.items() if name.startswith(start)), "NOT EXPLAINED")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soundness", description=__doc__)
    parser.add_argument("--mutants", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first mutant")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1)
    parser.add_argument("--no-expansions", action="store_true")
    parser.add_argument("--no-pairs", action="store_true")
    args = parser.parse_args()
    agreement = {name: evaluator_agrees(test) for name, test in node_tests(()).items()}
    agreeing = Counter(agreement.values())
    print(f"Node tests: {agreeing[True]} agree, and {agreeing[None]} are not modelled.")
    print(*(f"- disagrees: {name}" for name, agrees in agreement.items() if agrees is False), sep="\n")
    print("Programs to mutate:", {form: len(listed) for form, listed in sources(()).items()}, flush=True)
    gc.freeze()  # Otherwise each child's collector walks all the tests, again and again.
    counts, last = Counter[str](), args.first + args.mutants
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("fork")) as pool:
        if not args.no_pairs:
            _on_labelled_pairs(pool)
        for part, faults in pool.map(
            _mutants, (range(at, min(at + _AT_ONCE, last)) for at in range(args.first, last, _AT_ONCE))
        ):
            counts += part
            print(f"{counts.total()} so far: {dict(counts)}", file=sys.stderr, flush=True)
            print(*faults, sep="\n", end="\n" * bool(faults), flush=True)
        print(table(("mutants", *counts), [(counts.total(), *counts.values())]), flush=True)
        verdicts = dict(pool.map(_expansion, range(0 if args.no_expansions else len(list(expansions())))))
    tally = Counter(verdict.verdict for verdict in verdicts.values())
    print("", table(("expansions", *tally), [(tally.total(), *tally.values())]), sep="\n")
    print(
        *(
            f"- {name} ({_explained(name)}): {verdict}"
            for name, verdict in verdicts.items()
            if verdict.failed
        ),
        sep="\n",
    )
    return int(bool(counts["false proof"] + counts["false alarm"] + counts["rungs disagree"]))


if __name__ == "__main__":
    sys.exit(main())
