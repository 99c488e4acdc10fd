"""`fusionverify audit`."""

import time
from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from fusionverify.cli import fuzz
from fusionverify.cli.options import Json


def audit(
    analyzer: Annotated[
        str | None, Argument(help="Your own file.py:function. Default: our analyzer.")
    ] = None,
    fusion: Annotated[
        str | None, Option(metavar="FILE.py:NAME", help="Your own fusion, which must keep the guarantees.")
    ] = None,
    duration: fuzz.Time = None,
    examples: fuzz.Examples = None,
    seed: fuzz.Seed = None,
    jobs: fuzz.Jobs = None,
    out: fuzz.Out = fuzz.DEFAULT_OUT,
    exit_zero: fuzz.ExitZero = False,
    strategy: fuzz.Strategy = None,
    trait: fuzz.Traits = None,
    without_trait: fuzz.Without = None,
    timeout: fuzz.CallTimeout = None,
    baseline: fuzz.Known = None,
    json: Json = False,
) -> int:
    """Search for chains on which an analyzer's guarantee is false, loose or lost."""
    started = time.monotonic()
    from fusionverify.report.folder import claimed

    with claimed(out):
        from fusionverify.api.auditing import analyzer_target

        target = replace(analyzer_target(analyzer, fusion), strategy=strategy)
        # Only our own analyzer looks for chains behind other operators.
        hidden = replace(
            target, name="reference.find_chains", strategy="fusionverify.strategies.hidden:hidden_chains"
        )
        targets = [target] if analyzer or fusion or strategy else [target, hidden]
        job = fuzz.make_job(targets, duration, examples, seed, trait, without_trait, timeout=timeout)
        code = fuzz.run_job(job, jobs, out, json, started, baseline)
    return 0 if exit_zero and code == 1 else code
