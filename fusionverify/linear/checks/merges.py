"""Whether a checkpoint is a base model with an adapter merged in, element by element.

The names, layouts and scales come from the `Placement`. None of the merge's arithmetic or writing is used.
"""

from pathlib import Path

import numpy as np

from fusionverify.adapters.checkpoints import Checkpoint
from fusionverify.ir.dtypes import FLOATS, Array
from fusionverify.ir.printing import show_element
from fusionverify.judge.verdict import Difference, Verdict, proved
from fusionverify.linear.placing import Placement, open_model

_ELEMENTS = 2**20
_SINGLE, _DOUBLE = FLOATS["float32"].unit, FLOATS["float64"].unit


def _wide(values: Array) -> Array:
    return values.astype(np.float64)


def _as_stored(got: Array, base: Array) -> Array:
    """A model that was merged in a narrow type and saved in a wider one is judged in the narrow one."""
    if got.itemsize > base.itemsize and base.dtype.name in FLOATS:
        return narrow if np.array_equal(_wide(narrow := got.astype(base.dtype)), _wide(got)) else got
    return got


def _outside(got: Array, exact: Array, slack: Array | float) -> Array:
    """Rounding is monotonic, so a value within `slack` of `exact` rounds to one between the rounded ends."""
    low, high = (_wide(end.astype(got.dtype)) for end in (exact - slack, exact + slack))
    value = _wide(got)
    result: Array = ~((low <= value) & (value <= high) & np.isfinite(value))
    return result


def _refuted(name: str, index: tuple[int, ...], exact: float, got: Array, slack: float) -> Verdict:
    kind = FLOATS[got.dtype.name]
    value, bound = float(got[index]), slack + max(kind.unit * abs(exact), kind.smallest / 2)
    detail = (
        f"{show_element(name, index)} is {value:.9g}, and the base with the adapter gives {exact:.9g} "
        f"(rounding explains at most {bound:.2g})"
    )
    difference = Difference(name, 0, index, got.dtype.name, exact, value, bound)
    return Verdict("refuted", "values", detail, difference=difference)


