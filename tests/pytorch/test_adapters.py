"""Adapters that peft saves. A merge is right if transformers loads it and computes what the unmerged model does."""

# Configs read best as keywords.
# ruff: noqa: C408

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import peft
import pytest
import torch
import transformers as T
from safetensors.torch import load_file, save_file
from transformers import conversion_mapping, core_model_loading

from fusionverify.linear.presuming import RENUMBERED

pytestmark = pytest.mark.filterwarnings("ignore")

SMALL = dict(vocab_size=32, hidden_size=16, intermediate_size=24, num_hidden_layers=1, num_attention_heads=2)
TEXT = SMALL | dict(pad_token_id=0, bos_token_id=1, eos_token_id=2, initializer_range=0.2)
GROUPED = TEXT | dict(num_key_value_heads=2, head_dim=8)
VISION = SMALL | dict(image_size=8, patch_size=4, initializer_range=0.2)
GPT = dict(vocab_size=32, n_embd=16, n_layer=1, n_head=2, n_positions=8, initializer_range=0.2)
T5 = dict(vocab_size=32, d_model=16, d_kv=8, d_ff=24, num_layers=1, num_heads=2)
BART = dict(vocab_size=32, d_model=16, encoder_layers=1, decoder_layers=1, pad_token_id=0, init_std=0.2)
BART |= dict(encoder_attention_heads=2, decoder_attention_heads=2, encoder_ffn_dim=8, decoder_ffn_dim=8)
IDS = torch.tensor([[3, 4, 5, 6]])
WORDS, PIXELS = dict(input_ids=IDS), dict(pixel_values=torch.linspace(-1, 1, 192).view(1, 3, 8, 8))
PAIR = WORDS | dict(decoder_input_ids=IDS)
CAPTION = PIXELS | dict(input_ids=torch.tensor([[3, 31, 31, 31, 31, 4]]))
LLAVA = dict(text_config=GROUPED | dict(model_type="llama"), image_token_index=31, vision_feature_layer=-1)
LLAVA |= dict(vision_config=VISION | dict(model_type="clip_vision_model"))
QV = ["q_proj", "v_proj"]


class Case(NamedTuple):
    """`tuned` is the class that the adapter is trained on, if not the saved one, and `loading` its arguments."""

    saved: str
    config: dict
    targets: list[str] | str
    lora: dict = {}
    inputs: dict = WORDS
    tuned: str | None = None
    loading: dict = {}
    edit: Callable[[Path], None] | None = None


def rename(folder, *pairs):
    tensors = load_file(folder / "model.safetensors")
    for old, new in pairs:
        tensors = {name.replace(old, new): values for name, values in tensors.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def configure(folder, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if v is not None}))


def as_state_dict(folder):
    """Such a file holds both ends of each tie."""
    kind = getattr(T, json.loads((folder / "config.json").read_text())["architectures"][0])
    torch.save(kind.from_pretrained(folder).state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def as_shards(folder):
    model = T.AutoModelForCausalLM.from_pretrained(folder)
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size=2000)


def saving(*modules, **more):
    return dict(modules_to_save=list(modules), **more)


