"""The attention heads of a checkpoint, from the names of its tensors and its config."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fusionverify.adapters.checkpoints import Checkpoint
from fusionverify.ir.dtypes import FLOATS, Array
from fusionverify.ir.errors import UsageError
from fusionverify.linear.facts import Chain
from fusionverify.linear.names import in_order

# The query, key and value layers, or the one that holds all three, and then the output layer.
_FAMILIES = (
    *(("q_proj", "k_proj", "v_proj", out) for out in ("o_proj", "out_proj", "dense")),
    *(
        (f"{inner}.query{end}", f"{inner}.key{end}", f"{inner}.value{end}", "output.dense")
        for inner, end in (("self", ""), ("attention", ""), ("self", "_proj"))
    ),
    *(("query", "key", "value", out) for out in ("dense", "out")),
    ("q_lin", "k_lin", "v_lin", "out_lin"),
    ("q", "k", "v", "o"),
    ("wq", "wk", "wv", "wo"),
    ("c_attn", "c_proj"),
    ("query_key_value", "dense"),
    ("qkv_proj", "o_proj"),
    ("in_proj", "out_proj"),
    ("Wqkv", "Wo"),
)
# The model types whose heads tests/pytorch/test_head_layouts.py holds against transformers' own modules, by the
# first name of their family. The heads of any other are a guess.
HELD = {
    "q_proj": (
        *("llama", "mistral", "mixtral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "phi", "opt"),
        *("bart", "whisper", "clip", "clip_text_model", "clip_vision_model", "llava", "lfm2"),
    ),
    "self.query": ("bert", "roberta", "xlm-roberta", "electra"),
    "self.query_proj": ("deberta-v2",),
    "attention.query": ("vit",),
    "q_lin": ("distilbert",),
    "q": ("t5", "mpnet"),
    "c_attn": ("gpt2", "gpt_bigcode"),
    "query_key_value": ("gpt_neox", "bloom", "persimmon"),
    "qkv_proj": ("phi3",),
    "Wqkv": ("modernbert",),
}
_HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "nhead")
_SHARED = ("num_key_value_heads", "num_kv_heads", "n_kv_heads")
_WEIGHT = re.compile(r"(?P<layer>.+?)([._]weight|[./]kernel(:\d+)?)")
_PARTS = {"vision": "vision|visual|image", "text": "text|language", "audio": "audio|speech"}


class AttentionBlock(NamedTuple):
    """`tensors` are the weights of one of the families, in its order."""

    name: str
    family: tuple[str, ...]
    tensors: tuple[str, ...]


class _HeadLayout(NamedTuple):
    """`shared` is the number of key and value heads, and `width` that of one query or key."""

    heads: int
    shared: int
    width: int


def attention_blocks(checkpoint: Checkpoint) -> list[AttentionBlock]:
    layers = {m["layer"].replace("/", "."): name for name in checkpoint if (m := _WEIGHT.fullmatch(name))}
    blocks = []
    for layer in sorted(layers, key=in_order):
        for family in _FAMILIES:
            prefix = layer.removesuffix(family[0])
            if f".{layer}".endswith(f".{family[0]}") and all(prefix + each in layers for each in family):
                tensors = tuple(layers[prefix + each] for each in family)
                # nn.MultiheadAttention has `in_proj_weight`. A layer `in_proj` starts a convolution or a scan.
                if family[0] != "in_proj" or tensors[0].endswith("_weight"):
                    blocks.append(AttentionBlock(prefix.rstrip(".") or "attention", family, tensors))
    return blocks


def unread_attention(checkpoint: Checkpoint, blocks: list[AttentionBlock]) -> list[str]:
    """The weights that are named as attention, outside any block that was recognised."""
    known = tuple(f"{block.name}." for block in blocks)
    return [
        name
        for name, shape in checkpoint.shapes.items()
        if len(shape) > 1
        and re.search(r"(attn|attention)[./].*(weight|kernel)", name, re.IGNORECASE)
        and not re.search("bias|embed", name)
        and not name.replace("/", ".").startswith(known)
    ]


def _section(config: Mapping[str, Any], block: str) -> Mapping[str, Any]:
    """A model with several towers has a config for each."""
    parts = {key: part for key, part in config.items() if isinstance(part, dict)}
    for key, part in parts.items():
        stem = key.removesuffix("_config")
        if stem in ("encoder", "decoder"):
            if _side(block) == stem:
                return _section(part, block)
        elif stem != key and re.search(_PARTS.get(stem, re.escape(stem)), block):
            return _section(part, block)
    if "text_config" not in parts:
        for key, part in parts.items():
            if key.endswith("backbone_config") and any(part.get(name) for name in _HEADS):
                raise UsageError(
                    f"config.json counts heads in {key} too, and the names do not say whose these are"
                )
    return parts.get("text_config", config)


def _is_held(config: Mapping[str, Any], block: AttentionBlock) -> bool:
    """Code that comes with a model may use a known model type for another layout."""
    if config.get("auto_map") or config.get("pruned_heads") or "kernel" in block.tensors[0]:
        return False
    if block.family[0] == "in_proj":
        return "model_type" not in config and "nhead" in config
    held = HELD.get(block.family[0], ())
    return all(part.get("model_type") in held for part in (config, _section(config, block.name)))


def _side(block: str) -> str | None:
    return next((part for part in block.split(".") if part in ("encoder", "decoder")), None)


def _number(config: Mapping[str, Any], *keys: str) -> int | None:
    key = next((key for key in keys if config.get(key) is not None), None)
    if key is not None and (type(config[key]) is not int or config[key] < 1):
        raise UsageError(f"{key} in config.json is {config[key]!r}, not one positive number")
    return None if key is None else int(config[key])


def _head_counts(config: Mapping[str, Any], block: str) -> tuple[int, int | None, int | None]:
    """The heads, the key and value heads, and the width of a head, as far as the config gives them."""
    side = _side(block)
    own = (f"{side}_attention_heads", f"{side}_num_attention_heads", f"num_{side}_attention_heads")
    if (heads := _number(config, *own, *_HEADS)) is None:
        raise UsageError(
            "config.json gives no number of heads, such as num_attention_heads"
            if config
            else "the number of heads is in config.json, and there is none beside the weights"
        )
    shared = 1 if config.get("multi_query") else _number(config, f"{side}_num_key_value_heads", *_SHARED)
    return heads, shared, _number(config, "head_dim", "d_kv")


def _matrices(checkpoint: Checkpoint, block: AttentionBlock) -> list[Array]:
    """As `x @ W`. GPT-2's Conv1D stores them so, which shows in the shape of `c_attn`."""
    stored = [checkpoint[name] for name in block.tensors]
    for name, values in zip(block.tensors, stored, strict=True):
        if values.dtype.name not in FLOATS:
            raise UsageError(f"the weights are quantised to {values.dtype}")
        if values.ndim != 2 or not values.size:
            raise UsageError(f"{name} has the shape {values.shape}, not that of a matrix")
    is_conv = block.family[0] == "c_attn" and stored[0].shape[0] < stored[0].shape[1]
    return stored if is_conv != ("kernel" in block.tensors[0]) else [values.T for values in stored]


