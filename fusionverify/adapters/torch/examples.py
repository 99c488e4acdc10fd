"""One plain program for each pattern that PyTorch's passes look for.

None is written after a known bug. Those are for the edits to find.
"""

import inspect
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import fx, nn
from torch.nn import functional as F

from fusionverify.adapters.torch.modules import Argument, declare
from fusionverify.adapters.torch.transcript import transcribed
from fusionverify.ir.graph import Graph

Shape = tuple[int, ...]
_EXAMPLES: list[tuple[str, tuple[str, ...], Callable[[], Any]]] = []
_HEADS, _IMAGE = (2, 2, 3, 3), (1, 2, 3, 3)


def _weight(shape: Shape, seed: int, is_positive: bool) -> Any:
    """Quarters, none of them 0 or 1, which would hide a term or a factor that goes missing."""
    values = torch.tensor([0.5, -1.5, 2, 0.75, -0.25, 1.25, -2, 1.5, -0.75, 0.25, -1.25])
    chosen = values[(torch.arange(math.prod(shape)) * 3 + seed) % len(values)].reshape(shape)
    return chosen.abs() if is_positive else chosen


def _traced(function: Callable[..., Any], given: dict[str, Any]) -> Any:
    root, graph = nn.Module(), fx.Graph()
    tracer = fx.proxy.GraphAppendingTracer(graph)
    values, inputs = {}, []
    for k, (name, value) in enumerate(given.items()):
        if isinstance(value, nn.Module):
            for j, (key, x) in enumerate(value.eval().state_dict().items()):
                x.copy_(_weight(x.shape, 4 * k + j, "var" in key))
            root.add_module(name, value)
            values[name] = partial(lambda name, x: tracer.create_proxy("call_module", name, (x,), {}), name)
        elif isinstance(value, list):
            root.register_buffer(name, _weight(tuple(value), 4 * k, "var" in name))
            values[name] = fx.Proxy(graph.get_attr(name), tracer)
        else:
            inputs.append(value if isinstance(value, Argument) else Argument(value, "float32"))
            values[name] = fx.Proxy(graph.placeholder(name), tracer)
    graph.output(tracer.create_arg(function(**values)))
    return declare(fx.GraphModule(root, graph), inputs)


def example(*groups: str, **given: Any) -> Callable[[Callable[..., Any]], None]:
    """A tuple is the shape of an input, and a list that of a weight. A function makes a module."""

    def collect(function: Callable[..., Any]) -> None:
        def made() -> Any:
            with torch.random.fork_rng(devices=[]):
                values = {name: given[name] for name in inspect.signature(function).parameters}
                return _traced(function, {name: v() if callable(v) else v for name, v in values.items()})

        _EXAMPLES.append((function.__name__.replace("_", "-"), groups, made))

    return collect


@cache
def drafted(group: str) -> dict[str, Graph]:
    return {name: transcribed(made()) for name, groups, made in _EXAMPLES if group in groups}


for_pre_grad, for_joint_graph, for_post_grad, for_freezing, for_fx_fuse, for_jit_freeze = (
    partial(drafted, group)
    for group in ("pre_grad", "joint_graph", "post_grad", "freezing", "fx_fuse", "jit_freeze")
)
_FOLDING = ("freezing", "fx_fuse", "jit_freeze")
_CONV, _NORM, _LINEAR = partial(nn.Conv2d, 2, 2, 2), partial(nn.BatchNorm2d, 2), partial(nn.Linear, 3, 2)


@example(*_FOLDING, x=_IMAGE, conv=_CONV, norm=_NORM)
def conv_batch_norm(x: Any, conv: Any, norm: Any) -> Any:
    return norm(conv(x))


@example(
    *_FOLDING, x=(2, 2, 3), conv=partial(nn.Conv1d, 2, 3, 2, bias=False), norm=partial(nn.BatchNorm1d, 3)
)
def conv1d_batch_norm(x: Any, conv: Any, norm: Any) -> Any:
    return norm(conv(x))


@example(*_FOLDING, x=(2, 3), linear=_LINEAR, norm=partial(nn.BatchNorm1d, 2))
def linear_batch_norm(x: Any, linear: Any, norm: Any) -> Any:
    return norm(linear(x))


@example("freezing", "jit_freeze", x=_IMAGE, w=[2, 2, 2, 2], b=[2], c=[1, 2, 1, 1])
def conv_add(x: Any, w: Any, b: Any, c: Any) -> Any:
    return torch.add(F.conv2d(x, w, b), c)


@example("freezing", "jit_freeze", x=_IMAGE, w=[2, 2, 2, 2], b=[2], c=[1, 2, 1, 1])
def conv_scale(x: Any, w: Any, b: Any, c: Any) -> Any:
    return torch.div(F.conv2d(x, w, b), c)


@example("freezing", x=(2, 3), w=[2, 3], b=[2], c=[2])
def linear_add(x: Any, w: Any, b: Any, c: Any) -> Any:
    return torch.add(F.linear(x, w, b), c)


@example("freezing", x=(2, 3), q=_LINEAR, k=_LINEAR, v=_LINEAR)
def parallel_linears(x: Any, q: Any, k: Any, v: Any) -> Any:
    return q(x), k(x), v(x)


@example("freezing", x=(2, 3), u=[3, 2], v=[3, 2])
def parallel_products(x: Any, u: Any, v: Any) -> Any:
    return torch.mm(x, u), torch.mm(x, v)


@example("pre_grad", x=(2, 3), y=(2, 3))
def cat_view_activation(x: Any, y: Any) -> Any:
    return torch.relu(torch.cat([x, y], 0).view(-1))


