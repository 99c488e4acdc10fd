"""TVM's own rewrites. The text of each function is copied into repro.py, so it may use only `tvm`."""

from typing import Any

import tvm


def fuse_reduction_epilogue(module: Any) -> Any:
    schedule = tvm.s_tir.Schedule(module, error_render_level="fast")
    schedule.fuse_reduction_epilogue("reduce", "epilogue")
    return schedule.mod
