"""Arrays modulo a few random primes, keyed hashes of them, and how much a match of residues shows."""

import itertools
import math
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from flint import fmpz

from fusionverify.ir.dtypes import Array, widest
from fusionverify.ir.errors import Unsupported
from fusionverify.semantics.bounds import grain_of

Planes: TypeAlias = tuple[Array, ...]
"""One array of residues for each prime."""
Digest: TypeAlias = tuple[Array, Array]
_WORD = np.uint64
# A limb of 11 bits times a residue of 31, summed 2048 times, is exact in float64.
_LIMB, _DEPTH = 11, 2048
_FEW = 1024


class Size(NamedTuple):
    """Bounds on a tensor's elements as quotients of polynomials in the inputs and the hashes.

    A weight is a degree plus the bits of an integer coefficient. The numerator has the weight `top`, times
    rational coefficients that sum to 2**`mass` and have the common denominator `divisor`.
    """

    top: float = 1.0
    mass: float = 0.0
    divisor: int = 1
    bottom: float = 0.0

    @staticmethod
    def of(values: Array) -> "Size":
        grain = float(np.min(grain_of(values), initial=1)) if values.dtype.kind == "f" else 1.0
        return Size(
            0, math.log2(float(np.abs(values.astype(float)).max(initial=0)) or 1), grain.as_integer_ratio()[1]
        )

    @property
    def weight(self) -> float:
        return self.top + max(self.mass + self.divisor.bit_length(), 0)

    def plus(self, other: "Size") -> "Size":
        top = max(self.top + other.bottom, other.top + self.bottom)
        return Size(
            top,
            float(np.logaddexp2(self.mass, other.mass)),
            _lcm(self.divisor, other.divisor),
            self.bottom + other.bottom,
        )

    def times(self, other: "Size") -> "Size":
        if self.divisor.bit_length() + other.divisor.bit_length() > 2**20:
            raise Unsupported("constants of so many digits")
        return Size(
            self.top + other.top,
            self.mass + other.mass,
            self.divisor * other.divisor,
            self.bottom + other.bottom,
        )

    def summed(self, count: int) -> "Size":
        return Size(
            self.top + (count - 1) * self.bottom,
            self.mass + math.log2(count),
            self.divisor,
            count * self.bottom,
        )

    def either(self, other: "Size") -> "Size":
        return Size(
            max(self.top, other.top),
            max(self.mass, other.mass),
            _lcm(self.divisor, other.divisor),
            max(self.bottom, other.bottom),
        )

    def inverse(self) -> "Size":
        return Size(self.bottom + self.divisor.bit_length(), 0, 1, self.weight)


def _lcm(a: int, b: int) -> int:
    return a if a == b else math.lcm(a, b)


def chance_of_a_false_match(result: Size, hashed: Size, hashes: int, primes: int) -> float:
    """As a power of two.

    A polynomial that is not zero vanishes at a random point modulo p with a chance of at most degree/p (Schwartz
    and Zippel), and of the 5·10⁷ primes of 31 bits at most bits/30 divide a coefficient. So each prime misses with
    a chance below weight/2³⁰. That holds for the results, and for each two operands of a hash.
    """
    results, operands = (
        primes * (math.log2(min(size.plus(size).weight, 2**30)) - 30) for size in (result, hashed)
    )
    return float(np.logaddexp2(results, 2 * math.log2(hashes + 1) + np.logaddexp2(operands, -128)))


def _mix(x: Array) -> Array:
    """The finaliser of SplitMix64 (Steele, Lea and Flood)."""
    x = (x ^ (x >> _WORD(30))) * _WORD(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> _WORD(27))) * _WORD(0x94D049BB133111EB)
    return np.asarray(x ^ (x >> _WORD(31)))


def _reduced(x: Any, prime: np.uint64) -> Array:
    return np.asarray(
        x % prime if x.size < _FEW else x - x // prime * prime
    )  # NumPy divides by a scalar much faster than it takes the remainder.


@lru_cache(64)
def _inverses(data: bytes, prime: int) -> Array:
    numbers = np.frombuffer(data, np.uint32).tolist()
    *before, total = itertools.accumulate(numbers, lambda x, y: x * y % prime, initial=1)
    if not total:
        raise Unsupported("a division by zero")
    after = list(
        itertools.accumulate(numbers[:0:-1], lambda x, y: x * y % prime, initial=pow(total, -1, prime))
    )
    return np.array([x * y % prime for x, y in zip(before, after[::-1], strict=False)], np.uint32)


