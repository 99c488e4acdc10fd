"""How the features of the input flow through a graph."""

from collections import Counter
from functools import cached_property

from fusionverify.ir.dtypes import FLOATS
from fusionverify.ir.errors import UsageError
from fusionverify.ir.graph import Graph, Node
from fusionverify.ir.ops.elementwise import ACTIVATIONS
from fusionverify.ir.symbols import is_symbolic
from fusionverify.linear.gaps import UNKNOWN, types_across_gaps

# Each acts on one row at a time and is locally Lipschitz, which the guarantees across them need.
_NONLINEAR = frozenset({*ACTIVATIONS, "dropout", "clip", "abs", "min", "max", "exp", "erf", "softmax", "mul"})
_AFFINE = frozenset({"linear", "add", "sub", "negative", "identity", "cast", "concat", "slice"})


class Flow:
    """`nodes` are those between the first input and the outputs, and `widths` their last dimensions."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.types, self.origins = graph, types_across_gaps(graph), graph.origins()
        if not graph.inputs or not self.types[graph.inputs[0].name].shape:
            raise UsageError("cannot analyze a graph whose first input is not a vector or a batch of vectors")
        self.source = graph.inputs[0].name
        if is_symbolic(width := self.types[self.source].shape[-1]):
            raise UsageError(f"cannot analyze a graph whose input has the symbolic width {width}")
        self.widths = {self.source: self.types[self.source].shape[-1]}
        self.nodes: list[Node] = []
        for node in graph.with_nodes(graph.nodes).nodes:
            if self.operands(node):
                self._require_row_wise(node)
                self.nodes.append(node)
                self.widths[node.output] = self.types[node.output].shape[-1]
        if not graph.outputs or not self.widths.keys() >= set(graph.outputs):
            raise UsageError("cannot analyze a graph with an output that does not depend on its first input")
        self.layers = [node for node in self.nodes if node.op == "linear"]
        self.gaps = [node for node in self.nodes if node.op == UNKNOWN]
        self.inputs = self.widths[self.source]
        self.outputs = sum(self.widths[name] for name in graph.outputs)

    def operands(self, node: Node) -> list[str]:
        return [name for name in node.inputs if name in self.widths]

    def parameters(self, node: Node) -> list[str]:
        return [
            name
            for name in node.inputs[: 1 if node.op == "dropout" else None]
            if name and name not in self.widths
        ]

    def _require_row_wise(self, node: Node) -> None:
        result, batch = self.types[node.output], self.types[self.source].shape[:-1]
        if node.op == "linear":
            fits = self.operands(node) == [node.inputs[0]]
        elif node.op in ("concat", "slice", "softmax"):
            fits = dict(node.attrs).get("axis", -1) in (-1, len(batch)) and not self.parameters(node)
        else:
            same_for_each_row = all(
                self.types[name].size in (1, *result.shape[-1:])
                and self.types[name].shape[:-1] in ((), (1,) * len(batch), (1,))
                for name in self.parameters(node)
            )
            fits = same_for_each_row and all(
                self.types[name].shape == result.shape for name in self.operands(node)
            )
        if not (
            fits
            and node.op in _AFFINE | _NONLINEAR | {UNKNOWN}
            and result.shape[:-1] == batch
            and result.shape
            and result.dtype in FLOATS
        ):
            raise UsageError(
                f"cannot analyze {node.output} = {node.op}(…): it is not a float layer that acts on each row alike"
            )

    def is_affine(self, node: Node) -> bool:
        return node.op in _AFFINE or (node.op == "mul" and len(self.operands(node)) == 1)

    @property
    def affine(self) -> bool:
        return all(map(self.is_affine, self.nodes))

    @property
    def biases(self) -> list[str]:
        added = (name for node in self.nodes if node.op in ("add", "sub") for name in self.parameters(node))
        return [*(name for node in self.layers for name in node.inputs[2:] if name), *added]

    @cached_property
    def weight_leaves(self) -> set[str]:
        """The constants and the other inputs from which the layers' parameters are made."""
        needed = {name for node in self.nodes for name in self.parameters(node)}
        for node in reversed(self.graph.nodes):
            if node.output in needed:
                needed = needed - {node.output} | set(filter(None, node.inputs))
        return needed

    @property
    def has_weights(self) -> bool:
        return self.weight_leaves <= {constant.name for constant in self.graph.constants}

    @property
    def is_generic(self) -> bool:
        """Whether the weights are free enough to reach the narrowest cut (max-flow min-cut).

        They are if none is shared or computed, and each join has at most one operand without a layer of its own.
        """
        uses = Counter([*self.graph.outputs, *(name for node in self.nodes for name in node.inputs)])
        free = {node.output for node in self.layers if uses[node.output] == 1}
        matrices = [node.inputs[1] for node in self.layers]
        own_weights = all(uses[name] == 1 and name in self.weight_leaves for name in matrices)
        joins = (node for node in self.nodes if node.op != "linear")
        return own_weights and all(
            node.op not in ("slice", "mul") and sum(name not in free for name in self.operands(node)) <= 1
            for node in joins
        )

    def label(self, name: str) -> str:
        numbers = {node.output: number for number, node in enumerate(self.layers, 1)}
        return "the input" if name == self.source else f"layer {numbers[name]}" if name in numbers else name
