"""Plant faults in right fusions, and count those that we and `assert_close` catch. It needs PyTorch."""

import argparse
import itertools
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import fusionverify as fv
from benchmarks.measure import table
from benchmarks.precision.programs import FUSIONS, Fusion, Planter

SIZES = {"small": {"r": 4, "d": 8, "h": 1, "e": 4}, "real": {"r": 128, "d": 1024, "h": 4, "e": 64}}
TYPES = ("float32", "float16", "bfloat16")


def _wrong_last_tile(y: Any) -> Any:
    """The last columns repeat the ones before them."""
    tile = min(y.shape[-1] // 4 or 1, 16)
    return torch.cat([y[..., :-tile], y[..., -2 * tile : -tile]], -1)


ON_RESULTS: dict[str, Callable[[Any], Any]] = {
    "zeros": torch.zeros_like,
    "sign": torch.neg,
    "scale": lambda y: y * 1.05,
    "last tile": _wrong_last_tile,
}


def inputs_of(fusion: Fusion, size: str, dtype: str) -> tuple[Any, ...]:
    random, sizes = torch.Generator().manual_seed(0), SIZES[size]

    def drawn(word: str) -> Any:
        shape = [1] * ("h" in word) + [sizes[letter] for letter in word.replace("w", "dd")]
        scale = shape[0] ** -0.5 if word in ("w", "rr") else 1
        return (scale * torch.randn(shape, generator=random)).to(getattr(torch, dtype))

    return tuple(map(drawn, fusion.shapes.split()))


def planted(fusion: Fusion, fault: str) -> Callable[..., Any]:
    fused, spoil = partial(fusion.fused, Planter(fault)), ON_RESULTS.get(fault, lambda y: y)
    return lambda *inputs: spoil(fused(*inputs))


def faults_of(fusion: Fusion) -> list[str]:
    fusion.fused(planter := Planter(), *inputs_of(fusion, "small", "float32"))
    return [*ON_RESULTS, *sorted(planter.offered)]


def _is_close(actual: Any, expected: Any) -> bool:
    try:
        torch.testing.assert_close(actual, expected)
    except AssertionError:
        return False
    return True


def _row(size: str, dtype: str, names: list[str]) -> tuple[object, ...]:
    counts: Counter[str] = Counter()
    for name in names:
        fusion = FUSIONS[name]
        inputs = inputs_of(fusion, size, dtype)
        for fault in ("", *faults_of(fusion)):
            after = planted(fusion, fault)
            verdict = fv.check((fusion.reference, inputs), (after, inputs))
            is_close = _is_close(after(*inputs), fusion.reference(*inputs))
            if fault:
                counts.update(faults=1, refuted=verdict.failed, caught=not is_close)
            else:
                counts.update(right=1, passed=verdict.passed, close=is_close)
            if not (verdict.failed if fault else verdict.passed):
                print(f"{name}, {size}, {dtype}, {fault or 'right'}: {verdict}", flush=True)
    return (
        size,
        dtype,
        *(counts[key] for key in ("faults", "refuted", "caught", "right", "passed", "close")),
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.precision", description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--types", nargs="+", choices=TYPES, default=TYPES)
    chosen = parser.parse_args()
    torch.set_num_threads(1)
    rows = [_row(*each, list(FUSIONS)) for each in itertools.product(chosen.sizes, chosen.types)]
    header = (
        "size",
        "type",
        "faults",
        "we refute",
        "`assert_close` catches",
        "right",
        "we pass",
        "it passes",
    )
    print(table(header, rows))


if __name__ == "__main__":
    main()
