"""The file of known findings. People edit it by hand, so their comments and layout are kept."""

import json
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from fusionverify.findings.bugs import Bug
from fusionverify.findings.finding import Finding
from fusionverify.findings.guards.guard import Guard, stops
from fusionverify.findings.guards.migration import is_meant
from fusionverify.findings.signature import same_signature
from fusionverify.findings.titles import HARMS, crash_of, harm_of
from fusionverify.ir import storage
from fusionverify.ir.errors import UsageError
from fusionverify.ir.steps import Case

_HEADER = "# Known findings. Edit `note` and `link` freely; `fusionverify accept` writes the rest.\n"


class Known(Struct, frozen=True, forbid_unknown_fields=True):
    """Without a program, an entry cannot be replayed, and only excuses its id."""

    id: str
    note: str = ""
    link: str = ""
    verdict: Literal["refuted", "invalid", "crashed"] | None = None
    reason: str | None = None
    signature: float | None = None
    category: str = "other"
    variants: dict[str, str] = {}
    program: str | None = None

    def matches(self, finding: Finding) -> bool:
        """Whether the finding still fails in the way that was accepted. Format 1 gave large programs 0."""
        if finding.is_unstable:
            return True
        alike = self.verdict in (None, finding.verdict) and self.reason in (None, finding.reason)
        return alike and (not self.signature or same_signature(self.signature, finding.signature))


class KnownBug(Struct, frozen=True, forbid_unknown_fields=True, rename={"guilty": "pass"}):
    """Excuses every finding of a target, or of one pass of it, that this guard would stop.

    `checks` are the guard as data, and `errors` the crashes that belong to it. Without either, `guard` says it in words.
    A finding that does more `harm` is not excused.
    """

    target: str
    guard: str
    guilty: str = ""
    note: str = ""
    link: str = ""
    harm: str = HARMS[0]
    checks: tuple[Guard, ...] = ()
    errors: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.harm not in HARMS:
            raise ValueError(f"`harm` must be one of {', '.join(HARMS)}")

    def excuses(self, finding: Finding) -> bool:
        if self.target != finding.target or self.guilty not in ("", *finding.passes):
            return False
        if not (self.checks or self.errors):
            crash = crash_of(finding)
            return crash == self.guard if crash else any(is_meant(self.guard, g) for g in finding.guards)
        is_stopped = any(stops(known, found) for known in self.checks for found in finding.guards)
        is_worse = HARMS.index(_harm_if_undocumented(finding)) < HARMS.index(self.harm)
        return crash_of(finding) in self.errors or (is_stopped and not is_worse)


def entries_for(bug: Bug, findings: Iterable[Finding], note: str, link: str) -> Iterator[KnownBug]:
    """One for each target and pass in which the bug shows."""
    members = [each for each in findings if each.id in bug.findings]
    checks = tuple(Guard(each.property, each.node, each.part, each.right) for each in bug.checks)
    errors = tuple(dict.fromkeys(filter(None, map(crash_of, members))))
    harm = min(map(_harm_if_undocumented, members), key=HARMS.index)
    for target, guilty in dict.fromkeys((each.target, "".join(each.passes[-1:])) for each in members):
        if checks or errors:
            yield KnownBug(target, bug.guard, guilty, note or bug.title, link, harm, checks, errors)


def _harm_if_undocumented(finding: Finding) -> str:
    return harm_of(replace(finding, documented=None, has_repro=None))


class _File(Struct, forbid_unknown_fields=True):
    format: int = storage.FORMAT
    finding: list[dict[str, Any]] = []
    bug: list[dict[str, Any]] = []


