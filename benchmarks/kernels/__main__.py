"""`operators` judges Liger's operators as released, and `mutants` the labelled mutants of those that pass."""

import argparse
import json
import multiprocessing
import tempfile
import time
from collections import Counter
from pathlib import Path

import fusionverify as fv
from benchmarks.kernels.liger import AFTER, BEFORE
from benchmarks.kernels.mutants import Mutant, plant


def _judged(case: tuple[str | Mutant, int]) -> tuple[str, str]:
    (what, vary), started = case, time.monotonic()
    name = what.operator if isinstance(what, Mutant) else what
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(what, Mutant):
            plant(what, folder)
        verdict = fv.check(getattr(BEFORE, name), getattr(AFTER, name), vary=vary, timeout=90)
    return verdict.verdict, f"{what} ({time.monotonic() - started:.0f} s): {str(verdict)[:300]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=["operators", "mutants"])
    parser.add_argument("names", nargs="*", default=list(vars(BEFORE)))
    parser.add_argument("--vary", type=int, default=30)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    cases, usual = options.names, Counter[str]()
    if options.section == "mutants":
        labels = map(json.loads, Path(__file__).with_name("mutants.jsonl").read_text().splitlines())
        kept = [each for each in labels if each["operator"] in options.names][:200]
        usual.update(each.pop("assert_close") for each in kept)
        cases = [Mutant(**each) for each in kept]
    tally = Counter[str]()
    with multiprocessing.Pool(options.jobs, maxtasksperchild=1) as pool:
        for verdict, line in pool.imap(_judged, [(each, options.vary) for each in cases]):
            tally[verdict] += 1
            print(line, flush=True)
    print(dict(tally), *[f"assert_close: {dict(usual)}"] * bool(usual))


if __name__ == "__main__":
    main()
