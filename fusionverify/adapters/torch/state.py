"""What a callable holds beside its inputs: weights, buffers, caches and counters. A run must leave all of it as it was."""

import functools
import inspect
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from fusionverify.adapters.torch import private

_MODULE_OWN = frozenset(vars(torch.nn.Module()))
_MOST_OBJECTS, _DEEPEST = 100_000, 4
_LIBRARIES = ("torch", "numpy", "builtins", "logging", "typing", "_pytest", "triton")


class Slot(NamedTuple):
    """Where a tensor is held, so that another one that is put in its place can be seen."""

    holder: Any
    key: Any
    tensor: Any

    def current(self) -> Any:
        try:
            return self.holder[self.key]
        except LookupError:
            return None


def _is_library(value: object) -> bool:
    owner = value if inspect.isfunction(value) else type(value)
    return str(getattr(owner, "__module__", "")).partition(".")[0] in _LIBRARIES


def _joined(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


class Holdings:
    """The tensors that can be reached from some objects, by their paths.

    A path starts inside a module, and not at the variable that holds it. So a module and a function that uses it
    name its weights alike.
    """

    def __init__(self, roots: Mapping[str, object]) -> None:
        self.slots: dict[str, Slot] = {}
        self._holders: list[Any] = []
        self._seen: set[int] = set()
        self.has_compiled = self.is_near_kernels = False
        for name in roots:
            self._visit(roots, name, name, 0)

    def _visit(self, holder: Any, key: Any, path: str, depth: int) -> None:
        value = holder[key]
        if (
            id(value) in self._seen
            or len(self._seen) > _MOST_OBJECTS
            or isinstance(value, type | types.ModuleType)
        ):
            return
        self._seen.add(id(value))
        self.has_compiled |= private.uncompiled(value) is not value
        if isinstance(value, torch.Tensor):
            if value.layout == torch.strided and not value.is_meta:
                self.slots[path if path not in self.slots else f"{path} ({len(self.slots)})"] = Slot(
                    holder, key, value
                )
        elif isinstance(value, torch.nn.Module):
            self._visit_module(private.uncompiled(value), "", depth)
        elif isinstance(value, dict | list | tuple):
            self._visit_items(value, path, depth)
        elif depth < _DEEPEST:
            self._visit_object(private.uncompiled(value), path, depth + 1)

    def _visit_items(self, holder: Any, path: str, depth: int, skipped: frozenset[str] = frozenset()) -> None:
        self._holders += [] if isinstance(holder, tuple) else [holder]
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            if key not in skipped:
                self._visit(holder, key, _joined(path, key), depth)

    def _visit_module(self, module: Any, path: str, depth: int) -> None:
        self._seen.add(id(module))
        self._look_for_kernels(type(module).forward)
        own = vars(module)
        for holder in (own["_parameters"], own["_buffers"]):
            self._visit_items(holder, path, depth)
        for name, child in module.named_children():
            self.has_compiled |= private.uncompiled(child) is not child
            if id(child) not in self._seen:
                self._visit_module(private.uncompiled(child), _joined(path, name), depth)
        self._visit_items(own, path, depth, _MODULE_OWN)

    def _visit_object(self, value: Any, path: str, depth: int) -> None:
        parts: dict[str, Any] = {}
        if isinstance(value, functools.partial):
            parts = {
                "function": value.func,
                **value.keywords,
                **{f"arg{k}": x for k, x in enumerate(value.args)},
            }
        elif inspect.ismethod(value):
            parts = {"self": value.__self__}
        elif inspect.isfunction(value) and (not _is_library(value) or hasattr(value, "__wrapped__")):
            parts = _used_by(value)
            self._look_for_kernels(value)
        elif hasattr(value, "__dict__") and not _is_library(value):
            self._visit_items(vars(value), path, depth)
        for name in parts:
            self._visit(parts, name, name, depth)

    def _look_for_kernels(self, function: Any) -> None:
        """In the file that defines it."""
        if not (self.is_near_kernels or _is_library(function)):
            kinds = (type(each).__module__ for each in list(getattr(function, "__globals__", {}).values()))
            self.is_near_kernels = any(str(each).startswith("triton.runtime.") for each in kinds)

    @contextmanager
    def kept(self, written: frozenset[str] | None = None) -> Iterator[dict[str, Any]]:
        """Afterwards every holder has its old items, and the `written` tensors, or all, their old values.

        Gives the copies of those values.
        """
        items = [each.copy() if type(each) in (dict, list) else None for each in self._holders]
        saved = {
            name: slot.tensor.detach().clone()
            for name, slot in self.slots.items()
            if written is None or name in written
        }
        gradients = [(slot.tensor, slot.tensor.grad) for slot in self.slots.values() if slot.tensor.is_leaf]
        try:
            yield saved
        finally:
            for name, values in saved.items():
                if not is_same(tensor := self.slots[name].tensor, values):
                    tensor.data.copy_(values)
            for tensor, gradient in gradients:
                tensor.grad = gradient
            for holder, old in zip(self._holders, items, strict=True):
                if isinstance(old, list):
                    holder[:] = old
                elif old is not None:
                    holder.update(old)
                    for key in holder.keys() - old.keys():
                        del holder[key]

    @contextmanager
    def converted(self, convert: Callable[[Any], Any]) -> Iterator[None]:
        """Each tensor holds converted data for a while. Views among them no longer share it."""
        originals = [(slot.tensor, slot.tensor.data) for slot in self.slots.values()]
        try:
            for tensor, data in originals:
                tensor.data = convert(data)
            yield
        finally:
            for tensor, data in originals:
                tensor.data = data


def _used_by(function: Any) -> dict[str, Any]:
    """The variables of its closure, its defaults, and the globals that it or a function inside it names."""
    codes, names = [function.__code__], set[str]()
    for code in codes:
        names.update(code.co_names)
        codes += [each for each in code.co_consts if inspect.iscode(each)]
    used = {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            used[name] = cell.cell_contents
        except ValueError:  # It is not assigned yet.
            continue
    return used | {f"default{k}": each for k, each in enumerate(function.__defaults__ or ())}


def is_same(a: Any, b: Any) -> bool:
    """Bit for bit, so that a NaN is itself."""
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    first, second = (x.detach().resolve_conj().contiguous().reshape(-1).view(torch.uint8) for x in (a, b))
    return bool(torch.equal(first, second))
