"""The Linear layers of a `.pt2` file, and a copy of the file in which some are replaced.

The stored graph is edited and not exported again, so its dynamic sizes, keywords and trees stay as they are.
"""

import copy
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from fusionverify.adapters.protocol import LayerOutline
from fusionverify.adapters.torch import private
from fusionverify.adapters.torch.archive import (
    CALLS,
    ORIGINS,
    PROGRAM,
    SAMPLE_INPUTS,
    TABLES,
    WEIGHTS,
    Archive,
)
from fusionverify.adapters.torch.exported import STORED_INPUTS, Record, chosen, operator_named, value_name
from fusionverify.adapters.torch.layers import past_identities
from fusionverify.adapters.torch.modules import array_of, name_of
from fusionverify.ir.assembly import Assembly
from fusionverify.ir.dtypes import FLOATS, Array
from fusionverify.ir.graph import Graph, Node
from fusionverify.ir.layers import as_layers, dump_origins, with_origins
from fusionverify.ir.walk import fresh

_ATEN, _OTHER = "torch.ops.aten.", "torch.call"
_PRODUCTS = {
    "linear": ("input", "weight", "bias"),
    "addmm": ("mat1", "mat2", "self"),
    "mm": ("self", "mat2", ""),
    "matmul": ("self", "other", ""),
}
"""The names of the data, the matrix and the bias."""
_TRANSPOSES = ("t", "numpy_T", "mT", "permute", "transpose")
_RESHAPES = ("view", "reshape", "_unsafe_view")


def _names(stored: Any) -> Iterator[str]:
    """The values of the graph that a part of the JSON mentions. A subgraph has names of its own."""
    if isinstance(stored, list):
        for each in stored:
            yield from _names(each)
    elif isinstance(stored, dict) and "as_graph" not in stored:
        if "as_name" in stored or stored.keys() == {"name"}:
            yield chosen(stored)[1]
        else:
            yield from _names(list(stored.values()))


def _operator(record: Record) -> str:
    return str(record["target"]).removeprefix(_ATEN).partition(".")[0]


def _arguments(record: Record) -> dict[str, Any]:
    return {each["name"]: each["arg"] for each in record["inputs"] if "as_none" not in each["arg"]}


def _number(argument: Record) -> float | None:
    kind, content = chosen(argument)
    return float(content) if kind in ("as_int", "as_float") else None


def _writes(record: Record) -> bool:
    target = operator_named(record["target"])
    if isinstance(target, private.Overload):
        return bool(private.schema(target).is_mutable)
    subgraphs = (each["arg"]["as_graph"]["graph"] for each in record["inputs"] if "as_graph" in each["arg"])
    return any(_writes(each) for graph in subgraphs for each in graph["nodes"])


def _tensor_meta(values: Array, like: Record) -> dict[str, Any]:
    strides = [int(np.prod(values.shape[axis + 1 :])) for axis in range(values.ndim)]
    return {
        **like,
        "sizes": [{"as_int": size} for size in values.shape],
        "strides": [{"as_int": step} for step in strides],
        "storage_offset": {"as_int": 0},
    }


