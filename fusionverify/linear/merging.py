"""Merging an adapter into a checkpoint: `W + s·A·B`, summed in float64 and rounded once."""

import hashlib
import json
import math
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct

from fusionverify.adapters.shards import write_index, write_shard
from fusionverify.ir.dtypes import FLOATS, Array
from fusionverify.ir.errors import Declined, UsageError
from fusionverify.ir.files import UNFINISHED, naming_errors
from fusionverify.judge.verdict import Verdict
from fusionverify.linear.checks.merges import check_merge
from fusionverify.linear.placing import Placement, place

RECORD = "fusionverify.updates"
_BLOCK = 2**21
# Weights in any other format would still be those of the base model.
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".npz", ".h5", ".msgpack", ".ot", ".onnx", ".onnx_data")
_STALE = (*_WEIGHTS, ".gguf", ".ckpt", ".tflite", ".index.json", "adapter_config.json")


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
        raise Declined(f"{name} would overflow {like.dtype.name}")
    return result


class _Merger:
    def __init__(self, plan: Placement) -> None:
        self._plan, self.records = plan, dict[str, MergedWeight]()

    def tensor(self, name: str) -> Array:
        plan = self._plan
        if name not in plan.base:
            return plan.adapter.tensors[plan.whole[name]]
        values = plan.base[name]
        if name in plan.whole:
            new = plan.adapter.tensors[plan.whole[name]]
            values = new if new.dtype == values.dtype else _rounded(name, new, values)
        if name not in plan.weights and name not in plan.biases:
            return values
        if values.dtype.name not in FLOATS:
            raise UsageError(
                f"{plan.base.path}: {name!r} holds {values.dtype}; a quantized weight is not merged"
            )
        if not np.isfinite(values).all():
            raise UsageError(f"{plan.base.path}: {name!r} holds NaN or an infinity")
        if update := plan.biases.get(name):
            added = update.scale * plan.adapter.finite(str(update.bias)).astype(np.float64)
            return _rounded(name, values.astype(np.float64) + added, values)
        return self._weight(name, values)

    def _weight(self, name: str, values: Array) -> Array:
        update = self._plan.weights[name]
        down, up = self._plan.adapter.factors(update)
        left, right = (down, up) if name in self._plan.by_input else (up.T, down.T)
        old = values.reshape(len(values), -1)
        new, step = np.empty(old.shape, old.dtype), max(1, _BLOCK // old.shape[1])
        size, error, updated, unchanged = 0.0, 0.0, 0, 0
        for start in range(0, len(old), step):
            rows = slice(start, start + step)
            before, change = old[rows].astype(np.float64), left[rows] @ right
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

    def write(self, path: Path, names: Sequence[str]) -> int:
        def metadata() -> dict[str, str]:
            fields = ("update_rank_upper_bound", "scale", "rounding_error", "digest")
            own = {n: {f: getattr(self.records[n], f) for f in fields} for n in names if n in self.records}
            return {"format": "pt", **self._plan.base.metadata, RECORD: json.dumps(own)}

        return write_shard(path, ((name, self.tensor(name)) for name in names), metadata)


def _write_folder(plan: Placement, merger: _Merger, folder: Path, with_rest: bool) -> None:
    base, shards = plan.base, dict[str, list[str]]()
    files = sorted(set(base.files.values()))
    is_kept = all(file.suffix == ".safetensors" and file.parent == base.path.parent for file in files)
    for number, file in enumerate(files, 1):
        usual = f"model-{number:05}-of-{len(files):05}.safetensors" if files[1:] else "model.safetensors"
        shards[file.name if is_kept else usual] = [name for name in base if base.files[name] == file]
    shards[max(shards)] += [name for name in plan.whole if name not in base]
    folder.mkdir()
    size = sum(merger.write(folder / shard, names) for shard, names in shards.items())
    if len(shards) > 1 or (is_kept and base.path not in files):
        write_index(folder, {name: shard for shard, names in shards.items() for name in names}, size)
    for file in base.path.parent.iterdir():
        is_wanted = with_rest or file.name == "config.json"
        if is_wanted and file.is_file() and not file.name.lower().endswith(_STALE):
            shutil.copyfile(file, folder / file.name)


def _check_destination(plan: Placement, out: Path, is_file: bool) -> None:
    inputs = {*plan.base.files.values(), *plan.adapter.tensors.files.values()}
    if out.exists() and any(out.samefile(each) for file in inputs for each in (file, file.parent)):
        raise UsageError(f"{out}: is an input too, which would be lost; choose another name")
    if not is_file and not out.is_dir() and out.name.lower().endswith((*_STALE, ".json", ".py")):
        raise UsageError(f"{out}: a merged model is written as a .safetensors file or a folder")
    if out.exists() and not is_file and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out}: exists and is not an empty folder; choose another name")


def merge_adapter(model: Path, adapter: Path, out: Path) -> Merge:
    """`out` is a .safetensors file or a new folder. It appears only once its bytes have passed the check."""
    plan, is_file = place(model, adapter), out.suffix.lower() == ".safetensors" and not out.is_dir()
    merger, real = _Merger(plan), out.resolve()
    with naming_errors(out):
        _check_destination(plan, out, is_file)
        real.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=UNFINISHED, dir=real.parent) as scratch:
            draft = Path(scratch) / ("model.safetensors" if is_file else "model")
            try:
                if is_file:
                    merger.write(draft, list(dict.fromkeys((*plan.base, *plan.whole))))
                else:
                    _write_folder(plan, merger, draft, with_rest=model.is_dir())
            except Declined as refusal:
                return Merge(Verdict("declined", "refused", f"{refusal}; nothing was written"), [], [])
            verdict = check_merge(plan, draft, rounded_once=True)
            if verdict.passed:
                draft.replace(real)
    verdict = verdict if verdict.passed else verdict.noting("nothing was written")
    return Merge(verdict, [merger.records[name] for name in plan.weights], sorted(plan.whole))
