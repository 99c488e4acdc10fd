"""PyTorch's state dicts. They are loaded with `weights_only`, so no code in a file is run."""

import pickle
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fusionverify.ir.dtypes import Array, numpy_type
from fusionverify.ir.errors import UsageError, one_line

# The keys under which training scripts keep the weights, beside the optimizer's state.
_WRAPPERS = ("state_dict", "model_state_dict", "model_state", "model", "module", "net")


class _StandIn:
    """Takes the place of each class or function that a file names and `weights_only` does not allow.

    It keeps nothing. The unpickler puts items only into a real dict, so a call that may have made one, such
    as `defaultdict(list)`, gives one.
    """

    def __new__(cls, *arguments: object) -> Any:
        is_mapping = all(isinstance(each, type) for each in arguments)
        return OrderedDict() if is_mapping else super().__new__(cls)

    def __setstate__(self, state: object) -> None:
        pass


def _load(path: Path) -> object:
    """A training checkpoint keeps settings and callbacks beside its weights. Those are skipped, never made."""
    is_zip = zipfile.is_zipfile(path)
    try:
        return torch.load(path, "cpu", weights_only=True, mmap=is_zip)
    except pickle.UnpicklingError:
        if not is_zip:
            raise
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(_StandIn, name) for name in named]):
            state = torch.load(path, "cpu", weights_only=True, mmap=True)
        weights = _unwrapped(state)
        if not isinstance(weights, Mapping) or not weights:
            raise
        if not all(isinstance(each, torch.Tensor) for each in weights.values()):
            raise
        return weights


def _unwrapped(state: object) -> object:
    for key in _WRAPPERS:
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            return _unwrapped(state[key])
    return state


def open_state_dict(path: Path) -> dict[str, tuple[tuple[int, ...], Callable[[], Array]]]:
    """The shape of each tensor, and a function that reads it. Only the zip format can be mapped."""
    try:
        with warnings.catch_warnings(action="ignore"):
            state = _unwrapped(_load(path))
    except pickle.UnpicklingError:
        raise UsageError(
            f"{path}: holds more than tensors, such as a whole pickled module, or is not a PyTorch file; "
            "save it with torch.save(model.state_dict(), …)"
        ) from None
    except Exception as error:
        raise UsageError(f"{path}: truncated or not a state dict: {one_line(error)}") from None
    if not isinstance(state, Mapping):
        raise UsageError(f"{path}: holds a {type(state).__name__}, not a state dict")
    return {name: (tuple(t.shape), partial(_array, path, name, t)) for name, t in _tensors(state, "")}


def _tensors(state: Mapping[object, object], prefix: str) -> Iterator[tuple[str, torch.Tensor]]:
    for key, value in state.items():
        if isinstance(value, torch.Tensor):
            yield f"{prefix}{key}", value
        elif isinstance(value, Mapping):
            yield from _tensors(value, f"{prefix}{key}.")


def _array(path: Path, name: str, tensor: torch.Tensor) -> Array:
    try:
        if tensor.dtype == torch.bfloat16:
            return np.array(tensor.detach().view(torch.int16).numpy()).view(numpy_type("bfloat16"))
        return np.array(tensor.detach().numpy())
    except (TypeError, RuntimeError) as error:
        raise UsageError(f"{path}: the array {name!r} cannot be read: {one_line(error)}") from None
