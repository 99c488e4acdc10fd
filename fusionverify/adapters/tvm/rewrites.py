"""TVM's own rewrites. The text of a function may be copied into repro.py, so it may use only `tvm`."""

from typing import Any

import tvm
import tvm.relax


def fuse_reduction_epilogue(module: Any, step: dict[str, Any] | None = None) -> Any:
    schedule = tvm.s_tir.Schedule(module, error_render_level="fast")
    schedule.fuse_reduction_epilogue(*step["args"] if step else ("reduce", "epilogue"))
    return schedule.mod


def apply_step(module: Any, step: dict[str, Any]) -> Any:
    schedule = tvm.s_tir.Schedule(module, error_render_level="fast")

    def resolved(value: Any) -> Any:
        if isinstance(value, dict):
            block, depth = value["loop"]
            return schedule.get_loops(block)[depth]
        return [resolved(each) for each in value] if isinstance(value, list) else value

    keywords = {key: resolved(value) for key, value in step.get("keywords", {}).items()}
    getattr(schedule, step["name"])(*map(resolved, step.get("args", ())), **keywords)
    return schedule.mod


def AdjustMatmulOrder(module: Any) -> Any:
    return tvm.relax.transform.AdjustMatmulOrder()(module)


def CombineParallelMatmul(module: Any) -> Any:
    return tvm.relax.transform.CombineParallelMatmul()(module)


def ExpandMatmulOfSum(module: Any) -> Any:
    return tvm.relax.transform.ExpandMatmulOfSum()(module)


def FuseTransposeMatmul(module: Any) -> Any:
    return tvm.relax.transform.FuseTransposeMatmul()(module)


def ReorderTakeAfterMatmul(module: Any) -> Any:
    return tvm.relax.transform.ReorderTakeAfterMatmul()(module)


def ReorderPermuteDimsAfterConcat(module: Any) -> Any:
    return tvm.relax.transform.ReorderPermuteDimsAfterConcat()(module)


def FoldConstant(module: Any) -> Any:
    return tvm.relax.transform.FoldConstant()(module)


def FuseOps(module: Any) -> Any:
    passes = tvm.relax.transform
    for step in (passes.LegalizeOps(), passes.AnnotateTIROpPattern(), passes.FuseOps(), passes.FuseTIR()):
        module = step(module)
    return module


def FoldBatchnormToConv2D(module: Any) -> Any:
    return tvm.relax.transform.FoldBatchnormToConv2D()(module)


def DataflowUseInplaceCalls(module: Any) -> Any:
    return tvm.relax.transform.DataflowUseInplaceCalls()(module)


def FuseOpsByPattern(module: Any) -> Any:
    from tvm.relax.dpl import is_op, wildcard

    patterns = []
    for name, op in (("dense", "relax.matmul"), ("conv", "relax.nn.conv2d")):
        biased = is_op("relax.add")(is_op(op)(wildcard(), wildcard()), wildcard())
        # An earlier pattern has priority.
        patterns += [(f"cpu.{name}_bias_relu", is_op("relax.nn.relu")(biased)), (f"cpu.{name}_bias", biased)]
    return tvm.relax.transform.FuseOpsByPattern(patterns)(module)


def ConvertLayout(module: Any) -> Any:
    return tvm.relax.transform.ConvertLayout({"relax.nn.conv2d": ["NHWC", "OHWI"]})(module)


def scheduled(module: Any, rule: str) -> Any:
    """For a GPU without tensor cores."""
    from tvm.s_tir import dlight

    with tvm.target.Target({"kind": "cuda", "arch": "sm_60", "max_shared_memory_per_block": 49152}):
        return dlight.ApplyDefaultSchedule(getattr(dlight.gpu, rule)())(module)


def Matmul(module: Any) -> Any:
    return scheduled(module, "Matmul")


def GEMV(module: Any) -> Any:
    return scheduled(module, "GEMV")


def LowBatchGEMV(module: Any) -> Any:
    return scheduled(module, "LowBatchGEMV")


def Reduction(module: Any) -> Any:
    return scheduled(module, "Reduction")


def GeneralReduction(module: Any) -> Any:
    return scheduled(module, "GeneralReduction")


def RMSNorm(module: Any) -> Any:
    return scheduled(module, "RMSNorm")


def Transpose(module: Any) -> Any:
    return scheduled(module, "Transpose")


def Fallback(module: Any) -> Any:
    return scheduled(module, "Fallback")