CASES = {
    "llama": Case("LlamaForCausalLM", GROUPED, "all-linear"),
    "llama, embedding and head": Case("LlamaForCausalLM", GROUPED, ["embed_tokens", "lm_head"]),
    "llama, new head": Case(
        "LlamaForCausalLM",
        GROUPED,
        QV,
        dict(task_type="SEQ_CLS"),
        tuned="LlamaForSequenceClassification",
        loading=dict(num_labels=3),
    ),
    "gemma, tied embedding": Case("GemmaForCausalLM", GROUPED, ["embed_tokens"]),
    "gemma, tied by default": Case(
        "GemmaForCausalLM",
        GROUPED,
        ["embed_tokens"],
        edit=lambda folder: configure(folder, tie_word_embeddings=None),
    ),
    "gemma, saved embedding": Case("GemmaForCausalLM", GROUPED, QV, saving("embed_tokens")),
    "gemma, saved head": Case("GemmaForCausalLM", GROUPED, QV, saving("lm_head")),
    "gemma, saved and kept tied": Case(
        "GemmaForCausalLM", GROUPED, QV, saving("embed_tokens", ensure_weight_tying=True)
    ),
    "gpt2": Case("GPT2LMHeadModel", GPT, ["c_attn", "c_proj"]),
    "bert, gamma and beta": Case(
        "BertForPreTraining",
        TEXT,
        ["query"],
        dict(bias="all"),
        edit=lambda folder: rename(folder, ("Norm.weight", "Norm.gamma"), ("Norm.bias", "Norm.beta")),
    ),
    "bert to gpt2": Case(
        "EncoderDecoderModel",
        dict(
            encoder=TEXT | dict(model_type="bert"),
            decoder=GPT | dict(model_type="gpt2", add_cross_attention=True),
        ),
        ["query", "value", "c_attn"],
        inputs=PAIR,
    ),
    "siglip, multihead": Case("SiglipVisionModel", VISION, ["attention"], inputs=PIXELS),
    "llava": Case("LlavaForConditionalGeneration", LLAVA, QV, inputs=CAPTION),
    "t5": Case("T5ForConditionalGeneration", T5, ["q", "v", "wo"], dict(task_type="SEQ_2_SEQ_LM"), PAIR),
    "t5, tied head": Case("T5ForConditionalGeneration", T5, ["q", "lm_head"], inputs=PAIR),
    "t5, shared embedding": Case("T5ForConditionalGeneration", T5, ["q", "shared"], inputs=PAIR),
    "t5, encoder alone": Case(
        "T5ForConditionalGeneration", T5, ["k", "embed_tokens"], tuned="T5EncoderModel"
    ),
    "umt5, saved head": Case("UMT5ForConditionalGeneration", T5, ["q"], saving("lm_head"), PAIR),
    "vit, other labels": Case(
        "ViTForImageClassification",
        VISION,
        [*QV, "projection"],
        saving("classifier"),
        PIXELS,
        loading=dict(num_labels=5, ignore_mismatched_sizes=True),
    ),
    "bart, both embeddings": Case("BartForConditionalGeneration", BART, ["embed_tokens", "fc1"], inputs=PAIR),
    "whisper, tied head": Case(
        "WhisperForConditionalGeneration",
        BART | dict(num_mel_bins=4, max_source_positions=4),
        ["proj_out", "k_proj"],
        inputs=dict(decoder_input_ids=IDS, input_features=torch.linspace(-1, 1, 32).view(1, 4, 8)),
    ),
    "mixtral, in shards": Case(
        "MixtralForCausalLM",
        GROUPED | dict(num_local_experts=3),
        QV,
        dict(task_type="CAUSAL_LM"),
        edit=as_shards,
    ),
    "qwen2, update kept tied": Case(
        "Qwen2ForCausalLM",
        GROUPED | dict(tie_word_embeddings=True),
        ["embed_tokens", "o_proj"],
        dict(ensure_weight_tying=True),
    ),
    "qwen3, body alone": Case(
        "Qwen3ForCausalLM", GROUPED, QV, dict(task_type="FEATURE_EXTRACTION"), tuned="Qwen3Model"
    ),
    "gpt-neox, head": Case(
        "GPTNeoXForCausalLM", TEXT, r".*(query_key_value|embed_out|lm_head)", dict(use_rslora=True)
    ),
    "falcon": Case("FalconForCausalLM", TEXT, ["query_key_value", "dense"], dict(task_type="CAUSAL_LM")),
    "bigcode, square": Case("GPTBigCodeForCausalLM", GPT, ["c_proj"], dict(fan_in_fan_out=True)),
    "opt, state dict": Case(
        "OPTForCausalLM",
        TEXT | dict(ffn_dim=8, word_embed_proj_dim=16),
        ["embed_tokens", "fc2"],
        edit=as_state_dict,
    ),
    "roberta, tokens": Case(
        "RobertaForMaskedLM",
        TEXT,
        ["query", "word_embeddings"],
        dict(task_type="TOKEN_CLS"),
        tuned="RobertaForTokenClassification",
        loading=dict(num_labels=7),
    ),
    "bert, tied decoder": Case("BertForMaskedLM", TEXT, ["word_embeddings", "key"], dict(bias="all")),
    "distilbert, from the body": Case(
        "DistilBertModel",
        dict(vocab_size=32, dim=16, hidden_dim=8, n_layers=1, n_heads=2),
        ["q_lin", "v_lin"],
        dict(task_type="SEQ_CLS"),
        tuned="DistilBertForSequenceClassification",
        loading=dict(num_labels=1),
    ),
    "nomic, stored joined": Case("NomicBertModel", TEXT, QV),
    "clip, one tower": Case(
        "CLIPModel", dict(text_config=TEXT, vision_config=VISION), QV, inputs=PIXELS, tuned="CLIPVisionModel"
    ),
    "siglip, all linear": Case("SiglipVisionModel", VISION, ["out_proj", "fc1"], inputs=PIXELS),
    "llava, tied head": Case(
        "LlavaForConditionalGeneration",
        LLAVA | dict(text_config=LLAVA["text_config"] | dict(tie_word_embeddings=True)),
        ["lm_head", "linear_1"],
        inputs=CAPTION,
    ),
    "resnet": Case(
        "ResNetForImageClassification",
        dict(embedding_size=4, hidden_sizes=[8], depths=[1], layer_type="basic"),
        ["convolution"],
        saving("classifier", "normalization"),
        PIXELS,
    ),
}


def output(model, case):
    """Every tensor that the model returns, since a pooled one may be all that an update reaches."""
    results = model.eval()(**case.inputs).values()
    return torch.cat([each.flatten() for each in results if isinstance(each, torch.Tensor)])


