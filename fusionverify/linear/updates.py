"""PEFT adapters, read as the low-rank updates and the whole tensors that they hold."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, ValidationError, convert

from fusionverify.adapters.checkpoints import Checkpoint, open_checkpoint
from fusionverify.ir import storage
from fusionverify.ir.dtypes import FLOATS, Array
from fusionverify.ir.errors import UsageError
from fusionverify.linear.facts import Chain

CONFIG = "adapter_config.json"
_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_FACTOR = re.compile(r"(?P<module>.+)\.lora_(?P<table>embedding_)?(?P<side>[AB])(?P<role>\.weight|\.bias|)")
_WRAPPERS = re.compile(r"\.(base_layer|modules_to_save(\.default)?)(?=\.)")
_KINDS = {"ADALORA": "AdaLoRA", "LOHA": "LoHa", "LOKR": "LoKr", "VERA": "VeRA", "P_TUNING": "P-tuning"}
_KINDS |= {"PROMPT_TUNING": "prompt tuning", "PREFIX_TUNING": "prefix tuning"}
_OPTIONS = {
    "use_dora": "DoRA",
    "use_qalora": "QA-LoRA",
    "use_bdlora": "block-diagonal LoRA",
    "alora_invocation_tokens": "activated LoRA",
    "arrow_config": "Arrow routing",
    "kasa_config": "KaSA",
    "monteclora_config": "MonteCLoRA",
    "megatron_config": "a Megatron layer",
    "layer_replication": "layer replication",
    "target_parameters": "LoRA on a bare parameter",
    "trainable_token_indices": "training single tokens",
}
# Options that choose the layers or steer the training. Any other that is set may change what the update is.
_IDLE = {"peft_version", "base_model_name_or_path", "revision", "inference_mode"}
_IDLE |= {"target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"}
_IDLE |= {"lora_dropout", "bias", "lora_bias", "megatron_core", "qalora_group_size", "runtime_config"}
_IDLE |= {"eva_config", "velora_config", "loftq_config", "corda_config", "astra_config", "lora_ga_config"}
_IDLE |= {"peft_type", "init_lora_weights", "merge_weights"}
_KEEP_THE_BASE = ("gaussian", "eva", "orthogonal", "mica")


class LoraSettings(Struct):
    r: int = 8
    lora_alpha: float = 8
    use_rslora: bool = False
    fan_in_fan_out: bool = False
    rank_pattern: dict[str, int] = {}
    alpha_pattern: dict[str, float] = {}
    modules_to_save: list[str] = []
    ensure_weight_tying: bool = False
    task_type: str | None = None
    auto_mapping: dict[str, Any] = {}


class LoraUpdate(NamedTuple):
    """`down`, `up` and `bias` name the adapter's tensors. A layer gains `scale * (x @ down.T @ up.T + bias)`."""

    module: str
    down: str
    up: str
    bias: str | None
    rank: int
    scale: float
    is_embedding: bool


class LoraAdapter(NamedTuple):
    """`whole` gives, for each tensor of the model that is replaced, its name in `tensors`."""

    tensors: Checkpoint
    settings: LoraSettings
    updates: list[LoraUpdate]
    whole: dict[str, str]

    @property
    def trained_class(self) -> str | None:
        """peft records it only for an adapter without a `task_type`."""
        name = self.settings.auto_mapping.get("base_model_class")
        return name if isinstance(name, str) else None

    def is_copied(self, name: str) -> bool:
        """Whether this whole tensor belongs to a copy of its layer, which shares no weight with another."""
        return any(f".{module}." in f".{name}" for module in self.settings.modules_to_save)

    def finite(self, name: str) -> Array:
        values = self.tensors[name]
        if values.dtype.name not in FLOATS:
            raise UsageError(f"{self.tensors.path}: {name!r} holds {values.dtype}, not floats")
        if not np.isfinite(values).all():
            raise UsageError(f"{self.tensors.path}: {name!r} holds NaN or an infinity")
        return values

    def factors(self, update: LoraUpdate) -> tuple[Array, Array]:
        """In float64, inputs × rank and rank × outputs, the second with the scale. A kernel is flattened."""
        down, up = (self.finite(name).astype(np.float64) for name in (update.down, update.up))
        return down.reshape(update.rank, -1).T, update.scale * up.reshape(-1, update.rank).T


def is_adapter(path: Path) -> bool:
    """A folder with an adapter's config, or a file of low-rank factors with or without one beside it."""
    if path.is_dir():
        return (path / CONFIG).is_file()
    if path.name in (CONFIG, *_FILES):
        return path.is_file()
    if path.suffix.lower() not in (".safetensors", ".npz", ".bin", ".pt", ".pth") or not path.is_file():
        return False
    may_be = path.suffix.lower() == ".safetensors" or path.with_name(CONFIG).is_file()
    return may_be and any(map(_FACTOR.fullmatch, open_checkpoint(path)))


