"""What a merge must know of a model beyond its tensors: its parameters' names, their ties and their layers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from fusionverify.ir.dtypes import Array

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]
Config: TypeAlias = Mapping[str, Any]
TIE = "tie_word_embeddings"


class ModelLayer(NamedTuple):
    """`by_input` is whether the weight has a row for each input, or None if only its shape can show that.

    `obstacle` says why adding an update to the weight is not what the unmerged layer computes.
    With `is_bypassed`, the model is known to read the weight and never to call the layer, or its update.
    """

    by_input: bool | None
    obstacle: str | None = None
    is_bypassed: bool = False


class Conversion(NamedTuple):
    """Stored tensors whose elements the loader rearranges into parameters, as when it splits or stacks them."""

    sources: tuple[str, ...]
    targets: tuple[str, ...]
    apply: Callable[[Mapping[str, Array]], dict[str, Array]]


class LoadPlan(NamedTuple):
    """How a checkpoint is loaded. `stored` gives the tensor of each parameter that is only renamed."""

    stored: dict[str, str]
    conversions: list[Conversion]


class Architecture(ABC):
    """A class of model with its config. `shapes` lists its parameters.

    `ties` gives the parameter that another one shares, unless a checkpoint holds different values for the two.
    `aliases` gives the same for those that no checkpoint can part. `settings` is the config with its defaults.
    """

    name: str | None
    config: Config
    settings: Config
    shapes: Shapes
    ties: Mapping[str, str]
    aliases: Mapping[str, str]
    is_headless = False

    @abstractmethod
    def read(self, stored: Shapes) -> LoadPlan: ...

    @abstractmethod
    def parameter(self, name: str) -> str | None:
        """The parameter that a tensor of this name is loaded into."""

    @abstractmethod
    def layer(self, weight: str) -> ModelLayer: ...

    @abstractmethod
    def with_config(self, config: Config) -> "Architecture": ...

    def is_unused(self, parameter: str) -> bool:
        """Whether it is known that no output depends on it."""
        return False

    def stored_name(self, parameter: str) -> str:
        return parameter

    def untied(self) -> Config | None:
        """The config without ties, if one exists that changes nothing else."""
        return None

    def doubt(self, missing: list[str], extra: list[str]) -> str | None:
        """Why a checkpoint that seems to lack these parameters, and to hold others, may load all the same."""
        return None


def flattened(config: Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def with_labels(config: Config, count: int) -> Config:
    """An adapter does not record what its labels are called, so they get the names that transformers gives."""
    labels = [f"LABEL_{number}" for number in range(count)]
    return {key: value for key, value in config.items() if key != "num_labels"} | {
        "id2label": {str(number): label for number, label in enumerate(labels)},
        "label2id": {label: number for number, label in enumerate(labels)},
    }
