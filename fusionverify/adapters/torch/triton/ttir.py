"""Triton's IR as data, from the generic form in which MLIR prints it: one operation on each line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import NamedTuple

from fusionverify.ir.errors import Unsupported

_OPERATION = re.compile(r'(?:(%.*?) = )?"([\w.]+)"\((.*?)\)(?:\[(.*?)\])?(.*)')
_ATTRIBUTE = re.compile(r'([\w.]+) = ("(?:[^"\\]|\\.)*"|\w*<[^>]*>|[^,:}]+)')
_TYPE = re.compile(r"tensor<((?:\d+x)*)(!tt\.ptr<[^>]*>|\w+)>|(!tt\.ptr<[^>]*>|![\w.]+(?:<.*?>)?|\w+)")
_VALUE = re.compile(r"%[\w.$#-]+")
_ELEMENTS = {
    "i1": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "f8E4M3FN": "float8_e4m3fn",
    "f8E5M2": "float8_e5m2",
}


class ValueType(NamedTuple):
    """Of a pointer, `dtype` is that of what it points to. Integers have no sign: an operation says how to read them."""

    shape: tuple[int, ...]
    dtype: str
    is_pointer: bool = False


@dataclass
class BasicBlock:
    label: str = ""
    parameters: list[str] = field(default_factory=list)
    types: list[ValueType] = field(default_factory=list)
    operations: list["KernelOp"] = field(default_factory=list)


@dataclass
class KernelOp:
    """`place` is the file and line of its source."""

    name: str
    results: list[str]
    operands: list[str]
    successors: list[str]
    attributes: dict[str, str]
    regions: list[list[BasicBlock]] = field(default_factory=list)
    operand_types: list[ValueType] = field(default_factory=list)
    types: list[ValueType] = field(default_factory=list)
    place: str = ""

    def number(self, name: str, default: int = 0) -> int:
        return int(self.attributes.get(name, default))

    def numbers(self, name: str) -> list[int]:
        return [int(each) for each in re.findall(r"-?\d+", self.attributes[name].partition(":")[2])]

    def walk(self) -> Iterator["KernelOp"]:
        yield self
        for block in (block for region in self.regions for block in region):
            for operation in block.operations:
                yield from operation.walk()


@dataclass
class KernelModule:
    """The first of the `functions` is the kernel."""

    functions: dict[str, KernelOp]

    @property
    def kernel(self) -> KernelOp:
        return next(iter(self.functions.values()))

    @cached_property
    def operations(self) -> list[KernelOp]:
        return [each for function in self.functions.values() for each in function.walk()]

    @cached_property
    def used(self) -> set[str]:
        return {name for each in self.operations for name in each.operands}


def _types(text: str) -> list[ValueType]:
    def one(sizes: str, element: str) -> ValueType:
        name = re.sub(r"!tt\.ptr<(\w+).*", r"\1", element)
        if name not in _ELEMENTS:
            raise Unsupported(f"the type {name} in a kernel")
        return ValueType(tuple(map(int, sizes.split("x")[:-1])), _ELEMENTS[name], name != element)

    return [one(sizes, element or scalar) for sizes, element, scalar in _TYPE.findall(text)]


def _place(location: str, aliases: dict[str, str]) -> str:
    """The innermost that lies outside Triton's own library."""
    if found := re.fullmatch(r'"(.*)":(\d+):.*', location):
        path = PurePath(found[1])
        return (
            ""
            if path.parent.match("triton/language*") or "extra" in path.parts[-3:]
            else f"{path.name}:{found[2]}"
        )
    inner = (_place(aliases.get(name, ""), aliases) for name in re.findall(r"#loc\d*", location))
    return next(filter(None, inner), "")


def _results(text: str) -> Iterator[str]:
    for each in filter(None, text.split(", ")):
        name, _, count = each.partition(":")
        yield from (f"{name}#{k}" for k in range(int(count))) if count else [name]


def parse(text: str) -> KernelModule:
    aliases = dict(re.findall(r"^(#loc\d*) = loc\((.*)\)$", text, re.MULTILINE))
    top = KernelOp("", [], [], [], {}, [[BasicBlock()]])
    stack = [top]

    def close(operation: KernelOp, rest: str) -> None:
        rest, _, location = rest.rpartition(" loc(")
        given, _, made = rest.rpartition(" : (")[2].partition(") -> ")
        operation.operand_types, operation.types = _types(given), _types(made)
        operation.place = _place(location[:-1], aliases)

    for line in (each.strip() for each in text.splitlines() if each and not each.startswith("#")):
        region = stack[-1].regions[-1]
        if line.startswith("^"):
            parameters = re.findall(r"(%[\w.$-]+): (\S+?(?:, \d+>+)?) loc", line)
            types = _types(" ".join(kind for _, kind in parameters))
            region.append(BasicBlock(re.split("[(:]", line)[0], [name for name, _ in parameters], types))
        elif line == "}, {":
            stack[-1].regions.append([])
        elif line.startswith("})"):
            close(stack.pop(), line)
        elif found := _OPERATION.fullmatch(line):
            results, name, operands, successors, rest = (each or "" for each in found.groups())
            attributes = {key: value.strip() for key, value in _ATTRIBUTE.findall(rest)}
            if "allow_reorder" in rest:
                attributes["allow_reorder"] = "true"
            operation = KernelOp(
                name,
                [*_results(results)],
                _VALUE.findall(operands),
                re.findall(r"\^\w+", successors),
                attributes,
            )
            region += [] if region else [BasicBlock()]
            region[-1].operations.append(operation)
            if rest.endswith("({"):
                operation.regions.append([])
                stack.append(operation)
            else:
                close(operation, rest)
        else:
            raise Unsupported(f"this line of Triton's IR: {line[:80]}")
    functions = (each for each in top.walk() if each.name == "tt.func")
    return KernelModule({each.attributes["sym_name"].strip('"'): each for each in functions})