def _settings(path: Path) -> LoraSettings:
    if not path.is_file():
        raise UsageError(f"{path}: no such file, and without it the adapter's scale is not known")
    try:
        given = convert(json.loads(storage.read_text(path)), dict[str, Any])
        _refuse_unmodelled(given, path)
        settings = convert({key: value for key, value in given.items() if value is not None}, LoraSettings)
        for pattern in (*settings.rank_pattern, *settings.alpha_pattern):
            re.compile(f"(?:{pattern})")
    except (json.JSONDecodeError, ValidationError, RecursionError) as error:
        raise UsageError(f"{path}: not valid: {error}") from None
    except re.error as error:
        raise UsageError(f"{path}: the pattern {pattern!r} is not a regular expression: {error}") from None
    if not all(map(math.isfinite, (settings.lora_alpha, *settings.alpha_pattern.values()))):
        raise UsageError(f"{path}: an alpha is not a finite number")
    return settings


def _refuse_unmodelled(given: Mapping[str, Any], path: Path) -> None:
    if not isinstance(kind := given.get("peft_type"), str):
        raise UsageError(f"{path}: has no peft_type, so it is not the config of a PEFT adapter")
    if kind.upper() != "LORA":
        raise UsageError(f"{path}: {_KINDS.get(kind, kind)} is not modelled (peft_type is {kind}); LoRA is")
    for option, value in given.items():
        if value and option not in _IDLE and option not in LoraSettings.__struct_fields__:
            what = f"{_OPTIONS[option]} ({option})" if option in _OPTIONS else f"the option {option}"
            raise UsageError(f"{path}: {what} is not modelled")
    if isinstance(start := given.get("init_lora_weights"), str) and start.lower() not in _KEEP_THE_BASE:
        raise UsageError(
            f"{path}: init_lora_weights={start} is not modelled, since it can change the base weights or the "
            "layer; have peft save the adapter as a plain LoRA"
        )


def _for_module(patterns: Mapping[str, float], module: str, otherwise: float) -> float:
    """The first pattern that matches the whole name, or all of it after some dot."""
    tails = [0, *(at + 1 for at, letter in enumerate(module) if letter == ".")]
    for pattern, value in patterns.items():
        if any(re.compile(f"(?:{pattern})").fullmatch(module, at) for at in tails):
            return value
    return patterns.get(module, otherwise)


def _update(path: str, parts: Mapping[str, str], tensors: Checkpoint, settings: LoraSettings) -> LoraUpdate:
    # The output layer inside a wrapped nn.MultiheadAttention has the rank and the alpha of the whole.
    module, target = _WRAPPERS.sub("", path), path.partition(".base_layer.")[0]
    if missing := next((side for side in "AB" if side not in parts), None):
        raise UsageError(f"{tensors.path}: {module} has no lora_{missing}")
    down, up = tensors.shapes[parts["A"]], tensors.shapes[parts["B"]]
    if min(len(down), len(up)) < 2 or 0 in down + up or down[0] != up[1] or math.prod(up[2:]) != 1:
        raise UsageError(
            f"{tensors.path}: the factors of {module} have the shapes {down} and {up}, which do not multiply"
        )
    if (rank := _for_module(settings.rank_pattern, target, settings.r)) != down[0]:
        raise UsageError(f"{tensors.path}: {module} has rank {down[0]}, and {CONFIG} gives it {rank}")
    alpha = _for_module(settings.alpha_pattern, target, settings.lora_alpha)
    scale = alpha / (math.sqrt(rank) if settings.use_rslora else rank)
    is_embedding = parts["A"].endswith("lora_embedding_A")
    return LoraUpdate(module, parts["A"], parts["B"], parts.get("B.bias"), down[0], scale, is_embedding)


def read_adapter(path: Path) -> LoraAdapter:
    if not path.exists():
        raise UsageError(f"{path}: no such file or folder")
    folder = path if path.is_dir() else path.parent
    settings = _settings(folder / CONFIG)
    if path.is_dir() or path.name == CONFIG:
        path = next((folder / name for name in _FILES if (folder / name).exists()), folder)
    tensors, parts, whole = open_checkpoint(path), dict[str, dict[str, str]](), dict[str, str]()
    for key in tensors:
        name = key.removeprefix("base_model.model.")
        if (match := _FACTOR.fullmatch(name)) and not name.endswith("A.bias"):
            role = match["side"] + match["role"].removesuffix(".weight")
            parts.setdefault(match["module"], {})[role] = key
        elif ".lora_" in name or "trainable_tokens" in name:
            what = "DoRA's " if "lora_magnitude" in name else ""
            raise UsageError(f"{tensors.path}: {what}{key!r} is not modelled")
        elif ".original_module." not in name:
            whole[_WRAPPERS.sub("", name)] = key
    if not parts:
        raise UsageError(f"{tensors.path}: holds no lora_A and lora_B, so it is not a LoRA adapter")
    order = sorted(parts, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(9), name))
    return LoraAdapter(tensors, settings, [_update(m, parts[m], tensors, settings) for m in order], whole)


def adapter_chains(path: Path) -> tuple[Iterator[Chain], list[str]]:
    """A chain for each update, read only when it is asked for, and notes."""
    adapter = read_adapter(path)
    notes = ["each rank bound is that of an update, not of the weight that it is added to"]
    if adapter.whole:
        listed = ", ".join(list(adapter.whole)[:3]) + ", …" * (len(adapter.whole) > 3)
        notes.append(f"the adapter also holds whole tensors, which have no rank bound: {listed}")
    chains = (Chain("update", each.module, each.module, adapter.factors(each)) for each in adapter.updates)
    return chains, notes
