"""The order of one target's cases: the sweep, which ignores the seed, and then draws.

Results are taken in in the order of the batches, and each batch sees the causes found by all but the
`window` batches before it. That makes a run independent of how fast its workers are.
"""

import itertools
import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from msgspec import Struct, field

from fusionverify.adapters.target import Target
from fusionverify.campaign import sweeps
from fusionverify.campaign.batch import (
    COSTLY,
    Batch,
    BatchResult,
    Cause,
    FailureMode,
    Job,
    cause_within,
    digest,
    kind_of_failure,
)
from fusionverify.campaign.case_runner import GRACE
from fusionverify.campaign.executors import Executor
from fusionverify.findings.finding import Evidence, Finding
from fusionverify.findings.run import Tally
from fusionverify.strategies.space import Recipe

_SWEPT_AT_ONCE = 25
_DRAWN_AT_ONCE = 60
_MOST_EMPTY_BATCHES = 8
_MOST_EDIT_PAIRS = 6000
_PASS = Batch("", -1, ())
"""Leaves the turn to the other kind of batch."""


class Progress(Struct):
    """All that is needed to go on.

    Each cause, familiar kind and count of invalid recipes comes with the number of its batch.
    """

    done: int = 0
    tally: Tally = field(default_factory=Tally)
    causes: list[tuple[int, Cause]] = []
    replayed: dict[str, str] = {}
    familiar: list[tuple[int, int]] = []
    versions: dict[str, list[str]] = {}
    failure_modes: list[tuple[Cause, FailureMode]] = field(default_factory=list, name="manners")
    singles: dict[int, int] = {}
    invalid: list[tuple[int, int]] = []


def _failure_mode(finding: Finding) -> FailureMode:
    return FailureMode(kind_of_failure(finding), finding.passes)


