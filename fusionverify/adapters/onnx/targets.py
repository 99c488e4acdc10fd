"""The ONNX optimisers as targets."""

from fusionverify.adapters.onnx import passes
from fusionverify.adapters.target import Target

_TOOLS = {
    "onnxruntime": ("onnxruntime", "the graph that a session saves at ORT_ENABLE_EXTENDED"),
    "onnxoptimizer": ("onnxoptimizer", "onnxoptimizer.optimize"),
    "onnxslim": ("onnxslim.core", "onnxslim.slim"),
    "onnxsim": ("onnxsim", "onnxsim.simplify"),
    "onnxscript": ("onnxscript.optimizer", "onnxscript.optimizer.optimize"),
}

TARGETS = [
    Target(
        f"onnx.{tool}",
        "onnx",
        f"{__package__}.rewrites:with_{tool}",
        "fusionverify.strategies:onnx_graphs",
        summary,
        native_every=100,
        native_traits=1,
        modules=(module,),
        passes=getattr(passes, f"of_{tool}"),
    )
    for tool, (module, summary) in _TOOLS.items()
]
