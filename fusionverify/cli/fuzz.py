"""`fusionverify fuzz`."""

import os
import random
import re
import sys
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fusionverify.cli.options import Form, Json, StrictIeee, StrictStability, seconds
from fusionverify.cli.output import say, say_json
from fusionverify.cli.signals import uninterrupted
from fusionverify.ir.errors import UsageError

if TYPE_CHECKING:
    from fusionverify.adapters.target import Target
    from fusionverify.campaign.batch import Job
    from fusionverify.campaign.fuzzing import State
    from fusionverify.findings.finding import Finding
    from fusionverify.findings.run import Run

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
Known = Annotated[
    Path | None, Option("--baseline", metavar="FILE", help="Known findings, which do not fail the run.")
]
CallTimeout = Annotated[
    str | None, Option(metavar="T", help="The limit for one call of the rewrite: 10s if not given.")
]
Traits = Annotated[
    list[str] | None, Option("--trait", metavar="T", help="Vary only these traits or categories.")
]
Without = Annotated[list[str] | None, Option("--without-trait", metavar="T", help="Leave these out.")]


def fuzz(
    targets: Annotated[
        list[str] | None, Argument(help="Names, patterns or file.py:function. Default: all.")
    ] = None,
    form: Form = None,
    sources: Annotated[
        list[str] | None,
        Option(
            "--from",
            metavar="FILE...",
            help="Edit these examples, files or folders, on which the target fires.",
        ),
    ] = None,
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
    strict_stability: StrictStability = True,
    timeout: CallTimeout = None,
    baseline: Known = None,
    corpus: Annotated[
        Path | None, Option(metavar="DIR", help="Carry findings and coverage from run to run.")
    ] = None,
    shard: Annotated[str, Option(metavar="K/N", help="Run only this share of the cases.")] = "1/1",
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out, if there is one.")] = False,
    verbose: Annotated[
        bool, Option("--verbose", help="Show each finding in full, not only the bugs.")
    ] = False,
    json: Json = False,
) -> int:
    """Search for programs that a rewrite gets wrong."""
    started = time.monotonic()
    from fusionverify.report.folder import claimed

    with claimed(out):
        from fusionverify.campaign.cutting import with_small_examples
        from fusionverify.campaign.fuzzing import read_state

        chosen = _targets(targets or [], form, strategy, sources or [])
        resumed = read_state(out) if resume else None
        seed = resumed.seed if resumed and seed is None else seed
        job = make_job(
            chosen, duration, examples, seed, trait, without_trait, strict_ieee, timeout, strict_stability
        )
        job = replace(job, targets=tuple(with_small_examples(target, job.limits) for target in job.targets))
        code = run_job(
            replace(job, shard=_shard(shard)),
            jobs,
            out,
            json,
            started,
            baseline,
            corpus,
            scheduler,
            resumed,
            verbose,
        )
    return 0 if exit_zero and code == 1 else code


def _targets(names: list[str], form: str | None, strategy: str | None, sources: list[str]) -> list["Target"]:
    from fusionverify.adapters.registry import translator
    from fusionverify.adapters.targets import resolve
    from fusionverify.strategies.nearby import examples_of, near

    if not sources:
        targets = resolve(names or ["*"], form)
        return [replace(target, strategy=strategy, examples="") if strategy else target for target in targets]
    if strategy:
        raise UsageError("--from and --strategy both say where the programs come from: give one of them")
    # The parser gives an option one value, and takes the further files for targets.
    further = [name for name in names[1:] if Path(name).exists()]
    examples = examples_of(near(*sources, *further))
    own = examples[0].form
    targets = resolve([name for name in names if name not in further] or ["*"], form or own)
    is_ours = not translator(own).has_checker
    fitting = [t for t in targets if t.form == own or (is_ours and (len(targets) == 1 or form == t.form))]
    if not fitting:
        raise UsageError(
            f"--from: the examples have the form {own}, and {targets[0].name} takes {targets[0].form}"
        )
    return [replace(target, strategy=partial(near, *examples), examples="") for target in fitting]


