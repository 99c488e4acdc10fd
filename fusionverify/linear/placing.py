"""Which tensor of a base model each part of an adapter belongs to, and how that tensor is laid out."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fusionverify.adapters.checkpoints import Checkpoint, holds_weights, open_checkpoint
from fusionverify.ir.errors import UsageError
from fusionverify.linear.updates import LoraAdapter, LoraUpdate, is_adapter, read_adapter

# These models store the matrices of these layers as inputs × outputs.
_CONV1D_MODELS = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer")
_CONV1D_LAYERS = ("c_attn", "q_attn", "c_proj", "c_fc")
_TIED = ("embed_tokens", "wte", "word_embeddings", "shared", "embed_in", "lm_head")


class Placement(NamedTuple):
    """Each key is a name in the merged model. The weights in `by_input` have one row for each input."""

    base: Checkpoint
    adapter: LoraAdapter
    weights: dict[str, LoraUpdate]
    biases: dict[str, LoraUpdate]
    whole: dict[str, str]
    by_input: set[str]
    notes: list[str]


def open_model(path: Path) -> Checkpoint:
    if not path.exists():
        raise UsageError(f"{path}: no such file or folder")
    if not holds_weights(path):
        raise UsageError(f"{path}: --adapter needs a checkpoint: a folder, or a file such as .safetensors")
    if is_adapter(path) and not (path / "config.json").exists():
        raise UsageError(f"{path}: is an adapter, where a model is expected; name the adapter with --adapter")
    return open_checkpoint(path)


def _renaming(base: Checkpoint, wanted: list[str]) -> Callable[[str], str]:
    """A model with a head has its body under a prefix, such as `transformer.`, and one without has not."""
    if all(name in base for name in wanted):
        return str

    def moved(old: str, new: str) -> Callable[[str], str]:
        return lambda name: name if name in base or not name.startswith(old) else new + name[len(old) :]

    ours, theirs = ({name.partition(".")[0] + "." for name in names} for names in (wanted, base))
    options = [*(moved(old, "") for old in sorted(ours)), *(moved("", new) for new in sorted(theirs))]
    fitting = [rename for rename in options if all(rename(name) in base for name in wanted)]
    if len(fitting) > 1:
        listed = " and ".join(rename(next(n for n in wanted if n not in base)) for rename in fitting[:2])
        raise UsageError(f"{base.path}: the adapter fits more than one part of it, such as {listed}")
    if fitting:
        return fitting[0]
    missing = min(([name for name in wanted if each(name) not in base] for each in (str, *options)), key=len)
    why = "it is tied to the embedding" if missing[0].endswith("lm_head.weight") else "it is quantized"
    raise UsageError(
        f"{base.path}: has no {missing[0]!r}, which the adapter updates: this is another model, or {why}"
    )


def _layouts(base: Checkpoint, adapter: LoraAdapter, weights: dict[str, LoraUpdate]) -> set[str]:
    """peft goes by each layer's class, and its config keeps `fan_in_fan_out` only for the last layer."""
    flag, known = adapter.settings.fan_in_fan_out, dict[str, bool]()
    is_conv1d_model = base.config.get("model_type") in _CONV1D_MODELS
    for name, update in weights.items():
        down, up = adapter.tensors.shapes[update.down], adapter.tensors.shapes[update.up]
        usual, shape = (up[0], *down[1:]), base.shapes[name]
        allowed = [usual[::-1]] if update.is_embedding else [usual, usual[::-1]] if not down[2:] else [usual]
        if shape not in allowed:
            raise UsageError(
                f"{base.path}: {name!r} has the shape {shape}, and its update maps "
                f"{math.prod(down[1:])} features to {up[0]}"
            )
        if update.is_embedding or len(shape) > 2 or shape[0] != shape[1]:
            known[name] = update.is_embedding or shape != usual
        elif is_conv1d_model:
            known[name] = update.module.rpartition(".")[2] in _CONV1D_LAYERS
    plain = (name for name in known if not weights[name].is_embedding and len(base.shapes[name]) == 2)
    other, square = next((n for n in plain if known[n] != flag), None), sorted(weights.keys() - known.keys())
    if other and square:
        raise UsageError(
            f"{base.path}: cannot tell which way the square {square[0]!r} is stored, since the shape of "
            f"{other!r} contradicts fan_in_fan_out={str(flag).lower()} in the adapter's config"
        )
    return {name for name in weights if known.get(name, flag)}


def place(model: Path, adapter_path: Path) -> Placement:
    base, adapter = open_model(model), read_adapter(adapter_path)
    rename = _renaming(base, [f"{update.module}.weight" for update in adapter.updates])
    weights = {rename(f"{update.module}.weight"): update for update in adapter.updates}
    biases = {rename(f"{update.module}.bias"): update for update in adapter.updates if update.bias}
    whole, notes = dict[str, str](), []
    for name, key in adapter.whole.items():
        target = rename(name) if rename(name) in base or len(rename(name)) < len(name) else name
        if target in base and base.shapes[target] != adapter.tensors.shapes[key]:
            raise UsageError(
                f"{base.path}: {target!r} has the shape {base.shapes[target]}, and the adapter replaces it with "
                f"{adapter.tensors.shapes[key]}; resize the base model first, so that its config agrees"
            )
        whole[target] = key
    for name, update in biases.items():
        if base.shapes.get(name) != adapter.tensors.shapes[str(update.bias)]:
            raise UsageError(f"{base.path}: has no {name!r} that the bias of lora_B could be added to")
    if added := [name for name in whole if name not in base]:
        notes.append(f"the adapter adds what the base model lacks: {', '.join(added[:4])}")
    config = base.config
    tied = [name for name in (*weights, *whole) if name.removesuffix(".weight").rpartition(".")[2] in _TIED]
    if tied and config.get("tie_word_embeddings", config.get("model_type") in _CONV1D_MODELS):
        notes.append(
            f"the config ties the output layer to the embedding, so a loader may use the changed {tied[0]} "
            "for both, which the unmerged adapter may not do"
        )
    return Placement(base, adapter, weights, biases, whole, _layouts(base, adapter, weights), notes)