@torch.no_grad()
def trained(case):
    """Writes base/ and adapter/, and returns the unmerged model and a test of a merged folder."""
    torch.manual_seed(0)
    saved, tuned = getattr(T, case.saved), getattr(T, case.tuned or case.saved)
    saved(saved.config_class(**json.loads(json.dumps(case.config)))).save_pretrained("base")
    if case.edit:
        case.edit(Path("base"))
    settings = peft.LoraConfig(r=2, target_modules=case.targets, **json.loads(json.dumps(case.lora)))
    model = peft.get_peft_model(tuned.from_pretrained("base", **case.loading), settings)
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter) if parameter.requires_grad else 0
    model.save_pretrained("adapter")
    expected = output(model, case)

    def is_right(folder):
        return bool((output(tuned.from_pretrained(folder), case) - expected).norm() < 1e-4 * expected.norm())

    return model, is_right


@pytest.mark.parametrize("name", CASES)
def test_the_merge_computes_what_the_unmerged_model_does(cli, name):
    model, is_right = trained(CASES[name])
    result = cli("fuse", "base", "--adapter", "adapter", "-o", "ours")
    assert result.code == 0, result
    assert is_right("ours")
    assert cli("check", "base", "ours", "--adapter", "adapter").code == 0
    assert cli("check", "base", "base", "--adapter", "adapter").code == 1
    model.merge_and_unload().save_pretrained("theirs")
    result = cli("check", "base", "theirs", "--adapter", "adapter")
    assert result.code == (0 if is_right("theirs") else 1), result


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (
            Case(
                "BertForMaskedLM",
                TEXT,
                ["query"],
                dict(task_type="SEQ_CLS"),
                tuned="BertForSequenceClassification",
            ),
            "pooler.dense.weight",
        ),
        (
            Case("MambaForCausalLM", dict(vocab_size=32, hidden_size=16, num_hidden_layers=1), ["dt_proj"]),
            "reads its weight",
        ),
    ],
    ids=["random pooler", "layer that is never called"],
)
def test_what_no_merge_can_compute_is_refused(cli, case, cause):
    trained(case)
    result = cli("fuse", "base", "--adapter", "adapter", "-o", "ours")
    assert (result.code, cause in result.err, Path("ours").exists()) == (2, True, False), result


def test_a_parted_tie_is_written_into_the_config_and_checked(cli):
    trained(CASES["gemma, tied by default"])
    assert "write a folder" in cli("fuse", "base", "--adapter", "adapter", "-o", "ours.safetensors").err
    assert cli("fuse", "base", "--adapter", "adapter", "-o", "ours").code == 0
    assert json.loads(Path("ours/config.json").read_text())["tie_word_embeddings"] is False
    rename(Path("ours"), ("lm_head", "lost"))
    assert "has no lm_head.weight" in cli("check", "base", "ours", "--adapter", "adapter").out
    configure(Path("ours"), tie_word_embeddings=True)
    result = cli("check", "base", "ours", "--adapter", "adapter")
    assert (result.code, "ties lm_head.weight" in result.out) == (1, True)


def test_a_new_head_is_written_into_the_config(cli):
    trained(CASES["llama, new head"])
    assert cli("fuse", "base", "--adapter", "adapter", "-o", "ours").code == 0
    config = T.AutoConfig.from_pretrained("ours")
    assert (config.architectures, config.num_labels) == (["LlamaForSequenceClassification"], 3)


def test_an_adapter_may_name_the_stored_tensors(cli):
    """As one does that was trained before transformers renamed the model's layers."""
    _, is_right = trained(Case("ViTModel", VISION, ["q_proj"], inputs=PIXELS))
    tensors = load_file(path := "adapter/adapter_model.safetensors")
    old = {
        k.replace("layers.0.attention.q_proj", "encoder.layer.0.attention.attention.query"): v
        for k, v in tensors.items()
    }
    assert old.keys() != tensors.keys()
    save_file(old, path)
    assert cli("fuse", "base", "--adapter", "adapter", "-o", "ours").code == 0
    assert is_right("ours")


def test_code_that_a_config_names_is_copied_and_never_run(cli):
    trained(CASES["llama"])
    Path("base/own.py").write_text("open('ran', 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    configure(
        Path("base"), auto_map=classes, _attn_implementation_internal="./own", attn_implementation="./own"
    )
    assert cli("fuse", "base", "--adapter", "adapter", "-o", "ours").code == 0
    assert (Path("ours/own.py").exists(), Path("ran").exists()) == (True, False)


def test_every_model_that_renumbers_its_layers_is_listed():
    kinds = (core_model_loading.GroupWeightRename, core_model_loading.LayerPairCollapse)
    table = conversion_mapping._build_checkpoint_conversion_mapping()
    assert {name for name, steps in table.items() if any(isinstance(s, kinds) for s in steps)} == {
        *RENUMBERED
    }
