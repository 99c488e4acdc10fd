"""The parts of a Relax call that are not tensors: sizes, plain arguments and attributes, both ways."""

import ast
import json
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, tirx

from fusionverify.adapters.tvm.fields import field_names
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import ANY_RANK, Attribute, Encoded, Type
from fusionverify.ir.symbols import ARITHMETIC
from fusionverify.ir.wellformed import check_dtype

_FOREIGN_CALL = re.compile(r"ExternFunc|\b(?:relax|tirx?)\.(?:\w*call_|vm\.|builtin\.|invoke_)\w*")
_SIGNS = {"Add": "+", "Sub": "-", "Mul": "*", "FloorDiv": "//", "FloorMod": "%"}


def size_text(size: Any, known: Mapping[int, Any]) -> Any:
    """A number, or a formula for `size_from`. `known` gives that of each variable, by its hash."""
    kind = type(size).__name__
    if kind in ("IntImm", "FloatImm"):
        return size.value
    if kind == "PrimValue" or (kind == "Cast" and str(size.ty.dtype) == "int64"):
        return size_text(size.value, known)
    if kind in _SIGNS:
        return f"({size_text(size.a, known)} {_SIGNS[kind]} {size_text(size.b, known)})"
    if isinstance(found := known.get(hash(size)), int | str):
        return found
    raise Unsupported(f"the size {size}")


def size_expr(text: int | float | str, variable: Callable[[str], Any]) -> Any:
    def value(node: Any) -> Any:
        if isinstance(node, ast.BinOp):
            return ARITHMETIC[type(node.op)](value(node.left), value(node.right))
        literal = ast.literal_eval(node)
        return variable(literal) if isinstance(literal, str) else size_expr(literal, variable)

    if isinstance(text, str):
        return value(ast.parse(text, mode="eval").body)
    return tirx.FloatImm("float64", text) if isinstance(text, float) else tirx.IntImm("int64", text)


def dimensions(kind: Any) -> list[Any] | None:
    values = (
        kind.values
        if isinstance(kind, relax.ShapeType)
        else getattr(getattr(kind, "shape", None), "values", None)
    )
    return None if values is None else list(values)


def result_type(function: Any) -> Any:
    """That of the body is the more precise, but a function that is not yet normalised has only the declared one."""
    return function.ret_ty if function.body.ty.is_missing() else function.body.ty


def dtype_of(kind: Any) -> str:
    check_dtype(str(getattr(kind, "dtype", kind)))
    return str(kind.dtype)


def type_of(kind: Any, known: Mapping[int, Any]) -> Type:
    if not isinstance(kind, relax.TensorType):
        raise Unsupported(f"a value of the type {kind}")
    sizes = dimensions(kind)
    return Type(
        ANY_RANK if sizes is None else tuple(size_text(size, known) for size in sizes), str(kind.dtype)
    )


def plain(value: Any) -> Attribute | None:
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, str) or type(value).__name__ in ("dtype", "String"):
        return str(value)
    if isinstance(value, tirx.IntImm | tirx.FloatImm):
        number: float = value.value
        return number
    if isinstance(value, tvm_ffi.Array):
        parts = tuple(map(plain, value))
        if all(isinstance(each, int | float | str) for each in parts):
            return parts  # type: ignore[return-value]
    return Encoded(str(tvm.ir.save_json(value)).encode())


def argument(arg: Any) -> Any:
    try:
        return (
            tuple(size_text(each, {}) for each in arg.fields)
            if hasattr(arg, "fields")
            else size_text(arg, {})
        )
    except Unsupported:
        if type(arg).__name__ not in ("StringImm", "DataTypeImm", "ExternFunc"):
            raise
        return Encoded(str(tvm.ir.save_json(arg)).encode())


def attributes_of(attrs: Any) -> dict[str, Any]:
    return {} if attrs is None else {name: plain(getattr(attrs, name)) for name in field_names(attrs)}


def type_key(attrs: Any) -> str:
    return str(type(attrs).__tvm_ffi_type_info__.type_key)


@cache
def attribute_types(key: str) -> dict[str, str]:
    """The fields of a kind of attributes, each with its type as text."""
    info = tvm_ffi.core._lookup_or_register_type_info_from_type_key(key)
    return {field.name: str(field.ty) for field in info.fields}


def refuse_foreign_calls(text: str) -> None:
    """A stored program is data, and these would let it call any function of the process that runs it."""
    if found := _FOREIGN_CALL.search(text):
        raise Unsupported(f"{found[0]}, which calls code outside the program,")


def decoded(value: Encoded) -> Any:
    # Written again, the text has no escapes to hide a name behind.
    text = json.dumps(json.loads(value.data))
    refuse_foreign_calls(text)
    return tvm.ir.load_json(text)


def make_attributes(key: str, values: Mapping[str, Any]) -> Any:
    def native(value: Any, kind: str) -> Any:
        if isinstance(value, Encoded):
            return decoded(value)
        if isinstance(value, tuple):
            return [native(each, kind) for each in value]
        if value is not None and "FloatImm" in kind:
            return tirx.FloatImm("float32", value)
        return (
            tirx.IntImm("int64", value)
            if value is not None and ("IntImm" in kind or "Object" in kind)
            else value
        )

    kinds = attribute_types(key)
    if unknown := values.keys() - kinds.keys():
        raise Unsupported(f"the attribute {min(unknown)}")
    return tvm.ir.make_node(key, **{name: native(values.get(name), kind) for name, kind in kinds.items()})
