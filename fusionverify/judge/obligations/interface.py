"""What a caller relies on. It is compared before any value is."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from fusionverify.ir.dtypes import INTEGERS
from fusionverify.ir.errors import Malformed
from fusionverify.ir.graph import ANY_RANK, Graph
from fusionverify.ir.inference import typing_of
from fusionverify.ir.interface import Interface
from fusionverify.ir.loops import Var, show_expr
from fusionverify.ir.ops import lookup
from fusionverify.ir.programs import Program
from fusionverify.ir.reasons import Reason

_INDEXING = re.compile("take|gather|scatter", re.IGNORECASE)


def _changed(detail: str) -> Malformed:
    return Malformed(Reason.INTERFACE, detail)


def check_exports(before: Interface, after: Interface) -> None:
    """Every exported function is still there, and returns its tensors in the same tuples."""
    for name, nesting in before.exports.items():
        if name not in after.exports:
            raise _changed(f"the exported function {name} is gone")
        if nesting and after.exports[name] not in ("", nesting):
            raise _changed(f"{name} returns {nesting} before and {after.exports[name]} after")


def lined_up(before: Graph, after: Graph, by_name: bool) -> tuple[Graph, Graph]:
    """The two with their inputs and outputs in one order. An input with a default may have become a constant."""
    old, new = ([each.name for each in graph.inputs] for graph in (before, after))
    if by_name or len(old) != len(new):
        if dropped := [each.name for each in before.defaults if each.name not in new]:
            note = f"{', '.join(dropped[:5])} could be overridden before, and no longer can"
            before = replace(before.with_defaults_fixed(dropped), notes=(*before.notes, note))
        after = after.with_defaults_fixed([each.name for each in after.defaults if each.name not in old])
    if by_name:
        inputs = {each.name: each for each in after.inputs}
        _check_names("input", [each.name for each in before.inputs], list(inputs))
        _check_names("output", before.outputs, after.outputs)
        notes = ("the outputs are listed in another order",) * (before.outputs != after.outputs)
        ordered = tuple(inputs[each.name] for each in before.inputs)
        after = replace(after, inputs=ordered, outputs=before.outputs, notes=after.notes + notes)
    _check_defaults(before, after)
    for output, port in sorted(set(before.aliases) ^ set(after.aliases)) if len(old) == len(new) else ():
        sides = ("before", "after") if (output, port) in before.aliases else ("after", "before")
        raise _changed(
            f"output {output} shares memory with the input {old[port]} {sides[0]}, and not {sides[1]}"
        )
    written = sorted({k for graph in (before, after) for k in graph.written_positions})
    return (
        (_with_written(before, written), _with_written(after, written))
        if len(old) == len(new)
        else (before, after)
    )


def _with_written(graph: Graph, positions: Sequence[int]) -> Graph:
    """What only the other side writes to keeps its value on this one."""
    count, names = len(graph.outputs) - len(graph.written), tuple(graph.inputs[k].name for k in positions)
    if names == graph.written:
        return graph
    final = dict(zip(graph.written, graph.outputs[count:], strict=True))
    return replace(
        graph, outputs=(*graph.outputs[:count], *(final.get(name, name) for name in names)), written=names
    )


def _check_names(word: str, old: Sequence[str], new: Sequence[str]) -> None:
    if len(old) != len(new):
        raise _changed(f"{len(old)} {word}s become {len(new)}")
    if gone := [name for name in old if name not in new]:
        others = ", ".join([name for name in new if name not in old][:3])
        raise _changed(f"the {word} {gone[0]} is gone" + f", and {others} is new" * bool(others))


def _check_defaults(before: Graph, after: Graph) -> None:
    old, new = ({each.name: replace(each, name="") for each in graph.defaults} for graph in (before, after))
    used = {*before.outputs, *(name for node in before.nodes for name in node.inputs)}
    for a, b in zip(before.inputs, after.inputs, strict=False):
        if a.name in old and b.name not in new:
            raise _changed(f"the input {a.name} loses its default value")
        if a.name in old and a.name in used and old[a.name] != new[b.name]:
            raise _changed(f"the default value of the input {a.name} changes")


class Tie(NamedTuple):
    """A demand on the sizes that only *after* makes, with sizes that break it."""

    detail: str
    sizes: Mapping[str, int]
    is_fixed: bool = False


def _dimensions(program: Program) -> list[list[int | str]]:
    if isinstance(program, Graph):
        return [[] if each.shape == ANY_RANK else list(each.shape) for each in program.inputs]
    shapes = ((Var(b.name),) if b.scope == "size" else b.shape for b in program.params)
    return [[size if isinstance(size, int) else show_expr(size) for size in shape] for shape in shapes]


def new_ties(before: Program, after: Program, open_sizes: Sequence[str]) -> Iterator[Tie]:
    """Sizes that the caller could choose freely, and that *after* fixes or makes equal."""
    tied: dict[str, list[int | str]] = {}
    for old_shape, new_shape in zip(_dimensions(before), _dimensions(after), strict=False):
        for old, new in zip(old_shape, new_shape, strict=False):
            if isinstance(new, str):
                tied.setdefault(new, []).append(old)
            elif old in open_sizes:
                yield Tie(
                    f"the size {old} was open, and must now be {new}",
                    dict.fromkeys(open_sizes, 2 + (new == 2)),
                    True,
                )
    for group in tied.values():
        for a, b in itertools.permutations(dict.fromkeys(group), 2):
            for size in (3, 1) if isinstance(b, str) and b in open_sizes else ():
                sizes = {**dict.fromkeys(open_sizes, 2), str(b): size + (size == a)}
                yield Tie(f"the sizes {a} and {b} were independent, and must now be equal", sizes)


def within_ranges(before: Graph, after: Graph) -> tuple[Graph, Graph]:
    """An integer input that an operator takes as a mask or as ids is kept to what its manual allows, with a note.

    It is not, if it also indexes a longer table. If it has any other use beside that operator, a proof would leave
    out values that this use can take, so the range then holds only for the search.
    """
    ranges, notes, unread = dict[int, tuple[int, int]](), list[str](), list[str]()
    for k, port in enumerate(before.inputs if len(before.inputs) == len(after.inputs) else ()):
        if port.dtype not in INTEGERS or port.dtype == "bool":
            continue
        sides = [_uses(graph, graph.inputs[k].name) for graph in (before, after)]
        if not (spans := {span: op for uses in sides for span, op in uses.spans.items()}):
            continue
        low, high = min(span[0] for span in spans), max(span[1] for span in spans)
        if all(uses.longest_table <= high + 1 for uses in sides):
            ranges[k] = (low, high)
            notes.append(f"{port.name} is taken to lie from {low} to {high}, as {spans[max(spans)]} requires")
            if any(uses.spans and uses.has_others for uses in sides):
                unread.append(f"the other uses of {port.name}, outside {low} to {high}")

    def ranged(graph: Graph) -> Graph:
        inputs = tuple(replace(port, within=ranges.get(k)) for k, port in enumerate(graph.inputs))
        return replace(graph, inputs=inputs, notes=(*graph.notes, *notes), unread=(*graph.unread, *unread))

    return (ranged(before), ranged(after)) if ranges else (before, after)


class _Uses(NamedTuple):
    """The ranges that operators require of an input, and the longest table that it may index."""

    spans: dict[tuple[int, int], str]
    has_others: bool
    longest_table: int


def _uses(graph: Graph, name: str) -> _Uses:
    """A cast to bool takes any value, so it passes no range back to the input."""
    types, copies, derived = typing_of(graph).types, {name}, {name}
    spans, has_others, longest = dict[tuple[int, int], str](), name in graph.outputs, 0
    for node in (node for node in graph.nodes if not derived.isdisjoint(node.inputs)):
        result, known = types.get(node.output), lookup(node.op)
        if result and result.fixed:  # It reads only the shape.
            continue
        required = known.within(*map(types.get, node.inputs)) if known and known.within else {}
        is_copy = node.op in ("cast", "identity") and result is not None and result.dtype != "bool"
        for position in (at for at, operand in enumerate(node.inputs) if operand in copies):
            if position in required:
                spans[required[position]] = node.op
            elif is_copy:
                copies.add(node.output)
            else:
                has_others = True
        if (
            _INDEXING.search(node.op)
            and not required
            and (table := types.get(node.inputs[0]))
            and table.shape
        ):
            axis = dict(node.attrs).get("axis", 0)
            size = table.shape[axis if isinstance(axis, int) else 0]
            longest = max(longest, size) if node.inputs[0] not in derived else longest
        if is_copy or (result and result.dtype in INTEGERS and result.dtype != "bool" and not required):
            derived.add(node.output)
    return _Uses(spans, has_others, longest)
