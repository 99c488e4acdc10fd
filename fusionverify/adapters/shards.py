"""Writing checkpoints one tensor at a time."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from fusionverify.adapters.arrays import SAFETENSORS_TYPES
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import UsageError

_CODES = {dtype: code for code, dtype in SAFETENSORS_TYPES.items()}


def write_shard(
    path: Path, tensors: Iterable[tuple[str, Array]], metadata: Callable[[], Mapping[str, str]]
) -> int:
    """A .safetensors file, whose `metadata` is asked for after the last tensor. Returns the size of the data.

    The header comes first and the widest types next, which aligns every tensor, so the data waits in spools.
    """
    with ExitStack() as stack:
        spools, entries = dict[int, IO[bytes]](), list[tuple[str, int, int, dict[str, Any]]]()
        for name, values in tensors:
            if values.dtype.name not in _CODES:
                raise UsageError(f".safetensors cannot hold {name!r}, which has the type {values.dtype}")
            if values.itemsize not in spools:
                spools[values.itemsize] = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))
            spools[values.itemsize].write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
            entry = {"dtype": _CODES[values.dtype.name], "shape": values.shape}
            entries.append((name, values.itemsize, values.nbytes, entry))
        header: dict[str, Any] = {"__metadata__": dict(metadata())}
        end = 0
        for name, _, size, entry in sorted(entries, key=lambda each: -each[1]):
            header[name], end = entry | {"data_offsets": (end, end + size)}, end + size
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        with path.open("wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            for width in sorted(spools, reverse=True):
                spools[width].seek(0)
                shutil.copyfileobj(spools[width], file, 2**22)
            file.flush()
            os.fsync(file.fileno())
    return end


def write_index(folder: Path, shards: Mapping[str, str], size: int) -> None:
    index = {"metadata": {"total_size": size}, "weight_map": dict(sorted(shards.items()))}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2) + "\n")
