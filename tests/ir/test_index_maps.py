"""The index expressions of a move say what NumPy does, and Z3 can compare them."""

import math
import pickle
import random

import numpy as np
import pytest

from fusionverify.ir.index_maps import arity, compose, disagreement, reads
from fusionverify.ir.indices import compile_index, compile_indices
from fusionverify.ir.loops import Const, Op, Var, show_expr
from fusionverify.ir.symbols import Symbolic
from fusionverify.ir.tensors import Tensor, Tensors
from fusionverify.judge.effort import Effort
from fusionverify.judge.solver import satisfy

M, N = Symbolic.named("m"), Symbolic.named("n")


class Composing:
    """An engine whose data is the map from the operands to a tensor, or None for an operand itself."""

    def rearrange(self, move, args):
        for at in reversed(range(len(args))):
            if args[at].data is not None:
                move = compose(move, args[at].data, at)
        return move


class Moving:
    def rearrange(self, move, args):
        return np.asarray(move(*(arg.data for arg in args)))


t = Tensors(Composing())


def operand(*shape):
    return Tensor(shape, "int64")


def numbered(shape, start=0):
    return np.arange(start, start + math.prod(shape)).reshape(shape)


def by_expressions(move, arrays, shape, **sizes):
    index = [Var(f"i{axis}", "int64") for axis in range(len(shape))]
    cases = [(k, compile_indices(at), compile_index(condition)) for k, at, condition in reads(move, index)]
    result = np.empty(shape, int)
    for place in np.ndindex(shape):
        env = sizes | {var.name: position for var, position in zip(index, place, strict=True)}
        ((k, at),) = [(k, indices(env)) for k, indices, holds in cases if holds(env)]
        assert len(at) == arrays[k].ndim and min(at, default=0) >= 0
        result[place] = arrays[k][at]
    return result


