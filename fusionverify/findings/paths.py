"""Keeping the layout of the user's machine out of what they publish."""

import os
import re
from pathlib import Path

_ABSOLUTE = re.compile(
    r'(?<=File ")/[^"\n]+|(?<![\w:/.~*<)\]}+-])/\w[\w.@+~-]*(?:/[\w.@+~=%-]+)+|(?<=file://)/[^\s"\']+'
)
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")


def without_paths(text: str) -> str:
    """Each absolute path from the working folder or its package on, or else as the bare name of its file."""
    if "/" not in text:
        return text
    here = os.getcwd()
    if here != os.sep:  # It may hold spaces, at which the pattern would stop.
        text = re.sub(rf"(?<![\w/.]){re.escape(here)}/(?![^\s\"']*-packages/)", "", text)
    return _ABSOLUTE.sub(lambda match: _shortened(match[0]), text)


def _shortened(path: str) -> str:
    """ONNX names its nodes like paths, as in /encoder/layer.0/MatMul, and these must stay."""
    if installed := _INSTALLED.match(path):
        return path[installed.end() :]
    is_file = path.endswith(".py") or os.path.exists(Path(*Path(path).parts[:3]))
    return Path(path).name if is_file else path
