"""A module as Python text, and the repro that a maintainer expects: eager against compiled."""

import re
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import fx

from fusionverify.adapters.scripts import Failure, Literals, Script, copied, users_rewrite
from fusionverify.adapters.torch import calls, modules, private
from fusionverify.adapters.torch.lift import lift
from fusionverify.adapters.torch.modules import array_of, name_of
from fusionverify.adapters.torch.transcript import module_call
from fusionverify.ir.dtypes import numpy_type
from fusionverify.ir.errors import Unsupported

_CALLS = {
    "fx_fuse": (["from torch.fx.experimental.optimization import fuse"], "fuse(model)"),
    "jit_freeze": ([], "torch.jit.freeze(torch.jit.trace(model, tuple(copies()), check_trace=False))"),
}


_WORDS = ("None", "True", "False")
_KINDS = """\
def kinds(results, inputs):  # With the inputs whose memory each result shares.
    memory = [x.untyped_storage().data_ptr() for x in inputs if torch.is_tensor(x)]
    results = torch.utils._pytree.tree_leaves(results)
    return [(y.dtype, y.shape, [y.untyped_storage().data_ptr() == x for x in memory]) for y in results]
assert kinds(actual, given) == kinds(expected, inputs), (kinds(actual, given), kinds(expected, inputs))"""


def _flattened(gm: Any) -> Any:
    """Each weight and module as an attribute of the module itself."""
    parts = modules.listing(gm)
    names = {target: re.sub(r"\W|^(?=\d)", "_", target) for target in parts.state}
    nodes = [
        (n, op, names[f] if op in ("get_attr", "call_module") else f, a, k) for n, op, f, a, k in parts.nodes
    ]
    return modules.assembled(parts._replace(nodes=nodes, state={names[k]: v for k, v in parts.state.items()}))


def _forward(gm: Any) -> str:
    text = gm.graph.python_code("self").src
    text = re.sub(r";  [\w =]+ = None$", "", text, flags=re.MULTILINE).replace(" = ", "=").strip()
    text = re.sub(r"^( +\w+)=", r"\1 = ", text, flags=re.MULTILINE)
    for name, weight in re.findall(r"^ +(\w+) = (self\.\w+)$", text, flags=re.MULTILINE):
        text = re.sub(rf"(?<![\w.'\"]){name}\b(?!=)", weight, text.replace(f"    {name} = {weight}\n", ""))
    text = re.sub(r"torch\._C\._nn\.(?=\w)", "torch.nn.functional.", text)
    return re.sub(r"(?<![\w.])device\(type='cpu'\)", "'cpu'", text)


def _construction(made: Any) -> str:
    try:
        op, weights, attrs = module_call(made)
    except Unsupported:
        return f"torch.nn.{' '.join(repr(made).split())}"
    return f"{op}({', '.join(f'{k}={v!r}' for k, v in calls.constructor(op, weights, attrs).items())})"


def shown(gm: Any) -> str:
    def kind(shape: Any, dtype: str) -> str:
        return f"{dtype}[{', '.join(map(str, shape))}]"

    flat = _flattened(gm)
    ports = zip(modules.placeholders(flat), modules.arguments(flat), strict=True)
    lines = [f"# {n.name}: {kind(*each[:2]) if each.dtype else repr(each.value)}" for n, each in ports]
    for name, x in modules.state_of(flat).items():
        is_tensor = isinstance(x, torch.Tensor)
        values = f" = {x.tolist()}" if is_tensor and x.numel() <= 12 and not x.is_mkldnn else ""
        lines.append(
            f"# self.{name}: {kind(x.shape, name_of(x.dtype)) + values if is_tensor else _construction(x)}"
        )
    return "\n".join([*lines, _forward(flat)])


def _state(gm: Any, literals: Literals) -> Iterator[str]:
    for name, x in modules.state_of(gm).items():
        if isinstance(x, torch.Tensor):
            yield f"self.{name} = torch.nn.Parameter({literals.expression(array_of(x))}, False)"
            continue
        yield f"self.{name} = {_construction(x)}" + ".eval()" * (not x.training)
        for key, weight in x.state_dict().items():
            if weight.is_floating_point():
                yield f"self.{name}.{key}.data = {literals.expression(array_of(weight))}"


def _class(gm: Any, literals: Literals, name: str = "Model") -> str:
    flat = _flattened(gm)
    state = "".join(f"\n    {line}" for line in _state(flat, literals))
    start = f"def __init__(self):\n    super().__init__(){state}\n\n" if state else ""
    return f"class {name}(torch.nn.Module):\n" + textwrap.indent(start + _forward(flat), "    ")


def _inputs(failure: Failure, literals: Literals) -> tuple[list[str], str]:
    lines, names = [], []
    ports = zip(modules.placeholders(failure.before), modules.arguments(failure.before), strict=True)
    for node, each in ports:
        name = f"{node.name}_" if node.name in ("model", "inputs", "copies", "rewrite") else node.name
        names.append(name if each.dtype else repr(each.value))
        if each.dtype:
            values = failure.inputs.get(node.name, np.ones(each.shape, numpy_type(each.dtype)))
            lines.append(literals.assignment(name, values))
        if each.order:
            back = tuple(map(each.order.index, sorted(each.order)))
            lines.append(f"{name} = {name}.permute{each.order}.contiguous().permute{back}")
    listed = ", ".join(
        f"{name}.clone()" if name.isidentifier() and name not in _WORDS else name for name in names
    )
    return lines, f"[{listed}]"


