"""From findings to bugs: findings are one bug if one guard, added to the pass, would stop them all."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from fusionverify.findings.finding import Finding
from fusionverify.findings.guards.guard import Guard, kind_of, topic_of
from fusionverify.findings.guards.wording import clause
from fusionverify.findings.titles import (
    HARMS,
    REACHES,
    class_of,
    crash_of,
    harm_of,
    heading,
    is_rewiring,
    reach_of,
)

ESTIMATE = "Which findings are one bug is an estimate, from the pass and the guard that it lacks."
_IGNORED_ATTRIBUTES, _SIZES = 3, ("shape", "unit-axis")
Topic: TypeAlias = tuple[str, ...]


class Bug(Struct, frozen=True):
    """The first of the `findings` shows it best. `checks` are the guard as data, and `guard` is that in words.

    `evidence` says on which neighbours the rewrite is right and wrong.
    """

    title: str
    findings: tuple[str, ...]
    harm: str = HARMS[0]
    target: str = ""
    passes: tuple[str, ...] = ()
    guard: str = ""
    evidence: str = ""
    reach: str = ""
    checks: tuple[Guard, ...] = ()

    @property
    def grade(self) -> str:
        return class_of(self.harm, self.reach)


class _Group(NamedTuple):
    topic: Topic
    findings: list[Finding]


def _topics(finding: Finding) -> list[Topic]:
    return list(dict.fromkeys(map(topic_of, finding.guards)))


def _leading(finding: Finding) -> list[Topic]:
    """For each part of the cause, those of the kind that explains it best."""
    kinds = {each.respect: kind_of(each) for each in reversed(finding.guards)}
    return list(dict.fromkeys(topic_of(g) for g in finding.guards if kind_of(g) == kinds[g.respect]))


def _covered(findings: Sequence[Finding]) -> list[_Group]:
    """By the fewest guards that stop them all, as a greedy cover finds them."""
    groups, left = list[_Group](), [each for each in findings if each.guards]
    leading = {topic for each in left for topic in _leading(each)}
    while left:
        counts = Counter(topic for each in left for topic in _topics(each) if topic in leading)
        ((best, _),) = counts.most_common(1)
        groups.append(_Group(best, [each for each in left if best in _topics(each)]))
        left = [each for each in left if best not in _topics(each)]
    return groups


def _is_vague(finding: Finding) -> bool:
    """A node more or less may break any guard. Another operand most often breaks one about what is connected."""
    given = {name.rpartition(":")[2]: finding.variants.get(name) for name in finding.cause}
    is_rewired = any(given.get(edit) not in (None, "a constant") for edit in ("replaced-by", "preceded-by"))
    return not (finding.guards and (is_rewired or given.get("twice-on") == "the same weights"))


def _of_one_pass(findings: Sequence[Finding]) -> list[_Group]:
    plain = [each for each in findings if not is_rewiring(each)]
    settings = [each for each in plain if each.guards and kind_of(each.guards[0]) in ("attribute", "value")]
    # A size as such matters only beside a setting, such as a kernel's shape, and one guard compares the two.
    sized = [each for each in plain if settings and each.guards and each.guards[0].property in _SIZES]
    plain = [each for each in plain if each not in sized]
    groups = _covered(plain) + [_Group((), [each]) for each in plain if not each.guards]
    for each in sized:
        places = {guard.node for guard in each.guards}
        stopping = (g for g in groups if g.topic in _topics(each))
        near = (g for g in groups if any(x in settings and x.guards[0].node in places for x in g.findings))
        if home := next(stopping, None) or next(near, None):
            home.findings.append(each)
        else:
            groups += _covered([each])
    topics = [{topic for each in group.findings for topic in _topics(each)} for group in groups]
    rewired: dict[str, list[Finding]] = {}
    for each in sorted(filter(is_rewiring, findings), key=_is_vague):
        error, own = crash_of(each), _topics(each)
        homes = [group.findings for group in groups if group.topic in own]
        homes += (
            group.findings for group, seen in zip(groups, topics, strict=True) if seen.intersection(own)
        )
        others = (*rewired.values(), *(group.findings for group in groups)) if _is_vague(each) else ()
        homes += (members for members in others if error in map(crash_of, members))
        (homes[0] if homes else rewired.setdefault(error, [])).append(each)
    return groups + [_Group(next((g.topic for g in _covered(own)), ()), own) for own in rewired.values()]


def _words(name: str) -> list[str]:
    return re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", re.sub(r"\d+d?|\(opt-in\)", " ", name))


def _are_siblings(a: str, b: str) -> bool:
    """Passes whose names differ in a number or in one word, as those do that one piece of code makes."""
    one, other = _words(a), _words(b)
    differing = sum(x != y for x, y in zip(one, other, strict=False))
    return len(one) == len(other) and differing <= (len(one) > 1)


def _property(group: _Group) -> str:
    return next(g.property for each in group.findings for g in each.guards if topic_of(g) == group.topic)


def _with_attributes_joined(groups: list[_Group]) -> list[_Group]:
    """A pass that is wrong for three attributes of one node does not look at its attributes."""
    nodes = [g.topic[1] if g.topic[:1] == ("value",) and _property(g) == "attribute" else "" for g in groups]
    joined: dict[object, _Group] = {}
    for at, (node, group) in enumerate(zip(nodes, groups, strict=True)):
        key = node if node and nodes.count(node) >= _IGNORED_ATTRIBUTES else at
        joined.setdefault(key, _Group(group.topic, [])).findings.extend(group.findings)
    return list(joined.values())


def _are_one(a: _Group, b: _Group) -> bool:
    """Whether two groups show one fault: by one error, or by one guard that sibling passes lack."""
    x, y = a.findings[0], b.findings[0]
    is_own = _owner(x) == _owner(y)
    errors = [{crash_of(each) for each in group.findings} for group in (a, b)]
    if is_own and any(mine <= theirs and "" not in mine for mine, theirs in (errors, errors[::-1])):
        return True
    if is_own and a.topic[:1] == b.topic[:1] == ("shape",) and a.topic[1] == b.topic[1]:
        return _property(a) == _property(b)  # One check of a node's shapes looks at all its operands.
    if is_own and a.topic[:1] == b.topic[:1] == ("value",) and _property(a) == _property(b) == "source":
        return a.topic[2][1:] == b.topic[2][1:]  # The same optional operand, of two nodes.
    if is_own or not (x.passes and y.passes and a.topic and b.topic) or _owner(x)[0] != _owner(y)[0]:
        return False
    if a.topic == b.topic == ("default",):  # A tool has one way to tell what is constant.
        return x.target.partition("_")[0] == y.target.partition("_")[0]
    is_same_check = (a.topic[0], *a.topic[2:]) == (b.topic[0], *b.topic[2:])
    return is_same_check and x.target == y.target and _are_siblings(x.passes[-1], y.passes[-1])


def _owner(finding: Finding) -> tuple[str, str]:
    """Tools of one compiler may share a pass, and then its bugs."""
    if finding.passes:
        return finding.target.partition(".")[0], finding.passes[-1]
    return finding.target.removesuffix("_opt_in"), ""


def _joined(groups: Iterable[_Group]) -> Iterator[_Group]:
    kept: list[list[_Group]] = []
    for group in groups:
        home = next((each for each in kept if any(_are_one(other, group) for other in each)), None)
        home.append(group) if home else kept.append([group])
    for each in kept:
        yield _Group(each[0].topic, [finding for group in each for finding in group.findings])


def _harmfulness(harm: str, reach: str) -> tuple[int, int]:
    return HARMS.index(harm), REACHES.index(reach)


def _bug(topic: Topic, findings: Sequence[Finding]) -> Bug:
    def own(finding: Finding) -> Guard | None:
        alike = [each for each in finding.guards if topic_of(each) == topic]
        return next((each for each in alike if each.separates), next(iter(alike), None))

    def plainness(finding: Finding) -> tuple[object, ...]:
        guard, (title, evidence) = own(finding), heading(finding, own(finding))
        is_named = guard is not None and topic in _leading(finding) and " when " in title
        clarity = (
            not is_named,
            is_rewiring(finding),
            len(finding.cause),
            not evidence,
            not finding.end_to_end,
        )
        harm = _harmfulness(harm_of(finding), reach_of(finding))
        return *harm, finding.is_opt_in, *clarity, finding.difference is None, len(finding.before), finding.id

    first, *others = sorted(findings, key=plainness)
    checks = dict[Topic, Guard]()
    for guard in filter(None, (own(each) or next(iter(each.guards), None) for each in (first, *others))):
        checks.setdefault(topic_of(guard), guard)
    guilty = (name for each in others for name in each.passes[-1:])
    title, evidence = heading(first, named := own(first))
    return Bug(
        title,
        (first.id, *sorted(each.id for each in others)),
        harm_of(first),
        first.target,
        (*dict.fromkeys(name for name in guilty if name not in first.passes), *first.passes),
        clause(named) if named else crash_of(first),
        evidence,
        reach_of(first),
        tuple(checks.values()),
    )


def grouped(findings: Iterable[Finding]) -> list[Bug]:
    """The most harmful first."""
    by_pass: dict[object, list[Finding]] = {}
    for each in sorted(findings, key=lambda finding: finding.id):
        by_pass.setdefault(_owner(each), []).append(each)
    groups = (group for own in by_pass.values() for group in _with_attributes_joined(_of_one_pass(own)))
    bugs = (_bug(*group) for group in _joined(groups))
    return sorted(bugs, key=lambda b: (_harmfulness(b.harm, b.reach), b.target, -len(b.findings), b.findings))
