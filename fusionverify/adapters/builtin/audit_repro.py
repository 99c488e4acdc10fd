"""The part of repro.py for a finding about an analyzer."""

import importlib
from typing import Any

from fusionverify.adapters.standalone import load_target
from fusionverify.ir import storage
from fusionverify.ir.programs import Program


def parse(text: str) -> Any:
    return storage.loads(text, Program, "BEFORE")


def examine(finding: dict[str, Any], before: Any, analyzer: Any) -> str | None:
    fusion = load_target(*finding["fusion"].rsplit(":", 1))
    verdict = importlib.import_module("fusionverify.api.auditing").audit_one(before, analyzer, fusion)
    return str(verdict) if verdict.failed else None
