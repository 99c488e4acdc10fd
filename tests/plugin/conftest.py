from functools import partial

import pytest
from helpers import PLAIN

PREAMBLE = """
import ctypes, os, time
import pytest
import fusionverify as fv
from fusionverify import strategies

RELU = strategies.reduction_epilogues(only=["relu", "batched"])

def by_tvm(mod):
    import tvm
    schedule = tvm.s_tir.Schedule(mod)
    schedule.fuse_reduction_epilogue("reduce", "epilogue")
    return schedule.mod
"""


@pytest.fixture
def suite(pytester):
    """Writes a test file, and returns a function that runs pytest on it in a process of its own."""

    def write(text):
        pytester.makepyfile(test_it=PREAMBLE + text)
        return partial(pytester.runpytest_subprocess, PLAIN)

    return write
