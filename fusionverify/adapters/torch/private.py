"""Every private interface of PyTorch that we use.

Inductor takes seconds to import, so each function imports what it needs. That also lets a repro copy it.
"""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any
from unittest import mock

import torch

from fusionverify.adapters.torch.versions import mismatch
from fusionverify.ir.errors import UsageError

if _why := mismatch():
    raise UsageError(f"fusionverify {_why}")

# What PyTorch imports on first use takes seconds, which each forked worker would spend again.
import torch._dynamo
import torch._inductor.config
import torch.export.pt2_archive._package
from torch._decomp import decomposition_table
from torch._export.serde import serialize
from torch.overrides import TorchFunctionMode as FunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

__all__ = ["FunctionMode", "tree_flatten", "tree_leaves", "tree_map", "tree_unflatten"]
Overload, Packet = torch._ops.OpOverload, torch._ops.OpOverloadPacket
HigherOrder = torch._ops.HigherOrderOperator
OPT_IN = " (opt-in)"
STORED_ENUMS = {
    "as_scalar_type": serialize._SERIALIZE_TO_TORCH_DTYPE,
    "as_layout": serialize._SERIALIZE_TO_TORCH_LAYOUT,
    "as_memory_format": serialize._SERIALIZE_TO_TORCH_MEMORY_FORMAT,
}
"""What the numbers in a `.pt2` file stand for, by the kind of argument."""


class DispatchMode(TorchDispatchMode):  # type: ignore[misc]
    """One that does not import Dynamo, which would cost each check seconds."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def composite(op: Any) -> Any:
    """The kernel that calls other operators in eager mode, if there is one. `op.decompose` prefers Python's."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    is_there = torch._C._dispatch_has_kernel(op.name()) and torch._C._dispatch_has_kernel_for_dispatch_key(
        op.name(), key
    )
    return (lambda *args, **kwargs: op._op_dk(key, *args, **kwargs)) if is_there else None


def python_kernel(op: Any) -> Any:
    """The way to call a custom operator's kernel under the current mode, if that kernel is written in Python."""
    for key in ("CPU", "CompositeExplicitAutograd"):
        place = re.search(
            rf"^{key}\b.*?registered at (\S+?):", torch._C._dispatch_dump(op.name()), re.MULTILINE
        )
        if place:
            is_python = not place[1].endswith((".cpp", ".cc", ".cu", ".h"))
            keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
            return partial(torch.library.get_kernel(op, "CPU").call_boxed, keys) if is_python else None
    return None


def runs_on_cpu(op: Any) -> bool:
    keys = ("CPU", "CompositeExplicitAutograd", "CompositeImplicitAutograd")
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key) for key in keys)


def overload_of(op: Any) -> Any:
    """Of an overload, a packet with one, or what `torch.library.custom_op` gives. None for anything else."""
    if isinstance(op, Packet) and len(names := op.overloads()) == 1:
        return getattr(op, names[0])
    if isinstance(op, Packet):
        raise UsageError(f"{op} has the overloads {', '.join(op.overloads())}: give one of them")
    found = getattr(op, "_opoverload", op)
    return found if isinstance(found, Overload) else None


def unfunctionalised(op: Any) -> Any:
    """What `auto_functionalized` does in eager mode, in either version. None for any other higher-order operator."""
    is_known = op.__name__ in ("auto_functionalized", "auto_functionalized_v2")
    return op.py_kernels[torch._C.DispatchKey.CompositeExplicitAutograd] if is_known else None


def is_dense(x: Any) -> bool:
    return bool(torch._prims_common.is_non_overlapping_and_dense_or_false(x))


def uncompiled(value: Any) -> Any:
    """What `torch.compile` was given, or the value itself."""
    if isinstance(value, torch._dynamo.OptimizedModule):
        return value._orig_mod
    is_compiled = inspect.isfunction(value) and not getattr(value, "_torchdynamo_disable", False)
    return getattr(value, "_torchdynamo_orig_callable", value) if is_compiled else value


@contextmanager
def compiling(is_on: bool) -> Iterator[None]:
    """Whether compiled functions run their code, which is then built in this process, or their source."""
    if not is_on:
        with torch.compiler.set_stance("force_eager"):
            yield
        return
    with torch._inductor.config.patch(compile_threads=1):
        yield


