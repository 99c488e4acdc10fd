"""Telling a gap in TVM's default pipeline from a program that is at fault."""

from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from fusionverify.adapters.tvm.relax_models import operand_types
from fusionverify.adapters.tvm.relax_values import attributes_of, dimensions


def _calls_to_lower(module: Any) -> list[Any]:
    calls: list[Any] = []
    functions = [each for each in module.functions.values() if isinstance(each, relax.Function)]
    tvm_ffi.structural_walk(functions, (relax.Call, calls.append))
    return [each for each in calls if isinstance(each.op, tvm.ir.Op) and each.op.has_attr("FLegalize")]


def _layouts(call: Any) -> list[str]:
    attributes = attributes_of(call.attrs).items()
    return [value for name, value in attributes if name.endswith("layout") and isinstance(value, str)]


def _is_lowered(call: Any) -> bool:
    try:
        return not _calls_to_lower(relax.transform.LegalizeOps()(alone(call)))
    except Exception:
        return False


def alone(call: Any) -> Any:
    """A module that makes only this call, and takes its tensors as parameters."""
    params = [relax.Var(f"p{k}", kind) for k, kind in enumerate(operand_types(call))]
    builder, rest = relax.BlockBuilder(), iter(params)

    def operand(arg: Any) -> Any:
        fields: Any = getattr(arg.ty, "fields", ())
        if len(fields) and isinstance(fields[0], relax.TensorType):
            return relax.Tuple([next(rest) for _ in fields])
        return next(rest) if isinstance(arg.ty, relax.TensorType) else arg

    with builder.function("main", params):
        builder.emit_func_output(
            builder.emit(relax.Call(call.op, [*map(operand, call.args)], call.attrs, call.ty_args))
        )
    return builder.get()


def layout_without_kernel(module: Any) -> str | None:
    """A call that TVM accepts and cannot lower in its layout, which is then meant for another code generator.

    A call whose operands have lost their shapes cannot be lowered in any layout, and so is no such call.
    """
    for call in _calls_to_lower(module):
        layouts, kinds = _layouts(call), operand_types(call)
        if not layouts or any(dimensions(kind) is None for kind in kinds):
            continue
        try:
            alone(call)
        except Exception:  # TVM's own inference of types rejects the call.
            return None
        if not _is_lowered(call):
            return f"{call.op.name} in the layout {', '.join(layouts)}"
    return None
