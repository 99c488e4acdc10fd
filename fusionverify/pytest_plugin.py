"""The pytest plugin. Unused, it imports nothing of weight."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from fusionverify.api import context

_SETTINGS = ("profile", "seed", "report", "baseline", "timeout", "in_process", "strict_stability")
_PLACE = pytest.StashKey[context.Context]()
_BASELINE = pytest.StashKey[Any]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("fusionverify", "checking fusion rewrites").addoption
    add("--fusionverify-profile", choices=("quick", "ci", "nightly"), help="how long each test searches")
    add("--fusionverify-seed", type=int, metavar="S", help="the seed of the draws")
    add("--fusionverify-report", metavar="DIR", help="write findings and reports here")
    add("--fusionverify-baseline", metavar="FILE", help="known findings, which do not fail a test")
    add(
        "--fusionverify-timeout",
        type=float,
        metavar="SECONDS",
        help="the limit for one rewrite or one watched step",
    )
    add(
        "--fusionverify-in-process",
        action="store_true",
        default=None,
        help="call rewrites in this process, for a debugger",
    )
    add(
        "--fusionverify-strict-stability",
        action="store_true",
        default=None,
        help="count overflow and cancellation that only the result has (the default)",
    )
    add(
        "--fusionverify-no-strict-stability",
        action="store_false",
        dest="fusionverify_strict_stability",
        default=None,
        help="let them pass",
    )
    add(
        "--fusionverify-watch",
        action="store_const",
        const="on",
        help="check every step of a compiler that the tests make, and fail the run on a wrong one",
    )
    add(
        "--fusionverify-vary",
        type=int,
        default=0,
        metavar="N",
        help="watch, and try N edits of each program on which a pass fired",
    )
    add(
        "--fusionverify-watch=strict",
        action="store_const",
        const="strict",
        dest="fusionverify_watch",
        help="and fail the test that made it too",
    )


def pytest_configure(config: pytest.Config) -> None:
    if (timeout := config.getoption("fusionverify_timeout")) is not None and not timeout > 0:
        raise pytest.UsageError(f"--fusionverify-timeout must be positive, and is {timeout}")
    if (vary := config.getoption("fusionverify_vary")) < 0:
        raise pytest.UsageError(f"--fusionverify-vary cannot be negative, and is {vary}")
    config.pluginmanager.register(_Summary(config), "fusionverify-summary")


def _overrides(config: pytest.Config) -> dict[str, Any]:
    given = {
        name: value for name in _SETTINGS if (value := config.getoption(f"fusionverify_{name}")) is not None
    }
    return given | {
        name: str(config.invocation_params.dir / given[name])
        for name in ("report", "baseline")
        if name in given
    }


def _store(config: pytest.Config) -> Path | None:
    cache: pytest.Cache | None = getattr(config, "cache", None)
    return cache and cache.mkdir("fusionverify")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    config, outer = item.config, context.current
    place = context.current = item.stash[_PLACE] = context.Context(
        item.nodeid, config.rootpath, lambda: _store(config), _overrides(config)
    )
    try:
        if not _is_watching(config) or getattr(getattr(item, "obj", None), "fusionverify_test", False):
            return (yield)
        return (yield from _watched(config, place))
    finally:
        context.current = outer


def _is_watching(config: pytest.Config) -> bool:
    return bool(config.getoption("fusionverify_watch") or config.getoption("fusionverify_vary"))


def _watched(config: pytest.Config, place: context.Context) -> Generator[None, None, None]:
    from msgspec.structs import replace

    from fusionverify.api.settings import read_settings
    from fusionverify.api.watching import watching
    from fusionverify.findings.baseline import Baseline
    from fusionverify.findings.run import Run

    __tracebackhide__ = True
    settings = read_settings(place.root, place.overrides)
    out = Path(settings.report) if settings.report else (store := place.store()) and store / "watched"
    if _BASELINE not in config.stash:
        config.stash[_BASELINE] = Baseline(Path(settings.baseline) if settings.baseline else None)
    watch, vary = None, config.getoption("fusionverify_vary")
    try:
        with watching(place.test, out, settings.timeout, vary, config.stash[_BASELINE]) as watch:
            yield
    finally:  # A watcher may judge its steps only as it ends.
        if watch:
            place.runs.append(Run(watched=True, targets=watch.recorder.run().targets))
            place.runs += (replace(run, watched=True, varied=True) for run in watch.varied)
    if config.getoption("fusionverify_watch") == "strict" and any(run.unexcused for run in place.runs):
        pytest.fail(str(watch), pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    report = yield
    place = item.stash.get(_PLACE, None)
    if call.when == "call" and place and place.runs:
        from fusionverify.ir.storage import dumps

        # As text on the report, the results also cross from pytest-xdist's workers.
        report.fusionverify = [dumps(run, indent=None) for run in place.runs]
        crash = getattr(report.longrepr, "reprcrash", None)
        if crash and not place.runs[0].watched:  # On CI the short summary would repeat the whole message.
            crash.message = crash.message.partition("\n")[0]
    return report


class _Summary:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._runs = config, list[str]()
        self._failure: str | None = None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._runs += getattr(report, "fusionverify", ())

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = self._config
        has_run_tests = not any(config.getoption(name, False) for name in ("collectonly", "setuponly"))
        is_green = session.exitstatus == pytest.ExitCode.OK and session.testscollected and has_run_tests
        if is_green and _is_watching(config) and not hasattr(config, "workerinput"):
            from fusionverify.api.summary import watch_failure

            self._failure = watch_failure(self._runs)
            if self._failure:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._runs and not hasattr(self._config, "workerinput"):
            from fusionverify.api.summary import close_session

            terminalreporter.section("fusionverify")
            for line in close_session(self._runs, self._config.rootpath, _overrides(self._config)):
                terminalreporter.line(line)
        if self._failure:
            terminalreporter.line(f"FAILED fusionverify: {self._failure}", red=True, bold=True)
