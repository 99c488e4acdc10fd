"""The ONNX optimisers as targets."""

from fusionverify.adapters.target import Target

TARGETS: list[Target] = []
