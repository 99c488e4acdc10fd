"""Which rewrites there are, and what a name on the command line means."""

import fnmatch
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from fusionverify.adapters.loading import load_object
from fusionverify.adapters.registry import adapter_of, compiler, forms, installed, pass_runner
from fusionverify.adapters.target import Target
from fusionverify.ir.errors import UsageError, one_line

ENTRY_POINTS = "fusionverify.targets"


def registered() -> dict[str, Target | str]:
    """Every named target, or the reason why it is unavailable."""
    found: dict[str, Target | str] = {}
    for name, adapter in installed().items():
        if isinstance(adapter, str):
            found[f"{name}.*"] = adapter
        else:
            found |= {target.name: adapter.missing(target.modules) or target for target in adapter.targets}
    for point in entry_points(group=ENTRY_POINTS):
        try:
            target = point.load()
        except Exception as error:
            target = f"cannot be loaded: {one_line(error)}"
        if isinstance(target, Target):
            found.setdefault(point.name, replace(target, name=point.name))
        else:
            found.setdefault(
                point.name, target if isinstance(target, str) else "is not a fusionverify.Target"
            )
    return found


def _if_it_loads(target: Target | str) -> Target | str:
    """A release of a compiler may have lost what one target needs, and not what the others do."""
    if isinstance(target, str):
        return target
    if why := adapter_of(target.form).failure():
        return why
    try:
        _ = target.passes and target.passes()
    except UsageError as error:
        print(f"note: {target.name} is left out: it {error}", file=sys.stderr)
        return f"it {error}"
    return target


def resolve(names: Iterable[str], form: str | None = None) -> list[Target]:
    """The targets that names, patterns and `file.py:function` stand for."""
    if form is not None:
        adapter_of(form)
    known, targets = registered(), dict[str, Target]()
    for name in names:
        if ":" in name:
            targets[name] = _users_target(name, form)
            continue
        matches = {each: _if_it_loads(known[each]) for each in fnmatch.filter(known, name)}
        usable = {each: target for each, target in matches.items() if isinstance(target, Target)}
        if not matches:
            raise UsageError(
                f"unknown target {name!r}: see `fusionverify targets`, or write file.py:function"
            )
        if not usable:
            raise UsageError(f"{name} is unavailable: {next(iter(matches.values()))}")
        targets |= usable
    return list(targets.values())


def resolve_one(name: str, form: str | None) -> Target:
    targets = resolve([name], form)
    if len(targets) > 1:
        raise UsageError(f"{name!r} matches {len(targets)} targets, and one is needed")
    return targets[0]


def locate(spec: str) -> str:
    """Check that `file.py:name` is callable, and spell it so that it can be found from any folder."""
    value = load_object(spec)
    if not (callable(value) or callable(getattr(value, "apply", None))):
        raise UsageError(f"{spec}: expected a function or a pass, and got {type(value).__name__}")
    source, _, name = spec.rpartition(":")
    return f"{Path(source).resolve()}:{name}" if source.endswith(".py") else spec


def _users_target(spec: str, form: str | None) -> Target:
    if isinstance(value := load_object(spec), Target):
        return replace(value, name=spec)
    located = locate(spec)
    if form is None:
        raise UsageError(f"{spec}: say what the function takes with --form {'|'.join(forms())}")
    return Target(spec, form, located)


def rewrite_of(target: Target) -> Callable[..., Any]:
    """Also imports the compiler, so that forked workers need not."""
    compiler(target.form)
    for module in target.modules:
        load_object(f"{module}:__name__")
    given = load_object(target.rewrite) if isinstance(target.rewrite, str) else target.rewrite
    function: Callable[..., Any] = pass_runner(target.form).as_rewrite(given, target.form)
    if not callable(function):
        raise UsageError(f"{target.name}: a {type(given).__name__} is no pass of the form {target.form}")
    return function


def strategy_of(target: Target) -> Any:
    from hypothesis.strategies import SearchStrategy

    strategy = adapter_of(target.form).forms[target.form] if target.strategy is None else target.strategy
    value = load_object(strategy) if isinstance(strategy, str) else strategy
    if callable(value) and not isinstance(value, SearchStrategy):
        try:
            value = value()
        except Exception as error:
            raise UsageError(f"{strategy}: calling it raised {one_line(error)}") from None
    if not isinstance(value, SearchStrategy):
        raise UsageError(f"{strategy}: expected a Hypothesis strategy, and got {type(value).__name__}")
    return value