class Baseline:
    def __init__(self, path: Path | None = None) -> None:
        self.known: dict[str, Known] = {}
        self.findings: list[Finding] = []
        self._bugs: list[KnownBug] = []
        if path is None:
            return
        data = storage.read_toml(path)
        if data.get("format", storage.FORMAT) != storage.FORMAT:
            raise UsageError(
                f"{path}: has format {data['format']!r}, and this version reads format {storage.FORMAT}"
            )
        for number, table in enumerate(_convert(data, _File, path).finding, 1):
            place = f"{path}: finding {number}" + (f" ({table['id']})" if "id" in table else "")
            self._add(_convert(table, Known, place), place)
        for number, table in enumerate(data.get("bug", ()), 1):
            self._bugs.append(_convert(table, KnownBug, f"{path}: bug {number}"))

    def bug_of(self, finding: Finding) -> KnownBug | None:
        return next((bug for bug in self._bugs if bug.excuses(finding)), None)

    def _add(self, entry: Known, place: str) -> None:
        target, _, cause = entry.id.rpartition("/")
        if not target or not cause:
            raise UsageError(f"{place}: `id` must look like target/cause")
        if self.known.setdefault(entry.id, entry) is not entry:
            raise UsageError(f"{place}: this `id` is listed twice")
        if entry.program is not None:
            self.findings.append(
                Finding(
                    id=entry.id,
                    target=target,
                    verdict=entry.verdict or "refuted",
                    cause=() if cause == "base" else tuple(cause.split("+")),
                    category=entry.category,
                    variants=entry.variants,
                    form="",
                    program=storage.loads(entry.program, Case, f"{place}: `program`"),
                )
            )


def _convert(data: object, kind: Any, place: object) -> Any:
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"{place}: {error}") from None


def updated(
    path: Path,
    accepted: Iterable[Finding],
    dropped: Collection[str],
    note: str,
    link: str,
    bugs: Iterable[KnownBug] = (),
) -> bytes:
    """The file's content with these findings and whole bugs added or brought up to date."""
    import tomlkit

    old = storage.read_bytes(path) if path.exists() else b""
    text = storage.read_text(path) if old else _HEADER
    document = tomlkit.parse(text if text.endswith("\n") else text + "\n")
    document.setdefault("format", storage.FORMAT)
    if not document.get("finding"):
        document["finding"] = tomlkit.aot()
    tables: Any = document["finding"]
    for position in reversed([k for k, table in enumerate(tables) if table["id"] in dropped]):
        del tables[position]
    for finding in accepted:
        if all(table["id"] != finding.id for table in tables):
            tables.append({"id": finding.id, "note": note or finding.documented or "", "link": link})
            tables[-1].trivia.indent = "\n"
        _fill(next(table for table in tables if table["id"] == finding.id), finding)
    for bug in bugs:
        document.setdefault("bug", tomlkit.aot())
        whole: Any = document["bug"]
        fields = msgspec.to_builtins(bug)
        checks = tomlkit.array().multiline(len(bug.checks) > 1)
        for each in fields.pop("checks"):
            checks.append(inline := tomlkit.inline_table())
            inline.update(each)
        whole.append({k: v for k, v in (fields | {"checks": checks}).items() if v or isinstance(v, str)})
        whole[-1].trivia.indent = "\n"
    encoding = json.detect_encoding(old)
    ending = "\r\n" if "\r\n" in old.decode(encoding) else "\n"
    return tomlkit.dumps(document).replace("\n", ending).encode(encoding, "replace")


def _fill(table: Any, finding: Finding) -> None:
    import tomlkit

    variants = tomlkit.inline_table()
    variants.update(finding.variants)
    program = (
        storage.dumps(finding.program, indent=None).strip().replace("'", "\\u0027")
        if finding.program and not finding.is_unstable
        else None
    )
    values = {
        "verdict": finding.verdict,
        "reason": finding.reason,
        "signature": finding.signature,
        "category": finding.category,
        "variants": variants or None,
        "program": program and tomlkit.string(program, literal=True),
    }
    for key, value in values.items():
        if value is not None:
            table[key] = value
        elif key in table:
            del table[key]
