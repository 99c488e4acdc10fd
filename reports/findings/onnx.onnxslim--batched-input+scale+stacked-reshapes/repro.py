"""Reproduces one finding of fusionverify.

Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run.
"""

from collections.abc import Callable
from collections.abc import Callable, Mapping, Sequence
from math import inf, nan
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any
import importlib
import numpy as np
import onnx
import onnxruntime
import os
import runpy
import subprocess
import sys
import traceback

BEFORE = (
    b'\x08\x08:\xc3\x03\n%\n\x01x\n\x01W\x12\x06matmul\x1a\rMatMul_ma'
    b'tmul"\x06MatMul\n\x1e\n\x06matmul\n\x01b\x12\x03add\x1a\x07'
    b'Add_add"\x03Add\n\x1f\n\x03add\n\x05scale\x12\x03mul\x1a'
    b'\x07Mul_mul"\x03Mul\n8\n\x03mul\n\x04axes\x12\tunsq'
    b'ueeze\x1a\x13Unsqueeze_unsqueeze"\tUnsq'
    b'ueeze:\x00\nD\n\tunsqueeze\n\x06axes_1\x12\x0bun'
    b'squeeze_1\x1a\x15Unsqueeze_unsqueeze_1'
    b'"\tUnsqueeze:\x00\x12\x04main*/\x08\x03\x08\x03\x10\x01B\x01WJ$'
    b'\x00\x00\x00?\x00\x00@@\x00\x00\x00@\x00\x00\x80\xbf\x00\x00\x80?\x00\x00\x00\xc0\x00\x00\x00\xc0\x00\x00\x00\xc0'
    b'\x00\x00\x80\xbf*\x15\x08\x03\x10\x01B\x01bJ\x0c\x00\x00\x00@\x00\x00\x00@\x00\x00\x00?*\x19\x08\x03\x10'
    b'\x01B\x05scaleJ\x0c\x00\x00\x00?\x00\x00\x80\xbf\x00\x00\x00\xc0*\x14\x08\x01\x10\x07B\x04ax'
    b'esJ\x08\xff\xff\xff\xff\xff\xff\xff\xff*\x16\x08\x01\x10\x07B\x06axes_1J\x08\x01\x00\x00\x00'
    b'\x00\x00\x00\x00Z\x17\n\x01x\x12\x12\n\x10\x08\x01\x12\x0c\n\x02\x08\x02\n\x02\x08\x03\n\x02\x08\x03b)\n'
    b'\x0bunsqueeze_1\x12\x1a\n\x18\x08\x01\x12\x14\n\x02\x08\x02\n\x02\x08\x01\n\x02\x08\x03'
    b'\n\x02\x08\x03\n\x02\x08\x01B\x04\n\x00\x10\x12'
)


def with_onnxslim(model: Any, without: tuple[str, ...] = ()) -> Any:
    import onnxslim

    return onnxslim.slim(model, skip_optimizations=without, skip_fusion_patterns=without)


FINDING = {'id': 'onnx.onnxslim/batched-input+scale+stacked-reshapes',
 'verdict': 'invalid',
 'reason': 'ill-formed',
 'element': None,
 'bound': None,
 'witness': [],
 'timeout': 600,
 'memory': 4294967296,
 'fusion': None,
 'step': None}


FIXED, PRESENT, CANNOT_TELL = 0, 1, 2
_CHILD = "FUSIONVERIFY_REPRO_CHILD"
# The child's own answers differ from any code with which a dying rewrite is likely to exit.
_OFFSET = 70


class Blamed(Exception):
    """An error of the rewrite or of its result, as opposed to one of this script."""


