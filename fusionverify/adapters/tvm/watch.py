"""Seeing the schedule primitives and Relax passes that someone else's code calls."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import tvm
import tvm.relax
import tvm_ffi
from tvm.s_tir import dlight

from fusionverify.adapters.protocol import Call
from fusionverify.adapters.tvm import rewrites
from fusionverify.adapters.tvm.running import as_module, is_buffer
from fusionverify.adapters.tvm.versions import SBlock
from fusionverify.adapters.tvm.watch_passes import PassWatcher, has_relax_entry
from fusionverify.ir.steps import Step, loop

_QUERIES = (
    "get",
    "sample_",
    "can_",
    "work_on",
    "copy",
    "seed",
    "fork_seed",
    "show",
    "remove_rv",
    "enter_postproc",
)
_ON_PURPOSE = ("unsafe_", "annotate_buffer_access")


def _blocks(root: Any) -> list[str]:
    found: list[str] = []
    tvm_ffi.structural_walk(root, (SBlock, lambda block: found.append(str(block.name_hint))))
    return found


def _plain(schedule: Any, value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return type(value)(_plain(schedule, each) for each in value)
    node = schedule.get(value)
    if isinstance(node, int):
        return node
    if isinstance(node, SBlock):
        return str(node.name_hint)
    for block in _blocks(node):
        for depth, candidate in enumerate(schedule.get_loops(block)):
            if schedule.get(candidate).same_as(node):
                return loop(block, depth)
    raise ValueError(value)


def _as_step(schedule: Any, name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Step | None:
    try:
        copy = schedule.copy()  # Looking a loop up would add to the trace of the original.
        return Step(name, _plain(copy, args), {key: _plain(copy, value) for key, value in keywords.items()})
    except Exception:
        return None


def _calls(name: str, old: dict[Any, Any], new: dict[Any, Any], step: Step | None) -> list[Call]:
    calls = []
    for var, before in old.items():
        after = new.get(var, before)
        if tvm_ffi.structural_equal(before, after):
            continue
        relaid = any(
            is_buffer(a) and not a.same_as(b) for a, b in zip(before.params, after.params, strict=False)
        )
        if name.startswith(_ON_PURPOSE) or (name == "transform_layout" and relaid):
            calls.append(Call(f"tvm.{name}", "skipped"))
        else:
            calls.append(
                Call(
                    f"tvm.{name}",
                    "",
                    as_module(before),
                    as_module(after),
                    f"{rewrites.__name__}:apply_step" * bool(step),
                    step,
                    functools.partial(rewrites.apply_step, step=msgspec.to_builtins(step)) if step else None,
                )
            )
    return calls or [Call(f"tvm.{name}", "declined")]


def _subclasses(base: Any) -> list[Any]:
    return [each for direct in base.__subclasses__() for each in (direct, *_subclasses(direct))]


@contextmanager
def watching(report: Callable[[Call], None]) -> Iterator[None]:
    """Tell `report` of each outermost call. What the call returns or raises is untouched."""
    busy = [False]

    def watched(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def primitive(schedule: Any, *args: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            if busy[0]:
                return method(schedule, *args, **keywords)
            busy[0] = True
            calls = [Call(f"tvm.{name}", "declined")]
            try:
                old, step = dict(schedule.mod.functions.items()), _as_step(schedule, name, args, keywords)
                result = method(schedule, *args, **keywords)
                calls = _calls(name, old, dict(schedule.mod.functions.items()), step)
                return result
            finally:
                try:
                    for call in calls:
                        report(call)
                finally:
                    busy[0] = False

        return primitive

    def watched_rule(method: Callable[..., Any]) -> Callable[..., Any]:
        """A rule is one step, since the programs on its way are not meant to run."""

        @functools.wraps(method)
        def apply(rule: Any, function: Any, *args: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            if busy[0]:
                return method(rule, function, *args, **keywords)
            busy[0], name = True, f"tvm.dlight.{type(rule).__name__}"
            try:
                made = method(rule, function, *args, **keywords)
                results = [as_module(each) for each in (made if isinstance(made, list) else [made])]
                for after in results:
                    report(
                        Call(name, "declined")
                        if after is None
                        else Call(name, "", as_module(function), after)
                    )
                return made
            finally:
                busy[0] = False

        return apply

    run_pass = tvm.ir.transform.Pass.__call__
    passes = PassWatcher(run_pass)

    @functools.wraps(run_pass)
    def watched_pass(transform: Any, module: Any) -> Any:
        __tracebackhide__ = True
        if not has_relax_entry(module):
            return run_pass(transform, module)
        if busy[0]:
            return passes.run_inner(transform, module)
        busy[0] = True
        try:
            result, calls = passes.run(transform, module)
            for call in calls:
                report(call)
            return result
        finally:
            busy[0] = False

    tvm.ir.transform.Pass.__call__ = watched_pass
    owner = tvm.s_tir.Schedule
    originals = {
        n: f for n, f in vars(owner).items() if inspect.isfunction(f) and not n.startswith(("_", *_QUERIES))
    }
    for name, method in originals.items():
        setattr(owner, name, watched(name, method))
    rules = {rule: rule.apply for rule in _subclasses(dlight.ScheduleRule) if "apply" in vars(rule)}
    for rule, method in rules.items():
        rule.apply = watched_rule(method)
    try:
        yield
    finally:
        for rule, method in rules.items():
            rule.apply = method
        tvm.ir.transform.Pass.__call__ = run_pass
        for name, method in originals.items():
            setattr(owner, name, method)
