"""The missing guard: what a failing program has that its neighbours lack, on which the rewrite is not wrong."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from fusionverify.findings.aspects import KINDS, Aspect, aspects, operator_name
from fusionverify.ir.graph import Graph
from fusionverify.ir.steps import Case

_MOST_GUARDS, _MOST_VALUES = 16, 3


def _listed(values: Sequence[str], word: str = "and") -> str:
    with suppress(ValueError):
        values = sorted(values[:_MOST_VALUES], key=float)
    *first, last = values[:_MOST_VALUES]
    return f"{', '.join(first)} {word} {last}" if first else last


class Guard(Struct, frozen=True):
    """The rewrite is `right` for some values of the subject, and `wrong` for others. A whole clause has no values."""

    kind: str
    subject: str
    right: tuple[str, ...] = ()
    wrong: tuple[str, ...] = ()
    is_proved: bool = False

    @property
    def name(self) -> str:
        """What a baseline accepts. One check often covers several nodes, as one for other uses does."""
        if self.kind == "attribute":
            return self.subject.partition(" of ")[0].replace("`", "")
        if self.kind == "operator":
            return "the operator"
        if self.kind == "use":
            return "another use of " + ("a result" if "result" in self.subject else "an operand")
        if self.kind == "source" and "default" in self.wrong[0]:
            return "an input with a default"
        if self.kind == "type":
            return "the types"
        if self.kind in ("value", "source"):
            is_placed = re.search(r"operand|divid|divis", self.subject)
            subject = self.subject if is_placed else self.subject.partition(" of ")[0]
            if self.kind == "value" or self.right == ("omitted",):
                return f"the value of {subject}"
            return f"{subject} is {self.wrong[0]}"
        return self.subject.replace("the rank of", "the shape of")

    def __str__(self) -> str:
        if not self.wrong:
            return self.subject
        if self.kind == "operator":
            right = (
                f": {'proved' if self.is_proved else 'right'} for {_listed(self.right)}" if self.right else ""
            )
            return f"{self.subject} {_listed(self.wrong, 'or')}{right}"
        if not self.right:
            return f"{self.subject} is {_listed(self.wrong, 'or')}"
        how = "proved" if self.is_proved else "right"
        is_short = len(self.right) == 1 and self.kind != "source" and self.right != ("omitted",)
        state = f"not {self.right[0]}" if is_short else self.wrong[0]
        return f"{self.subject} is {state}: {how} for {_listed(self.right)}" + (
            f", wrong for {_listed(self.wrong)}" if is_short or self.wrong[1:] else ""
        )


class Neighbour(NamedTuple):
    """A program that differs from the failing one in one respect, with its verdict."""

    case: Case
    verdict: str


def operators_of(case: Case) -> Counter[str]:
    return Counter(operator_name(node.op) for node in case.nodes) if isinstance(case, Graph) else Counter()


def _replaced(case: Case, plain: Neighbour, others: Sequence[Neighbour]) -> Iterator[Guard]:
    """One operator stands in the place of another."""
    usual = operators_of(plain.case)
    if (operators_of(case) - usual).total() == (usual - operators_of(case)).total() == 1:
        (old,), fine = (
            usual - operators_of(case),
            [each for each in others if each.verdict in ("proved", "tested")],
        )
        right = [old] * (plain.verdict != "declined") + [
            name for each in fine for name in operators_of(each.case) - usual
        ]
        failing = (case, *(each.case for each in others if each.verdict == "wrong"))
        wrong = [name for each in failing for name in operators_of(each) - usual]
        is_proved = all(each.verdict in ("proved", "declined") for each in (plain, *fine))
        yield Guard(
            "operator",
            f"the {old} of its pattern is a",
            tuple(dict.fromkeys(right)),
            tuple(dict.fromkeys(wrong)),
            is_proved,
        )


def _differences(case: Case, plain: Neighbour, others: Sequence[Neighbour]) -> Iterator[Guard]:
    own, usual = aspects(case), set(aspects(plain.case))
    seen = [(set(aspects(each.case)), each.verdict) for each in others]
    right = [
        (found, verdict)
        for found, verdict in ((usual, plain.verdict), *seen)
        if verdict in ("proved", "tested")
    ]
    # An operand that the plain program omits may have no aspect there.
    subjects = {each[:2] for each in usual}
    subjects |= {
        e[:2] for e in own if e.kind == "source" and e.subject.split()[-1] in operators_of(plain.case)
    }
    new = [each for each in own if each not in usual and (not each.value or each[:2] in subjects)]
    reshaped = {each.subject for each in new if each.kind == "shape"}
    new = [e for e in new if not (e.value.endswith(" values") and f"the shape of {e.subject}" in reshaped)]
    # What also holds where the rewrite is right explains less.
    new = [each for each in new if not any(each in found for found, _ in right)] or new
    kind = min((each.kind for each in new), key=KINDS.index, default="")
    # Another operand in the place of the usual one also has another value or shape, which may be all that matters.
    kinds = (kind, "value", "shape") if kind in ("use", "source") else (kind,)
    for aspect in [each for k in kinds for each in new if each.kind == k][
        : 1 if kind in ("structure", "spelling") else _MOST_GUARDS
    ]:

        def values(found: Iterable[Aspect], aspect: Aspect = aspect) -> list[str]:
            return sorted(each.value for each in found if each[:2] == aspect[:2] and each.value)

        shared = set(values(own)) & set(values(usual))
        good = [
            value
            for found, _ in right
            for value in values(found)
            if value not in shared and value != aspect.value
        ]
        failing = (found for found, verdict in seen if verdict == "wrong")
        bad = [*values([aspect]), *(v for found in failing for v in values(found - usual) if v not in good)]
        is_proved = bool(right) and all(verdict == "proved" for _, verdict in right)
        yield Guard(
            aspect.kind, aspect.subject, tuple(dict.fromkeys(good)), tuple(dict.fromkeys(bad)), is_proved
        )


def missing_guards(case: Case, respects: Iterable[Sequence[Neighbour]]) -> tuple[Guard, ...]:
    """Each of the `respects` lists the program without one part of the cause, and then with other variants of it.

    A verdict is `wrong` for any failure. The likeliest guard comes first.
    """
    found = [
        guard
        for plain, *others in respects
        for guard in list(_replaced(case, plain, others)) or _differences(case, plain, others)
    ]
    return tuple(sorted(found, key=lambda guard: ("operator", *KINDS).index(guard.kind)))
