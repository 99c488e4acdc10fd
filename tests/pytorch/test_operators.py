"""Each model of an operator gives what eager execution gives."""

from functools import cache

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from fusionverify.adapters.registry import compiler
from fusionverify.adapters.torch import recorder
from fusionverify.adapters.torch.modules import array_of
from fusionverify.adapters.torch.operators import OURS
from fusionverify.ir.ops import OPERATORS
from fusionverify.ir.scalars import COMPARISONS, FUNCTIONS
from fusionverify.semantics.graphs import run_machine

aten = torch.ops.aten
_FLOATS = {"x": (3, 4), "y": (3, 4), "w": (4, 4), "v": (4,), "s": (), "t": (2, 4, 4), "im": (2, 4, 5, 6)}
_FLOATS |= {"k": (4, 2, 3, 2), "vol": (1, 2, 4, 5, 4), "q": (1, 4, 3, 4), "kv": (1, 2, 4, 4)}


def _inputs():
    torch.manual_seed(0)
    made = {name: torch.randn(shape) * 2 for name, shape in _FLOATS.items()}
    x, i = made["x"], torch.randint(-9, 9, (3, 4))
    made |= {"p": x.abs() + 0.5, "h": x.half(), "bf": x.bfloat16(), "d": x.double(), "sd": made["s"].double()}
    made |= {"i": i, "j": i.flip(0).int() | 1, "u": i.to(torch.uint8), "si": torch.tensor(300)}
    return made | {
        "b": x > 0,
        "c": made["y"] > 0,
        "n": torch.tensor([[2, 0], [1, 1]]),
        "xt": made["y"].T.clone(),
    }