@example("pre_grad", x=_IMAGE, w=[2, 2, 2, 2], b=[2], mean=[2], var=[2], gain=[2], shift=[2])
def functional_conv_batch_norm(x: Any, w: Any, b: Any, mean: Any, var: Any, gain: Any, shift: Any) -> Any:
    return F.batch_norm(torch.conv2d(x, w, b), mean, var, gain, shift, False, 0.1, 1e-5)


@example("pre_grad", "post_grad", x=(2, 4))
def split_cat(x: Any) -> Any:
    parts = torch.split(x, [2, 2], 1)
    return torch.cat([parts[0], parts[1]], 1).neg()


@example("pre_grad", x=(2, 6))
def split_part_stack(x: Any) -> Any:
    parts = torch.split(x, [2, 2, 2], 1)
    return torch.stack([parts[0], parts[1]], 1).neg(), parts[2].neg()


@example("pre_grad", x=(2, 6))
def split_twice(x: Any) -> Any:
    outer = torch.split(x, [4, 2], 1)
    inner = torch.split(outer[0], [2, 2], 1)
    return inner[0] - inner[1] * outer[1]


@example("pre_grad", "post_grad", x=(3, 2, 2))
def unbind_cat(x: Any) -> Any:
    parts = torch.unbind(x, 0)
    return torch.cat([parts[0], parts[1], parts[2]], 1).neg()


@example("pre_grad", x=(2, 2, 3))
def unbind_stack(x: Any) -> Any:
    parts = torch.unbind(x, 1)
    return torch.stack([parts[0], parts[1]], 1).neg()


@example("pre_grad", "post_grad", x=(2, 3), y=(2, 3), u=(2, 3), v=(2, 3), b=(2,), c=(2,))
def two_linears(x: Any, y: Any, u: Any, v: Any, b: Any, c: Any) -> Any:
    return F.linear(x, u, b), F.linear(y, v, c)


@example("pre_grad", x=(2, 3), y=(2, 3), g=(3,), h=(3,))
def two_layer_norms(x: Any, y: Any, g: Any, h: Any) -> Any:
    return F.layer_norm(x, (3,), g, h), F.layer_norm(y, (3,), h, g)


@example("pre_grad", "post_grad", x=(2, 3), y=(2, 3))
def two_activations(x: Any, y: Any) -> Any:
    return torch.tanh(x), torch.tanh(y)


@example("pre_grad", x=(2, 3), y=(2, 3))
def two_clamps(x: Any, y: Any) -> Any:
    return torch.clamp(x, min=0.0, max=2.0), torch.clamp(y, min=0.0, max=2.0)


@example("joint_graph", q=_HEADS, k=_HEADS, v=_HEADS)
def attention(q: Any, k: Any, v: Any) -> Any:
    return torch.matmul(q, k.transpose(-2, -1)).div(2.0).softmax(dim=-1).matmul(v)


@example("joint_graph", q=_HEADS, k=_HEADS, v=_HEADS, mask=(1, 1, 3, 3))
def attention_with_bias(q: Any, k: Any, v: Any, mask: Any) -> Any:
    return torch.softmax(q @ k.transpose(-2, -1) / 2.0 + mask, dim=-1) @ v


@example("joint_graph", q=(2, 3, 2, 3), k=(2, 3, 2, 3), v=(2, 3, 2, 3), keep=Argument((2, 3), "bool"))
def attention_with_padding(q: Any, k: Any, v: Any, keep: Any) -> Any:
    scores = q.permute(0, 2, 1, 3) @ k.permute(0, 2, 1, 3).transpose(-2, -1) / 2.0
    padding = (keep == 0).view(2, 1, 1, 3).expand_as(scores)
    return torch.softmax(scores.masked_fill(padding, -math.inf), dim=-1) @ v.permute(0, 2, 1, 3)


@example("joint_graph", x=(2, 3))
def scaled_softmax(x: Any) -> Any:
    return torch.softmax(torch.mul(x, 2.0), dim=-1)


@example("joint_graph", x=(2, 3))
def neutral_operands(x: Any) -> Any:
    return torch.add(torch.mul(x.neg(), torch.ones_like(x)), torch.zeros_like(x)).neg()


@example("joint_graph", x=(2, 3))
def two_casts(x: Any) -> Any:
    return x.to(torch.float64).to(torch.float32).neg()


@example("joint_graph", x=(2, 3, 2))
def undone_permutation(x: Any) -> Any:
    return x.permute(1, 2, 0).permute(2, 0, 1).neg()


@example("joint_graph", x=(2, 3))
def undone_view(x: Any) -> Any:
    return x.view(3, 2).view(2, 3).neg()


@example("post_grad", a=(2, 3), b=(3, 2), c=(2,))
def product_plus_bias(a: Any, b: Any, c: Any) -> Any:
    return torch.add(torch.mm(a, b), c)


@example("post_grad", x=(2, 3), y=(2, 3))
def cat_split(x: Any, y: Any) -> Any:
    parts = torch.split(torch.cat([x, y], 1), [3, 3], 1)
    return parts[0].neg(), parts[1].abs()


@example("post_grad", x=(2, 3), y=(2, 3), u=(2, 3), v=(2, 3))
def two_differences(x: Any, y: Any, u: Any, v: Any) -> Any:
    return torch.sub(x, y), torch.sub(u, v)


@example("post_grad", x=(3, 2), y=(1, 2))
def write_to_a_slice(x: Any, y: Any) -> Any:
    x.narrow(0, 1, 1).copy_(y)
    return x * 2


@example("post_grad", "joint_graph", x=(2, 3), y=(2, 3))
def needless_copy(x: Any, y: Any) -> Any:
    y.copy_(x.clone())
    return x.neg()


@example("post_grad", x=(2, 3))
def running_sum_of_ones(x: Any) -> Any:
    return x + torch.cumsum(x.new_full((2, 3), 1), 1)