def changed_settings() -> str:
    """The lines that give Inductor its current configuration, as far as that is plain values."""
    config, plain = torch._inductor.config, r"torch\._inductor\.config\.(?!compile_threads)[\w.]+ = [\w.+-]+"
    # The default of this one comes from the environment.
    version = f"torch._inductor.config.enable_auto_functionalized_v2 = {config.enable_auto_functionalized_v2}"
    lines = dict.fromkeys([*config.codegen_config().splitlines(), version])
    return "\n".join(line for line in lines if re.fullmatch(plain, line))


def load_inductor() -> None:
    """Once, so that no forked worker has to."""
    for group in ("joint_graph", "post_grad"):
        _parts(group)


def up_to_custom_pass(
    gm: Any, inputs: Any, hook: Callable[[Any], None], run: Callable[[list[Any]], Any]
) -> Any:
    """Compile as far as `post_grad_custom_post_pass`, which is `hook`. `run` stands for the code of the graph."""
    from torch._functorch import config as autograd
    from torch._guards import detect_fake_mode
    from torch._inductor import compile_fx, config
    from torch._inductor.virtualized import V

    class Reached(BaseException):
        pass

    def last(graph: Any) -> None:
        hook(graph)
        raise Reached

    def inner(graph: Any, fakes: Any, **options: Any) -> Any:
        compile_fx.view_to_reshape(graph)
        mode = compile_fx.fake_tensor_prop(graph, fakes)
        with (
            suppress(Reached),
            V.set_fake_mode(detect_fake_mode(fakes) or mode),
            config.patch(post_grad_custom_post_pass=last),
        ):
            compile_fx.post_grad_passes(graph, True)
        return run

    vars(run)["_boxed_call"] = True
    with config.patch(fx_graph_cache=False), autograd.patch(enable_autograd_cache=False):
        return compile_fx.compile_fx(gm, inputs, inner)


def register_inductor_operators() -> None:
    """A graph that was watched holds some, and may be read in another process."""
    import torch._inductor.inductor_prims  # noqa: F401


def packet(namespace: str, name: str) -> Any:
    """None if there is no such operator."""
    if namespace == "prims" and not hasattr(torch.ops.prims, name):
        register_inductor_operators()
    found = getattr(getattr(torch.ops, namespace, None), name, None)
    return found if isinstance(found, Packet) else None


def higher_order(name: str) -> Any:
    return getattr(torch.ops.higher_order, name)


def schema(op: Any) -> Any:
    return op._schema


def converted(module: Any, convert: Callable[[Any], Any]) -> Any:
    """The module itself, with each parameter and buffer converted."""
    return module._apply(convert)


def storage_of(x: Any) -> int:
    return int(x.untyped_storage()._cdata)


def version_of(x: Any) -> int:
    """It grows with each write."""
    return int(x._version)


def decomposition(op: Any) -> Any:
    """A primitive has no decomposition, but says which ATen operators compute it."""
    return getattr(op, "impl_aten", None) or decomposition_table.get(op)


@contextmanager
def empty_filled() -> Iterator[None]:
    """Memory that was never written holds NaN, or the largest integer, and so the same on both sides."""
    old = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(old[0], warn_only=old[1])


def annotate(gm, inputs):  # type: ignore[no-untyped-def]
    """Give each node the fake tensor that passes look for, and return those of the inputs."""
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv
    from torch.fx.passes.fake_tensor_prop import FakeTensorProp
    from torch.fx.passes.shape_prop import _extract_tensor_metadata

    mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True)
    FakeTensorProp(gm, mode).propagate(*inputs)
    for node in gm.graph.nodes:
        if isinstance(value := node.meta.get("val"), torch.Tensor):
            node.meta["tensor_meta"] = _extract_tensor_metadata(value)
        if value is not None:
            node.meta["example_value"] = value
    return [node.meta.get("val") for node in gm.graph.find_nodes(op="placeholder")]


