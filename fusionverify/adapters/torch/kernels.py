"""Where a kernel does more than its schema or its decomposition says, these say it in other calls."""

from collections.abc import Callable, Mapping
from typing import Any

import torch


def _in_common_type(op: Any, a: Any, b: Any) -> Any:
    """A single number of a wider integer type is cast down first, so 256 beside an int8 is false."""
    common = torch.result_type(a, b)
    return op(a.to(common), b.to(common))


def _with_statistics(given: Mapping[str, Any]) -> Any:
    """Batch normalisation in training writes to its running statistics, and its schema does not say so."""
    x, momentum = given["input"], given["momentum"]
    made = torch.ops.aten.native_batch_norm(
        x, given["weight"], given["bias"], None, None, True, momentum, given["eps"]
    )
    variance, mean = torch.var_mean(x.to(given["running_mean"].dtype), [0, *range(2, x.dim())])
    for name, new in (("running_mean", mean), ("running_var", variance)):
        given[name].copy_((1 - momentum) * given[name] + momentum * new)
    return made


def as_the_kernel(name: str, op: Any, given: Mapping[str, Any]) -> Callable[..., Any] | None:
    """None for any call that is as it seems."""
    is_logical = name in ("logical_and", "logical_or", "logical_xor") and "out" not in given
    if is_logical and given["self"].dtype != given["other"].dtype:
        return lambda a, b: _in_common_type(op, a, b)
    is_batch_norm = name in ("native_batch_norm", "_native_batch_norm_legit") and "out" not in given
    if is_batch_norm and given["training"] and given.get("running_mean") is not None:
        return lambda *args, **kwargs: _with_statistics(given)
    return None
