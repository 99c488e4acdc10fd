"""Running a kernel's operations, for all its programs in step. A branch runs under the mask of the programs that take it."""

import graphlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from fusionverify.adapters.torch.triton import lanes
from fusionverify.adapters.torch.triton.accesses import KernelMemory
from fusionverify.adapters.torch.triton.ttir import BasicBlock, KernelModule, KernelOp
from fusionverify.adapters.torch.triton.values import (
    LaneMask,
    Pointer,
    alike,
    chosen,
    converted,
    mask_of,
    moved,
    peek,
    plain,
    settled,
    spread,
    tensor,
)
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Unsupported

TF32_NOTE = "tl.dot rounds its operands to tf32, which is the kernel's stated precision: it is read as exact"
_IDLE = {"tt.print", "tt.assert", "llvm.intr.assume", "gpu.barrier", "ttg.barrier", "ttg.local_barrier"}
_FOLDS = {"addf": "sum", "addi": "sum", "mulf": "prod", "maxnumf": "amax", "minnumf": "amin"}
_FOLDS |= {"maximumf": "amax", "minimumf": "amin", "maxsi": "amax", "minsi": "amin"}
_ORDERLESS = {*_FOLDS, "muli", "andi", "ori", "xori", "maxui", "minui"}
_MOST_STEPS, _FEW_STEPS, _TF32 = 100_000, 4, 0


def _shape_of(x: Any) -> tuple[int, ...]:
    return tuple(x[0].shape if isinstance(x, Pointer | LaneMask) else x.shape)


