"""TVM's attributes and annotations that do not change a result, each with its reason. Any other stops the proof."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

HARMLESS = {
    "global_symbol": "is part of the interface",
    "fusionverify.*": "is read with the weights",
    "s_tir": "chooses the dialect of the printed text",
    "*.noalias": "promises that the arguments do not overlap, as every proof assumes",
    **dict.fromkeys(("*.is_scheduled", "*.is_entry_func", "target"), "says how to compile"),
    **dict.fromkeys(
        (
            "op_pattern",
            "op_attrs",
            "operator_name",
            "Primitive",
            "Composite",
            "PartitionedFromPattern",
            "num_input",
        ),
        "is a hint for later passes",
    ),
    **dict.fromkeys(
        ("relax.force_pure", "relax.rewrite_cuda_graph.*", "layout_free_*"), "is a hint for later passes"
    ),
    "Codegen": "hands the function to another code generator, which must compute its body",
    **dict.fromkeys(("meta_schedule.*", "schedule_rule"), "guides the tuner"),
    **dict.fromkeys(("pragma_auto_unroll_max_step", "pragma_unroll_explicit"), "unrolls a loop in its order"),
    "pragma_vectorize": "is a hint that no pass reads",
    "axis": "records which axis a softmax was written for",
    "buffer_dim_align": "pads the strides of an inner buffer",
    "*.script_parsing_detect_access": "tells the parser to infer the regions, which are checked",
}


@cache
def _is_harmless(key: str) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in HARMLESS)


def unknown(found: Any) -> dict[str, str]:
    """`found` holds the attributes of a function or a module, or annotations."""
    return {
        str(key): str(value) for key, value in (found.items() if found else ()) if not _is_harmless(str(key))
    }


def unread_keys(found: Any, word: str) -> Iterator[str]:
    return (f"the {word} {key}" for key in unknown(found))


def field_names(node: Any) -> list[str]:
    """Every field of a TVM object, from TVM's own reflection."""
    names, info = [], type(node).__tvm_ffi_type_info__
    while info is not None:
        names += [field.name for field in info.fields]
        info = info.parent_type_info
    return names
