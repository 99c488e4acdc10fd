"""Which parameter of a model each part of an adapter changes, how that is laid out, and which ties this breaks."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fusionverify.adapters.architectures import Config
from fusionverify.adapters.checkpoints import Checkpoint, holds_weights, open_checkpoint
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import UsageError
from fusionverify.linear.matching import NameMatch, match_adapter
from fusionverify.linear.parameters import Parameters, tied_groups
from fusionverify.linear.presuming import InferredArchitecture, square_layout
from fusionverify.linear.updates import LoraAdapter, LoraUpdate, is_adapter, read_adapter


class Placement(NamedTuple):
    """What the unmerged model computes with. Each key is a name in `base`, or a parameter that it lacks.

    The weights in `by_input` have one row for each input. `whole` gives the adapter's tensor that replaces one.
    """

    base: Parameters
    adapter: LoraAdapter
    weights: dict[str, LoraUpdate]
    biases: dict[str, LoraUpdate]
    whole: dict[str, str]
    by_input: set[str]
    notes: list[str]

    def start(self, name: str) -> Array:
        """The value to which any update is added."""
        return self.adapter.tensors[self.whole[name]] if name in self.whole else self.base[name]

    def sides(self, name: str) -> tuple[Array, Array]:
        """In float64 and without the scale, the factors whose product is laid out as the weight is."""
        down, up = self.adapter.factors(self.weights[name]._replace(scale=1))
        return (down, up) if name in self.by_input else (up.T, down.T)


class WeightLayout(NamedTuple):
    """What a merged model holds besides the base's tensors, and its config. `parted` were tied, and now differ."""

    added: list[str]
    config: Config
    parted: tuple[str, str] | None


def open_model(path: Path) -> Checkpoint:
    if not path.exists():
        raise UsageError(f"{path}: no such file or folder")
    if not holds_weights(path):
        raise UsageError(f"{path}: --adapter needs a checkpoint: a folder, or a file such as .safetensors")
    if is_adapter(path) and not (path / "config.json").exists():
        raise UsageError(f"{path}: is an adapter, where a model is expected; name the adapter with --adapter")
    checkpoint = open_checkpoint(path)
    checkpoint.require_all_shards()
    return checkpoint


def _updates(
    base: Parameters, adapter: LoraAdapter, match: NameMatch, notes: list[str]
) -> dict[str, LoraUpdate]:
    weights = dict[str, LoraUpdate]()
    for update in adapter.updates:
        name = match.weights[update.module]
        if name not in base:
            raise UsageError(
                f"{base.path}: has no {name!r}, which the adapter updates: it is quantized, or a new layer whose "
                "random start the adapter does not hold"
            )
        layer = base.architecture.layer(name)
        # peft wraps nn.MultiheadAttention as a whole. A wrapper on its output layer alone is never called.
        if layer.is_bypassed and update.module.rpartition(".")[0] not in match.weights:
            notes.append(
                f"the update of {update.module} is left out, since the unmerged model does not use it"
            )
        elif layer.obstacle and adapter.tensors[update.up].any() and adapter.tensors[update.down].any():
            raise UsageError(f"{base.path}: the update of {update.module} cannot be merged: {layer.obstacle}")
        elif weights.setdefault(name, update) != update:
            raise UsageError(f"{base.path}: {weights[name].module} and {update.module} both update {name!r}")
    if not weights:
        raise UsageError(f"{adapter.tensors.path}: there is nothing to merge: {notes[0]}")
    return weights


def _by_input(base: Parameters, adapter: LoraAdapter, weights: Mapping[str, LoraUpdate]) -> set[str]:
    model, known = base.architecture, dict[str, bool]()
    for name, update in weights.items():
        down, up = adapter.tensors.shapes[update.down], adapter.tensors.shapes[update.up]
        usual, shape = (up[0], *down[1:]), base.shapes[name]
        given = update.is_embedding or (False if down[2:] else model.layer(name).by_input)
        options = [each for each in (False, True) if given in (None, each)]
        fitting = [each for each in options if shape == (usual[::-1] if each else usual)]
        if not fitting:
            raise UsageError(
                f"{base.path}: {name!r} has the shape {shape}, and its update maps "
                f"{math.prod(down[1:])} features to {up[0]}"
            )
        known |= {name: fitting[0]} if len(fitting) == 1 else {}
    matrices = [name for name in known if not weights[name].is_embedding and len(base.shapes[name]) == 2]
    others = {weights[name]: known[name] for name in matrices}
    for name in [name for name in weights if name not in known]:
        layout = square_layout(weights[name], adapter, others, model.config)
        if layout is None:
            why = f"; {model.why}" if isinstance(model, InferredArchitecture) else ""
            raise UsageError(
                f"{base.path}: cannot tell which way the square {name!r} is stored, since fan_in_fan_out in the "
                f"adapter's config speaks only for its last layer{why}"
            )
        known[name] = layout
    return {name for name, layout in known.items() if layout}


