"""Each layout whose head widths are guaranteed, held against the module that really computes it."""

# Configs read best as keywords.
# ruff: noqa: C408

import json

import numpy as np
import pytest
import torch
import transformers as T
from safetensors.torch import save_file
from torch.overrides import TorchFunctionMode

import fusionverify as fv
from fusionverify.ir.errors import UsageError
from fusionverify.linear.checkpoints import stored_chains
from fusionverify.linear.heads import HELD

SMALL = dict(vocab_size=32, hidden_size=16, intermediate_size=24, num_hidden_layers=1, num_attention_heads=4)
TEXT = SMALL | dict(pad_token_id=0, bos_token_id=1, eos_token_id=2)
GROUPED = TEXT | dict(num_key_value_heads=2)
WIDE = GROUPED | dict(head_dim=6)
VISION = SMALL | dict(image_size=8, patch_size=4)
TWO_SIDES = dict(vocab_size=32, d_model=16, encoder_layers=1, decoder_layers=1, pad_token_id=0)
TWO_SIDES |= dict(encoder_attention_heads=4, decoder_attention_heads=2, encoder_ffn_dim=8, decoder_ffn_dim=8)
IDS = torch.tensor([[3, 4, 5, 6]])
WORDS, PIXELS = dict(input_ids=IDS), dict(pixel_values=torch.linspace(-1, 1, 192).view(1, 3, 8, 8))
DECODED = dict(decoder_input_ids=IDS[:, :3])

MODELS = [
    *(
        (kind, WIDE, WORDS)
        for kind in ("llama", "mistral", "mixtral", "qwen3", "gemma", "gemma2", "gemma3_text")
    ),
    *((kind, GROUPED, WORDS) for kind in ("qwen2", "phi", "phi3")),
    *((kind, TEXT, WORDS) for kind in ("bert", "roberta", "xlm-roberta", "electra", "deberta-v2", "mpnet")),
    *((kind, TEXT, WORDS) for kind in ("opt", "gpt_neox", "persimmon", "modernbert", "clip_text_model")),
    ("lfm2", GROUPED | dict(num_hidden_layers=2, layer_types=["conv", "full_attention"]), WORDS),
    ("distilbert", dict(vocab_size=32, dim=16, hidden_dim=8, n_layers=1, n_heads=4), WORDS),
    ("bloom", dict(vocab_size=32, hidden_size=16, n_layer=1, n_head=4), WORDS),
    ("gpt2", dict(vocab_size=32, n_embd=16, n_layer=1, n_head=4), WORDS),
    *(
        ("gpt_bigcode", dict(vocab_size=32, n_embd=16, n_layer=1, n_head=4, multi_query=is_shared), WORDS)
        for is_shared in (True, False)
    ),
    ("t5", dict(vocab_size=32, d_model=16, d_kv=6, d_ff=8, num_layers=1, num_heads=4), WORDS | DECODED),
    ("bart", TWO_SIDES, WORDS | DECODED),
    (
        "whisper",
        TWO_SIDES | dict(num_mel_bins=4, max_source_positions=4),
        DECODED | dict(input_features=torch.linspace(-1, 1, 32).view(1, 4, 8)),
    ),
    *((kind, VISION, PIXELS) for kind in ("vit", "clip_vision_model")),
    ("clip", dict(text_config=TEXT, vision_config=VISION | dict(num_attention_heads=2)), WORDS | PIXELS),
    (
        "llava",
        dict(
            text_config=WIDE | dict(model_type="llama"),
            vision_config=VISION | dict(model_type="clip_vision_model", num_attention_heads=2),
            image_token_index=31,
        ),
        PIXELS | dict(input_ids=torch.tensor([[3, 31, 31, 31, 31, 4]])),
    ),
]


class Softmaxes(TorchFunctionMode):
    last = None

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function.__name__ == "softmax":
            self.last = result
        return result


def holder(model, matrix):
    """The layer whose weight these numbers came from, and where in it they are. Random weights do not repeat."""
    numbers = torch.tensor(matrix.copy())
    for layer in model.modules():
        weight = getattr(layer, "weight", None)
        if weight is not None and (mask := torch.isin(weight, numbers)).sum() == numbers.numel():
            return layer, mask
    raise AssertionError("no layer holds the matrix")


