"""Our own fusions, for our programs and for a compiler's alike."""

from typing import Any

from fusionverify.adapters.form import adapter, form_of_object
from fusionverify.fusion import epilogue as epilogue_fusion
from fusionverify.ir.errors import Declined, Malformed, Unsupported, UsageError
from fusionverify.ir.loops import Loops
from fusionverify.ir.programs import Program, check_program


def _lifted(program: object) -> Program:
    tool = adapter(form_of_object(program))
    try:
        lifted = tool.lift(tool.adopt(program))
        check_program(lifted)
    except Unsupported as gap:
        raise Declined(f"modelled: {gap} is not modelled") from None
    except Malformed as defect:
        raise UsageError(f"the program is malformed: {defect}") from None
    return lifted


def fuse_reduction_epilogue(program: Any, reduction: str = "reduce", epilogue: str = "epilogue") -> Any:
    """Fuse the two blocks of these names in a loop program, a PrimFunc or an IRModule.

    Returns a new program of the same kind, or raises `Declined` with the condition that does not hold.
    """
    lifted = _lifted(program)
    if not isinstance(lifted, Loops):
        raise UsageError("fuse_reduction_epilogue takes a loop program or a PrimFunc, and got a graph")
    fused = epilogue_fusion.fuse_reduction_epilogue(lifted, reduction, epilogue)
    return adapter(form_of_object(program)).replace_entry(program, fused)
