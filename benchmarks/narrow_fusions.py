"""Right fusions in 16-bit types, from our reference passes, through the whole of `check`. None may fail."""

import argparse
import itertools
from collections import Counter
from collections.abc import Iterator

import fusionverify as fv
from benchmarks.cases import default_space, in_order, rewritten
from benchmarks.measure import table
from fusionverify.adapters.targets import resolve_one
from fusionverify.ir.dtypes import is_narrow
from fusionverify.ir.programs import Program, dtypes_in
from fusionverify.judge.effort import Effort
from fusionverify.judge.inquiry import judge

_TYPES = {
    "reference.fuse_linear": ("float16", "bfloat16"),
    "reference.fuse_reduction_epilogue": ("float16",),
}
# Building a loop program takes far longer than judging it, so only some run on TVM, and the others in NumPy.
_ON_THE_BACKEND = 10


def fusions(name: str, seed: int) -> Iterator[tuple[Program, Program]]:
    """Distinct programs of the default generator, each with its float type replaced, and their fused forms."""
    target, seen = resolve_one(name, None), set[Program]()
    space, types = default_space(target), itertools.cycle(_TYPES[name])
    for recipe in in_order(target, seed, 10**7):
        before = space.build(tuple({**dict(recipe), "float-type": next(types)}.items()))
        if before is not None and before not in seen and any(map(is_narrow, dtypes_in(before))):
            seen.add(before)
            if (after := rewritten(target, before)) is not None:
                yield before, after


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.narrow_fusions", description=__doc__)
    parser.add_argument("--fusions", type=int, default=5000, help="in all")
    parser.add_argument("--seed", type=int, default=0)
    chosen = parser.parse_args()
    counts = {name: Counter[str]() for name in _TYPES}
    for name, count in counts.items():
        for number, pair in enumerate(
            itertools.islice(fusions(name, chosen.seed), chosen.fusions // len(_TYPES))
        ):
            verdict = judge(*pair, None, Effort()) if number % _ON_THE_BACKEND else fv.check(*pair)
            count["failed" if verdict.failed else verdict.verdict] += 1
            if not verdict.passed:
                print(f"{name}, number {number}: {verdict}", flush=True)
    kinds = ("proved", "tested", "unknown", "failed")
    print(
        table(("pass", *kinds), [(name, *(count[kind] for kind in kinds)) for name, count in counts.items()])
    )
    return any(count["failed"] for count in counts.values())


if __name__ == "__main__":
    raise SystemExit(main())