def blame(what: str, function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except Exception as error:
        raise Blamed(f"{what} raises {type(error).__name__}") from error


def load_target(source: str, name: str) -> Any:
    """`source` is a module's name or a file's path."""
    if source.endswith(".py"):
        path = Path(source)
        while (path.parent / "__init__.py").exists():
            path = path.parent
        sys.path.insert(0, str(path.parent))
        if path == Path(source):
            return attrgetter(name)(SimpleNamespace(**runpy.run_path(source)))
        source = ".".join(Path(source).with_suffix("").relative_to(path.parent).parts)
    sys.path.append(str(Path.cwd()))
    return attrgetter(name)(importlib.import_module(source))


def witness(finding: dict[str, Any]) -> list[Any]:
    arrays = []
    for name, dtype, shape, values in finding["witness"]:
        if values is None:
            with np.load(Path(sys.argv[0]).with_name("witness.npz")) as stored:
                values = stored[name]
        if dtype == "bfloat16":
            dtype = importlib.import_module("ml_dtypes").bfloat16
        arrays.append(np.array(values, dtype=object).astype(dtype).reshape(shape))
    return arrays


def compare(finding: dict[str, Any], before: list[Any], after: list[Any]) -> str | None:
    types = [[(array.dtype.name, array.shape) for array in side] for side in (before, after)]
    if types[0] != types[1]:
        return f"the outputs change from {types[0]} to {types[1]}"
    if finding["element"] is None:
        return None
    name, position, index = finding["element"]
    old, new = before[position][tuple(index)].item(), after[position][tuple(index)].item()
    if finding["reason"] == "ieee":
        equal = repr(old) == repr(new)
    else:
        equal = old == new or abs(old - new) <= finding["bound"]
    return None if equal else f"{name}{list(index)} is {old} before the rewrite and {new} after it"


def reproduce(
    finding: dict[str, Any],
    prepare: Callable[[], tuple[Any, Any]],
    examine: Callable[[dict[str, Any], Any, Any], str | None],
) -> int:
    """Run in a child process, so that a crash, a hang or a corrupted heap is reported too."""
    if os.environ.get(_CHILD):
        code = _attempt(finding, prepare, examine)
        sys.stdout.flush()
        os._exit(_OFFSET + code)
    try:
        child = subprocess.run(
            [sys.executable, *sys.argv], env={**os.environ, _CHILD: "1"}, timeout=finding["timeout"]
        )
    except subprocess.TimeoutExpired:
        print(f"BUG: no result within {finding['timeout']} s")
        return PRESENT
    if child.returncode - _OFFSET in (FIXED, PRESENT, CANNOT_TELL):
        return child.returncode - _OFFSET
    print(f"BUG: the process died with status {child.returncode}")
    return PRESENT


def _attempt(
    finding: dict[str, Any],
    prepare: Callable[[], tuple[Any, Any]],
    examine: Callable[[dict[str, Any], Any, Any], str | None],
) -> int:
    try:
        before, rewrite = prepare()
    except Exception:
        traceback.print_exc()
        print("The program or the rewrite cannot be loaded here.")
        return CANNOT_TELL
    if finding["reason"] == "memory" and Path("/proc/self/statm").exists():
        import resource

        used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + finding["memory"],) * 2)
    steps = [finding["step"]] if finding["step"] else []
    try:
        defect = examine(finding, before, lambda program: blame("the rewrite", rewrite, program, *steps))
    except Blamed as error:
        if type(error.__cause__).__name__ in ("ScheduleError", "Declined"):
            print("OK: the rewrite declines this program")
            return FIXED
        traceback.print_exception(error.__cause__)
        defect = str(error)
    except Exception:
        traceback.print_exc()
        print("The check itself cannot run here.")
        return CANNOT_TELL
    print(f"BUG: {defect}" if defect else "OK: the bug does not show")
    return PRESENT if defect else FIXED


Session = Callable[[Sequence[str] | None, Mapping[str, Any]], Sequence[Any]]


def _reference(model: Any) -> Session:
    from onnx.reference import ReferenceEvaluator

    run: Session = ReferenceEvaluator(model).run
    return run


def _has_float16(graph: Any) -> bool:
    types = [each.type.tensor_type.elem_type for each in (*graph.input, *graph.output)]
    types += [
        each.i
        for node in graph.node
        if node.op_type == "Cast"
        for each in node.attribute
        if each.name == "to"
    ]
    return bool({onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16}.intersection(types))


def session(model: Any) -> Session:
    """Raises `NotImplementedError` for a legal model that neither runtime has kernels for."""
    options = onnxruntime.SessionOptions()
    # A default session would rewrite *before* in the same wrong way, and the two would agree.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        run: Session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        ).run
    except Exception as error:
        if not any(
            sign in str(error)
            for sign in ("NOT_IMPLEMENTED", "is not a registered function/op", "under development")
        ):
            raise
        return _reference(model)
    # onnxruntime computes float16 graphs in float32, which would hide a loss of precision.
    if _has_float16(model.graph) and len(model.graph.node) < 100:
        try:
            return _reference(model)
        except (NotImplementedError, RuntimeError):
            return run
    return run


def parse(content: bytes | str) -> Any:
    return onnx.load_from_string(content.encode() if isinstance(content, str) else content)


def _run(model: Any, inputs: Mapping[str, Any]) -> list[Any]:
    names = {each.name for each in model.graph.input}
    return [
        np.asarray(each)
        for each in session(model)(None, {name: x for name, x in inputs.items() if name in names})
    ]


def examine(finding: dict[str, Any], before: Any, rewrite: Any) -> str | None:
    given = parse(before.SerializeToString())
    result = rewrite(given)
    after = given if result is None else result
    if finding["verdict"] == "crashed":
        return None
    print(onnx.printer.to_text(after))
    inputs = dict(zip((each[0] for each in finding["witness"]), witness(finding), strict=True))
    stored = {each.name for each in before.graph.initializer}
    for each in before.graph.input:
        if each.name not in inputs and each.name not in stored:
            kind = each.type.tensor_type
            inputs[each.name] = np.ones(
                [d.dim_value or 2 for d in kind.shape.dim],
                onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type),
            )
    return compare(finding, _run(before, inputs), blame("loading or running the result", _run, after, inputs))


if __name__ == "__main__":
    sys.exit(reproduce(FINDING, lambda: (parse(BEFORE), with_onnxslim), examine))
