"""The ONNX operators that have no plain counterpart, with ONNX's own inputs, attributes and defaults.

Each is named `onnx.<type>`, or `com.microsoft.<type>` for onnxruntime's. None of this imports ONNX.
"""

from fusionverify.adapters.onnx.operators import (
    attention,
    bodies,
    layout,
    microsoft,
    quantised,
    standard,
    windows,
)

__all__ = ["attention", "bodies", "layout", "microsoft", "quantised", "standard", "windows"]
