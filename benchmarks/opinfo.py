"""Our reading of PyTorch's operators beside eager mode, on PyTorch's own OpInfo samples. It needs `expecttest`."""

import argparse
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db

from benchmarks.measure import table
from fusionverify.adapters.torch.invocations import Invocation
from fusionverify.adapters.torch.lift import recording_of
from fusionverify.adapters.torch.modules import array_of, tensor_of
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.inference import typing_of
from fusionverify.semantics.graphs import run_machine
from fusionverify.workers import Worker, WorkerDied

TYPES = (torch.float32, torch.bfloat16, torch.int64, torch.bool)
_OUTCOMES = ("agree", "not modelled", "disagree")


def _is_close(real: Any, ours: Any) -> bool:
    """Where eager mode gives NaN or infinity, a program counts as undefined, and we may give anything."""
    if (real.shape, real.dtype) != (ours.shape, ours.dtype):
        return False
    if not real.is_floating_point():
        return bool(torch.equal(real, ours))
    share, finite = max(1e-4, 8 * torch.finfo(real.dtype).eps), real.isfinite()
    real, ours = real[finite].double(), ours[finite].double()
    return not real.numel() or bool(((real - ours).abs() <= share * real.abs().max().clamp(min=1)).all())


def _outcome(info: Any, sample: Any) -> str | None:
    """None for a sample that has no tensor, that holds NaN or infinity, or that eager mode refuses."""
    call = Invocation.of(info.op, (sample.input, *sample.args), sample.kwargs)
    try:
        inputs = call.example_inputs()
        real = call(inputs)
    except Exception:
        return None
    if not (call.tensors and real and all(x.isfinite().all() for x in call.example.values())):
        return None
    try:
        graph = recording_of(call, call.example_inputs())
        if typing_of(graph).gap or graph.unread:
            return "not modelled"
        ours = run_machine(graph, [*map(array_of, call.example_inputs())])
    except (Unsupported, NotImplementedError):
        return "not modelled"
    except Exception:
        return "disagree"
    real += [inputs[k] for k in graph.written_positions]
    return "agree" if all(map(_is_close, real, map(tensor_of, ours))) else "disagree"


def outcomes(info: Any, most: int) -> Iterator[tuple[str, str]]:
    for dtype in (each for each in TYPES if each in info.supported_dtypes("cpu")):
        torch.manual_seed(0)
        samples = list(itertools.islice(info.sample_inputs("cpu", dtype), 20 * most))
        for sample in samples[:: max(len(samples) // most, 1)][:most]:
            if outcome := _outcome(info, sample):
                yield outcome, f"{info.full_name} in {dtype}: {' '.join(sample.summary().split())[:200]}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.opinfo", description=__doc__)
    parser.add_argument("names", nargs="*", help="of operators; all by default")
    parser.add_argument("--samples", type=int, default=8, help="for each operator and type")
    chosen = parser.parse_args()
    counts, modelled = Counter[str](), set[str]()
    with Worker(lambda at: list(outcomes(op_db[at], chosen.samples))) as worker:
        for at, info in enumerate(op_db):
            try:
                found = worker(at, 60) if not chosen.names or info.name in chosen.names else []
            except WorkerDied as death:
                print(f"{info.full_name}: left out, since the process {death}", flush=True)
                continue
            counts.update(outcome for outcome, _ in found)
            modelled.update(info.full_name for outcome, _ in found if outcome != "not modelled")
            for text in (text for outcome, text in found if outcome == "disagree"):
                print(text, flush=True)
    print(
        table(
            ("operators with a modelled sample", *_OUTCOMES),
            [(len(modelled), *map(counts.__getitem__, _OUTCOMES))],
        )
    )
    return bool(counts["disagree"])


if __name__ == "__main__":
    raise SystemExit(main())
