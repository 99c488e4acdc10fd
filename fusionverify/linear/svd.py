"""Matrices that a file stores as the factors of their SVD."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import UsageError
from fusionverify.linear.names import in_order

_FACTOR = re.compile(
    r"(?P<layer>.*[./_])??(?P<role>u|s|sigma|singular_values|v|v_?[ht])(?P<number>_?\d+)?(_proj)?(\.weight)?",
    re.IGNORECASE,
)


def factor_names(names: Iterable[str]) -> dict[str, dict[str, str]]:
    """For each matrix, the names of its `u`, its `v` and any `s`. Spectral norm's two vectors are no factors."""
    groups: dict[str, dict[str, str]] = {}
    for name in sorted(names, key=in_order):
        if (match := _FACTOR.fullmatch(name)) and not re.search(r"(weight|\.)_[uv]$", name):
            layer = (match["layer"] or "").rstrip("./_") + (match["number"] or "")
            groups.setdefault(layer, {}).setdefault(match["role"][0].lower(), name)
    return {layer: group for layer, group in groups.items() if group.keys() >= {"u", "v"}}


def factors(arrays: Mapping[str, Array], group: Mapping[str, str]) -> tuple[list[tuple[str, Array]], str]:
    """The named matrices of `x @ U @ diag(S) @ Vh`, and that formula with the file's own names.

    People also call NumPy's `Vh` by the name `V`, which shows in its shape unless it is square.
    """
    u, v, s = arrays[group["u"]], arrays[group["v"]], arrays[group["s"]] if "s" in group else None
    shapes = ", ".join(f"{name!r} {arrays[name].shape}" for name in group.values())
    misfit = UsageError(f"the factors {shapes} do not multiply")
    if u.ndim != 2 or v.ndim != 2 or not u.size or not v.size or (s is not None and s.ndim not in (1, 2)):
        raise misfit
    are_modules = group["v"].endswith(".weight")
    rank = u.shape[1] if s is None else len(s) if s.ndim == 1 else s.shape[1]
    is_marked = (match := _FACTOR.fullmatch(group["v"])) and len(match["role"]) > 1
    is_flipped = not (are_modules or is_marked) and (v.shape[1] == rank or len(v) != rank)
    v = v.T if is_flipped else v
    if s is not None and s.ndim == 1:
        # A full SVD has a square U or Vh, with more vectors than there are singular values.
        u, v = u[:, :rank] if len(u) == u.shape[1] else u, v[:rank] if len(v) == v.shape[1] else v
        s = np.diag(s)
    if (u.shape[1], len(v)) != ((rank, rank) if s is None else s.shape) or not rank:
        raise misfit
    found = [(group["u"], u), *([] if s is None else [(group["s"], s)]), (group["v"], v)]
    if are_modules:
        return [(name, m.T) for name, m in found[::-1]], f"{group['v']} and then {group['u']}"
    return found, " @ ".join(["x", *(name for name, _ in found)]) + ".T" * is_flipped
