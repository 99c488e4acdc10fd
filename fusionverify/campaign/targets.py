"""Which rewrites there are, and what a name on the command line means."""

import fnmatch
from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fusionverify.adapters.form import FORMS, INSTALL_ONNX, adapter
from fusionverify.adapters.loading import load_object
from fusionverify.adapters.onnx.targets import TARGETS as ONNX_TARGETS
from fusionverify.adapters.target import Target
from fusionverify.adapters.tvm.targets import TARGETS as TVM_TARGETS
from fusionverify.ir.errors import UsageError, one_line

ENTRY_POINTS = "fusionverify.targets"
_STRATEGIES = {
    "tir": "reduction_epilogues",
    "loops": "reduction_epilogues",
    "graph": "linear_chains",
    "relax": "linear_chains",
    "onnx": "linear_chains",
}
_REFERENCE = [
    Target(
        "reference.fuse_reduction_epilogue",
        "loops",
        "fusionverify.fusion.epilogue:fuse_reduction_epilogue",
        summary="fusionverify.fuse_reduction_epilogue",
    ),
    Target(
        "reference.fuse_linear",
        "graph",
        "fusionverify.fusion.linear:fuse_linear",
        summary="fusionverify.fuse_linear",
    ),
]


def registered() -> dict[str, Target | str]:
    """Every named target, or the reason why it is unavailable."""
    found: dict[str, Target | str] = {target.name: target for target in (*TVM_TARGETS, *_REFERENCE)}
    for tool in ONNX_TARGETS:
        missing = [
            name for name in ("onnx", "onnxruntime", tool.name.partition(".")[2]) if not find_spec(name)
        ]
        found[tool.name] = f"needs {missing[0]}: {INSTALL_ONNX}" if missing else tool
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


def resolve(names: Iterable[str], form: str | None = None) -> list[Target]:
    """The targets that names, patterns and `file.py:function` stand for."""
    if form is not None and form not in FORMS:
        raise UsageError(f"unknown form {form!r}: choose from {', '.join(FORMS)}")
    known, targets = registered(), dict[str, Target]()
    for name in names:
        if ":" in name:
            targets[name] = _users_target(name, form)
            continue
        matches = {each: known[each] for each in fnmatch.filter(known, name)}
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
    if not callable(value):
        raise UsageError(f"{spec}: expected a function or a pass, and got {type(value).__name__}")
    source, _, name = spec.rpartition(":")
    return f"{Path(source).resolve()}:{name}" if source.endswith(".py") else spec


def _users_target(spec: str, form: str | None) -> Target:
    if isinstance(value := load_object(spec), Target):
        return replace(value, name=spec)
    located = locate(spec)
    if form is None:
        raise UsageError(f"{spec}: say what the function takes with --form {'|'.join(FORMS)}")
    return Target(spec, form, located)


def rewrite_of(target: Target) -> Callable[..., Any]:
    """Also imports the compiler, so that forked workers need not."""
    adapter(target.form)
    for module in target.modules:
        load_object(f"{module}:__name__")
    function: Callable[..., Any] = (
        load_object(target.rewrite) if isinstance(target.rewrite, str) else target.rewrite
    )
    return function


def strategy_of(target: Target) -> Any:
    from hypothesis.strategies import SearchStrategy

    strategy = (
        f"fusionverify.strategies:{_STRATEGIES[target.form]}" if target.strategy is None else target.strategy
    )
    value = load_object(strategy) if isinstance(strategy, str) else strategy
    if callable(value) and not isinstance(value, SearchStrategy):
        try:
            value = value()
        except Exception as error:
            raise UsageError(f"{strategy}: calling it raised {one_line(error)}") from None
    if not isinstance(value, SearchStrategy):
        raise UsageError(f"{strategy}: expected a Hypothesis strategy, and got {type(value).__name__}")
    return value
