"""Holding a verdict against plain runs of the two programs."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fusionverify.adapters.onnx.running import reference
from fusionverify.ir.dtypes import FLOATS, Array, numpy_type, widest
from fusionverify.ir.programs import Port

_LARGEST_CONSTANT, _LARGEST_EXPONENT = 1e5, 50.0
Run = Callable[[Mapping[str, Array]], Sequence[Array]]


def probes(ports: Sequence[Port], seed: int, large: bool = True) -> Iterator[dict[str, Array]]:
    """Small whole numbers of each sign, on which most sums are exact, and then `large` multiples of 41."""
    random = np.random.default_rng(seed)
    for low, high, factor in ((-2, 3, 1), (0, 2, 1), (1, 4, 1), (1, 2, 1), (-3, 0, 1), (0, 3, 41))[
        : 5 + large
    ]:
        yield {
            p.name: np.asarray(random.integers(low, high, p.shape) * factor).astype(numpy_type(p.dtype))
            for p in ports
        }


def _try(run: Run, inputs: Mapping[str, Array]) -> Sequence[Array] | None:
    try:
        return run({name: values.copy() for name, values in inputs.items()})
    except Exception:
        return None


def differ(before: Run, after: Run, inputs: Mapping[str, Array], exactly: bool = False) -> bool | None:
    """None where *before* is not defined. Unless `exactly`, floats may differ by far more than they round."""
    old = _try(before, inputs)
    if old is None or not all(np.isfinite(widest(np.asarray(each))).all() for each in old):
        return None
    new = _try(after, inputs)
    return (
        new is None
        or len(old) != len(new)
        or any(_unlike(np.asarray(a), np.asarray(b), exactly) for a, b in zip(old, new, strict=True))
    )


def casts_out_of_range(by_reference: Run, inputs: Mapping[str, Array]) -> bool:
    """The standard leaves such a cast undefined, and no result shows it. NumPy warns of it."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        _try(by_reference, inputs)
    return any("invalid value encountered in cast" in str(each.message) for each in caught)


def _unlike(a: Any, b: Any, exactly: bool) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return True
    if exactly or a.dtype.name not in FLOATS:
        return not np.array_equal(a, b)
    tolerance = max(64 * FLOATS[a.dtype.name].unit, 1e-4)
    return not np.allclose(
        widest(a), widest(b), tolerance, tolerance * max(1, np.median(np.abs(widest(a))) if a.size else 0)
    )


def _in_double(model: Any, narrow: set[int], largest: float) -> Run:
    wide = onnx.ModelProto()
    wide.CopyFrom(model)
    graph, attributes = wide.graph, [each for node in wide.graph.node for each in node.attribute]
    graph.ClearField("value_info")
    for attribute in attributes:
        if attribute.name in ("value_float", "value_floats") and TensorProto.FLOAT in narrow:
            values = np.array(helper.get_attribute_value(attribute), np.float32)
            attribute.CopyFrom(helper.make_attribute("value", numpy_helper.from_array(values)))
    for tensor in (*graph.initializer, *(each.t for each in attributes if each.HasField("t"))):
        if tensor.data_type in narrow:
            values = numpy_helper.to_array(tensor).astype(np.float64)
            capped = np.where(np.isinf(values), values, values.clip(-largest, largest))
            tensor.CopyFrom(numpy_helper.from_array(capped, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i in narrow:
            attribute.i = TensorProto.DOUBLE
    run = reference(wide)
    return lambda inputs: run(
        None,
        {
            name: each.astype(np.float64) if each.dtype.name in FLOATS else each
            for name, each in inputs.items()
        },
    )


def agree_in_double(before: Any, after: Any, trials: Sequence[Mapping[str, Array]], is_steep: bool) -> bool:
    """With the float types of *before* widened, and no constant so large that it swallows an addend or overflows exp.

    A proof is about real numbers, so a difference that this removes is not against it.
    """
    graph = before.graph
    used = {each.type.tensor_type.elem_type for each in graph.input} | {
        each.data_type for each in graph.initializer
    }
    narrow = used & {TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT} | {TensorProto.DOUBLE}
    largest = _LARGEST_EXPONENT if is_steep else _LARGEST_CONSTANT
    old, new = (_in_double(side, narrow, largest) for side in (before, after))
    return all(differ(old, new, inputs) is False for inputs in trials)
