"""Fingerprints that know the laws on which a softmax rests, however it is tiled, padded and rescaled.

A division is one in the field. A maximum or a logarithm that is added to a value stays apart from it as a *shift*, and
exp of the sum is the product of the exps. Elements that are −∞ whatever the input is, as masked ones, are known one by one.
This proves more than plain fingerprints do, but the degrees soon grow too high.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from fusionverify.ir.dtypes import FLOATS, SMALL_FLOATS, Array, widest
from fusionverify.ir.index_maps import IndexMap
from fusionverify.ir.scalars import COMPARISONS
from fusionverify.ir.tensors import Tensor, broadcast
from fusionverify.semantics.fingerprints import Fingerprints, Print
from fusionverify.semantics.ranges import Range
from fusionverify.semantics.residues import Digest, Planes, Size

_MOST_SHIFTS = 6
# A value of exp is never zero, so its inverse is as good as a variable of degree two.
_INVERTIBLE = Size(2.0)
_KEEP_SIGN = ("add", "mul", "div")


class _Shift(NamedTuple):
    """An addend. If it came from a logarithm, `log` is that of `base`."""

    value: Print
    log: Print | None = None
    base: Print | None = None


class _Laws(NamedTuple):
    """The `lowest` elements are −∞, and the range is that of the others.

    With `is_weight`, each element is either positive on every input or zero on every input.
    """

    lowest: Array | None = None
    is_weight: bool = False
    shifts: tuple[_Shift, ...] = ()


def _laws(x: Print) -> _Laws:
    return x.laws or _Laws()


def _is_weight(x: Print) -> bool:
    return _laws(x).lowest is None and (_laws(x).is_weight or x.range.is_positive)


def _lowest(x: Print) -> Any:
    return np.False_ if (mask := _laws(x).lowest) is None else mask


def _equal(a: Planes, b: Sequence[Any]) -> Any:
    return reduce(operator.and_, map(np.equal, a, b))


def _is(x: Print, number: int) -> Any:
    return _equal(x.planes, [number] * len(x.planes))


def _where(mask: Array, a: Planes, b: Planes) -> Planes:
    return tuple(np.where(mask, x, y) for x, y in zip(a, b, strict=True))


def _with_infinite(x: Tensor) -> Tensor:
    """As plain fingerprints hold it."""
    if _laws(x.data).lowest is None:
        return x
    wide = x.data.range.either(Range(-math.inf, -math.inf, True, partial=True))
    return x._replace(data=x.data._replace(laws=None, infinite=True, range=wide))


class Exponentials(Fingerprints):
    """An element for which there is no law is unknown. Most such are padding, and are never stored."""

    @cached_property
    def log2e(self) -> Print:
        """A variable, since only its inverse in exp2 matters."""
        return Print(self.field.random(()), _INVERTIBLE, Range(1, 2))

    @cached_property
    def ln2(self) -> Print:
        return Print(self.field.inverse(self.log2e.planes), _INVERTIBLE, Range(0.5, 1))

    @cached_property
    def _minus_infinity(self) -> Planes:
        return super().literal(np.array(-math.inf), "float64").planes

    def _lowest_at(self, mask: Any, x: Print) -> Print:
        if not mask.any():
            return x
        laws = _laws(x)._replace(lowest=np.broadcast_to(mask, x.planes[0].shape), is_weight=False)
        planes = _where(mask, self._minus_infinity, x.planes)
        return x._replace(planes=planes, size=x.size.either(Size()), laws=laws)

    def literal(self, values: Array, dtype: str) -> Print:
        wide = widest(values)
        if not (mask := np.isneginf(wide)).any():
            return (
                super()
                .literal(values, dtype)
                ._replace(laws=_Laws(is_weight=bool(((wide >= 0) & (wide < math.inf)).all())))
            )
        return self._lowest_at(mask, super().literal(np.where(mask, values.dtype.type(0), values), dtype))

    def _reciprocal(self, b: Print) -> Print:
        return Print(self.field.inverse(b.planes), b.size.inverse())

    def map(self, op: str, dtype: str, args: Sequence[Tensor]) -> Print:
        t, x = self._t, args[0]
        if op == "select" and x.data.needs is None and ((is_true := _is(x.data, 1)) | _is(x.data, 0)).all():
            made: Print = t.expand(
                t.merge(np.asarray(is_true), *args[1:]), broadcast(*(a.shape for a in args))
            ).data
            return made
        if op == "exp2":
            return self.map("exp", dtype, [t.map("mul", x, Tensor((), dtype, self.ln2))])
        if op == "log2":
            return self.map("mul", dtype, [t.map("log", x), Tensor((), dtype, self.log2e)])
        if op == "select" or any(arg.data.infinite for arg in args):
            return super().map(op, dtype, [*map(_with_infinite, args)])._replace(laws=None)
        if (spelt := self._in_other_words(op, dtype, args)) is not None:
            other: Print = t.expand(spelt, broadcast(*(arg.shape for arg in args))).data
            return other
        if op in ("div", "log") and dtype in FLOATS:
            args = [*args[:-1], self._nonzero(args[-1])]
        made = super().map(op, dtype, args)
        is_weight = op == "exp" or (op in _KEEP_SIGN and all(_is_weight(arg.data) for arg in args))
        made = made._replace(laws=_Laws(None, is_weight and dtype in FLOATS, self._shifts(op, args, made)))
        has_lowest = any(_laws(arg.data).lowest is not None for arg in args)
        return self._beside_lowest(op, dtype, args[0].data, args[-1].data, made) if has_lowest else made

    def _nonzero(self, x: Tensor) -> Tensor:
        a = self._unknown_at(_is(x.data, 0) | _lowest(x.data), x.data)
        return x._replace(data=a._replace(range=Range(0, math.inf, True)) if _is_weight(x.data) else a)

    def _beside_lowest(self, op: str, dtype: str, a: Print, b: Print, made: Print) -> Print:
        """`made` is right where neither operand is −∞."""
        left, right = _lowest(a), _lowest(b)
        either = np.broadcast_to(left | right, made.planes[0].shape)
        is_defined = np.True_ if made.needs is None else made.needs == 0
        lowest = known = np.zeros_like(either)
        if op in ("add", "min") or (op == "cast" and dtype in FLOATS.keys() - SMALL_FLOATS):
            lowest = either
        elif op == "sub" or (op in ("mul", "div") and b.range.is_positive):
            lowest = left & ~right
        elif op == "mul" and a.range.is_positive:
            lowest = right & ~left
        elif op == "max":
            lowest, known = left & right, either
            planes = _where(left, b.planes, _where(right, a.planes, made.planes))
            made = made._replace(planes=planes, size=reduce(Size.either, (a.size, b.size, made.size)))
            made = made._replace(
                range=a.range.either(b.range), laws=_Laws(shifts=(_Shift(made._replace(laws=None)),))
            )
        elif op == "exp":
            planes = _where(left, self.const(0, dtype).planes, made.planes)
            known, made = either, made._replace(planes=planes, range=Range(0, math.inf))
        elif op in COMPARISONS:
            holds = getattr(operator, op)(~left, ~right).astype(np.uint32)
            known, made = either, made._replace(planes=_where(either, (holds,) * len(a.planes), made.planes))
        unknown = either & ~((lowest | known) & is_defined)
        settled = self._unknown_at(unknown, made)._replace(laws=made.laws, source=made.source)
        if unknown.any():
            settled = settled._replace(source=("", None))
        return self._lowest_at(lowest & ~unknown, settled)

    def _shifts(self, op: str, args: Sequence[Tensor], made: Print) -> tuple[_Shift, ...]:
        """Any addend is a right one, since exp takes it off the whole value."""
        a, b, own = args[0].data, args[-1].data, made._replace(laws=None)
        left, right = _laws(a).shifts, _laws(b).shifts

        def scaled(shifts: Sequence[_Shift], factor: Print) -> tuple[_Shift, ...]:
            return tuple(each._replace(value=self._ring("mul", each.value, factor)) for each in shifts)

        if args[0].dtype not in FLOATS or len(left) + len(right) > _MOST_SHIFTS:
            return ()
        match op:
            case "max":
                return (_Shift(own),)
            case "log":
                return (_Shift(own, own, a._replace(laws=None)),)
            case "add":
                return left + right
            case "sub":
                return left + scaled(right, self.const(-1, "float64"))
            case "mul" if not (left and right):
                return scaled(left, b) + scaled(right, a)
            case "div" if left and not right:
                return scaled(left, self._inverse(b))
        return left if op == "cast" and made.planes is a.planes else ()

    def _power(self, x: Print) -> Print:
        """A hash with exp(0) = 1 and exp(−x) = 1/exp(x)."""
        field, negated = self.field, self._ring("sub", self.const(0, "float64"), x)
        is_negated, one = x.planes[0] > negated.planes[0], self.const(1, "float64").planes
        hashed = self._hash("exp", x._replace(planes=_where(is_negated, negated.planes, x.planes))).planes
        hashed = _where(_is(x, 0), one, tuple(np.maximum(each, 1) for each in hashed))
        return Print(_where(is_negated, field.inverse(hashed), hashed), _INVERTIBLE)

    def _value(self, op: str, dtype: str, args: Sequence[Tensor]) -> Print:
        if op != "exp" or (rest := args[0].data).infinite:
            return super()._value(op, dtype, args)
        self.has_quotients, factors = True, []
        for value, log, base in _laws(rest).shifts:
            rest, factor = self._ring("sub", rest, value), self._power(value)
            if log and base:
                inverse = self._reciprocal(base)
                planes = _where(_is(self._ring("add", value, log), 0), inverse.planes, factor.planes)
                planes = _where(_equal(value.planes, log.planes), base.planes, planes)
                factor = Print(planes, reduce(Size.either, (base.size, inverse.size, factor.size)))
            factors.append(factor)
        return reduce(lambda a, b: self._ring("mul", a, b), factors, self._power(rest))

    def _members(self, op: str, x: Tensor) -> Digest:
        low, high = (np.where(_lowest(x.data) & (op == "max"), 0, word) for word in super()._members(op, x))
        return low, high

    def _finite(self, x: Tensor) -> Tensor:
        return x._replace(data=self._unknown_at(_lowest(x.data), x.data))

    def matmul(self, a: Tensor, b: Tensor) -> Print:
        made = super().matmul(self._finite(a), self._finite(b))
        return made._replace(laws=_Laws(is_weight=_is_weight(a.data) and _is_weight(b.data)))

    def reduce(self, op: str, x: Tensor) -> Print:
        if x.shape[-1] == 1:
            return super().reduce(op, x)
        if op != "max" or x.dtype not in FLOATS or x.data.infinite:
            made = super().reduce(op, self._finite(x))
            return made._replace(
                laws=_Laws(is_weight=op == "add" and x.dtype in FLOATS and _is_weight(x.data))
            )
        made = super().reduce(op, x)
        made = made._replace(laws=_Laws(shifts=(_Shift(made),)))
        return self._lowest_at(np.broadcast_to(_lowest(x.data), x.shape).all(-1), made)

    def rearrange(self, move: IndexMap, args: Sequence[Tensor]) -> Print:
        if any(arg.data.infinite for arg in args):
            return super().rearrange(move, [*map(_with_infinite, args)])
        made, data = super().rearrange(move, args), [arg.data for arg in args]

        def moved(of: Callable[[Tensor], Any]) -> Array:
            return np.asarray(move(*(np.broadcast_to(of(arg), arg.shape) for arg in args)))

        def joined(parts: Sequence[Print | None], otherwise: int) -> Print:
            given = [each or self.const(otherwise, "float64") for each in parts]
            spread = (
                [np.broadcast_to(x, arg.shape) for x in each.planes]
                for each, arg in zip(given, args, strict=True)
            )
            planes = tuple(np.asarray(move(*each)) for each in zip(*spread, strict=True))
            return Print(planes, reduce(Size.either, (each.size for each in given)))

        shifts = []
        for k in range(max(len(_laws(x).shifts) for x in data)):
            own = [next(iter(_laws(x).shifts[k:]), (None,) * 3) for x in data]
            values, logs, bases = zip(*own, strict=True)
            shifts.append(
                _Shift(joined(values, 0), *((joined(logs, 0), joined(bases, 1)) if any(logs) else ()))
            )
        if any(x.source[0] == "max" for x in data):
            members = {id(arg): self._members("max", arg) for arg in args}
            words = moved(lambda arg: members[id(arg)][0]), moved(lambda arg: members[id(arg)][1])
            made = made._replace(source=("max", words))
        has_lowest = any(_laws(x).lowest is not None for x in data)
        lowest = moved(lambda arg: _lowest(arg.data)) if has_lowest else np.array(False)
        return made._replace(
            laws=_Laws(lowest if lowest.any() else None, all(map(_is_weight, data)), tuple(shifts))
        )

    def gather(self, table: Tensor, indices: Tensor) -> Print:
        return super().gather(_with_infinite(table), indices)._replace(laws=None, source=("", None))
