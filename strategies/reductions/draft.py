"""A reduction program while it is being written: its traits, sizes, types and buffers."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from msgspec.structs import replace

from fusionverify.ir.build import const, load, nest, with_regions
from fusionverify.ir.dtypes import FLOATS, Number, limits
from fusionverify.ir.loops import Axis, Block, Buffer, Const, Expr, Load, Stmt, Store, Var


def literal(value: Number, dtype: str) -> Const:
    """The nearest constant of a type that is finite, and zero only if `value` is."""
    low, high = limits(dtype)
    least = FLOATS[dtype].smallest_normal if dtype in FLOATS else 1
    size = min(max(abs(value), least), high) if value else 0
    return const(-size if value < 0 and low < 0 else size, dtype)


class Draft:
    def __init__(self, traits: Mapping[str, Any]) -> None:
        self._traits = traits
        self.params: dict[str, Buffer] = {}
        self.allocs: dict[str, Buffer] = {}
        self.dtype = self._accumulator_type()
        self.sizes = self._sizes()
        self.spatial = ["b"] * ("batched" in self) + (["i"] if "row-wise" in self else ["i", "j"])
        self.reducing = ["k"] + ["l"] * ("two-reduction-axes" in self)

    def __contains__(self, trait: str) -> bool:
        return trait in self._traits

    def __getitem__(self, trait: str) -> Any:
        return self._traits.get(trait)

    def _accumulator_type(self) -> str:
        widened = {"integer": "int8", "float": "float16", "to-float": "int32"}.get(self["widening-cast"])
        dtype: str = self["integer-type"] or widened or self["float-type"] or "float32"
        needs_integers = "shift" in self or self["narrow-operands"] == "int8"
        return "int32" if needs_integers and dtype in FLOATS else dtype

    def _sizes(self) -> dict[str, int]:
        sizes = dict(zip("ijk", self["free-sizes"] or (2, 3, 4), strict=True), b=2, l=2)
        if "square" in self:
            sizes.update(i=3, j=3, k=3)
        if "square" in (self["transposed-read"], self["transposed-output"], self["axis-order"]):
            sizes["i"] = sizes["j"]
        if "past-a-tile" in self:
            sizes.update([self["past-a-tile"]])
        if "unit-extent" in self:
            sizes[self["unit-extent"]] = 1
        return sizes

    def param(self, name: str, shape: Sequence[int], dtype: str) -> Buffer:
        """The parameter of this name, or a new one if that has another shape or type."""
        buffer = Buffer(name, tuple(shape), dtype)
        while self.params.setdefault(buffer.name, buffer) != buffer:
            buffer = replace(buffer, name=f"{buffer.name}2")
        return buffer

    def alloc(self, name: str, like: Buffer) -> Buffer:
        return self.allocs.setdefault(name, replace(like, name=name))

    def tensor(
        self, name: str, axes: Sequence[str], dtype: str, sizes: Mapping[str, int] | None = None
    ) -> Load:
        """A parameter indexed by the block axes of these names."""
        buffer = self.param(name, [(sizes or self.sizes)[axis] for axis in axes], dtype)
        return load(buffer, *map(axis_var, axes))


@cache
def axis_var(name: str) -> Var:
    return Var(f"v{name}")


def spatial_block(
    name: str, sizes: Mapping[str, int], store: Store, where: Expr | None = None
) -> tuple[Stmt, ...]:
    axes = tuple(Axis(axis_var(axis), "spatial", Const(size), Var(axis)) for axis, size in sizes.items())
    block = with_regions(Block(name, axes, (store,), where=where))
    return nest([(Var(axis), Const(size)) for axis, size in sizes.items()], (block,))
