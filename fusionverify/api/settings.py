"""The `[tool.fusionverify]` table of pyproject.toml."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from fusionverify.ir import storage
from fusionverify.ir.errors import UsageError

# The cases for each test, and the most seconds that they may take.
PROFILES = {"quick": (200, None), "ci": (3000, None), "nightly": (None, 600.0)}


class Settings(Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    profile: Literal["quick", "ci", "nightly"] = "quick"
    seed: int | None = None
    report: str | None = None
    baseline: str | None = None
    timeout: Annotated[float, Meta(gt=0)] = 10.0
    in_process: bool = False
    strict_stability: bool = True


def read_settings(root: Path, overrides: Mapping[str, Any]) -> Settings:
    """Paths in the file are relative to it."""
    path = root / "pyproject.toml"
    table = storage.read_toml(path).get("tool", {}).get("fusionverify", {}) if path.is_file() else {}
    try:
        settings = msgspec.convert(table, Settings)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}: [tool.fusionverify]: {error}") from None
    paths = {key: str(root / value) for key in ("report", "baseline") if (value := getattr(settings, key))}
    return msgspec.structs.replace(settings, **{**paths, **overrides})
