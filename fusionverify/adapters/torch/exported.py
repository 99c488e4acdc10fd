"""From the graph in a `.pt2` file to a module.

No stored text becomes code. Operators are looked up in our own lists, keywords come from their schemas, and names
are made plain. The formulas of sizes and the guards are only matched as text. The trees of inputs and outputs and the
metadata are not read.
"""

import keyword
import math
import operator
import re
import sys
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import fx

from fusionverify.adapters.torch import calls, private
from fusionverify.adapters.torch.archive import Archive, example_size
from fusionverify.adapters.torch.modules import (
    Argument,
    OpenAxis,
    argument_for,
    arguments,
    declare,
    identifier,
    module_of,
    placeholders,
    with_example,
)
from fusionverify.adapters.torch.tracing import flat
from fusionverify.ir.errors import Unsupported

Record = Mapping[str, Any]
"""An object of the file's JSON. One with a single key is a choice, and the key says of what."""

_SIZE_ARITHMETIC = {
    "math.trunc": math.trunc,
    **{
        f"_operator.{name}": getattr(operator, name)
        for name in "add and_ eq floordiv ge gt le lshift lt mod mul ne neg or_ pos pow rshift sub truediv".split()  # noqa: SIM905
    },
    **{
        f"torch.{name}": getattr(torch, name)
        for name in ("sym_float", "sym_int", "sym_ite", "sym_max", "sym_min", "sym_not", "sym_sqrt")
    },
    "torch._sym_sqrt": torch.sym_sqrt,
}
_CONTROL_FLOW = ("cond", "map_impl", "scan", "while_loop", "wrap_with_autocast", "wrap_with_set_grad_enabled")
STORED_INPUTS = {
    "parameter": "parameter_name",
    "buffer": "buffer_name",
    "tensor_constant": "tensor_constant_name",
}
"""The kinds of input whose values the file holds, each with the field that names the value."""
_WRITES = {
    "buffer_mutation": "buffer_name",
    "parameter_mutation": "parameter_name",
    "user_input_mutation": "user_input_name",
}
_PLAIN = {"as_int": int, "as_float": float, "as_bool": bool, "as_string": str}
_NESTED = {"as_nested_tensors": "as_tensors", "as_int_lists": "as_ints", "as_float_lists": "as_floats"}
_CHOICES = ("as_sym_int", "as_sym_float", "as_sym_bool", "as_optional_tensor")
_BY_POSITION, _BY_KEYWORD = 1, 2
_SIZE = r"L\S*\.size\(\)\[\d+\]"
_IMPLIED = re.compile(rf"{_SIZE} == {_SIZE}|{_SIZE} [<>]=? \d+|\d+ [<>]=? {_SIZE}|[^%<>=]* != 1")
"""The guards that the symbols and their ranges repeat, and those that only stem from tracing with sizes over 1."""
_LEAST_TRACED = 2


def chosen(choice: Record) -> tuple[str, Any]:
    ((kind, content),) = choice.items()
    return kind, content


def value_name(argument: Record) -> str | None:
    """None unless the argument is one value of the graph."""
    kind, content = chosen(argument)
    if kind in _CHOICES:
        return value_name(content)
    return content["name"] if kind == "as_tensor" else content if kind == "as_name" else None


def operator_named(stored: str) -> Any:
    space, _, name = stored.rpartition(".")
    if space == "torch.ops.higher_order" and name in _CONTROL_FLOW:
        return private.higher_order(name)
    if stored in _SIZE_ARITHMETIC:
        return _SIZE_ARITHMETIC[stored]
    if isinstance(found := calls.target_of(f"{space}@{name}"), private.Overload):
        return found
    raise Unsupported(f"a call of {stored!r}, which is not on the list of tensor operators")