def random_move(rng, tensors, x, fresh):
    """The result, and the side of `x` on which a further operand has come in."""
    kind = rng.choice(
        ["reshape", "expand", "merge", *["transpose", "slice", "take", "concat"] * bool(x.rank)]
    )
    axis = rng.randrange(x.rank or 1)
    if kind == "transpose":
        return tensors.transpose(x, rng.sample(range(x.rank), x.rank)), None
    if kind == "reshape":
        first = rng.choice([n for n in range(1, 7) if x.size % n == 0])
        return tensors.reshape(
            x, rng.choice([(x.size,), (first, x.size // first), (x.size // first, 1, first)])
        ), None
    if kind == "expand":
        return tensors.expand(x, (rng.randint(1, 2), *(2 if n == 1 else n for n in x.shape))), None
    if kind == "slice":
        start, stop = (rng.choice([None, None, rng.randint(-6, 6)]) for _ in range(2))
        return tensors.slice(x, axis, slice(start, stop, rng.choice([None, 1, 2, -1, -2]))), None
    if kind == "take":
        size = x.shape[axis]
        shape = rng.choice([(), (5,), (2, 2)]) if size else (0,)
        positions = [rng.randrange(-size, size) for _ in range(math.prod(shape))]
        return tensors.choose(x, axis, np.array(positions, int).reshape(shape)), None
    is_first = rng.random() < 0.5
    if kind == "concat":
        other = fresh((*x.shape[:axis], rng.randint(0, 3), *x.shape[axis + 1 :]))
        return tensors.concat([other, x] if is_first else [x, other], axis), is_first
    other = fresh(tuple(rng.choice([1, n]) for n in x.shape[1:]))
    mask = np.array(rng.sample([True, False, True], 3)).reshape(3, *[1] * x.rank)
    return tensors.merge(mask, *([other, x] if is_first else [x, other])), is_first


def random_chain(seed, engine):
    """The result of some moves, and the arrays that they start from."""
    rng, made = random.Random(seed), []

    def fresh(shape):
        made.append(numbered(shape, 1000 * len(made)))
        return Tensor(shape, "int64", made[-1] if isinstance(engine, Moving) else None)

    x = fresh(tuple(rng.randint(1, 4) for _ in range(rng.randint(0, 3))))
    arrays = made[:]
    for _ in range(rng.randint(1, 4)):
        x, is_first = random_move(rng, Tensors(engine), x, fresh)
        if is_first is not None:
            arrays.insert(0 if is_first else len(arrays), made[-1])
    return x, arrays


def test_the_expressions_of_composed_moves_agree_with_numpy():
    compared = 0
    for seed in range(600):
        (stepwise, arrays), (composed, _) = random_chain(seed, Moving()), random_chain(seed, Composing())
        if (move := composed.data) is None:
            continue
        assert (move.shape, arity(move)) == (stepwise.data.shape, len(arrays)), seed
        assert np.array_equal(move(*arrays), stepwise.data), seed
        assert np.array_equal(by_expressions(move, arrays, move.shape), stepwise.data), seed
        compared += stepwise.size > 0
    assert compared > 400


@pytest.mark.parametrize(("m", "n"), [(1, 1), (1, 4), (3, 2), (5, 6)])
@pytest.mark.parametrize(
    ("moved", "expected"),
    [
        (lambda x: t.reshape(t.transpose(x, [1, 0]), [-1]), lambda x: x.T.ravel()),
        (lambda x: t.slice(x, 1, np.s_[::-2]), lambda x: x[:, ::-2]),
        (lambda x: t.slice(x, 1, np.s_[3::-1]), lambda x: x[:, 3::-1]),
        (lambda x: t.slice(x, 0, np.s_[-2:]), lambda x: x[-2:]),
        (lambda x: t.choose(x, 1, np.array([-1, 0])), lambda x: x[:, [-1, 0]]),
        (lambda x: t.concat([x, t.slice(x, 0, np.s_[1:])], 0), lambda x: np.concatenate([x, x[1:]])),
        (lambda x: t.expand(x, [2, M, N]), lambda x: np.stack([x, x])),
    ],
)
def test_one_expression_holds_at_every_size(moved, expected, m, n):
    move, x = moved(operand(M, N)).data, numbered((m, n))
    found = by_expressions(move, [x] * arity(move), expected(x).shape, m=m, n=n)
    assert np.array_equal(found, expected(x))


def test_a_map_is_a_value():
    def taken(*positions):
        return t.choose(t.transpose(operand(2, 3), [1, 0]), 0, np.array(positions)).data

    assert len({taken(2, 0), taken(2, 0), pickle.loads(pickle.dumps(taken(2, 0))), taken(0, 2)}) == 2
    assert repr(taken(2, 0).outer) == "Take(shape=(2, 2), axis=0, size=3, positions=[2, 0])"
    ((_, indices, _),) = reads(taken(1, 2), [Var("i", "int64"), Var("j", "int64")])
    assert [*map(show_expr, indices)] == ["j", "i + 1"]


def test_z3_finds_where_two_maps_differ():
    x = operand(4, 6)
    transposed, reshaped = t.transpose(x, [1, 0]), t.reshape(x, [6, 4])
    in_tiles = t.reshape(t.transpose(t.reshape(x, [2, 2, 3, 2]), [2, 3, 0, 1]), [6, 4])
    assert satisfy(disagreement(in_tiles.data, transposed.data), Effort()) is False

    found = satisfy(disagreement(in_tiles.data, reshaped.data), Effort())
    place, array = (found["index.0"], found["index.1"]), numbered(x.shape)
    assert in_tiles.data(array)[place] != reshaped.data(array)[place]


def test_z3_decides_for_all_sizes():
    a, b = operand(M, 3), operand(N, 3)
    positive = [Op("gt", (Var(name, "int64"), Const(0, "int64")), "bool") for name in "mn"]
    joined = t.reshape(t.concat([a, b], 0), [-1]).data
    flat_first = t.concat([t.reshape(each, [-1]) for each in (a, b)], 0).data
    assert satisfy([*positive, *disagreement(joined, flat_first)], Effort()) is False

    with_rows_reversed = compose(flat_first, t.slice(a, 0, np.s_[::-1]).data)
    assert satisfy([*positive, *disagreement(joined, with_rows_reversed)], Effort())["m"] > 1
