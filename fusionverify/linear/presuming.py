"""A model that transformers cannot be asked about, as far as its names and shapes leave no doubt."""

import re
from collections.abc import Mapping

import numpy as np

from fusionverify.adapters.architectures import (
    TIE,
    Architecture,
    Config,
    LoadPlan,
    ModelLayer,
    Shapes,
    flattened,
)
from fusionverify.adapters.checkpoints import Checkpoint
from fusionverify.linear.updates import LoraAdapter, LoraUpdate

# In transformers, only layers of these names can store their matrix as inputs × outputs. In these models all do.
_CONV1D_LAYERS = ("c_attn", "q_attn", "c_proj", "c_fc")
_CONV1D_MODELS = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer")
_EMBEDDINGS = re.compile(r"(.*\.)?(embed_tokens|wte|word_embeddings?|embed_in|tok_embeddings|shared)\.weight")
_OUTPUTS = re.compile(
    r"(.*\.)?(lm_head|embed_out|decoder|proj_out|output_projection|vocab_projector)\.weight"
)
_NO_OUTPUT = re.compile(
    r"SEQ_CLS|TOKEN_CLS|QUESTION_ANS|FEATURE_EXTRACTION|.*(Classification|(?<!Head)(?<!Heads)Model)"
)
RENUMBERED = ("dory", "kimi_k25")
"""The loader of these gives a layer the name under which another is stored, so a name that fits shows nothing."""
_IN_A_BLOCK = re.compile(r".*\.\d+\..*(weight|bias)")


def _leaf(update: LoraUpdate) -> str:
    return update.module.rpartition(".")[2]


class InferredArchitecture(Architecture):
    """Its parameters are the checkpoint's tensors, with no ties. `why` says why nothing more is known."""

    def __init__(self, base: Checkpoint, config: Config, why: str, added: Shapes | None = None) -> None:
        self._base, self.why, self._added = base, why, added
        self.name, self.config, self.shapes = None, config, {**base.shapes, **(added or {})}
        self.settings = {key: value for key, value in flattened(config) if not key.endswith(TIE)}
        self.ties, self.aliases = {}, {}

    def read(self, stored: Shapes) -> LoadPlan:
        """Saving a model with its head puts the body under a prefix, and saving it without takes that away."""
        options = [{name: name for name in self.shapes}]
        options += [{name: f"{new}.{name}" for name in self.shapes} for new in _first_parts(stored)]
        options += [
            {name: name.removeprefix(f"{old}.") for name in self.shapes} for old in _first_parts(self.shapes)
        ]
        found = [{name: key for name, key in each.items() if key in stored} for each in options]
        return LoadPlan(max(found, key=len) | found[0], [])

    def parameter(self, name: str) -> str | None:
        return name if name in self.shapes else None

    def layer(self, weight: str) -> ModelLayer:
        if weight.endswith("out_proj.weight") and weight.replace("out_proj.", "in_proj_") in self.shapes:
            return ModelLayer(False, is_bypassed=True)
        if weight.endswith("in_proj_weight"):
            return ModelLayer(False)
        if self.config.get("model_type") in _CONV1D_MODELS and weight.split(".")[-2] in _CONV1D_LAYERS:
            return ModelLayer(True)
        return ModelLayer(None)

    def is_unused(self, parameter: str) -> bool:
        """A new head takes the place of the one that gave tokens."""
        has_new_head = "model_type" in self.config and bool(self._added)
        return has_new_head and parameter.startswith(("lm_head.", "embed_out.", "cls."))

    def with_config(self, config: Config) -> "InferredArchitecture":
        return InferredArchitecture(self._base, config, self.why, self._added)

    def doubt(self, missing: list[str], extra: list[str]) -> str | None:
        """The loader renames tensors, and fills or ignores heads and buffers. It drops no layer of a block."""
        is_plain = not (missing and extra) and all(map(_IN_A_BLOCK.fullmatch, missing + extra))
        return self.why if "model_type" in self.config and not is_plain else None

    def may_be_tied(self, name: str, adapter: LoraAdapter, is_embedding: bool) -> bool:
        embeddings = [each for each in self._base if _EMBEDDINGS.fullmatch(each)]
        outputs = [each for each in self._base if _OUTPUTS.fullmatch(each)]
        is_vocabulary = "model_type" in self.config and (is_embedding or "embed" in name)
        is_vocabulary &= len(self.shapes[name]) == 2 and self.shapes[name][0] == self.config.get("vocab_size")
        if name not in embeddings + outputs and not is_vocabulary:
            return False
        # An encoder and a decoder share their embedding whatever the config says.
        if len(embeddings) > 1 or self.config.get("is_encoder_decoder") or "shared.weight" in name:
            return True
        flags = [value for key, value in flattened(self.config) if key.endswith(TIE)]
        if self.config.get(TIE) is False and not any(flags):
            return False
        if embeddings and outputs:
            return np.array_equal(self._base[embeddings[0]], self._base[outputs[0]])
        return not _NO_OUTPUT.fullmatch(adapter.trained_class or adapter.settings.task_type or "")

    def may_add(self, name: str) -> bool:
        """Any other new name may be a stored tensor's, or part of a head of which more is missing."""
        if "model_type" not in self.config or name.startswith("score."):
            return True
        return name.startswith("classifier.") and any("pooler.dense." in each for each in self._base)


def _first_parts(names: Shapes) -> list[str]:
    return sorted({name.partition(".")[0] for name in names})


def square_layout(
    update: LoraUpdate, adapter: LoraAdapter, known: Mapping[LoraUpdate, bool], config: Config
) -> bool | None:
    """Whether a square weight has a row for each input, given the layouts of the other Linear layers.

    peft goes by each layer's class, and its config keeps `fan_in_fan_out` only for the last layer.
    """
    if "model_type" in config and _leaf(update) not in _CONV1D_LAYERS and not adapter.settings.fan_in_fan_out:
        return False
    if config.get("model_type") in _CONV1D_MODELS:
        return False
    flag = adapter.settings.fan_in_fan_out
    if any(layout != flag for layout in known.values()):
        return None
    leaves = {_leaf(each) for each in adapter.updates if not each.is_embedding}
    if leaves <= set(_CONV1D_LAYERS) or (len(leaves) == 1 and "model_type" not in config):
        return flag
    return False if not flag and _leaf(update) not in _CONV1D_LAYERS else None
