"""A call of a function, method or module as it is written, which is what a pass looks for.

An example is a graph of such calls, such as `torch.Tensor.view` or `torch.nn.Conv2d`, so that edits can vary it.
They have no model: PyTorch gives their types, and the judge gets what `lift` makes of the emitted module.
"""

import inspect
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Annotated, Any, Literal, NamedTuple

import torch
from torch import nn

from fusionverify.adapters.torch import allowlist, private
from fusionverify.adapters.torch.custom import written_by
from fusionverify.adapters.torch.modules import Argument, eager, name_of
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.ops.schema import OPERATORS, Axes, Axis, ElementType, Maybe, Operator, Order
from fusionverify.ir.symbols import is_symbolic
from fusionverify.ir.tensors import Tensor, Tensors, bad_shape

SPELLING, KINDS = "arguments", "operand_kinds"
"""Two attributes of ours. A custom operator's schema does not say which types its kernel is written for, so an edit
keeps each of its operands a float or an integer."""
_REQUIRED = inspect.Parameter.empty
_NAMESPACES = {
    "torch.nn.functional": nn.functional,
    "torch.nn": nn,
    "torch.Tensor": torch.Tensor,
    "torch.operator": operator,
    "torch.linalg": torch.linalg,
    "torch.special": torch.special,
    "torch": torch,
}
_SYMBOLS = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "matmul": "matmul", "neg": "neg"}
_FAMILIES = """
    add sub mul div truediv maximum; add_ sub_ mul_; relu tanh sigmoid gelu silu leaky_relu neg exp;
    sum mean amax amin; softmax log_softmax; _softmax _log_softmax; cat stack; view reshape; eq ne lt ge;
    conv1d conv_transpose1d; conv2d conv_transpose2d; conv3d conv_transpose3d; max_pool2d avg_pool2d;
    ReLU Tanh Sigmoid GELU SiLU LeakyReLU Identity; Conv1d ConvTranspose1d; Conv2d ConvTranspose2d;
    Conv3d ConvTranspose3d; MaxPool2d AvgPool2d; Softmax LogSoftmax; BatchNorm1d BatchNorm2d BatchNorm3d
"""
_CHOICES = {
    "rounding_mode": ("floor", "trunc"),
    "approximate": ("none", "tanh"),
    "padding_mode": ("zeros", "reflect", "replicate", "circular"),
}
_UNVARIED = (
    r"_.*|layout|device|pin_memory|memory_format|non_blocking|momentum|cudnn_enabled?|train(ing)?|p|dropout_p"
)
_FROM_WEIGHTS = r"(in|out|num)_(channels|features|embeddings)|embedding_dim|(\w+_)?affine|track_running_stats|device|dtype"
_WEIGHTS = ("weight", "bias", "running_mean", "running_var")


class Parameter(NamedTuple):
    """`keyword` is how Python names it, and `name` how a node does. `kind` is its type, as text."""

    keyword: str
    kind: str
    default: Any = _REQUIRED
    is_keyword_only: bool = False

    @property
    def name(self) -> str:
        return "shape" if self.keyword in ("size", "normalized_shape") else self.keyword

    @property
    def is_required(self) -> bool:
        return self.default is _REQUIRED

    @property
    def is_operand(self) -> bool:
        return "Tensor" in self.kind

    @property
    def is_list(self) -> bool:
        return bool(re.search(r"list|tuple|sequence|\[\]|_size_", self.kind, re.IGNORECASE))


def encoded(value: Any) -> Any:
    """As an attribute of a node."""
    if isinstance(value, list | tuple):
        return tuple(map(encoded, value))
    if isinstance(value, slice):
        return ":".join("" if each is None else str(each) for each in (value.start, value.stop, value.step))
    if isinstance(value, torch.dtype):
        return name_of(value)
    if value is None or value is ... or isinstance(value, torch.memory_format | torch.layout | torch.device):
        return str(value)
    if not isinstance(value, int | float | str):
        raise Unsupported(f"an argument of the type {type(value).__name__}")
    return value


def decoded(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(decoded, value))
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"(-?\d*:){2}-?\d*", value):
        return slice(*(int(each) if each else None for each in value.split(":")))
    found = vars(torch).get(value.removeprefix("torch."))
    if isinstance(found, torch.dtype | torch.memory_format | torch.layout):
        return found
    return {"None": None, "Ellipsis": ..., "cpu": torch.device("cpu")}.get(value, value)


def path_of(target: Any) -> str:
    """The name of an operator, but for the overload that a built-in function takes."""
    return allowlist.admit(_path_of(target))


