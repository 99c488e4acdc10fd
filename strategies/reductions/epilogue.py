"""The block named `epilogue`: where it reads the result and where it writes."""

from collections.abc import Sequence
from typing import TypeVar

from fusionverify.ir.build import const, load, op
from fusionverify.ir.loops import Buffer, Const, Expr, Load, Stmt, Store, Var
from fusionverify.strategies.reductions.draft import Draft, axis_var, spatial_block
from fusionverify.strategies.reductions.values import epilogue_value

T = TypeVar("T")


def _swapped(items: Sequence[T]) -> list[T]:
    return [*items[:-2], *reversed(items[-2:])]


class Epilogue:
    def __init__(self, draft: Draft, temp: Buffer) -> None:
        self._draft, self._temp = draft, temp
        self._read_axes = _swapped(draft.spatial) if "transposed-read" in draft else draft.spatial
        extents = dict(zip(self._read_axes, (draft.sizes[axis] for axis in draft.spatial), strict=True))
        self._sizes = {axis: extents[axis] for axis in draft.spatial}
        self._result, self._neighbour = self._reads()
        self._buffer_sizes = dict(self._sizes)
        if "partial-output" in draft:
            self._sizes["i"] = max(self._sizes["i"] - 1, 1)
            if draft["partial-output"] == "smaller":
                self._buffer_sizes = self._sizes
        self._axes = list(self._sizes)
        self._output_axes = _swapped(self._axes) if "transposed-output" in draft else self._axes

    def _reads(self) -> tuple[Expr, Expr]:
        """The element of the result for this point, and the first one of its row."""
        draft, last = self._draft, self._read_axes[-1]
        size, index = self._sizes[last], axis_var(last)
        moved: Expr = index
        match draft["moved-read"]:
            case "reversed":
                moved = op("sub", size - 1, index)
            case "offset" if size > 1:
                moved, self._sizes[last] = op("add", index, 1), size - 1
            case "strided":
                moved, self._sizes[last] = op("mul", index, 2), (size + 1) // 2
        front = [axis_var(axis) for axis in self._read_axes[:-1]]
        result: Expr = load(self._temp, *front, moved)
        if "padded-read" in draft:
            result = op("if", op("lt", index, self._sizes[last]), result, const(0, result.dtype))
            self._sizes[last] += 1
        if "broadcast-result" in draft:
            self._sizes["n"] = 2
        return result, load(self._temp, *front, 0)

    def _operand(self, name: str, dtype: str) -> Load:
        return self._draft.tensor(name, self._axes, dtype, self._buffer_sizes)

    def _output(self, dtype: str) -> Load:
        shape = [self._buffer_sizes[axis] for axis in self._output_axes]
        buffer = self._draft.param("D", shape, dtype)
        return load(buffer, *map(axis_var, self._output_axes))

    def _bias(self, dtype: str) -> Expr:
        draft, axes = self._draft, self._axes
        if draft["in-place"] in ("bias", "neighbour"):
            own = self._output(dtype)
            return (
                own if draft["in-place"] == "bias" else Load(own.buffer, (*own.indices[:-1], Const(0)), dtype)
            )
        if draft["broadcast-bias"] == "unit-dimension":
            buffer = draft.param("C", [1, *(self._buffer_sizes[axis] for axis in axes[1:])], dtype)
            return load(buffer, 0, *map(axis_var, axes[1:]))
        axes = {"row": axes[-1:], "column": axes[:1], "scalar": []}.get(draft["broadcast-bias"], axes)
        return draft.tensor(
            "C", _swapped(axes) if "transposed-bias" in draft else axes, dtype, self._buffer_sizes
        )

    def _into_operand(self, dtype: str) -> Load | None:
        """The corner of the reduction's first operand, where that is large enough to take the output."""
        operand = self._draft.params["A"]
        wanted = [self._sizes[axis] for axis in self._output_axes]
        if len(wanted) != len(operand.shape) or operand.dtype != dtype:
            return None
        fits = all(isinstance(size, int) and n <= size for n, size in zip(wanted, operand.shape, strict=True))
        return load(operand, *map(axis_var, self._output_axes)) if fits else None

    def build(self) -> tuple[tuple[Stmt, ...], Buffer]:
        """The loop nest, and the buffer that it writes."""
        draft = self._draft
        value = epilogue_value(draft, self._result, self._neighbour, self._operand, self._bias)
        target = (draft["in-place"] == "operand" and self._into_operand(value.dtype)) or self._output(
            value.dtype
        )
        order = self._axes[::-1] if "axis-order" in draft else self._axes
        where = (
            op("lt", Var(self._axes[-1]), max(self._sizes[self._axes[-1]] - 1, 1))
            if "predicated" in draft
            else None
        )
        store = Store(target.buffer, target.indices, value)
        nest = spatial_block("epilogue", {axis: self._sizes[axis] for axis in order}, store, where)
        return nest, draft.params[target.buffer]
