"""Lifting a module by running it and recording the ATen operators that eager mode dispatches.

So any way to write a call is read alike, and PyTorch itself gives each result's type and layout.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from msgspec.structs import replace

from fusionverify.adapters.torch import private
from fusionverify.adapters.torch.memory import Layout, Storages
from fusionverify.adapters.torch.modules import (
    aliases,
    arguments,
    candidate_inputs,
    execute,
    name_of,
    placeholders,
    reads_stored_mkl_weight,
)
from fusionverify.adapters.torch.operators import OURS, PROMOTING
from fusionverify.ir.dtypes import DTYPES, INTEGERS, stored
from fusionverify.ir.errors import Malformed, Unsupported, one_line
from fusionverify.ir.graph import Graph, Input, Node, Type
from fusionverify.ir.inference import apply_node
from fusionverify.ir.ops import OPERATORS
from fusionverify.ir.reasons import Reason
from fusionverify.ir.scalars import COMPARISONS, STEPS
from fusionverify.ir.tensors import Tensor, Tensors

# Arguments that change no value, or that the type of the result says already.
_IDLE = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_IDLE |= {"benchmark", "deterministic", "cudnn_enabled", "allow_tf32"}
_IDLE |= {"padding_idx", "scale_grad_by_freq", "sparse", "sparse_grad"}
_RESHAPES = {
    "view",
    "_unsafe_view",
    "_reshape_alias",
    "squeeze",
    "unsqueeze",
    "alias",
    "detach",
    "lift_fresh",
}
_COPIES = {"clone", "_to_copy", "lift_fresh_copy", "prims.convert_element_type"}
_SPLITS = {"split", "split_with_sizes", "unbind", "unsafe_split", "unsafe_split_with_sizes"}
_OF_SHAPES = {"empty", "empty_strided", "zeros", "ones", "full", "zero"}


def _tensors(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple):
        return [x for each in (value.values() if isinstance(value, dict) else value) for x in _tensors(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def _plain(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _type(x: Any) -> tuple[tuple[int, ...], str]:
    return tuple(x.shape), name_of(x.dtype)


class _Dispatch:
    def __init__(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.op, self.args, self.kwargs, self.schema = op, args, kwargs, private.schema(op)
        self.name = op.overloadpacket.__name__ if op.namespace == "aten" else str(op.overloadpacket)
        self.given = {each.name: each.default_value for each in self.schema.arguments}
        self.given |= dict(zip(self.given, args, strict=False)) | kwargs
        self.tensors = _tensors(self.given)
        self.written = [
            each.name for each in self.schema.arguments if each.alias_info and each.alias_info.is_write
        ]

    def __call__(self) -> Any:
        return self.op(*self.args, **self.kwargs)

    @property
    def is_random(self) -> bool:
        is_idle = self.given.get("dropout_p") == 0 or self.given.get("train") is False
        return torch.Tag.nondeterministic_seeded in self.op.tags and not is_idle


class _Random(Exception):
    pass


class _Dispatches(private.DispatchMode):
    """After a `gap` it only lets the run go on, to learn the interface."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.memory, self.gap = Storages(), ""
        self.decomposed: dict[str, None] = {}
        self.unread: dict[str, None] = {}
        self._active: list[Any] = []
        self._weights: dict[str, Any] = {}

    def step(self, node: Any, call: Callable[[], Any]) -> Any:
        memory, start = self.memory, len(self.memory.parts.nodes)
        memory.label = node.name
        if node.op in ("placeholder", "output"):
            return call()
        if node.op == "get_attr":
            if isinstance(weight := call(), torch.Tensor) and not weight.is_mkldnn:
                self._weights[node.target] = weight
                if not memory.is_known(weight) and name_of(weight.dtype) in DTYPES:
                    memory.bind(weight, memory.constant(weight, node.name), is_fixed=True)
            return weight
        if node.op == "call_function" and reads_stored_mkl_weight(node):
            self.unread["the copy of a weight that MKL has packed"] = None
        with self:
            result = call()
        memory.parts.nodes[start:] = (replace(each, label=node.name) for each in memory.parts.nodes[start:])
        return result

    def written_weights(self) -> Iterator[str]:
        return (f"a write to {name}" for name, x in self._weights.items() if self.memory.is_written(x))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not isinstance(op, private.Overload):
            self.gap = self.gap or f"the operator {op.__name__}"
            return op(*args, **(kwargs or {}))
        call = _Dispatch(op, args, kwargs or {})
        if call.is_random:
            raise _Random(f"the random operator {call.name}")
        if self.gap:
            return call()
        if composite := private.composite(op):
            with self:
                return composite(*call.args, **call.kwargs)
        if call.written and torch.Tag.inplace_view not in op.tags:
            self._or_gap(self._write, call)
            return call()
        self._or_gap(self._record, call, result := call())
        return result

    def _or_gap(self, record: Callable[..., None], *args: Any) -> None:
        try:
            record(*args)
        except Unsupported as gap:
            self.gap = str(gap)

    def _write(self, call: _Dispatch) -> None:
        """As the operator that gives a new tensor, whose result is then stored."""
        packet = getattr(torch.ops.aten, call.name.removesuffix("_"), None)
        is_out = call.written == ["out"] and isinstance(call.given["out"], torch.Tensor)
        if packet is None or not (is_out or (call.written == ["self"] and call.name.endswith("_"))):
            raise Unsupported(f"the operator {call.name}, which writes in place,")
        target = call.given[call.written[0]]
        try:
            with self:
                value = packet(*call.args, **{k: v for k, v in call.kwargs.items() if k != "out"})
        except RuntimeError:
            raise Unsupported(f"this call of {call.name}") from None
        if value.shape != target.shape:
            raise Unsupported(f"{call.name} into a tensor of another shape")
        self.memory.write(target, self._cast(value, name_of(target.dtype)), self.memory.is_fixed(value))

    def _cast(self, x: Any, dtype: str) -> str:
        name = self.memory.read(x)
        return name if name_of(x.dtype) == dtype else self.memory.node("cast", name, dtype=dtype)

    def _record(self, call: _Dispatch, result: Any) -> None:
        memory, results = self.memory, _tensors(result)
        is_fixed = all(map(memory.is_fixed, call.tensors))
        if any(x.layout != torch.strided for x in results) or call.name in ("set_", "resize_"):
            raise Unsupported(f"the operator {call.name}")
        if call.given.get("training") and call.given.get("running_mean") is not None:
            if not all(memory.is_fixed(call.given[name]) for name in ("running_mean", "running_var")):
                raise Unsupported("the update of running statistics")
            self.unread["the update of running statistics"] = None
        if not results:
            if result is not None and not is_fixed and torch.Tag.data_dependent_output in call.op.tags:
                raise Unsupported("a Python value that depends on the input")
            return
        names: Sequence[str] | None
        if not call.tensors or call.name.removeprefix("new_").removesuffix("_like") in _OF_SHAPES:
            fill = memory.unwritten if "empty" in call.name else memory.filled
            names, is_fixed = [*map(fill, results)], True
        elif (names := self._moved(call, results)) is None:
            if all(map(memory.is_known, results)):  # A view, which the memory works out when it is read.
                return
            names = self._modelled(call, results) or self._decomposed(call, results)
            names = names or ([*map(memory.constant, results)] if is_fixed else self._opaque(call, results))
        for x, name in zip(results, names, strict=True):
            memory.bind(x, name, is_fixed)

    def _moved(self, call: _Dispatch, results: Sequence[Any]) -> list[str] | None:
        memory, given, x, y = self.memory, call.given, call.tensors[0], results[0]
        if call.name in _COPIES or (call.name in STEPS and not x.is_floating_point()):
            return [self._cast(x, name_of(y.dtype))]
        if call.name in _RESHAPES and x.dtype == y.dtype:
            return [memory.reshaped(memory.read(x), x.shape, y.shape)]
        if call.name == "view" and x.shape == y.shape and all(name_of(z.dtype)[0] in "iu" for z in (x, y)):
            return [self._cast(x, name_of(y.dtype))] if name_of(y.dtype) in INTEGERS else None
        if call.name == "expand":
            return [
                memory.read(x)
                if x.shape == y.shape
                else memory.node("expand", memory.read(x), shape=tuple(y.shape))
            ]
        if call.name in ("permute", "transpose", "t") and x.dim() > 1:
            order, a, b = list(range(x.dim())), given.get("dim0", 0), given.get("dim1", 1)
            order[a], order[b] = order[b], order[a]
            return [
                memory.node("transpose", memory.read(x), axes=[k % x.dim() for k in given.get("dims", order)])
            ]
        if call.name not in ("slice", "select", *_SPLITS):
            return None
        axis = given["dim"] % x.dim()
        if call.name == "slice":
            spans = [range(x.shape[axis])[given["start"] : given["end"] : given["step"]]]
        else:
            sizes = [each.shape[axis] if each.dim() == x.dim() else 1 for each in results]
            start = given["index"] % x.shape[axis] if call.name == "select" else 0
            spans = [range(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=start))]
        return [self._sliced(x, axis, span, each.shape) for span, each in zip(spans, results, strict=True)]

    def _sliced(self, x: Any, axis: int, span: range, shape: Sequence[int]) -> str:
        name = self.memory.read(x)
        if len(span) != x.shape[axis]:
            name = self.memory.node(
                "slice", name, axis=axis, start=span.start, stop=span.stop, step=span.step
            )
        return self.memory.reshaped(name, (*x.shape[:axis], len(span), *x.shape[axis + 1 :]), shape)

    def _common_type(self, call: _Dispatch, result: Any) -> str | None:
        """In which it computes. A narrow float is scaled in float32 by a single number that it cannot hold."""
        if call.name.startswith("logical_"):
            return "bool"
        if call.name in COMPARISONS:
            return name_of(torch.result_type(*call.args[:2]))
        if torch.Tag.pointwise not in call.op.tags and call.name not in PROMOTING:
            return None
        dtype = name_of(result.dtype)
        if dtype not in ("float16", "bfloat16") or call.name not in ("mul", "div"):
            return dtype
        if isinstance(factor := call.args[1], torch.Tensor):
            return "float32" if factor.numel() == 1 and factor.dtype != result.dtype else dtype
        return "float32" if stored(factor, dtype) != factor else dtype

    def _operand(self, value: Any, dtype: str | None, like: Any) -> tuple[str, Tensor | None]:
        if value is None:
            return "", None
        if isinstance(value, torch.Tensor):
            dtype = dtype or name_of(value.dtype)
            return self._cast(value, dtype), Tensor(tuple(value.shape), dtype)
        dtype = dtype or name_of(like.dtype)
        wide = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
        name = self.memory.constant(wide.to(getattr(torch, dtype)))
        return name, Tensors().literal(self.memory.parts.constants[-1].array, dtype)

    def _modelled(self, call: _Dispatch, results: Sequence[Any]) -> list[str] | None:
        """None unless the model knows each argument that was given, and agrees on the type of the result."""
        op, memory = OURS.get(call.name, f"aten.{call.name}"), self.memory
        if op not in OPERATORS or any(name_of(x.dtype) not in DTYPES for x in (*call.tensors, *results)):
            return None
        known, common = OPERATORS[op].schema.attributes, self._common_type(call, results[0])
        attrs: dict[str, Any] = {"infinite": True} if "infinite" in known and memory.infinite else {}
        operands = []
        for each in call.schema.arguments:
            value, kind = call.given[each.name], str(each.type)
            if each.name in known:
                attrs |= (
                    {} if value is None or value == known[each.name].default else {each.name: _plain(value)}
                )
            elif "Tensor" in kind or "number" in kind:
                dtype = None if each.name in ("condition", "mask") else common
                operands += [
                    self._operand(x, dtype, results[0]) for x in (value if "List" in kind else [value])
                ]
            elif each.name not in _IDLE and value != each.default_value:
                return None
        node = Node(op, tuple(name for name, _ in operands), memory.label, tuple(sorted(attrs.items())))
        try:
            made = apply_node(Tensors(), node, [kind for _, kind in operands], None)
        except (Malformed, Unsupported):
            return None
        if not made[0] or made[0].shape != tuple(results[0].shape) or len(made) < min(len(results), 2):
            return None
        fitting = list(
            itertools.takewhile(lambda p: p[0] and p[0].shape == p[1].shape, zip(made, results, strict=False))
        )
        names = memory.parts.several(len(fitting), op, *node.inputs, name=memory.label, **attrs)
        for k, (computed, x) in enumerate(fitting):
            if computed and computed.dtype != name_of(x.dtype):
                names[k] = memory.node("cast", names[k], dtype=name_of(x.dtype))
        return names + (self._opaque(call, results)[len(names) :] if results[len(names) :] else [])

    def _decomposed(self, call: _Dispatch, results: Sequence[Any]) -> list[str] | None:
        """None also if that only leads to an operator without a model, which is then better named as it was called."""
        if call.op in self._active or (function := private.decomposition(call.op)) is None:
            return None
        self._active.append(call.op)
        noted, parts, start = dict(self.decomposed), None, len(self.memory.parts.nodes)
        with suppress(Exception), self:
            parts = _tensors(function(*call.args, **call.kwargs))
        self._active.pop()
        has_gap = self.gap or any(node.types and not node.more for node in self.memory.parts.nodes[start:])
        self.gap = ""
        if parts is None or has_gap or [*map(_type, parts)] != [*map(_type, results)]:
            self.decomposed = noted
            return None
        self.decomposed = noted | ({call.name: None} if call.op.namespace == "aten" else {})
        return [self.memory.read(x) for x in parts]

    def _opaque(self, call: _Dispatch, results: Sequence[Any]) -> list[str]:
        if torch.Tag.dynamic_output_shape in call.op.tags:
            raise Unsupported(f"the operator {call.name}, whose shape depends on the input,")
        parts = self.memory.parts
        text = str(private.tree_map(lambda x: "_" if isinstance(x, torch.Tensor) else x, call.given))
        inputs = [self.memory.read(x) for x in call.tensors]
        names = parts.several(len(results), str(call.op), *inputs, name=self.memory.label, arguments=text)
        parts.nodes[-1] = replace(parts.nodes[-1], types=tuple(Type(*_type(x)) for x in results))
        return names


