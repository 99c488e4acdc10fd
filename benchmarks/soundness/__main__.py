"""Look for false proofs and false alarms. docs/benchmarks.md has the method."""

import argparse
import gc
import multiprocessing
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import fusionverify as fv
from benchmarks.measure import table
from benchmarks.soundness.mutants import Held, hold, sources
from benchmarks.soundness.standard import REFUTATIONS, evaluator_agrees, expansions, node_tests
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
            faults += [f"- mutant {number} of {held.source}: {held.fault}: {held.verdict}"] * (
                held.fault not in ("", "not runnable", "rounding")
            )
    return counts, faults


def _expansion(position: int) -> tuple[str, Verdict]:
    name, plain, expanded = list(expansions())[position]
    try:
        return name, fv.check(plain, expanded, timeout=20)
    except fv.UsageError as error:
        return name, Verdict("unknown", "bad-before", str(error))


def _explained(name: str) -> str:
    return next((why for start, why in REFUTATIONS.items() if name.startswith(start)), "NOT EXPLAINED")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soundness", description=__doc__)
    parser.add_argument("--mutants", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first mutant")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1)
    parser.add_argument("--no-expansions", action="store_true")
    args = parser.parse_args()
    agreement = {name: evaluator_agrees(test) for name, test in node_tests(()).items()}
    agreeing = Counter(agreement.values())
    print(f"Node tests: {agreeing[True]} agree, and {agreeing[None]} are not modelled.")
    print(*(f"- disagrees: {name}" for name, agrees in agreement.items() if agrees is False), sep="\n")
    print("Programs to mutate:", {form: len(listed) for form, listed in sources(()).items()}, flush=True)
    gc.freeze()  # Otherwise each child's collector walks all the tests, again and again.
    counts, last = Counter[str](), args.first + args.mutants
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("fork")) as pool:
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
    return int(bool(counts["false proof"] + counts["false alarm"]))


if __name__ == "__main__":
    sys.exit(main())
