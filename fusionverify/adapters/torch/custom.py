"""The user's own operators, and the references in plain PyTorch that give them a meaning."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from fusionverify.adapters.torch import private
from fusionverify.ir.errors import UsageError

REFERENCES: dict[Any, Callable[..., Any]] = {}


@cache
def _library(namespace: str) -> Any:
    return torch.library.Library(namespace, "FRAGMENT")


def register(op: object, reference: Callable[..., Any]) -> bool:
    """False if it is no operator of PyTorch. One without a kernel for the CPU gets the reference as that."""
    if (found := private.overload_of(op)) is None:
        return False
    if found.namespace in ("aten", "prims"):
        raise UsageError(f"{found} is one of PyTorch's own operators")
    if not callable(reference):
        raise UsageError(f"the reference of {found} must be a function, and is {reference!r}")
    if found not in REFERENCES and not private.runs_on_cpu(found):
        _library(found.namespace).impl(
            found, lambda *args, **kwargs: REFERENCES[found](*args, **kwargs), "CPU"
        )
    REFERENCES[found] = reference
    return True


def written_by(op: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """The tensors that a call of it writes to."""
    arguments = private.schema(op).arguments
    given = dict(zip((each.name for each in arguments), args, strict=False)) | kwargs
    written = [given.get(each.name) for each in arguments if each.alias_info and each.alias_info.is_write]
    return [x for x in private.tree_leaves(written) if x is not None]


def agree(a: Any, b: Any) -> bool:
    """But for what any two ways to compute a result may differ by. This is a check of our reading, and not a verdict."""
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if not (a.is_floating_point() or a.is_complex()):
        return bool((a != b).sum() <= a.numel() // 16)
    share = max(1e-3, 4 * torch.finfo(a.dtype).eps)
    a, b = (x.to(torch.complex128 if x.is_complex() else torch.float64) for x in (a, b))
    usual = a.isfinite() & (a.abs() < 1e30)
    if not (a[~usual].isclose(b[~usual], share, equal_nan=True)).all():
        return False
    return bool((a[usual] - b[usual]).norm() <= share * a[usual].norm())


def fits_its_kernel(op: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether the reference gives and writes what the kernel does, on copies of these arguments."""
    outcomes = []
    for function in (op, REFERENCES[op]):
        own, keywords = private.tree_map(
            lambda x: x.clone() if isinstance(x, torch.Tensor) else x, (args, kwargs)
        )
        made = private.tree_leaves((function(*own, **keywords), written_by(op, own, keywords)))
        outcomes.append([x for x in made if isinstance(x, torch.Tensor)])
    return len(outcomes[0]) == len(outcomes[1]) and all(map(agree, *outcomes))
