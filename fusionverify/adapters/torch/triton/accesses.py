"""Loads, stores and atomics, with the checks that they stay in their tensors and that no two programs race."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from fusionverify.adapters.torch.triton.ttir import KernelOp
from fusionverify.adapters.torch.triton.values import (
    BUFFER_BITS,
    LaneMask,
    Pointer,
    chosen,
    converted,
    peek,
    settled,
    tensor,
    unseen,
    unsigned,
)
from fusionverify.ir.dtypes import Array, numpy_type
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.reasons import Reason

_NOBODY, _SEVERAL = -1, -2
_ADDITIONS, _EXCHANGE = (4, 5), 10
_ATOMICS: dict[int, Callable[[Any, Any], Any]] = {
    1: torch.bitwise_and,
    2: torch.bitwise_or,
    3: torch.bitwise_xor,
    6: torch.maximum,
    7: torch.minimum,
    8: lambda a, b: torch.where(unsigned(a) > unsigned(b), a, b),
    9: lambda a, b: torch.where(unsigned(a) < unsigned(b), a, b),
    _EXCHANGE: lambda a, b: b,
}


class _Touch(NamedTuple):
    """The cells that one operation touches, and the program that touches each."""

    operation: KernelOp
    cells: Array
    programs: Array


@dataclass
class KernelArgument:
    """A tensor, which a kernel knows by the address of its first element."""

    name: str
    tensor: Any
    storage: "_Cells"

    @cached_property
    def span(self) -> range:
        """In bytes from the start of its storage."""
        x = self.tensor
        count = (
            1 + sum((n - 1) * step for n, step in zip(x.shape, x.stride(), strict=True)) if x.numel() else 0
        )
        return range(x.storage_offset() * x.itemsize, (x.storage_offset() + count) * x.itemsize)


@dataclass
class _Cells:
    """A storage, with who has touched it in this launch. A cell is an element of the type that it was first accessed as."""

    memory: Any
    reads: list[_Touch] = field(default_factory=list)
    writes: list[_Touch] = field(default_factory=list)
    atomics: list[_Touch] = field(default_factory=list)
    writer: Array | None = None
    cell_size: int = 0


class KernelMemory:
    """Of one launch. `programs` has the three ids of each. With `is_dry`, only the addresses are checked.

    `garbage` gives what a lane holds that a load has masked off, and `unread` collects what stops a proof.
    """

    def __init__(
        self, kernel: str, programs: Array, garbage: Callable[[KernelOp, Any], Any], unread: dict[str, None]
    ) -> None:
        self._kernel, self._programs, self._garbage, self._unread = kernel, programs, garbage, unread
        self._arguments: list[KernelArgument] = []
        self._storages: dict[int, _Cells] = {}
        self.is_dry = False
        self.suspect = ""

    def pointer(self, name: str, x: Any) -> Pointer:
        with unseen():
            memory = x.untyped_storage()
            argument = KernelArgument(name, x, self._storages.setdefault(memory._cdata, _Cells(memory)))
            self.is_dry |= x.is_meta
            self._arguments.append(argument)
            return Pointer(np.array([(len(self._arguments) - 1 << BUFFER_BITS) + argument.span.start]))

    @property
    def written(self) -> set[int]:
        return {key for key, each in self._storages.items() if each.writes or each.atomics}

    def _who(self, program: int, operation: KernelOp) -> str:
        return f"program {tuple(self._programs[program].tolist())} of {self._kernel}, at {operation.place},"

    def _flat(self, argument: KernelArgument, dtype: str) -> Any:
        """Its whole storage. This tensor has a version of its own, since autograd does not see what a kernel writes."""
        own, wanted = argument.tensor.dtype, getattr(torch, dtype)
        is_alike = own.itemsize == wanted.itemsize and not (own.is_floating_point or wanted.is_floating_point)
        kind = own if is_alike and (own.is_signed or own.itemsize == 1) else wanted
        with unseen():
            return torch.empty(0, dtype=kind).set_(argument.storage.memory)

    def _parts(
        self, operation: KernelOp, pointer: Pointer, mask: LaneMask
    ) -> Iterator[tuple[KernelArgument, Array, LaneMask]]:
        """For each tensor that the lanes point into: their elements in its storage, and which lanes those are."""
        size, buffers = numpy_type(operation.operand_types[0].dtype).itemsize, pointer.buffer
        first, last = int(buffers.min()), int(buffers.max())
        for at in [first] if first == last else np.unique(buffers).tolist():
            own = mask if first == last else mask & LaneMask(buffers == at)
            if own.known.any():
                argument = self._arguments[min(max(at, 0), len(self._arguments) - 1)]
                start = self._arguments.index(argument) << BUFFER_BITS
                yield argument, (pointer.address - start) // size, own

    def _touched(self, operation: KernelOp, argument: KernelArgument, cells: Array, live: Array) -> _Touch:
        """It may read all of its storage, as a kernel does that is given the first of several slices."""
        size, is_read = numpy_type(operation.operand_types[0].dtype).itemsize, operation.name == "tt.load"
        span = range(argument.storage.memory.nbytes()) if is_read else argument.span
        shape = np.broadcast_shapes(cells.shape, live.shape, (len(self._programs),) + (1,) * (cells.ndim - 1))
        shape = shape if not is_read or max(len(cells), len(live)) > 1 else (min(shape[0], 2), *shape[1:])
        programs = np.arange(shape[0], dtype=np.int32).reshape(-1, *[1] * (cells.ndim - 1))
        live = np.broadcast_to(live, shape)
        touch = _Touch(operation, np.broadcast_to(cells, shape)[live], np.broadcast_to(programs, shape)[live])
        outside = (touch.cells < -(-span.start // size)) | (touch.cells >= span.stop // size)
        if outside.any():
            at, count = int(outside.argmax()), len(argument.span) // size
            raise Malformed(
                Reason.OUT_OF_BOUNDS,
                f"{self._who(touch.programs[at], operation)} {'reads' if is_read else 'writes'} {argument.name}"
                f"[{touch.cells[at] - argument.span.start // size}], outside its {count} elements",
            )
        if argument.storage.cell_size not in (0, size):
            raise Unsupported(f"accesses of two sizes to {argument.name}, at {operation.place},")
        argument.storage.cell_size = size
        return touch

    def _actual(self, pointer: Pointer, cells: Array, mask: LaneMask) -> tuple[Array, Array]:
        """The elements and the live lanes of this run."""
        live = mask.known if mask.rest is None else mask.known & peek(mask.rest)
        return cells if pointer.offset is None else cells + peek(pointer.offset), live

    def load(self, operation: KernelOp, pointer: Pointer, mask: LaneMask, other: Any = None) -> Any:
        dtype, shape = operation.operand_types[0].dtype, (1,) * pointer.address.ndim
        result = other
        for argument, cells, own in self._parts(operation, pointer, mask):
            if self.is_dry:
                if pointer.offset is None and own.rest is None:
                    self._touched(operation, argument, cells, own.known)
                continue
            touch = self._touched(operation, argument, *self._actual(pointer, cells, own))
            argument.storage.reads.append(touch)
            if len(flat := self._flat(argument, dtype)):
                self._note_garbage(touch, argument, flat)
                values = converted(self._gathered(operation, flat, cells, pointer.offset, own), dtype)
                is_whole = own.rest is None and own.known.all()
                if result is None and not is_whole:
                    result = self._garbage(operation, torch.empty(shape, dtype=values.dtype))
                result = values if is_whole else chosen(own, values, result)
        return (
            self._garbage(operation, torch.empty(shape, dtype=getattr(torch, dtype)))
            if result is None
            else result
        )

    def _gathered(self, operation: KernelOp, flat: Any, cells: Array, offset: Any, mask: LaneMask) -> Any:
        """A lane that is masked off gets the first element."""
        if offset is not None:
            at = tensor(chosen(mask, tensor(cells) + offset, np.zeros((1,) * cells.ndim, np.int64)))
            return flat.index_select(0, at.reshape(-1)).reshape(at.shape)
        is_inside = (cells >= 0) & (cells < len(flat))
        if mask.rest is not None and (mask.known & ~is_inside).any():
            self._unread[f"whether the mask at {operation.place} keeps its load in bounds on all data"] = None
        return flat[tensor(np.where(mask.known & is_inside, cells, 0))]

    def _note_garbage(self, touch: _Touch, argument: KernelArgument, flat: Any) -> None:
        """New memory holds NaN. Whether a result depends on it shows later, and this only says where it was read."""
        with unseen():
            if self.suspect or flat.itemsize == 1 or not flat.is_floating_point():
                return
            if (is_nan := flat.isnan().numpy()[touch.cells]).any():
                at = int(is_nan.argmax())
                place = f"{argument.name}[{touch.cells[at] - argument.span.start // flat.itemsize}]"
                self.suspect = f"{self._who(touch.programs[at], touch.operation)} reads {place} unwritten"

    def _written_lanes(
        self, operation: KernelOp, pointer: Pointer, mask: LaneMask, value: Any
    ) -> Iterator[tuple[KernelArgument, _Touch, Any, Any]]:
        """With the values, one for each cell of the touch, and the flags of those that are live, unless all are."""
        for argument, cells, own in self._parts(operation, pointer, mask):
            if self.is_dry:
                if pointer.offset is None and own.rest is None:
                    self._touched(operation, argument, cells, own.known)
                continue
            self._touched(operation, argument, *self._actual(pointer, cells, own))
            if pointer.offset is not None or (
                own.rest is not None and not self._is_plain(argument, operation, cells, own)
            ):
                cells = cells if pointer.offset is None else cells + settled(pointer.offset)
                own = LaneMask(settled(own))
            value, rest = tensor(value), own.rest
            shape = np.broadcast_shapes(operation.operand_types[0].shape, cells.shape[1:])
            live = np.broadcast_to(own.known, (len(self._programs), *shape))

            def picked(x: Any, live: Array = live) -> tuple[Any, Array]:
                places = np.broadcast_to(np.arange(x.numel()).reshape(x.shape), live.shape)[live]
                return x.reshape(-1), places

            touch = self._touched(operation, argument, np.broadcast_to(cells, live.shape), live)
            if len(touch.cells):
                yield argument, touch, picked(value), None if rest is None else picked(rest)

    def _is_plain(self, argument: KernelArgument, operation: KernelOp, cells: Array, mask: LaneMask) -> bool:
        """Whether a write is in bounds and meets no other, whatever the rest of its mask is."""
        try:
            touch = self._touched(operation, argument, cells, mask.known)
        except Malformed:
            return False
        writer = argument.storage.writer
        is_alone = (
            writer is None
            or ((writer[touch.cells] == touch.programs) | (writer[touch.cells] == _NOBODY)).all()
        )
        return bool(is_alone) and len(np.unique(touch.cells)) == len(touch.cells)

    def store(self, operation: KernelOp, pointer: Pointer, mask: LaneMask, value: Any) -> None:
        for argument, touch, (values, places), flags in self._written_lanes(operation, pointer, mask, value):
            flat = self._flat(argument, operation.operand_types[0].dtype)
            values = values if flat.is_floating_point() else values.to(flat.dtype)
            kept = self._claimed(argument, touch, flat, values, places)
            cells, new = tensor(touch.cells[kept]), values[tensor(places[kept])]
            if flags is not None:
                new = torch.where(flags[0][tensor(flags[1])], new, flat[cells])
            flat.index_put_((cells,), new)

    def _claimed(
        self, argument: KernelArgument, touch: _Touch, flat: Any, values: Any, places: Array
    ) -> Array:
        """Which of the lanes to write, which is one for each cell. Several may write a cell if they write the same."""
        storage, order = argument.storage, np.arange(len(places), dtype=np.int32)
        if storage.writer is None:
            storage.writer = np.full(len(flat), _NOBODY, np.int32)
        last = np.empty(len(flat), np.int32)
        last[touch.cells] = order
        winner, earlier = last[touch.cells], storage.writer[touch.cells]
        is_after_another = (earlier != _NOBODY) & (earlier != touch.programs)
        is_shared = (touch.programs != touch.programs[winner]) | is_after_another
        if (is_doubt := (places != places[winner]) | is_after_another).any():
            new = peek(values)[places]
            differs = (new != new[winner]) | (is_after_another & (new != peek(flat)[touch.cells]))
            if differs.any():
                at = int(differs.argmax())
                others = [touch] if new[at] != new[winner[at]] else storage.writes
                raise self._race(argument, touch, at, "writes", others, "writes another value there")
            self._unread[f"whether the lanes that write one address at {touch.operation.place} agree"] = None
        if is_shared.any():
            shared = np.zeros(len(flat), bool)
            shared[touch.cells[is_shared]] = True
            for read in storage.reads:
                if (hit := shared[read.cells]).any():
                    raise self._race(
                        argument, read, int(hit.argmax()), "reads", [touch, *storage.writes], "writes it"
                    )
        storage.writer[touch.cells] = touch.programs
        storage.writer[touch.cells[is_shared]] = _SEVERAL
        storage.writes.append(touch)
        return (
            np.asarray(winner == order)
            if is_doubt.any() or is_shared.any() or (winner != order).any()
            else order
        )

    def atomic(self, operation: KernelOp, pointer: Pointer, mask: LaneMask, value: Any, is_used: bool) -> Any:
        """The old values, which only a lane that has its cell to itself can rely on."""
        kind, dtype = operation.number("atomic_rmw_op"), operation.operand_types[0].dtype
        old = self.load(replace(operation, name="tt.load"), pointer, mask) if is_used else None
        whole = (
            LaneMask(settled(mask))
            if mask.rest is not None and kind not in _ADDITIONS and not self.is_dry
            else mask
        )
        for argument, touch, (values, places), flags in self._written_lanes(operation, pointer, whole, value):
            flat, storage = self._flat(argument, dtype), argument.storage
            self._note_garbage(touch, argument, flat)
            storage.atomics.append(touch)
            if is_used or kind == _EXCHANGE:
                every = np.concatenate([each.cells for each in storage.atomics])
                if len(np.unique(every)) < len(every):
                    raise Unsupported(
                        f"an atomic whose effect depends on the order of the programs, at {operation.place},"
                    )
            values = values if flat.is_floating_point() else values.to(flat.dtype)
            new = values[tensor(places)]
            if kind in _ADDITIONS:
                new = new if flags is None else torch.where(flags[0][tensor(flags[1])], new, 0)
                flat.index_put_((tensor(touch.cells),), new, accumulate=True)
                continue
            waiting = np.arange(len(places))
            while waiting.size:
                cells, first = np.unique(touch.cells[waiting], return_index=True)
                flat.index_put_(
                    (tensor(cells),), _ATOMICS[kind](flat[tensor(cells)], new[tensor(waiting[first])])
                )
                waiting = np.delete(waiting, first)
        return old

    def _race(
        self, argument: KernelArgument, touch: _Touch, at: int, does: str, others: Sequence[_Touch], then: str
    ) -> Malformed:
        cell, program = touch.cells[at], touch.programs[at]
        rivals = [(int(p), each.operation) for each in others for p in each.programs[each.cells == cell]]
        rival = next((each for each in rivals if each[0] != program), rivals[0])
        place = f"{argument.name}[{cell - argument.span.start // argument.storage.cell_size}]"
        who = (
            self._who(*rival).replace(f" of {self._kernel}", "")
            if rival[0] != program
            else "another of its lanes"
        )
        return Malformed(
            Reason.RACE, f"{self._who(program, touch.operation)} {does} {place}, and {who} {then}"
        )

    def check_races(self) -> None:
        """Programs are not ordered, so none may touch what another writes, unless both do so by the same atomic."""
        for argument in {id(each.storage): each for each in reversed(self._arguments)}.values():
            storage = argument.storage
            kinds = {each.operation.number("atomic_rmw_op") for each in storage.atomics}
            if len(kinds) > 1 and not kinds <= {6, 9} and not kinds <= {7, 8}:
                self._unread[f"the order of unlike atomics on {argument.name}"] = None
            for writes, others in (
                (storage.writes, storage.reads + storage.atomics),
                (storage.atomics, storage.reads),
            ):
                self._check_apart(argument, writes, others)

    def _check_apart(
        self, argument: KernelArgument, writes: Sequence[_Touch], others: Sequence[_Touch]
    ) -> None:
        if not (writes and others):
            return
        size = argument.storage.memory.nbytes() // argument.storage.cell_size
        lowest, highest = np.full(size, len(self._programs), np.int32), np.full(size, _NOBODY, np.int32)
        for each in writes:
            np.minimum.at(lowest, each.cells, each.programs)
            np.maximum.at(highest, each.cells, each.programs)
        for touch in others:
            low, high = lowest[touch.cells], highest[touch.cells]
            # Where several have stored the same, one of them may read it back.
            is_among = (
                (low <= touch.programs) & (touch.programs <= high) & (writes is argument.storage.writes)
            )
            if (clash := (high != _NOBODY) & ~((low == touch.programs) & (high == touch.programs))).any():
                if (clash & ~(is_among & (touch.operation.name == "tt.load"))).any():
                    at = int((clash & ~(is_among & (touch.operation.name == "tt.load"))).argmax())
                    does = "reads" if touch.operation.name == "tt.load" else "updates"
                    raise self._race(argument, touch, at, does, writes, "writes it")
                self._unread[f"whether {argument.name} is read only by those that have written it"] = None
