"""Checks on the accesses of a running loop program: declared regions and races."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from fusionverify.ir.errors import Unsupported
from fusionverify.ir.indices import Env, Index, compile_index, is_static
from fusionverify.ir.loops import Block, Const, For, Load, Region, Store
from fusionverify.ir.printing import show_element
from fusionverify.ir.walk import local_buffers

Check: TypeAlias = Callable[[Env, Index], None]
Uncovered: TypeAlias = dict[tuple[str, str], str]
"""For each (verb, buffer), the first access that its block does not declare."""


def verb_of(access: Load | Store) -> str:
    return "reads" if isinstance(access, Load) else "writes"


def regions_in_doubt(blocks: Sequence[Block], access: Load | Store) -> Iterator[tuple[Block, list[Region]]]:
    """The enclosing blocks that do not declare this access word for word, and what they do declare."""
    for block in reversed(blocks):
        if any(buffer.name == access.buffer for buffer in block.allocs):
            return
        declared = block.reads if isinstance(access, Load) else block.writes
        if declared is None:
            continue
        # A block need not list as read what it has itself initialised.
        if isinstance(access, Load) and (block.init or block is not blocks[-1]):
            declared += block.writes or ()
        regions = [region for region in declared if region.buffer == access.buffer]
        if not any(_plainly_covers(region, access) for region in regions):
            yield block, regions


def _plainly_covers(region: Region, access: Load | Store) -> bool:
    return all(
        (start == index and isinstance(size, Const) and size.value >= 1) or not is_static(start)
        for (start, size), index in zip(region.ranges, access.indices, strict=True)
    )


def describe_uncovered(block: Block, access: Load | Store, index: Index) -> str:
    element = show_element(access.buffer, index)
    return (
        f"block {block.name} {verb_of(access)} {element}, which its declared {verb_of(access)} do not cover"
    )


def region_checks(blocks: Sequence[Block], access: Load | Store, uncovered: Uncovered) -> list[Check]:
    return [_region_check(b, regions, access, uncovered) for b, regions in regions_in_doubt(blocks, access)]


def _region_check(block: Block, regions: list[Region], access: Load | Store, uncovered: Uncovered) -> Check:
    boxes = [[(compile_index(a), compile_index(n)) for a, n in region.ranges] for region in regions]
    key = (verb_of(access), access.buffer)

    def check(env: Env, index: Index) -> None:
        if key not in uncovered and not any(
            all(0 <= at - start(env) < size(env) for at, (start, size) in zip(index, box, strict=True))
            for box in boxes
        ):
            uncovered[key] = describe_uncovered(block, access, index)

    return check


def is_concurrent(loop: For) -> bool:
    return loop.kind not in ("serial", "unrolled")


class RaceLog:
    """The evaluator runs every loop in order, which is right only if concurrent iterations are independent."""

    def __init__(self, loop: For) -> None:
        self._loop = loop
        self._private = local_buffers(loop.body)
        self._written: set[tuple[str, Index]] = set()
        self._users: dict[tuple[str, Index], set[int]] = {}

    def clear(self) -> None:
        self._written.clear()
        self._users.clear()

    def checks(self, access: Load | Store) -> list[Check]:
        def check(env: Env, index: Index) -> None:
            key = (access.buffer, index)
            users = self._users.setdefault(key, set())
            users.add(env[self._loop.var.name])
            if isinstance(access, Store):
                self._written.add(key)
            if key in self._written and len(users) > 1:
                raise Unsupported(f"a {self._loop.kind} loop whose iterations share {show_element(*key)}")

        return [] if access.buffer in self._private else [check]
