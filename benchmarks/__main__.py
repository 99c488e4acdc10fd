"""Measure speed and accuracy beside the alternatives. docs/benchmarks.md has the methods."""

import argparse
import importlib

from benchmarks.measure import table

SECTIONS = ("throughput", "latency", "pairs", "scaling", "model", "pytorch", "checks")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections",
        nargs="*",
        metavar="SECTION",
        help=f"any of {', '.join(SECTIONS)}; the last two need PyTorch",
    )
    chosen = parser.parse_args().sections or SECTIONS[:-2]
    if unknown := set(chosen) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)!r}")
    print(table(("measure", "figure", "target", "met"), ()))
    for section in chosen:
        for row in importlib.import_module(f"benchmarks.{section}").rows():
            met = {None: "", True: "yes", False: "**no**"}[row.met]
            print(f"| {row.measure} | {row.figure} | {row.target} | {met} |", flush=True)


if __name__ == "__main__":
    main()
