"""Running a job: handing out batches until the cases or the time are used up."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from fusionverify.campaign.executors import Executor
from fusionverify.campaign.finding import Evidence
from fusionverify.campaign.lane import GRACE
from fusionverify.campaign.plan import Plan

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
