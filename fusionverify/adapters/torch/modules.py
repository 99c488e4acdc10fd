"""A `GraphModule` as our native program: its inputs, copies of it, and running it in eager mode."""

import copy
import io
import keyword
import logging
import operator
import os
import pickle
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch
from torch import fx

from fusionverify.adapters.torch import private
from fusionverify.ir.dtypes import FOREIGN, SMALL_FLOATS, Array, numpy_type
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.walk import fresh
from fusionverify.workers import AFTER_FORK

_KEY, _FIRST_PROCESS = "fusionverify_input", os.getpid()
RANKS = "fusionverify_origins"
"""The key in a module's `meta` of the rank metadata of its fused layers."""
EXAMPLE = "fusionverify_example"
"""The key in a module's `meta` of the inputs that the user gave with it."""
OPEN = "fusionverify_open"
"""The key in a module's `meta` that has it lifted with its sizes left open."""
AFTER_FORK.append(lambda: torch.set_num_threads(1))
# The attributes of a module, and the names that its code or a repro uses.
_RESERVED = {*dir(torch.nn.Module()), *dir(fx.GraphModule), "meta", "self", "torch", "operator", "math"}
_RESERVED |= {"_graph", "_code", "getattr", "slice", "os", "sys", "np"}


class OpenAxis(NamedTuple):
    """Those with one `symbol` have one size, from `least` to `most`."""

    axis: int
    symbol: str
    least: int
    most: int | None


class Argument(NamedTuple):
    """What a placeholder stands for: a tensor, or without a `dtype` the plain `value`.

    `order` lists the axes as they lie in memory. With `is_open`, its sizes are those of one example,
    and `axes` may say which others it takes.
    """

    shape: tuple[int, ...] = ()
    dtype: str = ""
    order: tuple[int, ...] = ()
    value: Any = None
    is_open: bool = False
    axes: tuple[OpenAxis, ...] = ()

    def filled(self, values: Any) -> Any:
        if not self.dtype:
            return self.value
        shape = values.shape if self.axes and isinstance(values, torch.Tensor) else self.shape
        x = torch.empty_permuted(
            shape, self.order or tuple(range(len(shape))), dtype=getattr(torch, self.dtype)
        )
        return x.copy_(values) if isinstance(values, torch.Tensor) else x.fill_(values)


