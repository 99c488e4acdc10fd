"""Merging an adapter into a checkpoint: `W + s·A·B`, summed in float64 and rounded once."""

import hashlib
import json
import math
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct

from fusionverify.adapters.architectures import TIE, Config
from fusionverify.adapters.checkpoints import Checkpoint
from fusionverify.adapters.shards import write_index, write_shard
from fusionverify.ir.destinations import check_destination, naming_errors
from fusionverify.ir.dtypes import FLOATS, Array
from fusionverify.ir.errors import UsageError
from fusionverify.ir.scratch import UNFINISHED, scratch_folder
from fusionverify.judge.verdict import Verdict
from fusionverify.linear.checks.merges import MOST_LOST, check_merge
from fusionverify.linear.model_files import model_files
from fusionverify.linear.placing import Placement, WeightLayout, layout_of, place
from fusionverify.linear.repeats import ADAPTERS, UPDATES, history_with

_BLOCK = 2**21
_OTHER_FORMATS = (
    ".bin",
    ".pt",
    ".pth",
    ".ckpt",
    ".npz",
    ".h5",
    ".msgpack",
    ".ot",
    ".onnx",
    ".onnx_data",
    ".gguf",
    ".tflite",
    ".json",
    ".py",
)


class MergedWeight(Struct):
    """`rounding_error` is the Frobenius norm of what the stored change differs by from the update.

    `rounded_away` is that as a share of `update_norm`. Of the `updated` elements, `unchanged` kept their value.
    """

    name: str
    dtype: str
    update_rank_upper_bound: int
    scale: float
    update_norm: float
    rounding_error: float
    rounded_away: float
    updated: int
    unchanged: int
    digest: str


class Merge(Struct):
    verdict: Verdict
    weights: list[MergedWeight]
    replaced: list[str]

    @property
    def rounded_away(self) -> float:
        whole = math.hypot(*(each.update_norm for each in self.weights))
        return math.hypot(*(each.rounding_error for each in self.weights)) / whole if whole else 0.0

    @property
    def unchanged(self) -> float:
        return sum(each.unchanged for each in self.weights) / max(1, sum(w.updated for w in self.weights))


def _rounded(name: str, values: Array, like: Array) -> Array:
    with np.errstate(over="ignore"):
        result = values.astype(like.dtype)
    if not np.isfinite(result).all():
        raise UsageError(f"{name} would overflow {like.dtype.name}, so nothing was written")
    return result


def _floats(plan: Placement, name: str, values: Array) -> Array:
    if values.dtype.name not in FLOATS:
        raise UsageError(f"{plan.base.path}: {name!r} holds {values.dtype}; a quantized weight is not merged")
    return values


class _Merger:
    """`names` gives the parameter of each tensor that is written, but for the sources of conversions."""

    def __init__(self, plan: Placement, layout: WeightLayout) -> None:
        self._plan, self.records, self._history = plan, dict[str, MergedWeight](), history_with(plan)
        self.added = {plan.base.architecture.stored_name(name): name for name in layout.added}
        self.names = {key: name for name, key in plan.base.stored.items()} | self.added
        self._conversions = {key: each for each in plan.base.converted.values() for key in each.sources}
        self._sources = dict[str, Array]()

    def stored(self, key: str) -> Array:
        if key in self.names:
            return self._parameter(self.names[key])
        if key not in self._sources:
            conversion = self._conversions[key]
            targets = {name: self._parameter(name) for name in conversion.targets}
            self._sources = self._plan.base.sources_with(conversion, targets)
        return self._sources[key]

    def _parameter(self, name: str) -> Array:
        plan = self._plan
        values = plan.start(name)
        if name in plan.whole and values.dtype.name in FLOATS:
            plan.adapter.finite(plan.whole[name])
        if name in plan.whole and name in plan.base and (old := plan.base[name]).dtype != values.dtype:
            values = _rounded(name, values, _floats(plan, name, old))
        if name not in plan.weights and name not in plan.biases:
            return values
        if not np.isfinite(_floats(plan, name, values)).all():
            raise UsageError(f"{plan.base.path}: {name!r} holds NaN or an infinity")
        if update := plan.biases.get(name):
            added = update.scale * plan.adapter.finite(str(update.bias)).astype(np.float64)
            return _rounded(name, values.astype(np.float64) + added, values)
        return self._weight(name, values)

    def _weight(self, name: str, values: Array) -> Array:
        update = self._plan.weights[name]
        left, right = self._plan.sides(name)
        old = values.reshape(len(values), -1)
        new, step = np.empty(old.shape, old.dtype), max(1, _BLOCK // old.shape[1])
        size, error, updated, unchanged = 0.0, 0.0, 0, 0
        for start in range(0, len(old), step):
            rows = slice(start, start + step)
            before, change = old[rows].astype(np.float64), update.scale * (left[rows] @ right)
            new[rows] = _rounded(name, before + change, old)
            kept = new[rows].astype(np.float64) - before
            size = math.hypot(size, np.linalg.norm(change))
            error = math.hypot(error, np.linalg.norm(kept - change))
            updated += int(np.count_nonzero(change))
            unchanged += int(np.count_nonzero((kept == 0) & (change != 0)))
        self.records[name] = MergedWeight(
            name,
            old.dtype.name,
            min(update.rank, *old.shape),
            update.scale,
            size,
            error,
            error / size if size else 0.0,
            updated,
            unchanged,
            hashlib.sha256(new.view(np.uint8).data).hexdigest(),
        )
        return new.reshape(values.shape)

    def write(self, path: Path, keys: Sequence[str]) -> int:
        def metadata() -> dict[str, str]:
            fields = ("update_rank_upper_bound", "scale", "rounding_error", "digest")
            records = {key: self.records.get(self.names.get(key, "")) for key in keys}
            own = {key: {f: getattr(each, f) for f in fields} for key, each in records.items() if each}
            ours = {UPDATES: json.dumps(own), ADAPTERS: self._history}
            return {"format": "pt", **self._plan.base.checkpoint.metadata, **ours}

        return write_shard(path, ((key, self.stored(key)) for key in keys), metadata)


def _write_shards(base: Checkpoint, merger: _Merger, folder: Path) -> None:
    files, shards = sorted(set(base.files.values())), dict[str, list[str]]()
    is_kept = all(file.suffix == ".safetensors" and file.parent == base.path.parent for file in files)
    for number, file in enumerate(files, 1):
        usual = f"model-{number:05}-of-{len(files):05}.safetensors" if files[1:] else "model.safetensors"
        shards[file.name if is_kept else usual] = [name for name in base if base.files[name] == file]
    shards[max(shards)] += merger.added
    size = sum(merger.write(folder / shard, names) for shard, names in shards.items())
    if len(shards) > 1 or (is_kept and base.path not in files):
        write_index(folder, {name: shard for shard, names in shards.items() for name in names}, size)


def _write_the_rest(base: Checkpoint, config: Config, folder: Path, is_whole: bool) -> list[str]:
    """Only the config goes with weights that were named as a file. Returns a note on what was left behind."""
    source = base.path.parent
    files = [file for file in model_files(source) if is_whole or file == Path("config.json")]
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / file, folder / file)
    if config != base.config:
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    used = {base.path.name, *(file.name for file in base.files.values()), *(file.parts[0] for file in files)}
    left = sorted(entry.name for entry in source.iterdir() if entry.name not in used)
    left = [name for name in left if not name.startswith(UNFINISHED)]
    if not left or not is_whole:
        return []
    return [f"not copied, as no part of the merged model: {', '.join(left[:8])}{', …' * (len(left) > 8)}"]


