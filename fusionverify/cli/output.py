"""Writing to the two standard streams."""

import json
import sys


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
