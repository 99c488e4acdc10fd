"""Which versions of PyTorch the adapter works with. This module does not import PyTorch."""

import sys
from importlib.metadata import PackageNotFoundError, version

SUPPORTED = ("2.13",)


def mismatch() -> str | None:
    """Why the PyTorch that is imported, or else the one that is installed, will not do."""
    try:
        found = str(getattr(sys.modules.get("torch"), "__version__", None) or version("torch"))
    except PackageNotFoundError:  # A build from source says its version once it is imported.
        return None
    if ".".join(found.split(".")[:2]) in SUPPORTED:
        return None
    return (
        f"needs PyTorch {' or '.join(SUPPORTED)}, whose private interfaces it calls, "
        f"and {found} is not supported: install torch=={SUPPORTED[-1]}.0"
    )
