"""Does the fuzzer find every planted bug, and nothing in correct rewrites? How does `np.allclose` do?"""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial

from benchmarks.allclose import TOLERANCES
from benchmarks.cases import planned
from benchmarks.measure import table
from benchmarks.planted import BUGS
from benchmarks.scores import MOST_CASES, Score, score_bug, score_correct
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.target import Target
from fusionverify.adapters.targets import resolve
from fusionverify.judge.verdict import FAILURES

CORRECT = ("reference.fuse_reduction_epilogue", "reference.fuse_linear")
_BATCHES_AT_ONCE = 40
_METHOD = f"""\
- Cases come from the default generators in the order of `fuzz`: the sweep, then draws. Each goes through the
  fuzzer's own rewriting, judging, shrinking and replay. A bug is missed after {MOST_CASES} cases without a finding.
- `np.allclose` has rtol = atol and `equal_nan=True`. Both sides run in machine arithmetic on one standard-normal
  input (rounded for integer types), and all outputs are compared in float64. An unwritten value is NaN, or 0 in
  an integer type. A result that goes out of bounds, is ill-formed or changes shape counts as caught by
  `np.allclose`, though a native run might pass.
- *Wrong pairs* are those that the judge calls refuted or invalid among the base, every variant alone, and any
  further cases up to the first finding. A *miss* is a wrong pair that passes `np.allclose`.
- A *false alarm* is a case that a correct rewrite did not decline and that fails `np.allclose`."""


def _total(scores: Iterable[Score]) -> Score:
    total = Score()
    for score in scores:
        total.add(score)
    return total


def _misses(score: Score) -> list[int]:
    return [score.compared, *(score.compared - score.alarms[tolerance] for tolerance in TOLERANCES)]


def _bug_row(name: str, score: Score) -> list[object]:
    if (finding := next(iter(score.findings.values()), None)) is None:
        return [name, "**no**", score.cases, "", "", *_misses(score)]
    verdict = finding.verdict + (f" ({finding.reason})" if finding.reason else "")
    return [name, "yes", score.cases, verdict, "+".join(finding.cause) or "base", *_misses(score)]


def _bug_table(scores: Mapping[str, Score]) -> str:
    header = ["planted bug", "found", "cases", "verdict", "cause", "wrong pairs"]
    found = sum(bool(score.findings) for score in scores.values())
    most = max(score.cases for score in scores.values())
    last = [
        "**all**",
        f"{found} of {len(scores)}",
        f"at most {most}",
        "",
        "",
        *_misses(_total(scores.values())),
    ]
    rows = [*(_bug_row(name, score) for name, score in scores.items()), last]
    return table([*header, *(f"misses at {tolerance:.0e}" for tolerance in TOLERANCES)], rows)


def _correct_table(scores: Mapping[str, Score]) -> str:
    verdicts = ("proved", "tested", "declined", "unknown")
    header = ["correct rewrite", "cases", "distinct", *verdicts, "findings"]
    rows = [
        [name, s.cases, len(s.distinct), *(s.verdicts[v] for v in verdicts), len(s.findings)]
        + [s.alarms[tolerance] for tolerance in TOLERANCES]
        for name, s in scores.items()
    ]
    return table([*header, *(f"false alarms at {tolerance:.0e}" for tolerance in TOLERANCES)], rows)


def _problems(scores: Mapping[str, Score]) -> Iterable[str]:
    for name, score in scores.items():
        yield from (f"- {f.id} {f.variants}: {f.verdict}: {f.detail}" for f in score.findings.values())
        yield from (
            f"- {name}: unknown, {count} times: {why}" for why, count in score.undecided.most_common(10)
        )


def _score_named_bug(name: str, seed: int) -> Score:
    return score_bug(BUGS[name], seed)


def _score_in_parts(pool: Executor, target: Target, seed: int, cases: int) -> Score:
    batches = list(planned(target, seed, cases))
    parts = [batches[at : at + _BATCHES_AT_ONCE] for at in range(0, len(batches), _BATCHES_AT_ONCE)]
    return _total(pool.map(partial(score_correct, target, seed), parts))


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.judge", description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000, help="cases of the correct rewrites, in all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1)
    args = parser.parse_args()
    if args.cases < len(CORRECT) or args.jobs < 1:
        parser.error(f"--cases must be at least {len(CORRECT)} and --jobs at least 1")
    return args


def main() -> int:
    args = _arguments()
    # Imported before the fork, so that the worker of each replay need not import TVM again.
    compiler("tir")
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("fork")) as pool:
        bugs = dict(zip(BUGS, pool.map(partial(_score_named_bug, seed=args.seed), BUGS), strict=True))
        print(_bug_table(bugs), end="\n\n", flush=True)
        correct = {
            target.name: _score_in_parts(pool, target, args.seed, (args.cases + at) // len(CORRECT))
            for at, target in enumerate(resolve(CORRECT))
        }
    print(_correct_table(correct), "", *_problems(correct), _METHOD, sep="\n")
    missed = not all(score.findings for score in bugs.values())
    return int(missed or any(score.verdicts[name] for score in correct.values() for name in FAILURES))


if __name__ == "__main__":
    sys.exit(main())
