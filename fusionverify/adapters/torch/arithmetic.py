"""Eager mode with other floats: all of them float64, or each rounding exaggerated."""

import re
from typing import Any

import torch

from fusionverify.adapters.torch import private
from fusionverify.adapters.torch.custom import written_by
from fusionverify.ir.backend import disturbance
from fusionverify.ir.errors import Unsupported

# These only move or choose values, or make exact ones.
_NEVER_ROUND = re.compile(
    r"clone|copy|fill|empty|zero|ones|full|arange|scalar_tensor|lift|cat$|stack|index_(?!add)|index$|gather|embedding$"
    r"|scatter_?$|where|max|min|clamp|relu|abs|neg|sort|topk|pad|repeat|flip|roll|tri[lu]|view|split|unbind"
)
_APPROXIMATED = re.compile(r"sigmoid|tanh|erf|(?<!r)elu|softplus|mish|silu|log(?!1p)|sin|cos")


def widened(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return torch.float64 if value.is_floating_point else torch.complex128 if value.is_complex else value
    if isinstance(value, torch.Tensor) and not value.is_mkldnn:
        return value.to(widened(value.dtype))
    return value


class WideMode(private.DispatchMode):
    """Every float that an operator takes or gives is a float64. The inputs of the program must be so already."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not isinstance(op, private.Overload) and (inner := private.unfunctionalised(op)):
            with self:
                return inner(*args, **(kwargs or {}))
        if not isinstance(op, private.Overload) or op is torch.ops.aten.view.dtype:
            raise Unsupported(f"{op} in float64")
        args, kwargs = private.tree_map(widened, (args, kwargs or {}))
        if op.namespace != "aten" and (kernel := private.python_kernel(op)):
            with self:
                return kernel(*args, **kwargs)
        return private.tree_map(widened, op(*args, **kwargs))


class ShakenMode(private.DispatchMode):
    """Each operator that rounds errs at random, by more than it can."""

    supports_higher_order_operators = True

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._random = torch.Generator().manual_seed(seed)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if not isinstance(op, private.Overload) or op.is_view or torch.Tag.inplace_view in op.tags:
            return result
        name = op.overloadpacket.__name__
        operands = [x for x in private.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        is_narrowing = name in ("_to_copy", "copy_") and operands[-1].itemsize > result.itemsize
        is_move = op.namespace == "aten" and _NEVER_ROUND.search(name) and "softmax" not in name
        if is_narrowing or not is_move:
            made = private.tree_leaves((result, written_by(op, args, kwargs or {})))
            for x in {id(x): x for x in made if isinstance(x, torch.Tensor)}.values():
                self._shake(x, operands, bool(_APPROXIMATED.search(name)))
        return result

    def _shake(self, x: Any, operands: list[Any], is_approximate: bool) -> None:
        if (
            x.dtype not in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
            or x.layout != torch.strided
        ):
            return
        wide, dtype, largest = x.double(), str(x.dtype).removeprefix("torch."), torch.finfo(x.dtype).max
        if (
            not x.numel()
            or 0 in x.stride()
            or (not is_approximate and not wide.frac().any() and wide.abs().max() < 16)
        ):
            return
        terms = max((max(*y.shape, y.numel() // x.numel(), 1) for y in operands), default=1)
        absolute = is_approximate * min(disturbance(dtype), disturbance("float32"))
        spread = torch.empty_like(wide).uniform_(-1, 1, generator=self._random)
        moved = wide + spread * (disturbance(dtype, terms) * wide.abs() + absolute)
        x.copy_(torch.where(moved.abs() <= largest, moved, wide))
