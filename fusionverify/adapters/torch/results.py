"""What a caller gets from a callable: tensors by their paths, the structure around them, and the memory that they share."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from fusionverify.adapters.torch import private
from fusionverify.adapters.torch.state import Holdings

RESULT = "result"
LAYOUTS = ("transposed", "sliced", "strided")


def _parts(value: Any) -> dict[str, Any] | None:
    """By the text that leads to each. None for a leaf."""
    if isinstance(value, Mapping):
        return {f"[{key!r}]": each for key, each in value.items()}
    if isinstance(value, list | tuple):
        return {f"[{k}]": each for k, each in enumerate(value)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f".{field.name}": getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, torch.Tensor | int | float | complex | str | torch.dtype | None):
        return None
    return {f".{name}": slot.tensor for name, slot in Holdings({"": value}).slots.items()}  # Such as a cache.


def leaves_of(value: Any, path: str = RESULT) -> Iterator[tuple[str, Any]]:
    """A Python number counts as a tensor."""
    if (parts := _parts(value)) is not None:
        for step, each in parts.items():
            yield from leaves_of(each, path + step)
    elif isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, int | float | complex):
        yield path, torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


def nesting_of(value: Any) -> str:
    """A list counts as a tuple, and the order of a dictionary does not count."""
    if (parts := _parts(value)) is None:
        if isinstance(value, torch.Tensor):
            return "complex" if value.is_complex() else "_"
        return "_" if isinstance(value, int | float | complex) else repr(value)
    if isinstance(value, list | tuple):
        return f"({', '.join(map(nesting_of, parts.values()))}{',' * (len(parts) == 1)})"
    return "{" + ", ".join(f"{step.strip('.[]')}: {nesting_of(parts[step])}" for step in sorted(parts)) + "}"


def span_of(x: Any) -> int:
    """The number of elements of its storage, up to the last that it holds."""
    last = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    return int(x.storage_offset() + last + 1) if x.numel() else 0


def overlap(a: Any, b: Any) -> bool:
    """Whether a write to one changes the other. The chunks of one tensor share a storage, and do not overlap."""
    if not (a.numel() and b.numel()) or torch.strided not in {a.layout} & {b.layout}:
        return False
    if private.storage_of(a) != private.storage_of(b):
        return False
    if a.itemsize != b.itemsize:
        return True
    marks = torch.zeros(max(span_of(a), span_of(b)), dtype=torch.bool)
    first, second = (marks.as_strided(x.shape, x.stride(), x.storage_offset()) for x in (a, b))
    compact(first).fill_(True)
    return bool(second.any())


def compact(x: Any, like: Any = None) -> Any:
    """With one element along each axis that it, or the tensor that it is `like`, repeats."""
    steps = (x if like is None else like).stride()
    return x[tuple(slice(None if step else 1) for step in steps)]


def laid_out(x: Any, layout: str) -> Any:
    """The same values, as a view of the kind that a transpose or a slice gives. If `expanded`, only the first of them."""
    if not layout or not x.numel() or x.dim() < 1 + (layout in ("transposed", "sliced")):
        return x
    if layout in ("transposed", "expanded"):
        return x.mT.contiguous().mT if layout == "transposed" else x.flatten()[0].expand(x.shape)
    width = x.shape[-1]
    part = slice(1, width + 1) if layout == "sliced" else slice(None, 2 * width, 2)
    view = x.new_full((*x.shape[:-1], part.stop + 2), 3 * x.is_floating_point())[..., part]
    return view.copy_(x)


def sharing_of(results: Mapping[str, Any], inputs: Mapping[str, Any], state: Holdings) -> list[str]:
    """Which results overlap an input, a tensor that the callable keeps, or another result."""
    found, paths = [], sorted(results)
    kept = {
        private.storage_of(x): x
        for slot in state.slots.values()
        if isinstance(x := slot.current(), torch.Tensor)
    }
    for at, path in enumerate(paths):
        x = results[path]
        found += [f"{path} in input {k}" for k, other in enumerate(inputs.values()) if overlap(x, other)]
        found += [f"{path} in {other}" for other in paths[:at] if overlap(x, results[other])]
        if x.layout == torch.strided and x.numel() and private.storage_of(x) in kept:
            found.append(f"{path} in a tensor that it keeps")
    return found
