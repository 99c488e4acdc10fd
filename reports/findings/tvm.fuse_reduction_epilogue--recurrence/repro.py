"""Reproduces one finding of fusionverify.

Exits 1 while the bug is there, 0 once it is fixed, and 2 if it cannot run.
"""

from collections.abc import Callable
from collections.abc import Callable, Sequence
from math import inf, nan
from operator import attrgetter
from pathlib import Path
from tvm import s_tir, tirx
from tvm import tirx
from tvm.script.parser.core.entry import _default_globals
from types import SimpleNamespace
from typing import Any
import ast
import importlib
import itertools
import numpy as np
import os
import runpy
import subprocess
import sys
import traceback
import tvm
import tvm.relax
import tvm_ffi

BEFORE = (
    '@T.prim_func(s_tir=True)\n'
    'def main(A: T.Buffer((2, 4), "float32"), B: T.Buffer((4, 3), "float32"), C: T.Buffer((2, 3), "float32"), D: T.Buffer((2, 3), "float32")):\n'
    '    # with T.sblock("root"):\n'
    '    temp = T.sblock_alloc_buffer((2, 3))\n'
    '    for i, j, k in T.grid(2, 3, 4):\n'
    '        with T.sblock("reduce"):\n'
    '            vi, vj, vk = T.axis.remap("SSR", [i, j, k])\n'
    '            T.reads(A[vi, vk], B[vk, vj])\n'
    '            T.writes(temp[vi, vj])\n'
    '            with T.init():\n'
    '                temp[vi, vj] = T.float32(0.0)\n'
    '            temp[vi, vj] = temp[vi, vj] + T.min(A[vi, vk] * B[vk, vj], temp[vi, vj])\n'
    '    for i, j in T.grid(2, 3):\n'
    '        with T.sblock("epilogue"):\n'
    '            vi, vj = T.axis.remap("SS", [i, j])\n'
    '            T.reads(temp[vi, vj], C[vi, vj])\n'
    '            T.writes(D[vi, vj])\n'
    '            D[vi, vj] = temp[vi, vj] + C[vi, vj]\n'
)


def fuse_reduction_epilogue(module: Any) -> Any:
    schedule = tvm.s_tir.Schedule(module, error_render_level="fast")
    schedule.fuse_reduction_epilogue("reduce", "epilogue")
    return schedule.mod