def decomposed(model, inputs):  # type: ignore[no-untyped-def]
    """The functional ATen graph that Inductor's later passes get."""
    from torch._dispatch.python import enable_python_dispatcher
    from torch._inductor.decomposition import select_decomp_table
    from torch.fx.experimental.proxy_tensor import make_fx

    pure = torch.func.functionalize(lambda *xs: model(*xs))
    with enable_python_dispatcher():
        gm = make_fx(pure, select_decomp_table(), "fake", _allow_non_fake_inputs=True)(*inputs)
    first = {}  # type: ignore[var-annotated]
    for node in gm.graph.find_nodes(op="get_attr"):
        if first.setdefault(node.target, node) is not node:
            node.replace_all_uses_with(first[node.target])
        else:
            gm.graph.find_nodes(op="placeholder")[-1].append(node)
    gm.graph.eliminate_dead_code()
    return gm


def in_inductor(group, gm, options):  # type: ignore[no-untyped-def]
    """Run one group of passes on a graph with fake tensors, which it changes."""
    from torch._guards import detect_fake_mode
    from torch._inductor import compile_fx, config, constant_folding, freezing_utils
    from torch._inductor.fx_passes import freezing_patterns
    from torch._inductor.virtualized import V

    fakes = [node.meta.get("val") for node in gm.graph.find_nodes(op="placeholder")]
    mode = detect_fake_mode(fakes)
    mode.allow_non_fake_inputs = True
    with config.patch(options), V.set_fake_mode(mode):
        if group == "pre_grad":
            return compile_fx.pre_grad_passes(gm, fakes)
        if group == "joint_graph":
            return compile_fx.joint_graph_passes(gm, torch.device("cpu"))
        compile_fx.view_to_reshape(gm)
        if group == "post_grad":
            compile_fx.post_grad_passes(gm, True)
            return gm
        with freezing_utils.enter_freezing():
            freezing_patterns.freezing_passes(gm, fakes)
            constant_folding.constant_fold(gm)
    return gm


def graph_module(state: dict[str, Any], graph: Any) -> Any:
    """As under Dynamo, its code is written only when needed. One pass makes a node that FX cannot print."""
    from torch.fx._lazy_graph_module import _LazyGraphModule

    return _LazyGraphModule(state, graph)


def is_lowering(target: Any) -> bool:
    return hasattr(target, "_inductor_lowering_function")


@contextmanager
def lowerings_as_operators() -> Iterator[None]:
    """A lowering pattern leaves a node that only Inductor can call. Inside, it can be called on FX proxies."""
    from torch._inductor.fx_passes import mkldnn_fusion, post_grad

    class Itself(dict[Any, Any]):
        def __missing__(self, op: Any) -> Any:
            return op

    boxes = mock.Mock(TensorBox=torch.fx.Proxy)
    with (
        mock.patch.multiple(mkldnn_fusion, L=Itself(), ir=boxes, _can_be_inplace=lambda _: False),
        mock.patch.object(post_grad, "L", Itself()),
    ):
        yield


def opt_ins(group: str) -> dict[str, dict[str, Any]]:
    """The settings that switch each on. Left out are those for a GPU."""
    from torch._inductor.fx_passes import group_batch_fusion as batches
    from torch._inductor.fx_passes import split_cat

    if group == "freezing":
        return {name: {name: True} for name in ("enable_linear_binary_folding", "cpp.enable_concat_linear")}
    fusions, patterns = {
        "pre_grad": (batches.PRE_GRAD_FUSIONS, split_cat.PRE_GRAD_PATTERNS),
        "post_grad": (batches.POST_GRAD_FUSIONS, split_cat.POST_GRAD_PATTERNS),
    }.get(group, ({}, {}))
    first, *others = patterns or [None]
    return {name: {name: True} for name in ["efficient_conv_bn_eval_fx_passes"] * (group == "pre_grad")} | {
        name: {f"{group}_fusion_options": {name: {"min_fuse_set_size": 2} if name in fusions else {}}}
        for name in (first, *fusions, *others)
        if name and name not in ("group_linear", "shape_padding_multiplier", "pad_aten_mm_pass")
    }


def options(group: str, enabled: Sequence[str]) -> dict[str, Any]:
    """Inductor's settings for this group with these of its opt-in fusions."""
    found: dict[str, Any] = {"freezing": True} if group == "freezing" else {}
    for name, settings in opt_ins(group).items():
        for key, value in settings.items() if name + OPT_IN in enabled else ():
            found[key] = found.get(key, {}) | value if isinstance(value, dict) else value
    return found


