"""What becomes of each field of an ONNX model. One that is neither read nor listed here stops the proof."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.unknown_fields import UnknownFieldSet

_READ = {
    "ModelProto": {"ir_version", "opset_import", "graph", "functions"},
    "GraphProto": {"node", "initializer", "sparse_initializer", "input", "output"},
    "NodeProto": {"input", "output", "op_type", "domain", "overload", "attribute"},
}
HARMLESS = {
    **dict.fromkeys(("name", "doc_string", "metadata_props"), "text for people"),
    **dict.fromkeys(
        ("producer_name", "producer_version", "domain", "model_version"), "says who made the model"
    ),
    "value_info": "repeats inferred types, and the checker holds it to them",
    "quantization_annotation": "names the tensors of a scale, and no runtime applies it",
    **dict.fromkeys(
        ("configuration", "device_configurations"), "says where a node runs, not what it computes"
    ),
}


def unread_fields(model: Any) -> Iterator[str]:
    for message in (model, model.graph, *model.graph.node):
        read = _READ[message.DESCRIPTOR.name]
        for field, _ in message.ListFields():
            if field.name not in read and field.name not in HARMLESS:
                yield f"the field {field.name}"
        if len(UnknownFieldSet(message)):
            yield f"a field of {message.DESCRIPTOR.name} that the installed onnx does not know"
