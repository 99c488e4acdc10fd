"""ResNet-18 as ONNX, with its BatchNorm layers unfolded, from the weights that timm publishes."""

from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

_STATISTICS = ("weight", "bias", "running_mean", "running_var")


def resnet18(epsilon_in_fold: float | None = None) -> Any:
    """With `epsilon_in_fold`, each BatchNorm is folded into its convolution, with that epsilon."""
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    nodes, used = list[Any](), dict[str, Any]()

    def node(op: str, name: str, *inputs: str, **attrs: Any) -> str:
        used.update({each: weights[each] for each in inputs if each in weights})
        nodes.append(helper.make_node(op, inputs, [name], name, **attrs))
        return name

    def conv(x: str, name: str, norm: str, stride: int) -> str:
        size, statistics = weights[f"{name}.weight"].shape[-1], [f"{norm}.{each}" for each in _STATISTICS]
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        if epsilon_in_fold is None:
            return node(
                "BatchNormalization", norm, node("Conv", name, x, f"{name}.weight", **window), *statistics
            )
        gain, bias, mean, variance = (weights[each] for each in statistics)
        scale = gain / np.sqrt(np.maximum(variance + np.float32(epsilon_in_fold), np.finfo("f").tiny))
        weights[f"{name}.weight"] *= scale[:, None, None, None]
        weights[f"{name}.bias"] = bias - mean * scale
        return node("Conv", norm, x, f"{name}.weight", f"{name}.bias", **window)

    x = node("Relu", "stem", conv("image", "conv1", "bn1", 2))
    x = node("MaxPool", "pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{k}" for stage in range(1, 5) for k in range(2)):
        is_narrowing = f"{block}.downsample.0.weight" in weights
        y = node("Relu", f"{block}.act1", conv(x, f"{block}.conv1", f"{block}.bn1", 1 + is_narrowing))
        y = conv(y, f"{block}.conv2", f"{block}.bn2", 1)
        skip = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if is_narrowing else x
        x = node("Relu", f"{block}.act2", node("Add", f"{block}.sum", y, skip))
    node(
        "Gemm",
        "logits",
        node("Flatten", "features", node("GlobalAveragePool", "mean", x)),
        "fc.weight",
        "fc.bias",
        transB=1,
    )
    ports = (
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s)]
        for n, s in (("image", [1, 3, 224, 224]), ("logits", [1, 1000]))
    )
    graph = helper.make_graph(
        nodes, "resnet18", *ports, [numpy_helper.from_array(x, name) for name, x in used.items()]
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