def _parts(group: str) -> list[Any]:
    """In the order in which they run: tables of patterns, and the places of functions."""
    from torch._inductor.fx_passes import freezing_patterns, joint_graph, post_grad, pre_grad

    noop = (post_grad, "remove_noop_ops")
    if group == "pre_grad":
        pre_grad.lazy_init()
        return [(pre_grad, "sink_cat_after_pointwise"), pre_grad.efficient_conv_bn_eval_pass]
    if group == "joint_graph":
        joint_graph.lazy_init(torch.device("cpu"))
        folding = (joint_graph, "constant_fold_uniform_value")
        return [noop, folding, joint_graph.early_patterns, *joint_graph.pass_patterns]
    if group == "post_grad":
        post_grad.lazy_init()
        first, last = ((post_grad, name) for name in ("reorder_for_locality", "reinplace_inplaceable_ops"))
        return [first, noop, *post_grad.pass_patterns, last]
    freezing_patterns.lazy_init()
    return [freezing_patterns.binary_folding_pass, *freezing_patterns.pass_patterns]


def _pattern_name(entry: Any) -> str:
    """Empty for the oneDNN fusions, whose packed weights cannot be stored."""
    if "_name" not in vars(entry):
        handler = getattr(entry, "handler", None)
        function = handler or inspect.getclosurevars(entry.extra_check).nonlocals["search_fn"]
        function = getattr(function, "func", function)
        is_packed = re.search(r"\.(mkldnn_fusion|quantization)$", function.__module__)
        entry._name = "" if is_packed else function.__name__.strip("_")
    return str(entry._name)


def default_passes(group: str) -> list[str]:
    names: list[str] = []
    for part in _parts(group):
        entries = () if isinstance(part, tuple) else (e for each in part.patterns.values() for e in each)
        names += [part[1]] if isinstance(part, tuple) else map(_pattern_name, entries)
    return list(dict.fromkeys(filter(None, names)))


@contextmanager
def switched_off(group: str, names: Sequence[str]) -> Iterator[None]:
    off = {"", *names}
    with ExitStack() as stack:
        for part in _parts(group):
            if not isinstance(part, tuple):
                kept = {
                    k: [e for e in each if _pattern_name(e) not in off] for k, each in part.patterns.items()
                }
                stack.enter_context(mock.patch.dict(part.patterns, kept))
            elif part[1] in off:
                stack.enter_context(mock.patch.object(part[0], part[1], lambda *args: args[-1]))
        yield


JIT_PASSES = (
    "concat_frozen_linear",
    "fold_frozen_conv_bn",
    "fold_frozen_conv_add_or_sub",
    "fold_frozen_conv_mul_or_div",
    "fold_frozen_linear_bn",
)


def frozen_without(traced: Any, names: Sequence[str]) -> Any:
    """As `torch.jit.freeze`, which has no switches."""
    frozen = torch.jit.RecursiveScriptModule(torch._C._freeze_module(traced._c, []))
    torch.jit.RecursiveScriptModule._finalize_scriptmodule(frozen)
    for name in (name for name in JIT_PASSES * 3 if name not in names):
        getattr(torch._C, f"_jit_pass_{name}")(frozen.graph)
    return frozen


@contextmanager
def around_groups(wrap: Callable[[str, Callable[..., Any]], Callable[..., Any]]) -> Iterator[None]:
    """Wrap each group of passes that `torch.compile` runs. A cache would skip them, so those are off."""
    from torch._functorch import config as autograd
    from torch._inductor import compile_fx, config, freezing

    with ExitStack() as stack:
        stack.enter_context(config.patch(fx_graph_cache=False))
        stack.enter_context(autograd.patch(enable_autograd_cache=False))
        for group in ("pre_grad", "joint_graph", "post_grad", "freezing"):
            home, name = freezing if group == "freezing" else compile_fx, f"{group}_passes"
            stack.enter_context(mock.patch.object(home, name, wrap(group, getattr(home, name))))
        yield


def guards_of(program: Any) -> list[str]:
    """What an exported program requires of its inputs, as text."""
    return list(program._guards_code)


def size_hint(value: Any) -> Any:
    """Of a symbolic size, without making the compilation depend on it. None where there is none."""
    return value.node.hint if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool) else value


def has_hooks(module: Any) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)
