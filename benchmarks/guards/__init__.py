"""Small rewrite passes, each with one example and with guards whose removal is a real fault."""

from benchmarks.guards import held_out, onnx_arithmetic, onnx_layers, onnx_layout, relax_passes  # noqa: F401
from benchmarks.guards.registry import PASSES, Pass

__all__ = ["PASSES", "Pass"]
