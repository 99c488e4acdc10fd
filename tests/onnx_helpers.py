import numpy as np
import onnx
from onnx import numpy_helper


def model(signature, body, opset=18, **weights):
    """A model in ONNX's text syntax, whose nodes are named after their outputs."""
    made = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {opset}, "com.microsoft": 1]> main {signature} {{ {body} }}'
    )
    made.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    for node in made.graph.node:
        node.name = f"node_{node.output[0]}"
    return made


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("float32")


def saved(made, path):
    onnx.save(made, path)
    return path
