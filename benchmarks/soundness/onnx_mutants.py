"""Random edits of ONNX models, made on the protobuf so that our lifter is tested too."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_FAMILIES = [
    family.split()
    for family in (
        "Add Sub Mul Div Max Min",
        "Less LessOrEqual Greater GreaterOrEqual Equal",
        "Relu Abs Neg Identity Floor Ceil Round Sigmoid Tanh Exp Sqrt Reciprocal LeakyRelu Erf",
        "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare",
        "Softmax LogSoftmax",
        "And Or Xor",
        "MaxPool AveragePool",
        "Gather GatherElements",
    )
]
_HUGE = (-1e9, -1e4, -3.4028235e38, 1e8)


class Editor:
    """A copy of a model, with the types of its values."""

    def __init__(self, model: Any, chance: random.Random) -> None:
        self.model, self.chance = onnx.shape_inference.infer_shapes(model), chance
        self.graph = graph = self.model.graph
        self.types = {
            each.name: each.type.tensor_type for each in (*graph.input, *graph.value_info, *graph.output)
        }
        graph.ClearField("value_info")
        self._count = len(graph.node) + len(graph.initializer) + len(graph.input)
        self._new: list[Any] = []

    def name(self) -> str:
        self._count += 1
        return f"m{self._count}"

    def node(self, op: str, *inputs: str, **attrs: Any) -> str:
        self._new.append(helper.make_node(op, inputs, [self.name()], **attrs))
        return str(self._new[-1].output[0])

    def dtype(self, like: str) -> Any:
        return helper.tensor_dtype_to_np_dtype(self.types[like].elem_type)

    def constant(self, values: Any, dtype: Any) -> str:
        with np.errstate(all="ignore"):
            self.graph.initializer.append(
                numpy_helper.from_array(np.asarray(values).astype(dtype), self.name())
            )
        return str(self.graph.initializer[-1].name)

    def input(self, code: int) -> str:
        self.graph.input.append(helper.make_tensor_value_info(self.name(), code, []))
        return str(self.graph.input[-1].name)

    def around(self, change: Callable[[str, str], str], kinds: str = "f") -> None:
        """Put `change(value, like)` in the place of some node's result."""
        sites = [
            (at, node)
            for at, node in enumerate(self.graph.node)
            if node.output[0] in self.types
            and self.types[node.output[0]].elem_type
            and self.dtype(node.output[0]).kind in kinds
        ]
        at, node = self.chance.choice(sites)
        like, node.output[0] = node.output[0], self.name()
        self.node("Identity", change(node.output[0], like))
        self._new[-1].output[0] = like
        for offset, new in enumerate(self._new, at + 1):
            self.graph.node.insert(offset, new)
        self._new.clear()


def _additive_mask(e: Editor) -> None:
    def change(value: str, like: str) -> str:
        dtype, huge = e.dtype(like), e.chance.choice(_HUGE[:3])
        mask = e.node("Cast", e.input(TensorProto.BOOL), to=e.types[like].elem_type)
        hidden = e.node(
            "Mul",
            e.node("Sub", e.constant(1, dtype), mask),
            e.constant(max(huge, float(np.finfo(dtype).min)), dtype),
        )
        return e.node("Add", e.node("Add", value, e.constant(e.chance.choice([0.5, 3.3]), dtype)), hidden)

    e.around(change)


def _fill(e: Editor) -> None:
    def change(value: str, like: str) -> str:
        dtype = e.dtype(like)
        biased = e.node("Add", e.node("Div", value, e.constant(3, dtype)), e.constant(1.7, dtype))
        return e.node("Where", e.input(TensorProto.BOOL), biased, e.constant(e.chance.choice(_HUGE), dtype))

    e.around(change)


def _guarded_root(e: Editor) -> None:
    def change(value: str, like: str) -> str:
        zero = e.constant(0, e.dtype(like))
        return e.node(
            "Where", e.node("Greater", value, zero), e.node(e.chance.choice(["Sqrt", "Log"]), value), zero
        )

    e.around(change)


def _guarded_trap(e: Editor) -> None:
    def change(value: str, like: str) -> str:
        given, one = e.input(TensorProto.INT64), e.constant(1, np.int64)
        if e.chance.random() < 0.5:
            is_bad = e.node("Equal", given, e.constant(0, np.int64))
            found = e.node("Div", e.constant(12, np.int64), e.node("Where", is_bad, one, given))
        else:
            is_bad = e.node("Greater", given, one)
            found = e.node("Gather", e.constant([2, 5], np.int64), e.node("Where", is_bad, one, given))
        return e.node(
            "Add", value, e.node("Cast", e.node("Where", is_bad, one, found), to=e.types[like].elem_type)
        )

    e.around(change, "fi")


def _step(e: Editor) -> None:
    e.around(lambda value, like: e.node("Floor", e.node("Div", value, e.constant(41, e.dtype(like)))))


SETTINGS = (_additive_mask, _fill, _guarded_root, _guarded_trap, _step)
"""What both sides get."""


