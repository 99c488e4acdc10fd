"""Small rewrite passes, each with one example and with guards whose removal is a real fault."""

from benchmarks.guards import (  # noqa: F401
    held_out,
    onnx_algebra,
    onnx_arithmetic,
    onnx_layers,
    onnx_layout,
    onnx_structure,
    relax_passes,
)
from benchmarks.guards.registry import PASSES, Pass

__all__ = ["PASSES", "Pass"]
