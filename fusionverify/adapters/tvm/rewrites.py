"""TVM's own rewrites. The text of each function is copied into repro.py, so it may use only `tvm`."""

from typing import Any

import tvm


def fuse_reduction_epilogue(module: Any) -> Any:
    schedule = tvm.s_tir.Schedule(module, error_render_level="fast")
    schedule.fuse_reduction_epilogue("reduce", "epilogue")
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
