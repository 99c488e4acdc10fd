"""A guard in words. Its nodes, parts and values are in the compiler's own already."""

from collections.abc import Sequence
from contextlib import suppress

from fusionverify.findings.guards.guard import ALONE, OMITTED, YES, Guard, kind_of

_MOST_VALUES = 3
_CLAUSES = {
    "readers": "a second block reads `{part}`",
    "writers": "a second block writes `{part}`",
    "parameter": "`{part}` is a parameter of the function",
    "overwritten": "a later block writes `{part}`, which {block} reads",
    "producers": "{block} reads from two blocks",
    "predicate": "{block} has a predicate",
    "coverage": "{block} covers only a part of `{part}`",
    "binding": "an axis of {block} spans several loops",
    "passed-on": "an input of the graph is also an output",
    "other-use": "the result of {node} has another use",
    "returned": "the result of {node} is also an output",
    "results": "a second result of {node} is used",
    "shared": "{operand} has another use",
    "written": "{node} writes to an operand",
    "negative": "`{part}` of {node} is negative",
    "unlike": "{node} differ{within}",
    "default": "{operand} is an overridable initializer",
    "mixed-types": "the inputs{of} differ in type",
    "has-zero": "{operand} holds a 0",
    "has-negative": "{operand} holds a negative number",
    "uneven": "the elements of {operand} differ",
    "outranks": "{operand} has the higher rank",
    "broadcast": "{operand} is broadcast",
    "symbolic": "{operand} has a symbolic size",
    "unit-axis": "{operand} has an axis of size 1",
    "habit": "the program has {part}",
    "loop": "a loop is {part}",
    "order": "the operands of {node} are swapped",
}
_SUBJECTS = {
    "operator": "the {node} of its pattern",
    "axes": "the axes of {block}",
    "computes": "the value of {block}",
    "init": "the init of {block}",
    "indices": "the index of `{part}` in {block}",
    "attribute": "`{part}` of {node}",
    "from-the-end": "`{part}` of {node}",
    "source": "{operand}",
    "partner": "the other user of {operand}",
    "type": "the type of {operand}",
    "value": "{operand}",
    "rank": "the rank of {operand}",
    "along": "the varying axes of {operand}",
    "shape": "the shape of {operand}",
    "argument": "the arguments",
    "opset": "the opset",
}


def listed(values: Sequence[str], word: str = "and") -> str:
    values = values[:_MOST_VALUES]
    with suppress(ValueError):
        values = sorted(values, key=float)
    *first, last = values
    return f"{', '.join(first)} {word} {last}" if first else last


def _filled(template: str, guard: Guard) -> str:
    part = guard.part if guard.part.startswith("input ") else f"`{guard.part}`"
    of, within = f" of {guard.node}" * bool(guard.node), f" in `{guard.part}`" * bool(guard.part)
    block = f'block "{guard.node}"'
    return template.format(
        node=guard.node, part=guard.part, block=block, operand=part + of, of=of, within=within
    )


def _quoted(values: Sequence[str], guard: Guard) -> list[str]:
    is_code = guard.property in ("computes", "indices", "argument")
    return [f"`{each}`" if is_code and " own " not in each else each for each in values]


def clause(guard: Guard, is_brief: bool = False) -> str:
    """What holds where the rewrite is wrong."""
    if guard.property in _CLAUSES:
        return _filled(_CLAUSES[guard.property], guard)
    subject = _filled(_SUBJECTS[guard.property], guard)
    subject += " are" if guard.property in ("axes", "along", "argument") else " is"
    right, wrong = (_quoted(each, guard) for each in (guard.right, guard.wrong))
    if guard.property == "from-the-end" and right in (["-1"], ["[-1]"]):
        return f"{subject} not the last axis"
    if guard.property == "along" and right == ["[]"]:
        return f"{_filled('{operand}', guard)} has several elements"
    if right == [OMITTED] and (wrong[1:] or guard.property == "source"):
        return f"{subject} given"
    if guard.property == "partner":
        other = (guard.right or guard.wrong)[0]
        does = "is not" if guard.right and other != ALONE else "is also"
        user = other if other != ALONE else wrong[0]
        if user == guard.node and does == "is also":
            return f"{guard.node} has one value as two operands"
        return f"{_filled('{operand}', guard)} {does} an input of {user}"
    has_usual = len(right) == 1 and right != [OMITTED] and guard.property != "operator"
    if has_usual and (wrong[1:] or not wrong or (is_brief and len(right[0]) + 4 < len(wrong[0]))):
        return f"{subject} not {right[0]}"
    if not wrong:
        return f"{subject} unusual"
    if is_brief:
        return f"{subject} {wrong[0]}"
    return f"{subject} {listed(wrong, 'or')}" + (f" rather than {right[0]}" if has_usual else "")


def evidence_for(guard: Guard) -> str:
    """Empty if no neighbour is right."""
    how = "proved" if guard.is_proved else "right"
    if not guard.right:
        return ""
    if guard.wrong == (YES,) or guard.property in (*_CLAUSES, "partner"):
        return f"{how} otherwise"
    right, wrong = (listed(_quoted(each, guard)) for each in (guard.right, guard.wrong))
    counted = ", counting axes from the end" * (guard.property == "from-the-end")
    return f"{how} for {right}, wrong for {wrong}{counted}"


def is_contrived(guard: Guard) -> bool:
    """Whether no exporter is likely to emit a program of which this holds. It is an estimate."""
    wrong = guard.wrong[0] if guard.wrong else ""
    if guard.property == "value":
        with suppress(ValueError):
            value = float(wrong)
            return not 1e-4 < abs(value or 1) < 1e4 or any(abs(value - float(x)) < 0.01 for x in guard.right)
        return wrong in ("huge", "tiny")
    if kind_of(guard) == "type" or guard.part.endswith("dtype"):
        return wrong not in ("float16", "bfloat16", "float32")
    if guard.property == "source":
        return wrong.startswith("the result of")
    return guard.property in (
        "passed-on",
        "default",
        "partner",
        "order",
        "outranks",
        "overwritten",
        "writers",
        "shape",
    )
