"""Guards as format 1 first stored them, in findings and baselines: as English phrases."""

import re
from typing import Any

from fusionverify.findings.guards.guard import KINDS, Guard

_BLOCKS = (*KINDS["dependence"], *KINDS["block"])
_PHRASES: dict[str, tuple[str, ...]] = {
    r"another block reads|an intermediate has": ("readers",),
    r"another block writes": ("writers",),
    r"the result of the reduction is also returned": ("parameter",),
    r"a block between|the reduction reads the epilogue": ("overwritten", "producers"),
    r"the reduction (does not start|has no init)": ("init",),
    r"the reduction (is not a sum|uses its own)": ("computes", "indices", "init"),
    r"the \w+ reads .*under a condition": ("computes", "indices", "axes"),
    r"the \w+'s indices|the epilogue has more axes|the consumer is itself": ("indices", "axes", "coverage"),
    r"the epilogue covers": ("coverage", "predicate"),
    r"the epilogue's output has another type|the epilogue is more": ("computes", "type"),
    r"a \w+ has a predicate": ("predicate",),
    r"an axis runs|it follows": ("binding", "predicate", "argument"),
    r"it is called as": ("argument",),
    r"a loop is": ("loop",),
    r"the version of the operators": ("opset",),
    r"the program has": ("habit", "attribute"),
    r"the operator$|the \w+ of its pattern": ("operator",),
    r"another use of a result|the result of \w+ is also|several results": (
        "other-use",
        "returned",
        "results",
        "partner",
    ),
    r"another use of an operand|.* is also used elsewhere": ("shared", "written", "partner", "passed-on"),
    r"an input with a default": ("default",),
    r"the types|the type of|.* differ in type": ("type", "mixed-types"),
    r"the list of operands": ("order", "partner", "source"),
    r"the rank of": ("rank",),
    r"the shape of": ("shape", *KINDS["shape"]),
    r"the value of": (*KINDS["value"], "source", "attribute", "from-the-end"),
    r"`|\w+$": (*KINDS["attribute"], *KINDS["value"]),
    r"the ": ("source", "partner", "default", "order"),
}
_RENAMED = {
    "take": "gather",
    "transpose": "permutedims",
    "reduceadd": "reducesum",
    "cast": "astype",
    "select": "where",
    "axes": "perm",
    "dtype": "to",
    "upperlimit": "max",
    "lowerlimit": "min",
}


def _read(phrase: str) -> tuple[tuple[str, ...], str, str]:
    """The properties that it may mean, and the node and the part if it names them."""
    properties = next((found for start, found in _PHRASES.items() if re.match(start, phrase)), ())
    if set(properties) & set(_BLOCKS):
        return properties, "", ""
    node = re.match(r"the (\w+) of its pattern", phrase)
    node = node or re.search(r" of (?!the |a |an |operands )(\w+)", phrase)
    part = re.match(r"`?(\w+)(?:`|$)", phrase) or re.match(r"the value of the ([\w ]+)$", phrase)
    is_named = part and " of " not in part[1] and not part[1].endswith("operand")
    return properties, node[1] if node else "", part[1] if part and is_named else ""


def _is_alike(old: str, new: str) -> bool:
    old, new = (re.sub(r"^r\.(nn\.)?|[\W_]", "", each.lower()) for each in (old, new))
    return old in new or new in (_RENAMED.get(old), old.replace("axes", "axis"), old.removeprefix("reduce"))


def is_meant(phrase: str, guard: Guard) -> bool:
    """Whether a baseline's `guard` names this one."""
    properties, node, part = _read(phrase)
    is_placed = _is_alike(node, guard.node) or (not guard.node and _is_alike(node, guard.part))
    return guard.property in properties and is_placed and _is_alike(part, guard.part)


def migrated(record: dict[str, Any]) -> dict[str, Any]:
    """A finding's record, with its guards as data."""

    def as_data(old: Any) -> Any:
        if not (isinstance(old, dict) and isinstance(subject := old.get("subject"), str)):
            return old
        properties, node, part = _read(subject)
        operand = re.search(rf"the (\w+(?: \w+)?) of {node}", subject.removeprefix("the shape of "))
        kind = old.get("kind") if old.get("kind") in ("value", "source") else None
        return {
            "property": kind or next(iter(properties), "habit"),
            "node": node
            or ("reduce" if "reduction" in subject[:16] else "epilogue") * (properties[0] in _BLOCKS),
            "part": part or (operand[1] if operand and node else subject.rpartition(" ")[2] * (not node)),
            **{key: old[key] for key in ("right", "wrong", "is_proved") if key in old},
        }

    guards = record.get("guards")
    return record | {"guards": [*map(as_data, guards)]} if isinstance(guards, list) else record
