"""A small pass with a bug, and the same pass fixed."""

import tvm

import fusionverify as fv


def fuse_with_bug(module):
    """Trusts TVM's primitive with any epilogue, though it applies a ReLU at every step."""
    schedule = tvm.s_tir.Schedule(module)
    schedule.fuse_reduction_epilogue("reduce", "epilogue")
    return schedule.mod


def fuse_fixed(module):
    """Gives the primitive only `result + bias`, and declines any other epilogue."""
    schedule = tvm.s_tir.Schedule(module)
    value = schedule.get(schedule.get_sblock("epilogue")).body.value
    if not isinstance(value, tvm.tirx.Add) or not all(
        hasattr(side, "indices") for side in (value.a, value.b)
    ):
        raise fv.Declined("the epilogue is not a plain bias")
    return fuse_with_bug(module)
