"""What an operation of a kernel takes and gives, for all programs at once.

The first axis is that of the programs, and the others are the lanes of a block. An axis along which a value does not vary
has size 1. An integer that follows from the launch alone is a NumPy array, which no mode of PyTorch sees. Floats, and
whatever depends on memory, are PyTorch's tensors.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Unsupported

BUFFER_BITS = 48
"""Each storage lies this many bits of address from the next, so no offset of 32 bits reaches another."""


class Pointer(NamedTuple):
    """An `address` in bytes, and then a number of elements that depends on memory."""

    address: Array
    offset: Any = None

    @property
    def buffer(self) -> Array:
        return np.asarray((self.address + (1 << BUFFER_BITS - 1)) >> BUFFER_BITS)


class LaneMask(NamedTuple):
    """A conjunction, whose `known` part follows from the launch alone."""

    known: Array
    rest: Any = None

    def __and__(self, other: "LaneMask") -> "LaneMask":
        rests = [each for each in (self.rest, other.rest) if each is not None]
        return LaneMask(
            self.known & other.known, rests[0] & rests[1] if rests[1:] else next(iter(rests), None)
        )

    def with_rank(self, rank: int) -> "LaneMask":
        """Of a mask of the programs."""
        return LaneMask(*(None if x is None else x.reshape(-1, *[1] * rank) for x in self))  # type: ignore[arg-type]


@contextmanager
def unseen() -> Iterator[None]:
    """For what only the checks need, which is no part of the program."""
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def peek(x: Any) -> Array:
    """The values of this run. Floats come as their bits."""
    if isinstance(x, np.ndarray):
        return x
    with unseen():
        bits = x.view(getattr(torch, f"int{8 * x.itemsize}")) if x.is_floating_point() else x
        return np.array(bits.numpy())


def settled(x: Any) -> Array:
    """As `peek`, for values that steer the run. Reading one of them tells a recorder that it has seen only this run."""
    if isinstance(x := plain(x), torch.Tensor) and x.numel():
        x.reshape(-1)[0].item()
    return peek(x)


def tensor(x: Any) -> Any:
    x = plain(x)
    return torch.from_numpy(np.array(x)) if isinstance(x, np.ndarray) else x


def mask_of(x: Any) -> LaneMask:
    if isinstance(x, LaneMask):
        return x
    return LaneMask(x) if isinstance(x, np.ndarray) else LaneMask(np.ones((1,) * x.ndim, bool), x)


def plain(x: Any) -> Any:
    if not isinstance(x, LaneMask):
        return x
    if x.rest is None or not x.known.any():
        return x.known
    return x.rest if x.known.all() else tensor(x.known) & x.rest


def alike(*values: Any) -> list[Any]:
    """All arrays, or else all tensors."""
    found = [*map(plain, values)]
    return found if all(isinstance(x, np.ndarray) for x in found) else [*map(tensor, found)]


def converted(x: Any, dtype: str) -> Any:
    x = plain(x)
    if isinstance(x, np.ndarray) and "float" not in dtype:
        return x.astype(dtype)
    return tensor(x).to(getattr(torch, dtype))


def moved(x: Any, move: Any) -> Any:
    """`move` rearranges an array or a tensor."""
    if isinstance(x, Pointer | LaneMask):
        return type(x)(*(None if each is None else move(each) for each in x))  # type: ignore[arg-type]
    return move(x)


def spread(x: Any, shape: Sequence[int]) -> Any:
    """At the full size of its block."""
    return moved(x, lambda y: (np if isinstance(y, np.ndarray) else torch).broadcast_to(y, (len(y), *shape)))


def chosen(condition: Any, a: Any, b: Any) -> Any:
    condition = plain(condition)
    if a is b or (isinstance(condition, np.ndarray) and (condition.all() or not condition.any())):
        return a if a is b or condition.all() else b
    if isinstance(a, Pointer):
        return _chosen_pointer(condition, a, b)
    a, b = alike(a, b)
    condition, a, b = alike(moved(condition, lambda x: x.reshape(*x.shape, *[1] * (a.ndim - x.ndim))), a, b)
    return (np if isinstance(a, np.ndarray) else torch).where(condition, a, b)


def _chosen_pointer(condition: Any, a: Pointer, b: Pointer) -> Pointer:
    address = chosen(
        condition if np.array_equal(a.address, b.address) else settled(condition), a.address, b.address
    )
    if a.offset is None and b.offset is None:
        return Pointer(a.address if isinstance(address, torch.Tensor) else address)
    zero = np.zeros((1,) * a.address.ndim, np.int64)
    offset = chosen(condition, *(zero if each.offset is None else each.offset for each in (a, b)))
    return Pointer(a.address if isinstance(address, torch.Tensor) else address, tensor(offset))


def unsigned(x: Any) -> Any:
    """The same bits as a number without a sign."""
    x = plain(x)
    if isinstance(x, np.ndarray):
        return x if x.dtype == bool else x.astype(f"u{x.dtype.name}")
    if x.dtype == torch.int64:
        raise Unsupported("unsigned arithmetic on 64 bits from memory")
    return x if x.dtype == torch.bool else x.to(torch.int64) & (1 << 8 * x.itemsize) - 1
