"""From a module to the graph of its calls as they are written, which edits can vary."""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from msgspec.structs import replace
from torch import fx

from fusionverify.adapters.torch import allowlist, calls, private
from fusionverify.adapters.torch.calls import Parameter, encoded
from fusionverify.adapters.torch.custom import written_by
from fusionverify.adapters.torch.modules import (
    arguments,
    array_of,
    candidate_inputs,
    execute,
    name_of,
    placeholders,
    state_of,
)
from fusionverify.ir.assembly import Assembly
from fusionverify.ir.errors import Unsupported, one_line
from fusionverify.ir.graph import Graph

WRITTEN, EFFECT, ORDER, BARE = "written as ", "effect", "order of ", "bare result"
"""Habits: how a call is spelt, an output that is only there for its write, an input's layout, and no tuple."""


class _Name(str):
    """A tensor among a call's arguments."""


def _fits(parameter: Parameter, value: Any) -> bool:
    items = list(value) if isinstance(value, list | tuple) else [value]
    if value is None:
        return parameter.default is None or "Optional" in parameter.kind or "None" in parameter.kind
    if any(isinstance(each, _Name) for each in items):
        return parameter.is_operand and parameter.is_list != isinstance(value, _Name)
    if isinstance(value, torch.dtype) != (parameter.name == "dtype"):
        return False
    return not (isinstance(value, list | tuple) and parameter.kind in ("int", "SymInt"))


def _bind(op: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[str], dict[str, Any], str]:
    """The operands, the attributes, and how the call is written. Raises `ValueError` if this is not its overload."""
    if (listed := calls.parameters(op)) is None:
        settings = {f"arg{k}": each for k, each in enumerate(args) if not isinstance(each, _Name)} | dict(
            kwargs
        )
        if any(isinstance(each, _Name) for each in private.tree_leaves(settings)):
            raise Unsupported(f"this way to pass tensors to {op}")
        return (
            [each for each in args if isinstance(each, _Name)],
            {k: encoded(v) for k, v in settings.items()},
            "",
        )
    positional, written = [each for each in listed if not each.is_keyword_only], str(len(args))
    is_spread = len(positional) == 2 and positional[1].is_list and positional[1].is_required
    if (
        is_spread
        and op.startswith("torch.Tensor.")
        and args[1:]
        and all(type(each) is int for each in args[1:])
    ):
        args, written = (args[0], tuple(args[1:])), "*"
    by_keyword = {each.keyword: each for each in listed}
    keywords = {{"axis": "dim", "self": "input"}.get(key, key): value for key, value in kwargs.items()}
    if len(args) > len(positional) or not by_keyword.keys() >= keywords.keys():
        raise ValueError
    given = dict(zip(positional, args, strict=False)) | {
        by_keyword[key]: value for key, value in keywords.items()
    }
    required = (each for each in listed if each.is_required)
    if not all(each in given for each in required) or not all(_fits(*item) for item in given.items()):
        raise ValueError
    operands: list[str] = []
    for each in sorted((each for each in listed if each.is_operand), key=lambda each: each.is_list):
        value = given.get(each)
        operands += (
            [x or "" for x in value or ()] if each.is_list else [value if isinstance(value, _Name) else ""]
        )
    attrs = {
        each.name: encoded(value)
        for each, value in given.items()
        if not (each.is_operand and (each.is_list or isinstance(value, _Name)))
        and not (value is None and (each.default is None or each.is_operand))
    }
    return operands, attrs, written


