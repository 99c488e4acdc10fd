"""A module as an expression of TVMScript, checked to parse back."""

import ast
import re
from collections.abc import Iterator
from typing import Any

import tvm
import tvm_ffi

from fusionverify.adapters.scripts import Literals, quoted, wrapped
from fusionverify.adapters.tvm.versions import constant_data

_LARGEST, _MOST_VALUES = 50_000, 400
_CONSTANT = re.compile(r'metadata\["([\w.]+)"\]\[(\d+)\]')
# What the parser works out by itself.
_REGIONS = re.compile(r"^ *T\.(reads|writes)\(.*\n", re.MULTILINE)
_TYPES = re.compile(r"^( +\w+): R\.(?:Tensor|Tuple)\(.*?\) = |, out_dtype=None", re.MULTILINE)
_COMMENTS = re.compile(
    r'^ *# (from tvm|import tvm|with T\.sblock\("root"\)|Metadata omitted).*\n?', re.MULTILINE
)


def _with_constants(program: Any) -> str:
    text = str(program.script())
    if not _CONSTANT.search(text):
        return text
    first: Any = ast.parse(program.script(show_meta=True)).body[0]
    metadata = tvm.ir.load_json(ast.literal_eval(first.value.args[0]))

    def written(match: re.Match[str]) -> str:
        array = constant_data(metadata[match[1]][int(match[2])]).numpy()
        if array.size > _MOST_VALUES:
            raise ValueError("a constant is too large for text")
        return f'R.const({Literals("np").nested(array)}, "{array.dtype.name}")'

    return _CONSTANT.sub(written, text)


def _texts(program: Any) -> Iterator[str]:
    """The shortest first."""
    full = _COMMENTS.sub("", _with_constants(program)).strip()
    short = _TYPES.sub(lambda match: f"{match[1]} = " if match[1] else "", _REGIONS.sub("", full))
    for text in (short, full):
        lines = text.split("\n")
        margins = (" " * (len(line) - len(line.lstrip()) + 8) for line in lines)
        breaks = r"(?<=\),) (?=\w+: |R\.const)|(?<=\],) (?=\[)"
        yield "\n".join(wrapped(line, margin, breaks) for line, margin in zip(lines, margins, strict=True))
    yield full


def as_expression(program: Any) -> str | None:
    """None if it is large, or if no text gives it back."""
    try:
        texts = [text for text in dict.fromkeys(_texts(program)) if len(text) <= _LARGEST]
    except Exception:
        return None
    for checks, text in ((checks, text) for checks in (True, False) for text in texts):
        try:
            parsed = tvm.script.from_source(text, check_well_formed=checks)
        except Exception:
            continue
        if tvm_ffi.structural_equal(parsed, program):
            return f"tvm.script.from_source({quoted(text)}{', check_well_formed=False' * (not checks)})"
    return None