def _path_of(target: Any) -> str:
    if isinstance(target, private.Overload):
        return "torch.ops." + "@".join(str(target).rsplit(".", 1))
    if isinstance(target, private.Packet):
        is_custom = not str(target).startswith(("aten.", "prims.")) and len(target.overloads()) == 1
        return _path_of(private.overload_of(target)) if is_custom else f"torch.ops.{target}"
    name = getattr(target, "__name__", "")
    if target is getattr:
        return "torch.operator.getattr"
    spaces = _NAMESPACES.items()
    for path, space in sorted(spaces, key=lambda item: item[0] != "torch"):
        for short in (name, re.sub("^(linalg|special)_", "", name)):
            if getattr(space, short, None) is target:
                return f"{path}.{short}"
    raise Unsupported(f"a call of {name or target}")


def target_of(op: str) -> Any:
    """None if there is no such thing, or if it may not be named. No other function turns a name into a callable."""
    if not allowlist.is_allowed(op):
        return None
    path, _, overload = op.partition("@")
    space, _, name = path.rpartition(".")
    if path.startswith("torch.ops."):
        packet = private.packet(space.removeprefix("torch.ops."), name)
        if not overload or packet is None:
            return packet
        return getattr(packet, overload) if overload in packet.overloads() else None
    if overload:
        packet = private.packet("aten", _SYMBOLS.get(name, name))
        if packet is None or overload not in packet.overloads():
            return None
    found = getattr if path == "torch.operator.getattr" else getattr(_NAMESPACES.get(space), name, None)
    return found if callable(found) else None


def is_module(op: str) -> bool:
    return isinstance(target := target_of(op), type) and issubclass(target, nn.Module)


def spellings_of(path: str) -> Iterator[str]:
    """The operators that a call of this may be: one for each of ATen's overloads, and last one without a schema."""
    target, name = target_of(path), path.rpartition(".")[2]
    if "@" not in path and not inspect.isfunction(target) and not path.startswith("torch.ops."):
        name = _SYMBOLS.get(name, "") if path.startswith("torch.operator.") else name
        overloads = getattr(torch.ops.aten, name).overloads() if hasattr(torch.ops.aten, name or "?") else ()
        yield from (
            f"{path}@{each}" for each in sorted(overloads, key=lambda o: o not in ("Tensor", "default"))
        )
    yield path


def _of_module(kind: Any) -> Iterator[Parameter]:
    found = list(inspect.signature(kind).parameters.values())
    has_weights = any(each.name == "device" for each in found)
    yield Parameter("input", "Tensor")
    weights = _WEIGHTS[: has_weights * (4 if any(each.name == "momentum" for each in found) else 2)]
    yield from (Parameter(name, "Tensor", None) for name in weights)
    for each in found:
        is_derived = has_weights and re.fullmatch(f"{_FROM_WEIGHTS}|kernel_size|bias", each.name)
        if not is_derived and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield Parameter(each.name, str(each.annotation), each.default, True)
    yield Parameter("training", "bool", False, True)


def _hashable(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


@cache
def parameters(op: str) -> tuple[Parameter, ...] | None:
    """Without them, the attributes `arg0`, `arg1` and so on have their positions, and the operands fill the gaps."""
    (path, _, overload), target = op.partition("@"), target_of(op)
    if is_module(op):
        return tuple(_of_module(target))
    if overload:
        name, is_aten = path.rpartition(".")[2], path.startswith("torch.ops.")
        schema = private.schema(
            target if is_aten else getattr(getattr(torch.ops.aten, _SYMBOLS.get(name, name)), overload)
        )
        return tuple(
            Parameter(
                "input" if each.name == "self" else each.name,
                str(each.real_type),
                _hashable(each.default_value) if each.has_default_value() else _REQUIRED,
                each.kwarg_only,
            )
            for each in schema.arguments
        )
    found = list(inspect.signature(target).parameters.values()) if inspect.isfunction(target) else []
    if not found or any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in found):
        return None
    return tuple(
        Parameter(p.name, str(p.annotation) if k else "Tensor", p.default, p.kind == p.KEYWORD_ONLY)
        for k, p in enumerate(found)
    )


