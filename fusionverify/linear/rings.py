"""Engines for affine graphs that ignore the types: exact rationals, residues and float64."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from flint import fmpq, fmpq_mat, nmod_mat

from fusionverify.ir.dtypes import Array, Number, widest
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.scalars import OPERATIONS
from fusionverify.ir.tensors import Tensor
from fusionverify.semantics.engines import MachineEngine, objects


def suits_rationals(widest: int, layers: int) -> bool:
    """Exact elimination takes about width⁴ times the length of the numbers, which grows with each layer."""
    return widest <= 48 and widest**2 * layers**1.5 <= 48**2 * 3**1.5


class Doubles(MachineEngine):
    def literal(self, values: Array, dtype: str) -> Array:
        return widest(values).astype(np.float64, copy=False)

    def const(self, value: Number, dtype: str) -> Array:
        return self.literal(np.asarray(value), dtype)

    def map(self, op: str, dtype: str, args: Sequence[Tensor]) -> Array:
        if op not in ("add", "sub", "mul", "cast"):
            raise Unsupported(f"{op} in exact linear algebra")
        return np.asarray(OPERATIONS[op](*(arg.data for arg in args)))

    def matmul(self, a: Tensor, b: Tensor) -> Array:
        if b.rank != 2:
            raise Unsupported("a batch of matrices in exact linear algebra")
        return self._product(a.data.reshape(-1, a.shape[-1]), b.data).reshape(*a.shape[:-1], b.shape[1])

    def _product(self, a: Array, b: Array) -> Array:
        return np.asarray(a @ b)


def flint_matrix(values: Array) -> Any:
    return fmpq_mat(*values.shape, values.ravel().tolist())


class Rationals(Doubles):
    def literal(self, values: Array, dtype: str) -> Array:
        return objects(
            [fmpq(*value.as_integer_ratio()) for value in widest(values).ravel().tolist()], values.shape
        )

    def _product(self, a: Array, b: Array) -> Array:
        return objects((flint_matrix(a) * flint_matrix(b)).entries(), (len(a), b.shape[1]))


def normalised(exact: Array) -> tuple[Array, int]:
    """Rationals as float64 times 2 to a power, which cannot overflow."""
    sizes = [int(value.p).bit_length() - int(value.q).bit_length() for value in exact.flat if value]
    exponent = max(sizes, default=0)
    scale = fmpq(2) ** -exponent
    return np.array([int((v := value * scale).p) / int(v.q) for value in exact.flat]).reshape(
        exact.shape
    ), exponent


class Residues(Doubles):
    """Integers modulo a prime, held in float64 so that BLAS multiplies them. No sum passes 2⁵³."""

    PRIME = 2**21 - 9
    _CHUNK = 2**10

    def literal(self, values: Array, dtype: str) -> Array:
        wide = widest(values)
        if (wide == np.rint(wide)).all():
            return np.asarray(wide % self.PRIME, np.float64)
        fractions, exponents = np.frexp(wide.astype(np.float64).ravel())
        distinct, places = np.unique(exponents, return_inverse=True)
        powers = np.array([pow(2, int(each) - 53, self.PRIME) for each in distinct])
        whole = np.ldexp(fractions, 53).astype(np.int64) % self.PRIME
        return np.asarray(whole * powers[places] % self.PRIME, np.float64).reshape(values.shape)

    def rank(self, matrix: Array) -> int:
        """It is never above the rank over the rationals."""
        rows = int(matrix.any(1).sum())
        if np.count_nonzero(matrix.diagonal()) == rows and not np.tril(matrix, -1).any():
            return rows
        return int(nmod_mat(*matrix.shape, matrix.astype(np.int64).ravel().tolist(), self.PRIME).rank())

    def times(self, a: Array, b: Array) -> Array:
        return self._product(a, b)

    def map(self, op: str, dtype: str, args: Sequence[Tensor]) -> Array:
        return super().map(op, dtype, args) % self.PRIME

    def _product(self, a: Array, b: Array) -> Array:
        parts = (
            (a[:, k : k + self._CHUNK] @ b[k : k + self._CHUNK]).astype(np.int64) % self.PRIME
            for k in range(0, len(b), self._CHUNK)
        )
        return np.asarray(sum(parts) % self.PRIME, np.float64)
