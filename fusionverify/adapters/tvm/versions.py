"""Everything that differs between the supported versions of TVM."""

from typing import Any

import tvm
from tvm import s_tir, tirx

_RECENT = hasattr(s_tir, "SBlock")
SBlock = (s_tir if _RECENT else tirx).SBlock
SBlockRealize = (s_tir if _RECENT else tirx).SBlockRealize
verify_function = (s_tir if _RECENT else tirx).analysis.verify_well_formed
LOAD = tvm.ir.TensorLoad if _RECENT else tirx.BufferLoad
SPELLINGS = (
    {"home": "tvm.s_tir", "load": "tvm.ir.TensorLoad", "buffer": "source", "analyzer": "tvm.sym"}
    if _RECENT
    else {"home": "tvm.tirx", "load": "tvm.tirx.BufferLoad", "buffer": "buffer", "analyzer": "tvm.arith"}
)
"""The same differences, as a repro.py writes them."""


def buffer_of(access: Any) -> Any:
    """The buffer of a load or a region."""
    return access.source if _RECENT else access.buffer


def analyzer() -> Any:
    return (tvm.sym if _RECENT else tvm.arith).Analyzer()


def constant_data(constant: Any) -> Any:
    """The tensor of a Relax constant."""
    return constant.value if _RECENT else constant.data
