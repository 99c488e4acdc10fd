"""The missing guard: what a failing program has that its neighbours lack, on which the rewrite is not wrong."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from fusionverify.adapters.protocol import Dialect
from fusionverify.findings.guards.graph_facts import graph_facts, operators_of
from fusionverify.findings.guards.guard import KINDS, NO, OMITTED, YES, Feature, Guard, kind_of, rank_of
from fusionverify.findings.guards.loop_facts import loop_facts
from fusionverify.findings.guards.wording import listed
from fusionverify.ir.graph import Graph, Node
from fusionverify.ir.ops import lookup
from fusionverify.ir.steps import Case, Scheduled

_MOST_GUARDS, _MOST_MIRRORS = 24, 4
_ALSO_EXPLAIN = {
    # Another operand in the place of the usual one also has another value or shape, which may be all that matters.
    "use": ("source", "value", "shape"),
    "source": ("value", "shape"),
    "value": ("shape",),
    "attribute": ("value",),
    "dependence": ("block",),
}


class Neighbour(NamedTuple):
    """A program that differs from the failing one in one respect. Its `verdict` is `wrong` for any failure."""

    case: Case
    verdict: str

    @property
    def is_right(self) -> bool:
        return self.verdict in ("proved", "tested")


def facts_of(case: Case, tool: Dialect) -> Counter[Feature]:
    program, steps = (case.program, case.steps) if isinstance(case, Scheduled) else (case, ())
    return Counter(graph_facts(program, tool) if isinstance(program, Graph) else loop_facts(program, steps))


def _replaced(case: Case, respect: Sequence[Neighbour], tool: Dialect) -> Iterator[Guard]:
    """One operator stands in the place of another."""
    graphs = [(operators_of(e.case, tool), e) for e in respect if isinstance(e.case, Graph)]
    if not (isinstance(case, Graph) and graphs):
        return
    own, usual = operators_of(case, tool), graphs[0][0]
    if (own - usual).total() == (usual - own).total() == 1:
        (old,), right = usual - own, [(found, each) for found, each in graphs if each.is_right]
        good = [name for found, _ in right for name in (found - usual or [old] * (found == usual))]
        bad = [*(own - usual), *(n for found, e in graphs if e.verdict == "wrong" for n in found - usual)]
        yield Guard(
            "operator",
            old,
            right=tuple(dict.fromkeys(good)),
            wrong=tuple(dict.fromkeys(bad)),
            is_proved=all(each.verdict == "proved" for _, each in right),
            separates=set(good).isdisjoint(bad),
        )


def _values(found: Counter[Feature], like: Feature, shared: Counter[Feature]) -> list[str]:
    """Those of this property, but for what other nodes of the same operator have in every program."""
    return [each.value for each in found - shared if each[:3] == like[:3]] or [
        NO if like.value == YES else OMITTED
    ]


def _differences(case: Case, respect: Sequence[Neighbour], tool: Dialect) -> Iterator[Guard]:
    own, seen = facts_of(case, tool), [(facts_of(each.case, tool), each) for each in respect]
    usual = seen[0][0]
    right = [(found, each) for found, each in seen if each.is_right]
    failing = [own, *(found for found, each in seen if each.verdict == "wrong")]
    # One that has none of the properties changed that this one has fails for another reason.
    changed = {each[:3] for each in (own - usual) + (usual - own)}
    failing = [each for each in failing if changed & {x[:3] for x in (each - usual) + (usual - each)}]
    shared, nodes = own & usual, {"", *(each.node for each in usual)}
    keys = {each[:3] for each in usual}
    # A node that the edit brought is itself no part of the pattern, and an operand that it added has only a source.
    new = [
        each
        for each in own - usual
        if each.property != "operator"
        and (each.node in nodes or each.property == "written")
        and (each[:3] in keys or each.value == YES or each.property in ("attribute", "source"))
    ]
    # An added operand explains the shapes that follow from it.
    if added := {each[:2] for each in new if each.property == "source" and each[:3] not in keys}:
        new = [each for each in new if each.property != "shape"]
        new += [each for each in own - usual if each[:2] in added and each.property == "value"]
    gone = [
        e for e in usual - own if e.property in ("attribute", "source") and e[:3] not in {x[:3] for x in own}
    ]
    new += [each._replace(value=OMITTED) for each in gone if each.node in {x.node for x in own}]
    orders = {
        (each.node, *sorted(each.value[1:-1].split(", "))) for each in usual - own if each.property == "order"
    }
    new = [e for e in new if e.property != "order" or (e.node, *sorted(e.value[1:-1].split(", "))) in orders]
    # An axis is also counted otherwise from the end once a rank has changed.
    edited = {each[:2] for each in new if each.property in ("attribute", "value")}
    new = [each for each in new if each.property != "from-the-end" or each[:2] in edited]
    overridden = {each[:2] for each in new if each.property == "default"}
    new = [each for each in new if each[:2] not in overridden or each.property not in ("source", "partner")]
    reshaped = {each[:2] for each in new if each.property == "shape"}
    new = [each for each in new if not (each.property == "value" and each[:2] in reshaped)]
    guards = []
    for fact in new:
        good = [value for found, _ in right for value in _values(found, fact, shared)]
        bad = [_values(found, fact, shared) for found in failing]
        guards.append(
            Guard(
                fact.property,
                fact.node,
                fact.part,
                tuple(dict.fromkeys(value for value in good if value != fact.value)),
                tuple(dict.fromkeys([fact.value, *(v for each in bad for v in each if v not in good)])),
                bool(right) and all(each.verdict == "proved" for _, each in right),
                all(set(each) - set(good) - {NO} for each in bad),
            )
        )
    # What also holds where the rewrite is right explains less.
    alone = [
        g for g in guards if not any(g.wrong[0] in _values(found, _fact(g), shared) for found, _ in right)
    ]
    is_telling = any(each.property != "argument" for each in alone)
    guards = sorted(alone if is_telling else guards, key=rank_of)
    signs = {(g.node, g.part) for g in guards if g.property in ("has-negative", "uneven") and g.separates}
    guards = [g for g in guards if g.property != "value" or (g.node, g.part) not in signs]
    kinds = [name for each in guards[:1] for name in (kind_of(each), *_ALSO_EXPLAIN.get(kind_of(each), ()))]
    yield from (each for each in guards if kind_of(each) in kinds)


def _fact(guard: Guard) -> Feature:
    return Feature(guard.node, guard.part, guard.property, guard.wrong[0])


def _mirrors(case: Graph, plain: Graph, tool: Dialect) -> Iterator[tuple[Graph, Guard]]:
    """Where an edit has parted two settings that were equal, the graph in which the other has followed."""
    old = {node.output: node for node in plain.nodes}

    def setting(node: Node, key: str) -> object:
        schema = known.schema.attributes.get(key) if (known := lookup(node.op)) else None
        return dict(node.attrs).get(key, schema.default if schema else NO)

    def unlike(*names: str, part: str = "") -> Guard:
        between = f"two {names[0]} nodes" if len(set(names)) == 1 else listed(sorted(names))
        return Guard("unlike", between, part, (NO,), (YES,), separates=True)

    for node in (each for each in case.nodes if each.output in old and old[each.output].op == each.op):
        for key in {key for key, _ in set(node.attrs) ^ set(old[node.output].attrs)}:
            was, now = setting(old[node.output], key), dict(node.attrs).get(key)
            if twins := [n for n in case.nodes if n is not node and setting(n, key) == was != NO]:
                nodes = tuple(n.with_attrs(**{key: now}) if n in twins else n for n in case.nodes)
                own, other = (tool.names(each, case) for each in (node, twins[0]))
                part = own.attributes.get(key, key)
                yield replace(case, nodes=nodes), unlike(own.operator, other.operator, part=part)
    places = {
        name: f"`{names.operand(at)}` of {names.operator}"
        for node in reversed(case.nodes)
        for at, name in enumerate(node.inputs)
        if (names := tool.names(node, case))
    }
    stored = {each.name: replace(each, name="") for each in plain.constants}
    changed = [c for c in case.constants if c.name in stored and stored[c.name] != replace(c, name="")]
    for each in changed if len(changed) == 1 else ():
        alike = (c.name for c in case.constants if replace(c, name="") == stored[each.name])
        for twin in (name for name in alike if name in places and each.name in places):
            yield case.with_weights({twin: each.array}), unlike(places[each.name], places[twin])


def _related(case: Case, plain: Case, tool: Dialect, judged: Callable[[Case], Neighbour]) -> Iterator[Guard]:
    """The pass takes two settings to be equal, if it is right once they are equal again."""
    if isinstance(case, Graph) and isinstance(plain, Graph):
        for mirror, guard in itertools.islice(_mirrors(case, plain, tool), _MOST_MIRRORS):
            if (seen := judged(mirror)).is_right:
                yield replace(guard, is_proved=seen.verdict == "proved")


def missing_guards(
    case: Case,
    respects: Iterable[Sequence[Neighbour]],
    tool: Dialect,
    judged: Callable[[Case], Neighbour],
    touched: Collection[str] = (),
) -> tuple[Guard, ...]:
    """Each of the `respects` lists the program without one part of the cause, and then with other variants of it.

    The likeliest guard comes first. One on an operator that the pass has `touched` is likelier than its like.
    """
    found = [
        replace(guard, respect=at)
        for at, respect in enumerate(respects)
        for guard in list(_replaced(case, respect, tool))
        or (*_related(case, respect[0].case, tool, judged), *_differences(case, respect, tool))
    ]

    def likelihood(guard: Guard) -> tuple[int, ...]:
        is_aside = bool(guard.node and touched and guard.node not in touched)
        return list(KINDS).index(kind_of(guard)), is_aside, rank_of(guard)

    return tuple(sorted(dict.fromkeys(found), key=likelihood)[:_MOST_GUARDS])


def with_amends(
    guards: Sequence[Guard], case: Case, amends: Iterable[Case], tool: Dialect
) -> tuple[Guard, ...]:
    """The `amends` are right, although they keep the failing edit, since they have one more at another place.

    So the missing guard compares the two places, and one at the other place would stop this program too.
    """
    others = (next(_differences(case, [Neighbour(each, "tested")], tool), None) for each in amends)
    return (*guards, *(replace(each, separates=False, right=()) for each in others if each and guards))