def _check_out(out: Path, reads: Sequence[Path], is_file: bool) -> None:
    check_destination(out, reads)
    is_loaded_first = out.name in ("model.safetensors", "adapter_model.safetensors")
    if is_loaded_first and any(out.resolve().parent == each.resolve() for each in reads):
        raise UsageError(f"{out}: would be loaded in place of the input in that folder; choose another name")
    if not is_file and not out.is_dir() and out.name.lower().endswith(_OTHER_FORMATS):
        raise UsageError(f"{out}: a merged model is written as a .safetensors file or a folder")
    if out.exists() and not is_file and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out}: exists and is not an empty folder; choose another name")


def _config_notes(plan: Placement, layout: WeightLayout, out: Path, is_file: bool) -> list[str]:
    old, notes = plan.base.checkpoint.config, []
    if layout.parted:
        parted = "the adapter unties {} and {}".format(*layout.parted)
        if is_file:
            raise UsageError(f"{out}: {parted}, which a file without its config cannot say; write a folder")
        notes.append(f"{parted}, so both are stored")
        if layout.config.get(TIE) is not False:
            notes.append(
                f"{TIE} means more in this model and is kept; transformers 5 ties no weights that differ"
            )
    if changed := [
        key for key in layout.config if json.dumps(layout.config[key]) != json.dumps(old.get(key))
    ]:
        notes.append(f"config.json {'needs' if is_file else 'has'} new values for {', '.join(changed)}")
    return notes


def merge_adapter(model: Path, adapter: Path, out: Path) -> Merge:
    """`out` is a .safetensors file or a new folder. It appears only once its bytes have passed the check."""
    plan, is_file = place(model, adapter), out.suffix.lower() == ".safetensors" and not out.is_dir()
    base, layout, real = plan.base.checkpoint, layout_of(plan), out.resolve()
    with naming_errors(out):
        _check_out(out, [model, adapter, *base.files.values(), *plan.adapter.tensors.files.values()], is_file)
        notes, merger = _config_notes(plan, layout, out, is_file), _Merger(plan, layout)
        real.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(real.parent) as scratch:
            draft = scratch / ("model.safetensors" if is_file else "model")
            if is_file:
                merger.write(draft, [*base, *merger.added])
            else:
                draft.mkdir()
                _write_shards(base, merger, draft)
                notes += _write_the_rest(base, layout.config, draft, is_whole=model.is_dir())
            weights = [merger.records[name] for name in plan.weights if name in merger.records]
            merge = Merge(check_merge(plan, draft, rounded_once=True), weights, sorted(plan.whole))
            if merge.rounded_away > MOST_LOST:
                raise UsageError(
                    f"{base.path}: {weights[0].dtype} rounds away {merge.rounded_away:.0%} of the update, so nothing "
                    "was written; merge into a wider copy of the model, or leave the adapter apart"
                )
            if merge.verdict.passed:
                draft.replace(real)
    merge.verdict = merge.verdict.noting(*notes if merge.verdict.passed else ["nothing was written"])
    return merge
