"""The graph form: tensor operations in order, and how they print."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TypeAlias

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.dtypes import DTYPES, Array, numpy_type, type_name, widest
from fusionverify.ir.loops import Data, Loops
from fusionverify.ir.printing import show_element, show_number

ANY_RANK = ("...",)
_MOST_SHOWN = 36


class Input(Data, frozen=True):
    """A dimension that is a name is a symbolic size. The shape is `ANY_RANK` where none was declared.

    An integer input may be known to lie `within` a range. The program then sees the nearest value in it.
    `spans` has the axes whose size is limited, each with the least and the largest that the program takes.
    """

    name: str
    shape: tuple[int | str, ...]
    dtype: str
    within: tuple[int, int] | None = None
    spans: tuple[tuple[int, int, int | None], ...] = ()


class Constant(Data, frozen=True):
    """`data` holds the elements in row-major order, little-endian. In JSON it is base64."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    data: bytes

    def __post_init__(self) -> None:
        if min(self.shape, default=0) < 0 or len(self.data) != self.size * numpy_type(self.dtype).itemsize:
            raise ValueError(
                f"the constant {self.name} has {len(self.data)} bytes, which do not fit its shape"
            )

    @staticmethod
    def of(name: str, values: Array) -> Constant:
        dtype = type_name(values.dtype)
        return Constant(name, values.shape, dtype, values.astype(numpy_type(dtype), copy=False).tobytes())

    @property
    def array(self) -> Array:
        return np.ndarray(self.shape, numpy_type(self.dtype), self.data)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"Constant({self.name!r}, {self.shape}, {self.dtype!r})"


class Origin(Data, frozen=True):
    """What a fused layer remembers. It holds only while the layer's weights match `digest`.

    The stored matrix is within `epsilon`, in spectral norm, of one whose rank is at most the bound.
    Where a branch was merged in, `update_rank_upper_bound` bounds what it added, and not the matrix.
    """

    structural_rank_upper_bound: int
    source_linear_count: int
    digest: str
    epsilon: float = 0.0
    update_rank_upper_bound: int | None = None

    def __post_init__(self) -> None:
        if not (
            self.structural_rank_upper_bound >= 0 and self.source_linear_count >= 0 and self.epsilon >= 0
        ):
            raise ValueError("a rank bound, a count of layers and an epsilon cannot be negative")


def digest_of(weights: Iterable[Constant]) -> str:
    digest = hashlib.sha256()
    for constant in weights:
        digest.update(f"{constant.dtype}{constant.shape}".encode())
        digest.update(constant.data)
    return digest.hexdigest()


class Encoded(Data, frozen=True, tag="native"):
    """An attribute in the compiler's own encoding, which only its adapter reads."""

    data: bytes

    def __repr__(self) -> str:
        return f"<{len(self.data)} bytes>"


class Type(Data, frozen=True):
    """A size that is text is a formula for `symbols.size_from`, as it is in an attribute named `shape`."""

    shape: tuple[int | str, ...]
    dtype: str


class Node(Data, frozen=True):
    """`op` names an operator, or is `call` with a loop `program`. An omitted input or output is named "".

    `more` are the outputs after the first. An operator without a model may have a `body`, which is the
    compiler's own definition of it, and otherwise the `types` of its outputs as the compiler declares them.
    """

    op: str
    inputs: tuple[str, ...]
    output: str
    attrs: tuple[tuple[str, Attribute], ...] = ()
    origin: Origin | None = None
    program: Loops | None = None
    label: str = ""
    more: tuple[str, ...] = ()
    body: Graph | None = None
    types: tuple[Type, ...] = ()

    @property
    def outputs(self) -> tuple[str, ...]:
        return (self.output, *self.more)

    def with_attrs(self, **changes: Attribute | None) -> Node:
        """A copy in which these attributes are set, or omitted where None."""
        attrs = dict(self.attrs) | changes
        return replace(
            self, attrs=tuple(sorted((key, value) for key, value in attrs.items() if value is not None))
        )


