"""NNSmith's own fuzzing loop on onnxruntime, on a CPU clock. It runs in NNSmith's environment.

Usage: python -I nnsmith_loop.py FOLDER SECONDS SEED. Without -I, the file beside this one hides NNSmith.
"""

import ctypes
import json
import logging
import multiprocessing
import pickle
import sys
import time
from contextlib import suppress
from functools import partial
from importlib import import_module, resources
from pathlib import Path
from typing import Any


def _loop(out: Path, seed: int) -> Any:
    """Making it probes the operators that onnxruntime supports, unless NNSmith has cached them."""
    import onnx
    import torch

    torch.set_num_threads(1)
    import_module(
        "torch._dynamo"
    )  # Otherwise the first search for inputs by gradient imports it, on the clock.
    torch.onnx.export = partial(torch.onnx.export, dynamo=False)
    onnx._serialize = lambda model: model.SerializeToString()
    with resources.as_file(resources.files("nnsmith") / "config" / "main.yaml") as defaults:
        settings = import_module("omegaconf").OmegaConf.load(defaults)
    settings.model.type, settings.backend.type = "onnx", "onnxruntime"
    settings.fuzz.root, settings.fuzz.seed = str(out / "reports"), seed
    loop = import_module("nnsmith.cli.fuzz").FuzzingLoop(settings)
    # The probe lets Z3 choose negative sizes for Reshape, and then takes it for unsupported.
    operators = import_module("nnsmith.abstract.op")
    if (reshape := operators.Reshape) not in loop.opset:
        reshape.in_dtypes, reshape.out_dtypes = operators.Transpose.in_dtypes, operators.Transpose.out_dtypes
        loop.opset.append(reshape)
    return loop


def _fuzz(loop: Any, out: Path, seconds: float, counts: Any) -> None:
    """Each model is saved before it is run, off the clock, in case it ends the process."""
    make, zero = loop.make_testcase, time.process_time() - counts.seconds

    def make_on_the_clock(seed: int) -> Any:
        nonlocal zero
        counts.seconds = time.process_time() - zero
        if counts.seconds >= seconds:
            sys.exit()
        (out / "running" / "model.onnx").unlink(missing_ok=True)
        counts.drawn += 1
        case = make(seed)
        counts.models += 1
        counts.seconds = time.process_time() - zero
        (out / "running" / "model.onnx").write_bytes(case.model.native_model.SerializeToString())
        (out / "running" / "oracle.pkl").write_bytes(pickle.dumps(vars(case.oracle)))
        zero = time.process_time() - counts.seconds
        return case

    loop.make_testcase = make_on_the_clock
    loop.run()


def main(out: Path, seconds: float, seed: int) -> None:
    """By default a crash of onnxruntime ends NNSmith's run. Here it is one more report, and the run goes on."""

    class Counts(ctypes.Structure):
        _fields_ = (("seconds", ctypes.c_double), ("drawn", ctypes.c_int), ("models", ctypes.c_int))

    logging.basicConfig(filename=out / "fuzz.log", level=logging.INFO)
    loop, forking = _loop(out, seed), multiprocessing.get_context("fork")
    counts = forking.RawValue(Counts)

    def life(number: int) -> None:
        for warm in range(3):  # Torch imports much on first use.
            with suppress(Exception):
                loop.make_testcase(warm)
        import_module("nnsmith.util").set_seed(seed + number)
        loop.status.n_bugs = len(list((out / "reports").iterdir()))
        _fuzz(loop, out, seconds, counts)

    deaths = 0
    while counts.seconds < seconds:
        (out / "running").mkdir(exist_ok=True)
        child = forking.Process(target=life, args=(deaths,))
        child.start()
        child.join()
        if child.exitcode and child.exitcode > 0:
            sys.exit("NNSmith's loop raised an error")
        deaths += bool(child.exitcode)
        if child.exitcode and (out / "running" / "model.onnx").exists():
            (out / "running" / "err.log").write_text(f"died of signal {-child.exitcode}")
            (out / "running").rename(out / "reports" / f"death-{deaths}")
    totals = {"seconds": counts.seconds, "drawn": counts.drawn, "models": counts.models}
    (out / "totals.json").write_text(json.dumps(totals))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]))
