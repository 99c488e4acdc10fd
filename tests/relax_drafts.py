"""For each Relax operator that we model, and some that we do not, a call with drawn shapes and attributes."""

import numpy as np
from tvm import relax
from tvm.relax import op

from fusionverify.adapters.registry import compiler
from fusionverify.adapters.tvm.emit_relax import constant

DRAFTS = {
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
