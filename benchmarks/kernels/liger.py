"""Operators of Liger-Kernel 0.8.5, each with a reference that follows its documentation, and a small example.

    fusionverify check benchmarks/kernels/liger.py:BEFORE.rms_norm benchmarks/kernels/liger.py:AFTER.rms_norm --vary 40

Some of them overwrite an input, as their documentation says. Those get a copy. A reference asserts what the
documentation asks of the shapes, where its own formula would take more.
"""

from types import SimpleNamespace

import torch
import torch.nn.functional as F
from liger_kernel.ops import (
    attn_res,
    cross_entropy,
    dyt,
    fused_add_rms_norm,
    fused_ce_tvd,
    fused_linear_cross_entropy,
    fused_neighborhood_attention,
    geglu,
    group_norm,
    jsd,
    kl_div,
    layer_norm,
    llama4_rope,
    mhc,
    modulated_rms_norm,
    multi_token_attention,
    poly_norm,
    qwen2vl_mrope,
    relu_squared,
    rms_norm,
    rope,
    softmax,
    sparsemax,
    swiglu,
    tvd,
)
from liger_kernel.ops.experimental import embedding

EPS = 1e-6
BEFORE, AFTER = SimpleNamespace(), SimpleNamespace()
torch.manual_seed(0)


def operator(name, reference, fused, *inputs):
    setattr(BEFORE, name, (reference, inputs))
    setattr(AFTER, name, (fused, inputs))


def trained(*shape):
    return torch.randn(shape, requires_grad=True)


def labels(count, classes):
    return torch.randint(classes, (count,))


def normed(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + EPS)


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def doubled(x):
    return torch.cat([x, x], -1)


def plain_rope(q, k, cos, sin):
    return tuple(rotated(x, doubled(cos)[:, None], doubled(sin)[:, None]) for x in (q, k))


def plain_mrope(q, k, cos, sin):
    sections = [1, 1, cos.shape[-1] - 2]
    cos, sin = (
        torch.cat([part[at] for at, part in enumerate(x.split(sections, -1))], -1) for x in (cos, sin)
    )
    return plain_rope(q, k, cos, sin)


def liger_mrope(q, k, cos, sin):
    assert cos.shape[0] == 3
    sections = [1, 1, cos.shape[-1] - 2]
    return qwen2vl_mrope.LigerQwen2VLMRopeFunction.apply(q * 1, k * 1, doubled(cos), doubled(sin), sections)


def plain_llama4_rope(q, k, turns):
    assert len(q) == len(k)
    cos, sin = turns[:, None, :, 0], turns[:, None, :, 1]
    pairs = (x.unflatten(-1, (turns.shape[1], turns.shape[2])).unbind(-1) for x in (q, k))
    return tuple(torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(-2) for a, b in pairs)


def plain_attn_res(v, query, weight):
    shares = (normed(v) * weight * query).sum(-1).softmax(0)
    return (shares[..., None] * v).sum(0)


def plain_jsd(logits, target):
    student, teacher = logits.log_softmax(-1), target.log_softmax(-1)
    mean = (0.5 * teacher.exp() + 0.5 * student.exp()).log()
    return (0.5 * teacher.exp() * (teacher - mean) + 0.5 * student.exp() * (student - mean)).sum() / len(
        logits
    )


def plain_sparsemax(x):
    ordered = x.sort(-1, descending=True).values
    totals, ranks = ordered.cumsum(-1), torch.arange(1, x.shape[-1] + 1)
    is_kept = 1 + ranks * ordered > totals
    threshold = ((ordered * is_kept).sum(-1, keepdim=True) - 1) / is_kept.sum(-1, keepdim=True)
    return (x - threshold).relu()


def plain_multi_token(scores, weight):
    is_future = torch.ones(scores.shape[-1], scores.shape[-1], dtype=torch.bool).triu(1)
    shares = scores.masked_fill(is_future, -torch.inf).softmax(-1)
    return F.conv2d(shares, weight).masked_fill(is_future, 0)


def plain_neighbourhood(q, k, v):
    assert q.shape == k.shape == v.shape
    at = torch.arange(q.shape[2])
    return F.scaled_dot_product_attention(q, k, v, attn_mask=(at[:, None] - at).abs() <= 1)


