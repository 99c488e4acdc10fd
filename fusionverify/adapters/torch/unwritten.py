"""Whether a result of kernels depends on what new memory holds, or on a lane that a load has masked off."""

from collections.abc import Sequence
from typing import Any

import torch

from fusionverify.adapters.torch import private
from fusionverify.adapters.torch.invocations import Invocation
from fusionverify.adapters.torch.triton.session import KernelSession
from fusionverify.adapters.torch.triton.values import peek
from fusionverify.ir.errors import Malformed
from fusionverify.ir.printing import show_element
from fusionverify.ir.reasons import Reason


class _Filling(private.DispatchMode):
    """New memory holds this number, where it otherwise holds NaN or the largest integer."""

    supports_higher_order_operators = True

    def __init__(self, number: int) -> None:
        super().__init__()
        self._number = number

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = op(*args, **(kwargs or {}))
        if isinstance(op, private.Overload) and op.namespace == "aten" and "empty" in op.__name__:
            number = self._number if made.is_floating_point() else bool(self._number) and 1
            torch.empty(0, dtype=made.dtype).set_(made.untyped_storage()).fill_(number)
        return made


def _first_difference(call: Invocation, tainted: Sequence[str] | None) -> tuple[str, KernelSession]:
    """A maximum ignores a NaN and a minimum a large number, so the garbage is each in turn."""
    session, runs = call.session(tainted=tainted), []
    for mode in (None, _Filling(0), _Filling(400)):
        inputs = call.example_inputs()
        outputs = call(inputs, mode, session=call.session(tainted=tainted) if mode else session)
        runs.append([peek(x.detach() + 0 if x.itemsize > 1 else x.detach()) for x in (*outputs, *inputs)])
    for name, first, *others in zip([*call.output_names, *call.example], *runs, strict=True):
        for other in others:
            if (differs := first != other).any():
                return show_element(
                    name, [int(each[0]) for each in differs.nonzero()] if differs.ndim else []
                ), session
    return "", session


def check_written(call: Invocation) -> None:
    """Raises `Malformed` if it does, on the example."""
    element, session = _first_difference(call, None)
    if not element:
        return
    of_memory, alone = _first_difference(call, ()) if session.masked_loads else (element, session)
    if of_memory:
        kernels = " or ".join(session.kernels)
        why = alone.suspect or f"no program of {kernels} writes it, or something that it is computed from"
        raise Malformed(Reason.UNWRITTEN, f"{of_memory} keeps what torch.empty held: {why}")
    place = next((each for each in session.masked_loads if _first_difference(call, [each])[0]), "a line")
    raise Malformed(
        Reason.UNWRITTEN,
        f"{element} depends on lanes that the load at {place} masks off, and it has no `other`",
    )
