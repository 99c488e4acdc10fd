"""The order of one target's cases: the sweep, which ignores the seed, and then draws.

Results are taken in in the order of the batches, and each batch sees the causes found by all but the
`window` batches before it. That makes a run independent of how fast its workers are.
"""

import itertools
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from msgspec import Struct, field

from fusionverify.adapters.target import Target
from fusionverify.campaign.batch import Batch, Cause, Harvest, Job, cause_within, digest
from fusionverify.campaign.executors import Executor
from fusionverify.campaign.lane import GRACE
from fusionverify.findings.finding import Evidence, Finding
from fusionverify.findings.run import Tally
from fusionverify.strategies.space import Recipe, Trait

_MOST_PAIRS = 2500
_SWEPT_AT_ONCE = 25
_DRAWN_AT_ONCE = 60
_MOST_EMPTY_BATCHES = 8


class Progress(Struct):
    """All that is needed to go on. Each cause and each familiar kind comes with the number of its batch."""

    done: int = 0
    tally: Tally = field(default_factory=Tally)
    causes: list[tuple[int, Cause]] = []
    replayed: dict[str, str] = {}
    familiar: list[tuple[int, int]] = []
    versions: dict[str, list[str]] = {}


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
        self._space = job.source(target)[1]
        self._issued = self._planned = self._barrier = self._empty = 0
        self._early: dict[int, Harvest] = {}
        self._last_swept: int | None = None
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

    def absorb(self, batch: Batch, harvest: Harvest) -> list[Evidence]:
        """The findings that are now settled as the first of their cause."""
        self._early[batch.number] = harvest
        settled, progress = [], self.progress
        for name, version in harvest.versions.items():
            progress.versions[name] = sorted({*progress.versions.get(name, ()), version})
        while (ready := self._early.get(progress.done)) is not None and not ready.cut:
            del self._early[progress.done]
            progress.familiar += ((progress.done, kind) for kind in ready.familiar)
            progress.tally.add(ready.tally)
            progress.replayed |= ready.replayed
            self._empty = 0 if ready.tally.cases else self._empty + 1
            for found in ready.found:
                if all(cause != found.finding.cause for _, cause in progress.causes):
                    progress.causes.append((progress.done, found.finding.cause))
                    settled.append(found)
            progress.done += 1
        return settled

    def total(self) -> Tally:
        """The counts so far, with those of batches that finished out of turn."""
        tally = Tally()
        for part in (self.progress.tally, *(harvest.tally for harvest in self._early.values())):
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

    def _room(self, wanted: int) -> int:
        return wanted if self._job.examples is None else min(wanted, self._job.examples - self._planned)

    def _issue(
        self, recipes: Sequence[Recipe] = (), draws: int = 0, replays: Sequence[Finding] = ()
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
        )
        self._issued += 1
        self._planned += len(recipes) + draws
        return batch

    def _all_batches(self) -> Iterator[Batch | None]:
        """Yields None to wait until every earlier batch is in."""
        if self._stored:
            for finding in self._stored:
                if finding.id in self._replayed:
                    yield self._issue(replays=[finding])
            self._barrier = self._issued
            yield None
        if self._space is not None:
            singles = [
                [((trait.name, variant),) for variant in trait.variants] for trait in self._space.traits
            ]
            for groups in ([[()]], singles):
                for group in groups:
                    yield from self._sweep(iter(group))
                self._barrier = self._issued
                yield None
            yield from self._sweep(self._pairs(self._space.traits))
        if self._room(1):
            self._last_swept = self._issued
        while (count := self._room(_DRAWN_AT_ONCE)) and self._empty < _MOST_EMPTY_BATCHES:
            yield self._issue(draws=count)

    def _sweep(self, recipes: Iterator[Recipe]) -> Iterator[Batch]:
        while True:
            known = self._known()
            wanted = (r for r in recipes if self._job.owns(r) and cause_within(r, known) is None)
            if not (chunk := list(itertools.islice(wanted, self._room(_SWEPT_AT_ONCE)))):
                return
            yield self._issue(chunk)

    def _pairs(self, traits: Sequence[Trait]) -> Iterator[Recipe]:
        """Pairs of first variants come first, in an order that mixes the traits."""
        known = self._known()
        pairs = [
            (i + j, digest((a.name, b.name)), ((a.name, x), (b.name, y)))
            for a, b in itertools.combinations(traits, 2)
            if cause_within(((a.name, None), (b.name, None)), known) is None
            for (i, x), (j, y) in itertools.product(enumerate(a.variants), enumerate(b.variants))
        ]
        pairs.sort(key=lambda entry: entry[:2])
        return (recipe for _, _, recipe in pairs[:_MOST_PAIRS])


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
        for batch, harvest in executor.collect(0.2):
            running -= 1
            unheard = [found for found in harvest.found if found.finding.id not in told]
            for found in (*unheard, *by_name[batch.target].absorb(batch, harvest)):
                if told.get(found.finding.id) is not found:
                    told[found.finding.id] = found
                    on_finding(found)
        on_progress()