def _replacements(base: Parameters, adapter: LoraAdapter, match: NameMatch) -> dict[str, str]:
    """peft loads a whole tensor into the parameter, and so into all that share it, unless the layer is a copy."""
    whole = {match.whole[name]: key for name, key in adapter.whole.items()}
    for name, key in whole.items():
        expected, shape = (
            base.architecture.shapes.get(name) or base.shapes.get(name, ()),
            adapter.tensors.shapes[key],
        )
        if shape != expected:
            raise UsageError(
                f"{base.path}: {name!r} has the shape {expected}, and the adapter replaces it with {shape}; "
                "resize the base model first, so that its config agrees"
            )
    in_place = {match.whole[name] for name in adapter.whole if not adapter.is_copied(name)}
    for group in tied_groups(base.architecture):
        for source in (name for name in group if name in in_place):
            sharing = [
                n
                for n in group
                if n not in whole and (n not in base or np.array_equal(base[n], base[source]))
            ]
            whole |= dict.fromkeys(sharing, whole[source])
        if adapter.settings.ensure_weight_tying and any(name in whole.keys() - in_place for name in group):
            biases = (name.removesuffix("weight") + "bias" for name in group)
            if lost := next((name for name in biases if name in base and name not in whole), None):
                raise UsageError(
                    f"{base.path}: with ensure_weight_tying, peft drops {lost!r}, which is not modelled"
                )
    # peft saves an embedding that it updates, whether or not that has changed.
    return {
        n: key
        for n, key in whole.items()
        if n not in base or not np.array_equal(base[n], adapter.tensors[key])
    }


def _check_complete(plan: Placement) -> None:
    """A parameter that neither file holds was drawn at random when the adapter was trained."""
    model = plan.base.architecture
    missing = [name for name in plan.base.missing if name not in plan.whole]
    if not missing:
        return
    if not model.is_headless and any(name not in plan.base for name in plan.whole):
        raise UsageError(
            f"{plan.base.path}: the adapter's {model.name} needs {missing[0]!r}, which neither the model nor the "
            "adapter holds; it was trained with random values there, so merge it where they still exist"
        )
    plan.notes.append(f"a {model.name} also has {missing[0]}, which neither the model nor the adapter holds")


def _check_untied(plan: Placement, model: InferredArchitecture) -> None:
    for name in (*plan.weights, *plan.whole):
        is_embedding = name in plan.weights and plan.weights[name].is_embedding
        if name in plan.base and model.may_be_tied(name, plan.adapter, is_embedding):
            raise UsageError(
                f"{plan.base.path}: the adapter changes {name!r}, which may be tied to another weight; {model.why}"
            )


def place(model: Path, adapter_path: Path, hints: Sequence[str] = ()) -> Placement:
    """`hints` name classes that the adapter may have been trained on."""
    checkpoint, adapter, notes = open_model(model), read_adapter(adapter_path), list[str]()
    match = match_adapter(checkpoint, adapter, hints)
    changed = {*match.weights.values(), *match.whole.values()}
    changed |= {name.removesuffix("weight") + "bias" for name in match.weights.values()}
    changed |= {name for group in tied_groups(match.architecture) for name in group}
    base = Parameters(checkpoint, match.architecture, changed)
    weights = _updates(base, adapter, match, notes)
    biases = {name.removesuffix("weight") + "bias": update for name, update in weights.items() if update.bias}
    for name, update in biases.items():
        if base.shapes.get(name) != adapter.tensors.shapes[str(update.bias)]:
            raise UsageError(f"{base.path}: has no {name!r} that the bias of lora_B could be added to")
    whole = _replacements(base, adapter, match)
    if added := [name for name in whole if name not in base]:
        notes.append(f"the adapter adds what the base model lacks: {', '.join(added[:4])}")
    plan = Placement(base, adapter, weights, biases, whole, _by_input(base, adapter, weights), notes)
    _check_complete(plan)
    if isinstance(match.architecture, InferredArchitecture):
        _check_untied(plan, match.architecture)
    for name, other in match.architecture.aliases.items():
        if name in base and not _end_alike(plan, name, other):
            raise UsageError(
                f"{base.path}: {name!r} and {other!r} are one tensor, and the adapter changes them apart"
            )
    return plan


def _end_alike(plan: Placement, a: str, b: str) -> bool:
    """Whether two parameters are equal once the adapter is merged."""
    if (a in plan.weights) != (b in plan.weights) or a in plan.biases or b in plan.biases:
        return False
    if a in plan.weights:
        is_same = all(map(np.array_equal, plan.sides(a), plan.sides(b)))
        if not is_same or plan.weights[a].scale != plan.weights[b].scale:
            return False
    return np.array_equal(plan.start(a), plan.start(b), equal_nan=True)


def layout_of(plan: Placement) -> WeightLayout:
    """Untying unties everything, so each parameter that was shared is then stored."""
    base, model = plan.base, plan.base.architecture
    added, config = [name for name in plan.whole if name not in base], model.config
    if added and model.name:
        config = {**config, "architectures": [model.name]}
    changed = {*plan.weights, *plan.biases, *plan.whole}
    for group in tied_groups(model):
        first, *rest = [name for name in group if name in base or name in plan.whole] or group[:1]
        for other in rest:
            if changed.intersection(group) and not _end_alike(plan, first, other):
                untied = model.with_config(config).untied()
                return WeightLayout([*added, *base.shared], untied or config, (first, other))
    return WeightLayout(added, config, None)