# Each name in an expression that `_inputs` knows is an input.
MODELLED = [
    *(f"torch.{name}(p), torch.{name}(j & 3)" for name in FUNCTIONS),
    *(f"x.{name}(y), i.{name}(0.5), i.{name}(j), h.{name}(0.1), b.{name}(c)" for name in COMPARISONS),
    "x * y, -x, x.abs(), x.sign(), i.sign(), x.relu(), F.silu(x), F.gelu(x), F.gelu(x, approximate='tanh'), x.reciprocal()",
    "i & j, i | 5, i ^ j, ~i, ~u, -u, b & c, b | c, b ^ c, ~b",
    "x.logsumexp(1), x.scatter(1, n[:, :1], y), x.scatter(0, n, 2.5), x.scatter_add(1, n, y)",
    "x.index_put((n[0],), v), x.index_put((n,), v, True), torch.ops.aten._unsafe_index_put(x, [None, n[0]], s)",
    "x.logical_and(i), b.logical_or(i), i.logical_not()",
    "x @ w, t @ t, x @ v, v @ v, t @ w, F.linear(t, w, v), torch.einsum('ij,bjk->bki', x, t)",
    "x.maximum(y), x.minimum(i), x.clamp_min(0.5), x.clamp_max(y), b.maximum(c), b.minimum(c)",
    "x.clamp(-1, 1), x.clamp(max=1), x.clamp(1, -1), i.clamp(0.5), x.clamp(y, p), F.hardtanh(x), F.relu6(x)",
    "torch.where(b, x, i), torch.where(b, 1, 0.5), x.masked_fill(b, -torch.inf), i.masked_fill(b, 2.5)",
    "x.masked_fill(b, s), F.leaky_relu(x), F.leaky_relu(x, 3.0)",
    "x.add(y, alpha=2), x.sub(i, alpha=0.5), torch.rsub(x, y, alpha=3), 1 - x, x.add(2, alpha=3)",
    "aten.add.Scalar(x, 2, 3), aten.sub.Scalar(i, 2, 3), aten.mul.Scalar(x, 2), aten.rsub.Scalar(x, 2, 3)",
    "torch.addmm(v, x, w, beta=2, alpha=3), torch.addmm(v, x, w, beta=0), torch.addmv(v, w, v, alpha=-1)",
    "torch.baddbmm(w, t, t, beta=0.5, alpha=2)",
    "i / j, i.div(j, rounding_mode='floor'), i.div(j, rounding_mode='trunc'), x.div(p, rounding_mode='trunc')",
    "x**2, i**3, p**0.5, p**-0.5, p**y, 2**x, x**-1, x**0",
    "i + 0.5, i + j, u + j, u + 300, b + c, b * c, b + 1, b * x, i * x, h + x, h + bf, x + d, u * -1",
    "h + sd, i + sd, u + si, s + sd, x * si, j * si, b + si",
    "u > -1, u == 256, u < si, h > sd, u < 300",
    "h * 0.1, h / 3, bf * 1e-3, h * 1e-6 * 1e6, h * 1e-3 * si, bf + 1",
    "(h * 1e-3) * (s * 1e5), (s * 1e5) * (h * 1e-3), h * 1e3 / (s * 1e5), h * 0 - 6e4 + 1e5, x.expm1()",
    "x.int(), x.bool(), i.float(), b.half(), x.bfloat16(), i.to(torch.int8), u.view(torch.int8), x.type_as(d)",
    "x.sum(), x.sum(0), x.sum((0, -1), True), b.sum(1), u.sum(), x.sum(dtype=torch.int32), s.sum(0), h.sum(1)",
    "x.mean(), x.mean(1, True), i.mean(dtype=torch.float64), x.prod(1), j.prod(0), x.cumsum(1), b.cumsum(0)",
    "x.amax(1), x.amin((0, 1)), x.max(), x.min(1).values, x.max(0, True).values, b.amax(1)",
    "b.any(), b.all(1), x.any(0, True), u.all(1), b.any(())",
    "x.var(1), x.var(), x.var(0, correction=0, keepdim=True), *torch.var_mean(x, 1), h.var(1)",
    "x.softmax(0), x.log_softmax(-1), h.softmax(1, torch.float32), bf.softmax(1)",
    "aten._safe_softmax(x, 1), aten._safe_softmax(x.masked_fill(b[:, :1], -torch.inf), 1)",
    "attend(q, q, q), attend(q, q, q, is_causal=True, scale=0.3), attend(q, kv, kv, x, enable_gqa=True)",
    "attend(q, kv, kv, b, enable_gqa=True), attend(q, kv, kv, is_causal=True, enable_gqa=True)",
    "attend(t, t, t, is_causal=True), attend(q, q, q, b[:, :1]), attend(x, y, y, c[:, :3])",
    "F.layer_norm(x, (4,), v, v), F.layer_norm(t, (4, 4), eps=0.5), *torch.native_layer_norm(x, [4], v, None, 0.1)",
    "F.group_norm(im, 2, v, v), F.group_norm(t, 4), F.instance_norm(im), F.layer_norm(h, (4,))",
    "F.batch_norm(im, v, v * v, v, v), F.batch_norm(x, None, None, v, training=True)",
    "aten._native_batch_norm_legit_no_training(x, None, v, v, v * v, 0.1, 0.5)[0]",
    "F.conv2d(im, k, v, (2, 1), 1, (1, 2), 2), F.conv1d(t, k[..., 0], padding='same', groups=2)",
    "F.conv_transpose2d(im, k, v, 2, 1, (1, 0), 2, (1, 2)), F.conv_transpose2d(im, k), F.conv3d(vol, vol)",
    "aten._convolution(im, k, None, [1], [0], [1], False, [0], 2, False, False, True, True)",
    "F.max_pool2d(im, 2), F.max_pool2d(im, 3, 2, 1, ceil_mode=True), F.max_pool3d(vol, 2, 1, dilation=2)",
    "F.avg_pool2d(im, 3, 2, 1, True), F.avg_pool2d(im, 3, 2, 1, True, False), F.avg_pool3d(vol, 2)",
    "F.avg_pool2d(im, 2, divisor_override=3), F.max_pool2d(t, 2), F.avg_pool1d(t, 2), F.adaptive_avg_pool2d(im, 1)",
    "F.pad(x, (1, 2)), F.pad(x, (-1, 1, 2, 0), value=1.5), torch.cat([x, i, h], 1), torch.stack([x, y], -1)",
    "x.flip(0, 1), x.tril(), t.triu(1), b.tril(-1)",
    "F.embedding(n, x), x.index_select(1, n[0]), x.gather(1, n), x[n], im[:, n, n - 1], im[n & 1, :, n]",
    "aten._unsafe_index(x, [None, n]), x.slice_scatter(y[:, :2], 1, 0, 4, 2), x.select_scatter(v, 0, -1)",
    "x.T, t.permute(2, 0, 1), t.transpose(0, -1).reshape(4, 8), x[1:, ::2], x[-1], v.expand(2, 4), x[None], x[:0]",
    "*x.split([1, 3], 1), *x.unbind(0), *x.chunk(3, 1), x.narrow(1, -2, 2), xt.T.view(-1), xt.contiguous()",
    "w.diagonal(1), x.unfold(1, 2, 1), x.as_strided((2, 2), (1, 3), 2), (xt * 2).as_strided((3,), (2,))",
    "torch.zeros_like(x), x.new_full((2,), 3), x + torch.arange(4), torch.full_like(i, 2.5), w * torch.eye(4)",
    "x.add_(y, alpha=2).relu_(), i.mul_(j), h.add_(y), y.T.sub_(1)",
    "x[1].mul_(2), x + 1, x[:, ::2].zero_(), x.T[1].fill_(s), w.diagonal().copy_(v), y.copy_(v), i.copy_(p)",
    "(z := x + 1)[0].neg_(), z.view(-1)[2:7].add_(1), z * 2, xt[1].add_(1), xt.sum(0)",
    "torch.add(x, y, out=p), torch.mm(x, w, out=y), torch.mul(i, j, out=x), torch.sum(w, 0, out=v)",
    "x.t_() + 1, y.unsqueeze_(0) * 2, p.gt_(1), i.clamp_(0, 3), w.masked_fill_(w > 0, 1)",
    "x.detach(), x.clone(), x.contiguous(), x.float(), F.dropout(x, 0.5, False)",
]
DECOMPOSED = {
    "hardswish": "F.hardswish(x)",
    "elu": "F.elu(x, 0.5)",
    "softplus": "F.softplus(x, 2, 3)",
    "addcmul": "torch.addcmul(x, y, p, value=2)",
    "std": "x.std(1)",
    "linalg_vector_norm": "F.normalize(x)",
    "roll": "x.roll(1, 1)",
    "repeat": "x.repeat(2, 1)",
    "glu": "F.glu(x)",
}