def make_job(
    targets: list["Target"],
    duration: str | None,
    examples: int | None,
    seed: int | None,
    only: list[str] | None,
    without: list[str] | None,
    strict_ieee: bool = False,
    timeout: str | None = None,
    strict_stability: bool = True,
) -> "Job":
    from fusionverify.campaign.batch import Job
    from fusionverify.trial.outcome import Limits

    limit = seconds(duration or "60s", "--time") if duration is not None or examples is None else None
    # A short run must still have the time to confirm a hang.
    patience = Limits.rewrite if limit is None else min(max(limit / 12, 1.0), Limits.rewrite)
    return Job(
        tuple(targets),
        random.randrange(2**31) if seed is None else seed,
        examples,
        limit,
        tuple(only) if only else None,
        tuple(without or ()),
        limits=Limits(
            rewrite=patience if timeout is None else seconds(timeout, "--timeout"),
            strict_ieee=strict_ieee,
            strict_stability=strict_stability,
        ),
    )


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,4})/(\d{1,4})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard: expected K/N with K from 1 to N, such as 2/8, and got {text!r}")
    return int(match[1]), int(match[2])


def run_job(
    job: "Job",
    jobs: int | None,
    out: Path,
    json: bool,
    started: float,
    baseline: Path | None = None,
    corpus: Path | None = None,
    scheduler: str | None = None,
    resumed: "State | None" = None,
    verbose: bool = False,
) -> int:
    from fusionverify.api.reporting import write_reports
    from fusionverify.campaign.cluster import Cluster
    from fusionverify.campaign.executors import Pool
    from fusionverify.campaign.fuzzing import Fuzzing
    from fusionverify.findings.baseline import Baseline
    from fusionverify.findings.corpus import Corpus
    from fusionverify.findings.recorder import Recorder
    from fusionverify.findings.text import as_line
    from fusionverify.ir.files import exclusive
    from fusionverify.report.terminal import ProgressDisplay

    known = Baseline(baseline)
    with ExitStack() as stack:
        if corpus and corpus.resolve() != out.resolve():
            stack.enter_context(exclusive(corpus))
        cluster = stack.enter_context(closing(Cluster(job, scheduler))) if scheduler else None
        lanes = cluster.size if cluster else jobs or _cores()
        fuzzing = Fuzzing(
            job, Recorder(out, known, Corpus(corpus) if corpus else None), lanes, started, resumed
        )
        display = stack.enter_context(closing(ProgressDisplay()))

        def on_progress() -> None:
            fuzzing.checkpoint()
            display.update(fuzzing.snapshot)

        fuzzing.checkpoint()
        run = fuzzing.run(cluster or Pool(job, lanes), on_progress)
        with uninterrupted():
            fuzzing.checkpoint(always=True)
            write_reports(run, out)
    if fuzzing.was_finished:
        note = as_line(
            f"the run in {out} had already finished: nothing was run, and these are its old results"
        )
        print(note, file=sys.stderr) if json else say(note)
    show_run(run, fuzzing.findings, out, json, verbose)
    return 130 if run.interrupted else run.exit_code


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def show_run(
    run: "Run", findings: Mapping[str, "Finding"], out: Path, json: bool, verbose: bool = False
) -> None:
    from fusionverify.findings.text import as_line
    from fusionverify.ir import storage
    from fusionverify.report import terminal

    if json:
        say_json({"format": storage.FORMAT, **storage.plain(run)})
        return
    for line in terminal.show_bugs(run, findings, verbose):
        say(line)
    for entry in (entry for entry in run.entries if entry.status == "fixed"):
        say(as_line(f"fixed: {entry.id}: {entry.detail}"))
    terminal.console().print(terminal.run_table(run))
    for line in (line for target in run.targets for line in terminal.caveats(target)):
        say(line)
    statuses = ", ".join(
        f"{count} {status}" for status, count in Counter(e.status for e in run.entries).items()
    )
    ending = f"seed {run.seed}, {run.seconds:.0f} s{', interrupted' * run.interrupted}"
    count = f"about {len(run.bugs)} bug{'s' * (len(run.bugs) > 1)}; " * bool(run.bugs)
    say(as_line(f"{count}findings: {statuses or 'none'}; {ending}; see {out / 'report.html'}"))