def watched(model, inputs, value, output):
    """What the value layer took, the weight of each position in each head, and what the output layer gave."""
    seen, softmaxes = {}, Softmaxes()
    with (
        value.register_forward_pre_hook(lambda _, args: seen.update(x=args[0])),
        output.register_forward_hook(lambda _, args, y: seen.update(mix=softmaxes.last, y=y)),
        softmaxes,
    ):
        model(**inputs)
    x, y = (seen[name].flatten(0, -2) for name in "xy")
    return x.numpy(), seen["mix"].reshape(-1, len(y), len(x)).numpy(), y.numpy()


def randomised(model):
    torch.manual_seed(0)
    for name, parameter in model.double().named_parameters():
        parameter.normal_(0, 0 if name.endswith("bias") else 0.3)
    return model.eval()


def test_every_held_type_is_tested():
    assert {kind for kinds in HELD.values() for kind in kinds} == {kind for kind, _, _ in MODELS}


@pytest.mark.parametrize(("kind", "settings", "inputs"), MODELS, ids=[each[0] for each in MODELS])
@torch.no_grad()
def test_the_heads_are_those_of_the_module(tmp_path, kind, settings, inputs):
    config = T.AutoConfig.for_model(kind, **settings)
    model = randomised(
        T.AutoModel.from_config(config, attn_implementation="eager", experts_implementation="eager")
    )
    inputs = {name: each.double() if each.is_floating_point() else each for name, each in inputs.items()}
    model.save_pretrained(tmp_path)
    chains = list(stored_chains(tmp_path)[0])
    assert chains and not any(chain.is_guess for chain in chains)
    for block in {chain.input for chain in chains}:
        scores, writes = (
            [chain.matrices for chain in chains if (chain.input, chain.kind) == (block, each)]
            for each in ("query-key", "value-output")
        )
        layers = [holder(model, matrix)[0] for matrix in writes[0]]
        x, mix, y = watched(model, inputs, *layers)
        assert np.allclose(sum(m @ x @ v @ o for m, (v, o) in zip(mix, writes, strict=True)), y, atol=1e-5)
        for side in (
            0,
            1,
        ):  # A head's columns decide the scores of the heads that list them, and of no other.
            layer, mask = holder(model, scores[1][side])
            layer.weight[mask] *= -1
            changed = [
                not np.allclose(a, b) for a, b in zip(mix, watched(model, inputs, *layers)[1], strict=True)
            ]
            layer.weight[mask] *= -1
            assert changed == [np.array_equal(each[side], scores[1][side]) for each in scores]


@torch.no_grad()
def test_the_heads_of_multihead_attention(tmp_path):
    module, x = randomised(torch.nn.MultiheadAttention(8, 2)), torch.randn(3, 8).double()
    save_file(module.state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"nhead": 2}))
    chains = list(stored_chains(tmp_path)[0])
    products = [torch.tensor(np.matmul(*chain.matrices)) for chain in chains if not chain.is_guess]
    heads = ((x @ products[h] @ x.T / 2).softmax(-1) @ x @ products[2 + h] for h in range(2))
    assert torch.allclose(sum(heads), module(x, x, x)[0])


def test_differential_attention_is_not_split(tmp_path):
    T.AutoModel.from_config(T.DiffLlamaConfig(**GROUPED)).save_pretrained(tmp_path)
    with pytest.raises(UsageError, match="differential attention"):
        fv.analyze(tmp_path)


def test_a_backbone_does_not_get_the_heads_of_the_decoder(tmp_path):
    backbone = T.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1, 1, 2, 2], out_indices=[1, 2, 3, 4])
    sizes = dict(
        feature_size=32, mask_feature_size=32, hidden_dim=32, dim_feedforward=8, encoder_feedforward_dim=8
    )
    config = T.Mask2FormerConfig(backbone_config=backbone, encoder_layers=1, decoder_layers=2, **sizes)
    T.AutoModel.from_config(config).save_pretrained(tmp_path)
    with pytest.raises(UsageError, match="backbone_config"):
        fv.analyze(tmp_path)
