"""Run with `pytest examples/bias_pass --runxfail` to see the failure."""

import pytest
from passes import fuse_fixed, fuse_with_bug

import fusionverify as fv

PROGRAMS = fv.strategies.reduction_epilogues(only=["relu", "second-addend", "broadcast-bias", "sizes"])


@pytest.mark.xfail(strict=True, reason="a ReLU or a second addend is applied at every step")
@fv.verify_rewrite(PROGRAMS, form="tir")
def test_with_bug(mod):
    return fuse_with_bug(mod)


@fv.verify_rewrite(PROGRAMS, form="tir")
def test_fixed(mod):
    return fuse_fixed(mod)