def _unpacked(fused: Array, layout: _HeadLayout, is_interleaved: bool) -> list[Array]:
    heads, shared, width = layout
    if fused.shape[1] != (heads + 2 * shared) * width or (is_interleaved and shared != heads):
        raise UsageError(f"{fused.shape[1]} features do not fit the {heads} heads of config.json")
    if is_interleaved:
        parts = fused.reshape(len(fused), heads, 3, width)
        return [parts[:, :, k].reshape(len(fused), -1) for k in range(3)]
    return np.split(fused, [heads * width, (heads + shared) * width], axis=1)


def chains_of_heads(checkpoint: Checkpoint, config: Mapping[str, Any], block: AttentionBlock) -> list[Chain]:
    """Raises `UsageError` if the block and the config do not fit each other."""
    if any(name.startswith(f"{block.name}.lambda_") for name in checkpoint):
        raise UsageError("differential attention, which pairs its heads, is not modelled")
    is_guess, config = not _is_held(config, block), _section(config, block.name)
    heads, shared, width = _head_counts(config, block.name)
    *inputs, out = _matrices(checkpoint, block)
    if config.get("pruned_heads"):
        width = width or max(1, out.shape[1] // heads)
        heads = shared = max(1, len(out) // width)
    if len(inputs) == 1:
        kind, is_packed = config.get("model_type"), block.family[0] == "query_key_value"
        # The held types store it head by head. Others order the same shape differently.
        if is_packed and kind not in HELD["query_key_value"]:
            raise UsageError(f"the order within query_key_value is not known for the model type {kind!r}")
        is_interleaved = is_packed or (kind == "gpt_bigcode" and shared != 1)
        layout = _HeadLayout(heads, shared or heads, width or len(out) // heads)
        inputs = _unpacked(inputs[0], layout, is_interleaved)
    query, key, value = inputs
    width, written = width or max(1, query.shape[1] // heads), len(out) // heads
    shared = shared or max(1, key.shape[1] // width)
    sizes = (query.shape[1], key.shape[1], value.shape[1], len(out))
    if heads % shared or sizes != (heads * width, shared * width, shared * written, heads * written):
        raise UsageError(
            "the query, key, value and output layers have {}, {}, {} and {} features, ".format(*sizes)
            + f"which do not fit the {heads} heads of config.json"
        )
    queries, keys, values = np.split(query, heads, 1), np.split(key, shared, 1), np.split(value, shared, 1)
    group, source = heads // shared, f"the input of {block.name}"
    scores = [
        Chain("query-key", source, f"{block.name}, scores of head {h}", [queries[h], keys[h // group].T])
        for h in range(heads)
    ]
    writes = [
        Chain("value-output", source, f"{block.name}, head {h}", [values[h // group], rows])
        for h, rows in enumerate(np.split(out, heads))
    ]
    return [chain._replace(is_guess=is_guess) for chain in (*scores, *writes)]
