"""Checkpoints, read one tensor at a time: a file, an index of shards, or the folder that holds them."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, ValidationError, convert

from fusionverify.adapters.arrays import METADATA, SAFETENSORS_TYPES, read_arrays
from fusionverify.ir import storage
from fusionverify.ir.dtypes import Array, numpy_type
from fusionverify.ir.errors import UsageError, one_line

STATE_DICTS = (".pt", ".pth", ".bin", ".ckpt")
SUFFIXES = (".safetensors", ".npz", *STATE_DICTS)
_INDEX = ".index.json"
_SHARD = re.compile(r"(?P<stem>.*?)(?P<number>\d{1,6})(?P<rest>-of-(?P<count>\d{1,6})\D*)")
_USUAL = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "adapter_model.safetensors",
    "adapter_model.bin",
)


class _ShardIndex(Struct):
    weight_map: dict[str, str]


class _Unread(NamedTuple):
    file: Path
    shape: tuple[int, ...]
    read: Callable[[], Array]


class Checkpoint(Mapping[str, Array]):
    """Each look-up reads that tensor again, and nothing is kept.

    `path` is the file or the index that was opened, `config` the config.json beside it, and `metadata` the
    text that the files hold beside their tensors.
    """

    def __init__(self, path: Path, tensors: Mapping[str, _Unread], metadata: dict[str, str]) -> None:
        self.path, self.metadata, self._tensors = path, metadata, tensors
        self.shapes = {name: tensor.shape for name, tensor in tensors.items()}
        self.files = {name: tensor.file for name, tensor in tensors.items()}

    @property
    def config(self) -> dict[str, Any]:
        beside = self.path.with_name("config.json")
        return _read_json(beside, dict[str, Any]) if beside.exists() else {}

    @property
    def unread_shards(self) -> str | None:
        """If this is one file of several, a sentence that says so, and which of the others are missing."""
        shard = _SHARD.fullmatch(self.path.name)
        if not shard or int(shard["count"]) < 2:
            return None
        return f"{self.path.name} is one shard of {int(shard['count'])}, and {_other_shards(self.path)}"

    def require_all_shards(self) -> None:
        if self.unread_shards:
            raise UsageError(f"{self.path}: is not the whole model: {self.unread_shards}")

    def __getitem__(self, name: str) -> Array:
        return self._tensors[name].read()

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None


def _read_json(path: Path, kind: Any) -> Any:
    """Python's parser, since `transformers` writes Infinity and NaN into configs."""
    try:
        return convert(json.loads(storage.read_text(path)), kind)
    except (json.JSONDecodeError, ValidationError, RecursionError) as error:
        raise UsageError(f"{path}: not valid: {error}") from None


def _missing_shards(path: Path) -> list[str]:
    if not (shard := _SHARD.fullmatch(path.name)):
        return []
    first = 0 if path.with_name(_shard_name(shard, 0)).exists() else 1
    names = (_shard_name(shard, number) for number in range(first, first + int(shard["count"])))
    return [name for name in names if not path.with_name(name).exists()]


def _shard_name(shard: re.Match[str], number: int) -> str:
    return shard["stem"] + str(number).zfill(len(shard["number"])) + shard["rest"]


def _other_shards(path: Path) -> str:
    missing = _missing_shards(path)
    if not missing:
        return "the others are read only through their folder and its index"
    if len(missing) == 1:
        return f"the shard {missing[0]} is missing"
    return f"the shard {missing[0]} and {len(missing) - 1} more are missing"


def holds_weights(path: Path) -> bool:
    """Whether this names something for `open_checkpoint`."""
    return path.is_dir() or path.name.lower().endswith((*SUFFIXES, _INDEX))


def open_checkpoint(path: Path) -> Checkpoint:
    """Links are not resolved, since a download cache keeps the names only on the links."""
    path = _main_file(path) if path.is_dir() else path
    if not path.name.lower().endswith(_INDEX):
        return Checkpoint(path, *_open_file(path))
    where: dict[str, str] = _read_json(path, _ShardIndex).weight_map
    tensors, metadata = dict[str, _Unread](), dict[str, str]()
    for shard in dict.fromkeys(where.values()):
        if Path(shard).is_absolute() or ".." in Path(shard).parts:
            raise UsageError(f"{path}: the shard {shard!r} lies outside its folder")
        if not (path.parent / shard).exists():
            raise UsageError(f"{path}: the shard {shard} is missing")
        found, text = _open_file(path.parent / shard)
        tensors |= {name: tensor for name, tensor in found.items() if where.get(name, shard) == shard}
        metadata |= text
    if missing := next((name for name in where if name not in tensors), None):
        raise UsageError(f"{path}: lists {missing!r}, which {where[missing]} does not hold")
    return Checkpoint(path, tensors, metadata)


def _main_file(folder: Path) -> Path:
    with _reading(folder):
        names = sorted(each.name for each in folder.iterdir() if not each.name.startswith("."))
    if usual := next((name for name in _USUAL if name in names), None):
        return folder / usual
    for ending in (f".safetensors{_INDEX}", ".safetensors", _INDEX, SUFFIXES):
        found = [name for name in names if name.lower().endswith(ending) and name != "training_args.bin"]
        if len(found) > 1 and _missing_shards(folder / found[0]):
            raise UsageError(f"{folder}: {_other_shards(folder / found[0])}")
        if len(found) > 1:
            raise UsageError(
                f"{folder}: holds {', '.join(found[:4])} and no one index of them; name one file"
            )
        if found:
            return folder / found[0]
    raise UsageError(f"{folder}: holds no weights: no file ends in {', '.join(SUFFIXES)}")


def _open_file(path: Path) -> tuple[dict[str, _Unread], dict[str, str]]:
    with _reading(path), path.open("rb") as file:
        if file.read(24).startswith(b"version https://git-lfs"):
            raise UsageError(f"{path}: is a Git LFS pointer, not the weights; run git lfs pull")
    if path.suffix.lower() == ".safetensors":
        return _open_safetensors(path)
    if path.suffix.lower() in STATE_DICTS:
        if find_spec("torch") is None:
            raise UsageError(
                f"{path}: reading a state dict needs torch: "
                "install fusionverify with its extra, as in pip install '.[torch]'"
            )
        from fusionverify.adapters.torch.weights import open_state_dict

        return {name: _Unread(path, *entry) for name, entry in open_state_dict(path).items()}, {}
    arrays, text = read_arrays(path)
    tensors = {name: _Unread(path, values.shape, values.view) for name, values in arrays.items()}
    return tensors, {METADATA: text} if text else {}


def _open_safetensors(path: Path) -> tuple[dict[str, _Unread], dict[str, str]]:
    """The library validates the file. Its map is not read from, since mapped pages would stay resident."""
    from safetensors import safe_open

    try:
        with safe_open(path, "numpy"), path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start = file.tell()
    except Exception as error:
        raise UsageError(f"{path}: truncated or not a .safetensors file: {one_line(error)}") from None

    def read(name: str) -> Array:
        entry = header[name]
        if entry["dtype"] not in SAFETENSORS_TYPES:
            raise UsageError(f"{path}: the array {name!r} has the type {entry['dtype']}")
        dtype, shape = numpy_type(SAFETENSORS_TYPES[entry["dtype"]]), entry["shape"]
        with _reading(path):
            values = np.fromfile(path, dtype, math.prod(shape), offset=start + entry["data_offsets"][0])
        return values.reshape(shape)

    metadata = header.pop("__metadata__", None) or {}
    return {n: _Unread(path, tuple(header[n]["shape"]), partial(read, n)) for n in sorted(header)}, metadata
