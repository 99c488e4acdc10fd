"""A model in ONNX's text format, checked to parse back."""

import re
from typing import Any

import onnx

from fusionverify.adapters.scripts import wrapped

_LARGEST = 20_000
_REMARKS = ("doc_string", "metadata_props")


def _essence(value: Any) -> object:
    """The same for two messages that differ only in remarks, and in how their tensors are stored."""
    if isinstance(value, onnx.TensorProto):
        array = onnx.numpy_helper.to_array(value)
        return (
            value.name,
            value.data_type,
            array.shape,
            array.tolist() if array.dtype == object else array.tobytes(),
        )
    if hasattr(value, "ListFields"):
        fields = ((field.name, each) for field, each in value.ListFields())
        return {name: _essence(each) for name, each in fields if name not in _REMARKS and each != ""}
    return repr(value) if isinstance(value, str | bytes | int | float) else [*map(_essence, value)]


def _tidied(text: str) -> str:
    head, end, rest = text.partition("\n>\n")
    head = "<" + " ".join(line.strip() for line in head[1:].strip().split("\n")) + ">"
    lines = (re.sub(r" =  \{", " = {", line.rstrip()) for line in rest.split("\n"))
    bits = ["# The format writes 16-bit floats as their bits."] * bool(re.search(r"float16\S* .*\{\d", rest))
    body = [wrapped(line, "    ", r"(?<=\},) |(?<=\w,) (?=\w+\[)") for line in lines]
    return "\n".join([head, *bits, *body]) if end else text


def as_text(model: Any, with_labels: bool = True) -> str | None:
    """None if it is large, or if no text gives it back. Labels are the names of nodes."""
    if model.ByteSize() > _LARGEST:
        return None
    model = onnx.load_from_string(model.SerializeToString())
    for node in model.graph.node:
        if not with_labels:
            node.ClearField("name")
        for attribute in node.attribute:
            if attribute.HasField("t"):  # Nothing refers to this name, and the parser rejects an odd one.
                attribute.t.ClearField("name")
    try:
        printed = str(onnx.printer.to_text(model))
        texts = (_tidied(printed), printed)
        return next(text for text in texts if _essence(onnx.parser.parse_model(text)) == _essence(model))
    except Exception:
        return None
