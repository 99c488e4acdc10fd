"""Decorators that turn a rewrite or an analyzer into a test."""

import functools
import inspect
import random
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fusionverify.adapters.registry import adapter_of
from fusionverify.adapters.target import Target
from fusionverify.api import context
from fusionverify.api.settings import PROFILES, Settings, read_settings
from fusionverify.campaign.batch import Job
from fusionverify.campaign.cutting import with_small_examples
from fusionverify.campaign.executors import Inline
from fusionverify.campaign.fuzzing import Fuzzing
from fusionverify.campaign.source import Source
from fusionverify.findings.baseline import Baseline
from fusionverify.findings.bugs import Bug
from fusionverify.findings.corpus import Corpus
from fusionverify.findings.finding import Finding, folder_name
from fusionverify.findings.recorder import Recorder
from fusionverify.findings.run import Run
from fusionverify.findings.text import as_line, harmless, indent, show_cause, show_finding, show_tensor
from fusionverify.ir.errors import UsageError
from fusionverify.linear.audit import OUR_FUSION
from fusionverify.report.folder import withdraw_reports
from fusionverify.report.terminal import caveats
from fusionverify.strategies.nearby import examples_of
from fusionverify.trial.outcome import Limits

Decorator = Callable[[Callable[..., Any]], Callable[..., None]]
_USUAL_NAMES = ("mod", "module", "program", "model", "graph", "chain", "func")


def verify_rewrite(
    strategy: Any = None,
    *,
    form: str | None = None,
    examples: int | None = None,
    strict_stability: bool | None = None,
) -> Decorator:
    """Fuzz the decorated function, which gets a program in this form and returns the rewritten one.

    By default the form is that of the examples of `strategies.near`, and otherwise `tir`.
    """
    form = form or next((example.form for example in examples_of(strategy)), "tir")
    adapter_of(form)
    overrides = {} if strict_stability is None else {"strict_stability": strict_stability}
    return _decorator(strategy, form, examples, None, overrides)


def verify_analyzer(
    strategy: Any = None, *, fusion: Callable[..., Any] | None = None, examples: int | None = None
) -> Decorator:
    """Audit the decorated function, which gets a graph and returns its facts."""
    return _decorator(strategy, "graph", examples, fusion or OUR_FUSION, {})


def _decorator(
    strategy: Any, form: str, examples: int | None, fusion: Any, own_settings: dict[str, Any]
) -> Decorator:
    if inspect.isfunction(strategy) and strategy.__name__.startswith("test"):
        raise UsageError(f"the decorator of {strategy.__name__} needs parentheses")
    if examples is not None and examples < 1:
        raise UsageError(f"examples must be at least 1, and is {examples}")

    def decorate(function: Callable[..., Any]) -> Callable[..., None]:
        signature = inspect.signature(function)
        names = [name for name in signature.parameters if name not in ("self", "cls")]
        if not names:
            raise UsageError(f"{function.__name__} needs a parameter for the program")
        own = next((name for name in names if name in _USUAL_NAMES), names[0])
        rest = signature.replace(
            parameters=[each for each in signature.parameters.values() if each.name != own]
        )

        @functools.wraps(function)
        def test(*args: Any, **keywords: Any) -> None:
            __tracebackhide__ = True
            given = rest.bind(*args, **keywords).arguments

            def rewrite(program: Any) -> Any:
                return function(**given, **{own: program})

            if not rest.parameters and function.__qualname__.isidentifier():
                rewrite.location = f"{inspect.getfile(function)}:{function.__name__}.__wrapped__"  # type: ignore[attr-defined]
            place = context.current or context.Context(function.__qualname__, Path.cwd(), lambda: None, {})
            _verify(Target(place.test, form, rewrite, strategy, fusion=fusion), examples, place, own_settings)

        vars(test).update(__signature__=rest, fusionverify_test=True)
        return test

    return decorate


def _verify(
    target: Target, examples: int | None, place: context.Context, own_settings: dict[str, Any]
) -> None:
    import pytest

    __tracebackhide__ = True
    try:
        settings = read_settings(place.root, place.overrides | own_settings)
        run, findings = _run(target, examples, place, settings)
    except UsageError as error:
        problem = f"fusionverify: {error}"
    else:
        (result,) = run.targets
        place.runs.append(run)
        if run.interrupted:
            raise KeyboardInterrupt
        if result.refusals and not result.fired and all(why.startswith("Skipped") for why in result.refusals):
            pytest.skip(next(iter(result.refusals)).partition(": ")[2])
        failures = [bug for bug in run.bugs if run.status_of(bug) != "known"]
        if not run.exit_code:
            return
        flags = f"--fusionverify-seed={run.seed} --fusionverify-profile={settings.profile}"
        flags += " --fusionverify-no-strict-stability" * (not settings.strict_stability)
        parts = [_show(run, bug, findings) for bug in failures] or [
            *caveats(result),
            *map(as_line, result.refusals),
        ]
        title = f"about {len(failures)} bug{'s' * (len(failures) > 1)}" if failures else parts.pop(0)
        problem = "\n\n".join(
            [
                f"{title}, in {result.cases} cases",
                *parts,
                f"Replay with: pytest {shlex.quote(place.test)} {flags}",
            ]
        )
    pytest.fail(harmless(problem), pytrace=False)


def _run(
    target: Target, examples: int | None, place: context.Context, settings: Settings
) -> tuple[Run, dict[str, Finding]]:
    cases, seconds = (examples, None) if examples else PROFILES[settings.profile]
    # Only the nightly profile looks somewhere new each time, so that the others cannot flake.
    seed = (
        settings.seed
        if settings.seed is not None
        else random.randrange(2**31) * (settings.profile == "nightly")
    )
    limits = Limits(
        settings.timeout, in_process=settings.in_process, strict_stability=settings.strict_stability
    )
    target = with_small_examples(target, limits)
    if cases and not examples and (source := Source(target)).is_users:
        cases += source.single_edits()
    job = Job((target,), seed, cases, seconds, limits=limits)
    if settings.report:
        withdraw_reports(Path(settings.report))
    store = (cache := place.store()) and cache / folder_name(f"{place.test}/saved")
    baseline = Baseline(Path(settings.baseline) if settings.baseline else None)
    saved = Corpus(store, steering=False) if store else None
    fuzzing = Fuzzing(job, Recorder(Path(settings.report) if settings.report else store, baseline, saved))
    run = fuzzing.run(Inline(job))
    if saved and not run.interrupted:
        saved.forget_all_but(fuzzing.findings)
    return run, fuzzing.findings


def _show(run: Run, bug: Bug, findings: dict[str, Finding]) -> str:
    entry, *others = (each for each in run.entries_of(bug) if each.status != "known")
    finding, status = findings[entry.id], run.status_of(bug)
    title = bug.title.replace(bug.target, "the rewrite", 1)
    lines = [
        as_line(f"{bug.grade}: {title}") + f" ({status})" * (status != "new"),
        *[as_line(f"  {bug.evidence}")] * bool(bug.evidence),
        show_finding(finding).partition("\n")[2],
        *(f"  output {as_line(show_tensor(result))}" for result in finding.results),
    ]
    for side, text in (("before", finding.before), ("after", finding.after)):
        lines += [f"  the program {side}:", indent(text)] if text else []
    lines += [f"  also: {as_line(show_cause(findings[each.id]))}" for each in others]
    return "\n".join(lines + [f"  saved in {entry.path}"] * bool(entry.path))
