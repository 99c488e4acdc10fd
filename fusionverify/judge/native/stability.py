"""Moderate inputs on which *before* is accurate and *after* overflows or cancels, of which a proof says nothing."""

import time
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.backend import BackendFailure
from fusionverify.ir.dtypes import FLOATS, Array, widest
from fusionverify.ir.printing import show_number
from fusionverify.ir.reasons import Reason
from fusionverify.judge.effort import Effort
from fusionverify.judge.native.inputs import whole_inputs
from fusionverify.judge.native.runs import MachineBackend, Runs, gap_between
from fusionverify.judge.pair import Pair
from fusionverify.judge.verdict import Verdict
from fusionverify.judge.witnesses.probe import Candidate
from fusionverify.judge.witnesses.trials import fit
from fusionverify.semantics.engines import BoundsEngine

# *After* must be off by this share of the result, and by this many times the largest error of *before*.
_SHARE, _FAR_WORSE = 2.0**-5, 64
_MOST_SHOWN = 12


def _draws(pair: Pair, effort: Effort) -> Iterator[tuple[list[Array], str]]:
    """Values with a wide spread, and values whose mean is far larger than their spread: in the first input, or in all."""
    floats = [k for k, port in enumerate(pair.inputs) if port.dtype in FLOATS and all(port.shape)]
    plain, random = (
        next(whole_inputs(pair.inputs, (pair.before, pair.after), effort.inputs)),
        np.random.default_rng(0),
    )
    far = min((2 ** min(FLOATS[pair.inputs[k].dtype].precision // 2, 12) for k in floats), default=0)
    for chosen in dict.fromkeys([tuple(floats[:1]), tuple(floats)]) if floats else ():
        for mean, spread in ((0, min(far, 100)), (far, 1), (-far, 1), (0, far // 8)):
            inputs = [each.copy() for each in plain]
            for k in chosen:
                values = mean + spread * random.standard_normal(plain[k].shape)
                inputs[k] = fit(np.round(np.asarray(values) * 8) / 8, pair.inputs[k].dtype)
            names = ", ".join(pair.inputs[k].name for k in chosen)
            where = f"{names} normal with mean {mean} and deviation {spread}"
            if sum(inputs[k].size for k in chosen) <= _MOST_SHOWN:
                where = "; ".join(f"{pair.inputs[k].name} = {widest(inputs[k]).tolist()}" for k in chosen)
            yield pair.pin(inputs), where


def _worst(old: Array, new: Array, truth: Array | None) -> tuple[tuple[int, ...], float] | None:
    """The element, and the most by which it may differ."""
    gap, size = gap_between(old, new), np.abs(widest(old))
    if truth is None:
        allowed = np.where(np.isinf(gap), size, np.inf)
    else:
        error = np.abs(widest(old) - truth).max()
        allowed = np.maximum(
            _SHARE * (size + np.median(size)), _FAR_WORSE * (error + FLOATS[old.dtype.name].unit * size.max())
        )
        allowed = np.where(error <= _SHARE * size.max(), allowed, np.inf)
    index = tuple(map(int, np.unravel_index(np.where(gap > allowed, gap, 0).argmax(), gap.shape)))
    return (index, float(allowed[index])) if gap[index] > allowed[index] else None


def instability(pair: Pair, runs: Runs, effort: Effort) -> Verdict | None:
    if pair.before == pair.after or (pair.gap and not runs.backend):
        return None
    runs, started = (
        Runs(pair, runs.backend or MachineBackend(pair.before, pair.after), effort),
        time.monotonic(),
    )
    for number, (inputs, where) in enumerate(_draws(pair, effort)):
        if number and effort.remaining() < 3 * (time.monotonic() - started) / number + 1:
            break
        if (
            not pair.is_safe(inputs)
            or not (results := runs.both(inputs))
            or isinstance(new := results[1], BackendFailure)
        ):
            continue
        old = results[0]
        floats = [k for k, each in enumerate(old) if each.dtype.name in FLOATS and each.size]
        if not all(np.isfinite(widest(old[k])).all() for k in floats):
            continue
        suspects = [k for k in floats if _worst(old[k], new[k], widest(old[k]))]
        bounds = pair.whole_bounds("before", inputs, BoundsEngine()) if suspects else None
        for k in suspects:
            if found := _worst(old[k], new[k], bounds[k].value if bounds else None):
                index, allowed = found
                verdict = runs.differing(Candidate(inputs, (k, index), allowed, Reason.STABILITY), old, new)
                a, b = (show_number(widest(each[k])[index].item(), old[k].dtype.name) for each in (old, new))
                return replace(
                    verdict,
                    detail=f"after is unstable: at {where}, {pair.name((k, index))} is {a} before and {b} after",
                )
    return None