def _recorded(gm: Any, inputs: list[Any]) -> Graph:
    recorder = _Dispatches()
    memory, tensors = recorder.memory, {}
    for node, x in zip(placeholders(gm), inputs, strict=True):
        if isinstance(x, torch.Tensor):
            memory.bind(x, name := memory.parts.input(node.name, *_type(x)))
            tensors[name] = x.detach()
    results = execute(gm, inputs, recorder.step)
    if not all(isinstance(x, torch.Tensor) for x in results):
        raise Unsupported("a result that is neither a tensor nor a number")
    is_open = any(each.is_open for each in arguments(gm))
    unread = (*recorder.unread, *recorder.written_weights(), *["sizes other than the example's"] * is_open)
    given = (x for x in inputs if isinstance(x, torch.Tensor))
    moved = (
        name for (name, old), x in zip(tensors.items(), given, strict=True) if Layout.of(old) != Layout.of(x)
    )
    unread += tuple(f"a change to the shape or strides of {name}" for name in moved)
    ports: tuple[Input, ...] = tuple(memory.parts.inputs)
    shared = aliases(inputs, results)
    try:
        if recorder.gap:
            raise Unsupported(recorder.gap)
        outputs = [memory.read(x) for x in results]
        written = [name for name, x in tensors.items() if memory.is_written(x)]
        outputs += [
            memory.parts.node("identity", memory.read(tensors[n]), name=f"{n} afterwards") for n in written
        ]
    except Unsupported as gap:
        names = (*(f"result_{k}" for k in range(len(results))), *(f"{name} afterwards" for name in tensors))
        return Graph(ports, (), (), names, opaque=str(gap), written=tuple(tensors), aliases=shared)
    listed = ", ".join(recorder.decomposed)
    notes = (f"PyTorch's own decomposition stands for {listed}",) if listed else ()
    graph = replace(
        memory.parts.graph(*outputs), notes=notes, unread=unread, written=tuple(written), aliases=shared
    )
    graph = graph.with_nodes(graph.nodes)
    is_garbage = memory.shows_unwritten(graph)
    return replace(graph, unread=(*unread, "memory that was never written")) if is_garbage else graph


def lift(gm: Any) -> Graph:
    for inputs in candidate_inputs(gm):
        try:
            return _recorded(gm, inputs)
        except (_Random, NotImplementedError) as error:
            raise Unsupported(str(error).partition("\n")[0][:200]) from None
        except (Unsupported, MemoryError):
            raise
        except Exception as error:
            failure = error
    errors = []
    for inputs in candidate_inputs(gm):
        try:
            execute(gm, inputs)
        except Exception as error:
            errors.append(error)
        else:
            raise Unsupported(f"a call that raises {one_line(failure)} while it is recorded")
    raise Malformed(Reason.DOES_NOT_LOAD, f"in eager mode it raises {one_line(errors[0])}")