def module_call(made: Any) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The operator of a module, its weights and its attributes."""
    op = calls.path_of(type(made))
    listed = (calls.parameters(op) or ())[1:]
    weights = {each.name: getattr(made, each.name, None) for each in listed if each.is_operand}
    settings = {each: getattr(made, each.keyword, each.default) for each in listed if not each.is_operand}
    if made.state_dict().keys() - {*weights, "num_batches_tracked"}:
        raise Unsupported(f"the module {type(made).__name__}")

    def is_usual(each: Parameter, value: Any) -> bool:
        is_idle = each.name == "training" and not ("running_mean" in weights or "Dropout" in op)
        return is_idle or (set(value) if isinstance(value, tuple) else {value}) == {each.default}

    return (
        op,
        weights,
        {each.name: encoded(value) for each, value in settings.items() if not is_usual(each, value)},
    )


def _written_arguments(node: Any) -> list[Any]:
    op = (
        private.overload_of(node.target)
        if isinstance(node.target, private.Overload | private.Packet)
        else None
    )
    return written_by(op, node.args, dict(node.kwargs)) if op else []


class _Transcript:
    def __init__(self, gm: Any) -> None:
        self.parts, self.habits, self._state = Assembly(), list[tuple[str, str]](), state_of(gm)
        self._values: dict[Any, Any] = {}
        self._weights: dict[int, _Name] = {}
        self._tensors: list[Any] = []
        self._dtypes: dict[str, str] = {}
        self.effects: list[str] = []
        self.outputs: list[str] = []
        for node, each in zip(placeholders(gm), arguments(gm), strict=True):
            self._values[node] = _Name(self.parts.input(node.name, *each[:2])) if each.dtype else each.value
            self.habits += [(ORDER + node.name, " ".join(map(str, each.order)))] * bool(each.order)

    def _weight(self, x: Any, name: str) -> _Name:
        if id(x) not in self._weights:
            self._weights[id(x)] = _Name(self.parts.constant(name, array_of(x)))
        return self._weights[id(x)]

    def step(self, node: Any, call: Callable[[], Any]) -> Any:
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), self._values.__getitem__)
        versions = [private.version_of(x) for x in self._tensors]
        result = call()
        tensors = [x for x in private.tree_leaves(result) if isinstance(x, torch.Tensor)]
        if node.op == "output":
            self.outputs = [each for each in private.tree_leaves(args) if isinstance(each, _Name)]
            self.habits += [(BARE, "")] * isinstance(args[0], _Name)
        elif node.op == "get_attr":
            self._values[node] = self._weight(self._state[node.target], node.name) if tensors else result
        elif node.op == "placeholder":
            pass
        elif node.target is operator.getitem and not isinstance(args[0], _Name):
            self._values[node] = args[0][args[1]]
        elif not tensors and (written := _written_arguments(node)):
            # The operator gives nothing, so what it writes to stands for its results.
            names = [_Name(each) for each in self._call(node, args, kwargs, len(written))]
            self._dtypes |= {
                name: self._dtypes[self._values[x]] for name, x in zip(names, written, strict=True)
            }
            self._values |= {node: None, **dict(zip(written, names, strict=True))}
            self.effects += names[:1]
        elif not tensors:  # Such as a size, which is taken as it is.
            self._values[node] = result
        else:
            names = [_Name(each) for each in self._call(node, args, kwargs, len(tensors))]
            self._values[node] = names[0] if isinstance(result, torch.Tensor) else names
            self.effects += names[:1] if versions != [private.version_of(x) for x in self._tensors] else []
        self._tensors += tensors
        names = private.tree_leaves(self._values.get(node))
        self._dtypes |= {name: name_of(x.dtype) for name, x in zip(names, tensors, strict=False)}
        return result

    def _call(self, node: Any, args: Any, kwargs: Any, count: int) -> list[str]:
        if node.op == "call_module":
            (op, weights, attrs), written = module_call(self._state[node.target]), ""
            names = ("" if x is None else self._weight(x, f"{node.name}_{key}") for key, x in weights.items())
            operands = [*args, *kwargs.values(), *names]
        else:
            is_method = node.op == "call_method"
            path = allowlist.admit(f"torch.Tensor.{node.target}") if is_method else calls.path_of(node.target)
            for op in calls.spellings_of(path):
                with suppress(ValueError):
                    operands, attrs, written = _bind(op, args, kwargs)
                    break
            else:
                raise Unsupported(f"this call of {path}")
        if op.startswith("torch.ops.") and not op.startswith(("torch.ops.aten.", "torch.ops.prims.")):
            attrs[calls.KINDS] = calls.kinds_of(self._dtypes[name] for name in operands if name)
        while operands and not operands[-1]:
            operands.pop()
        outputs = self.parts.several(count, op, *map(str, operands), name=node.name, **attrs)
        self.habits += [(WRITTEN + outputs[0], written)] * bool(written)
        return outputs


def transcribed(gm: Any) -> Graph:
    for inputs in candidate_inputs(gm):
        transcript = _Transcript(gm)
        try:
            with torch.random.fork_rng(devices=[]):
                state = torch.get_rng_state()
                execute(gm, inputs, transcript.step)
                if not torch.equal(state, torch.get_rng_state()):
                    raise Unsupported("a random operator: put the module into eval mode")
        except Unsupported:
            raise
        except Exception as error:
            failure = error
            continue
        effects = [name for name in transcript.effects if name not in transcript.outputs]
        graph = transcript.parts.graph(*map(str, (*transcript.outputs, *effects)))
        habits = (*transcript.habits, *((EFFECT, str(name)) for name in effects))
        return replace(graph, habits=habits).with_nodes(graph.nodes)
    raise Unsupported(f"a module that raises {one_line(failure)}")
