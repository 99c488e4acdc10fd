"""What the names of a file's arrays say about its layers: their order, and where something may stand between."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fusionverify.ir.errors import UsageError

_PLAIN = re.compile(r"(?P<role>w|b)_?(?P<layer>\d*)", re.IGNORECASE)
_NAMED = re.compile(
    r"(?P<layer>.*?)[./]?(?P<role>weight|kernel|bias|running_mean|running_var|num_batches_tracked)(:\d+)?"
)
_PROJECTION = re.compile(r"(?<![a-z])([qkvo]|query|key|value|attn|attention|experts)(?![a-z])", re.IGNORECASE)
_LIST = re.compile(r"(s|list|layer|linear|fc|hidden|dense)\.\d+$", re.IGNORECASE)


class NamedLayers(NamedTuple):
    """`layers` has each layer's weight and then any bias, and `gaps` whether something unseen may follow it.

    `left_out` are the arrays of other layers, such as norms.
    """

    layers: list[list[str]]
    gaps: list[bool]
    left_out: list[str]


def in_order(name: str) -> list[str | int]:
    """A sort key by which layer 10 follows layer 9."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", name))]


def is_plain(name: str) -> bool:
    return bool(_PLAIN.fullmatch(name))


def is_kernel(name: str) -> bool:
    """Keras and Flax store a weight for `x @ W`, and PyTorch stores its transpose."""
    return bool(re.search(r"kernel(:\d+)?$", name))


def bias_name(weight: str) -> str:
    return re.sub(r"(weight|kernel)(?=(:\d+)?$)", "bias", weight)


def _numbers_every_step(keys: Sequence[str]) -> bool:
    """Whether an activation would have taken a number, as it does in a Sequential.

    `fc1` and `fc2` are attributes, between which `forward` may call anything. So are the items of a ModuleList,
    which is saved as a Sequential is: a name such as `layers` is taken for one unless a number is skipped.
    """
    if not all(key.rpartition(".")[2].isdigit() for key in keys):
        return False
    first, last = (_numbers(key)[-1] for key in (keys[0], keys[-1]))
    return last - first >= len(keys) or not _LIST.search(keys[0])


def _numbers(name: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", name)))


def _grouped(shapes: Mapping[str, tuple[int, ...]], plain: bool) -> dict[str, dict[str, str]]:
    layers: dict[str, dict[str, str]] = {}
    kernels = any(map(is_kernel, shapes))
    for name in shapes:
        if not (match := (_PLAIN if plain else _NAMED).fullmatch(name)):
            raise UsageError(
                f"the array {name!r} fits no layer: name all of them W1, b1, W2, …, "
                "or N.weight and N.bias, or dense_N/kernel and dense_N/bias"
            )
        key = re.sub(r"\d+", lambda digits: str(int(digits[0])), match["layer"])
        if kernels:  # Keras numbers all layers but the first, and may repeat the name, as in dense/dense.
            key = re.sub(r"(?<![^/.])([^/.]+)/\1$", r"\1", key)
            key += "" if key[-1:].isdigit() else "_0"
        role = {"weight": "w", "kernel": "w", "bias": "b"}.get(match["role"], match["role"].lower())
        if (other := layers.setdefault(key, {}).setdefault(role, name)) != name:
            raise UsageError(f"the layer order is ambiguous: {other!r} and {name!r} name the same array")
    return layers


def named_layers(shapes: Mapping[str, tuple[int, ...]], is_declared: bool) -> NamedLayers:
    """`is_declared` is whether the user or the file has said what stands between the layers."""
    if not shapes:
        raise UsageError("holds no arrays")
    plain = any(map(is_plain, shapes))
    found = _grouped(shapes, plain)
    norms = [
        key
        for key, layer in found.items()
        if not plain and ("running_mean" in layer or ("w" in layer and len(shapes[layer["w"]]) == 1))
    ]
    norms = norms if len(norms) < len(found) else []
    layers = {key: layer for key, layer in found.items() if key not in norms}
    for layer in layers.values():
        if "w" not in layer:
            raise UsageError(f"the bias {next(iter(layer.values()))!r} has no weight")
    listed = ", ".join(repr(layer["w"]) for layer in list(layers.values())[:6])
    patterns = {re.sub(r"\d+", "#", key) for key in layers}
    if len(patterns) > 1:
        raise UsageError(
            f"the layer order is ambiguous: {listed} differ in more than a number; rename them 0.weight, 1.weight, …"
        )
    keys = sorted(layers, key=_numbers)
    is_inside_blocks = len(keys) > 1 and not all(key[-1:].isdigit() for key in keys)
    if len(keys) > 1 and _PROJECTION.search(keys[0]):
        raise UsageError(
            f"{listed} are not a chain: they are the same part of different blocks, heads or experts"
        )
    if is_inside_blocks and not is_declared:
        raise UsageError(
            f"{listed} are not a chain as far as the file shows: they lie in different blocks; "
            "if each does feed the next, say what stands between them with --activations"
        )
    # A norm that is numbered apart from the layers, as bn1 is from fc1, may stand anywhere.
    anywhere = any(re.sub(r"\d+", "#", key) not in patterns for key in norms)
    is_counted = plain or (_numbers_every_step(keys) and not anywhere)
    gaps = []
    for a, b in itertools.pairwise(keys):
        (*outer, last), following = _numbers(a) or (0,), _numbers(b)
        is_next = following == (*outer, last + 1)
        if plain and not is_next:
            raise UsageError(f"W{last + 1} is missing between {layers[a]['w']!r} and {layers[b]['w']!r}")
        gaps.append(not is_next or not is_counted or is_kernel(layers[a]["w"]))
    return NamedLayers(
        [[layers[key][role] for role in "wb" if role in layers[key]] for key in keys],
        gaps,
        [name for key in norms for name in found[key].values()],
    )
