"""The operations that work on each lane alone."""

import operator
import re
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fusionverify.adapters.torch.triton.ttir import KernelOp
from fusionverify.adapters.torch.triton.values import (
    LaneMask,
    Pointer,
    alike,
    chosen,
    converted,
    mask_of,
    plain,
    tensor,
    unsigned,
)
from fusionverify.ir.dtypes import numpy_type
from fusionverify.ir.errors import Unsupported

Function = Callable[..., Any]


def _library(x: Any) -> Any:
    return np if isinstance(x, np.ndarray) else torch


def _remainder(a: Any, b: Any) -> Any:
    """A lane that divides by zero is one that nothing uses, or else undefined."""
    return _library(a).fmod(a, _library(b).where(b == 0, b + 1, b))


def _quotient(a: Any, b: Any) -> Any:
    b = _library(b).where(b == 0, b + 1, b)
    return (a - np.fmod(a, b)) // b if isinstance(a, np.ndarray) else torch.div(a, b, rounding_mode="trunc")


def _high_half(a: Any, b: Any) -> Any:
    if a.itemsize == 8 and isinstance(a, np.ndarray):
        return (a.astype(object) * b.astype(object) >> 64).astype(np.uint64)
    return converted(a, "int64") * converted(b, "int64") >> 32


def _logical(on_flags: Function, otherwise: Function) -> Function:
    return lambda a, b: (on_flags if str(a.dtype).endswith("bool") else otherwise)(a, b)


_ON_INTEGERS: dict[str, Function] = {
    "addi": _logical(operator.xor, operator.add),
    "subi": _logical(operator.xor, operator.sub),
    "muli": _logical(operator.and_, operator.mul),
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "shli": operator.lshift,
    "absi": abs,
    **dict.fromkeys(("shrsi", "shrui"), operator.rshift),
    **dict.fromkeys(("divsi", "divui"), _quotient),
    **dict.fromkeys(("remsi", "remui"), _remainder),
    **dict.fromkeys(("maxsi", "maxui"), lambda a, b: _library(a).maximum(a, b)),
    **dict.fromkeys(("minsi", "minui"), lambda a, b: _library(a).minimum(a, b)),
    "mulhiui": _high_half,
}
_FUNCTIONS = """
    exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc
    erfinv floor ceil trunc pow fmod hypot copysign lgamma isnan isinf signbit
"""
_ON_FLOATS: dict[str, Function] = {
    **{name: getattr(torch, name) for name in _FUNCTIONS.split()},
    **dict.fromkeys(("addf", "add"), torch.add),
    **dict.fromkeys(("subf", "sub"), torch.sub),
    **dict.fromkeys(("mulf", "mul"), torch.mul),
    **dict.fromkeys(("divf", "div", "precise_divf", "fdivide"), torch.div),
    **dict.fromkeys(("absf", "fabs"), torch.abs),
    **dict.fromkeys(("rint", "nearbyint", "llrint"), torch.round),
    **dict.fromkeys(("round", "llround"), lambda x: torch.sign(x) * torch.floor(x.abs() + 0.5)),
    **dict.fromkeys(("finite", "isfinited"), torch.isfinite),
    "remf": torch.fmod,
    "negf": torch.neg,
    "rcp": torch.reciprocal,
    "precise_sqrt": torch.sqrt,
    "maximumf": torch.maximum,
    "minimumf": torch.minimum,
    "powi": lambda x, n: torch.pow(x, n.to(x.dtype)),
    "exp10": lambda x: torch.pow(10.0, x),
    "saturate": lambda x: x.clamp(0, 1),
    "fma": lambda a, b, c: (a.float() * b.float() + c.float()).to(a.dtype) if a.itemsize < 4 else a * b + c,
}
_RELATIONS = (operator.eq, operator.ne, *(operator.lt, operator.le, operator.gt, operator.ge) * 2)
_FLOAT_RELATIONS = (operator.eq, operator.gt, operator.ge, operator.lt, operator.le, operator.ne)
_CASTS = ("extf", "truncf", "extsi", "extui", "trunci", "sitofp", "uitofp", "fptosi", "fptoui", "fp_to_fp")
_PROPAGATE_NAN, _TOWARDS_ZERO = 0xFFFF, 0


def constant(operation: KernelOp) -> Any:
    (kind,), text = operation.types, operation.attributes["value"].removeprefix("dense<").removesuffix(">")
    shape, size = (1,) * (1 + len(kind.shape)), numpy_type(kind.dtype).itemsize
    if text.startswith(("[", '"')):
        raise Unsupported("a table of constants in a kernel")
    if "float" not in kind.dtype:
        return np.full(shape, text == "true" if kind.dtype == "bool" else int(text)).astype(kind.dtype)
    bits = struct.pack("<Q", int(text, 16))[:size] if text.startswith("0x") else None
    value = (
        np.frombuffer(bits, numpy_type(kind.dtype))[0] if bits else numpy_type(kind.dtype).type(float(text))
    )
    return torch.full(shape, float(value), dtype=getattr(torch, kind.dtype))


