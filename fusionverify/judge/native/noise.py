"""How far rounding moves the results of a program.

A derived bound is vacuous in 16 bits or after a few layers, and there is none for an operator without a model. The
error of one run may be small by chance. So the program is run several times with its roundings exaggerated, which also
tips every comparison and floor that a right rewrite could tip.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from fusionverify.ir.backend import Arithmetic, Backend, BackendFailure, Side, disturbance
from fusionverify.ir.dtypes import FLOATS, SMALL_FLOATS, Array, type_name, widest
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import Graph, Node
from fusionverify.ir.inference import apply_node, typing_of
from fusionverify.ir.tensors import Tensors
from fusionverify.judge.native.machines import APPROXIMATED, absolute_error, disturbed, evaluator_of, is_exact
from fusionverify.judge.pair import Pair

_RUNS, _FEW_RUNS = 8, 3
# A plain run on inputs that are disturbed this much less shows the backend's own rounding, magnified this much.
_MAGNIFIED = 3
_CHEAPER_THAN_A_BUILD, _DEAR = 10**6, 10**8


def inner_values(backend: Backend, side: Side, graph: Graph, inputs: Sequence[Array]) -> dict[str, Array]:
    """Every value of one run, as far as the backend shows them. Raises `BackendFailure`."""
    found = dict(zip((each.name for each in graph.inputs), inputs, strict=True))
    names = list(
        dict.fromkeys([*graph.outputs, *(name for node in graph.nodes for name in node.outputs if name)])
    )
    with suppress(BackendFailure):  # The runtime cannot hand out every type.
        found |= zip(names, backend(side, inputs, names), strict=True)
        return {name: value for name, value in found.items() if value.dtype != object}
    return found | dict(zip(graph.outputs, backend(side, inputs), strict=True))


def _only_moves(graph: Graph, node: Node) -> bool:
    counter, types = Tensors(), typing_of(graph).types
    if not all(name in types for name in node.inputs if name):
        return False
    try:
        apply_node(counter, node, [types.get(name) for name in node.inputs], graph.opset)
    except Unsupported:
        return False
    return not counter.work


def _strengths(graph: Graph, values: Mapping[str, Array]) -> dict[str, tuple[float, float]]:
    """The relative and the absolute disturbance of each float that a node rounds."""
    shapes = {each.name: each.shape for each in graph.constants} | {k: v.shape for k, v in values.items()}
    found = {}
    for node in (node for node in graph.nodes if not _only_moves(graph, node)):
        is_approximate = bool(APPROXIMATED.search(node.op))
        operands = [shapes.get(each, ()) for each in node.inputs]
        for name in values.keys() & node.outputs:
            value, dtype = values[name], type_name(values[name].dtype)
            if dtype not in FLOATS or dtype in SMALL_FLOATS:
                continue
            may_be_saturated = is_approximate and (np.abs(widest(value)) <= 1).all()
            if may_be_saturated or not is_exact(value):
                terms = max((max(*s, math.prod(s) // max(value.size, 1), 1) for s in operands), default=1)
                found[name] = (disturbance(dtype, terms), is_approximate * absolute_error(dtype))
    return dict(sorted(found.items()))


def _is_mask(values: Array) -> bool:
    wide = widest(values)
    return bool(wide.any() and not wide.all() and ((wide == 0) | (wide == 1)).all())


class Noise:
    """The runs of one side around one input. With `keeps_whole`, inputs of whole numbers stay, so a tie stays a tie."""

    def __init__(
        self,
        pair: Pair,
        backend: Backend,
        side: Side,
        inputs: Sequence[Array],
        keeps_whole: bool,
        is_brief: bool,
    ) -> None:
        self._pair, self._backend, self._side, self._inputs = pair, backend, side, inputs
        self._random, self._count = (
            np.random.default_rng(0),
            _FEW_RUNS if is_brief or pair.work > _DEAR else _RUNS,
        )
        self._stays = [
            type_name(x.dtype) not in FLOATS or _is_mask(x) or (keeps_whole and is_exact(x)) for x in inputs
        ]
        # An input is exact, so it may cost a wider result no more than that result's own rounding.
        results = [disturbance(port.dtype) for port in pair.outputs if port.dtype in FLOATS]
        self._finest = min(results, default=math.inf)

    def _near(self, share: float = 1.0) -> list[Array]:
        return [
            x if stays else disturbed(x, self._random, share * min(disturbance(x.dtype.name), self._finest))
            for x, stays in zip(self._inputs, self._stays, strict=True)
        ]

    def _shaken_by_name(self, graph: Graph) -> Iterator[Sequence[Array]]:
        values = inner_values(self._backend, self._side, graph, self._inputs)
        strengths = _strengths(graph, values)

        def around(centre: int, strength: float, like: Array) -> Array:
            spread = self._random.uniform(-1, 1, like.shape if strength else ())
            return np.asarray(centre + strength * spread).astype(like.dtype)

        for _ in range(self._count):
            shaken = {
                name: (around(1, relative, values[name]), around(0, absolute, values[name]))
                for name, (relative, absolute) in strengths.items()
            }
            yield self._backend(self._side, self._near(), graph.outputs, shaken)

    def _shaken(self) -> Iterator[Sequence[Array]]:
        """None at all for what the backend hides and we cannot model."""
        pair, backend = self._pair, self._backend
        program = pair.before if self._side == "before" else pair.after
        shaker = backend if backend.has_twin else evaluator_of(pair)
        if (
            isinstance(program, Graph)
            and backend.shows_values
            and (not shaker or pair.work > _CHEAPER_THAN_A_BUILD)
        ):
            yield from self._shaken_by_name(program)
        elif shaker:
            for seed in range(self._count):
                yield shaker(self._side, self._near(), arithmetic=Arithmetic(seed=seed))

    def deviations(self, plain: Sequence[Array]) -> Iterator[list[Array]]:
        """How each run differs from the `plain` results. Raises `BackendFailure`."""
        for results in self._shaken():
            yield differences(results, plain)
        for _ in range(self._count):
            results = self._backend(self._side, self._near(1 / _MAGNIFIED))
            yield [_MAGNIFIED * each for each in differences(results, plain)]


def differences(results: Sequence[Array], truth: Sequence[Array]) -> list[Array]:
    """As float64, and zero only for equal values. It is infinite where a result is lost or has another shape."""
    found = []
    for new, old in zip(results, truth, strict=True):
        if new.shape != old.shape:
            found.append(np.full(old.shape, np.inf))
            continue
        a, b = widest(new), widest(old)
        gap = np.subtract(a, b, dtype=np.float64)
        if a.dtype.kind == b.dtype.kind == "i":  # Past 2⁵³, unequal integers can be one float.
            gap = np.where((gap == 0) & (a != b), 1.0, gap)
        found.append(np.where(np.isfinite(gap), gap, np.inf))
    return found