FINDING = {'id': 'tvm.fuse_reduction_epilogue/recurrence',
 'verdict': 'refuted',
 'reason': 'values',
 'element': ('D', 3, (0, 0)),
 'bound': 0.0,
 'witness': [('A', 'float32', (2, 4), [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]),
             ('B', 'float32', (4, 3), [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]),
             ('C', 'float32', (2, 3), [-1.0, 0.0, 0.0, 0.0, 0.0, 0.0]),
             ('D', 'float32', (2, 3), [0.0, 0.0, 0.0, 0.0, 0.0, 0.0])],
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


_RECENT = hasattr(s_tir, "SBlock")
SBlock = (s_tir if _RECENT else tirx).SBlock
SBlockRealize = (s_tir if _RECENT else tirx).SBlockRealize
LOAD = tvm.ir.TensorLoad if _RECENT else tirx.BufferLoad


def buffer_of(access: Any) -> Any:
    """The buffer of a load or a region."""
    return access.source if _RECENT else access.buffer


def analyzer() -> Any:
    return (tvm.sym if _RECENT else tvm.arith).Analyzer()


def constant_data(constant: Any) -> Any:
    """The tensor of a Relax constant."""
    return constant.value if _RECENT else constant.data


def as_module(value: Any) -> Any:
    """A module whose entry is `main`, or None."""
    if isinstance(value, tvm.s_tir.Schedule):
        value = value.mod
    if isinstance(value, tvm.ir.BaseFunc):
        return tvm.IRModule({"main": value.with_attr("global_symbol", "main")})
    if not isinstance(value, tvm.IRModule):
        return None
    names = [str(var.name_hint) for var in value.get_global_vars()]
    return as_module(value[names[0]]) if len(names) == 1 and names != ["main"] else value


def parse_script(text: str) -> Any:
    """A printed function or module. Its tensor constants come first, as `metadata = tvm.ir.load_json(...)`."""
    first, names = ast.parse(text).body[0], None
    if (
        isinstance(first, ast.Assign)
        and isinstance(first.value, ast.Call)
        and ast.unparse(first.value.func) == "tvm.ir.load_json"
    ):
        names = {**_default_globals(), "metadata": tvm.ir.load_json(ast.literal_eval(first.value.args[0]))}
        text = "\n".join(text.splitlines()[first.end_lineno :])
    # A wrong result often is not well formed, and that is for the caller to say.
    return tvm.script.from_source(text, names, check_well_formed=False)


def copy_module(module: Any) -> Any:
    return tvm.IRModule(dict(module.functions.items()), module.attrs, module.global_infos)


def is_buffer(param: Any) -> bool:
    return type(param.ty).__name__ == "BufferType"


def _tensor(values: Any) -> Any:
    return tvm.runtime.tensor(np.array(values, order="C"))


def _arrays(value: Any) -> list[Any]:
    return (
        [value.numpy()] if hasattr(value, "numpy") else [array for part in value for array in _arrays(part)]
    )


def build(module: Any) -> Callable[[Sequence[Any]], list[Any]]:
    if isinstance(module["main"], tvm.relax.Function):
        machine = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
        return lambda inputs: _arrays(machine["main"](*map(_tensor, inputs)))
    main = module["main"].with_attr("global_symbol", "main")
    compiled = tvm.compile(tvm.IRModule({"main": main}), "llvm")["main"]

    def run(inputs: Sequence[Any]) -> list[Any]:
        args = [
            _tensor(x) if is_buffer(param) else x.item() for param, x in zip(main.params, inputs, strict=True)
        ]
        compiled(*args)
        return [arg.numpy() if hasattr(arg, "numpy") else x for arg, x in zip(args, inputs, strict=True)]

    return run


def parse(text: str) -> Any:
    return as_module(parse_script(text))


def examine(finding: dict[str, Any], before: Any, rewrite: Any) -> str | None:
    given = copy_module(before)
    result = rewrite(given)
    after = as_module(given if result is None else result)
    if after is None:
        return f"the rewrite returns a {type(result).__name__}"
    if finding["verdict"] == "crashed":
        return None
    print(blame("printing the result", after.script))
    if _interface(before) != _interface(after):
        return f"the interface changes from {_interface(before)} to {_interface(after)}"
    if finding["reason"] == "regions":
        return _undeclared_access(after["main"])
    if finding["reason"] in ("out-of-bounds", "unwritten") and isinstance(after["main"], tirx.PrimFunc):
        return _stray_access(after["main"], witness(finding))
    run = blame("compiling the result", build, after)
    inputs = witness(finding)
    if not inputs and not isinstance(before["main"], tirx.PrimFunc):
        inputs = _zeros(before["main"])  # A pass may keep the declared types of results that it has changed.
    elif finding["reason"] in ("out-of-bounds", "unwritten") and inputs:
        pairs = zip(build(before)(inputs), blame("running the result", run, inputs), strict=True)
        return (
            None
            if all(np.allclose(a, b) for a, b in pairs)
            else "the result reads memory that it does not own"
        )
    return (
        compare(finding, build(before)(inputs), blame("running the result", run, inputs)) if inputs else None
    )


def _interface(module: Any) -> list[tuple[str, str]]:
    main = module["main"]
    result = [] if isinstance(main, tirx.PrimFunc) else [("result", str(main.body.ty))]
    return [(str(getattr(p.ty, "dtype", "")), str(getattr(p.ty, "shape", ""))) for p in main.params] + result


def _zeros(function: Any) -> list[Any]:
    types = [param.ty for param in function.params]
    return [np.zeros([getattr(n, "value", 2) for n in kind.shape], str(kind.dtype)) for kind in types]


def _nodes(root: Any, kind: Any) -> list[Any]:
    found: list[Any] = []
    tvm_ffi.structural_walk(root, (kind, found.append))
    return found


def _with_guard_bands(function: Any, buffers: list[Any], pad: int) -> Any:
    """The same function with every buffer a parameter, and `pad` more elements on each of its sides."""
    padded = {
        b: tirx.decl_buffer([int(size) + 2 * pad for size in b.shape], b.dtype, str(b.name), layout=None)
        for b in buffers
    }

    def load(node: Any) -> Any:
        return tirx.BufferLoad(padded[buffer_of(node)], [index + pad for index in node.indices])

    def store(node: Any) -> Any:
        return tirx.BufferStore(padded[node.buffer], node.value, [index + pad for index in node.indices])

    def block(node: Any) -> Any:
        body = node.body
        if node.init is not None:  # Spelled out, the init needs no declared regions.
            first = [axis.var == axis.dom.min for axis in node.iter_vars if axis.iter_type == axis.CommReduce]
            body = tirx.SeqStmt([tirx.IfThenElse(tirx.all(True, *first), node.init, None), body])
        return SBlock(
            [tirx.IterVar(a.dom, a.var, a.Opaque) for a in node.iter_vars], [], [], node.name_hint, body
        )

    body = tvm_ffi.structural_map(function.body, [(LOAD, load), (tirx.BufferStore, store), (SBlock, block)])
    return as_module(
        tirx.PrimFunc([*padded.values(), *(p for p in function.params if not is_buffer(p))], body).with_attr(
            "s_tir", True
        )
    )


def _stray_access(function: Any, given: list[Any]) -> str | None:
    """Run with different poison in the guard bands and in the intermediates. Nothing may notice."""
    params = [param for param in function.params if is_buffer(param)]
    buffers = params + [buffer for block in _nodes(function.body, SBlock) for buffer in block.alloc_buffers]
    shapes = [[int(size) for size in buffer.shape] for buffer in buffers]
    pad = min(
        max(max(shape, default=0) for shape in shapes) + 1,
        int(4e6 ** (1 / max(map(len, shapes), default=1))) // 3,
    )
    insides = [tuple(slice(pad, pad + size) for size in shape) for shape in shapes]
    run, random = build(_with_guard_bands(function, buffers, pad)), np.random.default_rng(0)
    kinds = [str(param.ty.dtype) for param in function.params if not is_buffer(param)]
    scalars = [
        np.array(number, kind) for number, kind in zip(itertools.cycle((-50, 50)), kinds, strict=False)
    ]
    for low in (1, -3, 1, -3):
        data = given or [random.integers(low, 4, shape) | 1 for shape in shapes[: len(params)]]
        seen = []
        for poison in (101, -103, 0):
            arrays = [  # Each has its own, or a copy from one guard band to another would change nothing.
                np.full([n + 2 * pad for n in s], poison and poison + k % 20).astype(str(b.dtype))
                for k, (b, s) in enumerate(zip(buffers, shapes, strict=True))
            ]
            for array, inside, values in zip(arrays, insides, data, strict=False):
                array[inside] = values
            results = run([*arrays, *scalars])[: len(arrays)]
            for buffer, inside, old, new in zip(buffers, insides, arrays, results, strict=True):
                old[inside] = new[inside]
                if (old != new).any() and old.ndim:
                    at = [int(i) - pad for i in np.argwhere(old != new)[0]]
                    return f"{buffer.name}{at} is written, outside the shape {tuple(map(int, buffer.shape))}"
            seen.append(
                [new[inside].tobytes() for new, inside in zip(results, insides[: len(params)], strict=False)]
            )
        for param, *outputs in zip(params, *seen, strict=True):
            if len(set(outputs)) > 1:
                return f"{param.name} depends on memory that is out of bounds or was never written"
    return None


def _undeclared_access(function: Any) -> str | None:
    """Evaluate each access and each declared region at the corners of its block."""
    for block in _nodes(function.body, SBlock):
        if not len(block.iter_vars):
            continue
        readable = [*block.reads, *(block.writes if block.init is not None else ())]
        parts = [part for part in (block.init, block.body) if part is not None]
        accesses = [("reads", buffer_of(n), n.indices, readable) for n in _nodes(parts, LOAD)]
        accesses += [("writes", n.buffer, n.indices, block.writes) for n in _nodes(parts, tirx.BufferStore)]
        ends = [(axis.dom.min, axis.dom.min + axis.dom.extent - 1) for axis in block.iter_vars]
        for corner in itertools.product(*ends):
            facts = analyzer()
            for axis, value in zip(block.iter_vars, corner, strict=True):
                facts.bind(axis.var, value)
            for verb, buffer, indices, regions in accesses:
                boxes = [region.region for region in regions if buffer_of(region).same_as(buffer)]
                local = any(buffer.same_as(own) for own in block.alloc_buffers)
                if not local and all(_outside(facts, indices, box) for box in boxes):
                    at = [str(facts.simplify(index)) for index in indices]
                    return f"block {block.name_hint} {verb} {buffer.name}[{', '.join(at)}] and does not declare it"
    return None


def _outside(facts: Any, indices: Any, box: Any) -> bool:
    spans = zip(indices, box, strict=True)
    return any(
        facts.can_prove(i < span.min) or facts.can_prove(i >= span.min + span.extent) for i, span in spans
    )


if __name__ == "__main__":
    sys.exit(reproduce(FINDING, lambda: (parse(BEFORE), fuse_reduction_epilogue), examine))
