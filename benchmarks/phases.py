"""Where the CPU time of a fuzzing case goes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import msgspec

from benchmarks.cases import named_space
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.subject import Subject, capture
from fusionverify.adapters.targets import rewrite_of
from fusionverify.campaign.batch import Batch, Job
from fusionverify.campaign.drawing import steered
from fusionverify.judge.effort import Effort
from fusionverify.strategies.space import Recipe
from fusionverify.trial.comparison import Comparison

FLOOR = ("draw", "emit", "rewrite")
CHECKING = ("lift", "judge")


@dataclass
class Profile:
    """CPU seconds by phase, and the recipes of the distinct programs on which the rewrite fired."""

    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(FLOOR + CHECKING, 0.0))
    fired: list[Recipe] = field(default_factory=list)

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        started = time.process_time()
        try:
            yield
        finally:
            self.seconds[phase] += time.process_time() - started

    def add(self, other: "Profile") -> None:
        self.seconds = {phase: seconds + other.seconds[phase] for phase, seconds in self.seconds.items()}
        self.fired += other.fired

    def per_case(self, *phases: str) -> float:
        """Seconds for each case that fired, so that a declined case is charged to those."""
        return sum(self.seconds[phase] for phase in phases) / len(self.fired)


_SEEN: set[bytes] = set()


def _is_new(program: object) -> bool:
    count = len(_SEEN)
    _SEEN.add(msgspec.msgpack.encode(program))
    return len(_SEEN) > count


def profiled(job: Job, batch: Batch) -> Profile:
    """Take a batch through the phases in this process, one phase after the other."""
    (target,), profile, pairs = job.targets, Profile(), []
    tool, rewrite, space = compiler(target.form), rewrite_of(target), named_space(target.name)
    with profile.timing("draw"):
        cases = [(recipe, space.build(recipe)) for recipe in batch.recipes or steered(job, space, batch)]
        cases = [each for each in cases if _is_new(each[1])]
    with profile.timing("emit"):
        emitted = [tool.emit(program) for _, program in cases]
    with profile.timing("rewrite"):
        for (recipe, program), before in zip(cases, emitted, strict=True):
            with suppress(Exception):
                if not tool.same(before, after := rewrite(before)):
                    profile.fired.append(recipe)
                    pairs.append((program, after))
    with profile.timing("lift"):
        lifted = [(Subject(target.form, old), capture(target.form, new, whole=False)) for old, new in pairs]
    with profile.timing("judge"):
        for sides in lifted:
            Comparison(*sides, None, Effort(patient=False)).decide()
    return profile
