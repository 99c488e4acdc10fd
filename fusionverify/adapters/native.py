"""Native runs in a child process, since a wrong program can corrupt the heap."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from fusionverify.adapters.protocol import Feed, Runner
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.subject import Subject
from fusionverify.ir.backend import BackendFailure, Results, Shaken, Side
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Unsupported, one_line
from fusionverify.ir.graph import Graph
from fusionverify.workers import Worker, WorkerDied, WorkerTimedOut

_LONGEST_RUN = 600.0


class _Server:
    def __init__(self) -> None:
        self._built: dict[Side, Runner] = {}
        # A thread pool that the parent had started is dead after the fork. TVM keeps one for each thread.
        self._thread = ThreadPoolExecutor(1)

    def __call__(self, request: tuple[Side, tuple[str, bytes, str] | Feed]) -> Results:
        side, payload = request
        building = isinstance(payload, tuple)
        try:
            if isinstance(payload, tuple):
                tool = compiler(payload[0])
                self._built.pop(side, None)
                self._built[side] = tool.build(tool.thaw(payload[1]), payload[2])
                return Results()
            results = self._thread.submit(self._built[side], payload).result()
            return results if isinstance(results, Results) else Results(results)
        except (Unsupported, MemoryError) as error:
            raise BackendFailure("unavailable", one_line(error)) from None
        except Exception as error:
            raise BackendFailure("load" if building else "run", one_line(error)) from None


class NativeRunner:
    def __init__(self) -> None:
        self._worker = Worker(_Server())
        self._loaded: dict[Side, tuple[str, bytes, str]] = {}

    def close(self) -> None:
        self._worker.close()
        self._loaded.clear()

    def run(self, side: Side, subject: Subject, feed: Feed, deadline: float) -> Results:
        try:
            if self._loaded.get(side) != (key := (subject.form, subject.frozen, subject.entry)):
                self._loaded.pop(side, None)
                self._worker((side, key), _left(deadline))
                self._loaded[side] = key
            return self._worker((side, feed), _left(deadline))
        except WorkerDied as death:
            was_loaded = side in self._loaded
            self._loaded.clear()
            if isinstance(death, WorkerTimedOut) or "SIGKILL" in death.cause:
                raise BackendFailure("unavailable", f"the backend was stopped: {death}") from None
            raise BackendFailure("run" if was_loaded else "load", f"the backend {death}") from None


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
        self.shows_values = all(compiler(form).shows_values for form in forms)

    def __call__(
        self,
        side: Side,
        inputs: Sequence[Array],
        wanted: Sequence[str] = (),
        shaken: Shaken | None = None,
        literally: bool = False,
    ) -> Results:
        subject, feed = self._subjects()[side == "after"], Feed(inputs)
        if isinstance(graph := subject.program, Graph):
            feed.names, feed.wanted = [each.name for each in graph.inputs], wanted or graph.outputs
            feed.shaken, feed.literally, feed.written = shaken or {}, literally, graph.written_positions
        return self._runner.run(side, subject, feed, self._deadline)


def _left(deadline: float) -> float:
    return min(deadline - time.monotonic(), _LONGEST_RUN)
