"""Right fusions as people write them. Some round more often than their reference, some less, some in another order."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional as F

Function = Callable[..., Any]


class Planter:
    """A fused function takes its biases and activations from here, so that a fault can be planted in them."""

    def __init__(self, fault: str = "") -> None:
        self._fault = fault
        self.offered: set[str] = set()

    def bias(self, x: Any, bias: Any) -> Any:
        self.offered.add("dropped bias")
        return x if self._fault == "dropped bias" else x + bias

    def act(self, right: Function, x: Any) -> Any:
        self.offered.add("swapped activation")
        return (F.gelu if right is F.relu else F.relu)(x) if self._fault == "swapped activation" else right(x)


class Fusion(NamedTuple):
    """Each word of `shapes` is an input: r is the rows, d the width, h the heads, e their width, and w a weight."""

    shapes: str
    reference: Function
    fused: Function


def _rms(x: Any) -> Any:
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


def _standardised(x: Any) -> Any:
    centred = x - x.mean(-1, keepdim=True)
    return centred * torch.rsqrt((centred * centred).mean(-1, keepdim=True) + 1e-5)


def _softmax(x: Any) -> Any:
    weights = (x - x.amax(-1, keepdim=True)).exp()
    return weights / weights.sum(-1, keepdim=True)


def _gelu(x: Any) -> Any:
    return 0.5 * x * (1 + torch.erf(x * math.sqrt(0.5)))


def _gelu_tanh(x: Any) -> Any:
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))


def _silu(x: Any) -> Any:
    return x * torch.sigmoid(x)


def _attention(q: Any, k: Any, v: Any, is_causal: bool = False) -> Any:
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    if is_causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    return scores.softmax(-1, dtype=torch.float32).to(q.dtype) @ v


def _online_attention(q: Any, k: Any, v: Any) -> Any:
    top, total, out = torch.full((*q.shape[:-1], 1), -math.inf), 0, 0
    for keys, values in zip(k.float().chunk(2, -2), v.float().chunk(2, -2), strict=True):
        scores = q.float() @ keys.mT / math.sqrt(q.shape[-1])
        new = torch.maximum(top, scores.amax(-1, keepdim=True))
        weights, decay, top = (scores - new).exp(), (top - new).exp(), new
        total, out = total * decay + weights.sum(-1, keepdim=True), out * decay + weights @ values
    return (out / total).to(q.dtype)


def _split_k(x: Any, w: Any) -> Any:
    return sum(a @ b for a, b in zip(x.chunk(4, 1), w.chunk(4, 0), strict=True))


def _rotated(x: Any) -> Any:
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


def _rotary(x: Any, cos: Any, sin: Any) -> Any:
    (a, b), (c, d), (s, t) = (each.float().chunk(2, -1) for each in (x, cos, sin))
    return torch.cat([a * c - b * s, b * d + a * t], -1).to(x.dtype)


def _gated(p: Planter, x: Any, gate: Any, up: Any) -> Any:
    first, second = (x @ torch.cat([gate, up], 1)).chunk(2, -1)
    return p.act(F.silu, first) * second


def _image(x: Any) -> Any:
    return x.reshape(1, x.shape[0], 4, -1)


FUSIONS = {
    "bias gelu": Fusion(
        "rd d", lambda x, b: F.gelu(x + b), lambda p, x, b: p.act(_gelu, p.bias(x.float(), b)).to(x.dtype)
    ),
    "gelu written out": Fusion(
        "rd d", lambda x, b: F.gelu(x + b), lambda p, x, b: p.act(_gelu, p.bias(x, b))
    ),
    "tanh gelu": Fusion("rd", lambda x: F.gelu(x, approximate="tanh"), lambda p, x: p.act(_gelu_tanh, x)),
    "silu written out": Fusion("rd rd", lambda x, y: F.silu(x) * y, lambda p, x, y: p.act(_silu, x) * y),
    "silu upcast": Fusion(
        "rd rd", lambda x, y: F.silu(x) * y, lambda p, x, y: (p.act(_silu, x.float()) * y).to(x.dtype)
    ),
    "upcast dropped": Fusion(
        "rd rd d",
        lambda x, y, b: (F.silu(x.float()) * y + b).to(x.dtype),
        lambda p, x, y, b: p.bias(p.act(F.silu, x) * y, b),
    ),
    "multiply and add": Fusion(
        "rd d d", lambda x, s, b: torch.addcmul(b, x, s), lambda p, x, s, b: p.bias(x * s, b)
    ),
    "residual reordered": Fusion(
        "rd rd d", lambda x, r, b: F.relu(x + b + r), lambda p, x, r, b: p.act(F.relu, x + p.bias(r, b))
    ),
    "soft cap": Fusion(
        "rd d",
        lambda x, b: torch.tanh((x + b) / 30) * 30,
        lambda p, x, b: 30 * p.act(torch.tanh, p.bias(x, b) * (1 / 30)),
    ),
    "gate as lerp": Fusion(
        "rd rd rd",
        lambda g, x, y: g.sigmoid() * x + (1 - g.sigmoid()) * y,
        lambda p, g, x, y: torch.lerp(y, x, p.act(torch.sigmoid, g)),
    ),
    "rotary": Fusion("rd rd rd", lambda x, c, s: x * c + _rotated(x) * s, lambda p, *xs: _rotary(*xs)),
    "rms norm built in": Fusion(
        "rd d", lambda x, g: _rms(x.float()).to(x.dtype) * g, lambda p, x, g: F.rms_norm(x, g.shape, g, 1e-6)
    ),
    "rms norm written out": Fusion(
        "rd d", lambda x, g: F.rms_norm(x, g.shape, g, 1e-6), lambda p, x, g: _rms(x.float()).to(x.dtype) * g
    ),
    "add and rms norm": Fusion(
        "rd rd d",
        lambda x, r, g: F.rms_norm(x + r, g.shape, g, 1e-6),
        lambda p, x, r, g: (_rms(p.bias(x.float(), r)) * g).to(x.dtype),
    ),
    "layer norm written out": Fusion(
        "rd d d",
        lambda x, g, b: F.layer_norm(x, g.shape, g, b),
        lambda p, x, g, b: p.bias(_standardised(x.float()).to(x.dtype) * g, b),
    ),
    "layer norm built in": Fusion(
        "rd d d",
        lambda x, g, b: (_standardised(x.float()) * g + b).to(x.dtype),
        lambda p, x, g, b: p.bias(F.layer_norm(x, g.shape, g), b),
    ),
    "unit vectors": Fusion(
        "rd",
        lambda x: F.normalize(x.float(), eps=1e-6).to(x.dtype),
        lambda p, x: (x / x.float().square().sum(-1, keepdim=True).sqrt().clamp(min=1e-6)).to(x.dtype),
    ),
    "softmax written out": Fusion(
        "rd d", lambda x, b: (x + b).softmax(-1), lambda p, x, b: _softmax(p.bias(x, b))
    ),
    "softmax upcast": Fusion(
        "rd", lambda x: (x / 3).softmax(-1), lambda p, x: _softmax(x.float() * (1 / 3)).to(x.dtype)
    ),
    "log softmax": Fusion(
        "rd",
        lambda x: x.log_softmax(-1),
        lambda p, x: (x - x.float().logsumexp(-1, keepdim=True)).to(x.dtype),
    ),
    "mean of halves": Fusion(
        "rd",
        lambda x: F.relu(x).mean(0),
        lambda p, x: sum(p.act(F.relu, each).mean(0) for each in x.chunk(2)) / 2,
    ),
    "addmm": Fusion("rd w d", lambda x, w, b: torch.addmm(b, x, w), lambda p, x, w, b: p.bias(x @ w, b)),
    "product and epilogue": Fusion(
        "rd w d",
        lambda x, w, b: F.gelu(x @ w + b),
        lambda p, x, w, b: p.act(F.gelu, p.bias(x.float() @ w.float(), b)).to(x.dtype),
    ),
    "split k": Fusion(
        "rd w d",
        lambda x, w, b: F.relu(x @ w + b),
        lambda p, x, w, b: p.act(F.relu, p.bias(_split_k(x, w), b)),
    ),
    "scale into weights": Fusion(
        "rd w d", lambda x, w, b: (x @ w) * 0.3 + b, lambda p, x, w, b: p.bias(x @ (w * 0.3), b)
    ),
    "gate and up": Fusion("rd w w", lambda x, g, u: F.silu(x @ g) * (x @ u), _gated),
    "mlp": Fusion(
        "rd w d w",
        lambda x, a, b, c: F.gelu(x @ a + b) @ c + x,
        lambda p, x, a, b, c: torch.addmm(x, p.act(_gelu, p.bias(x @ a, b)), c),
    ),
    "convolution as product": Fusion(
        "rd rr r",
        lambda x, w, b: F.relu(F.conv2d(_image(x), w[..., None, None], b)),
        lambda p, x, w, b: p.act(F.relu, _image(p.bias(w @ x, b[:, None]))),
    ),
    "attention": Fusion("hre hre hre", _attention, lambda p, *xs: F.scaled_dot_product_attention(*xs)),
    "causal attention": Fusion(
        "hre hre hre",
        lambda *xs: _attention(*xs, True),
        lambda p, *xs: F.scaled_dot_product_attention(*xs, is_causal=True),
    ),
    "online attention": Fusion(
        "hre hre hre", F.scaled_dot_product_attention, lambda p, *xs: _online_attention(*xs)
    ),
}
