"""What becomes of the launches in one run of a callable."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from fusionverify.adapters.torch.triton.accesses import KernelMemory
from fusionverify.adapters.torch.triton.device import as_on_a_gpu
from fusionverify.adapters.torch.triton.machine import KernelMachine
from fusionverify.adapters.torch.triton.ttir import KernelModule, KernelOp, ValueType
from fusionverify.adapters.torch.triton.values import LaneMask, unseen
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Malformed, Unsupported, located

if TYPE_CHECKING:
    from fusionverify.adapters.torch.triton.launches import Launch

FIRST_CALL = -1
"""In the place of a configuration: the call on which an autotuner runs the kernel more than once."""
_LARGEST_GRID = (2**31 - 1, 65535, 65535)


@dataclass
class KernelSession:
    """Each autotuned kernel takes its `configuration`, counted round. With `is_real`, Triton itself runs the kernels.

    Only the loads at the `tainted` places, or all, leave garbage in the lanes that they mask off, and the others zeros.
    The other fields say what was seen.
    """

    configuration: int = 0
    is_real: bool = False
    knows_nan: bool = True
    tainted: Sequence[str] | None = None
    kernels: dict[str, None] = field(default_factory=dict)
    configurations: dict[str, Sequence[str]] = field(default_factory=dict)
    blocks: set[int] = field(default_factory=set)
    written: set[int] = field(default_factory=set)
    masked_loads: dict[str, None] = field(default_factory=dict)
    suspect: str = ""
    needs_a_gpu: str = ""
    takes_floats: bool = False
    notes: dict[str, None] = field(default_factory=dict)
    unread: dict[str, None] = field(default_factory=dict)

    @contextmanager
    def running(self, is_on_a_gpu: bool, home: str = "cpu") -> Iterator[None]:
        with ExitStack() as stack:
            if "triton" in sys.modules:
                from fusionverify.adapters.torch.triton.launches import intercepted

                stack.enter_context(intercepted(self._run, self._choose, is_on_a_gpu and not self._has_gpu))
            if is_on_a_gpu:
                stack.enter_context(as_on_a_gpu(home))
            yield

    def __post_init__(self) -> None:
        self._has_gpu = self.is_real and torch.cuda.is_available()

    def _choose(self, kernel: str, configurations: Sequence[str]) -> int | None:
        """Configurations of one name differ only in how a block is spread over threads."""
        names = self.configurations[kernel] = list(dict.fromkeys(configurations))
        return (
            None
            if self.configuration == FIRST_CALL
            else configurations.index(names[self.configuration % len(names)])
        )

    @property
    def count(self) -> int:
        """Of the sessions that it takes to try each configuration."""
        return max(map(len, self.configurations.values()), default=1)

    @property
    def chosen(self) -> list[str]:
        return [names[self.configuration % len(names)] for names in self.configurations.values()]

    @property
    def tuning(self) -> str:
        if self.configuration == FIRST_CALL:
            return f"the first call of {' and '.join(self.configurations)}, which the autotuner repeats"
        named = zip(self.configurations, self.chosen, strict=True)
        return " and ".join(f"{kernel} tuned to {name}" for kernel, name in named)

    def _garbage(self, load: KernelOp, empty: Any) -> Any:
        self.masked_loads[load.place] = None
        return empty if self.tainted is None or load.place in self.tainted else torch.zeros_like(empty)

    def _run(self, launch: "Launch") -> None:
        from fusionverify.adapters.torch.triton.launches import REFUSAL

        self.kernels[launch.name] = None
        self.takes_floats |= any(type(each) is float for each in launch.arguments.values())
        if any(size > most for size, most in zip(launch.grid, _LARGEST_GRID, strict=True)):
            raise RuntimeError(f"no GPU launches the grid {launch.grid}")
        try:
            module = launch.module()
            self.blocks |= {
                each.types[0].shape[0] for each in module.operations if each.name == "tt.make_range"
            }
            self.needs_a_gpu = self.needs_a_gpu or _beyond_the_interpreter(module)
            if min(launch.grid) > 0:
                self._really(launch) if self.is_real else self._evaluate(launch, module)
        except (REFUSAL, Malformed, Unsupported, MemoryError):
            raise
        except Exception as error:  # It is no fault of the kernel's.
            raise Unsupported(f"something in {launch.name} on which we meet {located(error)},") from None

    def _really(self, launch: "Launch") -> None:
        if self.needs_a_gpu and not self._has_gpu:
            raise Unsupported(self.needs_a_gpu)
        with unseen():
            launch.on_the_gpu() if self._has_gpu else launch.in_the_interpreter()

    def _evaluate(self, launch: "Launch", module: KernelModule) -> None:
        types = module.kernel.regions[0][0].types
        parameters = next(
            each for each in (list(launch.parameters(k)) for k in (2, 1, 0)) if len(each) == len(types)
        )
        with unseen():
            is_dry = any(isinstance(x, torch.Tensor) and x.is_meta for _, x in parameters)
        programs = _corners(launch.grid) if is_dry else _all_of(launch.grid)
        memory = KernelMemory(launch.name, programs, self._garbage, self.unread)
        machine = KernelMachine(
            module, memory, launch.grid, programs, self.knows_nan, self.notes, self.unread
        )
        args = [_argument(memory, *each, kind) for each, kind in zip(parameters, types, strict=True)]
        with np.errstate(all="ignore"), torch.no_grad(), torch.autocast("cpu", enabled=False):
            machine.call(module.kernel, args, LaneMask(np.array([True])))
        memory.check_races()
        self.written |= memory.written
        self.suspect = self.suspect or memory.suspect


def _beyond_the_interpreter(module: KernelModule) -> str:
    types = {each.dtype for operation in module.operations for each in operation.types}
    if any(each.name == "tt.extern_elementwise" for each in module.operations):
        return "Triton's interpreter has no libdevice"
    wrong = sorted(each for each in types if each.startswith(("bfloat", "float8")))
    return f"Triton's interpreter is wrong in {wrong[0]}" if wrong else ""


def _all_of(grid: Sequence[int]) -> Array:
    return np.indices(grid[::-1], np.int32).reshape(3, -1)[::-1].T


def _corners(grid: Sequence[int]) -> Array:
    """The programs in which the largest offsets are likely."""
    ids = (dict.fromkeys((0, size // 2, max(size - 2, 0), size - 1)) for size in grid)
    return np.array(list(itertools.product(*ids)), np.int32)


def _argument(memory: KernelMemory, name: str, value: Any, kind: ValueType) -> Any:
    if kind.is_pointer:
        return memory.pointer(name, value)
    if "float" in kind.dtype:
        return torch.full((1,), value, dtype=getattr(torch, kind.dtype))
    return np.array([value]).astype(kind.dtype)
