"""One reduction or two in a row."""

from fusionverify.strategies.onnx_models.draft import ModelDraft

_NOT_MODELLED = (("ReduceProd", "int32"), ("ReduceMean", "int64"))


def reductions(d: ModelDraft, value: str) -> str:
    if not d.has("reduction", "stacked-reductions", "keepdims", "empty-axes") or not d.rank(value):
        return value
    op, kept = "Reduce" + d.traits.get("reduction", "Sum"), d.traits.get("keepdims")
    if (op, d.dtype) in _NOT_MODELLED:
        op = "ReduceSum"
    second, empty = d.traits.get("stacked-reductions"), d.traits.get("empty-axes")
    if empty:
        no_op = 1 if empty == "no-op" and d.takes_axes(op) else None
        value = d.with_axes(op, value, [], noop_with_empty_axes=no_op)
    value = d.with_axes(op, value, [-1], keepdims=int(kept in (None, "first-only")))
    if kept in ("unsqueezed", "unsqueezed-elsewhere"):
        value = d.with_axes("Unsqueeze", value, [d.rank(value) if kept == "unsqueezed" else 0])
    if second and d.rank(value):
        other = "ReduceMax" if op == "ReduceSum" else "ReduceSum"
        axis = -1 if second == "same-axis" else 0
        value = d.with_axes(other if second == "other-kind" else op, value, [axis], keepdims=int(not kept))
    return value