class Graph(Data, frozen=True, tag="graph", dict=True, gc=True):
    """A tensor program. For the analyzer, the first input is the data and any others are weights.

    `notes` say what was assumed in lifting it. `defaults` are the values of inputs that a caller may omit,
    and `opset` is the version of the compiler's operators. `unread` lists what the compiler's program holds
    beyond this one, and stops any proof. With `opaque`, only the interface could be read, and that says why.
    `habits` tell an adapter how an example was written, and change nothing of its meaning.
    The last outputs are the final values of the `written` inputs. `aliases` pair the position of an output
    with that of the input whose memory it shares. With `has_pure_gaps`, an operator without a model is a function
    of its operands and attributes alone, so where both sides call it alike it stops no proof.
    """

    inputs: tuple[Input, ...]
    constants: tuple[Constant, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    notes: tuple[str, ...] = ()
    defaults: tuple[Constant, ...] = ()
    opset: int | None = None
    unread: tuple[str, ...] = ()
    opaque: str = ""
    habits: tuple[tuple[str, str], ...] = ()
    written: tuple[str, ...] = ()
    aliases: tuple[tuple[int, int], ...] = ()
    has_pure_gaps: bool = False

    def __str__(self) -> str:
        inputs = ", ".join(f"{each.name}: {show_element(each.dtype, each.shape)}" for each in self.inputs)
        lines = [
            *map(_show_constant, self.constants),
            *(line for node in self.nodes for line in _node_lines(node)),
        ]
        return "\n  ".join([f"graph({inputs}):", *lines, f"return {', '.join(self.outputs)}"])

    @property
    def weights(self) -> dict[str, Array]:
        """The constants by name, as read-only arrays."""
        return {constant.name: constant.array for constant in self.constants}

    @property
    def written_positions(self) -> list[int]:
        return [k for k, each in enumerate(self.inputs) if each.name in self.written]

    def with_weights(self, weights: Mapping[str, Array]) -> Graph:
        """A copy in which these constants are replaced or added."""
        constants = {constant.name: constant for constant in self.constants}
        constants |= {name: Constant.of(name, np.asarray(values)) for name, values in weights.items()}
        return replace(self, constants=tuple(constants.values()))

    def with_nodes(self, nodes: Iterable[Node]) -> Graph:
        """A copy with these nodes, less the nodes and constants that no output needs."""
        needed, kept = set(self.outputs), []
        for node in reversed(list(nodes)):
            if not needed.isdisjoint(node.outputs):
                needed.update(filter(None, node.inputs))
                kept.append(node)
        return replace(
            self, constants=tuple(c for c in self.constants if c.name in needed), nodes=tuple(kept[::-1])
        )

    def with_defaults_fixed(self, names: Collection[str]) -> Graph:
        """A copy in which these inputs are constants with their default values."""
        fixed = tuple(each for each in self.defaults if each.name in names)
        inputs = tuple(each for each in self.inputs if all(each.name != constant.name for constant in fixed))
        return replace(
            self,
            inputs=inputs,
            constants=self.constants + fixed,
            defaults=tuple(d for d in self.defaults if d.name not in names),
        )

    def names(self) -> set[str]:
        return (
            {i.name for i in self.inputs}
            | {c.name for c in self.constants}
            | {name for n in self.nodes for name in n.outputs if name}
        )

    def origins(self) -> dict[str, Origin]:
        """The origin of each fused layer, by its output, where the weights are still those that were fused."""
        constants = {constant.name: constant for constant in self.constants}
        return {
            node.output: node.origin
            for node in self.nodes
            if node.origin is not None
            and all(name in constants for name in node.inputs[1:])
            and digest_of(constants[name] for name in node.inputs[1:]) == node.origin.digest
        }


Attribute: TypeAlias = bool | int | float | str | tuple[int | float | str, ...] | Encoded | Graph


def _show_constant(constant: Constant) -> str:
    text = f"{constant.name}: {show_element(constant.dtype, constant.shape)}"
    if constant.size > _MOST_SHOWN or constant.dtype not in DTYPES:
        return text
    values = [show_number(value, constant.dtype) for value in widest(constant.array).ravel().tolist()]
    return f"{text} = " + str(np.array(values, object).reshape(constant.shape).tolist()).replace("'", "")


def _node_lines(node: Node) -> Iterator[str]:
    operands = [name or "none" for name in node.inputs] + [f"{key}={value}" for key, value in node.attrs]
    origin = node.origin
    remark = (
        f"  # fused from {origin.source_linear_count}, rank ≤ {origin.structural_rank_upper_bound}"
        if origin
        else ""
    )
    yield f"{', '.join(name or '_' for name in node.outputs)} = {node.op}({', '.join(operands)}){remark}"
    if node.program is not None:
        yield from (f"  {line}" for line in str(node.program).splitlines())
