"""The repro of two callables that a user's file names. It needs only PyTorch, Triton and that file."""

from typing import Any

import torch

from fusionverify.adapters.scripts import Failure, Literals, Script, copied, users_rewrite
from fusionverify.adapters.torch import private
from fusionverify.adapters.torch.invocations import Invocation
from fusionverify.adapters.torch.modules import array_of
from fusionverify.adapters.torch.results import __name__ as _results
from fusionverify.adapters.torch.triton import watched
from fusionverify.adapters.torch.triton.session import FIRST_CALL

_OF_MEMORY = ("out-of-bounds", "race")
_LAID = """
def laid(x, strides, offset):
    size = offset + 1 + sum((n - 1) * step for n, step in zip(x.shape, strides))
    view = x.new_full((size,), 3 * x.is_floating_point()).as_strided(x.shape, strides, offset)
    compact(view).copy_(compact(x, view))
    return view
"""
_FLOATS = (
    "interpreter._implicit_cvt = lambda x, plain=interpreter._implicit_cvt: "
    "triton.language.full([], x, triton.language.float32) if type(x) is float else plain(x)"
)
_CHOSEN = (
    "triton.runtime.Autotuner._bench = lambda *_, config, **__: "
    '[", ".join(f"{{k}}={{v}}" for k, v in (config.kwargs or config.all_kwargs()).items()) not in {}] * 3'
)


class _Variable(str):
    __repr__ = str.__str__


def _inputs(side: Invocation, failure: Failure, literals: Literals) -> list[str]:
    lines = []
    for name, x in side.tensors.items():
        text = f"{literals.expression(failure.inputs.get(name, array_of(x.detach())))}.to(device)"
        is_plain = x.is_contiguous() and not x.storage_offset()
        text = text if is_plain else f"laid({text}, {x.stride()}, {x.storage_offset()})"
        lines.append(f"{name} = {text}" + ".requires_grad_()" * x.requires_grad)
    return lines


def _results_of(side: Invocation, failure: Failure, literals: Literals) -> list[str]:
    """In the order of the flat function, and then the inputs."""
    leaves = [
        _Variable(name) if name in side.tensors else x
        for name, x in zip(side.names, side.leaves, strict=True)
    ]
    args, kwargs = private.tree_unflatten(leaves, side.structure)
    call = ", ".join([*map(repr, args), *(f"{key}={x!r}" for key, x in kwargs.items())])
    lines = [
        f"result = (function.to(device) if isinstance(function, torch.nn.Module) else function)({call})",
        "results = [x for x in torch.utils._pytree.tree_leaves(result) if torch.is_tensor(x)]",
    ]
    if side.upstream:
        seeds = [
            f"{literals.expression(failure.inputs.get(f'gradient at {path}', array_of(x)))}.to(device)"
            for path, x in side.upstream.items()
        ]
        seeds = (
            [f"laid_out({each}, {side.upstream_layout!r})" for each in seeds]
            if side.upstream_layout
            else seeds
        )
        sources = [name for name, x in side.tensors.items() if x.requires_grad]
        sources += [f"function.get_parameter({name!r})" for name in side.parameters]
        lines += [
            f"upstream = [{', '.join(seeds)}]",
            "outputs, results = [x for x in results if x.requires_grad], [x.detach().clone() for x in results]",
            f"results += torch.autograd.grad(outputs, [{', '.join(sources)}], upstream, materialize_grads=True)",
        ]
    return [*lines, f"return results, [{', '.join(side.tensors)}]"]


def _comparison(failure: Failure) -> str:
    if failure.element is None:
        return (
            ""
            if failure.reason in _OF_MEMORY
            else "torch.testing.assert_close(actual, expected, rtol=0.05, atol=0.05)"
        )
    position, index, limit = failure.element
    which = f"[0][{position}]" if failure.written is None else f"[1][{failure.written}]"
    at = f"{which}[{', '.join(map(str, index)) or '()'}].item()"
    return (
        f"old, new = expected{at}, actual{at}\n"
        f'assert new == old or abs(new - old) <= {limit!r}, f"before gives {{old}}, and after {{new}}"'
    )


def _is_literal(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor | int | float | str | torch.dtype | None)


def pair_script(failure: Failure) -> Script | None:
    """A fault of memory is shown in Triton's interpreter, and any other on a GPU if there is one."""
    before, after = failure.before, failure.after
    if not (failure.sources and isinstance(after, Invocation) and all(map(_is_literal, before.leaves))):
        return None
    if before.exposed or before.keeps_aliases or any(x.is_complex() for x in before.tensors.values()):
        return None
    literals, is_watched = Literals("torch"), failure.reason in _OF_MEMORY
    body = "\n    ".join([*_inputs(before, failure, literals), *_results_of(before, failure, literals)])
    loads = [
        users_rewrite(spec, name) for spec, name in zip(failure.sources, ("before", "after"), strict=True)
    ]
    lines = ['device = "cpu"']
    if after.launches.kernels:
        lines = [
            'device = "cpu"' if is_watched else 'device = "cuda" if torch.cuda.is_available() else "cpu"',
            'os.environ["TRITON_INTERPRET"] = "1" if device == "cpu" else "0"',
            "import triton, triton.runtime.interpreter as interpreter",
            *[_FLOATS] * after.launches.takes_floats,
            *[f"\n{copied(watched.__name__, 'watch_memory')}\n\nwatch_memory()"] * is_watched,
            *["torch.use_deterministic_algorithms(True, warn_only=True)  # New memory then holds NaN."]
            * (failure.reason == "unwritten"),
        ]
        if after.configuration == FIRST_CALL:
            lines += ["triton.runtime.Autotuner.do_bench = lambda _, call, **__: [call() or 1] * 3"]
        elif after.launches.configurations:
            lines += [_CHOSEN.format(after.launches.chosen)]
        if after.launches.needs_a_gpu:
            lines += ['assert device == "cuda", "Triton\'s interpreter cannot run this"']
    helpers = [f"{copied(_results, 'compact')}\n{_LAID}"] * ("laid(" in body)
    helpers += [copied(_results, "laid_out")] * ("laid_out(" in body)
    setup = [
        *lines,
        *(text for _, text in loads),
        *helpers,
        f"\ndef run(function):\n    {body}\n",
        "expected = run(before[0])",
    ]
    return Script(
        ["import torch", *(each for imports, _ in loads for each in imports), *literals.imports],
        "\n".join(setup),
        f"actual = run(after[0])\n{_comparison(failure)}",
        literals.arrays,
    )
