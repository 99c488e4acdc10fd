"""Random slips in Liger's kernels, and which of them change a result when Triton itself runs them.

    TRITON_INTERPRET=1 python -m benchmarks.kernels.mutants OPERATOR... > benchmarks/kernels/mutants.jsonl

Leave the variable out where there is a GPU. The file holds where each slip is, and none of Liger's code.
"""

import ast
import importlib
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.runtime import interpreter

from benchmarks.kernels.liger import AFTER, BEFORE

# The (atol, rtol) that Liger's own tests give each operator in float32.
_TOLERANCES = {
    (1e-4, 1e-6): "rms_norm gemma_norm add_rms_norm modulated_rms_norm poly_norm",
    (1e-5, 1e-5): "layer_norm dyt relu_squared softmax sparsemax rope mrope llama4_rope",
    (1e-4, 1e-4): "group_norm multi_token_attention",
    (1.0, 1e-5): "swiglu packed_swiglu",
    (1.0, 2e-6): "geglu",
    (1e-8, 1e-6): "cross_entropy smoothed_cross_entropy kl_div tvd ce_tvd",
    (1e-5, 5e-4): "linear_cross_entropy",
    (1e-7, 1e-6): "jsd",
    (1e-4, 1e-5): "attn_res",
    (5e-4, 1e-3): "mhc_pre mhc_post",
    (5e-3, 5e-3): "neighbourhood_attention",
    (1e-6, 1e-5): "embedding",
}
_OPERATORS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult, ast.BitAnd: ast.BitOr}
_RELATIONS = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Eq: ast.NotEq}
_FUNCTIONS = {"sum": "max", "max": "min", "maximum": "minimum", "exp": "exp2", "log": "log2", "sqrt": "rsqrt"}
# Each is (the axis of the first input that grows, by how much, the scale of the values).
_TRIALS = ((0, 1, 1.0), (0, 1, 1e-3), (0, 3, 1.0), (-1, 7, 1.0))
_DRAWN, _SECONDS = 470, 20
_DEVICE = "cpu" if triton.knobs.runtime.interpret else "cuda"


class Mutant(NamedTuple):
    """`slip` counts those that `slips` lists for the kernel."""

    operator: str
    module: str
    kernel: str
    slip: int


def slips(kernel: ast.FunctionDef) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Each node with what may stand in its place. The step of a loop stays, so that no kernel hangs."""
    every = [node for statement in kernel.body for node in ast.walk(statement)]
    steps = [arg for node in every if isinstance(node, ast.For) for arg in getattr(node.iter, "args", ())[2:]]
    kept = {part for step in steps for part in ast.walk(step)}
    strides = [each.arg for each in kernel.args.args if "stride" in each.arg]
    for node in (each for each in every if each not in kept):
        match node:
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                yield from ((node, new) for new in (ast.BinOp(left, _OPERATORS[type(op)](), right), left))
            case ast.Compare(left, [op], right) if type(op) in _RELATIONS:
                yield node, ast.Compare(left, [_RELATIONS[type(op)]()], right)
            case ast.AugAssign(target, _, value):
                yield node, ast.Assign([target], value, lineno=node.lineno)
            case ast.Constant(int() | float() as value) if not isinstance(value, bool):
                yield node, ast.Constant(value + 1)
            case ast.Attribute(owner, name) if name in _FUNCTIONS:
                yield node, ast.Attribute(owner, _FUNCTIONS[name])
            case ast.Name(name) if name in strides[1:]:
                yield node, ast.Name(strides[strides.index(name) - 1])
            case ast.Call(function, args, keywords) if any(each.arg == "mask" for each in keywords):
                yield node, ast.Call(function, args, [k for k in keywords if k.arg not in ("mask", "other")])


def _parsed(module: str, kernel: str) -> tuple[ast.Module, list[tuple[ast.AST, ast.AST]]]:
    tree = ast.parse(Path(importlib.import_module(module).__file__).read_text())
    found = next(each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef) and each.name == kernel)
    return tree, list(slips(found))


def _imported(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.parent))
    return importlib.import_module(path.stem)


def plant(mutant: Mutant, folder: str) -> Any:
    """In this process, for good. Triton reads a kernel from its file, so a changed copy goes into the folder."""
    tree, listed = _parsed(mutant.module, mutant.kernel)
    old, new = listed[mutant.slip]

    class Swap(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            return new if node is old else self.generic_visit(node)

    (path := Path(folder, "mutated.py")).write_text(ast.unparse(Swap().visit(tree)))
    original, changed = getattr(sys.modules[mutant.module], mutant.kernel), vars(_imported(path))
    for name, module in list(sys.modules.items()):
        if name.startswith("liger_kernel") and vars(module).get(mutant.kernel) is original:
            setattr(module, mutant.kernel, changed[mutant.kernel])
    return changed[mutant.kernel]


def _mend_the_interpreter(*kernels: Any) -> None:
    """It lacks libdevice and a timer, and hands a float to a kernel as Python's."""
    if _DEVICE != "cpu":
        return
    spaces = [vars(module) for name, module in list(sys.modules.items()) if name.startswith("liger_kernel")]
    for kernel in kernels:
        while hasattr(kernel, "fn"):
            kernel = kernel.fn
        spaces.append(kernel.__globals__)
    stand_ins = {"rsqrt": lambda x: tl.rsqrt(x), "tanh": lambda x: 2 / (1 + tl.exp(-2 * x)) - 1}
    for space in spaces:
        space.update({name: each for name, each in stand_ins.items() if name in space})
    convert = interpreter._implicit_cvt
    interpreter._implicit_cvt = lambda x: tl.full([], x, tl.float32) if type(x) is float else convert(x)
    triton.runtime.Autotuner._bench = lambda *_, **__: [1.0] * 3


