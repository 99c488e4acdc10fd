"""What a finding is called, and how much harm it does."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from fusionverify.findings.finding import Finding
from fusionverify.findings.guards.guard import Guard
from fusionverify.findings.guards.wording import clause, evidence_for, is_contrived, listed
from fusionverify.ir.steps import Scheduled

HARMS = ("wrong values", "does not load", "crash", "documented", "no repro")
"""From the worst. `documented` is what the compiler's manual describes, or what it refuses on purpose."""
REACHES = ("", "opt-in", "contrived")
"""Why wrong values may reach few users."""
LONGEST_TITLE = 100
_REWIRING = re.compile(r":((replaced|followed|preceded)-by|applied|twice-on)")
_DETAILS = re.compile(r"""'.*?'|".*?"|\(.*?\)|\[.*?\]|\S*[\d_]\S*""")
_EFFECTS = {
    "interface": "changes the interface",
    "out-of-bounds": "reads out of bounds",
    "unwritten": "reads unwritten memory",
    "race": "has a race",
    "regions": "declares wrong regions",
    "undefined": "gives no finite result",
    "precision": "loses precision",
    "stability": "overflows or cancels",
    "ill-formed": "gives an invalid program",
    "does-not-load": "gives an invalid program",
    "hang": "hangs",
    "memory": "runs out of memory",
}


def harm_of(finding: Finding) -> str:
    if finding.documented or finding.has_repro is False:
        return HARMS[3 if finding.documented else 4]
    return HARMS[2 if finding.verdict == "crashed" else finding.reason in ("ill-formed", "does-not-load")]


def is_rewiring(finding: Finding) -> bool:
    """Such an edit changes several things at once, so it says little of which one matters."""
    edits = [name for name in finding.cause if ":" in name]
    is_unclear = any(_REWIRING.search(name) and finding.variants.get(name) != "omitted" for name in edits)
    return is_unclear or bool(edits and not finding.guards and finding.category not in ("checked", "watched"))


def reach_of(finding: Finding) -> str:
    if harm_of(finding) != HARMS[0]:
        return ""
    named = _named(finding, None) or finding.guards[:1]
    is_hidden = any(note.startswith("it does not show through") for note in finding.notes)
    is_rewired = is_rewiring(finding) and not any("twice-on" in name for name in finding.cause)
    is_unlikely = is_hidden or is_rewired or len(named) > 1 or any(map(is_contrived, named))
    return REACHES[2 if is_unlikely else finding.is_opt_in]


def class_of(harm: str, reach: str) -> str:
    return f"{harm}, {reach}" if reach else harm


def error_of(detail: str) -> str:
    """An error's text without the names, numbers and types that differ from one program to the next."""
    return " ".join(_DETAILS.sub("", detail.removeprefix("the rewrite ")).split())[:90]


def crash_of(finding: Finding) -> str:
    """The line of source that an error quotes says more than its text. Empty for any other failure."""
    place = re.search(r"\w+\.(?:cc|h|cpp):\d+", finding.detail)
    text = f"raised an error at {place[0]}" if place else error_of(finding.detail)
    return text if finding.verdict == "crashed" else ""


def culprit(finding: Finding) -> str:
    if finding.passes:
        return finding.passes[-1].removesuffix(" (opt-in)")
    if finding.after_source and not finding.rewrite:
        return re.sub(r"^.*[/\\]", "", finding.after_source)
    family, _, name = finding.target.partition(".")
    is_built_in = family.isidentifier() and name.isidentifier()
    if is_built_in and isinstance(finding.program, Scheduled):
        return finding.program.steps[-1].name
    return name if is_built_in else re.sub(r"^.*[/\\](?=[^/\\]*\.py:)", "", finding.target)


def _named(finding: Finding, preferred: Guard | None) -> Sequence[Guard]:
    """One guard for each part of the cause that a right neighbour lacks. None, unless together they separate."""
    guards = sorted(finding.guards, key=lambda guard: guard != preferred)
    telling = {each.respect for each in guards if each.right} or {each.respect for each in guards}
    firsts = [next((g for g in guards if g.respect == at and g.separates), None) for at in sorted(telling)]
    return list({clause(each): each for each in firsts if each}.values()) if all(firsts) else []


def condition_of(finding: Finding) -> str:
    """Empty unless guards separate the neighbours."""
    return " and ".join(map(clause, _named(finding, None)))


def _effect(finding: Finding) -> str:
    if kind := re.match(r"the \w+ (raised \w+|died of \w+)", finding.detail):
        return kind[1].replace("raised", "raises").replace("died", "dies")
    if finding.reason == "interface" and " changes from " in finding.detail:
        old, new = (
            each.partition("[")[0] for each in finding.detail.split(" changes from ")[1].split(" to ")[:2]
        )
        return f"gives a wrong {'shape' if old == new else 'type'}"
    if finding.reason == "interface" and "memory" in finding.detail:
        return "changes which tensors share memory"
    otherwise = "crashes" if finding.verdict == "crashed" else "gives wrong values"
    return _EFFECTS.get(finding.reason or "", otherwise)


def _titles(finding: Finding, guards: Sequence[Guard]) -> Iterator[str]:
    """The fullest first."""
    who, effect = culprit(finding), _effect(finding)
    if finding.is_unstable:
        yield f"{who} gives results that depend on {'chance' if finding.tries > 1 else 'its earlier calls'}"
    brief = "crashes" if finding.verdict == "crashed" else "is wrong"
    for what, is_brief in ((effect, False), (brief, False), (effect, True), (brief, True)) if guards else ():
        yield f"{who} {what} when {' and '.join(clause(each, is_brief) for each in guards)}"
    if finding.verdict == "invalid" and finding.reason in ("interface", "out-of-bounds"):
        yield f"{who} {effect}: {finding.detail}"
    if finding.removes and finding.adds:
        yield f"{who} turns {listed(finding.removes)} into {listed(finding.adds)}, and {effect}"
    if finding.removes:
        yield f"{who} removes {listed(finding.removes)}, and {effect}"
    if finding.verdict == "crashed":
        # Each layer of a tool puts its own words before the message of the layer below.
        clauses = re.sub(r" \(in \S+, \S+\)$", "", finding.detail).split(": ")[1:]
        tails = [": ".join(clauses[k:]).strip() for k in range(len(clauses))]
        tails = [each for each in tails if len(each.split()) > 2] or tails[:1]
        yield from (f"{who} {effect}: {each}" for each in tails)
        yield from (
            textwrap.shorten(f"{who} {effect}: {each}", LONGEST_TITLE, placeholder="…") for each in tails[-1:]
        )
    yield f"{who} {effect}"


def heading(finding: Finding, preferred: Guard | None = None) -> tuple[str, str]:
    """The title, and the evidence for the guard that it names."""
    guards = _named(finding, preferred)
    options = list(_titles(finding, guards))
    title = next(
        (each for each in options if len(each) <= LONGEST_TITLE), f"…{options[-1][1 - LONGEST_TITLE :]}"
    )
    evidence = "; ".join(filter(None, map(evidence_for, guards)))
    if guards and " when " not in title:
        return title, f"when {' and '.join(map(clause, guards))}" + f": {evidence}" * bool(evidence)
    if not guards and (firsts := {each.respect: clause(each) for each in reversed(finding.guards)}):
        return (
            title,
            f"when {' and '.join(dict.fromkeys(firsts.values()))}, though not only or not always then",
        )
    return title, evidence
