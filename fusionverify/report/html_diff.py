"""A diff of two programs by lines, with the changed words of similar lines marked."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal["same", "removed", "added"]
_WORD = re.compile(r"\w+|\s+|.")
_SIMILAR = 0.5
# Matching words takes quadratic time.
_LONGEST_MATCHED = 600


class Line(NamedTuple):
    """`pieces` are (text, whether it changed)."""

    kind: Kind
    pieces: list[tuple[str, bool]]


def diff(before: str, after: str | None) -> Iterator[Line]:
    old, new = before.split("\n"), (before if after is None else after).split("\n")
    for tag, i, i_end, j, j_end in SequenceMatcher(None, old, new).get_opcodes():
        if tag == "equal":
            yield from (Line("same", [(line, False)]) for line in old[i:i_end])
        else:
            yield from _side("removed", old[i:i_end], new[j:j_end])
            yield from _side("added", new[j:j_end], old[i:i_end])


def _side(kind: Kind, lines: Sequence[str], others: Sequence[str]) -> Iterator[Line]:
    for number, line in enumerate(lines):
        yield Line(kind, _pieces(line, others[number]) if number < len(others) else [(line, False)])


def _pieces(line: str, other: str) -> list[tuple[str, bool]]:
    words = _WORD.findall(line)
    matcher = SequenceMatcher(None, words, _WORD.findall(other), autojunk=False)
    if max(len(line), len(other)) > _LONGEST_MATCHED or matcher.ratio() < _SIMILAR:
        return [(line, False)]
    return [("".join(words[i:end]), tag != "equal") for tag, i, end, _, _ in matcher.get_opcodes() if end > i]
