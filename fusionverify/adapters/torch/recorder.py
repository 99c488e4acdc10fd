"""The dispatch mode that writes down each ATen operator of a run as nodes of a graph."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
from msgspec.structs import replace

from fusionverify.adapters.torch import private
from fusionverify.adapters.torch.custom import REFERENCES, agree, fits_its_kernel
from fusionverify.adapters.torch.dispatches import Dispatch, tensors_in
from fusionverify.adapters.torch.kernels import MASK_NOTE, as_the_kernel, masking, probabilities, resampled
from fusionverify.adapters.torch.memory import Storages
from fusionverify.adapters.torch.modules import (
    array_of,
    name_of,
    reads_stored_mkl_weight,
)
from fusionverify.adapters.torch.operators import OURS, PROMOTING
from fusionverify.ir.dtypes import DTYPES, INTEGERS, stored
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Node, Type
from fusionverify.ir.inference import apply_node
from fusionverify.ir.ops import OPERATORS
from fusionverify.ir.scalars import COMPARISONS, STEPS
from fusionverify.ir.tensors import Fixed, Tensor, Tensors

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
}
_COPIES = {"clone", "_to_copy", "lift_fresh_copy", "prims.convert_element_type"}
_SPLITS = {"split", "split_with_sizes", "unbind", "unsafe_split", "unsafe_split_with_sizes"}
_RAW_READS = {"numpy", "tolist", "data_ptr", "__array__", "__dlpack__"}
_OF_SHAPES = {"empty", "empty_strided", "zeros", "ones", "full", "zero"}


def _plain(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _type(x: Any) -> tuple[tuple[int, ...], str]:
    return tuple(x.shape), name_of(x.dtype)


class DrawsRandomly(Exception):
    pass


class _RawReads(private.FunctionMode):  # type: ignore[misc]
    """Data that leaves PyTorch is not dispatched, and would come back looking like a constant."""

    def __init__(self, recorder: "OperatorRecorder") -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, recorder = getattr(function, "__name__", ""), self._recorder
        if name in _RAW_READS and not recorder.memory.is_fixed(args[0]):
            recorder.gap = recorder.gap or f"data that leaves PyTorch through {name}"
        return function(*args, **(kwargs or {}))


class OperatorRecorder(private.DispatchMode):
    """After a `gap` it only lets the run go on, to learn the interface.

    With `is_seeded`, each run of either side makes the same draws, so a draw is a function of its place among them.
    """

    supports_higher_order_operators = True

    def __init__(self, is_seeded: bool = False) -> None:
        super().__init__()
        self.memory, self.gap = Storages(), ""
        self.decomposed: dict[str, None] = {}
        self.unread: dict[str, None] = {}
        self.notes: dict[str, None] = {}
        self._active: list[Any] = []
        self._is_seeded, self._draws, self._names_its_nodes = is_seeded, 0, False

    @contextmanager
    def alone(self) -> Iterator[None]:
        """For a program that has no nodes of its own. Ours are then named after the operators."""
        self._names_its_nodes = True
        with _RawReads(self), self:
            yield

    def step(self, node: Any, call: Callable[[], Any]) -> Any:
        """For one node of a `GraphModule`."""
        memory = self.memory
        if node.op in ("placeholder", "output"):
            return call()
        if node.op == "get_attr":
            is_plain = isinstance(weight := call(), torch.Tensor) and not weight.is_mkldnn
            if is_plain and not memory.is_known(weight) and name_of(weight.dtype) in DTYPES:
                memory.bind(weight, memory.constant(weight, node.name), is_fixed=True, is_outside=True)
            return weight
        if node.op == "call_function" and reads_stored_mkl_weight(node):
            self.unread["the copy of a weight that MKL has packed"] = None
        with self._labelled(node.name), self:
            return call()

    @contextmanager
    def _labelled(self, label: str) -> Iterator[None]:
        memory, start = self.memory, len(self.memory.parts.nodes)
        memory.label, names, self._names_its_nodes = label, self._names_its_nodes, False
        try:
            yield
        finally:
            memory.parts.nodes[start:] = (replace(each, label=label) for each in memory.parts.nodes[start:])
            self._names_its_nodes = names

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not isinstance(op, private.Overload):
            if inner := private.unfunctionalised(op):
                with self:
                    return inner(*args, **(kwargs or {}))
            self.gap = self.gap or f"the operator {op.__name__}"
            return op(*args, **(kwargs or {}))
        call = Dispatch(op, args, kwargs or {})
        with self._labelled(call.name.rpartition(".")[2]) if self._names_its_nodes else nullcontext():
            return self._dispatch(call)

    def _dispatch(self, call: Dispatch) -> Any:
        if call.is_random and not self._is_seeded:
            raise DrawsRandomly(f"the random operator {call.name}")
        if self.gap:
            return call()
        if users := self._users_code(call):
            with _RawReads(self), self:
                return users(*call.args, **call.kwargs)
        if inner := private.composite(call.op) or as_the_kernel(self.memory, call):
            with self:
                return inner(*call.args, **call.kwargs)
        if call.is_random:
            self._or_gap(self._draw, call, result := call())
            return result
        if call.written and torch.Tag.inplace_view not in call.op.tags:
            self._or_gap(self._write, call)
            return call()
        self._or_gap(self._record, call, result := call())
        return result

    def _users_code(self, call: Dispatch) -> Callable[..., Any] | None:
        """The reference of a custom operator, or its kernel if that is written in Python, to be recorded in its place."""
        op = call.op
        if op in REFERENCES:
            if fits_its_kernel(op, call.args, call.kwargs):
                self.notes[f"its reference stands for {op}"] = None
                return REFERENCES[op]
            self.unread[f"{op}, whose kernel does not agree with its reference"] = None
        kernel: Callable[..., Any] | None = (
            None if op.namespace in ("aten", "prims") else private.python_kernel(op)
        )
        return kernel

    def _draw(self, call: Dispatch, result: Any) -> None:
        """The tensor that a draw is like, or that it overwrites, is no operand of it."""
        memory, self._draws = self.memory, self._draws + 1
        if len(call.written) > 1 or not isinstance(result, torch.Tensor):
            raise Unsupported(f"the random operator {call.name}")
        is_template = call.name.endswith(("_like", "_"))
        arguments = {key: x for key, x in call.given.items() if not (is_template and key == "self")}
        # The order in memory decides which element gets which number.
        place = f"draw {self._draws} at the strides {result.stride()}"
        (name,) = self._unknown(call.name.removesuffix("_like"), arguments, [result], place)
        if call.written:
            memory.write(result, name, is_fixed=False)
        else:
            memory.bind(result, name)

    def _or_gap(self, record: Callable[..., None], *args: Any) -> None:
        try:
            record(*args)
        except Unsupported as gap:
            self.gap = str(gap)

    def _write(self, call: Dispatch) -> None:
        """As the operator that gives a new tensor, whose result is then stored."""
        packet = getattr(torch.ops.aten, call.name.removesuffix("_"), None)
        is_out = call.written == ["out"] and isinstance(call.given["out"], torch.Tensor)
        if packet is None or not (is_out or (call.written == ["self"] and call.name.endswith("_"))):
            raise Unsupported(f"the operator {call.name}, which writes in place,")
        target = call.given[call.written[0]]
        if call.name == "copy_" and (source := call.given["src"]).shape == target.shape:
            self.memory.write(target, self._cast(source, name_of(target.dtype)), self.memory.is_fixed(source))
            return
        keywords = {k: v for k, v in call.kwargs.items() if k != "out"}
        if (
            is_out and "dtype" in call.given and call.given["dtype"] is None
        ):  # It then computes in the type of `out`.
            keywords["dtype"] = target.dtype
        try:
            with self:
                value = packet(*call.args, **keywords)
        except RuntimeError:
            raise Unsupported(f"this call of {call.name}") from None
        if value.shape != target.shape:
            raise Unsupported(f"{call.name} into a tensor of another shape")
        self.memory.write(target, self._cast(value, name_of(target.dtype)), self.memory.is_fixed(value))

    def _cast(self, x: Any, dtype: str) -> str:
        if name_of(x.dtype) == dtype:
            return self.memory.read(x)
        if {name_of(x.dtype), dtype} <= DTYPES:
            return self.memory.node("cast", self.memory.read(x), dtype=dtype)
        like = torch.empty(x.shape, dtype=getattr(torch, dtype), device="meta")
        return self._unknown("aten.to.dtype", {"self": x}, [like], dtype)[0]

    def _record(self, call: Dispatch, result: Any) -> None:
        memory, results = self.memory, tensors_in(result)
        is_fixed = all(map(memory.is_fixed, call.tensors))
        if any(x.layout != torch.strided for x in results) or call.name in ("set_", "resize_"):
            raise Unsupported(f"the operator {call.name}")
        if call.given.get("training") and call.given.get("running_mean") is not None:
            raise Unsupported("this update of running statistics")
        if not results:
            if result is not None and not is_fixed and torch.Tag.data_dependent_output in call.op.tags:
                raise Unsupported("a Python value that depends on the input")
            return
        names: Sequence[str] | None
        if call.name == "lift_fresh":
            names, is_fixed = [memory.constant(results[0])], True
        elif not call.tensors or call.name.removeprefix("new_").removesuffix("_like") in _OF_SHAPES:
            fill = memory.unwritten if "empty" in call.name else memory.filled
            names, is_fixed = [*map(fill, results)], True
        elif (names := self._moved(call, results)) is None:
            if all(map(memory.is_known, results)):  # A view, which the memory works out when it is read.
                return
            if names := masking(memory, call) if self._is_seeded else None:
                self.notes[MASK_NOTE] = None
            names = names or probabilities(memory, call) or resampled(memory, call, results[0])
            names = names or self._modelled(call, results) or self._decomposed(call, results)
            names = names or ([*map(memory.constant, results)] if is_fixed else self._opaque(call, results))
        for x, name in zip(results, names, strict=True):
            memory.bind(x, name, is_fixed)

    def _moved(self, call: Dispatch, results: Sequence[Any]) -> list[str] | None:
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

    def _common_type(self, call: Dispatch, result: Any) -> str | None:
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
            is_known = dtype == name_of(value.dtype) == "int64" and self.memory.is_fixed(value)
            known = Fixed(lambda: array_of(value)) if is_known else None
            return self._cast(value, dtype), Tensor(tuple(value.shape), dtype, fixed=known)
        dtype = dtype or name_of(like.dtype)
        wide = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
        name = self.memory.constant(wide.to(getattr(torch, dtype)))
        return name, Tensors().literal(self.memory.parts.constants[-1].array, dtype)

    def _modelled(self, call: Dispatch, results: Sequence[Any]) -> list[str] | None:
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

    def _decomposed(self, call: Dispatch, results: Sequence[Any]) -> list[str] | None:
        """None also if that only leads to an operator without a model, which is then better named as it was called."""
        if call.op in self._active or (function := private.decomposition(call.op)) is None:
            return None
        self._active.append(call.op)
        noted, parts, start = dict(self.decomposed), None, len(self.memory.parts.nodes)
        with suppress(Exception), self:
            parts = tensors_in(function(*call.args, **call.kwargs))
        self._active.pop()
        has_gap = self.gap or any(node.types and not node.more for node in self.memory.parts.nodes[start:])
        self.gap = ""
        is_alike = parts is not None and [*map(_type, parts)] == [*map(_type, results)]
        if parts is None or has_gap or not is_alike or not all(map(agree, results, parts)):
            self.decomposed = noted
            return None
        self.decomposed = noted | ({call.name: None} if call.op.namespace == "aten" else {})
        return [self.memory.read(x) for x in parts]

    def _opaque(self, call: Dispatch, results: Sequence[Any]) -> list[str]:
        if torch.Tag.dynamic_output_shape in call.op.tags:
            raise Unsupported(f"the operator {call.name}, whose shape depends on the input,")
        # A kernel of the user's may well ignore strides, and then they are part of what it is given.
        layouts = [(x.stride(), x.storage_offset()) for x in call.tensors if call.op.namespace != "aten"]
        return self._unknown(str(call.op), call.given, results, f"{layouts or ''}")

    def _unknown(self, op: str, given: dict[str, Any], results: Sequence[Any], more: str) -> list[str]:
        """A function of which only this is known: equal arguments give equal results."""
        parts = self.memory.parts
        text = str(private.tree_map(lambda x: "_" if isinstance(x, torch.Tensor) else x, given))
        inputs = [self.memory.read(x) for x in tensors_in(given)]
        op = op if "." in op else f"aten.{op}.random"
        names = parts.several(len(results), op, *inputs, name=self.memory.label, arguments=text + more)
        parts.nodes[-1] = replace(parts.nodes[-1], types=tuple(Type(*_type(x)) for x in results))
        return names
