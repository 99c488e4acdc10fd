"""Native runs in a child process, since a wrong program can corrupt the heap."""

import copy
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Literal, TypeAlias

from fusionverify.adapters.protocol import Feed, Runner
from fusionverify.adapters.registry import runtime, serializer
from fusionverify.adapters.subject import Subject
from fusionverify.ir.backend import NATIVE, SIDES, Arithmetic, BackendFailure, Results, Shaken, Side
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Unsupported, one_line
from fusionverify.ir.graph import Graph
from fusionverify.workers import Worker, WorkerDied, WorkerTimedOut

_LONGEST_RUN = 600.0


Build: TypeAlias = tuple[str, bytes, str]
"""The form, the frozen program and its entry."""
Request: TypeAlias = tuple[Side, Build | Feed]


class _Server:
    def __init__(self) -> None:
        self._built: dict[Side, Runner] = {}

    def __call__(self, requests: Sequence[Request]) -> list[Results]:
        """The results of the feeds, which come after the builds."""
        stage: Literal["load", "run"] = "load"
        try:
            for side, payload in requests:
                if isinstance(payload, tuple):
                    form, frozen, entry = payload
                    self._built.pop(side, None)
                    self._built[side] = runtime(form).build(serializer(form).thaw(frozen), entry)
            stage = "run"
            found = [self._built[side](feed) for side, feed in requests if isinstance(feed, Feed)]
            return [each if isinstance(each, Results) else Results(each) for each in found]
        except (Unsupported, MemoryError) as error:
            raise BackendFailure("unavailable", one_line(error)) from None
        except Exception as error:
            raise BackendFailure(stage, one_line(error)) from None


class NativeRunner:
    def __init__(self) -> None:
        self._server = _Server()
        self._worker = Worker(self._server)
        self._is_inline = False
        self._loaded: dict[Side, Build] = {}

    def close(self) -> None:
        self._worker.close()
        self._loaded.clear()

    def _ask(self, requests: Sequence[Request], deadline: float) -> list[Results]:
        """In this process, if a child of it could not run the backend. A run may write to the arrays that it gets."""
        if not (self._is_inline or self._worker.pid):
            forms = (payload[0] for _, payload in requests if isinstance(payload, tuple))
            self._is_inline = not all(runtime(form).survives_fork() for form in forms)
        if self._is_inline:
            return self._server(copy.deepcopy(requests))
        return self._worker(requests, min(deadline - time.monotonic(), _LONGEST_RUN))

    def run(self, side: Side, subject: Subject, feed: Feed, deadline: float) -> Results:
        try:
            if self._loaded.get(side) != (key := _build(subject)):
                self._loaded.pop(side, None)
                self._ask([(side, key)], deadline)
                self._loaded[side] = key
            return self._ask([(side, feed)], deadline)[0]
        except WorkerDied as death:
            was_loaded = side in self._loaded
            self._loaded.clear()
            if isinstance(death, WorkerTimedOut) or "SIGKILL" in death.cause:
                raise BackendFailure("unavailable", f"the backend was stopped: {death}") from None
            raise BackendFailure("run" if was_loaded else "load", f"the backend {death}") from None

    def run_all(
        self, subjects: Sequence[Subject], feeds: Sequence[tuple[Side, Feed]], deadline: float
    ) -> list[Results]:
        """In one exchange, which costs as much as a small run. Empty if anything fails, and then `run` says what."""
        wanted, loaded, self._loaded = dict(zip(SIDES, map(_build, subjects), strict=True)), self._loaded, {}
        builds = [(side, key) for side, key in wanted.items() if loaded.get(side) != key]
        try:
            results = self._ask([*builds, *feeds], deadline)
        except (BackendFailure, WorkerDied):
            return []
        self._loaded = wanted
        return results


def _build(subject: Subject) -> Build:
    return subject.form, subject.frozen, subject.entry


class NativeBackend:
    """The two sides of one pair on their compilers. `subjects` is asked for them at the first run."""

    def __init__(
        self,
        runner: NativeRunner,
        forms: Sequence[str],
        subjects: Callable[[], Sequence[Subject]],
        deadline: float,
    ) -> None:
        self._runner, self._subjects, self._deadline = runner, cache(subjects), deadline
        self.shows_values = all(runtime(form).shows_values for form in forms)
        self.has_twin = all(runtime(form).has_twin for form in forms)
        self._ready: list[tuple[Side, Sequence[Array], Results]] = []

    def expect(self, trials: Sequence[Sequence[Array]]) -> None:
        runs = [(side, inputs) for inputs in trials for side in SIDES]
        with suppress(BackendFailure):
            feeds = [(side, self._feed(side, [each.copy() for each in inputs])) for side, inputs in runs]
            results = self._runner.run_all(self._subjects(), feeds, self._deadline) if feeds else []
            self._ready = [(*run, found) for run, found in zip(runs, results, strict=False)]

    def __call__(
        self,
        side: Side,
        inputs: Sequence[Array],
        wanted: Sequence[str] = (),
        shaken: Shaken | None = None,
        arithmetic: Arithmetic = NATIVE,
    ) -> Results:
        is_plain = not (wanted or shaken) and arithmetic == NATIVE
        for known_side, known_inputs, results in self._ready if is_plain else ():
            if known_side == side and known_inputs is inputs:
                return results
        feed = self._feed(side, inputs, wanted)
        feed.shaken, feed.arithmetic = shaken or {}, arithmetic
        return self._runner.run(side, self._subjects()[side == "after"], feed, self._deadline)

    def _feed(self, side: Side, inputs: Sequence[Array], wanted: Sequence[str] = ()) -> Feed:
        feed = Feed(inputs)
        if isinstance(graph := self._subjects()[side == "after"].program, Graph):
            feed.names, feed.wanted = [each.name for each in graph.inputs], wanted or graph.outputs
            feed.written = graph.written_positions
        return feed
