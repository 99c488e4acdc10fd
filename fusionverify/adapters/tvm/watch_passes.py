"""A call of a Relax pass as the steps that can be judged.

Some passes are there to change what a function takes or returns, or the mode of its BatchNorms. Such a change is
cut out of the pipeline that makes it, and what the pipeline does before and after the cut is judged as usual.
"""

import functools
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import tvm
import tvm.relax
import tvm_ffi

from fusionverify.adapters.protocol import Call
from fusionverify.adapters.tvm import rewrites
from fusionverify.adapters.tvm.running import as_module, copy_module

_NEW_INTERFACE = (
    "BindParams",
    "BindSymbolicVars",
    "BundleModelParams",
    "LazyGetInput",
    "LazySetOutput",
    "LazyTransformParams",
    "LiftTransformParams",
    "ToMixedPrecision",
    "UpdateParamType",
)
# For each way to decompose BatchNorm, the values of its `training` that it overrides. The name that TVM gives
# the pass for a single function does not tell which of the two it is.
_NEW_MODE = {"DecomposeOps": {True}, "DecomposeOpsForTraining": {False}, "ApplyDecomposeTo*": {True, False}}


class _IntendedChange(NamedTuple):
    name: str
    before: Any
    after: Any


def has_relax_entry(module: Any) -> bool:
    entry = as_module(module)
    return entry is not None and "main" in entry and isinstance(entry["main"], tvm.relax.Function)


def _name(transform: Any) -> str:
    return str(transform.info.name)


def _overridden_modes(transform: Any) -> set[bool]:
    return next((modes for name, modes in _NEW_MODE.items() if fnmatchcase(_name(transform), name)), set())


def _modes(module: Any) -> set[bool]:
    calls: list[Any] = []
    tvm_ffi.structural_walk(list(module.functions.values()), (tvm.relax.Call, calls.append))
    norm = tvm.ir.Op.get("relax.nn.batch_norm")
    return {bool(call.attrs.training) for call in calls if call.op.same_as(norm)}


def _is_change(transform: Any) -> bool:
    return _name(transform).removeprefix("relax.") in _NEW_INTERFACE or bool(_overridden_modes(transform))


def _holds_change(transform: Any) -> bool:
    """A pass that is itself a change may be a Sequential too, and is not looked into."""
    is_sequence = isinstance(transform, tvm.transform.Sequential)
    return _is_change(transform) or (is_sequence and any(map(_holds_change, transform.passes)))


def _arity(module: Any) -> int | None:
    return len(as_module(module)["main"].params) if has_relax_entry(module) else None


def _step(name: str, before: Any, after: Any, again: Callable[[Any], Any] | None = None) -> Call:
    if tvm_ffi.structural_equal(before, after):
        return Call(f"tvm.{name}", "declined")
    if not (has_relax_entry(before) and has_relax_entry(after)):
        return Call(f"tvm.{name}", "skipped")
    rewrite = f"{rewrites.__name__}:{name}" if again and hasattr(rewrites, name) else ""
    return Call(f"tvm.{name}", "", as_module(before), as_module(after), rewrite, again=again)


def _without_instruments() -> Any:
    """The current context, for a run that its instruments should not see."""
    now = tvm.transform.PassContext.current()
    return tvm.transform.PassContext(now.opt_level, now.required_pass, now.disabled_pass, config=now.config)


class PassWatcher:
    """`run_pass` is TVM's own way to call a pass."""

    def __init__(self, run_pass: Callable[[Any, Any], Any]) -> None:
        self._run_pass = run_pass
        self._changes: list[_IntendedChange] = []

    def run(self, transform: Any, module: Any) -> tuple[Any, list[Call]]:
        """The result of an outermost call, and its steps."""
        __tracebackhide__ = True
        self._changes, name, before = [], _name(transform), copy_module(module)
        after = self.run_inner(transform, module)
        changes = self._changes
        # A pass in Python may also have called one of these on the side, on a module that it then dropped.
        is_chain = changes and (_arity(before), _arity(after)) == (
            _arity(changes[0].before),
            _arity(changes[-1].after),
        )
        if not is_chain:
            return after, [_step(name, before, after, functools.partial(self._run_pass, transform))]
        starts, ends = (
            [before, *(each.after for each in changes)],
            [*(each.before for each in changes), after],
        )
        steps = (_step(name, start, end) for start, end in zip(starts, ends, strict=True))
        skipped = (Call(f"tvm.{each.name}", "skipped") for each in changes)
        return after, [*skipped, *(each for each in steps if each.outcome != "declined")]

    def run_inner(self, transform: Any, module: Any) -> Any:
        """The result of any call, whose intended changes are noted."""
        __tracebackhide__ = True
        if not _holds_change(transform):
            return self._run_pass(transform, module)
        known, before = list(self._changes), copy_module(module)
        after = self._run_pass(transform, module)
        self._changes = known
        if _is_change(transform):
            self._note(transform, before, after)
            return after
        try:
            with _without_instruments():
                self._replay(transform, before, to_the_end=False)
        except Exception:  # Watching must not change the outcome. Without the cuts, the whole is skipped.
            self._changes = known
            self._note(transform, before, after)
        return after

    def _note(self, transform: Any, before: Any, after: Any) -> None:
        if (overridden := _overridden_modes(transform)) and overridden.isdisjoint(_modes(before)):
            return
        if not tvm_ffi.structural_equal(before, after):
            change = _IntendedChange(_name(transform), before, copy_module(after))
            self._changes = [*self._changes, change]

    def _replay(self, sequence: Any, module: Any, to_the_end: bool) -> Any:
        """A Sequential calls its passes inside TVM, unseen. So they run again, as far as the last change."""
        members = list(sequence.passes)
        while not (to_the_end or _holds_change(members[-1])):
            members.pop()
        for position, member in enumerate(members, 1):
            if _holds_change(member) and not _is_change(member):
                module = self._replay(member, module, to_the_end or position < len(members))
                continue
            # Inside a Sequential, a pass that the context disables does not run.
            before, module = module, self._run_pass(tvm.transform.Sequential([member]), copy_module(module))
            if _is_change(member):
                self._note(member, before, module)
        return module