def constructor(op: str, weights: Mapping[str, Any], attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that make the module, whose sizes follow from its weights."""
    keywords = {each.name: each.keyword for each in parameters(op) or ()}
    given = {keywords[name]: decoded(value) for name, value in attrs.items() if name != "training"}
    first = next((x for x in weights.values() if x is not None), None)
    shape, groups = (1,) if first is None else tuple(first.shape), given.get("groups", 1)
    rows, columns = shape[0], shape[1 % len(shape)]
    is_transposed, has_weight = "Transpose" in op, weights.get("weight") is not None
    derived = {
        "in_channels": rows if is_transposed else columns * groups,
        "out_channels": columns * groups if is_transposed else rows,
        "in_features": columns,
        "out_features": rows,
        "num_channels": rows if first is not None else given.get("num_groups"),
        "num_features": rows,
        "num_embeddings": rows,
        "embedding_dim": columns,
        "kernel_size": shape[2:],
        "affine": has_weight,
        "elementwise_affine": has_weight,
        "bias": weights.get("bias") is not None,
        "track_running_stats": weights.get("running_mean") is not None,
    }
    wanted = inspect.signature(target_of(op)).parameters
    return {
        key: value
        for key, value in (derived | given).items()
        if key in wanted and value != wanted[key].default
    }


def module(op: str, weights: Mapping[str, Any], attrs: Mapping[str, Any]) -> Any:
    with torch.random.fork_rng(devices=[]):
        made = target_of(op)(**constructor(op, weights, attrs)).train(attrs.get("training", False))
    for name, x in weights.items():
        if x is not None and getattr(made, name).shape != x.shape:
            raise ValueError(f"{name} has the wrong shape")
        if x is not None:
            is_plain = name.startswith("running") or isinstance(x, nn.Parameter)
            setattr(
                made, name, x.detach() if name.startswith("running") else x if is_plain else nn.Parameter(x)
            )
    return made


def bound(op: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> dict[Parameter, Any]:
    """The parameters that are given. A list of tensors takes the operands that are left over."""
    listed, left, found = parameters(op) or (), list(operands), dict[Parameter, Any]()
    for each in sorted((each for each in listed if each.is_operand), key=lambda each: each.is_list):
        value, left = (left, []) if each.is_list else (left[0] if left else None, left[1:])
        found |= {} if value is None else {each: value}
    found = {each: decoded(attrs[each.name]) for each in listed if each.name in attrs} | found
    if any(x is not None for x in left):
        raise ValueError("too many operands")
    return found


def call_of(
    op: str, operands: Sequence[Any], attrs: Mapping[str, Any], written: str = ""
) -> tuple[Any, Any, Any]:
    """The target of a function or method, and its arguments. `written` counts the positional ones, or is `*`."""
    target, listed = target_of(op), parameters(op)
    if target is getattr and (len(operands) != 1 or attrs.get("arg1") not in allowlist.TENSOR_ATTRIBUTES):
        raise Unsupported(f"the attribute {attrs.get('arg1')!r} of a tensor")
    if listed is None:
        placed = {
            int(key[3:]): decoded(value) for key, value in attrs.items() if re.fullmatch(r"arg\d+", key)
        }
        rest = iter(operands)
        args = [placed[k] if k in placed else next(rest) for k in range(len(placed) + len(operands))]
        return (
            target,
            tuple(args),
            {k: decoded(v) for k, v in attrs.items() if not re.fullmatch(r"arg\d+", k)},
        )
    given, positional = bound(op, operands, attrs), [each for each in listed if not each.is_keyword_only]
    last = max((k + 1 for k, each in enumerate(positional) if each in given), default=0)
    needed = sum(each.is_required for each in positional)
    is_aten, spelling = op.startswith("torch.ops."), attrs.get(SPELLING)
    count = last if is_aten or spelling == "by position" else int(written) if written.isdigit() else needed
    count = 1 if spelling == "as keywords" else min(count, max(last, needed))
    values = {each: given.get(each, None if each.is_required else each.default) for each in listed}
    values |= {p: list(v) for p, v in values.items() if is_aten and isinstance(v, tuple)}
    args = [values[each] for each in positional[:count]]
    later = (each for each in listed if each not in positional[:count])
    kwargs = {each.keyword: values[each] for each in later if each in given or each.is_required}
    if written == "*" and not spelling and args[-1]:
        args[-1:] = args[-1]
    if op.startswith("torch.operator.") and kwargs:
        target = getattr(torch, _SYMBOLS[target.__name__])
    return target, tuple(args), kwargs


def _result(op: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    if is_module(op):
        return module(op, dict(zip(_WEIGHTS, operands[1:], strict=False)), attrs)(operands[0])
    target, args, kwargs = call_of(op, operands, attrs)
    made = target(*args, **kwargs)
    return written_by(target, args, kwargs) if gives_nothing(op) else made


def gives_nothing(op: str) -> bool:
    """The outputs of its node are then the operands that it writes to."""
    return isinstance(target := target_of(op), private.Overload) and not private.schema(target).returns


@lru_cache(20_000, typed=True)
def _types(
    op: str, operands: tuple[Argument | None, ...], attrs: tuple[tuple[str, Any], ...]
) -> list[Tensor] | str:
    for integer in (0, 1):
        try:
            with eager(), torch.random.fork_rng(devices=[]):
                made = _result(
                    op, [x and x.filled(1 if "float" in x.dtype else integer) for x in operands], dict(attrs)
                )
            return [Tensor(tuple(x.shape), name_of(x.dtype)) for x in private.tree_leaves(made)]
        except Exception as error:
            why = str(error)
    return why


def kinds_of(dtypes: Iterable[str]) -> str:
    return "".join("f" if "float" in each else "i" for each in dtypes)


def _define(op: str, t: Tensors, /, *operands: Maybe, **attrs: Any) -> list[Tensor]:
    if t.computes or any(is_symbolic(*x.shape) for x in operands if x):
        raise Unsupported(f"the call {op}")
    if KINDS in attrs and attrs[KINDS] != kinds_of(x.dtype for x in operands if x):
        raise bad_shape(f"{op} is not known to take these types")
    found = _types(op, tuple(x and Argument(x.shape, x.dtype) for x in operands), tuple(attrs.items()))
    if isinstance(found, str) or len(found) < t.outputs:
        raise bad_shape(str(found))
    return found


def _annotation(op: str, each: Parameter) -> Any:
    if re.fullmatch(_UNVARIED, each.name):
        return Annotated[object, "fixed"]
    if each.name in _CHOICES:
        return Literal[_CHOICES[each.name]]
    if re.fullmatch(r"(\w+_)?dims?\d?", each.name):
        return Order if "permute" in op else Axes if each.is_list else Axis
    if each.name == "dtype":
        return ElementType
    kinds = (
        ("bool", bool),
        ("float|number", float),
        ("(?i)int|_size_", Sequence[int] if each.is_list else int),
    )
    return next((kind for pattern, kind in kinds if re.search(pattern, each.kind)), object)


def _signature(op: str) -> inspect.Signature:
    """From which `Operator` reads its schema."""
    make, listed = inspect.Parameter, parameters(op)
    found = [make("_tensors", make.POSITIONAL_ONLY)]
    operands = [each for each in listed or () if each.is_operand and each.name != "out"]
    for each in (each for each in operands if not each.is_list):
        is_optional = found[-1].default is None or not each.is_required or "Optional" in each.kind
        found.append(make(each.name, make.POSITIONAL_ONLY, default=None if is_optional else make.empty))
    found += [make("more", make.VAR_POSITIONAL)] * any(each.is_list for each in operands)
    for each in (each for each in listed or () if not each.is_operand):
        default = None if each.default in (_REQUIRED, None) else encoded(each.default)
        found.append(make(each.name, make.KEYWORD_ONLY, default=default, annotation=_annotation(op, each)))
    positional = [each for each in listed or () if not each.is_keyword_only]
    if positional[1:] and not is_module(op) and not op.startswith(("torch.ops.", "torch.operator.")):
        found.append(
            make(SPELLING, make.KEYWORD_ONLY, default=None, annotation=Literal["as keywords", "by position"])
        )
    return inspect.Signature(found)


def _sibling(op: str, name: str) -> str | None:
    path, _, overload = op.partition("@")
    other = f"{path.rpartition('.')[0]}.{name}"
    if path.startswith("torch.ops."):
        return next(
            (each for o in (overload, "default", "Tensor") if target_of(each := f"{other}@{o}")), None
        )
    options = list(spellings_of(other)) if target_of(other) and "__" not in name else [None]
    return f"{other}@{overload}" if f"{other}@{overload}" in options else options[0]


def register(op: str) -> None:
    """The operator, with those that an edit may put in its place."""
    space, _, name = op.partition("@")[0].rpartition(".")
    family = next((names for line in _FAMILIES.split(";") if name in (names := line.split())), [])
    for each in (op, *(_sibling(op, other) for other in family if other != name)):
        if each and each not in OPERATORS and target_of(each):
            define: Callable[..., Any] = partial(_define, each)
            vars(define)["__signature__"] = _signature(each)
            OPERATORS[each] = Operator(define, f"{space} {family[0]}" if family else "")
