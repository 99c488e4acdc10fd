"""Files of named arrays. No pickle is ever read or written."""

import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fusionverify.ir.dtypes import FOREIGN, Array, numpy_type
from fusionverify.ir.errors import UsageError, one_line
from fusionverify.ir.limits import MAX_BINARY_BYTES
from fusionverify.ir.storage import read_bytes, read_text

METADATA = "__fusionverify__"
SAFETENSORS_TYPES = {"BF16": "bfloat16", "BOOL": "bool"} | {
    f"{letter}{size}": f"{name}{size}"
    for letter, name in zip("FIU", ("float", "int", "uint"), strict=True)
    for size in (8, 16, 32, 64)
}


class _TooLarge(Exception):
    pass


def read_arrays(path: Path) -> tuple[dict[str, Array], str | None]:
    """The arrays of an .npz, .safetensors, .npy or .json file, and our metadata if it has any."""
    suffix = path.suffix.lower()
    content = read_text(path).encode() if suffix == ".json" else read_bytes(path, MAX_BINARY_BYTES)
    try:
        if suffix == ".safetensors":
            return _read_safetensors(content)
        if suffix == ".json":
            return _read_json(content), None
        return _read_numpy(content)
    except _TooLarge:
        raise UsageError(
            f"{path}: unpacked, it is past the file size limit of {MAX_BINARY_BYTES // 2**20} MiB"
        ) from None
    except Exception as error:
        raise UsageError(
            f"{path}: truncated or not a {suffix} file: {error if isinstance(error, UsageError) else one_line(error)}"
        ) from None


def _read_json(content: bytes) -> dict[str, Array]:
    data = json.loads(content)
    named = data if isinstance(data, dict) else {"x": data}
    arrays = {name: np.array(values, np.float64) for name, values in named.items()}
    for name, values in arrays.items():
        if not np.isfinite(values).all():
            raise UsageError(f"the array {name!r} holds null, NaN or infinity")
    return arrays


def _read_numpy(content: bytes) -> tuple[dict[str, Array], str | None]:
    if content.startswith(b"\x93NUMPY"):
        return {"x": np.load(io.BytesIO(content), allow_pickle=False)}, None
    arrays = {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_BINARY_BYTES:
            raise _TooLarge
        for entry in archive.namelist():
            name = entry.removesuffix(".npy")
            try:
                arrays[name] = np.lib.format.read_array(archive.open(entry), allow_pickle=False)
            except Exception as error:
                raise UsageError(f"the array {name!r} cannot be read: {one_line(error)}") from None
    return arrays, str(arrays.pop(METADATA)) if METADATA in arrays else None


def _read_safetensors(content: bytes) -> tuple[dict[str, Array], str | None]:
    import safetensors

    arrays = {}
    for name, tensor in safetensors.deserialize(content):
        if tensor["dtype"] not in SAFETENSORS_TYPES:
            raise UsageError(f"the array {name!r} has the type {tensor['dtype']}")
        arrays[name] = np.frombuffer(tensor["data"], numpy_type(SAFETENSORS_TYPES[tensor["dtype"]])).reshape(
            tensor["shape"]
        )
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return dict(sorted(arrays.items())), (header.get("__metadata__") or {}).get(METADATA)


def npz(arrays: Mapping[str, Array]) -> bytes:
    """Any text can be a name, which `np.savez` does not allow. A type that NumPy lacks is widened."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            one = io.BytesIO()
            np.save(
                one, array.astype(np.float32) if array.dtype.name in FOREIGN else array, allow_pickle=False
            )
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), one.getvalue(), zipfile.ZIP_DEFLATED, 1)
    return content.getvalue()


def write_arrays(arrays: Mapping[str, Array], suffix: str, metadata: str) -> bytes:
    if suffix == ".safetensors":
        from safetensors.numpy import save

        return bytes(
            save({name: np.ascontiguousarray(array) for name, array in arrays.items()}, {METADATA: metadata})
        )
    if any(array.dtype.name == "bfloat16" for array in arrays.values()):
        raise UsageError(".npz cannot hold bfloat16: write .safetensors or .json")
    return npz({**arrays, METADATA: np.array(metadata)})