def _cast(operation: KernelOp, name: str, x: Any) -> Any:
    source, dtype = operation.operand_types[0].dtype, operation.types[0].dtype
    if name == "fp_to_fp" and operation.number("rounding", 1) == _TOWARDS_ZERO:
        raise Unsupported("a cast that rounds towards zero")
    if dtype == "bool":
        return converted(x, "int64") & 1 != 0
    if name in ("extui", "uitofp") and not (source == "int64" and isinstance(x, torch.Tensor)):
        x = unsigned(x)
    if name == "fptoui":
        x = converted(x, "int64")
    if dtype.startswith("float8"):  # A GPU saturates, and PyTorch does not.
        x = x.clamp(-(largest := torch.finfo(getattr(torch, dtype)).max), largest)
    made = converted(x, dtype)
    return -made if source == "bool" and name in ("extsi", "sitofp") else made


def _bitcast(operation: KernelOp, x: Any) -> Any:
    if isinstance(x, Pointer):
        sizes = {numpy_type(each.dtype).itemsize for each in operation.operand_types + operation.types}
        if x.offset is not None and len(sizes) > 1:
            raise Unsupported("a cast of a pointer that depends on memory")
        return x
    source, dtype = operation.operand_types[0].dtype, operation.types[0].dtype
    return x if source == dtype else tensor(x).view(getattr(torch, dtype))


def _advanced(operation: KernelOp, pointer: Pointer, offset: Any) -> Pointer:
    offset = converted(offset, "int64")
    if isinstance(offset, np.ndarray):
        return pointer._replace(
            address=pointer.address + offset * numpy_type(operation.types[0].dtype).itemsize
        )
    return pointer._replace(offset=offset if pointer.offset is None else pointer.offset + offset)


def _compared(operation: KernelOp, a: Any, b: Any, knows_nan: bool) -> Any:
    at = operation.number("predicate")
    if operation.name == "arith.cmpi":
        return _RELATIONS[at](*alike(*(map(unsigned, (a, b)) if at > 5 else (a, b))))
    if not 0 < at < 15:
        raise Unsupported("a comparison of floats that is constant")
    relation, is_unordered = (at - 1) % 7, at > 7
    if relation < 6 and (is_unordered == (relation == 5) or not knows_nan):
        return _FLOAT_RELATIONS[relation](a, b)
    has_nan = (a != a) | (b != b)
    if relation == 6:
        return has_nan if is_unordered else ~has_nan
    return _FLOAT_RELATIONS[relation](a, b) | has_nan if is_unordered else (a != b) & ~has_nan


def extremum(name: str, a: Any, b: Any, knows_nan: bool) -> Any:
    """`max` or `min`, which ignore a NaN. Over the reals, which is all that a proof is about, there is none."""
    return getattr(torch, f"f{name}" if knows_nan else f"{name}imum")(a, b)


def _external(operation: KernelOp) -> str:
    """The plain name of a function of libdevice, which has one for each type and for its quick form."""
    name = re.sub(r'^"__nv_(fast_)?|(_rn)?"$', "", operation.attributes["symbol"])
    names = (name, name.removesuffix("f"), re.sub(r"^[fd]|f$", "", name))
    return next((each for each in names if each in _ON_FLOATS or each in ("fmax", "fmin")), name)


def computed(operation: KernelOp, args: list[Any], knows_nan: bool) -> Any:
    """Raises `Unsupported` for any operation that is not one of these."""
    is_external = operation.name == "tt.extern_elementwise"
    name = _external(operation) if is_external else operation.name.partition(".")[2]
    if name == "addptr":
        return _advanced(operation, *args)
    if name == "select":
        return chosen(*args)
    if name == "bitcast":
        return _bitcast(operation, *args)
    if name == "andi" and operation.types[0].dtype == "bool":
        both: LaneMask = mask_of(args[0]) & mask_of(args[1])
        return both.known if both.rest is None else both
    args, dtype = [*map(plain, args)], operation.types[0].dtype if operation.types else ""
    if name in _CASTS:
        return _cast(operation, name, *args)
    if name in ("cmpi", "cmpf"):
        return _compared(operation, args[0], args[1], knows_nan)
    if name in _ON_INTEGERS and not is_external:
        return converted(
            _ON_INTEGERS[name](*alike(*(map(unsigned, args) if name.endswith("ui") else args))), dtype
        )
    if name in ("maxnumf", "minnumf", "fmax", "fmin"):
        return extremum("max" if "max" in name else "min", args[0], args[1], knows_nan)
    if name == "clampf":
        ignores = knows_nan and operation.number("propagateNan") != _PROPAGATE_NAN
        return extremum("min", extremum("max", args[0], args[1], ignores), args[2], ignores)
    if name in _ON_FLOATS:
        made = _ON_FLOATS[name](*map(tensor, args))
        return made if "float" in dtype else converted(made, dtype)
    what = {"tt.elementwise_inline_asm": "inline assembly", "tt.extern_elementwise": f"libdevice's {name}"}
    raise Unsupported(f"{what.get(operation.name, f'the operation {operation.name}')}, at {operation.place},")
