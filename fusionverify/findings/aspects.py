"""What a guard of a pass could test of a program, in plain words. No aspect knows a pattern or a bug."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fusionverify.epilogue import conditions
from fusionverify.epilogue.site import Site, block_names, locate
from fusionverify.ir.dtypes import FLOATS, Array, widest
from fusionverify.ir.errors import Declined, Malformed, Unsupported, UsageError
from fusionverify.ir.graph import Graph, Node
from fusionverify.ir.inference import typing_of
from fusionverify.ir.loops import Block, Const, For, Load, Loops, Op, Store, Var, show_expr
from fusionverify.ir.ops import lookup
from fusionverify.ir.programs import Program
from fusionverify.ir.steps import Case, Scheduled
from fusionverify.ir.tensors import Tensor
from fusionverify.ir.walk import buffers_read, buffers_written, loads, statements, subexpressions

KINDS = ("structure", "use", "attribute", "source", "type", "value", "shape", "order", "spelling")
"""In the order in which they explain a difference: another stride also changes shapes, and not the other way round."""
_PLACES = ("first", "second", "third", "fourth", "fifth")
_ROLES = {
    **dict.fromkeys(("pow", "onnx.Pow"), ("base", "exponent")),
    "div": ("dividend", "divisor"),
    **dict.fromkeys(("clip", "onnx.Clip"), ("input", "lower limit", "upper limit")),
}
_TELLING = re.compile(
    r"weight|bias|scale|gain|mean|var(iance)?|mask|indices|axes|shape|pads|starts|ends|steps|\w*zero\w*"
)


class Aspect(NamedTuple):
    """`subject` has this value. Without a value, it is a whole clause that holds."""

    kind: str
    subject: str
    value: str = ""


def operator_name(op: str) -> str:
    name = op.partition("@")[0].rpartition(".")[2]
    return name if "." in op else name.replace("_", " ").title().replace(" ", "")


def _operand(node: Node, position: int) -> str:
    names = _ROLES.get(node.op, ())
    if not names and (known := lookup(node.op)):
        listed = [
            each for each in inspect.signature(known.define).parameters if each not in known.schema.attributes
        ]
        names = tuple(
            name.replace("_", " ").replace("zero", "zero point").replace("point point", "point")
            if _TELLING.fullmatch(name)
            else ""
            for name in listed[1:]
        )
    place = f"{_PLACES[position]} operand" if position < len(_PLACES) else f"operand {position + 1}"
    role = (names[position] if position < len(names) else "") or (place if node.inputs[1:] else "operand")
    return f"the {role} of {operator_name(node.op)}"


def _number(value: object) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_number, value))}]"
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _values(array: Array) -> str:
    wide = widest(array)
    if array.dtype.name not in FLOATS and array.size <= 10 and array.ndim:
        return _number(wide.ravel().tolist())
    if len(np.unique(wide)) == 1:
        return _number(wide.flat[0].item())
    largest = float(np.abs(wide).max(initial=1))
    sign = "negative" if (wide < 0).all() else "positive" if (wide > 0).all() else "mixed"
    return (
        "huge values"
        if largest > 2**10
        else "tiny values"
        if np.abs(wide).max(initial=0) < 2**-8
        else f"{sign} values"
    )


def _of_node(graph: Graph, node: Node, types: dict[str, Tensor], uses: Counter[str]) -> Iterator[Aspect]:
    name, known, weights = operator_name(node.op), lookup(node.op), graph.weights
    makers = {output: operator_name(each.op) for each in graph.nodes for output in each.outputs}
    defaults = {each.name: each.array for each in graph.defaults}
    attrs = {key: each.default for key, each in known.schema.attributes.items()} if known else {}
    for key, value in (attrs | dict(node.attrs)).items():
        yield Aspect("attribute", f"`{key}` of {name}", "omitted" if value is None else _number(value))
        if (
            re.fullmatch("ax[ie]s|dim", key)
            and node.inputs
            and node.inputs[0] in types
            and type(value) is int
        ):
            rank = types[node.inputs[0]].rank
            yield Aspect(
                "attribute", f"`{key}` of {name}, counted from the end,", str(value % max(rank, 1) - rank)
            )
    if any(uses[output] > 1 for output in node.outputs):
        yield Aspect("use", f"the result of {name} is also used elsewhere")
    if sum(uses[output] > 0 for output in node.outputs) > 1:
        yield Aspect("use", f"several results of {name} are used")
    if len({types[each].dtype for each in node.inputs if each in types and types[each].dtype in FLOATS}) > 1:
        yield Aspect("type", f"the operands of {name} differ in type")
    if node.inputs[1:]:
        yield Aspect("order", f"the list of operands of {name}", _number(node.inputs))
    count = known.schema.required + len(known.schema.optional) if known else 0
    for position, operand in enumerate([*node.inputs, *[""] * (count - len(node.inputs))]):
        subject = _operand(node, position)
        origin = (
            "a constant"
            if operand in weights
            else "an input with a default"
            if operand in defaults
            else "an input"
        )
        yield Aspect(
            "source",
            subject,
            f"the result of {makers[operand]}" if operand in makers else origin if operand else "omitted",
        )
        if operand and operand not in makers and uses[operand] > 1:
            yield Aspect("use", f"{subject} is also used elsewhere")
        if operand in weights or operand in defaults:
            yield Aspect("value", subject, _values(weights.get(operand, defaults.get(operand, np.zeros(())))))
        if operand in types:
            yield Aspect("type", f"the type of {subject}", types[operand].dtype)
            yield Aspect("shape", f"the rank of {subject}", str(types[operand].rank))
            yield Aspect("shape", f"the shape of {subject}", _number(types[operand].shape))


def _of_graph(graph: Graph) -> Iterator[Aspect]:
    types: dict[str, Tensor] = {}
    with suppress(Malformed, Unsupported):
        types = typing_of(graph).types
    uses = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.inputs if name)])
    if len({each.dtype for each in graph.inputs} & FLOATS.keys()) > 1:
        yield Aspect("type", "the inputs differ in type")
    for node in graph.nodes:
        yield from _of_node(graph, node, types, uses)
    yield Aspect("spelling", "the version of the operators", str(graph.opset or "the usual one"))
    yield from (Aspect("spelling", f"the program has {name} {value}".strip()) for name, value in graph.habits)


def _is_plain_bias(site: Site) -> bool:
    value, result = site.epilogue.store.value, site.results[0]
    is_sum = isinstance(value, Op) and value.op == "add" and all(isinstance(arg, Load) for arg in value.args)
    return value == result or (is_sum and loads(value).count(result) == 1)


def _is_in_order(site: Site) -> bool:
    axes = tuple(axis.var for axis in site.epilogue.spatial)
    own = tuple(axis.var for axis in site.reduction.spatial) == site.init.indices
    return own and all(
        indices == axes for indices in (site.epilogue.store.indices, *(x.indices for x in site.results))
    )


def _reads_unconditionally(site: Site) -> bool:
    lazy = (e for e in subexpressions(site.epilogue.store.value) if isinstance(e, Op) and e.op == "if")
    return not any(not loads(each.args[0]) for each in lazy)


_OF_A_FUSION: dict[str, Callable[[Site], bool]] = {
    "another block reads the result of the reduction": conditions.single_consumer,
    "another block writes the result of the reduction": conditions.single_producer,
    "the result of the reduction is also returned": conditions.private_intermediate,
    "a block between the two writes what they read": lambda site: (
        not buffers_written(site.between) & buffers_read((site.reduction.block, site.epilogue.block))
    ),
    "the reduction reads the epilogue's output": conditions.output_is_no_operand,
    "the reduction is not a sum": conditions.sum_reducer,
    "the reduction does not start from zero": lambda site: site.init.value == Const(0, site.init.value.dtype),
    "the epilogue has more axes than the result": lambda site: (
        len(site.epilogue.spatial) <= len(site.reduction.spatial)
    ),
    "the epilogue reads the result under a condition on its index": _reads_unconditionally,
    "the epilogue's indices are not those of the reduction": _is_in_order,
    "the epilogue covers only a part of the result": lambda site: (
        conditions.same_domain(site) and conditions.unconditional_epilogue(site)
    ),
    "the epilogue's output has another type than the sum": lambda site: (
        site.epilogue.store.value.dtype == site.init.value.dtype
    ),
    "the epilogue is more than the result plus one tensor": _is_plain_bias,
}
"""What is amiss, for each condition under which an epilogue can move into a reduction."""


def _of_block(block: Block, program: Loops) -> Iterator[str]:
    stores = [each for each in statements(block.body) if isinstance(each, Store)]
    inner = {each.name for each in program.allocs}
    is_reduction, written = any(axis.kind == "reduce" for axis in block.axes), buffers_written((block,))
    read = [load for store in stores for load in loads(store.value)]
    made = [load for load in read if load.buffer in inner - written]
    lazy = (e for store in stores for e in subexpressions(store.value) if isinstance(e, Op) and e.op == "if")
    axes = [axis.var for axis in block.axes if axis.kind == "spatial"]
    clauses = {
        "the reduction uses its own running result in a term": sum(load.buffer in written for load in read)
        > 1,
        "the reduction has no init": is_reduction and not block.init,
        "the consumer is itself a reduction": is_reduction and made,
        "the consumer reads under a condition on its index": made and any(lazy),
        "the consumer's indices are not those of the producer": any(list(x.indices) != axes for x in made),
        "a reduction has a predicate": is_reduction and block.where,
        "a block has a predicate": block.where,
        "an axis runs over several loops, or a loop over several axes": any(
            not isinstance(axis.binding, Var | Const) for axis in block.axes
        ),
    }
    yield from (clause for clause, holds in clauses.items() if holds)


def _of_loops(program: Loops, is_scheduled: bool) -> Iterator[Aspect]:
    blocks = [each for each in statements(program.body) if isinstance(each, Block)]
    clauses = [clause for block in blocks for clause in _of_block(block, program)]
    amiss = [clause for clause in clauses if "running result" in clause]
    with suppress(Declined, UsageError):
        site = None if is_scheduled else locate(program, *block_names(program, None, None))
        amiss += [clause for clause, holds in _OF_A_FUSION.items() if site and not holds(site)]
    if any(
        sum(b.name in buffers_read((x,)) - buffers_written((x,)) for x in blocks) > 1 for b in program.allocs
    ):
        clauses.append("an intermediate has a second consumer")
    yield from (Aspect("structure", clause) for clause in (*amiss, *clauses))
    for buffer in (*program.params, *program.allocs):
        yield Aspect("type", f"the type of {buffer.name}", buffer.dtype)
        sizes = [size if isinstance(size, int) else show_expr(size) for size in buffer.shape]
        yield Aspect("shape", f"the shape of {buffer.name}", _number(sizes))
    kinds = {each.kind for each in statements(program.body) if isinstance(each, For)}
    yield from (Aspect("spelling", f"a loop is {kind}") for kind in sorted(kinds))


def aspects(case: Case) -> list[Aspect]:
    program: Program = case.program if isinstance(case, Scheduled) else case
    found = (
        _of_graph(program) if isinstance(program, Graph) else _of_loops(program, isinstance(case, Scheduled))
    )
    steps = case.steps if isinstance(case, Scheduled) else ()
    earlier = (Aspect("spelling", f"it follows {each}") for each in steps[:-1])
    return list(
        dict.fromkeys(
            [*found, *earlier, *(Aspect("spelling", f"it is called as {each}") for each in steps[-1:])]
        )
    )