class KernelMachine:
    """`programs` has the three ids of each program that is run, out of the `grid`.

    Without `knows_nan`, operations are written as they are over the reals. `notes` and `unread` are as for a graph.
    """

    def __init__(
        self,
        module: KernelModule,
        memory: KernelMemory,
        grid: Sequence[int],
        programs: Array,
        knows_nan: bool,
        notes: dict[str, None],
        unread: dict[str, None],
    ) -> None:
        self._module, self._memory, self._grid, self._programs = module, memory, grid, programs
        self._knows_nan, self._notes, self._unread = knows_nan, notes, unread
        self._values: dict[str, Any] = {}

    def call(self, function: KernelOp, args: Sequence[Any], active: LaneMask) -> list[Any]:
        """Its blocks branch only forwards. Each runs once, for the programs that have come to it."""
        outer, self._values = self._values, {}
        blocks = {block.label: block for block in function.regions[0]}
        edges = {label: block.operations[-1].successors for label, block in blocks.items()}
        arrivals, results = {next(iter(blocks)): [(active, list(args))]}, list[tuple[LaneMask, list[Any]]]()
        for label in reversed(list(graphlib.TopologicalSorter(edges).static_order())):
            if ways := [way for way in arrivals.pop(label, []) if way[0].known.any()]:
                here, given = self._joined(ways)
                last, args = blocks[label].operations[-1], self._block(blocks[label], given, here)
                if last.name == "cf.cond_br":
                    split = 1 + last.numbers("operandSegmentSizes")[1]
                    taken = (
                        (here & mask_of(args[0]), args[1:split]),
                        (here & mask_of(~plain(args[0])), args[split:]),
                    )
                    for successor, way in zip(last.successors, taken, strict=True):
                        arrivals.setdefault(successor, []).append(way)
                else:
                    (arrivals.setdefault(last.successors[0], []) if last.successors else results).append(
                        (here, args)
                    )
        self._values = outer
        return self._joined(results)[1] if results and results[0][1] else []

    def _joined(self, ways: Sequence[tuple[LaneMask, list[Any]]]) -> tuple[LaneMask, list[Any]]:
        (mask, values), *others = ways
        for other, given in others:
            values = [chosen(other, new, old) for new, old in zip(given, values, strict=True)]
            a, b = alike(mask, other)
            mask = LaneMask(mask.known | other.known) & mask_of(a | b)
        return mask, values

    def _block(self, block: BasicBlock, args: Sequence[Any], active: LaneMask) -> list[Any]:
        """The operands of its last operation."""
        self._values.update(zip(block.parameters, args, strict=True))
        for operation in block.operations[:-1]:
            made = self._apply(operation, [self._values[name] for name in operation.operands], active)
            self._values.update(
                zip(operation.results, made if isinstance(made, list) else [made], strict=False)
            )
        return [self._values[name] for name in block.operations[-1].operands]

    def _apply(self, operation: KernelOp, args: list[Any], active: LaneMask) -> Any:
        shape = operation.types[0].shape if operation.types else ()
        given = operation.operand_types[0].shape if operation.operand_types else ()
        match operation.name:
            case name if name in _IDLE:
                return []
            case "arith.constant":
                return lanes.constant(operation)
            case "ub.poison":
                zeros = np.zeros((1,) * (1 + len(shape)), np.int64)
                return (
                    Pointer(zeros)
                    if operation.types[0].is_pointer
                    else converted(zeros, operation.types[0].dtype)
                )
            case "tt.get_program_id":
                ids = self._programs[:, operation.number("axis")]
                return ids if ids.any() else ids[:1]
            case "tt.get_num_programs":
                return np.array([self._grid[operation.number("axis")]], np.int32)
            case "tt.make_range":
                return np.arange(operation.number("start"), operation.number("end"), dtype=np.int32)[None]
            case "tt.load" | "tt.store" | "tt.atomic_rmw":
                return self._access(operation, args, active.with_rank(len(given)))
            case "tt.call":
                return self.call(
                    self._module.functions[operation.attributes["callee"].strip('@"')], args, active
                )
            case "scf.if":
                return self._branch(operation, plain(args[0]), active)
            case "scf.for":
                return self._for(operation, args, active)
            case "scf.while":
                return self._while(operation, args, active)
            case "tt.reduce" | "tt.scan" | "tt.dot" if self._memory.is_dry:
                return [
                    tensor(converted(np.zeros((1,) * (1 + len(t.shape))), t.dtype)) for t in operation.types
                ]
            case "tt.reduce":
                return self._reduce(operation, [spread(plain(x), given) for x in args], active)
            case "tt.scan":
                return self._scan(operation, [tensor(spread(plain(x), given)) for x in args], active)
            case "tt.dot":
                return self._dot(operation, args)
        made = self._rearranged(operation, args, given, shape)
        return lanes.computed(operation, args, self._knows_nan) if made is None else made

    def _rearranged(
        self, operation: KernelOp, args: list[Any], given: Sequence[int], shape: Sequence[int]
    ) -> Any:
        """None for an operation that does more than move lanes."""
        match operation.name:
            case "tt.broadcast":
                return args[0]
            case "tt.splat" | "tt.unsplat":
                return moved(args[0], lambda x: x.reshape(len(x), *[1] * len(shape)))
            case "tt.expand_dims":
                at = 1 + operation.number("axis")
                return moved(args[0], lambda x: x.reshape(*x.shape[:at], 1, *x.shape[at:]))
            case "tt.reshape":
                if "allow_reorder" in operation.attributes and not self._is_only_reduced(operation):
                    self._unread[f"the order of the lanes after the reshape at {operation.place}"] = None
                if [n for n in given if n > 1] == [n for n in shape if n > 1]:
                    return moved(args[0], lambda x: x.reshape(len(x), *_kept(x.shape[1:], given, shape)))
                return moved(spread(args[0], given), lambda x: x.reshape(len(x), *shape))
            case "tt.trans":
                order = [0, *(1 + axis for axis in operation.numbers("order"))]
                return moved(
                    args[0], lambda x: x.transpose(order) if isinstance(x, np.ndarray) else x.permute(order)
                )
            case "tt.split":
                return [moved(spread(args[0], given), lambda x, k=k: x[..., k]) for k in (0, 1)]
            case "tt.join" | "tt.cat" if not isinstance(args[0], Pointer):
                a, b = alike(*(spread(plain(x), given) for x in args))
                library: Any = np if isinstance(a, np.ndarray) else torch
                both = [library.broadcast_to(x, (max(len(a), len(b)), *given)) for x in (a, b)]
                return (
                    library.stack(both, -1) if operation.name == "tt.join" else library.concatenate(both, 1)
                )
            case "tt.gather":
                x, at = tensor(spread(plain(args[0]), given)), tensor(spread(args[1], shape)).long()
                count = max(len(x), len(at))
                return x.expand(count, *given).gather(1 + operation.number("axis"), at.expand(count, *shape))
        return None

    def _is_only_reduced(self, operation: KernelOp) -> bool:
        users = (each for each in self._module.operations if operation.results[0] in each.operands)
        return all(each.name == "tt.reduce" and not each.types[0].shape for each in users)

    def _access(self, operation: KernelOp, args: list[Any], active: LaneMask) -> Any:
        pointer, *rest = args
        if operation.name == "tt.load":
            has_mask = operation.numbers("operandSegmentSizes")[1]
            mask = active & mask_of(rest.pop(0)) if has_mask else active
            # What a program loads that does not come here goes nowhere.
            rest += (
                []
                if has_mask
                else [converted(np.zeros((1,) * pointer.address.ndim), operation.types[0].dtype)]
            )
            return self._memory.load(operation, pointer, mask, *rest)
        mask = active & mask_of(rest[1]) if rest[1:] else active
        if operation.name == "tt.store":
            return self._memory.store(operation, pointer, mask, rest[0])
        return self._memory.atomic(
            operation, pointer, mask, rest[0], operation.results[0] in self._module.used
        )

    def _branch(self, operation: KernelOp, condition: Any, active: LaneMask) -> list[Any]:
        masks = active & mask_of(condition), active & mask_of(~condition)
        made = [
            self._block(region[0], (), mask)
            for region, mask in zip(operation.regions, masks, strict=True)
            if region and mask.known.any()
        ]
        return (
            [chosen(condition, a, b) for a, b in zip(*made, strict=True)]
            if made[1:]
            else next(iter(made), [])
        )

    def _for(self, operation: KernelOp, args: list[Any], active: LaneMask) -> list[Any]:
        if self._memory.is_dry and not all(isinstance(x, np.ndarray) for x in args[:3]):
            raise Unsupported("a loop whose length depends on memory")
        (start, stop, step), carried = map(settled, args[:3]), args[3:]
        is_running = (
            active.known
            if active.rest is None or all(isinstance(x, np.ndarray) for x in args[:3])
            else settled(active)
        )
        trips = np.where(is_running, -((start.astype(np.int64) - stop) // np.maximum(step, 1)), 0)
        count, at = int(trips.max()), 0
        if count > _MOST_STEPS and not self._memory.is_dry:
            raise Unsupported(f"a loop of {count} steps, at {operation.place},")
        while at < count:
            here = np.array([True]) if ((trips > at) | ~is_running).all() else trips > at
            index = (start + np.int64(at) * step).astype(start.dtype)
            made = self._block(operation.regions[0][0], [index, *carried], active & LaneMask(here))
            made = [chosen(here, new, old) for new, old in zip(made, carried, strict=True)]
            skipped = int(trips[trips > at].min()) - at - 2 if self._memory.is_dry and at >= _FEW_STEPS else 0
            carried = (
                [_ahead(new, old, skipped) for new, old in zip(made, carried, strict=True)]
                if skipped > 0
                else made
            )
            at += 1 + max(skipped, 0)
        return carried

    def _while(self, operation: KernelOp, carried: list[Any], active: LaneMask) -> list[Any]:
        test, body = (region[0] for region in operation.regions)
        running, results = active, list[Any]()
        for _ in range(_FEW_STEPS if self._memory.is_dry else _MOST_STEPS):
            condition, *passed = self._block(test, carried, running)
            results = [chosen(running, new, old) for new, old in zip(passed, results or passed, strict=True)]
            if self._memory.is_dry and not isinstance(condition, np.ndarray):
                raise Unsupported("a loop whose length depends on memory")
            running = LaneMask(settled(running & mask_of(condition)))
            if not running.known.any():
                return results
            carried = self._block(body, passed, running)
        raise Unsupported(f"a loop that does not end, at {operation.place},")

    def _combiner(self, operation: KernelOp) -> str:
        """The name of its one operation, if that takes its operands in any order. Otherwise the order is unread."""
        *steps, _ = (block := operation.regions[0][0]).operations
        name = steps[0].name.partition(".")[2] if len(steps) == 1 else ""
        if name in _ORDERLESS and sorted(steps[0].operands) == sorted(block.parameters):
            return name
        self._unread[f"the order in which the function at {operation.place} combines lanes"] = None
        return ""

    def _reduce(self, operation: KernelOp, args: list[Any], active: LaneMask) -> list[Any]:
        """A GPU adds in a tree, in the type that it is given."""
        axis, name, dtype = 1 + operation.number("axis"), self._combiner(operation), operation.types[0].dtype
        if (
            name in _FOLDS
            and isinstance(x := args[0], torch.Tensor)
            and (x.itemsize > 2 or name[:3] in ("max", "min"))
        ):
            if self._knows_nan and "num" in name:  # A NaN is the result only if there is nothing else.
                ignored = x.nan_to_num(float("-inf" if "max" in name else "inf"), torch.inf, -torch.inf)
                return [torch.where(x.isnan().all(axis), torch.nan, getattr(ignored, _FOLDS[name])(axis))]
            return [getattr(x, _FOLDS[name])(axis).to(x.dtype if "float" in dtype else getattr(torch, dtype))]
        front = (slice(None),) * axis
        while args[0].shape[axis] > 1:
            halves = [x[(*front, slice(k, None, 2))] for k in (0, 1) for x in args]
            args = self._combined(operation, halves, active)
        return [x[(*front, 0)] for x in args]

    def _combined(self, operation: KernelOp, args: list[Any], active: LaneMask) -> list[Any]:
        """Its function works on scalars, and here each pair of lanes counts as a program."""
        shape = np.broadcast_shapes(*(x.shape for x in args))
        flat = [(np if isinstance(x, np.ndarray) else torch).broadcast_to(x, shape).reshape(-1) for x in args]
        outer = {name for each in operation.walk() for name in each.operands} & self._values.keys()
        saved = {name: self._values[name] for name in outer}
        each_program = int(np.prod(shape[1:]))
        for name, x in saved.items():
            if len(_shape_of(x)) == 1 and _shape_of(x)[0] == len(self._programs) > 1 and shape[0] > 1:
                self._values[name] = moved(x, lambda y: y[np.repeat(np.arange(len(y)), each_program)])
        made = self._block(operation.regions[0][0], flat, LaneMask(np.array([True])))
        self._values.update(saved)
        whole = [
            (np if isinstance(x, np.ndarray) else torch).broadcast_to(x, flat[0].shape)
            for x in map(plain, made)
        ]
        return [x.reshape(shape) for x in whole]

    def _scan(self, operation: KernelOp, args: list[Any], active: LaneMask) -> list[Any]:
        axis, is_reversed = 1 + operation.number("axis"), operation.attributes.get("reverse") == "true"
        args = [x.flip(axis) for x in args] if is_reversed else args
        if self._combiner(operation) in ("addf", "addi") and args[0].itemsize > 2:
            args = [args[0].cumsum(axis).to(args[0].dtype)]
        else:
            args, step, size = list(torch.broadcast_tensors(*args)), 1, args[0].shape[axis]
            while step < size:
                pairs = [x.narrow(axis, start, size - step) for start in (0, step) for x in args]
                later = self._combined(operation, pairs, active)
                args = [
                    torch.cat([x.narrow(axis, 0, step), tensor(y)], axis)
                    for x, y in zip(args, later, strict=True)
                ]
                step *= 2
        return [x.flip(axis) for x in args] if is_reversed else args

    def _dot(self, operation: KernelOp, args: list[Any]) -> Any:
        a, b, total = (tensor(spread(x, t.shape)) for x, t in zip(args, operation.operand_types, strict=True))
        if operation.operand_types[0].dtype == "float32" and operation.number("inputPrecision", 2) == _TF32:
            self._notes[TF32_NOTE] = None
        wide = torch.float32 if total.is_floating_point() and total.itemsize < 4 else total.dtype
        return (total.to(wide) + a.to(wide) @ b.to(wide)).to(total.dtype)


def _kept(sizes: Sequence[int], old: Sequence[int], new: Sequence[int]) -> list[int]:
    """The sizes of a value after a reshape that only adds or drops axes of one lane."""
    long = iter(size for size, whole in zip(sizes, old, strict=True) if whole > 1)
    return [next(long) if whole > 1 else 1 for whole in new]


def _ahead(new: Any, old: Any, steps: int) -> Any:
    """What a loop carries, so many steps on, if it goes on by the same stride."""
    if isinstance(new, Pointer):
        return new._replace(address=_ahead(new.address, old.address, steps))
    is_counted = isinstance(new, np.ndarray) and isinstance(old, np.ndarray) and new.dtype != bool
    return (new + (peek(new) - old).astype(np.int64) * steps).astype(new.dtype) if is_counted else new
