"""For each operator of our own, a node with drawn shapes and attributes."""

import numpy as np

from fusionverify.ir.assembly import Assembly


class Draft:
    """The operands and attributes of one node. `x` has three dimensions."""

    def __init__(self, seed):
        self._random = np.random.default_rng(seed)
        self.pick = lambda *options: options[self._random.integers(len(options))]
        self.shape = self.a, self.b, self.c = [self.pick(2, 1, 3) for _ in range(3)]
        self.x, self.opset, self.outputs = self.floats(*self.shape), 18, ["y"]

    def floats(self, *shape):
        return self._random.standard_normal(shape).astype("float32")

    def integers(self, low=-9, high=9, shape=None, dtype="int32"):
        return self._random.integers(low, high, self.shape if shape is None else shape).astype(dtype)

    def other(self):
        return self.floats(*self.pick(self.shape, (), (self.c,), (self.b, 1), (2, 1, 1, 1)))

    def axis(self):
        return self.pick(0, 1, 2, -1, -2)

    def optional(self, **options):
        return {name: self.pick(*values) for name, values in options.items() if self.pick(True, False)}

    def listed(self, name, values, since, *opsets):
        """What is an attribute in older opsets and an input in newer ones."""
        self.opset = self.pick(*opsets)
        if values is None:
            return [self.x], {}
        return ([self.x], {name: values}) if self.opset < since else ([self.x, np.array(values)], {})


def unary(d):
    return [d.x], {}


def binary(d):
    return [d.x, d.other()], {}


def each(names, draft):
    return dict.fromkeys(names.split(), draft)


def take(d):
    mode = d.pick("fast", "signed", "clip", "wrap")
    indices = {"fast": [0, 0], "signed": [-1, 0]}.get(mode, [-7, 5])
    return [d.x, np.array(indices)], {"axis": d.axis(), "mode": mode}


DRAFTS = {
    **each("abs relu identity negative exp exp2 tanh sigmoid erf sin cos atan floor ceil trunc round", unary),
    **each("sub mul div eq ne lt le gt ge", binary),
    **each("add min max", lambda d: ([d.x, d.other(), d.other()][: d.pick(2, 1, 3)], {})),
    **each("log log2 log1p sqrt rsqrt", lambda d: ([np.abs(d.x)], {})),
    **each("and or", lambda d: ([d.x > 0, d.other() > 0], {})),
    **each("mod floormod floordiv bitand bitor bitxor", lambda d: ([d.integers(), d.integers() | 1], {})),
    **each("shl shr", lambda d: ([d.integers(0, 99, dtype="uint8"), np.uint8(2)], {})),
    **each(
        "reduce_add reduce_mul reduce_min reduce_max reduce_mean",
        lambda d: ([d.x], d.optional(axes=([0], [-1, 1]), keepdims=(True, False))),
    ),
    "not": lambda d: ([d.x > 0], {}),
    "select": lambda d: ([d.x > 0, d.x, d.other()], {}),
    "pow": lambda d: ([np.abs(d.x), d.other()], {}),
    "cast": lambda d: ([d.x * 9], {"dtype": d.pick("int32", "float64", "bool")}),
    "leaky_relu": lambda d: ([d.x], d.optional(alpha=(0.25, -1.0, 2.0))),
    "silu": lambda d: ([d.x], d.optional(alpha=(2.0,))),
    "gelu": lambda d: ([d.x], d.optional(approximate=("tanh", "none"))),
    "clip": lambda d: ([d.x, d.pick(None, np.float32(-0.5)), d.pick(np.float32(0.5), d.other())], {}),
    "dropout": lambda d: ([d.x, d.floats(*d.shape) > 0], d.optional(rate=(0.25,))),
    "softmax": lambda d: ([d.x], d.optional(axis=(0, 1))),
    "matmul": lambda d: ([d.x, d.floats(*d.pick((d.c,), (d.c, 2)))], d.optional(out_dtype=("float64",))),
    "linear": lambda d: ([d.x, d.floats(d.c, 2), d.floats(2)][: d.pick(2, 3)], {}),
    "einsum": lambda d: ([d.x, d.floats(d.c, 2)], {"subscripts": "abc,cd->adb"}),
    "transpose": lambda d: ([d.x], d.optional(axes=([0, 2, 1], [-1, 0, 1]))),
    "reshape": lambda d: ([d.x], {"shape": d.pick([-1], [d.c, -1, 1])}),
    "expand": lambda d: ([d.x], {"shape": [2, 1, 1, d.c]}),
    "concat": lambda d: ([d.x, d.floats(*d.shape)], d.optional(axis=(0, 1))),
    "slice": lambda d: (
        [d.x],
        {
            "axis": d.axis(),
            **d.pick({"start": 0, "stop": 2}, {"start": -1, "step": -1}, {"start": -9, "step": 2}),
        },
    ),
    "take": take,
}


def as_graph(op, operands, attrs, outputs=1):
    """The first operand is the input, and the others are constants."""
    parts = Assembly()
    names = [parts.input("x", operands[0].shape, operands[0].dtype.name)]
    names += ["" if values is None else parts.constant("c", values) for values in operands[1:]]
    return parts.graph(*parts.several(outputs, op, *names, **attrs))


def drafted(name, draft):
    operands, attrs = DRAFTS[name](draft)
    return as_graph(name, operands, attrs, len(draft.outputs)), operands[0]
