"""A finding: one cause of failure of one target, with its smallest case."""

import hashlib
import math
import platform
import re
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from typing import Any, NamedTuple

from msgspec import Struct

from fusionverify.adapters.registry import adapters, translator
from fusionverify.adapters.subject import LiftFailure, Subject
from fusionverify.adapters.target import Target, location_of
from fusionverify.findings.guards.guard import Guard
from fusionverify.findings.signature import signature
from fusionverify.ir.dtypes import Array, widest
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program
from fusionverify.ir.steps import Case, Scheduled
from fusionverify.judge.verdict import Difference, Name
from fusionverify.trial.outcome import Outcome

_LARGEST_SHOWN, LARGEST_EMBEDDED = 4096, 2**20
RECORD = "finding.json"
BY_HISTORY, BY_CHANCE = "earlier-calls", "not-deterministic"


class StoredTensor(Struct, frozen=True):
    """`values` is flat, and None for a tensor too large to show."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    values: list[int | float] | None

    def __post_init__(self) -> None:
        if min(self.shape, default=0) < 0 or (
            self.values is not None and len(self.values) != math.prod(self.shape)
        ):
            raise ValueError(f"the values of {self.name} do not fit its shape")

    @staticmethod
    def of(name: str, array: Array) -> "StoredTensor":
        values = widest(array).ravel().tolist() if array.size <= _LARGEST_SHOWN else None
        return StoredTensor(name, array.dtype.name, array.shape, values)


class Finding(Struct, frozen=True, kw_only=True):
    """The content of finding.json. With `passes` switched off, the failure goes away.

    `program` is None if it is large or could not be lifted. It is then in the folder's before.* alone.
    `earlier` are the programs that the rewrite must have been called on for it to fail.
    With `end_to_end`, it also shows through the entry point that the compiler's users call.
    `guards` are the checks that the rewrite may lack, the likeliest first. It `removes` and `adds` these operators.
    `has_repro` is false if the repro ran and did not show the fault.
    """

    id: str
    target: str
    verdict: Name
    reason: str | None = None
    detail: str = ""
    cause: tuple[str, ...] = ()
    category: str = "other"
    variants: dict[str, str] = {}
    documented: str | None = None
    passes: tuple[str, ...] = ()
    form: str
    rewrite: str | None = None
    fusion: str | None = None
    difference: Difference | None = None
    signature: float | None = None
    replayed: bool = False
    before_source: str | None = None
    after_source: str | None = None
    notes: tuple[str, ...] = ()
    before: str = ""
    after: str | None = None
    witness: tuple[StoredTensor, ...] = ()
    results: tuple[StoredTensor, ...] = ()
    program: Case | None = None
    versions: dict[str, str] = {}
    earlier: tuple[Case, ...] = ()
    end_to_end: bool = False
    guards: tuple[Guard, ...] = ()
    removes: tuple[str, ...] = ()
    adds: tuple[str, ...] = ()
    is_opt_in: bool = False
    has_repro: bool | None = None

    @property
    def is_unstable(self) -> bool:
        return self.cause in ((BY_HISTORY,), (BY_CHANCE,))

    @property
    def tries(self) -> int:
        """How many calls it may take to see the failure again."""
        return 200 if self.cause == (BY_CHANCE,) else 1


class Evidence(NamedTuple):
    """A finding with what else goes into its folder. `version` is that of its repro, once that has been run."""

    finding: Finding
    before: Subject | None
    after: Subject | None
    witness: dict[str, Array] | None
    version: int | None = None


def finding_id(target: str, cause: Sequence[str]) -> str:
    return f"{target}/{'+'.join(cause) or 'base'}"


def folder_name(identity: str) -> str:
    """A name that is safe on any file system, and that no other id has."""
    target, _, cause = identity.rpartition("/")
    if (
        re.fullmatch(r"\w[\w.]*", target, re.ASCII)
        and re.fullmatch(r"[\w+-]+", cause, re.ASCII)
        and len(identity) < 150
    ):
        return f"{target}--{cause}"
    readable = re.sub(r"[^\w.+-]+", "_", f"{target[-60:]}--{cause[:60]}", flags=re.ASCII).lstrip("._-")
    return f"{readable}-{hashlib.sha256(identity.encode(errors='replace')).hexdigest()[:8]}"


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "platform": f"{platform.system()} {platform.machine()}"}
    for name in (name for adapter in adapters() for name in adapter.distributions):
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return found


def evidence(
    target: Target,
    case: Any,
    outcome: Outcome,
    variants: dict[str, Any],
    category: str,
    passes: tuple[str, ...] = (),
) -> Evidence:
    verdict, before, after, step = outcome
    program = case if isinstance(case, Program) else before.program if before else case
    if before and program is not case and translator(before.form).lifts_back:
        program = None
    if step and isinstance(program, Loops):
        program = Scheduled(program, (step,))
    finding = Finding(
        id=finding_id(target.name, list(variants)),
        target=target.name,
        verdict=verdict.verdict,
        reason=verdict.reason and str(verdict.reason),
        detail=verdict.detail,
        cause=tuple(variants),
        category=category,
        variants={name: str(value) for name, value in variants.items() if value is not True},
        documented=next((target.documented[name] for name in variants if name in target.documented), None),
        passes=passes,
        form=target.form,
        rewrite=location_of(target.rewrite),
        fusion=location_of(target.fusion),
        difference=verdict.difference,
        signature=signature(after.program) if after and not isinstance(after.program, LiftFailure) else None,
        replayed=verdict.replayed,
        notes=verdict.notes,
        before=before.text if before else str(case),
        after=after.text if after else None,
        witness=tuple(StoredTensor.of(*item) for item in (verdict.witness or {}).items()),
        results=tuple(
            StoredTensor.of(*item) for item in zip(("before", "after"), verdict.results or (), strict=False)
        ),
        program=None
        if isinstance(program, LiftFailure) or (before and len(before.frozen) > LARGEST_EMBEDDED)
        else program,
        versions=versions(),
        is_opt_in=target.is_opt_in or any(name.endswith("(opt-in)") for name in passes),
    )
    return Evidence(finding, before, after, verdict.witness)
