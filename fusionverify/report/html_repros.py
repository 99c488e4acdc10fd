"""Repro scripts share most of their lines, so the page stores each line once."""

from collections.abc import Mapping


def pooled(repros: Mapping[str, str]) -> dict[str, object]:
    """`lines`, and for each script in turn the [start, stop) ranges of them that make it."""
    pool: dict[tuple[str, str], int] = {}
    scripts = [_ranges(text.split("\n"), pool) for text in repros.values()]
    return {"lines": [line for _, line in pool], "scripts": scripts}


def _ranges(lines: list[str], pool: dict[tuple[str, str], int]) -> list[list[int]]:
    ranges: list[list[int]] = []
    # Keyed with its predecessor, a common line such as a blank one does not break a range.
    for pair in zip(["", *lines], lines, strict=False):
        number = pool.setdefault(pair, len(pool))
        if ranges and ranges[-1][1] == number:
            ranges[-1][1] += 1
        else:
            ranges.append([number, number + 1])
    return ranges
