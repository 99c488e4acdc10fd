"""Which versions of PyTorch the adapter works with. This module does not import PyTorch."""

import re
import sys
from importlib.metadata import PackageNotFoundError, version

OLDEST = (2, 13)


def mismatch() -> str | None:
    """Why the PyTorch that is imported, or else the one that is installed, will not do."""
    try:
        found = str(getattr(sys.modules.get("torch"), "__version__", None) or version("torch"))
    except PackageNotFoundError:  # A build from source says its version once it is imported.
        return None
    if tuple(map(int, re.findall(r"\d+", found)[:2])) >= OLDEST:
        return None
    oldest = ".".join(map(str, OLDEST))
    return f"needs PyTorch {oldest} or later, and {found} is not supported: install 'torch>={oldest}'"