def _rewritten(failure: Failure) -> tuple[list[str], str, str]:
    """The imports, the definitions, and an expression for the rewritten model."""
    source, _, group = failure.rewrite.rpartition(":")
    if source != f"{__package__}.rewrites":
        imports, lines = users_rewrite(failure.rewrite)
        if failure.form == "inductor":
            hook = (
                f"{private.changed_settings()}\ntorch._inductor.config.force_disable_caches = True\n"
                'torch._inductor.config.post_grad_custom_post_pass = getattr(rewrite, "apply", rewrite)'
            )
            return [*imports, "import torch._inductor.config"], f"{lines}\n{hook}", "torch.compile(model)"
        apply = (
            "def rewritten(model):\n    gm = torch.fx.symbolic_trace(copy.deepcopy(model))\n"
            "    annotate(gm, copies())\n    result = rewrite(gm) or gm\n"
            '    result = getattr(result, "graph_module", result)\n'
            "    result = torch.fx.GraphModule(gm, result) if isinstance(result, torch.fx.Graph) else result\n"
            "    return torch.fx.Interpreter(result).run if isinstance(result, torch.fx.GraphModule) else result"
        )
        return (
            [*imports, "import copy"],
            f"{copied(private.__name__, 'annotate')}\n\n{lines}\n\n{apply}",
            "rewritten(model)",
        )
    if group in _CALLS:
        return _CALLS[group][0], "", _CALLS[group][1]
    settings = private.options(group, failure.passes)
    if failure.end_to_end:
        # Dynamo reads the setting for freezing too, before the options take effect.
        is_frozen = settings.pop("freezing", False)
        call = f"torch.compile(model, options={settings})" if settings else "torch.compile(model)"
        return (
            ["import torch._inductor.config"] * is_frozen,
            "torch._inductor.config.freezing = True" * is_frozen,
            call,
        )
    is_first = group == "pre_grad"
    graph = (
        "gm = torch.fx.symbolic_trace(model)\nannotate(gm, copies())"
        if is_first
        else "gm = decomposed(model, copies())"
    )
    settings |= {"cpp.weight_prepack": False} if group == "freezing" else {}
    lines = f"{copied(private.__name__, 'annotate' if is_first else 'decomposed', 'in_inductor')}\n\n{graph}"
    return [], lines, f"torch.fx.Interpreter(in_inductor({group!r}, gm, {settings})).run"


def _results(failure: Failure, position: int) -> list[str]:
    """The tensor that differs, in eager mode and after the rewrite."""
    if failure.written is not None:
        tensors = [k for k, each in enumerate(modules.arguments(failure.before)) if each.dtype]
        return [f"{name}[{tensors[failure.written]}]" for name in ("inputs", "given")]
    returned, graph = next(reversed(failure.before.graph.nodes)).args[0], lift(failure.before)
    listed = returned if isinstance(returned, tuple | list) else [returned]
    is_flat = all(isinstance(each, fx.Node) for each in listed) and len(listed) + len(graph.written) == len(
        graph.outputs
    )
    if not is_flat:
        return [f"torch.utils._pytree.tree_leaves({name})[{position}]" for name in ("expected", "actual")]
    return [name + f"[{position}]" * (listed is returned) for name in ("expected", "actual")]


def _comparison(failure: Failure) -> str:
    if failure.element is None:
        return _KINDS if failure.reason == "interface" else ""
    position, index, limit = failure.element
    (old, new), at = _results(failure, position), ", ".join(map(str, index)) or "()"
    test = (
        "str(new) == str(old)" if failure.reason == "ieee" else f"new == old or abs(new - old) <= {limit!r}"
    )
    return (
        f"old, new = {old}[{at}].item(), {new}[{at}].item()\n"
        f'assert {test}, f"eager gives {{old}}, and the rewritten model {{new}}"'
    )


def script(failure: Failure) -> Script:
    literals = Literals("torch")
    model = _class(failure.before, literals)
    (lines, inputs), (imports, definitions, rewritten) = _inputs(failure, literals), _rewritten(failure)
    earlier = [_class(each, literals, f"Earlier{k}") for k, each in enumerate(failure.earlier)]
    setup = "\n".join(
        [
            "\n\n".join([model, *earlier, "torch.set_grad_enabled(False)"]),
            "model = Model()\nmodel.training = False",
            *lines,
            f"copies = lambda: {inputs}",
            *filter(None, [definitions]),
            "expected = model(*(inputs := copies()))",
            *(f"rewrite(torch.fx.symbolic_trace(Earlier{k}()))" for k in range(len(earlier))),
        ]
    )
    trial = f"actual = {rewritten}(*(given := copies()))\n{_comparison(failure)}"
    if failure.tries > 1:
        trial = f"for _ in range({failure.tries}):\n{textwrap.indent(trial, '    ')}"
    names = [name for name in ("inf", "nan") if re.search(rf"[(=, -]{name}\b", model)]
    needed = [f"from math import {', '.join(names)}"] * bool(names)
    needed += [f"import {name}" for name in ("math", "operator") if re.search(rf"(?<![\w.]){name}\.", model)]
    return Script(
        ["import torch", *imports, *literals.imports, *needed],
        setup,
        trial,
        literals.arrays,
        "torch.compiler.reset()\ntorch.set_num_threads(1)",
    )
