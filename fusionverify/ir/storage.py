"""Reading and writing the JSON files that we store. Each carries a `format` number."""

import json
import math
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import msgspec

from fusionverify.ir.errors import UsageError
from fusionverify.ir.limits import MAX_TEXT_BYTES, too_deep

FORMAT = 1
T = TypeVar("T")
Migration: TypeAlias = Callable[[dict[str, Any]], dict[str, Any]]


def plain(value: object) -> Any:
    """Lists, dicts and scalars. JSON has no infinity or NaN, so those become strings."""
    return _finite(msgspec.to_builtins(value))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _restored(record: dict[str, Any]) -> dict[str, Any]:
    """The first release stored a node with several outputs as one node for each, with its number in `result`."""
    if record.get("type") != "graph" or not isinstance(record.get("nodes"), list):
        return record
    nodes: list[Any] = []
    with suppress(
        TypeError, ValueError, LookupError, AttributeError
    ):  # A damaged file gets its message later.
        for node in record["nodes"]:
            attrs: dict[str, Any] = {
                key: float(value) if value in ("inf", "-inf", "nan") else value
                for key, value in node.get("attrs", ())
            }
            position = attrs.pop("result", 0)
            count = attrs.pop("results") if isinstance(attrs.get("results"), int) else position + 1
            node = node | {"attrs": list(attrs.items())}
            if not (
                position
                and nodes
                and all(nodes[-1].get(key) == node.get(key) for key in ("op", "inputs", "attrs", "program"))
            ):
                nodes.append(node | {"output": "" if position else node["output"]})
            if count > 1:
                more = nodes[-1].get("more", [])
                nodes[-1]["more"] = more + [""] * (count - 1 - len(more))
            if position:
                nodes[-1]["more"][position - 1] = node["output"]
        return record | {"nodes": nodes}
    return record


def dumps(value: object, indent: int | None = 1) -> str:
    return json.dumps({"format": FORMAT, **plain(value)}, indent=indent) + "\n"


def loads(text: str, kind: type[T] | Any, source: object, migrated: Migration = dict) -> T:
    try:
        data = json.loads(text, object_hook=_restored)
        if not isinstance(data, dict) or "format" not in data:
            raise UsageError(f"{source}: not a fusionverify file: it has no `format` number")
        if (found := data.pop("format")) != FORMAT:
            raise UsageError(f"{source}: has format {found!r}, and this version reads format {FORMAT}")
        result: T = msgspec.convert(migrated(data), kind, strict=False)
    except json.JSONDecodeError as error:
        raise UsageError(f"{source}: not valid JSON at line {error.lineno}: {error.msg}") from None
    except RecursionError:
        raise too_deep(source) from None
    except UsageError:
        raise
    except (msgspec.ValidationError, ValueError) as error:
        raise UsageError(f"{source}: {error}") from None
    return result


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise UsageError(f"{path}: past the file size limit of {limit // 2**20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    """A text file with any byte-order mark and any line ending."""
    data = read_bytes(path)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise UsageError(f"{path}: line {line} is not UTF-8 text") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read(path: Path, kind: type[T] | Any, migrated: Migration = dict) -> T:
    return loads(read_text(path), kind, path, migrated)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None
    except RecursionError:
        raise too_deep(path) from None