def _sibling(e: Editor) -> None:
    node, family = e.chance.choice([(n, f) for n in e.graph.node for f in _FAMILIES if n.op_type in f])
    node.op_type = e.chance.choice(family)


def _swap(e: Editor) -> None:
    node = e.chance.choice([n for n in e.graph.node if len(n.input) > 1])
    a, b = e.chance.sample(range(len(node.input)), 2)
    node.input[a], node.input[b] = node.input[b], node.input[a]


def _bypass(e: Editor) -> None:
    node = e.chance.choice([n for n in e.graph.node if n.input and len(n.output) == 1])
    node.CopyFrom(helper.make_node("Identity", [e.chance.choice(node.input)], list(node.output)))


def _attribute(e: Editor) -> None:
    node = e.chance.choice(list(e.graph.node))
    opset = next(each.version for each in e.model.opset_import if not each.domain)
    known = onnx.defs.get_schema(node.op_type, opset).attributes if onnx.defs.has(node.op_type, opset) else {}
    omitted = [
        each.default_value
        for name, each in known.items()
        if each.default_value.type and all(a.name != name for a in node.attribute)
    ]
    attribute = e.chance.choice([*node.attribute, *omitted])
    if attribute not in node.attribute:
        node.attribute.append(attribute)
        attribute = node.attribute[-1]
    if e.chance.random() < 0.2:
        node.attribute.remove(attribute)
    elif attribute.type == attribute.INT:
        attribute.i = e.chance.choice([0, 1, -1, attribute.i + 1])
    elif attribute.type == attribute.FLOAT:
        attribute.f *= e.chance.choice([2, 0, -1, 1.1])
    elif attribute.ints:
        attribute.ints[:] = e.chance.choice(
            [attribute.ints[::-1], [attribute.ints[0] + 1, *attribute.ints[1:]]]
        )


def _constant(e: Editor) -> None:
    stored = [*e.graph.initializer, *(a.t for n in e.graph.node for a in n.attribute if a.HasField("t"))]
    tensor = e.chance.choice(stored)
    values = numpy_helper.to_array(tensor).copy()
    at = e.chance.randrange(values.size)
    old = values.flat[at].item()
    with np.errstate(all="ignore"):
        values.flat[at] = np.asarray(e.chance.choice([old + 1, -old, 0, old / 2, old * 1.1])).astype(
            values.dtype
        )
    tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def _neutral(e: Editor) -> None:
    def change(value: str, like: str) -> str:
        op, number = e.chance.choice(
            [("Add", 0), ("Mul", 1), ("Sub", 0), ("Div", 1), ("Max", -1000), ("Min", 100), ("Add", 1)]
        )
        return e.node(op, value, e.constant(number, e.dtype(like)))

    e.around(change, "fi")


def _there_and_back(e: Editor) -> None:
    def change(value: str, like: str) -> str:
        code = e.chance.choice(
            [TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT32]
        )
        return e.node("Cast", e.node("Cast", value, to=code), to=e.types[like].elem_type)

    e.around(change, "fi")


def _where_as_product(e: Editor) -> None:
    at, node = e.chance.choice([(at, n) for at, n in enumerate(e.graph.node) if n.op_type == "Where"])
    condition, a, b = node.input
    code = e.types[node.output[0]].elem_type
    weights = (e.node("Cast", each, to=code) for each in (condition, e.node("Not", condition)))
    parts = [e.node("Mul", weight, value) for weight, value in zip(weights, (a, b), strict=True)]
    node.CopyFrom(helper.make_node("Add", parts, list(node.output)))
    for offset, new in enumerate(e._new, at):
        e.graph.node.insert(offset, new)


def _reciprocal(e: Editor) -> None:
    stored = {each.name: each for each in e.graph.initializer if each.data_type == TensorProto.FLOAT}
    node = e.chance.choice([n for n in e.graph.node if n.op_type == "Div" and n.input[1] in stored])
    with np.errstate(all="ignore"):
        node.op_type, node.input[1] = (
            "Mul",
            e.constant(1 / numpy_helper.to_array(stored[node.input[1]]), np.float32),
        )


def _optimised(e: Editor) -> None:
    from fusionverify.adapters.onnx import rewrites

    onnx.checker.check_model(e.model, full_check=True)  # onnxruntime aborts on some of those that it rejects.
    e.model.CopyFrom(e.chance.choice([rewrites.with_onnxruntime, rewrites.with_onnxslim])(e.model))


MUTATIONS = (
    _sibling,
    _swap,
    _bypass,
    _attribute,
    _constant,
    _neutral,
    _there_and_back,
    _where_as_product,
    _reciprocal,
    _optimised,
)
"""What *after* alone gets. Some keep the result, and some do not."""


def edited(model: Any, edits: Sequence[Callable[[Editor], None]], count: int, chance: random.Random) -> Any:
    """An edit that has no site in this model is passed over."""
    for edit in chance.sample(edits, len(edits)):
        if not count:
            break
        try:
            editor = Editor(model, chance)
            edit(editor)
        except Exception:
            continue
        model, count = editor.model, count - 1
    return model
