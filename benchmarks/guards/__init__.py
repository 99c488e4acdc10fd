"""Small rewrite passes, each with one example and with guards whose removal is a real fault."""

from benchmarks.guards import (  # noqa: F401
    held_out_algebra,
    held_out_structure,
    onnx_arithmetic,
    onnx_layers,
    onnx_layout,
    relax_passes,
)
from benchmarks.guards.registry import PASSES, Pass

__all__ = ["PASSES", "Pass"]