def name_of(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def identifier(stored: str, taken: Collection[str]) -> str:
    """FX writes the names of inputs and weights into source code as they are, so a stored name must not be code."""
    plain = re.sub(r"\W|^(?=\d)|^$", "_", stored, flags=re.ASCII)
    return fresh(f"{plain}_" if keyword.iskeyword(plain) else plain, {*taken, *_RESERVED})


def argument_for(value: Any) -> Argument:
    if not hasattr(value, "dtype"):
        return Argument(value=private.size_hint(value), is_open=private.size_hint(value) is not value)
    strides = value.stride() if callable(value.stride) else value.stride
    shape, steps = ([private.size_hint(n) for n in each] for each in (value.shape, strides))
    if None in (*shape, *steps):
        raise Unsupported("a size that depends on data")
    order = sorted(range(len(shape)), key=lambda axis: -steps[axis])
    long = [axis for axis in order if shape[axis] > 1]
    is_plain = long == sorted(long) or 0 in steps
    is_open = not all(isinstance(n, int) for n in value.shape)
    return Argument(tuple(shape), name_of(value.dtype), () if is_plain else tuple(order), None, is_open)


def placeholders(gm: Any) -> list[Any]:
    return [node for node in gm.graph.nodes if node.op == "placeholder"]


def known_argument(node: Any) -> Argument | None:
    if _KEY in node.meta:
        found: Argument = node.meta[_KEY]
        return found
    keys = (key for key in ("val", "example_value", "tensor_meta") if key in node.meta)
    return next((argument_for(node.meta[key]) for key in keys), None)


def arguments(gm: Any) -> list[Argument]:
    found = [known_argument(node) for node in placeholders(gm)]
    if None in found:
        raise Unsupported("an input without an example")
    return [each for each in found if each]


def declare(gm: Any, given: Sequence[Argument]) -> Any:
    for node, argument in zip(placeholders(gm), given, strict=False):
        node.meta[_KEY] = argument
    return gm


def with_example(gm: Any, inputs: Sequence[Any]) -> Any:
    """It keeps a copy of these inputs, as far as they have values."""
    has_values = all(
        type(x) in (torch.Tensor, torch.nn.Parameter) and not x.is_meta for x in _tensors(inputs)
    )
    if has_values and len(inputs) == len(placeholders(gm)):
        gm.meta[EXAMPLE] = [x.detach().cpu().clone() if isinstance(x, torch.Tensor) else x for x in inputs]
    return gm


def _tensors(values: Sequence[Any]) -> list[Any]:
    return [x for x in values if isinstance(x, torch.Tensor)]


def candidate_inputs(gm: Any) -> Iterator[list[Any]]:
    """Inputs on which it may run. Integers are 0, which is a good index, or else 1, which is a good divisor.

    Ones make a matrix singular, so the last have a heavy diagonal.
    """
    given = arguments(gm)
    if example := gm.meta.get(EXAMPLE):
        yield [each.filled(x) for each, x in zip(given, example, strict=True)]
    yield from (_ones(gm, integer) for integer in (0, 1))
    yield [
        each.filled(1 + torch.eye(*each.shape[-2:]) if "float" in each.dtype and each.shape[1:] else 1)
        for each in given
    ]


def example_inputs(gm: Any, integer: int = 0) -> list[Any]:
    """The user's own, if there are any."""
    return next(candidate_inputs(gm)) if gm.meta.get(EXAMPLE) else _ones(gm, integer)


def _ones(gm: Any, integer: int) -> list[Any]:
    return [each.filled(1 if "float" in each.dtype else integer) for each in arguments(gm)]


def tensor_of(array: Array) -> Any:
    if array.dtype.name in FOREIGN:
        bits = torch.from_numpy(np.array(array).view(f"int{8 * array.itemsize}"))
        return bits.view(getattr(torch, array.dtype.name))
    return torch.from_numpy(np.array(array))


def array_of(x: Any) -> Array:
    x = x.detach().cpu().to_dense().resolve_neg().resolve_conj()
    if (dtype := name_of(x.dtype)) in FOREIGN:
        return np.asarray(x.view(getattr(torch, f"int{8 * x.itemsize}")).numpy().view(numpy_type(dtype)))
    return np.asarray(x.numpy())


@contextmanager
def eager() -> Iterator[None]:
    """On one thread, since a pool of threads does not survive a fork, and whatever modes the caller is in."""
    threads, is_fast = torch.get_num_threads(), torch.backends.mha.get_fastpath_enabled()
    if threads > 1:
        torch.set_num_threads(1)
    torch.backends.mha.set_fastpath_enabled(False)
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
        torch.backends.mha.set_fastpath_enabled(is_fast)
        if threads > 1 and os.getpid() == _FIRST_PROCESS:
            torch.set_num_threads(threads)


def state_of(gm: Any) -> dict[str, Any]:
    """The weights and modules that the graph uses."""
    used = (node.target for node in gm.graph.nodes if node.op in ("get_attr", "call_module"))
    return {name: operator.attrgetter(name)(gm) for name in used}


def _detached(state: dict[str, Any]) -> dict[str, Any]:
    """A pass may leave a weight that was computed with gradients on, which cannot be copied."""
    computed = {id(x): x.detach() for x in state.values() if isinstance(x, torch.Tensor) and not x.is_leaf}
    return {name: computed.get(id(value), value) for name, value in state.items()}


def reads_stored_mkl_weight(node: Any) -> bool:
    """MKL's packed weight is valid only at its own address. The node has the plain weight too."""
    return str(node.target).startswith("mkl._mkl_linear") and node.args[1].op == "get_attr"


def execute(
    gm: Any,
    inputs: Sequence[Any],
    step: Callable[[Any, Callable[[], Any]], Any] | None = None,
    shared: bool = False,
    weight: Callable[[Any], Any] | None = None,
) -> list[Any]:
    """The flat results. Unless they are `shared`, it runs on a copy of the weights. `step` makes each node's call.

    `weight` converts each tensor of that copy.
    """
    # A packed weight cannot be copied, and nothing writes to one.
    packed = {id(x): x for x in state_of(gm).values() if isinstance(x, torch.Tensor) and x.is_mkldnn}
    state = state_of(gm) if shared else copy.deepcopy(_detached(state_of(gm)), packed)
    if weight:
        state = {
            k: private.converted(x, weight) if isinstance(x, torch.nn.Module) else weight(x)
            for k, x in state.items()
        }
    given, values = iter(inputs), dict[Any, Any]()

    def call() -> Any:
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        match node.op:
            case "placeholder":
                return next(given)
            case "get_attr":
                return state[node.target]
            case "call_method":
                return getattr(args[0], node.target)(*args[1:], **kwargs)
            case "output":
                return [each for each in _flat(args[0]) if each is not None]
            case "call_function" if reads_stored_mkl_weight(node):
                return torch.nn.functional.linear(args[0], *args[2:4])
        return (state[node.target] if node.op == "call_module" else node.target)(*args, **kwargs)

    with eager(), nullcontext() if shared else private.empty_filled():
        for node in gm.graph.nodes:
            values[node] = step(node, call) if step else call()
    return list(values[node])


class ModuleCall(torch.nn.Module):  # type: ignore[misc]
    """A `GraphModule` as a callable on its own weights, which needs no generated code."""

    def __init__(self, gm: Any) -> None:
        super().__init__()
        own: Any = vars(self)
        own.update({key: vars(gm)[key] for key in ("_parameters", "_buffers", "_modules")})
        self.constants = {name: x for name, x in state_of(gm).items() if isinstance(x, torch.Tensor)}
        self._run = partial(execute, gm, shared=True)

    def forward(self, *inputs: Any) -> list[Any]:
        return self._run(inputs)


def _flat(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _flat(each)
    else:
        yield torch.tensor(value) if isinstance(value, int | float) else value


def aliases(inputs: Sequence[Any], outputs: Sequence[Any]) -> tuple[tuple[int, int], ...]:
    """The position of each output that shares memory with an input, and that of the input among the tensors."""
    tensors = (x for x in inputs if isinstance(x, torch.Tensor))
    owners = {private.storage_of(x): k for k, x in enumerate(tensors) if x.numel()}
    shared = ((k, owners.get(private.storage_of(y))) for k, y in enumerate(outputs) if y.numel())
    return tuple((k, owner) for k, owner in shared if owner is not None)


class _Use(NamedTuple):
    position: int


class Listing(NamedTuple):
    """A module as plain data. Pickling a `GraphModule` itself would trace it again."""

    nodes: list[tuple[str, str, Any, Any, Any]]
    state: dict[str, Any]
    arguments: list[Argument | None]
    ranks: str = ""
    example: list[Any] | None = None


def listing(gm: Any) -> Listing:
    uses = {node: _Use(at) for at, node in enumerate(gm.graph.nodes)}
    nodes = [
        (n.name, n.op, n.target, *fx.node.map_arg((n.args, n.kwargs), uses.__getitem__))
        for n in gm.graph.nodes
    ]
    known = [known_argument(node) for node in placeholders(gm)]
    return Listing(nodes, _detached(state_of(gm)), known, gm.meta.get(RANKS, ""), gm.meta.get(EXAMPLE))


def _linked(value: Any, made: Sequence[Any]) -> Any:
    if isinstance(value, _Use):
        return made[value.position]
    if isinstance(value, slice):
        return slice(*(_linked(each, made) for each in (value.start, value.stop, value.step)))
    if isinstance(value, dict):
        return {key: _linked(each, made) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_linked(each, made) for each in value)
    return value


def module_of(graph: Any, state: dict[str, Any]) -> Any:
    gm = private.graph_module(state, graph)
    gm.training = False
    return gm


def assembled(parts: Listing) -> Any:
    graph, made = fx.Graph(), list[Any]()
    for name, op, target, args, kwargs in parts.nodes:
        made.append(graph.create_node(op, target, _linked(args, made), _linked(kwargs, made), name))
    gm = module_of(graph, parts.state)
    gm.meta |= {RANKS: parts.ranks, EXAMPLE: parts.example}
    for node, argument in zip(placeholders(gm), parts.arguments, strict=True):
        node.meta |= {_KEY: argument} if argument else {}
    return gm


def _operator(name: str) -> Any:
    with suppress(AttributeError):
        return operator.attrgetter(name)(torch.ops)
    private.register_inductor_operators()
    return operator.attrgetter(name)(torch.ops)


_LIVE: dict[int, Any] = {}


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """The `live` objects are only named. A process that is forked from this one has them, and no other does."""

    live: Collection[int] = ()

    def persistent_id(self, value: Any) -> int | None:
        if id(value) not in self.live:
            return None
        _LIVE[id(value)] = value
        return id(value)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, private.Overload | private.Packet):
            return _operator, (str(value),)
        if isinstance(value, private.HigherOrder):
            return private.higher_order, (value.name(),)
        if isinstance(value, torch.Tensor) and value.is_mkldnn:
            return torch.Tensor.to_mkldnn, (value.to_dense(),)
        if (
            isinstance(value, torch.Tensor) and name_of(value.dtype) in SMALL_FLOATS
        ):  # Their storage does not pickle.
            return torch.Tensor.view, (value.detach().view(torch.uint8), value.dtype)
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, key: int) -> Any:
        return _LIVE.get(key)


