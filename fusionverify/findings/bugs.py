"""From findings to bugs: one for each pass and missing guard, or for each pass and error. It is an estimate."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from fusionverify.findings.finding import Finding
from fusionverify.findings.guards import Guard

HARMS = ("wrong values", "does not load", "crash", "documented")
"""From the worst. The last is what the compiler's manual describes, or what it refuses on purpose."""
ESTIMATE = "Which findings are one bug is an estimate, from the pass and the guard that it lacks."
_REWIRING = re.compile(r":((replaced|followed|preceded)-by|applied)")
_DETAILS = re.compile(r"""'.*?'|".*?"|\(.*?\)|\[.*?\]|\S*[\d_]\S*""")


class Bug(Struct, frozen=True):
    """The first of the `findings` shows it best. `passes` and `guard` are what a baseline accepts it by."""

    title: str
    findings: tuple[str, ...]
    harm: str = HARMS[0]
    target: str = ""
    passes: tuple[str, ...] = ()
    guard: str = ""


def harm_of(finding: Finding) -> str:
    if finding.documented or finding.verdict == "crashed":
        return HARMS[3 if finding.documented else 2]
    return HARMS[finding.reason in ("ill-formed", "does-not-load")]


def error_of(detail: str) -> str:
    """An error's text without the names, numbers and types that differ from one program to the next."""
    return " ".join(_DETAILS.sub("", detail.removeprefix("the rewrite ")).split())[:90]


def _crash(finding: Finding) -> str:
    """The line of source that an error quotes says more than its text."""
    place = re.search(r"\w+\.(?:cc|h|cpp):\d+", finding.detail)
    return f"raised an error at {place[0]}" if place else error_of(finding.detail)


def guard_names(finding: Finding) -> list[str]:
    """Under which it may be filed."""
    return [_crash(finding)] if finding.verdict == "crashed" else [guard.name for guard in finding.guards]


def culprit(finding: Finding) -> str:
    if finding.passes:
        return " and ".join(finding.passes[-2:])
    family, _, name = finding.target.partition(".")
    return name if family.isidentifier() and name.isidentifier() else finding.target


def title(finding: Finding, guard: Guard | None = None) -> str:
    who, guard = culprit(finding), guard or next(iter(finding.guards), None)
    if finding.is_unstable:
        return f"{who} gives results that depend on {'chance' if finding.tries > 1 else 'its earlier calls'}"
    if finding.verdict == "crashed":
        kind = re.match(r"the \w+ (raised \w+|died of \w+)", finding.detail)
        what = {"hang": "hangs", "memory": "runs out of memory"}.get(finding.reason or "", "crashes")
        what = kind[1].replace("raised", "raises").replace("died", "dies") if kind else what
    elif guard:
        return f"{who} fire{'s' * (len(finding.passes) < 2)}{', as documented,' * bool(finding.documented)} although {guard}"
    else:
        what = "gives a program that does not load" if harm_of(finding) == HARMS[1] else "changes the result"
    what = re.sub(r"^(\w+?)(?:(?<=sh)e)?s\b", r"\1", what) if finding.passes[1:] else what
    if guard:
        return f"{who} {what} when {guard}"
    where = " and ".join(
        name.replace("-", " ").replace(":", " ") for name in finding.cause if "fails-" not in name
    )
    return f"{who} {what} " + (f"({where})" if where else "on the plain program")


def _is_rewiring(finding: Finding) -> bool:
    """Such an edit changes several things at once, so it says little of which one matters."""
    edits = [name for name in finding.cause if ":" in name]
    is_unclear = any(_REWIRING.search(name) and finding.variants.get(name) != "omitted" for name in edits)
    return is_unclear or bool(edits and not finding.guards and finding.category not in ("checked", "watched"))


def _subjects(findings: Iterable[Finding]) -> set[str]:
    return {
        guard.subject.removesuffix(" is also used elsewhere") for each in findings for guard in each.guards
    }


def _covered(findings: Sequence[Finding]) -> dict[str, list[Finding]]:
    """By the fewest guards that explain them all, as a greedy cover finds them."""
    groups, left = dict[str, list[Finding]](), [each for each in findings if each.guards]
    leading = {guard.name for each in left for guard in each.guards if guard.kind == each.guards[0].kind}
    while left:
        counts = Counter(
            name for each in left for name in dict.fromkeys(guard_names(each)) if name in leading
        )
        ((best, _),) = counts.most_common(1)
        groups[best] = [each for each in left if best in guard_names(each)]
        left = [each for each in left if best not in guard_names(each)]
    return groups


def _of_one_pass(findings: Sequence[Finding]) -> Iterator[tuple[str, list[Finding]]]:
    crashes, wrong = (
        [each for each in findings if (each.verdict == "crashed") == flag] for flag in (True, False)
    )
    groups, unexplained = _covered([each for each in wrong if not _is_rewiring(each)]), list[Finding]()
    for each in filter(_is_rewiring, wrong):
        # A node more or less may break any guard. Another operand most often breaks one about what is connected.
        is_vague = not each.guards or not any(
            re.search("(replaced|preceded)-by", name) for name in each.cause
        )
        near = (name for name, group in groups.items() if is_vague or _subjects([each]) & _subjects(group))
        home = next((name for name in guard_names(each) if name in groups), None) or next(near, None)
        (groups[home] if home else unexplained).append(each)
    if unexplained:
        groups[next(iter(_covered(unexplained)), "")] = unexplained
    for error in dict.fromkeys(map(_crash, crashes)):
        alike = [each for each in crashes if _crash(each) == error]
        shared = (
            name for name in groups if all(each.guards and each.guards[0].name == name for each in alike)
        )
        groups.setdefault(next(shared, error), []).extend(alike)
    yield from groups.items()
    yield from (("", [each]) for each in wrong if not each.guards and not _is_rewiring(each))


def _bug(name: str, findings: Sequence[Finding]) -> Bug:
    def plainness(finding: Finding) -> tuple[object, ...]:
        is_named = bool(finding.guards) and finding.guards[0].name == name
        clarity = (not is_named, _is_rewiring(finding), not finding.end_to_end, finding.difference is None)
        return HARMS.index(harm_of(finding)), *clarity, len(finding.cause), len(finding.before), finding.id

    first, *others = sorted(findings, key=plainness)
    guard = next((each for each in first.guards if each.name == name), None)
    ids = (first.id, *sorted(each.id for each in others))
    return Bug(title(first, guard), ids, harm_of(first), first.target, first.passes, name)


def grouped(findings: Iterable[Finding]) -> list[Bug]:
    """The most harmful first. Tools of one compiler may share a pass, and then its bugs."""
    by_pass: dict[object, list[Finding]] = {}
    for each in sorted(findings, key=lambda finding: finding.id):
        owner = (each.target.partition(".")[0], each.passes[-1]) if each.passes else each.target
        by_pass.setdefault((owner, each.documented), []).append(each)
    bugs = (_bug(name, group) for own in by_pass.values() for name, group in _of_one_pass(own))
    return sorted(bugs, key=lambda bug: (HARMS.index(bug.harm), bug.target, -len(bug.findings), bug.findings))
