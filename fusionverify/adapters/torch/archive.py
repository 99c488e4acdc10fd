"""The members of a `.pt2` file, read as plain data.

`torch.export.load` unpickles sample inputs and constants, loads compiled libraries and evaluates stored text.
Here only JSON and raw tensors are read.
"""

import io
import json
import math
import sys
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from fusionverify.adapters.torch import private
from fusionverify.ir import storage
from fusionverify.ir.errors import Unsupported, UsageError, one_line
from fusionverify.ir.limits import MAX_BINARY_BYTES, MAX_TEXT_BYTES, check_count, check_size

PROGRAM, SAMPLE_INPUTS = "models/model.json", "data/sample_inputs/model.pt"
WEIGHTS, CONSTANTS = "data/weights/", "data/constants/"
TABLES = {
    WEIGHTS: f"{WEIGHTS}model_weights_config.json",
    CONSTANTS: f"{CONSTANTS}model_constants_config.json",
}
"""For each folder of tensors, the member that lists them."""
CALLS, ORIGINS = "fusionverify.json", "fusionverify_origins.json"
"""Our extra files: the calls as they were written, since a `.pt2` holds only ATen's, and the rank metadata."""
_SCHEMA_MAJOR = 8


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """No schema is checked beforehand, so a damaged file can raise anything."""
    try:
        yield
    except (UsageError, MemoryError, RecursionError):
        raise
    except Unsupported as refusal:
        raise UsageError(f"{path}: cannot be read as plain data, since it holds {refusal}") from None
    except Exception as error:
        raise UsageError(
            f"{path}: truncated, or not a file of torch.export.save: {one_line(error)}"
        ) from None


def example_size(stored: Mapping[str, Any]) -> int:
    """A symbolic size comes with its value in the example, so its formula is not needed."""
    if "as_int" in stored:
        return int(stored["as_int"])
    if not (hint := stored["as_expr"].get("hint")):
        raise Unsupported("an input whose size has no example")
    return int(hint["as_int"])


class Archive:
    """`program` and `tables` are the parsed JSON. Members are named without the folder that holds them all."""

    def __init__(self, content: bytes, path: Path) -> None:
        self._zip, self._path = zipfile.ZipFile(io.BytesIO(content)), path
        self._storages: dict[str, Any] = {}
        files = [each for each in self._zip.infolist() if not each.is_dir()]
        self._root = files[0].filename.partition("/")[0] + "/"
        self._members = {each.filename.removeprefix(self._root): each for each in files}
        # PyTorch's reader ignores case, and could take another of two such members than we do.
        if len({name.lower() for name in self._members}) != len(files):
            raise ValueError("two members have the same name")
        if sum(each.file_size for each in files) > MAX_BINARY_BYTES:
            raise UsageError(
                f"{path}: once unpacked, past the file size limit of {MAX_BINARY_BYTES // 2**20} MiB"
            )
        self._refuse_code()
        self.program = self._json(PROGRAM)
        if (major := self.program["schema_version"]["major"]) != _SCHEMA_MAJOR:
            raise UsageError(
                f"{path}: has version {major!r} of the format, not {_SCHEMA_MAJOR}; export it again"
            )
        if "byteorder" in self._members and self.member("byteorder").decode() != sys.byteorder:
            raise UsageError(f"{path}: was saved on a machine with another byte order")
        check_count(len(self.program["graph_module"]["graph"]["nodes"]), path)
        self.tables = {folder: self._json(name)["config"] for folder, name in TABLES.items()}

    def _refuse_code(self) -> None:
        pickles = (f"{WEIGHTS}model.pt", f"{CONSTANTS}model.pt", "serialized_state_dict.pt")
        for name in self._members:
            if name.startswith("data/aotinductor/"):
                raise Unsupported(f"{name}, of a model compiled by AOTInductor; give the exported program")
            if name.endswith(pickles):
                raise Unsupported(f"{name}, a pickle from an older PyTorch; export the model again")

    def _json(self, name: str) -> Any:
        if self._members[name].file_size > MAX_TEXT_BYTES:
            raise UsageError(f"{self._path}: {name} is past the size limit of {MAX_TEXT_BYTES // 2**20} MiB")
        return json.loads(self.member(name))

    def member(self, name: str) -> bytes:
        return self._zip.read(self._members[name])

    def extra(self, name: str) -> str:
        """Empty if there is no such extra file."""
        return self.member(f"extra/{name}").decode() if f"extra/{name}" in self._members else ""

    def tensor(self, name: str) -> Any:
        """A weight or a constant, on the CPU. Those that shared their memory still do."""
        (folder,) = (folder for folder, table in self.tables.items() if name in table)
        entry = self.tables[folder][name]
        if entry["use_pickle"] or not entry.get("tensor_meta"):
            raise Unsupported(f"{name!r} as a pickle, as a tensor subclass or a custom object is saved")
        meta, member = entry["tensor_meta"], folder + entry["path_name"]
        shape, strides = ([example_size(each) for each in meta[key]] for key in ("sizes", "strides"))
        check_size(name, tuple(shape), self._path)
        dtype = private.STORED_ENUMS["as_scalar_type"][meta["dtype"]]
        if not math.prod(shape):
            x = torch.empty(shape, dtype=dtype)
        elif not self._members[member].file_size:
            raise UsageError(
                f"{self._path}: holds no values for {name!r}, as with a model on the meta device"
            )
        else:
            if member not in self._storages:
                self._storages[member] = torch.frombuffer(bytearray(self.member(member)), dtype=dtype)
            if self._storages[member].dtype != dtype:
                raise Unsupported(f"{name!r}, which reads another tensor's memory as another type")
            x = self._storages[member].as_strided(shape, strides, example_size(meta["storage_offset"]))
        return torch.nn.Parameter(x, meta["requires_grad"]) if entry["is_param"] else x

    def written(self, changes: Mapping[str, bytes | None]) -> bytes:
        """The file with these members added, replaced, or left out where None."""
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as file:
            for name in dict.fromkeys([*self._members, *changes]):
                content = changes[name] if name in changes else self.member(name)
                if content is not None:
                    file.writestr(zipfile.ZipInfo(self._root + name), content)
        return buffer.getvalue()


def open_archive(path: Path) -> Archive:
    return Archive(storage.read_bytes(path, MAX_BINARY_BYTES), path)