def pickled(value: Any, live: Iterable[Any] = ()) -> bytes:
    pickler = _Pickler(buffer := io.BytesIO())
    pickler.live = set(map(id, live))
    pickler.dump(value)
    return buffer.getvalue()


def unpickled(content: bytes) -> Any:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Of PyTorch's own LeafSpec.
        return _Unpickler(io.BytesIO(content)).load()


def are_same(a: Listing, b: Listing) -> bool:
    """Names aside."""

    def equal(x: Any, y: Any) -> bool:
        if type(x) is not type(y):
            return False
        if isinstance(x, torch.Tensor):
            return bool(x.dtype == y.dtype and x.layout == y.layout and torch.equal(x, y))
        if isinstance(x, dict):
            return x.keys() == y.keys() and all(equal(x[key], y[key]) for key in x)
        if isinstance(x, list | tuple):
            return len(x) == len(y) and all(map(equal, x, y))
        return equal(vars(x), vars(y)) if isinstance(x, torch.nn.Module) else x is y or repr(x) == repr(y)

    def steps(parts: Listing) -> list[Any]:
        return [
            (op, parts.state[target] if op in ("get_attr", "call_module") else target, *rest)
            for _, op, target, *rest in parts.nodes
            if op != "placeholder"
        ]

    return len(a.arguments) == len(b.arguments) and equal(steps(a), steps(b))
