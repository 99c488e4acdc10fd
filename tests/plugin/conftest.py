import pytest

PREAMBLE = """
import ctypes, os, time
import pytest, tvm
import fusionverify as fv
from fusionverify import strategies

RELU = strategies.reduction_epilogues(only=["relu", "batched"])

def by_tvm(mod):
    schedule = tvm.s_tir.Schedule(mod)
    schedule.fuse_reduction_epilogue("reduce", "epilogue")
    return schedule.mod
"""


@pytest.fixture
def suite(pytester):
    """Writes a test file, and returns a function that runs pytest on it in a process of its own."""

    def write(text):
        pytester.makepyfile(test_it=PREAMBLE + text)
        return pytester.runpytest_subprocess

    return write
