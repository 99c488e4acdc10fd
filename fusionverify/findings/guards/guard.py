"""A guard: a node, a property of it, and the values for which the rewrite is right and wrong."""

from typing import NamedTuple

from msgspec import Struct

YES, NO, OMITTED, ALONE = "yes", "no", "omitted", "no other node"
KINDS = {
    "operator": ("operator",),
    "relation": ("order", "unlike"),
    "dependence": ("readers", "writers", "parameter", "overwritten", "producers"),
    "block": ("predicate", "axes", "computes", "init", "indices", "coverage", "binding"),
    "use": ("passed-on", "other-use", "returned", "results", "shared", "written"),
    "attribute": ("attribute", "from-the-end", "negative"),
    "source": ("default", "source", "partner"),
    "type": ("mixed-types", "type"),
    "value": ("has-zero", "has-negative", "uneven", "value"),
    "shape": ("outranks", "rank", "broadcast", "along", "symbolic", "unit-axis", "shape"),
    "spelling": ("argument", "opset", "habit", "loop"),
}
"""The properties, in the order in which they explain a difference: a stride changes shapes, and no shape a stride."""
_KIND_OF = {name: kind for kind, names in KINDS.items() for name in names}
_RANKS = {name: rank for rank, name in enumerate(_KIND_OF)}


class Feature(NamedTuple):
    """What a guard could test of a program. `node` is an operator or a block, and `part` its operand or attribute.

    Both are in the compiler's own names, and empty for the whole program or the whole node.
    """

    node: str
    part: str
    property: str
    value: str = YES


class Guard(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The pass should decline where the property is `wrong`, or is not `right`. The first wrong value is the finding's.

    It `separates` if it stops every neighbour on which the rewrite is wrong, and none on which it is right.
    Those neighbours differ in one `respect`, which is the number of a part of the finding's cause.
    """

    property: str
    node: str = ""
    part: str = ""
    right: tuple[str, ...] = ()
    wrong: tuple[str, ...] = ()
    is_proved: bool = False
    separates: bool = False
    respect: int = 0

    def __post_init__(self) -> None:
        if self.property not in _KIND_OF:
            raise ValueError(f"a guard cannot test the property {self.property!r}")


def kind_of(each: Feature | Guard) -> str:
    return _KIND_OF[each.property]


def rank_of(each: Feature | Guard) -> int:
    return _RANKS[each.property]


def topic_of(guard: Guard) -> tuple[str, ...]:
    """Guards of one topic are one check in a pass. Such a check often covers all its nodes, as one for other uses does."""
    kind = kind_of(guard)
    if guard.property in ("other-use", "returned"):
        return ("other-use",)
    if guard.property in (
        "operator",
        "passed-on",
        "shared",
        "results",
        "written",
        "default",
        "partner",
        "predicate",
        "order",
        "uneven",
    ):
        return (guard.property,)
    if guard.property in ("axes", "indices"):
        return ("indices",)
    if guard.property in ("broadcast", "outranks"):
        return ("broadcast", guard.node)
    if guard.property in ("unlike", "has-negative"):
        return (guard.property, guard.node)
    if guard.property == "source" and OMITTED in (*guard.right, *guard.wrong):
        return ("value", guard.node, guard.part)
    if kind in ("dependence", "spelling") or guard.property in ("coverage", "binding"):
        return (guard.property, guard.part if guard.property == "habit" else "")
    if kind == "type":
        return (kind,)
    if kind == "block":
        return (guard.property, guard.node)
    return ("value" if kind == "attribute" else kind, guard.node, guard.part)


def stops(known: Guard, found: Guard) -> bool:
    """Whether a guard that is known would stop the program on which this one was found."""
    is_same = (known.node, known.part, known.property) == (found.node, found.part, found.property)
    return topic_of(known) == topic_of(found) and not (is_same and set(found.wrong[:1]) & set(known.right))