class Field:
    """Fresh primes and keys each time, so that no program can have been made to suit them."""

    def __init__(self, count: int) -> None:
        self._random = np.random.default_rng()
        primes: set[int] = set()
        while len(primes) < count:
            primes.update(filter(lambda n: fmpz(n).is_prime(), [int(self._random.integers(2**30, 2**31))]))
        self.primes = [_WORD(each) for each in primes]
        self._keys = self._random.integers(0, 2**64, count + 2, _WORD) | _WORD(1)
        self._weights: dict[int, Planes] = {}

    def _each(self, *planes: Planes) -> Iterator[tuple[Any, ...]]:
        return zip(self.primes, *planes, strict=True)

    def random(self, shape: Sequence[int]) -> Planes:
        return tuple(self._random.integers(0, p, shape, np.uint32) for p in self.primes)

    def exact(self, values: Array) -> Planes:
        """Finite floats are rational numbers."""
        if (wide := widest(values)).size == 1:
            top, bottom = wide.item().as_integer_ratio()
            return tuple(
                np.full(wide.shape, top * pow(bottom, -1, p) % p, np.uint32) for p in map(int, self.primes)
            )
        if wide.dtype.kind == "i":
            return tuple(np.asarray(wide % int(p), np.uint32) for p in self.primes)
        fraction, exponent = np.frexp(wide)
        digits, low = (fraction * 2.0**53).astype(np.int64), int(exponent.min(initial=0))
        powers = range(low - 53, int(exponent.max(initial=0)) - 52)
        tables = (np.array([pow(2, k, int(p)) for k in powers]) for p in self.primes)
        return tuple(
            np.asarray(digits % int(p) * table[exponent - low] % int(p), np.uint32)
            for p, table in zip(self.primes, tables, strict=True)
        )

    def add(self, a: Planes, b: Planes) -> Planes:
        return tuple(
            np.asarray(np.minimum(total := x + y, total - np.uint32(p))) for p, x, y in self._each(a, b)
        )

    def sub(self, a: Planes, b: Planes) -> Planes:
        return tuple(np.asarray(np.minimum(gap := x - y, gap + np.uint32(p))) for p, x, y in self._each(a, b))

    def mul(self, a: Planes, b: Planes) -> Planes:
        return tuple(
            _reduced(np.multiply(x, y, dtype=_WORD), p).astype(np.uint32) for p, x, y in self._each(a, b)
        )

    def sum(self, a: Planes) -> Planes:
        return tuple(_reduced(x.sum(-1, _WORD), p).astype(np.uint32) for p, x in self._each(a))

    def inverse(self, a: Planes) -> Planes:
        """Montgomery's trick: invert the products of pairs, until few enough are left to invert one by one."""
        if a[0].size <= _FEW:
            return tuple(_inverses(x.tobytes(), int(p)).reshape(x.shape) for p, x in self._each(a))
        flat = [np.append(x.ravel(), np.ones(x.size % 2, np.uint32)) for x in a]
        even, odd = (tuple(x[k::2] for x in flat) for k in (0, 1))
        both = self.inverse(self.mul(even, odd))
        pairs = zip(self.mul(both, odd), self.mul(both, even), strict=True)
        return tuple(np.stack(each, -1).ravel()[: a[0].size].reshape(a[0].shape) for each in pairs)

    def matmul(self, a: Planes, b: Planes) -> Planes:
        def product(prime: np.uint64, x: Array, y: Array) -> Array:
            total: Any = _WORD(0)
            for start in range(0, x.shape[-1], _DEPTH):
                left, right = x[..., start : start + _DEPTH], y[..., start : start + _DEPTH, :]
                small, large = (
                    (left, right.astype(float)) if left.size < right.size else (right, left.astype(float))
                )
                for shift in (0, _LIMB, 2 * _LIMB):
                    limb = ((small >> shift) & (2**_LIMB - 1)).astype(float)
                    part = (limb @ large if small is left else large @ limb).astype(_WORD)
                    total = total + (_reduced(part, prime) << _WORD(shift) if shift else part)
                total = _reduced(total, prime)
            return np.asarray(total, np.uint32)

        return tuple(product(*each) for each in self._each(a, b))

    def projected(self, a: Planes) -> Planes:
        """A random linear form of the last axis, which is the same for each length. The axis is kept."""
        if (length := a[0].shape[-1]) not in self._weights:
            self._weights[length] = self.random((length, 1))
        return self.matmul(a, self._weights[length])

    def digest(self, label: str, *parts: Planes | Digest) -> Digest:
        """128 bits that depend on every residue of every part."""
        salt = _WORD(zlib.crc32(label.encode()))
        low, high = np.asarray(self._keys[-1] ^ salt), np.asarray(self._keys[-2])
        for part in parts:
            pairs = range(0, len(part), 2)
            words = (
                part
                if part[0].dtype == _WORD
                else (part[k].astype(_WORD) << _WORD(32) | part[(k + 1) % len(part)] for k in pairs)
            )
            for word in words:
                low = _mix(low ^ word)
                high, low = low, _mix(high + low)
        return low, high

    def hashed(self, digest: Digest) -> Planes:
        low, high = digest
        return tuple(
            _reduced(_mix(low * key + high), p).astype(np.uint32)
            for p, key in zip(self.primes, self._keys, strict=False)
        )