def _flat(results):
    return list(results) if isinstance(results, tuple) else [results]


@cache
def _lifted(text):
    names = [name for name in compile(f"({text})", "", "eval").co_names if name in _inputs()]
    scope = {"torch": torch, "F": F, "aten": aten, "attend": F.scaled_dot_product_attention}
    function, modelled, original = (
        eval(f"lambda {', '.join(names)}: ({text})", scope),
        set(),
        recorder.OperatorRecorder._modelled,
    )

    def spy(self, call, results):
        if found := original(self, call, results):
            modelled.add(call.name)
        return found

    tool, inputs = compiler("torch"), _inputs()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recorder.OperatorRecorder, "_modelled", spy)
        graph = tool.lift(tool.adopt((function, [inputs[name] for name in names])))
    return function, names, graph, modelled


def _hold_against_eager(text):
    function, names, graph, _ = _lifted(text)
    assert not graph.opaque
    inputs = _inputs()
    ours = run_machine(graph, [array_of(inputs[name]).copy() for name in names])
    theirs = _flat(function(*(inputs[name].detach() for name in names)))
    theirs += [inputs[names[k]] for k in graph.written_positions]
    for k, (a, b) in enumerate(zip(ours, map(array_of, theirs), strict=True)):
        assert (k, a.dtype, a.shape) == (k, b.dtype, b.shape)
        slack = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-4, "float64": 1e-9}.get(a.dtype.name, 0)
        np.testing.assert_allclose(a.astype(float), b.astype(float), slack, slack, err_msg=f"result {k}")
    return graph


@pytest.mark.parametrize("text", MODELLED)
def test_a_model_agrees_with_eager(text):
    assert not _hold_against_eager(text).notes


@pytest.mark.parametrize("name", DECOMPOSED)
def test_a_decomposition_agrees_with_eager_and_is_noted(name):
    (note,) = _hold_against_eager(DECOMPOSED[name]).notes
    assert "PyTorch's own decomposition" in note and name in note


def test_every_model_is_covered():
    seen = set()
    for _, _, graph, modelled in map(_lifted, MODELLED):
        seen |= modelled | {node.op.removeprefix("aten.") for node in graph.nodes if "aten." in node.op}
    assert sorted({*OURS, *(name[5:] for name in OPERATORS if name.startswith("aten."))} - seen) == []


def test_aliases_and_writes_are_recorded():
    graph = _lifted("x[0], y + 1, y.mul_(2), x.clone()")[2]
    assert (graph.aliases, graph.written) == (((0, 0), (2, 1)), ("y",))
