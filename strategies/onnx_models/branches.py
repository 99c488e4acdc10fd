"""Further outputs, which stand in the way of a fusion or invite one."""

from fusionverify.ir.symbols import is_symbolic
from fusionverify.strategies.onnx_models.draft import ModelDraft


def parallel(d: ModelDraft) -> list[str]:
    """Products that share an operand, as the queries, keys and values of attention do."""
    kind, x = d.traits.get("parallel"), d.marks["input"]
    if not kind or is_symbolic(inner := d.shape(x)[-1]):
        return []
    columns = d.traits.get("extents", (3, 3, 3))[2]
    is_vector = d.traits.get("vector-operand") in ("weight", "both")
    # An operand of their own keeps the number of its consumers apart from what becomes of the first layer.
    x, results = x if kind == "beside" else d.node("negative", x), []
    for number in range({"two": 2, "beside": 1}.get(kind, 3)):
        shape = (inner,) if is_vector else (inner, columns + number * (kind == "unequal"))
        value = d.node("matmul", x, d.weight("Wp", shape))
        results.append(d.node("add", value, d.weight("bp", shape[1:])) if kind == "biased" else value)
    return results


def twins(d: ModelDraft, value: str) -> list[str]:
    """Nodes on one value that are the same, or that only look so."""
    pair: list[str] = []
    match d.traits.get("twins"):
        case "attribute" if d.rank(value):
            pair = [d.with_axes("ReduceSum", value, [-1], keepdims=keep) for keep in (0, 1)]
        case "operand-order":
            other = d.weight("other", d.shape(value)[-1:])
            pair = [d.node("sub", value, other), d.node("sub", other, value)]
        case "constant":
            pair = [d.node("mul", value, d.filled("factor", 2, shape)) for shape in ((), (1, 1, 1, 1))]
        case str():
            pair = [d.node("abs", value), d.node("abs", value)]
    return [d.node("negative", each) for each in (*pair, *_twin_slots(d, value))]


def _twin_slots(d: ModelDraft, value: str) -> list[str]:
    """Nodes that differ only in which optional input they omit, or in how many outputs they have."""
    kind = d.traits.get("twin-slots")
    if kind == "inputs" and d.can_compare and d.opset >= 11:
        limit = d.filled("limit", 2)
        return [d.node("onnx.Clip", value, limit, ""), d.node("onnx.Clip", value, "", limit)]
    if kind != "outputs" or not d.rank(value):
        return []
    axis, parts = d.rank(value), []
    stretched = d.node("mul", d.with_axes("Unsqueeze", value, [axis]), d.weight("spread", (4,)))
    for count in (2, 4):
        told = count if d.opset >= 18 else None
        parts += d.several(count, "onnx.Split", stretched, axis=axis, num_outputs=told)
    return parts


def exposed(d: ModelDraft, chain: list[str]) -> list[str]:
    """Values of the chain that are returned, or that a second node reads."""

    def chosen(trait: str) -> list[str]:
        kind = d.traits.get(trait)
        return chain if kind == "all" else [d.marks[kind]] if kind in ("layer", "product") else []

    results = [*chosen("intermediate-returned"), *(d.node("abs", each) for each in chosen("second-consumer"))]
    if d.traits.get("shared-initializer") == "read-elsewhere":
        z = d.input("z", ())
        results += [d.node("sub", z, each) for each in d.parameters]
    return results
