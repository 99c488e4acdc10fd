"""For each Relax operator that we model, and some that we do not, a call with drawn shapes and attributes."""

import numpy as np
from tvm import relax
from tvm.relax import op

from fusionverify.adapters.registry import compiler
from fusionverify.adapters.tvm.emit_relax import constant


def image(d, x, rank, layout):
    """From an input of three dimensions, a tensor with two channels and room for a window."""
    sizes = {"N": 1, "C": 2, "D": 4, "H": 6, "W": 5}
    shape = [sizes[letter] for letter in layout]
    return op.multiply(op.sum(x), constant(d.floats(*shape)))


def layout_of(d, rank):
    return d.pick(f"NC{'DHW'[-rank:]}", f"N{'DHW'[-rank:]}C")


def window(d, rank):
    return {"strides": [d.pick(1, 2)] * rank, "padding": [d.pick(0, 1)] * rank + [d.pick(0, 1)] * rank}


def conv(rank, suffix=""):
    def draft(d, x):
        layout, groups = (
            f"NC{'DHW'[-rank:]}" if suffix else layout_of(d, rank),
            1 if suffix or rank == 3 else d.pick(1, 2),
        )
        weight, more = (
            constant(d.floats(2, 2 // groups, *[2] * rank)),
            {} if suffix else {"dilation": [d.pick(1, 2)] * rank},
        )
        call = getattr(op.nn, f"conv{rank}d{suffix}")
        return call(
            image(d, x, rank, layout), weight, groups=groups, data_layout=layout, **window(d, rank), **more
        )

    return draft


def pool(kind, rank):
    def draft(d, x):
        layout, flags = layout_of(d, rank), d.optional(ceil_mode=(True,), count_include_pad=(True,))
        return getattr(op.nn, f"{kind}_pool{rank}d")(
            image(d, x, rank, layout), [3] * rank, layout=layout, **window(d, rank), **flags
        )

    return draft


DRAFTS = {
    **{f"conv{rank}d{suffix}": conv(rank, suffix) for rank in (1, 2, 3) for suffix in ("", "_transpose")},
    **{f"{kind}_pool{rank}d": pool(kind, rank) for rank in (1, 2, 3) for kind in ("max", "avg")},
    "batch_norm": lambda d, x: op.nn.batch_norm(
        x,
        *(constant(np.abs(d.floats(d.b))) for _ in range(4)),
        1,
        training=False,
        **d.optional(center=(False,), scale=(False,)),
    )[0],
    "pad": lambda d, x: op.nn.pad(
        image(d, x, 1, "NCW"), [0, 0, 1, 0, 2, 1], d.pick("constant", "reflect", "replicate", "circular"), 7.0
    ),
    "cumsum": lambda d, x: op.cumsum(x, d.pick(None, 1), exclusive=d.pick(True, False)),
    "cumprod": lambda d, x: op.cumprod(x, d.pick(None, 1), exclusive=d.pick(True, False)),
    "scatter_elements": lambda d, x: op.scatter_elements(
        x,
        constant(np.array([[[d.pick(0, -1)]]])),
        constant(d.floats(1, 1, 1)),
        1,
        d.pick("update", "add", "max"),
    ),
    "scatter_nd": lambda d, x: op.scatter_nd(
        x, constant(np.array([[0, 0]])), constant(d.floats(1, d.c)), d.pick("update", "mul")
    ),
    "gather_elements": lambda d, x: op.gather_elements(x, constant(np.zeros((1, 2, 1), "int64")), 1),
    "resize2d": lambda d, x: op.image.resize2d(
        image(d, x, 2, "NCHW"), (3, 10), method=d.pick("nearest_neighbor", "linear")
    ),
    "quantize": lambda d, x: op.quantize(
        op.round(op.multiply(x, constant(np.float32(9)))), constant(np.float32(2)), constant(np.int8(3))
    ),
    "attention": lambda d, x: op.nn.attention(*[op.expand_dims(x, 0)] * 3),
    "flatten": lambda d, x: op.flatten(x),
    "squeeze": lambda d, x: op.squeeze(
        x, d.pick(None, [k for k, n in enumerate(d.shape) if n == 1][:1] or None)
    ),
    "expand_dims": lambda d, x: op.expand_dims(x, d.pick(0, [-1, 1])),
    "broadcast_to": lambda d, x: op.broadcast_to(x, [2, *d.shape]),
    "strided_slice": lambda d, x: op.strided_slice(
        x, [d.pick(0, 2)], *d.pick(([0], [9]), ([-1], [-9], [-1]), ([0], [3], [2]))
    ),
    "stack": lambda d, x: op.stack([x, constant(d.floats(*d.shape))], d.pick(0, 2, -1)),
    "clip": lambda d, x: op.clip(x, d.pick(-1, -0.5), 0.5),
    "split": lambda d, x: op.split(op.concat([x, x], 2), d.pick(2, [1]), 2),
    "variance": lambda d, x: op.variance(x, d.pick(None, [1]), d.pick(True, False)),
}


def drafted(name, draft):
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType(draft.shape, "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(DRAFTS[name](draft, x)))
    return compiler("relax").lift(builder.get()), np.asarray(draft.x)
