"""Running a function that is bound to threads on the CPU, in Oclgrind, which reports races and bad accesses.

TVM's wheel has no OpenCL runtime, so its launches are read from the host's code. This text is copied into repro.py.
"""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm

SIMULATOR = "oclgrind-kernel"


def launch(source: str, name: str, extents: dict[str, int], arrays: Sequence[Any]) -> list[Any]:
    threads, blocks = ([extents.get(f"{kind}Idx.{d}", 1) for d in "xyz"] for kind in ("thread", "block"))
    lines = ["kernel.cl", name, " ".join(map(str, [*np.multiply(threads, blocks), *threads]))]
    lines += [f"<size={x.nbytes} uchar dump> {' '.join(map(str, x.tobytes()))}" for x in arrays]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cl").write_text(source)
        Path(folder, "launch.sim").write_text("\n".join([*lines, ""]))
        command = ["oclgrind-kernel", "--data-races", "--build-options", "-cl-opt-disable", "launch.sim"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=20)
    fault = re.search(r"^(\S+ data race|Invalid (read|write)|Work-group divergence).*", done.stderr, re.M)
    assert not fault, f"Oclgrind reports: {fault[0]}"
    if done.returncode or "FATAL" in done.stderr:
        raise NotImplementedError(f"Oclgrind cannot run it: {done.stderr.strip()[:200]}")
    data = bytes(map(int, re.findall(r"\] = (\d+)", done.stdout)))
    ends = np.cumsum([x.nbytes for x in arrays])
    return [
        np.frombuffer(data[end - x.nbytes : end], x.dtype).reshape(x.shape)
        for x, end in zip(arrays, ends, strict=True)
    ]


def simulated(function: Any, inputs: Sequence[Any]) -> list[Any]:
    hosts = []

    @tvm.instrument.pass_instrument
    class KeepHost:
        def run_after_pass(self, module: Any, info: Any) -> None:
            hosts.extend([module["main"]] if info.name.endswith("SplitHostDevice") else [])

    function = function.with_attr("global_symbol", "main")
    for k, x in enumerate(inputs):
        param = function.params[k]
        if not all(hasattr(n, "value") for n in param.shape):
            shape = [tvm.tirx.const(size, n.ty.dtype) for n, size in zip(param.shape, x.shape, strict=True)]
            function = function.specialize({param: tvm.tirx.decl_buffer(shape, param.dtype)})
    with tvm.transform.PassContext(instruments=[KeepHost()]):
        target = tvm.target.Target({"kind": "opencl", "max_num_threads": 1024, "max_threads_per_block": 1024})
        source = tvm.compile(function, target).mod.imports[0].inspect_source()
    arrays, homes = list(inputs), {param: k for k, param in enumerate(hosts[0].params)}
    for step in getattr(hosts[0].body, "seq", [hosts[0].body]):
        if isinstance(step, tvm.tirx.AllocBuffer):
            homes[step.buffer] = len(arrays)
            arrays.append(np.full([int(n) for n in step.buffer.shape], 77, str(step.buffer.dtype)))
        elif isinstance(step, tvm.tirx.DeclBuffer):
            homes[step.buffer] = homes[step.data.args[0]]
        elif isinstance(step, tvm.tirx.Evaluate):
            (name, *args), axes = step.value.args, [str(x) for x in step.value.attrs.launch_params]
            used = [homes[each.args[0]] for each in args[: -len(axes)]]
            extents = dict(zip(axes, map(int, args[-len(axes) :]), strict=True))
            for k, result in zip(
                used, launch(source, name.value, extents, [arrays[k] for k in used]), strict=True
            ):
                arrays[k] = result
        else:
            raise NotImplementedError("a loop or a branch on the host")
    return arrays[: len(inputs)]
