"""`fusionverify fuzz`."""

import os
import random
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fusionverify.cli.options import Form, Json, StrictIeee, seconds
from fusionverify.cli.output import say, say_json

if TYPE_CHECKING:
    from fusionverify.adapters.target import Target
    from fusionverify.campaign.job import Job

DEFAULT_OUT = Path("reports/latest")
Time = Annotated[
    str | None, Option("--time", metavar="T", help="How long to run: 60s if --examples is not given.")
]
Examples = Annotated[int | None, Option(min=1, metavar="N", help="How many cases to run for each target.")]
Seed = Annotated[int | None, Option(metavar="S", help="The seed of the draws: random if not given.")]
Jobs = Annotated[
    int | None, Option(min=1, max=1024, metavar="J", help="How many cores to use: all if not given.")
]
Out = Annotated[Path, Option(metavar="DIR", help="Where findings and reports go.")]
ExitZero = Annotated[bool, Option("--exit-zero", help="Exit 0 even if there are findings.")]
Strategy = Annotated[str | None, Option(metavar="FILE.py:NAME", help="Draw from your own strategy.")]
Traits = Annotated[
    list[str] | None, Option("--trait", metavar="T", help="Vary only these traits or categories.")
]
Without = Annotated[list[str] | None, Option("--without-trait", metavar="T", help="Leave these out.")]


def fuzz(
    targets: Annotated[
        list[str] | None, Argument(help="Names, patterns or file.py:function. Default: all.")
    ] = None,
    form: Form = None,
    duration: Time = None,
    examples: Examples = None,
    seed: Seed = None,
    jobs: Jobs = None,
    out: Out = DEFAULT_OUT,
    exit_zero: ExitZero = False,
    strategy: Strategy = None,
    trait: Traits = None,
    without_trait: Without = None,
    strict_ieee: StrictIeee = False,
    json: Json = False,
) -> int:
    """Search for programs that a rewrite gets wrong."""
    started = time.monotonic()
    from fusionverify.campaign.targets import resolve

    chosen = [
        replace(target, strategy=strategy or target.strategy) for target in resolve(targets or ["*"], form)
    ]
    job = make_job(chosen, duration, examples, seed, trait, without_trait, strict_ieee)
    code = run_job(job, jobs, out, json, started)
    return 0 if exit_zero and code == 1 else code


def make_job(
    targets: list["Target"],
    duration: str | None,
    examples: int | None,
    seed: int | None,
    only: list[str] | None,
    without: list[str] | None,
    strict_ieee: bool = False,
) -> "Job":
    from fusionverify.campaign.examine import Limits
    from fusionverify.campaign.job import Job

    limit = seconds(duration or "60s", "--time") if duration is not None or examples is None else None
    # A short run must still have the time to see a hang twice.
    patience = Limits.rewrite if limit is None else min(max(limit / 8, 1.0), Limits.rewrite)
    return Job(
        tuple(targets),
        random.randrange(2**31) if seed is None else seed,
        examples,
        limit,
        tuple(only) if only else None,
        tuple(without or ()),
        limits=Limits(rewrite=patience, strict_ieee=strict_ieee),
    )


def run_job(job: "Job", jobs: int | None, out: Path, json: bool, started: float) -> int:
    from fusionverify.api.fuzzing import Fuzzing
    from fusionverify.campaign.executors import Pool
    from fusionverify.ir import storage
    from fusionverify.report import terminal
    from fusionverify.report.files import write_file
    from fusionverify.report.text import harmless, show_finding

    lanes = jobs or (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    fuzzing, display = Fuzzing(job, out, lanes, started), terminal.ProgressDisplay()
    write_file(out / "run.json", storage.dumps(fuzzing.snapshot()))
    try:
        run = fuzzing.run(Pool(job, lanes), lambda: display.update(fuzzing.snapshot))
    finally:
        display.close()
    write_file(out / "run.json", storage.dumps(run))
    if json:
        say_json({"format": storage.FORMAT, **storage.plain(run)})
    else:
        for entry in run.entries:
            say(f"{show_finding(fuzzing.findings[entry.id])}\n  folder: {harmless(str(entry.path))}\n")
        terminal.console().print(terminal.run_table(run))
        for line in (line for target in run.targets for line in terminal.caveats(target)):
            say(line)
        say(
            f"seed {run.seed}, {run.seconds:.0f} s{', interrupted' * run.interrupted}; written to {harmless(str(out))}"
        )
    return 130 if run.interrupted else run.exit_code
