"""A checkpoint as the model that loads it sees it."""

from collections.abc import Container, Iterator, Mapping

import numpy as np

from fusionverify.adapters.architectures import Architecture, Conversion
from fusionverify.adapters.checkpoints import Checkpoint
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import UsageError


class Parameters(Mapping[str, Array]):
    """Tensors by the name of their parameter, read at each look-up. Each is in one of three tables.

    `stored` gives a tensor of the file, `converted` how it is made from several, and `shared` the parameter that
    it is tied to. A conversion is made only for `wanted` parameters, since it needs all its sources at once.
    The sources of the others, and the `spare` tensors that the model ignores, keep the names that the file gives.
    """

    def __init__(
        self, checkpoint: Checkpoint, architecture: Architecture, wanted: Container[str] = ()
    ) -> None:
        self.checkpoint, self.architecture, self.path = checkpoint, architecture, checkpoint.path
        try:
            self.reading = architecture.read(checkpoint.shapes)
        except UsageError as error:
            raise UsageError(f"{self.path}: {error}") from None
        made = [each for each in self.reading.conversions if any(name in wanted for name in each.targets)]
        self.converted = {name: each for each in made for name in each.targets}
        taken = {*self.reading.stored.values(), *(name for each in made for name in each.sources)}
        self.stored = self.reading.stored | {name: name for name in checkpoint if name not in taken}
        sources = {name for each in self.reading.conversions for name in each.sources}
        self.spare = {name for name in checkpoint if name not in taken and name not in sources}
        self.shared = self._shared()
        self.shapes = {name: checkpoint.shapes[key] for name, key in self.stored.items()}
        self.shapes |= {name: architecture.shapes[name] for name in self.converted}
        self.shapes |= {name: self.shapes[other] for name, other in self.shared.items()}

    def _shared(self) -> dict[str, str]:
        """As transformers fills a tie: from its source, or if that is absent from the first that is not."""
        shared = dict[str, str]()
        for group in tied_groups(self.architecture):
            present = [name for name in group if name in self.stored or name in self.converted]
            shared |= {name: present[0] for name in group if present and name not in present}
        return shared

    @property
    def missing(self) -> list[str]:
        """The parameters that the loader would draw at random."""
        made = {name for each in self.reading.conversions for name in each.targets}
        return [name for name in self.architecture.shapes if name not in self and name not in made]

    def sources_with(self, conversion: Conversion, targets: Mapping[str, Array]) -> dict[str, Array]:
        """The stored tensors that load as these values. Converting their positions shows where each one goes."""
        sources = {name: self.checkpoint[name] for name in conversion.sources}
        flat = np.concatenate([values.ravel() for values in sources.values()])
        ends = np.cumsum([values.size for values in sources.values()])[:-1]

        def shaped(values: Array) -> dict[str, Array]:
            parts = zip(sources, np.split(values, ends), strict=True)
            return {name: part.reshape(sources[name].shape) for name, part in parts}

        positions = conversion.apply(shaped(np.arange(flat.size)))
        for name, values in targets.items():
            flat[positions[name]] = values
        return shaped(flat)

    def __getitem__(self, name: str) -> Array:
        name = self.shared.get(name, name)
        if conversion := self.converted.get(name):
            return conversion.apply({key: self.checkpoint[key] for key in conversion.sources})[name]
        return self.checkpoint[self.stored[name]]

    def __contains__(self, name: object) -> bool:
        return name in self.shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)


def tied_groups(architecture: Architecture) -> list[list[str]]:
    """The parameters that share one tensor, the source of each tie first."""
    groups: list[list[str]] = []
    for target, source in (*architecture.ties.items(), *architecture.aliases.items()):
        touched = [group for group in groups if source in group or target in group]
        joined = [name for group in touched for name in group] + [source, target]
        groups = [group for group in groups if group not in touched] + [list(dict.fromkeys(joined))]
    return groups