def _results(function: Callable[..., Any], inputs: list[Any]) -> list[Any]:
    """With the gradients, under an upstream gradient that is the same in each call."""
    given = [x.detach().to(_DEVICE, copy=True).requires_grad_(x.requires_grad) for x in inputs]
    with torch.device(_DEVICE):
        outputs = torch.utils._pytree.tree_leaves(function(*given))
    kept, trained = [x.detach().clone() for x in outputs], [x for x in outputs if x.requires_grad]
    torch.manual_seed(1)
    seeds = [torch.randn(x.shape, device=_DEVICE) for x in trained]
    return kept + list(torch.autograd.grad(trained, [x for x in given if x.requires_grad], seeds))


def _inputs(name: str, axis: int, factor: int, scale: float) -> list[Any]:
    example = getattr(BEFORE, name)[1]
    size = example[0].shape[axis]
    torch.manual_seed(2)
    grown = [x.detach().repeat([factor if n == size else 1 for n in x.shape]) for x in example]
    return [
        (scale * (x if factor == 1 else torch.randn_like(x))).requires_grad_(old.requires_grad)
        if x.is_floating_point()
        else x
        for x, old in zip(grown, example, strict=True)
    ]


def _differs(name: str, trial: tuple[int, int, float]) -> bool:
    """By far more than rounding, with NaN in all new memory."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    sides = (_results(getattr(side, name)[0], _inputs(name, *trial)) for side in (BEFORE, AFTER))
    return not all((a - b).abs().max() <= 1e-2 * a.abs().max() for a, b in zip(*sides, strict=True))


def _passes_assert_close(name: str) -> bool:
    atol, rtol = next(limits for limits, names in _TOLERANCES.items() if name in names.split())
    expected, actual = (_results(*getattr(side, name)) for side in (BEFORE, AFTER))
    return all(torch.allclose(b, a, rtol, atol) for a, b in zip(expected, actual, strict=True))


def _survey(name: str) -> dict[str, Any]:
    """The kernels that an operator launches, and the trials on which it is right as released."""
    kind = interpreter.InterpretedFunction if _DEVICE == "cpu" else triton.JITFunction
    kernels, run, trials = {}, kind.run, []

    def noting(kernel: Any, *args: Any, **keywords: Any) -> Any:
        kernels[kernel.fn.__module__, kernel.fn.__name__] = None
        return run(kernel, *args, **keywords)

    kind.run = noting
    _mend_the_interpreter()
    passes, launched = _passes_assert_close(name), list(kernels)
    for trial in _TRIALS:
        with suppress(Exception):
            trials += [trial] * (not _differs(name, trial))
    return {"kernels": launched, "trials": trials, "passes": passes}


def _label(mutant: Mutant, trials: list[tuple[int, int, float]]) -> dict[str, Any] | None:
    """None for a mutant that changes nothing, or that Triton refuses."""
    with tempfile.TemporaryDirectory() as folder:
        _mend_the_interpreter(plant(mutant, folder))
        passes = False
        try:
            passes = _passes_assert_close(mutant.operator)
            is_changed = any(_differs(mutant.operator, trial) for trial in trials)
        except Exception as error:
            is_changed = "illegal memory access" in str(error)
    return {**mutant._asdict(), "assert_close": "passes" if passes else "fails"} if is_changed else None


def _apart(function: Callable[..., Any], *args: Any) -> Any:
    """A bad access spoils the process that makes it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.kernels.mutants", "torch._inductor.config"])
    with ProcessPoolExecutor(1, context, signal.alarm, (_SECONDS,)) as pool, suppress(Exception):
        return pool.submit(function, *args).result()


def main() -> None:
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        names = sys.argv[1:]
        surveys = dict(zip(names, threads.map(lambda name: _apart(_survey, name), names), strict=True))
        print(*surveys.items(), sep="\n", file=sys.stderr, flush=True)
        every = [
            [Mutant(name, *each, k) for each in survey["kernels"] for k in range(len(_parsed(*each)[1]))]
            for name, survey in surveys.items()
            if survey and survey["trials"]
        ]
        draw = random.Random(0)
        drawn = dict.fromkeys(draw.choice(draw.choice(every)) for _ in range(_DRAWN))
        for label in threads.map(lambda m: _apart(_label, m, surveys[m.operator]["trials"]), drawn):
            if label:
                print(json.dumps(label), flush=True)


if __name__ == "__main__":
    main()
