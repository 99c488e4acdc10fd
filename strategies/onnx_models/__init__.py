"""Linear layers with the epilogues that ONNX optimisers look for, and near misses of them."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from hypothesis import strategies as st

from fusionverify.ir.graph import Graph
from fusionverify.strategies.onnx_models.program import build_model
from fusionverify.strategies.onnx_models.traits import TRAITS
from fusionverify.strategies.space import Trait, generator


def onnx_graphs(
    *,
    only: Collection[str] | None = None,
    without: Collection[str] = (),
    always: Mapping[str, Any] | None = None,
    extra: Iterable[Trait] = (),
) -> st.SearchStrategy[Graph]:
    """Legal ONNX graphs that onnxruntime can run. The base is `Add(MatMul(x, W), b)`."""
    return generator(build_model, (*TRAITS, *extra), only=only, without=without, always=always)