class Plan:
    def __init__(
        self,
        job: Job,
        target: Target,
        window: int,
        progress: Progress,
        favoured: Sequence[str] = (),
        stored: Sequence[Finding] = (),
        own: Collection[str] = (),
    ) -> None:
        """Of the `stored` findings, a shard replays its share, and those in its `own` corpus."""
        self.target, self.progress = target, progress
        self._job, self._window, self._favoured = job, window, tuple(favoured)
        self._stored = [finding for finding in stored if finding.target == target.name and finding.program]
        self._replayed = {each.id for each in self._stored if each.id in own or job.owns(each.id)}
        self.source = job.source(target)
        self._issued = self._planned = self._barrier = self._empty = 0
        self._early: dict[int, BatchResult] = {}
        self._last_swept: int | None = None
        self._sweeping = 2
        self._batches = self._all_batches()
        self._exhausted = False

    @property
    def stopped(self) -> bool:
        """If the base fails, every case would only fail again."""
        return any(cause == () for _, cause in self.progress.causes) or () in self._known()

    @property
    def swept(self) -> bool:
        return self._last_swept is not None and self.progress.done >= self._last_swept

    def next_batch(self) -> Batch | None:
        """None if there is nothing to do until more results are in."""
        while not (self._exhausted or self.stopped) and self.progress.done >= self._settled():
            batch = next(self._batches, False)
            if not isinstance(batch, Batch):
                self._exhausted = batch is False
            elif batch.number >= self.progress.done:
                return batch
        return None

    def absorb(self, batch: Batch, result: BatchResult) -> list[Evidence]:
        """The findings that are now settled as the first of their cause."""
        self._early[batch.number] = result
        settled, progress = [], self.progress
        for name, version in result.versions.items():
            progress.versions[name] = sorted({*progress.versions.get(name, ()), version})
        while (ready := self._early.get(progress.done)) is not None and not ready.cut:
            del self._early[progress.done]
            progress.familiar += ((progress.done, kind) for kind in ready.familiar)
            progress.tally.add(ready.tally)
            progress.replayed |= ready.replayed
            progress.singles = ready.singles | progress.singles if ready.singles else progress.singles
            progress.invalid += [(progress.done, ready.invalid)] * bool(ready.invalid and self._job.examples)
            self._empty = 0 if ready.tally.cases or ready.singles else self._empty + 1
            for found in ready.found:
                if all(cause != found.finding.cause for _, cause in progress.causes):
                    progress.causes.append((progress.done, found.finding.cause))
                    progress.failure_modes.append((found.finding.cause, _failure_mode(found.finding)))
                    settled.append(found)
            progress.done += 1
        return settled

    def total(self) -> Tally:
        """The counts so far, with those of batches that finished out of turn."""
        tally = Tally()
        for part in (self.progress.tally, *(result.tally for result in self._early.values())):
            tally.add(part)
        return tally

    def widen(self, lanes: int) -> None:
        """For workers that join later. The sweep keeps its window, on which the content of its batches depends."""
        if self._last_swept is not None:
            self._window = max(self._window, 2 * lanes)

    def _settled(self) -> int:
        return max(self._issued - self._window, self._barrier)

    def _known(self) -> tuple[Cause, ...]:
        elsewhere = (finding.cause for finding in self._stored if finding.id not in self._replayed)
        return (*elsewhere, *(cause for number, cause in self.progress.causes if number < self._settled()))

    def _failure_modes(self) -> dict[Cause, FailureMode]:
        known = set(self._known())
        stored = {finding.cause: _failure_mode(finding) for finding in self._stored}
        return {
            cause: mode
            for cause, mode in (stored | dict(self.progress.failure_modes)).items()
            if cause in known
        }

    def _room(self, wanted: int) -> int:
        if self._job.examples is None:
            return wanted
        invalid = sum(count for number, count in self.progress.invalid if number < self._settled())
        return min(wanted, self._job.examples - self._planned + invalid)

    def _issue(
        self,
        recipes: Sequence[Recipe] = (),
        draws: int = 0,
        replays: Sequence[Finding] = (),
        near: str | None = None,
    ) -> Batch:
        seed = digest((self._job.seed, self._job.shard, self._planned))
        batch = Batch(
            self.target.name,
            self._issued,
            self._known(),
            tuple(recipes),
            tuple(replays),
            draws,
            seed,
            self._favoured,
            familiar=frozenset(kind for number, kind in self.progress.familiar if number < self._settled()),
            failure_modes=self._failure_modes(),
            fired=frozenset(self.progress.tally.fired_passes),
            near=near,
        )
        self._issued += 1
        self._planned += len(recipes) + draws
        return batch

    def _wait(self) -> Iterator[None]:
        """Until every earlier batch is in."""
        self._barrier = self._issued
        yield None

    def _all_batches(self) -> Iterator[Batch | None]:
        """Yields None to wait. After the single traits, the generator and the edits take turns."""
        source = self.source
        for finding in self._stored:
            if finding.id in self._replayed:
                yield self._issue(replays=[finding])
        yield from self._wait()
        yield from self._sweep([()] * (source.space is not None), everywhere=source.is_users)
        yield from self._wait()
        for trait in source.space.traits if source.space else ():
            yield from self._sweep(((trait.name, variant),) for variant in trait.variants)
        yield from self._wait()
        for batch in sweeps.in_turn([self._edited(), self._generated()]):
            if batch is not _PASS:
                yield batch

    def _end_sweep(self) -> None:
        self._sweeping -= 1
        if not self._sweeping and self._room(1):
            self._last_swept = self._issued

    def _generated(self) -> Iterator[Batch | None]:
        space = self.source.space
        yield from self._sweep(sweeps.trait_pairs(space.traits if space else (), self._known()))
        self._end_sweep()
        if self.source.strategy is not None or (space and not self.source.is_users):
            yield from self._draws([None])

    def _outcome(self, recipe: Recipe) -> int:
        """What another shard has tried is taken to have fired."""
        return self.progress.singles.get(digest(recipe), sweeps.FIRED)

    def _edited(self) -> Iterator[Batch | None]:
        """An example on which the target fails, or does not fire, is not edited."""
        source, live = self.source, []
        # Each shard must know on which examples the target fires.
        yield from self._sweep((((name, True),) for name in source.near if name), 10, everywhere=True)
        yield from self._wait() if any(source.near) else ()
        for name in source.near:
            base: Recipe = ((name, True),) if name else ()
            is_example = bool(name or source.is_users)
            if not is_example or (
                self._outcome(base) == sweeps.FIRED and cause_within(base, self._known()) is None
            ):
                live.append(name)
        turns = [1 if source.is_users else source.near[name].cost for name in live]
        yield from self._sweep(sweeps.in_turn(map(self._single_edits, live), turns))
        yield from self._wait() if live else ()
        pairs = sweeps.in_turn(map(self._edit_pairs, live), turns)
        # On a generator alone, edits only fill the holes of its own traits.
        rests = [_PASS] * (0 if source.is_users or any(live) else 3)
        for batch in self._sweep(
            itertools.islice(pairs, _MOST_EDIT_PAIRS if not rests else _MOST_EDIT_PAIRS // 10)
        ):
            yield from (batch, *rests)
        self._end_sweep()
        for batch in self._draws(
            [
                name
                for name, cost in zip(live, turns, strict=True)
                if cost == min(turns) and source.edits(name)
            ]
        ):
            yield from (batch, *rests)

    def _single_edits(self, name: str) -> Iterator[Recipe]:
        yield from sweeps.single_edits(self.source.edits(name))

    def _edit_pairs(self, name: str) -> Iterator[Recipe]:
        near, known = self.source.near[name], self._known()
        yield from sweeps.edit_pairs(
            self.source.edited(name).traits, len(near.base.traits), self._outcome, known
        )

    def _has_room(self) -> Generator[None, None, bool]:
        """Recipes that turn out to be invalid give their room back."""
        if not self._room(1) and self.source.near:
            yield from self._wait()
        return self._room(1) > 0

    def _sweep(
        self, recipes: Iterable[Recipe], at_once: int = _SWEPT_AT_ONCE, everywhere: bool = False
    ) -> Iterator[Batch | None]:
        left = iter(recipes)
        while (yield from self._has_room()):
            failure_modes = self._failure_modes()
            costly = [c for c in self._known() if c not in failure_modes or failure_modes[c].kind in COSTLY]
            wanted = (
                r for r in left if (everywhere or self._job.owns(r)) and cause_within(r, costly) is None
            )
            if not (chunk := list(itertools.islice(wanted, self._room(at_once)))):
                return
            yield self._issue(chunk)

    def _draws(self, homes: Sequence[str | None]) -> Iterator[Batch | None]:
        for name in itertools.cycle(homes):
            if not (yield from self._has_room()) or self._empty >= _MOST_EMPTY_BATCHES:
                return
            batch = self._issue(draws=self._room(_DRAWN_AT_ONCE), near=name)
            singles = (digest(recipe) for recipe in (() if name is None else self._single_edits(name)))
            yield replace(batch, dull=frozenset(key for key in singles if self.progress.singles.get(key)))


WINDOW = 8


def search(
    plans: Sequence[Plan],
    executor: Executor,
    deadline: float,
    on_finding: Callable[[Evidence], None],
    on_progress: Callable[[], None],
    head_start: Mapping[str, float] | None = None,
) -> None:
    """`on_finding` hears of a cause at once, and again if an earlier batch turns out to have it too.

    Work goes to the target that has had the least CPU time, counting its `head_start`.
    """
    by_name = {plan.target.name: plan for plan in plans}
    told: dict[str, Evidence] = {}
    running = 0

    def spent(plan: Plan) -> float:
        return plan.progress.tally.cpu_seconds + (head_start or {}).get(plan.target.name, 0.0)

    while time.monotonic() < deadline + GRACE + 0.5:
        for plan in plans:
            plan.widen(executor.size)
        while executor.has_room and (left := deadline - time.monotonic()) > 0:
            batch = next(filter(None, (plan.next_batch() for plan in sorted(plans, key=spent))), None)
            if batch is None:
                break
            executor.submit(replace(batch, seconds=left))
            running += 1
        if not running:
            return
        for batch, result in executor.collect(0.2):
            running -= 1
            unheard = [found for found in result.found if found.finding.id not in told]
            for found in (*unheard, *by_name[batch.target].absorb(batch, result)):
                if told.get(found.finding.id) is not found:
                    told[found.finding.id] = found
                    on_finding(found)
        on_progress()
