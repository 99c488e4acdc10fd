"""What onnxruntime's transformer fusions emit. The standard's own Attention has a function body."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from fusionverify.adapters.onnx.operators.microsoft import SKIP_EPSILON, biased
from fusionverify.adapters.onnx.operators.standard import norm
from fusionverify.ir.dtypes import limits
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.ops import layout, operator, sums
from fusionverify.ir.ops.schema import Flag, Maybe
from fusionverify.ir.tensors import Tensor, Tensors, bad_shape

_MASK = (0, 1)


def _padding(t: Tensors, mask: Tensor, batch: int, length: int, filler: Tensor) -> Tensor:
    """What is added to the scores, from a raw mask or from the length of each sequence."""
    if mask.shape == (batch,):
        keep = t.map(
            "lt", t.literal(np.arange(length, dtype=mask.dtype), mask.dtype), t.reshape(mask, (batch, 1))
        )
    elif mask.rank in (2, 3) and mask.shape[-1] == length:
        keep = t.map("gt", mask, 0)
    else:
        raise Unsupported(f"an attention mask of {mask.shape}")
    keep = t.reshape(keep, (keep.shape[0], 1, *(keep.shape[1:-1] or (1,)), length))
    return t.map("mul", t.map("sub", 1, t.cast(keep, filler.dtype)), filler)


def _attend(
    t: Tensors,
    parts: Sequence[Tensor],
    mask: Maybe,
    bias: Maybe,
    heads: int,
    scale: float,
    filler: float,
    causal: int,
) -> Tensor:
    if any(each.rank != 3 or each.shape[2] % heads for each in parts):
        raise Unsupported(f"attention of {heads} heads on {parts[0].shape} and {parts[1].shape}")
    query, key, value = (
        t.transpose(t.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), [0, 2, 1, 3]) for x in parts
    )
    (batch, rows, _), length, dtype = parts[0].shape, key.shape[2], query.dtype
    padding = mask and _padding(t, mask, batch, length, t.const(filler, dtype))
    if causal:
        if rows != length:
            raise Unsupported("causal attention between sequences of two lengths")
        visible = t.literal(np.tri(rows, dtype=bool), "bool")
        padding = t.map("select", visible, padding or t.const(0, dtype), limits(dtype)[0])
    result = sums.attention(t, query, key, value, scale or None, *filter(None, (padding, bias)))
    return t.reshape(t.transpose(result, [0, 2, 1, 3]), (batch, rows, parts[2].shape[2]))


def _raw_mask(position: int, *operands: Maybe) -> dict[int, tuple[int, int]]:
    mask = operands[position] if position < len(operands) else None
    return {position: _MASK} if mask and mask.rank > 1 else {}


@operator("com.microsoft.Attention", within=lambda *operands: _raw_mask(3, *operands))
def attention(
    t: Tensors,
    x: Tensor,
    weight: Tensor,
    bias: Maybe = None,
    mask: Maybe = None,
    past: Maybe = None,
    score_bias: Maybe = None,
    *,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: Literal[0] = 0,
    scale: float = 0.0,
    unidirectional: Flag = 0,
) -> Tensor:
    if past:
        raise Unsupported("attention with a past")
    widths = qkv_hidden_sizes or [weight.shape[1] // 3] * 3
    if sum(widths) != weight.shape[1]:
        raise bad_shape(
            f"a weight of {weight.shape} does not hold a query, a key and a value of {list(widths)}"
        )
    parts = layout.split(t, biased(t, sums.matmul(t, x, weight), bias), -1, widths)
    return _attend(t, parts, mask, score_bias, num_heads, scale, mask_filter_value, unidirectional)


@operator("com.microsoft.MultiHeadAttention", within=lambda *operands: _raw_mask(4, *operands))
def multi_head_attention(
    t: Tensors,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Maybe = None,
    mask: Maybe = None,
    score_bias: Maybe = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: Flag = 0,
) -> Tensor:
    parts = [query, key, value]
    if bias:
        biases = layout.split(t, bias, 0, [each.shape[-1] for each in parts])
        parts = [biased(t, *each) for each in zip(parts, biases, strict=True)]
    return _attend(t, parts, mask, score_bias, num_heads, scale, mask_filter_value, unidirectional)


def _table_sizes(*operands: Maybe) -> dict[int, tuple[int, int]]:
    tables = {
        ids: table for ids, at in ((0, 2), (1, 4), (8, 3)) if at < len(operands) and (table := operands[at])
    }
    return {7: _MASK} | {ids: (0, table.shape[0] - 1) for ids, table in tables.items()}


@operator("com.microsoft.EmbedLayerNormalization", within=_table_sizes)
def embed_and_normalise(
    t: Tensors,
    ids: Tensor,
    segment_ids: Maybe,
    words: Tensor,
    positions: Tensor,
    segments: Maybe,
    gamma: Tensor,
    beta: Tensor,
    mask: Maybe = None,
    position_ids: Maybe = None,
    *,
    epsilon: float = SKIP_EPSILON,
    mask_index_type: Flag = 1,
) -> list[Maybe]:
    position_ids = position_ids or t.literal(np.arange(ids.shape[1]), "int64")
    total = t.map("add", t.gather(words, ids), t.gather(positions, position_ids))
    total = t.map("add", total, t.gather(segments, segment_ids)) if segments and segment_ids else total
    if mask:
        lengths = sums.reduction("add", t, t.cast(t.map("eq", mask, 1), "int32"), [1])
    else:
        lengths = t.expand(t.const(0, "int32"), ids.shape[:1])
    return [norm(True, t, total, gamma, beta, epsilon=epsilon)[0], lengths, total]
