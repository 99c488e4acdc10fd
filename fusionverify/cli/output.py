"""Writing to the two standard streams."""

import json
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fusionverify.judge.verdict import Verdict


def say(text: str = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def say_json(value: object) -> None:
    from fusionverify.ir.storage import plain

    say(json.dumps(plain(value)))


def complain(message: str) -> int:
    """One line on standard error, and the exit status of bad usage."""
    line = " ".join(message.split())
    print(
        "error: " + "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in line),
        file=sys.stderr,
    )
    return 2


def say_verdict(name: str, verdict: "Verdict", as_json: bool) -> None:
    from fusionverify.findings.text import as_line, harmless, indent, show_verdict

    if as_json:
        fields = (
            "verdict",
            "scope",
            "reason",
            "detail",
            "modulo",
            "epsilon",
            "sensitivity",
            "difference",
            "replayed",
            "notes",
            "nodes",
            "regions",
        )
        say_json(
            {
                "name": name,
                **{field: getattr(verdict, field) for field in (*fields, "generalised", "backend_fault")},
            }
        )
        return
    say(f"{as_line(name)}: {show_verdict(verdict)}")
    for side, text in zip(("before", "after"), verdict.generalised or (), strict=False):
        say(f"  {side}, for all sizes from 1 up:\n{indent(harmless(text))}")