def plain_mhc_post(x, f, post, mix):
    assert mix.shape[-2] == mix.shape[-1]
    return mix @ x + post[..., None] * f[..., None, :]


def plain_ce_tvd(student, teacher, target):
    distance = 0.5 * (student.softmax(-1) - teacher.softmax(-1)).abs().sum(-1)
    return F.cross_entropy(student, target, reduction="none"), distance * (target != -100)


def liger_ce(*settings):
    return lambda x, y: cross_entropy.LigerCrossEntropyFunction.apply(x * 1, y, None, -100, 0.0, *settings)[0]


def liger_rms(*settings):
    return lambda x, w: rms_norm.LigerRMSNormFunction.apply(x, w, EPS, *settings)


ROWS, WIDTH = (2, 3, 10), 10
operator("rms_norm", lambda x, w: normed(x) * w, liger_rms(), trained(*ROWS), trained(WIDTH))
operator(
    "gemma_norm", lambda x, w: normed(x) * (1 + w), liger_rms(1.0, "gemma"), trained(*ROWS), trained(WIDTH)
)
operator(
    "add_rms_norm",
    lambda x, r, w: (normed(x + r) * w, x + r),
    lambda x, r, w: fused_add_rms_norm.LigerFusedAddRMSNormFunction.apply(x, r, w, EPS),
    *(trained(*ROWS), trained(*ROWS), trained(WIDTH)),
)
operator(
    "modulated_rms_norm",
    lambda x, w, scale, shift: (1 + scale) * (normed(x) * w) + shift,
    lambda *xs: modulated_rms_norm.LigerModulatedRMSNormFunction.apply(*xs, EPS),
    *(trained(*ROWS), trained(WIDTH), trained(WIDTH), trained(WIDTH)),
)
operator(
    "layer_norm",
    lambda x, w, b: F.layer_norm(x, w.shape, w, b, EPS),
    lambda x, w, b: layer_norm.LigerLayerNormFunction.apply(x, w, b, EPS),
    *(trained(*ROWS), trained(WIDTH), trained(WIDTH)),
)
operator(
    "group_norm",
    lambda x, w, b: F.group_norm(x, 2, w, b, EPS),
    lambda x, w, b: group_norm.LigerGroupNormFunction.apply(x, w, b, x.shape[1], 2, EPS),
    *(trained(3, 4, 5), trained(4), trained(4)),
)
operator(
    "poly_norm",
    lambda x, w, b: sum(a * normed(x**p) for a, p in zip(w, (3, 2, 1), strict=True)) + b,
    lambda x, w, b: poly_norm.LigerPolyNormFunction.apply(x, w, b, EPS),
    *(trained(4, WIDTH), trained(3), trained()),
)
operator(
    "dyt",
    lambda x, alpha, gamma, beta: gamma * torch.tanh(alpha * x) + beta,
    dyt.LigerDyTFunction.apply,
    *(trained(*ROWS), trained(1), trained(WIDTH), trained(WIDTH)),
)
operator(
    "swiglu",
    lambda a, b: F.silu(a) * b,
    lambda a, b: swiglu.LigerSiLUMulFunction.apply(a * 1, b * 1),
    *(trained(*ROWS), trained(*ROWS)),
)
operator(
    "packed_swiglu",
    lambda y: F.silu(y.unflatten(-1, (2, -1))[..., 0, :]) * y.unflatten(-1, (2, -1))[..., 1, :],
    swiglu.LigerFusedGateUpSiLUMulFunction.apply,
    trained(*ROWS),
)
operator(
    "geglu",
    lambda a, b: F.gelu(a, approximate="tanh") * b,
    lambda a, b: geglu.LigerGELUMulFunction.apply(a * 1, b * 1),
    *(trained(*ROWS), trained(*ROWS)),
)
operator(
    "relu_squared", lambda x: x.relu().square(), relu_squared.LigerReLUSquaredFunction.apply, trained(*ROWS)
)
operator("softmax", lambda x: x.softmax(-1), softmax.LigerSoftmaxFunction.apply, trained(*ROWS))
operator("sparsemax", plain_sparsemax, lambda x: sparsemax.LigerSparsemaxFunction.apply(x, -1), trained(3, 5))
operator(
    "rope",
    plain_rope,
    lambda q, k, cos, sin: rope.LigerRopeFunction.apply(q * 1, k * 1, doubled(cos), doubled(sin)),
    *(trained(2, 5, 7, 8), trained(2, 3, 7, 8), torch.randn(2, 7, 4), torch.randn(2, 7, 4)),
)
operator(
    "mrope",
    plain_mrope,
    liger_mrope,
    *(trained(2, 5, 7, 8), trained(2, 6, 7, 8), torch.randn(3, 2, 7, 4), torch.randn(3, 2, 7, 4)),
)
operator(
    "llama4_rope",
    plain_llama4_rope,
    lambda q, k, turns: llama4_rope.LigerLlama4RopeFunction.apply(q * 1, k * 1, turns),
    *(trained(3, 7, 5, 8), trained(3, 7, 6, 8), torch.randn(7, 4, 2)),
)
operator("cross_entropy", F.cross_entropy, liger_ce(), trained(4, 11), labels(4, 11))
operator(
    "smoothed_cross_entropy",
    lambda x, y: F.cross_entropy(x, y, label_smoothing=0.125, reduction="sum"),
    liger_ce(0.125, "sum"),
    *(trained(4, 11), labels(4, 11)),
)
operator(
    "linear_cross_entropy",
    lambda x, w, y: F.cross_entropy(x @ w.T, y),
    lambda x, w, y: fused_linear_cross_entropy.LigerFusedLinearCrossEntropyFunction.apply(x, w, y)[0],
    *(trained(4, 6), trained(11, 6), labels(4, 11)),
)
operator(
    "ce_tvd",
    plain_ce_tvd,
    fused_ce_tvd.LigerFusedCETVDFunction.apply,
    *(trained(4, 11), torch.randn(4, 11), labels(4, 11)),
)
operator(
    "kl_div",
    lambda x, y: F.kl_div(x, y, reduction="batchmean", log_target=True),
    lambda x, y: kl_div.LigerKLDivLossFunction.apply(x, y, "batchmean", True),
    *(trained(4, 11), torch.randn(4, 11)),
)
operator(
    "jsd",
    plain_jsd,
    lambda x, y: jsd.LigerJSDFunction.apply(x.log_softmax(-1), y.log_softmax(-1)),
    *(trained(4, 11), torch.randn(4, 11)),
)
operator(
    "tvd",
    lambda p, q: 0.5 * (p - q).abs().sum() / len(p),
    tvd.LigerTVDLossFunction.apply,
    *(trained(4, 11), torch.randn(4, 11)),
)
operator(
    "attn_res",
    plain_attn_res,
    lambda v, query, weight: attn_res.LigerAttnResFunction.apply(v, query, weight, EPS),
    *(trained(3, 2, 4, 5), trained(5), trained(5)),
)
operator(
    "mhc_pre",
    lambda x, h: (x * h[..., None]).sum(-2),
    mhc.LigerMHCPreFunction.apply,
    *(trained(3, 4, WIDTH), trained(3, 4)),
)
operator(
    "mhc_post",
    plain_mhc_post,
    mhc.LigerMHCPostResFunction.apply,
    *(trained(3, 4, WIDTH), trained(3, WIDTH), trained(3, 4), trained(3, 4, 4)),
)
operator(
    "multi_token_attention",
    plain_multi_token,
    multi_token_attention.LigerMultiTokenAttentionFunction.apply,
    *(trained(2, 3, 5, 5), trained(4, 3, 1, 1)),
)
operator(
    "neighbourhood_attention",
    plain_neighbourhood,
    lambda q, k, v: fused_neighborhood_attention.LigerFusedNeighborhoodAttentionFunction.apply(q, k, v, 3),
    *(trained(2, 3, 5, 16), trained(2, 3, 5, 16), trained(2, 3, 5, 16)),
)
operator(
    "embedding",
    lambda w, at: F.embedding(at, w),
    embedding.LigerEmbeddingFunction.apply,
    trained(7, 5),
    labels(4, 7),
)
