"""ONNX. Importing this package does not import ONNX."""

from fusionverify.adapters.onnx.targets import TARGETS
from fusionverify.adapters.protocol import Adapter

ADAPTER = Adapter(
    f"{__name__}.compiler:Onnx",
    {"onnx": "fusionverify.strategies:linear_chains"},
    ".onnx",
    packages=("onnx", "onnxruntime"),
    extra="onnx",
    distributions=("onnx", "onnxruntime", "onnxoptimizer", "onnxslim", "onnxsim", "onnxscript"),
    operators=(f"{__name__}.operators",),
    targets=TARGETS,
    watcher=f"{__name__}.watch:watching",
    whole_models=True,
    other_suffixes=(".onnxtxt", ".onnxtext", ".textproto", ".txtpb", ".pbtxt", ".prototxt", ".onnxjson"),
)
