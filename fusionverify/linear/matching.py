"""Which class of model an adapter was trained on, and what that model calls the tensors that the adapter names."""

from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from typing import NamedTuple

from fusionverify.adapters.architectures import Architecture, Config, with_labels
from fusionverify.adapters.checkpoints import Checkpoint
from fusionverify.ir.errors import Unsupported, UsageError, one_line
from fusionverify.linear.parameters import Parameters
from fusionverify.linear.presuming import RENUMBERED, InferredArchitecture
from fusionverify.linear.updates import LoraAdapter

_INSTALL = "transformers can tell: install fusionverify with its extra, as in pip install '.[lora]'"


class NameMatch(NamedTuple):
    """`weights` gives the parameter of each updated module, and `whole` that of each tensor that is replaced."""

    architecture: Architecture
    weights: dict[str, str]
    whole: dict[str, str]


def _candidates(config: Config, adapter: LoraAdapter, hints: Sequence[str]) -> Iterator[Architecture]:
    if not isinstance(config.get("model_type"), str):
        raise Unsupported("no config.json beside the weights gives a model_type")
    if not (find_spec("torch") and find_spec("transformers")):
        raise Unsupported(_INSTALL)
    try:
        from fusionverify.adapters.torch.skeletons import skeletons
    except Exception as error:
        raise Unsupported(f"another version of {_INSTALL} ({one_line(error)})") from None
    classes = [*filter(None, [adapter.trained_class]), *hints]
    yield from skeletons(config, classes, adapter.settings.task_type)


def _matched(
    base: Checkpoint, adapter: LoraAdapter, model: Architecture, move: Callable[[str], str] = str
) -> NameMatch:
    """Names that the model lacks are left out."""
    # An adapter from before the model joined or split its layers names the tensors that are stored.
    sources = {name for each in model.read(base.shapes).conversions for name in each.sources}

    def find(name: str) -> str | None:
        found = model.parameter(name) or model.parameter(move(name))
        return found or (name if name in sources else None)

    modules = (update.module for update in adapter.updates)
    weights = {
        name: found for name in modules if (found := find(f"{name}.weight") or find(f"{name}.in_proj_weight"))
    }
    return NameMatch(model, weights, {name: found for name in adapter.whole if (found := find(name))})


def _moved(base: Checkpoint, adapter: LoraAdapter, model: Architecture) -> NameMatch:
    """For an adapter that was trained on a part of the model, or on something that holds the model."""
    plain = _matched(base, adapter, model)
    if len(plain.weights) == len(adapter.updates):
        return plain
    ours = sorted({update.module.partition(".")[0] + "." for update in adapter.updates})
    theirs = sorted({name.partition(".")[0] + "." for name in model.shapes})

    def moving(old: str, new: str) -> Callable[[str], str]:
        return lambda name: new + name.removeprefix(old)

    moves = [*(moving(old, "") for old in ours), *(moving("", new) for new in theirs)]
    options = [plain, *(_matched(base, adapter, model, move) for move in moves)]
    fitting = {
        tuple(each.weights.values()): each for each in options if len(each.weights) == len(adapter.updates)
    }
    if len(fitting) > 1:
        listed = " and ".join(next(pair for pair in zip(*fitting, strict=True) if pair[0] != pair[1])[:2])
        raise UsageError(f"{base.path}: the adapter fits more than one part of it, such as {listed}")
    return max(options, key=lambda each: len(each.weights))


def _unmatched(adapter: LoraAdapter, match: NameMatch) -> list[str]:
    weights = [f"{each.module}.weight" for each in adapter.updates if each.module not in match.weights]
    return weights + [name for name in adapter.whole if name not in match.whole]


def _misfit(base: Checkpoint, adapter: LoraAdapter, match: NameMatch) -> tuple[int, int, int]:
    """The names that the model lacks, those that it spells otherwise, and the parameters that nothing gives."""
    renamed = [name for name, found in (match.weights | match.whole).items() if not found.startswith(name)]
    missing = set(Parameters(base, match.architecture).missing) - set(match.whole.values())
    return (
        len(_unmatched(adapter, match)),
        len(renamed),
        0 if match.architecture.is_headless else len(missing),
    )


def _relabelled(adapter: LoraAdapter, match: NameMatch) -> NameMatch:
    """A new head shows its number of labels only in its shape."""
    model = match.architecture
    wanted = {match.whole[name]: adapter.tensors.shapes[key] for name, key in adapter.whole.items()}
    odd = [
        name for name, shape in wanted.items() if shape and model.shapes.get(name, shape) not in (shape, ())
    ]
    if not odd:
        return match
    labels = len(model.config.get("id2label") or ()) or model.config.get("num_labels", 2)
    labels += wanted[odd[0]][0] - model.shapes[odd[0]][0]
    if labels < 1:
        return match
    other = model.with_config(with_labels(model.config, labels))
    return match._replace(architecture=other) if all(other.shapes[n] == wanted[n] for n in odd) else match


def _presumed(base: Checkpoint, adapter: LoraAdapter, config: Config, why: str) -> NameMatch:
    if (kind := config.get("model_type")) in RENUMBERED:
        raise UsageError(
            f"{base.path}: the layers of a {kind} model are stored under each other's names; {why}"
        )
    model = InferredArchitecture(base, config, why)
    match = _moved(base, adapter, model)
    added = {
        name: adapter.tensors.shapes[key] for name, key in adapter.whole.items() if name not in match.whole
    }
    for name in _unmatched(adapter, match):
        if name not in added or not model.may_add(name):
            raise UsageError(
                f"{base.path}: has no {name!r}, which the adapter changes: this is another model or a quantized one, "
                f"or the tensor is tied, new or stored under another name; {why}"
            )
    if added and "model_type" in config:
        config = with_labels(config, next(iter(added.values()))[0])
    return NameMatch(
        InferredArchitecture(base, config, why, added),
        match.weights,
        match.whole | {name: name for name in added},
    )


def match_adapter(base: Checkpoint, adapter: LoraAdapter, hints: Sequence[str] = ()) -> NameMatch:
    """`hints` name classes to try early."""
    config, tried = base.config, list[tuple[tuple[int, int, int], NameMatch]]()
    try:
        for model in _candidates(config, adapter, hints):
            match = _matched(base, adapter, model)
            tried.append((_misfit(base, adapter, match), match))
            if not any(tried[-1][0]):
                break
    except Unsupported as why:
        return _presumed(base, adapter, config, str(why))
    misfit, match = min(tried, key=lambda each: each[0])
    # Code that comes with a model may differ from the library's class of the same type.
    if config.get("auto_map") and (misfit[0] or misfit[2]):
        return _presumed(base, adapter, config, "only the model's own code can tell, and that is never run")
    if misfit[0]:
        match = _moved(base, adapter, match.architecture)
    if unmatched := _unmatched(adapter, match):
        raise UsageError(
            f"{base.path}: as a {match.architecture.name} it has no {unmatched[0]!r}, which the adapter changes: "
            "this is another model"
        )
    return _relabelled(adapter, match)
