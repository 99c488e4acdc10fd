"""Whether a checkpoint is a base model with an adapter merged in, element by element.

The names, layouts and scales come from the `Placement`. None of the merge's arithmetic or writing is used.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fusionverify.ir.dtypes import FLOATS, Array
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.printing import show_element
from fusionverify.ir.reasons import Reason
from fusionverify.judge.verdict import Difference, Equal, Obligation, Verdict, proved
from fusionverify.linear.parameters import Parameters
from fusionverify.linear.placing import Placement, open_model

MOST_LOST = 0.9
"""The share of an update's norm past which what rounding leaves of it is no merge."""

_ELEMENTS = 2**20
# Settings that say how a model was saved, or how it is called, and not what it computes.
_IDLE = re.compile(
    r"(^|\.)(_|architectures|id2label|label2id|problem_type|use_cache|output_|return_dict)|(dtype|_version|_token_id)$"
)
_SINGLE, _DOUBLE = FLOATS["float32"].unit, FLOATS["float64"].unit


@dataclass
class _Loss:
    """Squared norms, over all weights: of the update, and of what the stored change differs from it by."""

    update: float = 0.0
    error: float = 0.0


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
    return Verdict("refuted", Reason.VALUES, detail, difference=difference)


def _check_updated(
    plan: Placement, name: str, start: Array, got: Array, once: bool, loss: _Loss
) -> Verdict | None:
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
        if name in plan.weights:
            loss.update += update.scale**2 * float(np.vdot(product, product))
            loss.error += float(np.square(_wide(after) - before - update.scale * product).sum())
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
        "refuted",
        Reason.VALUES,
        detail,
        difference=Difference(name, 0, index, got.dtype.name, exact, value, 0),
    )


def _loaded(plan: Placement, path: Path) -> tuple[Parameters, Parameters]:
    """The base and the merged model, with the same conversions made in both."""
    checkpoint, base = open_model(path), plan.base
    config, model = checkpoint.config, base.architecture
    # A config beside a file may belong to something else.
    if path.is_dir() and "model_type" in config:
        model = model.with_config(config)
    conversions = Parameters(checkpoint, model).reading.conversions
    unlike = [each for each in conversions if not base.stored.keys() >= set(each.sources)]
    merged = Parameters(checkpoint, model, {name for each in unlike for name in each.targets})
    wanted = {*base.converted, *merged.converted, *merged.reading.stored}
    return Parameters(base.checkpoint, base.architecture, wanted), merged


def _check_names(plan: Placement, base: Parameters, merged: Parameters, is_ours: bool) -> Verdict | None:
    model = base.architecture
    needed = [
        name for name in (*plan.whole, *base) if is_ours or not (name in base.spare or model.is_unused(name))
    ]
    missing = [name for name in needed if name not in merged]
    # Where the parameters are known, the loader is known to ignore any other tensor.
    extra = [] if model.name else sorted(merged.spare)
    if not missing and not extra:
        return None
    detail = (
        f"the merged model has no {missing[0]}"
        if missing
        else f"{extra[0]} is in neither the base model nor the adapter"
    )
    if doubt := model.doubt(missing, extra):
        return Verdict(
            "unknown", Reason.NOT_MODELLED, f"{detail}, which may or may not matter to a loader; {doubt}"
        )
    return Verdict("invalid", Reason.INTERFACE, detail)


def _check_config(base: Parameters, merged: Parameters) -> Verdict | None:
    ours, theirs = base.architecture.settings, merged.architecture.settings
    for key in ours:
        if (
            key in theirs
            and repr(ours[key]) != repr(theirs[key])
            and ours[key] != theirs[key]
            and not _IDLE.search(key)
        ):
            detail = (
                f"{key} in config.json is {theirs[key]!r}, and was {ours[key]!r}, which may change the model"
            )
            return Verdict("unknown", Reason.NOT_MODELLED, f"the tensors are right, but {detail}")
    return None


def check_merge(plan: Placement, path: Path, rounded_once: bool = False) -> Verdict:
    """With `rounded_once`, each sum must be the exact one rounded to the base's type, and nothing may be absent."""
    try:
        base, merged = _loaded(plan, path)
    except Unsupported as gap:
        return Verdict("invalid", Reason.INTERFACE, str(gap))
    if any(name not in base for name in plan.weights):
        return Verdict(
            "unknown", Reason.NOT_MODELLED, "the merged model joins or splits the layers that are updated"
        )
    misnamed = _check_names(plan, base, merged, rounded_once)
    if misnamed is not None and misnamed.failed:
        return misnamed
    names = [n for n in dict.fromkeys((*plan.weights, *plan.biases, *plan.whole, *base)) if n in merged]
    names = [name for name in names if rounded_once or not base.architecture.is_unused(name)]
    failures, unit, retyped, loss = list[Verdict](), 0.0, list[str](), _Loss()
    for name in names:
        got, is_updated = merged[name], name in plan.weights or name in plan.biases
        start = plan.start(name) if name in plan.whole else base[name]
        original = base[name] if name in base and name in plan.whole else start
        if got.dtype != original.dtype:
            retyped.append(f"{name} is {got.dtype}, and was {original.dtype}")
        are_floats = {got.dtype.name, original.dtype.name} <= FLOATS.keys()
        if got.shape != start.shape:
            return Verdict(
                "invalid", Reason.INTERFACE, f"{name} has the shape {got.shape}, not {start.shape}"
            )
        if got.dtype != original.dtype and (rounded_once or not are_floats):
            return Verdict("invalid", Reason.INTERFACE, retyped[-1])
        if is_updated and not are_floats:
            return Verdict(
                "unknown", Reason.NOT_MODELLED, f"{name} holds {got.dtype}, and quantizing is not modelled"
            )
        with np.errstate(all="ignore"):
            got = _as_stored(got, original)
            if name in plan.whole:
                start = start.astype(got.dtype)
            if is_updated:
                failure = _check_updated(plan, name, start, got, rounded_once, loss)
                unit = max(unit, FLOATS[got.dtype.name].unit)
            else:
                failure = _check_kept(name, start, got)
        if failure is None:
            continue
        if name in merged.shared:
            failure = failure.noting(f"the merged model ties {name} to {merged.shared[name]}")
        failures.append(failure)
    notes = plan.notes + [f"{len(retyped)} tensors have another type: {each}" for each in retyped[:1]]
    if failures:
        return failures[0].noting(f"{len(failures)} of {len(names)} tensors differ", *notes)
    if loss.error > MOST_LOST**2 * loss.update:
        detail = "rounding explains the whole update, so this merge cannot be told from the base model"
        return Verdict("unknown", Reason.INSENSITIVE, detail).noting(*notes)
    detail = f"every element of {len(names)} tensors was compared, {len(plan.weights)} of them with W + s·A·B"
    for doubt in (misnamed, _check_config(base, merged)):
        if doubt is not None:
            return doubt.noting(*notes)
    # Two checkpoints of one architecture are one program, so only their weights can differ.
    proof = proved(Equal(detail, frozenset(), unit), met=set(Obligation))
    assert proof is not None
    return proof.noting(*notes)
