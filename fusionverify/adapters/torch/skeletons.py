"""Models of transformers, built without weights, whose own loader then says what each stored tensor becomes.

Only classes of the installed library are built. Nothing that a config names is fetched or imported.
"""

import copy
import inspect
import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import constants as hub
from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.models.auto import modeling_auto
from transformers.pytorch_utils import Conv1D

from fusionverify.adapters.architectures import (
    TIE,
    Architecture,
    Config,
    Conversion,
    LoadPlan,
    ModelLayer,
    Shapes,
    flattened,
)
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Unsupported, UsageError, one_line
from fusionverify.ir.scratch import scratch_folder

# The classes for each `task_type` of peft, by model type.
_HEADS = {
    "SEQ_CLS": modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,
    "TOKEN_CLS": modeling_auto.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES,
    "QUESTION_ANS": modeling_auto.MODEL_FOR_QUESTION_ANSWERING_MAPPING_NAMES,
    "FEATURE_EXTRACTION": modeling_auto.MODEL_MAPPING_NAMES,
}
_GENERATORS = {
    "CAUSAL_LM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "SEQ_2_SEQ_LM": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
}
# Keys through which a config can name code, kernels or other files. None of them decides a name or a tie.
_NAMES_CODE = re.compile(
    r"_.*|auto_map|custom_pipelines|configuration_files|quantization_config|.*(implementation|kernels).*"
)
_CONVOLUTIONS = (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)
_PLAIN = (torch.nn.Linear, torch.nn.Embedding, torch.nn.MultiheadAttention, Conv1D, *_CONVOLUTIONS)


@contextmanager
def _offline_and_quiet() -> Iterator[None]:
    was_offline, verbosity = hub.HF_HUB_OFFLINE, transformers.logging.get_verbosity()
    hub.HF_HUB_OFFLINE = True
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        hub.HF_HUB_OFFLINE = was_offline
        transformers.logging.set_verbosity(verbosity)


def _data_only(value: Any) -> Any:
    if isinstance(value, list):
        return [_data_only(each) for each in value]
    if isinstance(value, Mapping):
        return {
            k: _data_only(v) for k, v in value.items() if k == "__float__" or not _NAMES_CODE.fullmatch(k)
        }
    return value


def _built(kind: Any, config: Config) -> Any:
    """The config goes through a file, since only that reader finds one tower's part of it."""
    with scratch_folder() as folder, _offline_and_quiet():
        Path(folder, "config.json").write_text(json.dumps(_data_only(config)))
        try:
            settings = kind.config_class.from_pretrained(folder, local_files_only=True)
            with torch.device("meta"):
                return kind._from_config(settings, attn_implementation="eager")
        except Exception as error:
            raise Unsupported(
                f"transformers cannot build {kind.__name__} from config.json: {one_line(error)}"
            ) from None


@cache
def _source(kind: Any, method: str | None = None) -> str:
    """Of the class or one method, with what it inherits within transformers."""
    ours = [each for each in kind.__mro__ if each.__module__.startswith("transformers.")]
    functions = (
        function
        for each in ours
        if each is not transformers.PreTrainedModel and each not in transformers.PreTrainedModel.__mro__
        for name, function in vars(each).items()
        if inspect.isfunction(function) and name != "__init__" and method in (None, name)
    )
    try:
        return "\n".join(map(inspect.getsource, functions))
    except OSError:
        return ""


def _is_only_read(parent: Any, name: str) -> bool:
    """Whether the parent uses the layer's weight, and nowhere the layer."""
    uses = re.findall(rf"self\.{re.escape(name)}\b(\.\w+)?", _source(parent.__class__))
    return ".weight" in uses and "" not in uses


def _obstacle(layer: Any) -> str | None:
    kind = next((each for each in _PLAIN if isinstance(layer, each)), None)
    if kind is None:
        return f"it is a {type(layer).__name__}"
    if getattr(layer, "groups", 1) != 1:
        return "it is a grouped convolution"
    if getattr(layer, "max_norm", None):
        return "it is an embedding with max_norm"
    # peft scales the update of an embedding by its `embed_scale`, and Falcon only spells the product out.
    is_linear = hasattr(layer, "embed_scale") or type(layer).__name__ == "FalconLinear"
    if type(layer).forward is not kind.forward and not is_linear:
        return f"it is a {type(layer).__name__}, whose own forward the unmerged update does not pass through"
    return None


