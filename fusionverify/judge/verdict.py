"""What a check concludes."""

from collections.abc import Collection, Iterable
from enum import StrEnum, auto
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from fusionverify.ir.dtypes import Array, Number
from fusionverify.ir.printing import show_element, show_number
from fusionverify.ir.reasons import Reason

Name: TypeAlias = Literal["proved", "tested", "declined", "refuted", "invalid", "crashed", "unknown"]
FAILURES = ("refuted", "invalid", "crashed")


class Difference(Struct, frozen=True):
    """One output element on which the two sides differ. `after` is NaN if that side did not finish."""

    output: str
    position: int
    index: tuple[int, ...]
    dtype: str
    before: Number
    after: Number
    bound: float
    formulas: tuple[str, str] | None = None

    def __str__(self) -> str:
        before, after = (show_number(value, self.dtype) for value in (self.before, self.after))
        rounding = f" (rounding explains at most {self.bound:.2g})" if self.bound else ""
        return f"{show_element(self.output, self.index)} is {before} before and {after} after{rounding}"


class RegionVerdict(Struct, frozen=True):
    """A part of a graph that the rewrite changed. `detail` says how it was proved, or what is in the way."""

    verdict: Name
    nodes: tuple[str, ...]
    detail: str = ""


class Verdict(Struct, frozen=True):
    """The result of comparing two programs. `docs/verdicts.md` says what each field promises."""

    verdict: Name
    reason: Reason | None = None
    detail: str = ""
    scope: Literal["shape", "all-extents"] | None = None
    modulo: str | None = None
    epsilon: float | None = None
    witness: dict[str, Array] | None = None
    difference: Difference | None = None
    results: tuple[Array, Array] | None = None
    replayed: bool = False
    generalised: tuple[str, str] | None = None
    notes: tuple[str, ...] = ()
    backend_fault: str | None = None
    nodes: tuple[str, ...] = ()
    regions: tuple[RegionVerdict, ...] = ()
    sensitivity: float | None = None

    @property
    def failed(self) -> bool:
        return self.verdict in FAILURES

    @property
    def passed(self) -> bool:
        return self.verdict in ("proved", "tested")

    def __bool__(self) -> bool:
        """So that `assert check(a, b)` holds only for a pass. Test an optional verdict with `is None`."""
        return self.passed

    def noting(self, *notes: str) -> "Verdict":
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes)))) if notes else self

    def __str__(self) -> str:
        qualifiers = [
            self.scope or self.reason,
            self.modulo and f"modulo: {self.modulo}, ε = {self.epsilon:.2g}",
        ]
        qualifier = "; ".join(filter(None, qualifiers))
        return (
            self.verdict
            + (f" ({qualifier})" if qualifier else "")
            + (f": {self.detail}" if self.detail else "")
        )


def otherwise(found: Verdict | None, default: Verdict) -> Verdict:
    return default if found is None else found


def exit_code(verdicts: Iterable[str]) -> int:
    seen = set(verdicts)
    return 1 if seen.intersection(FAILURES) else 3 if "unknown" in seen else 0


class Obligation(StrEnum):
    """What a proof must show. docs/architecture.md says when each holds."""

    INTERFACE = auto()
    READ = auto()
    VALUES = auto()
    DEFINED = auto()
    EXACT = auto()
    MEMORY = auto()
    ACCURATE = auto()


class Equal(Struct, frozen=True):
    """A rung's finding that the values are equal. `shows` are the other obligations that its method settles too.

    `epsilon` is the rounding of folded constants that it allows, and `generalised` the pair at all its extents.
    """

    method: str
    shows: frozenset[Obligation]
    epsilon: float = 0.0
    generalised: tuple[str, str] | None = None
    regions: tuple[RegionVerdict, ...] = ()
    is_for_all_sizes: bool = False


def proved(equal: Equal, met: Collection[Obligation]) -> Verdict | None:
    """The one maker of a proof. None unless every obligation is met."""
    if not all(obligation in met for obligation in Obligation):
        return None
    return Verdict(
        "proved",
        detail=equal.method,
        scope="all-extents" if equal.generalised or equal.is_for_all_sizes else "shape",
        modulo="constant-rounding" if equal.epsilon else None,
        epsilon=equal.epsilon or None,
        generalised=equal.generalised,
        regions=equal.regions,
    )


def contradicted(detail: str) -> Verdict:
    """The backend is at odds with our own reading of the programs."""
    return Verdict("unknown", Reason.BACKEND_DISAGREES, f"a bug in the backend or in fusionverify: {detail}")
