"""Whole models of five families, with eager attention against SDPA, and with that attention broken."""

import sys
from unittest import mock

import pytest
import torch
import transformers

import fusionverify as fv

_SIZES = {"vocab_size": 48, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
_SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
FAMILIES = ("llama", "qwen3", "gemma", "phi", "starcoder2")
IDS = torch.tensor([[5, 9, 33, 2, 40, 17]])


def build(family, attention, dtype):
    """With weights as large as those of a trained model, at which attention is not uniform."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family, **_SIZES, initializer_range=0.15, bos_token_id=1, eos_token_id=2
    )
    return (
        transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).to(dtype).eval()
    )


def interleaved(x):
    return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)


def tiled_heads(attend):
    def call(query, key, value, **options):
        key, value = (x.repeat(1, query.shape[1] // x.shape[1], 1, 1) for x in (key, value))
        return attend(query, key, value, **options)

    return call


def broken(model, fault):
    attend, home = torch.nn.functional.scaled_dot_product_attention, sys.modules[type(model).__module__]
    patch = {
        "causality": (
            "scaled_dot_product_attention",
            lambda *xs, **options: attend(*xs, **options | {"is_causal": False}),
        ),
        "heads": ("scaled_dot_product_attention", tiled_heads(attend)),
        "rotary": ("rotate_half", interleaved),
    }[fault]

    def call(input_ids):
        with mock.patch.object(home if fault == "rotary" else torch.nn.functional, *patch):
            return model(input_ids=input_ids)

    return call


def test_a_padded_batch_of_an_encoder():
    def bert(attention):
        torch.manual_seed(0)
        config = transformers.BertConfig(**_SIZES, attn_implementation=attention)
        return transformers.BertModel(config).eval(), {"input_ids": IDS, "attention_mask": (IDS != 17).long()}

    assert fv.check(bert("eager"), bert("sdpa")).passed


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_eager_attention_against_sdpa(family, dtype):
    """The result is Hugging Face's own, with the cache in it. Each pair of a family and a type gets another fault."""
    eager, fused = (build(family, attention, dtype) for attention in ("eager", "sdpa"))
    inputs = {"input_ids": IDS}
    verdict = fv.check((eager, inputs), (fused, inputs))
    assert verdict.passed, verdict
    fault = ("causality", "rotary", "heads")[(FAMILIES.index(family) + (dtype == torch.float32)) % 3]
    assert fv.check((eager, inputs), (broken(fused, fault), inputs)).verdict == "refuted"