class MetaDeviceModel(Architecture):
    def __init__(self, kind: Any, config: Config) -> None:
        self._model = model = _built(kind, config)
        self._state = model.state_dict(keep_vars=True)
        self._transforms = get_model_conversion_mapping(model)
        self.name, self.config = kind.__name__, config
        self.is_headless = self.name in modeling_auto.MODEL_MAPPING_NAMES.values()
        self.shapes = {name: tuple(tensor.shape) for name, tensor in self._state.items()}
        self.ties = dict(model.get_expanded_tied_weights_keys(all_submodels=True))
        self.aliases = self._aliases()
        self.settings = dict(flattened(model.config.to_dict()))
        # Some models of the T5 family also scale their output if the flag is set.
        if not any(f"config.{TIE}" in _source(kind, "forward") for kind in set(map(type, model.modules()))):
            self.settings = {key: value for key, value in self.settings.items() if not key.endswith(TIE)}

    def _aliases(self) -> dict[str, str]:
        """Parameters of one layer that has several names, or that are shared with no tie that says so."""
        first: dict[object, str] = {}
        aliases = {}
        for name, tensor in self._state.items():
            path, _, leaf = name.rpartition(".")
            is_tied = name in self.ties or name in self.ties.values()
            identity = (id(self._model.get_submodule(path)), leaf) if is_tied else id(tensor)
            if first.setdefault(identity, name) != name:
                aliases[name] = first[identity]
        return aliases

    def _renamed(self, name: str, transforms: Sequence[Any]) -> tuple[str, str | None]:
        """The parameter, and the pattern of the converter that leads there, if one does."""
        renamings = [each for each in transforms if isinstance(each, loading.WeightRenaming)]
        converters = [each for each in transforms if isinstance(each, loading.WeightConverter)]
        prefix = self._model.base_model_prefix
        found: tuple[str, str | None] = loading.rename_source_key(
            name, renamings, converters, prefix, self._state
        )
        if found[0] not in self._state and name in self._state:
            return name, None
        return found

    def read(self, stored: Shapes) -> LoadPlan:
        # Some renamings remember the names that they have seen.
        transforms = copy.deepcopy(self._transforms)
        plain, groups = dict[str, str](), dict[str, list[tuple[str, str]]]()
        for name in sorted(stored, key=loading.dot_natural_key):
            parameter, pattern = self._renamed(name, transforms)
            if parameter not in self._state:
                continue
            if pattern is not None:
                groups.setdefault(parameter, []).append((name, pattern))
            elif plain.setdefault(parameter, name) != name:
                raise UsageError(f"both {plain[parameter]!r} and {name!r} are loaded as {parameter}")
        conversions = []
        for parameter, group in groups.items():
            empty = {name: torch.empty(stored[name], device="meta") for name, _ in group}
            targets = self._converted(parameter, group, empty)
            conversions.append(
                Conversion(tuple(empty), tuple(targets), partial(self._moved, parameter, group))
            )
        return LoadPlan(plain, conversions)

    def _converted(
        self, first: str, group: Sequence[tuple[str, str]], tensors: Mapping[str, Any]
    ) -> dict[str, Any]:
        converters = [each for each in self._transforms if isinstance(each, loading.WeightConverter)]
        converter = copy.deepcopy([each for each in converters if group[0][1] in each.source_patterns][-1])
        for name, pattern in group:
            converter.add_tensor(first, name, pattern, tensors[name])
        try:
            results = converter.convert(first, model=self._model, config=self._model.config)
        except Exception as error:
            raise UsageError(
                f"transformers cannot load {group[0][0]!r} as {first}: {one_line(error)}"
            ) from None
        return {name: each[0] if isinstance(each, list) else each for name, each in results.items()}

    def _moved(
        self, first: str, group: Sequence[tuple[str, str]], arrays: Mapping[str, Array]
    ) -> dict[str, Array]:
        """Elements are only moved, so they travel as integers, whatever their type."""
        dtype, *others = {values.dtype for values in arrays.values()}
        if others:
            raise UsageError(f"the tensors that are loaded as {first} have different types")
        bits = {
            name: torch.from_numpy(np.array(values).view(f"i{dtype.itemsize}"))
            for name, values in arrays.items()
        }
        moved = self._converted(first, group, bits)
        return {name: tensor.contiguous().numpy().view(dtype) for name, tensor in moved.items()}

    def parameter(self, name: str) -> str | None:
        if name in self._state:
            return name
        parameter, pattern = self._renamed(name, self._transforms)
        return parameter if pattern is None and parameter in self._state else None

    def layer(self, weight: str) -> ModelLayer:
        if weight not in self._state:
            return ModelLayer(None)
        path = weight.rpartition(".")[0]
        above, _, name = path.rpartition(".")
        layer, parent = self._model.get_submodule(path), self._model.get_submodule(above)
        obstacle = _obstacle(layer)
        if obstacle is None and _is_only_read(parent, name):
            obstacle = f"{type(parent).__name__} reads its weight, and so passes the unmerged update by"
        by_input = isinstance(layer, Conv1D | torch.nn.Embedding)
        return ModelLayer(by_input, obstacle, is_bypassed=isinstance(parent, torch.nn.MultiheadAttention))

    def is_unused(self, parameter: str) -> bool:
        """An encoder and a decoder each have an embedding, and their model keeps a third only to tie them to."""
        owner, found, _ = f".{parameter}".rpartition(".shared.weight")
        if not found or parameter not in self.ties.values():
            return False
        source = _source(self._model.get_submodule(owner.lstrip(".")).__class__)
        return bool(source) and not re.search(r"self\.shared[(.]|get_input_embeddings\(\)\(", source)

    def with_config(self, config: Config) -> "MetaDeviceModel":
        return self if config == self.config else MetaDeviceModel(type(self._model), config)

    def stored_name(self, parameter: str) -> str:
        """As `save_pretrained` names it, which older loaders read too."""
        saved = list(loading.revert_weight_conversion(self._model, {parameter: self._state[parameter]}))
        return str(saved[0]) if self._renamed(saved[0], self._transforms) == (parameter, None) else parameter

    def untied(self) -> Config | None:
        other = self.with_config(_untied(self.config, self._model.config))
        is_alike = (other.shapes, other.settings) == (self.shapes, self.settings)
        return other.config if is_alike and not other.ties else None