def _check_updated(plan: Placement, name: str, start: Array, got: Array, once: bool) -> Verdict | None:
    update, tensors = plan.weights.get(name) or plan.biases[name], plan.adapter.tensors
    if name in plan.biases:
        a, b = np.ones((1, 1)), plan.adapter.finite(str(update.bias))[:, None]
    else:
        a, b = plan.adapter.finite(update.down), plan.adapter.finite(update.up)
    # Other tools round the factors, their product and the scaled product, each to the narrowest type.
    types = [each.dtype.name for each in (tensors[update.up], start, got)]
    unit = max(FLOATS[each].unit for each in types if each in FLOATS)
    summing = _DOUBLE if once else min(unit, _SINGLE)
    of_terms = 2 * (len(a) + 2) * summing + (0 if once else 4 * unit)
    of_start = 4 * summing + (0 if once or got.dtype == start.dtype else FLOATS[got.dtype.name].unit)
    floor = 0 if once else max(FLOATS[each].smallest for each in types if each in FLOATS)
    a, b = _wide(a).reshape(len(a), -1), _wide(b).reshape(len(b), -1)
    rows, columns = (a.T, b.T) if name in plan.by_input else (b, a)
    old, new = start.reshape(len(rows), -1), got.reshape(len(rows), -1)
    along, length, worst = 0.0, 0.0, (0.0, 0, 0.0, 0.0)
    for first in range(0, len(rows), step := 1 + _ELEMENTS // old.shape[1]):
        part, before, after = (each[first : first + step] for each in (rows, old, new))
        product, before = part @ columns, _wide(before)
        exact = before + update.scale * product
        slack = of_terms * abs(update.scale) * (abs(part) @ abs(columns)) + of_start * abs(before) + floor
        along += float(np.vdot(_wide(after) - before, product))
        length += float(np.vdot(product, product))
        if (wrong := _outside(after, exact, slack)).any():
            gaps = np.where(wrong, np.nan_to_num(abs(_wide(after) - exact), nan=np.inf), -1)
            at = int(gaps.argmax())
            worst = max(worst, (gaps.flat[at], first * old.shape[1] + at, exact.flat[at], slack.flat[at]))
    if not worst[0]:
        return None
    index = tuple(map(int, np.unravel_index(worst[1], got.shape)))
    verdict = _refuted(name, index, float(worst[2]), got, float(worst[3]))
    if name in plan.weights and got.ndim == 2:
        source, target = index if name in plan.by_input else index[::-1]
        given = (
            f"token {source}" if update.is_embedding else f"the input that is 1 at {source} and 0 elsewhere"
        )
        verdict = verdict.noting(f"witness: {given} shows it in output {target} of {update.module}")
    if length and np.isfinite(along):
        fitted = f"the scale that fits the file best is {along / length:.3g}"
        verdict = verdict.noting(f"{fitted}, and the adapter's config gives {update.scale:.6g}")
    return verdict


def _check_kept(name: str, start: Array, got: Array) -> Verdict | None:
    if got.dtype.name in FLOATS:
        start = start.astype(got.dtype, copy=False)
    if start.dtype == got.dtype and start.tobytes() == got.tobytes():
        return None
    if not (wrong := (start != got) & ((start == start) | (got == got))).any():
        return None
    index = tuple(map(int, np.unravel_index(wrong.argmax(), got.shape)))
    exact, value = float(start[index]), float(got[index])
    detail = f"{show_element(name, index)} is {value:.9g}, and should be {exact:.9g}, since it has no update"
    return Verdict(
        "refuted", "values", detail, difference=Difference(name, 0, index, got.dtype.name, exact, value, 0)
    )


def _counterparts(names: list[str], merged: Checkpoint) -> dict[str, str]:
    """Saving a model with its head puts the body under a prefix, which the base's file may lack."""
    prefixes = ["", *sorted({name.partition(".")[0] + "." for name in merged})]
    found = ({name: prefix + name for name in names if prefix + name in merged} for prefix in prefixes)
    return max(found, key=len) | {name: name for name in names if name in merged}


def check_merge(plan: Placement, path: Path, rounded_once: bool = False) -> Verdict:
    """With `rounded_once`, each sum must be the exact one rounded to the base's type, and nothing may be absent."""
    merged, base = open_model(path), plan.base
    names = list(dict.fromkeys((*plan.weights, *plan.biases, *plan.whole, *base)))
    found, notes = _counterparts(names, merged), list(plan.notes)
    failures, unit, retyped = list[Verdict](), 0.0, list[str]()
    if extra := sorted(merged.keys() - found.values()):
        return Verdict("invalid", "interface", f"{extra[0]} is in neither the base model nor the adapter")
    for name in names:
        if name not in found:
            return Verdict("invalid", "interface", f"the merged model has no {name}")
        got, is_updated = merged[found[name]], name in plan.weights or name in plan.biases
        original = base[name] if name in base else plan.adapter.tensors[plan.whole[name]]
        if got.dtype != original.dtype:
            retyped.append(f"{name} is {got.dtype}, and was {original.dtype}")
        are_floats = {got.dtype.name, original.dtype.name} <= FLOATS.keys()
        if got.shape != original.shape:
            return Verdict("invalid", "interface", f"{name} has the shape {got.shape}, not {original.shape}")
        if got.dtype != original.dtype and (rounded_once or not are_floats):
            return Verdict("invalid", "interface", retyped[-1])
        if is_updated and not are_floats:
            return Verdict(
                "unknown", "not-modelled", f"{name} holds {got.dtype}, and quantizing is not modelled"
            )
        with np.errstate(all="ignore"):
            got, start = _as_stored(got, original), original
            if name in plan.whole:
                start = plan.adapter.tensors[plan.whole[name]].astype(got.dtype)
            failure = (
                _check_updated(plan, name, start, got, rounded_once)
                if is_updated
                else _check_kept(name, start, got)
            )
        failures += [failure] if failure else []
        unit = max(unit, FLOATS[got.dtype.name].unit) if is_updated else unit
    notes += [f"{len(retyped)} tensors have another type: {retyped[0]}"] if retyped else []
    if failures:
        return failures[0].noting(f"{len(failures)} of {len(names)} tensors differ", *notes)
    detail = f"every element of {len(names)} tensors was compared, {len(plan.weights)} of them with W + s·A·B"
    return proved(detail, unit).noting(*notes)
