"""Calls that are read otherwise than their schema or their decomposition says, because their kernel is."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch

from fusionverify.adapters.torch.dispatches import Dispatch
from fusionverify.adapters.torch.memory import Storages
from fusionverify.adapters.torch.state import is_same

MASK_NOTE = "a mask of the least float is read as −∞, which it is for scores under 1e30"
_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"


def _in_common_type(op: Any, a: Any, b: Any) -> Any:
    """A single number of a wider integer type is cast down first, so 256 beside an int8 is false."""
    common = torch.result_type(a, b)
    return op(a.to(common), b.to(common))


def _with_statistics(given: Mapping[str, Any]) -> Any:
    """Batch normalisation in training writes to its running statistics, and its schema does not say so."""
    x, momentum = given["input"], given["momentum"]
    made = torch.ops.aten.native_batch_norm(
        x, given["weight"], given["bias"], None, None, True, momentum, given["eps"]
    )
    variance, mean = torch.var_mean(x.to(given["running_mean"].dtype), [0, *range(2, x.dim())])
    for name, new in (("running_mean", mean), ("running_var", variance)):
        given[name].copy_((1 - momentum) * given[name] + momentum * new)
    return made


def _attention_gradients(given: Mapping[str, Any]) -> tuple[Any, ...]:
    dtype, group = given["query"].dtype, given["query"].shape[1] // given["key"].shape[1]
    wide = torch.promote_types(dtype, torch.float32)
    seed, q, k, v = (given[name].to(wide) for name in ("grad_out", "query", "key", "value"))
    k, v = (x[:, :, None].expand(-1, -1, group, -1, -1).flatten(1, 2) for x in (k, v))
    scale = 1 / math.sqrt(q.shape[-1]) if given["scale"] is None else given["scale"]
    scores = q @ k.mT * scale
    scores = scores if given["attn_mask"] is None else scores + given["attn_mask"]
    if given["is_causal"]:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    shares = (torch.softmax if given["attn_mask"] is None else torch.ops.aten._safe_softmax)(scores, -1)
    of_shares = seed @ v.mT
    of_scores = shares * (of_shares - (shares * of_shares).sum(-1, keepdim=True)) * scale
    shared = (x.unflatten(1, (-1, group)).sum(2) for x in (of_scores.mT @ q, shares.mT @ seed))
    # Later views count on the kernel's layout, which has the heads inside the positions.
    return tuple(x.to(dtype).transpose(1, 2).contiguous().transpose(1, 2) for x in (of_scores @ k, *shared))


def _follows_its_forward(memory: Storages, call: Dispatch) -> bool:
    """Whether the backward of attention is given what the same attention gave, so that we may compute that again."""
    given, names = call.given, [memory.read(call.given[name]) for name in ("out", "logsumexp")]
    makers = {name: node for node in memory.parts.nodes for name in node.outputs if name in names}
    operands = [
        memory.read(x) for name in ("query", "key", "value", "attn_mask") if (x := given[name]) is not None
    ]
    if len(makers) < 2 or not all(node.op.startswith(f"aten.{_ATTENTION}") for node in makers.values()):
        return False
    attrs = dict(makers[names[0]].attrs)
    is_alike = (attrs.get("is_causal", False), attrs.get("scale")) == (given["is_causal"], given["scale"])
    return is_alike and all([*filter(None, node.inputs)] == operands for node in makers.values())


def as_the_kernel(memory: Storages, call: Dispatch) -> Callable[..., Any] | None:
    """None for any call that is as it seems."""
    name, op, given = call.name, call.op, call.given
    if name == f"{_ATTENTION}_backward" and not given["dropout_p"] and _follows_its_forward(memory, call):
        return lambda *args, **kwargs: _attention_gradients(given)
    if name == "sgn" and "out" not in given and not given["self"].is_complex():
        return lambda x: torch.sign(x)
    is_logical = name in ("logical_and", "logical_or", "logical_xor") and "out" not in given
    if is_logical and given["self"].dtype != given["other"].dtype:
        return lambda a, b: _in_common_type(op, a, b)
    is_batch_norm = name in ("native_batch_norm", "_native_batch_norm_legit") and "out" not in given
    if is_batch_norm and given["training"] and given.get("running_mean") is not None:
        return lambda *args, **kwargs: _with_statistics(given)
    return None


def masking(memory: Storages, call: Dispatch) -> list[str] | None:
    """The addition of a constant mask whose fill is the least float, as Hugging Face writes one for attention.

    That absorbs any score under 10³⁰, and exp makes it an exact zero, so it is read as −∞. No row may be all fill.
    """
    if call.name != "add" or len(call.tensors) != 2 or call.given["alpha"] != 1:
        return None
    scores, mask = call.tensors
    is_mask = mask.dtype == scores.dtype in (torch.float32, torch.bfloat16) and mask.dim() > 1
    if not (is_mask and memory.is_fixed(mask) and not memory.is_fixed(scores)):
        return None
    is_fill = mask == torch.finfo(mask.dtype).min
    if not (is_fill.any() and (is_fill | (mask == 0)).all() and not is_fill.all(-1).any()):
        return None
    fill = memory.constant(torch.tensor(-math.inf, dtype=mask.dtype))
    return [memory.node("select", memory.constant(is_fill), fill, memory.read(scores))]


def probabilities(memory: Storages, call: Dispatch) -> list[str] | None:
    """The backward of a cross-entropy takes exp of a log-softmax, and a fused one takes the softmax."""
    if call.name != "exp":
        return None
    name, nodes = memory.read(call.tensors[0]), memory.parts.nodes
    maker = next((node for node in reversed(nodes) if node.output == name), None)
    if maker is None or maker.op != "aten._log_softmax":
        return None
    return [memory.node("aten._softmax", *maker.inputs, **dict(maker.attrs))]


def resampled(memory: Storages, call: Dispatch, result: Any) -> list[str] | None:
    """Where the kernel only copies elements, it says which. Its decomposition may take others."""
    if "upsample" not in call.name or "backward" in call.name or not result.is_floating_point():
        return None
    x = call.tensors[0]
    numbers = torch.arange(x.numel(), dtype=torch.float64).reshape(x.shape)
    places, squares = (call.op(each, *call.args[1:], **call.kwargs) for each in (numbers, numbers**2))
    if not (places == places.round()).all() or not torch.equal(places**2, squares):
        return None
    if not is_same(x.flatten()[places.long()], result):
        return None
    flat = memory.reshaped(memory.read(x), x.shape, (x.numel(),))
    return [memory.node("aten.index", flat, memory.constant(places.long()))]
