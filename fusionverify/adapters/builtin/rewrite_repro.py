"""The part of repro.py for a rewrite of our own programs, whose compiler is fusionverify itself."""

import importlib
from typing import Any

from fusionverify.ir import storage
from fusionverify.ir.programs import Program


def parse(text: str) -> Any:
    return storage.loads(text, Program, "BEFORE")


def examine(finding: dict[str, Any], before: Any, rewrite: Any) -> str | None:
    result = rewrite(before)
    verdict = importlib.import_module("fusionverify").check(before, before if result is None else result)
    return str(verdict) if verdict.failed else None
