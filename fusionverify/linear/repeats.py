"""Whether a model already holds the adapter that is about to be merged into it."""

import hashlib
import json
import math
from typing import Any

import numpy as np
from msgspec import ValidationError, convert

from fusionverify.ir.dtypes import FLOATS
from fusionverify.ir.errors import UsageError
from fusionverify.linear.placing import Placement

UPDATES, ADAPTERS = "fusionverify.updates", "fusionverify.adapters"
_ROWS, _DEVIATIONS = 1024, 5


def _digest(plan: Placement) -> str:
    digest = hashlib.sha256()
    for update in plan.adapter.updates:
        for factor in plan.adapter.factors(update):
            digest.update(factor.tobytes())
    return digest.hexdigest()


def _has_old_record(plan: Placement) -> bool:
    """A merge that lists no adapters shows only which weights it updated, with what rank and scale."""
    metadata = plan.base.checkpoint.metadata
    try:
        records = convert(json.loads(metadata.get(UPDATES, "{}")), dict[str, dict[str, Any]])
    except (ValueError, ValidationError, RecursionError):
        return False
    ours = {
        plan.base.stored.get(name): (min(update.rank, *plan.base.shapes[name][:2]), update.scale)
        for name, update in plan.weights.items()
    }
    theirs = {
        name: (each.get("update_rank_upper_bound"), each.get("scale")) for name, each in records.items()
    }
    return ADAPTERS not in metadata and bool(theirs) and theirs.items() <= ours.items()


def _shows_in_the_weights(plan: Placement) -> bool:
    """Another tool leaves no record, but the least-squares fit of c in `W = W₀ + c·Δ` is then 1.

    If W₀ has nothing to do with Δ, the fit deviates by rms(W₀) / ‖Δ‖. It must be 1 within that in every
    weight, and over all of them far from 0.
    """
    evidence, precision = 0.0, 0.0
    for name, update in plan.weights.items():
        values = plan.base[name]
        if values.dtype.name not in FLOATS or not np.isfinite(values).all():
            return False
        left, right = plan.sides(name)
        matrix, right = values.reshape(len(left), -1), update.scale * right
        length = float(np.vdot(left.T @ left, right @ right.T))
        along, size = 0.0, 0.0
        for first in range(0, len(left), _ROWS):
            rows = matrix[first : first + _ROWS].astype(np.float64)
            along += float(np.vdot(rows @ right.T, left[first : first + _ROWS]))
            size += float(np.vdot(rows, rows))
        if not length > 0:
            continue
        variance = (size - along * along / length) / matrix.size / length
        if not variance > 0 or abs(along / length - 1) > _DEVIATIONS * math.sqrt(variance):
            return False
        evidence += along / length / variance
        precision += 1 / variance
    return precision > _DEVIATIONS**2 and evidence / precision > 0.75


def history_with(plan: Placement) -> str:
    """The digests of the adapters that the merged model will hold. Raises `UsageError` for a repeat."""
    earlier, digest = plan.base.checkpoint.metadata.get(ADAPTERS, "").split(), _digest(plan)
    if digest in earlier:
        why = "its metadata says so"
    elif _has_old_record(plan):
        why = "its metadata records updates of the same weights, ranks and scales"
    elif _shows_in_the_weights(plan):
        why = "each weight holds its update once"
    else:
        return " ".join([*earlier, digest])
    raise UsageError(
        f"{plan.base.path}: this adapter is already merged into it: {why}; start from the base model"
    )
