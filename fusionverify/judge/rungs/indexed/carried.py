"""Whether a result only maps over its open axes, as over a batch. A proof at one size then holds at all of them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from fusionverify.judge.rungs.indexed.indices import Position, lone_name
from fusionverify.judge.rungs.indexed.terms import Formula, Formulas, factors_of

_OTHERWISE = ""


class Carrying:
    """The uses of a variable are the open axes of inputs that it indexes, and `_OTHERWISE` if it has any other use."""

    def __init__(self, formulas: Formulas) -> None:
        self._formulas, self._space, self._of_atom = formulas, formulas.space, cache(self._atom_uses)

    def is_carried(self, result: Formula, shape: Sequence[Position]) -> bool:
        """Each open axis of an input is read at the result's own place on that axis, and nothing else knows its size."""
        own = {
            lone_name(axis): lone_name(size) or _OTHERWISE
            for axis, size in zip(self._space.axes(shape), shape, strict=True)
        }
        opened = [lone_name(size) for size in shape if not isinstance(size, int)]
        if (uses := self._uses([result], ())) is None or len(set(opened) & self._space.sizes) < len(opened):
            return False
        return all(each == {own[name]} for name, each in uses.items())

    def _atom_uses(self, number: int) -> dict[str, set[str]] | None:
        atom = self._formulas.atoms[number]
        if atom.head[0] != "input":
            return self._uses(atom.bodies, atom.extents)
        shape = atom.head[-1]
        if any(lone_name(size) not in self._space.sizes for size in shape if not isinstance(size, int)):
            return None
        return {f"#{k}": {lone_name(size) or _OTHERWISE} for k, size in enumerate(shape)}

    def _uses(self, formulas: Iterable[Formula], extents: Iterable[Position]) -> dict[str, set[str]] | None:
        """None if a size shows in any other way."""
        found, pairs = defaultdict[str, set[str]](set), [(each, {_OTHERWISE}) for each in extents]
        for factor in factors_of(*formulas):
            if (inner := self._of_atom(factor.atom)) is None:
                return None
            pairs += ((index, inner.get(f"#{k}", {_OTHERWISE})) for k, index in enumerate(factor.indices))
        for index, uses in pairs:
            is_passed_on = (name := lone_name(index)) and name[0] in "#i"
            if self._space.names(index) & self._space.sizes or not (is_passed_on or uses == {_OTHERWISE}):
                return None
            for each in self._space.variables(index):
                found[each] |= uses
        return found
