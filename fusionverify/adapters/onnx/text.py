"""Models in ONNX's text formats. What is written is checked to parse back."""

import re
import warnings
from itertools import accumulate
from pathlib import Path
from typing import Any

import onnx

from fusionverify.adapters.scripts import wrapped
from fusionverify.ir.errors import Unsupported, UsageError, one_line
from fusionverify.ir.limits import MAX_DEPTH, too_deep
from fusionverify.ir.storage import read_text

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


def is_text(suffix: str) -> bool:
    return _format(suffix) != "protobuf"


def _format(suffix: str) -> str:
    return onnx.serialization.registry.get_format_from_file_extension(suffix.lower()) or "protobuf"


def _parsed(text: str, suffix: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # ONNX calls one of the formats experimental.
        return onnx.load_model_from_string(text, _format(suffix))


def _depth(text: str) -> int:
    """Of the brackets outside strings and comments."""
    tokens = re.findall(r'"(?:[^"\\]|\\.)*+"|#.*|([(){}])', text)
    return max(accumulate(1 if bracket in "({" else -1 for bracket in tokens if bracket), default=0)


def read_text_model(path: Path) -> Any:
    text = read_text(path)
    # The parser of this format is recursive C++, which would overflow its stack.
    if _format(path.suffix) == "onnxtxt" and _depth(text) > MAX_DEPTH:
        raise too_deep(path)
    try:
        # The binary form limits the nesting too, and each later step goes through it.
        return onnx.load_from_string(_parsed(text, path.suffix).SerializeToString())
    except Exception as error:
        if error.args and isinstance(error.args[0], bytes):
            error.args = (error.args[0].decode(errors="replace"),)
        raise UsageError(
            f"{path}: not an ONNX model in the format {_format(path.suffix)}: {one_line(error)}"
        ) from None


def text_file(model: Any, suffix: str) -> bytes:
    """Raises `Unsupported` if the format loses anything but remarks."""
    try:
        content = bytes(onnx.serialization.registry.get(_format(suffix)).serialize_proto(model))
        if _essence(_parsed(content.decode(), suffix)) == _essence(model):
            return content
    except Exception as error:
        raise Unsupported(f"a model whose text does not parse back ({one_line(error)})") from None
    raise Unsupported("a model whose text does not give it back exactly")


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