class _GraphReader:
    def __init__(self) -> None:
        self.graph, self.state, self.values = fx.Graph(), dict[str, Any](), dict[str, Any]()
        self._taken: set[str] = set()

    def _name(self, stored: str) -> str:
        self._taken.add(plain := identifier(stored, self._taken))
        return plain

    def bind(self, name: str, node: Any) -> None:
        if self.values.setdefault(name, node) is not node:
            raise ValueError(f"two values are named {name!r}")

    def placeholder(self, name: str) -> Any:
        self.bind(name, node := self.graph.placeholder(self._name(name)))
        return node

    def attribute(self, name: str, value: Any) -> Any:
        self.state[target := self._name(name)] = value
        return self.graph.get_attr(target)

    def value(self, argument: Record) -> Any:
        kind, content = chosen(argument)
        if (name := value_name(argument)) is not None:
            return self.values[name]
        if kind in _PLAIN:
            return _PLAIN[kind](content)
        if kind in _CHOICES:
            return self.value(content)
        if kind in private.STORED_ENUMS:
            return private.STORED_ENUMS[kind][content]
        match kind:
            case "as_none":
                return None
            case "as_device":
                return torch.device("cpu")
            case "as_complex":
                return complex(float(content["real"]), float(content["imag"]))
            case "as_graph":
                return self.attribute(content["name"], _subgraph(content["graph"]))
        if (item := _NESTED.get(kind, kind.removesuffix("s"))) == kind:
            raise Unsupported(f"an argument of the kind {kind!r}")
        return [self.value({item: each}) for each in content]

    def _arguments(self, target: Any, inputs: Sequence[Record]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if not isinstance(target, private.Overload):
            if any(each.get("kind") == _BY_KEYWORD for each in inputs):
                raise Unsupported(f"a keyword argument of {target.__name__}")
            return tuple(self.value(each["arg"]) for each in inputs), {}
        given, args, kwargs = {each["name"]: each for each in inputs}, list[Any](), dict[str, Any]()
        for position, parameter in enumerate(private.schema(target).arguments):
            if (stored := given.pop(parameter.name, None)) is None:
                continue
            is_required = not parameter.has_default_value() and not parameter.kwarg_only
            kind = stored.get("kind") or (_BY_POSITION if is_required else _BY_KEYWORD)
            if kind == _BY_KEYWORD and not keyword.iskeyword(parameter.name):
                kwargs[parameter.name] = self.value(stored["arg"])
            elif position == len(args):
                args.append(self.value(stored["arg"]))
            else:
                raise ValueError(f"{target} lacks an argument before {parameter.name}")
        if given:
            raise ValueError(f"{target} has no argument {next(iter(given))!r}")
        return tuple(args), kwargs

    def call(self, record: Record) -> None:
        target, outputs = operator_named(record["target"]), record["outputs"]
        args, kwargs = self._arguments(target, record["inputs"])
        is_bare = len(outputs) == 1 and record.get("is_hop_single_tensor_return") is not False
        name = value_name(outputs[0]) if is_bare else None
        node = self.graph.create_node("call_function", target, args, kwargs, name and self._name(name))
        if is_bare or (
            len(outputs) == 1 and "as_tensors" in outputs[0] and isinstance(target, private.Overload)
        ):
            self._result(outputs[0], node)
        else:
            self._results(outputs, node)

    def _result(self, output: Record, node: Any) -> None:
        kind, content = chosen(output)
        if (name := value_name(output)) is not None:
            self.bind(name, node)
        elif isinstance(content, list):
            self._results([{kind.removesuffix("s"): each} for each in content], node)

    def _results(self, outputs: Sequence[Record], node: Any) -> None:
        for position, output in enumerate(outputs):
            if "as_none" not in output:
                name = self._name(value_name(output) or "getitem")
                part = self.graph.create_node("call_function", operator.getitem, (node, position), name=name)
                self._result(output, part)

    def module(self) -> Any:
        """The file names each result of a call, and a pass expects a node only for those that are used."""
        for node in reversed(self.graph.find_nodes(op="call_function", target=operator.getitem)):
            if not node.users:
                self.graph.erase_node(node)
        return module_of(self.graph, self.state)


def _subgraph(graph: Record) -> Any:
    reader = _GraphReader()
    for position, each in enumerate(graph["inputs"]):
        reader.placeholder(value_name(each) or f"constant_{position}")
    for record in graph["nodes"]:
        reader.call(record)
    results = tuple(map(reader.value, graph["outputs"]))
    reader.graph.output(results[0] if graph.get("is_single_tensor_return") else results)
    return reader.module()


def _example(reader: _GraphReader, graph: Record, port: Record) -> Argument:
    if (name := value_name(port)) is None:
        return Argument(value=reader.value(port))
    if "as_sym_int" in port:
        return Argument(value=example_size(graph["sym_int_values"][name]), is_open=True)
    meta = graph["tensor_values"][name]
    shape, stride = ([example_size(each) for each in meta[key]] for key in ("sizes", "strides"))
    dtype = private.STORED_ENUMS["as_scalar_type"][meta["dtype"]]
    is_open = any("as_expr" in each for each in meta["sizes"])
    return argument_for(SimpleNamespace(shape=shape, stride=stride, dtype=dtype))._replace(is_open=is_open)


def with_open_axes(
    gm: Any,
    symbols: Sequence[Mapping[int, str]],
    ranges: Mapping[str, tuple[int, int | None]],
    guards: Sequence[str],
) -> Any:
    """`symbols` has those of each input by axis. Under a formula or another guard, we cannot tell at which sizes it runs."""
    is_plain = all(name.isidentifier() and name in ranges for each in symbols for name in each.values())
    if not (is_plain and all(map(_IMPLIED.fullmatch, guards))):
        return gm

    def axis(at: int, symbol: str) -> OpenAxis:
        least, most = ranges[symbol]
        return OpenAxis(at, symbol, 1 if least == _LEAST_TRACED else least, most)

    given = zip(arguments(gm), symbols, strict=True)
    return declare(gm, [each._replace(axes=tuple(axis(*x) for x in own.items())) for each, own in given])


def _symbols(graph: Record, port: Record) -> dict[int, str]:
    sizes = graph["tensor_values"][value_name(port)]["sizes"] if "as_tensor" in port else ()
    texts = {k: each["as_expr"]["expr_str"] for k, each in enumerate(sizes) if "as_expr" in each}
    return {k: re.sub(r"^Symbol\('(\w+)'[^()]*\)$", r"\1", text) for k, text in texts.items()}


def module_in(archive: Archive) -> Any:
    """With flat inputs and outputs, its weights as attributes, and its writes as copies at the end."""
    graph, signature = (archive.program["graph_module"][key] for key in ("graph", "signature"))
    reader, examples, stored = _GraphReader(), list[Argument](), dict[str, str]()
    symbols = []
    for port, spec in zip(graph["inputs"], signature["input_specs"], strict=True):
        kind, fields = chosen(spec)
        if kind in STORED_INPUTS:
            if fields["arg"]["name"] != value_name(port):
                raise ValueError(f"the signature does not list {value_name(port)!r} in its place")
            stored[fields["arg"]["name"]] = fields[STORED_INPUTS[kind]]
        elif kind in ("user_input", "constant_input"):
            reader.placeholder(value_name(port) or fields.get("name") or f"constant_{len(examples)}")
            examples.append(_example(reader, graph, port))
            symbols.append(_symbols(graph, port))
        elif kind == "custom_obj":
            raise Unsupported(f"the custom object {fields['custom_obj_name']!r}, which is a pickle")
        else:
            raise Unsupported(f"an input of the kind {kind!r}, for an operator with side effects")
    weights = {path: reader.attribute(path, archive.tensor(path)) for path in dict.fromkeys(stored.values())}
    for name, path in stored.items():
        reader.bind(name, weights[path])
    for record in graph["nodes"]:
        reader.call(record)
    results, copies = [], dict[Any, Any]()
    for port, spec in zip(graph["outputs"], signature["output_specs"], strict=True):
        (kind, fields), value = chosen(spec), reader.value(port)
        if kind in _WRITES:
            place = (reader.values if kind == "user_input_mutation" else weights)[fields[_WRITES[kind]]]
            copies[value] = reader.graph.call_function(torch.ops.aten.copy_.default, (place, value))
        else:
            results.append(value)
    # Where a written value is also returned, PyTorch returns the tensor that was written to.
    reader.graph.output(fx.node.map_arg(tuple(results), lambda node: copies.get(node, node)))
    ranges = {
        name: (int(each["min_val"] or 0), each["max_val"] and int(each["max_val"]))
        for name, each in archive.program["range_constraints"].items()
    }
    gm = declare(reader.module(), examples)
    return with_open_axes(gm, symbols, ranges, archive.program.get("guards_code", ()))


def module_of_program(program: Any) -> Any:
    """Of an `ExportedProgram` in memory."""
    gm = program.module(check_guards=False)
    shapes = (getattr(node.meta.get("val"), "shape", ()) for node in placeholders(gm))
    symbols = [{k: str(n) for k, n in enumerate(shape) if not str(n).isdigit()} for shape in shapes]
    ranges = {
        str(name): (int(max(each.lower, 0)), int(each.upper) if each.upper < sys.maxsize else None)
        for name, each in program.range_constraints.items()
        if each.is_int
    }
    made = with_open_axes(flat(gm), symbols, ranges, private.guards_of(program))
    return with_example(made, private.tree_leaves(program.example_inputs or ()))