class ArchiveOutline(LayerOutline):
    """Whatever is not a Linear layer, a sum or a scale is a node that nothing is fused across."""

    def __init__(self, archive: Archive) -> None:
        self._archive, module = archive, archive.program["graph_module"]
        self._records, self._types = module["graph"]["nodes"], module["graph"]["tensor_values"]
        specs = map(chosen, module["signature"]["input_specs"])
        self._paths = {f["arg"]["name"]: f[STORED_INPUTS[kind]] for kind, f in specs if kind in STORED_INPUTS}
        self._makers = {name: record for record in self._records for name in _names(record["outputs"])}
        self._users = defaultdict[str, list[Record]](list)
        for record in self._records:
            for name in _names(record["inputs"]):
                self._users[name].append(record)
        writes = (fields for _, fields in map(chosen, module["signature"]["output_specs"]))
        self._written = {fields.get("buffer_name") or fields.get("parameter_name") for fields in writes}
        self._parts = Assembly([*self._types, *self._makers])
        self._current: dict[str, str] = {}
        self._stored_names: dict[str, str] = {}
        last_use = {name: at for at, record in enumerate(self._records) for name in _names(record["inputs"])}
        live: set[str] = set()
        for at, record in enumerate(self._records):
            self._parts.nodes.append(node := self._known(record) or self._other(record))
            live.update(_names(record["inputs"]))
            if _writes(record):  # What is read after a write may not be what was read before it.
                live = {name for name in live if last_use.get(name, -1) > at}
                for name in sorted(live):
                    self._current[name] = self._parts.node(_OTHER, self._value(name), name=name)
                    self._stored_names[self._current[name]] = name
            live.update(node.outputs)
        # The signatures of submodules may name inner values, which must then stay.
        named = _names([module["graph"]["outputs"], module["module_call_graph"]])
        unused = (node.output for node in self._parts.nodes if node.output not in self._users)
        self.graph = past_identities(as_layers(self._parts.graph(*filter(None, named), *unused)))
        if text := archive.extra(ORIGINS):
            self.graph = with_origins(self.graph, text)

    def _value(self, name: str) -> str:
        return self._current.get(name, name)

    def _other(self, record: Record) -> Node:
        first, *more = [*_names(record["outputs"])] or [self._parts.name("effect")]
        return Node(_OTHER, tuple(map(self._value, _names(record["inputs"]))), first, more=tuple(more))

    def _is_only_read(self, name: str) -> bool:
        """Nothing may write to it, and only a transposition may take a view of it."""
        return all(
            self._is_only_read(next(_names(user["outputs"])))
            if _operator(user) in _TRANSPOSES
            else _operator(user) in (*_PRODUCTS, "add", "sub", "mul", "div", "embedding")
            for user in self._users.get(name, ())
        )

    def _weight(self, name: str | None) -> Array | None:
        """The values of a stored tensor that never changes, or of its transpose."""
        if name is None:
            return None
        if name in self._paths:
            x = self._archive.tensor(self._paths[name])
            is_fixed = self._paths[name] not in self._written and self._is_only_read(name)
            return array_of(x) if is_fixed and name_of(x.dtype) in FLOATS else None
        if name not in self._makers or _operator(record := self._makers[name]) not in _TRANSPOSES:
            return None
        given = _arguments(record)
        if (values := self._weight(value_name(given["self"]))) is None or values.ndim != 2:
            return None
        if "dims" in given:
            return values.transpose(given["dims"]["as_ints"])
        return (
            values.swapaxes(given["dim0"]["as_int"], given["dim1"]["as_int"]) if "dim0" in given else values.T
        )

    def _unreshaped(self, name: str) -> str | None:
        """An earlier value of the same shape from which only reshapes lead to this one."""
        source = name
        while (record := self._makers.get(source)) and _operator(record) in _RESHAPES:
            source = next(_names(record["inputs"]))
            if source in self._current or self._types[source]["dtype"] != self._types[name]["dtype"]:
                return None
            if self._types[source]["sizes"] == self._types[name]["sizes"]:
                return source
        return None

    def _known(self, record: Record) -> Node | None:
        op, given, outputs = _operator(record), _arguments(record), [*_names(record["outputs"])]
        if len(outputs) != 1 or any(_number(given[key]) != 1 for key in ("alpha", "beta") if key in given):
            return None
        if op in _PRODUCTS:
            return self._layer(op, given, outputs[0])
        if op in _RESHAPES and (source := self._unreshaped(outputs[0])):
            return Node("identity", (source,), outputs[0])
        is_idle = op == "dropout" and (given["train"] == {"as_bool": False} or _number(given["p"]) == 0)
        if is_idle or op in ("clone", "alias"):
            return Node("identity", (self._value(next(_names(record["inputs"]))),), outputs[0])
        if op in ("add", "sub", "mul", "div") and given.keys() - {"alpha"} == {"self", "other"}:
            return self._arithmetic(op, given, outputs[0])
        return None

    def _layer(self, op: str, given: Record, output: str) -> Node | None:
        x, *stored = (value_name(given[key]) for key in _PRODUCTS[op] if key in given)
        matrix, *bias = map(self._weight, stored)
        if x is None or matrix is None or matrix.ndim != 2:
            return None
        matrix = matrix.T if op == "linear" else matrix
        if any(each is None or each.shape != matrix.shape[1:] for each in bias):
            return None
        names = (self._parts.constant(f"{output}_weight", each) for each in (matrix, *bias))
        # `as_layers` takes a vector that is added to a bare product for its bias.
        return Node("linear" if bias else "matmul", (self._value(x), *names), output)

    def _arithmetic(self, op: str, given: Record, output: str) -> Node | None:
        operands = []
        for argument in (given["self"], given["other"]):
            name = value_name(argument)
            values = _number(argument) if name is None else self._weight(name)
            if name and self._types.get(name, {}).get("dtype") != self._types[output]["dtype"]:
                return None
            if values is not None:
                operands.append(self._parts.constant("number", values))
            elif name:
                operands.append(self._value(name))
        return Node(op, tuple(operands), output) if len(operands) == 2 else None

    def rebuilt(self, graph: Graph) -> bytes:
        """Without the sample inputs, which are a pickle."""
        program, tables = copy.deepcopy((self._archive.program, self._archive.tables))
        module, old = program["graph_module"], set(self.graph.nodes)
        layers = [node for node in graph.nodes if node.op == "linear" and node not in old]
        changes: dict[str, bytes | None] = {SAMPLE_INPUTS: b""}
        if not layers:
            return self._archive.written(changes)
        replaced = {node.output: self._replacement(node) for node in layers}
        records = module["graph"]["nodes"]
        records[:] = (replaced.get(next(_names(each["outputs"]), ""), each) for each in records)
        _prune(module, tables, self._users)
        for node in layers:
            for role, name in zip(("weight", "bias"), node.inputs[1:], strict=False):
                changes |= self._add_weight(module, tables, replaced[node.output], role, graph.weights[name])
        kept = {folder + each["path_name"] for folder, table in tables.items() for each in table.values()}
        for folder, table in self._archive.tables.items():
            changes |= dict.fromkeys({folder + each["path_name"] for each in table.values()} - kept)
            changes[TABLES[folder]] = json.dumps({"config": tables[folder]}).encode()
        changes[PROGRAM] = json.dumps(program).encode()
        changes |= {f"extra/{CALLS}": None, f"extra/{ORIGINS}": dump_origins(graph).encode()}
        return self._archive.written(changes)

    def _replacement(self, node: Node) -> dict[str, Any]:
        """The call of a fused layer, as yet without its weights."""
        source = {"as_tensor": {"name": self._stored_names.get(node.inputs[0], node.inputs[0])}}
        inputs = [{"name": "input", "arg": source, "kind": 1}]
        return {**self._makers[node.output], "target": f"{_ATEN}linear.default", "inputs": inputs}

    def _last_matrix(self, output: str) -> str:
        """The stored matrix that is nearest before a value."""
        pending = [output]
        for name in pending:
            if name in self._paths and len(self._types[name]["sizes"]) == 2:
                return name
            pending += _names(self._makers[name]["inputs"]) if name in self._makers else ()
        raise AssertionError("a fused layer stands for at least one stored matrix")

    def _add_weight(self, module: Any, tables: Any, call: Any, role: str, values: Array) -> dict[str, bytes]:
        """It belongs to the last module that the layer stands for. Returns the member that holds it."""
        graph, like = module["graph"], self._last_matrix(next(_names(call["outputs"])))
        owner, dot, _ = self._paths[like].rpartition(".")
        paths = [path for table in tables.values() for path in table]
        modules = {path[:at] for path in paths for at, letter in enumerate(path) if letter == "."}
        path = fresh(f"{owner}{dot}{role}", {*paths, *modules})
        name = self._parts.name(f"p_fused_{role}")
        meta = _tensor_meta(values.T, self._types[like])
        members = {
            each["path_name"] for table in (tables, self._archive.tables) for each in table[WEIGHTS].values()
        }
        member = fresh("weight_0", members)
        tables[WEIGHTS][path] = {
            "path_name": member,
            "is_param": True,
            "use_pickle": False,
            "tensor_meta": meta,
        }
        graph["tensor_values"][name] = meta
        graph["inputs"].insert(0, {"as_tensor": {"name": name}})
        module["signature"]["input_specs"].insert(
            0, {"parameter": {"arg": {"name": name}, "parameter_name": path}}
        )
        call["inputs"].append({"name": role, "arg": {"as_tensor": {"name": name}}, "kind": 1})
        return {WEIGHTS + member: values.T.tobytes()}


def _prune(module: Any, tables: Any, were_used: Record) -> None:
    """Remove the calls and the weights that had a use before, and have none now."""
    graph, specs = module["graph"], module["signature"]["input_specs"]
    needed, kept = {*_names([graph["outputs"], module["module_call_graph"]])}, []
    written = {str(each) for spec in module["signature"]["output_specs"] for each in chosen(spec)[1].values()}
    for record in reversed(graph["nodes"]):
        outputs = [*_names(record["outputs"])]
        if not outputs or _writes(record) or any(name in needed or name not in were_used for name in outputs):
            needed.update(outputs, _names(record["inputs"]))
            kept.append(record)
    graph["nodes"] = kept[::-1]
    for position in reversed(range(len(specs))):
        kind, fields = chosen(specs[position])
        name, path = next(_names(fields), ""), fields.get(STORED_INPUTS.get(kind))
        if path and path not in written and name in were_used and name not in needed:
            del specs[position], graph["inputs"][position]
            for table in tables.values():
                table.pop(path, None)
    needed.update(_names(graph["inputs"]))
    for key in ("tensor_values", "sym_int_values"):
        graph[key] = {name: meta for name, meta in graph[key].items() if name in needed}