def _untied(config: Config, settings: Any) -> Config:
    parts = {
        key: _untied(config[key], getattr(settings, key))
        for key in settings.sub_configs
        if isinstance(config.get(key), dict)
    }
    return {**config, **parts, **({TIE: False} if getattr(settings, TIE, False) else {})}


def _family(kind: Any) -> list[str]:
    return str(kind.__module__).split(".")[:3]


def skeletons(config: Config, classes: Sequence[str], task: str | None) -> Iterator[MetaDeviceModel]:
    """Each class that an adapter may have been trained on, the likeliest first. `classes` are those on record.

    Raises `Unsupported` if there is none.
    """
    kind = config["model_type"]
    if kind not in transformers.CONFIG_MAPPING:
        raise Unsupported(f"transformers {transformers.__version__} does not know the model type {kind!r}")
    own = config.get("architectures")
    names = [
        *classes,
        _HEADS.get(task or "", {}).get(kind),
        *(own if isinstance(own, list) else ()),
        _GENERATORS.get(task or "", {}).get(kind),
        modeling_auto.MODEL_MAPPING_NAMES.get(kind),
    ]
    towers = [
        value for key, value in flattened(config) if key.endswith("model_type") and isinstance(value, str)
    ]
    families = [
        _family(transformers.CONFIG_MAPPING[each]) for each in towers if each in transformers.CONFIG_MAPPING
    ]
    failure = Unsupported(f"transformers has no class for the model type {kind!r}")
    is_found = False
    for name in dict.fromkeys(each for each in names if isinstance(each, str) and each.isidentifier()):
        with _offline_and_quiet():
            found = getattr(transformers, name, None)
        is_model = isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)
        if not is_model or _family(found) not in families:
            continue
        try:
            skeleton = MetaDeviceModel(found, config)
        except Unsupported as error:
            failure = error
            continue
        is_found = True
        yield skeleton
    if not is_found:
        raise failure
