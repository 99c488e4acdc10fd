"""The adapter for ONNX models."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from msgspec.structs import replace
from onnx import external_data_helper

from fusionverify.adapters.onnx import emit as emitting
from fusionverify.adapters.onnx import habits, operators, repro, text
from fusionverify.adapters.onnx import lift as lifting
from fusionverify.adapters.onnx.ordering import sorted_model
from fusionverify.adapters.onnx.probing import noise_feed, probed
from fusionverify.adapters.onnx.running import Session, has_foreign_ports, in_onnxruntime, parse, reference
from fusionverify.adapters.onnx.spellings import DEFAULT_OPSET, SPELLINGS
from fusionverify.adapters.protocol import Compiler, Feed, Names, Native, Runner
from fusionverify.adapters.scripts import Failure, Script
from fusionverify.adapters.spelling import spelt
from fusionverify.ir.backend import Results
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Unsupported, UsageError, one_line
from fusionverify.ir.graph import Graph, Node
from fusionverify.ir.interface import Interface, Objection
from fusionverify.ir.limits import MAX_BINARY_BYTES, check_count, check_size
from fusionverify.ir.ops.schema import Schema
from fusionverify.ir.programs import Program
from fusionverify.ir.storage import read_bytes
from fusionverify.workers import Worker

__all__ = ["Onnx", "operators"]

_LARGEST_SHOWN = 200_000


def _graph(program: Program) -> Graph:
    if not isinstance(program, Graph):
        raise Unsupported("a loop program")
    return program


def _data_file(path: Path, tensor: Any) -> Path:
    """It lies in the model's folder, or, as in the Hugging Face cache, beside the file to which the model links."""
    location = next((each.value for each in tensor.external_data if each.key == "location"), "")
    folder = path.absolute().parent.resolve()
    written, real = Path(os.path.normpath(folder / location)), (folder / location).resolve()
    what = f"{path}: the external data of {tensor.name!r}"
    if not written.is_relative_to(folder):
        raise UsageError(f"{what} lies outside the model's folder, at {location!r}")
    if not real.is_relative_to(folder) and real.parent != path.resolve().parent:
        raise UsageError(
            f"{what} is a symbolic link that leads outside the model's folder, to {real}; copy that file in"
        )
    if not real.is_file():
        raise UsageError(f"{what} is missing: no file {location!r}")
    return real


def _parsed(path: Path) -> Any:
    """Without its external data."""
    if text.is_text(path.suffix):
        return text.read_text_model(path)
    content = read_bytes(path, MAX_BINARY_BYTES)
    try:
        return parse(content)
    except Exception:
        raise UsageError(f"{path}: truncated, or not an ONNX model") from None


def _external_tensors(model: Any) -> Iterator[Any]:
    """Also those of subgraphs and functions."""
    graphs, nodes = [model.graph], [node for function in model.functions for node in function.node]
    while graphs or nodes:
        if graphs:
            tensors = list((graph := graphs.pop()).initializer)
            nodes += graph.node
        else:
            attributes = nodes.pop().attribute
            tensors = [tensor for each in attributes for tensor in (each.t, *each.tensors)]
            graphs += (graph for each in attributes for graph in (each.g, *each.graphs))
        yield from filter(external_data_helper.uses_external_data, tensors)


# A model that the checker rejects can make onnxruntime abort.
_LOADER: Worker[bytes, bool] = Worker(lambda content: in_onnxruntime(parse(content)) is not None, idle=10.0)


class Onnx(Compiler):
    shows_values = has_checker = is_quick = True
    dialects = ("onnx.",)

    def thaw(self, frozen: bytes) -> Native:
        return parse(frozen)

    def lift(self, native: Native, entry: str = "main") -> Graph:
        return lifting.lift(native)

    def example(self, native: Native) -> Graph:
        return habits.as_example(native)

    def schema(self, op: str, graph: Graph) -> Schema | None:
        return habits.schema_of(op, graph.opset)

    def as_written(self, graph: Graph) -> Graph:
        return replace(spelt(graph, SPELLINGS), opset=graph.opset or DEFAULT_OPSET)

    def names(self, node: Node, graph: Graph) -> Names:
        return habits.names_of(node, graph.opset)

    def spellings(self, program: Program) -> Mapping[str, Mapping[str, Callable[[Any], Any]]]:
        return habits.spellings(_graph(program))

    def interface(self, native: Native) -> Interface:
        return Interface({"main": ""}, by_name=True)

    def objection(self, native: Native) -> Objection | None:
        """onnxruntime has operators of its own in the standard's domain, so it gets the last word."""
        try:
            onnx.checker.check_model(sorted_model(native), full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
            detail = f"onnx.checker rejects it: {one_line(error)}"
        else:
            return None
        try:
            loads = _LOADER(native.SerializeToString())
            return Objection(detail, fatal=not loads and "No Op registered" not in detail)
        except Exception:
            return Objection(detail)

    def emit(self, program: Program) -> Any:
        return emitting.emit(_graph(program))

    def replace_entry(self, original: Native, program: Program) -> Any:
        return emitting.with_changed_nodes(original, _graph(program))

    def adopt(self, value: object) -> Any:
        return value if isinstance(value, onnx.ModelProto) else None

    def read(self, path: Path, entry: str | None = None) -> Any:
        model = _parsed(path)
        if not model.graph.output or not model.opset_import:
            raise UsageError(
                f"{path}: truncated, or not an ONNX model: it has no {'opset' if model.graph.output else 'outputs'}"
            )
        check_count(len(model.graph.node), path)
        for tensor in model.graph.initializer:
            check_size(tensor.name, tuple(tensor.dims), path)
        external = [(each, _data_file(path, each)) for each in _external_tensors(model)]
        if sum(file.stat().st_size for file in {path, *(file for _, file in external)}) > MAX_BINARY_BYTES:
            raise UsageError(
                f"{path}: with its external data, past the file size limit of {MAX_BINARY_BYTES // 2**20} MiB"
            )
        try:
            for tensor, file in external:
                next(each for each in tensor.external_data if each.key == "location").value = file.name
                external_data_helper.load_external_data_for_tensor(tensor, str(file.parent))
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
            for tensor in model.graph.initializer:
                onnx.numpy_helper.to_array(tensor)
        except Exception as error:
            raise UsageError(
                f"{path}: a tensor's data is damaged or cannot be read: {one_line(error)}"
            ) from None
        return model

    def write(self, native: Native) -> bytes:
        return bytes(native.SerializeToString())

    def write_as(self, native: Native, suffix: str) -> bytes:
        return text.text_file(native, suffix) if text.is_text(suffix) else self.write(native)

    def files(self, path: Path) -> list[Path]:
        return list(dict.fromkeys(_data_file(path, each) for each in _external_tensors(_parsed(path))))

    def show(self, native: Native) -> str:
        if native.ByteSize() > _LARGEST_SHOWN:
            return "\n".join(
                f"{', '.join(n.output)} = {n.op_type}({', '.join(n.input)})" for n in native.graph.node
            )
        bare = self.copy(native)
        bare.ClearField("metadata_props")
        bare.graph.ClearField("value_info")
        used = {"", *(node.domain for node in bare.graph.node)}
        bare.ClearField("opset_import")
        bare.opset_import.extend(each for each in native.opset_import if each.domain in used)
        return str(onnx.printer.to_text(bare))

    def copy(self, native: Native) -> Any:
        return parse(native.SerializeToString())

    def same(self, a: Native, b: Native) -> bool:
        """Optimisers touch names, order and metadata even where they change nothing."""

        def essence(model: Any) -> object:
            graph = model.graph
            nodes = sorted(
                (
                    list(n.output),
                    n.domain,
                    n.op_type,
                    list(n.input),
                    sorted(x.SerializeToString() for x in n.attribute),
                )
                for n in graph.node
            )
            stored = {each.name: each.SerializeToString() for each in graph.initializer}
            return (
                nodes,
                stored,
                [each.type.SerializeToString() for each in graph.input],
                [each.name for each in (*graph.input, *graph.output)],
                lifting.opset_of(model),
                list(model.functions),
            )

        return len(a.graph.node) == len(b.graph.node) and essence(a) == essence(b)

    def script(self, failure: Failure) -> Script:
        return repro.script(failure)

    def declines(self, error: Exception) -> bool:
        """onnxruntime has no kernel for some legal models, which is no fault of a rewrite."""
        return "[ONNXRuntimeError]" in str(error) and "NOT_IMPLEMENTED" in str(error)

    def build(self, native: Native, entry: str = "main") -> Runner:
        declared = {each.name for each in native.graph.output}

        @lru_cache(1)
        def variant(
            extra: tuple[str, ...], dtypes: tuple[tuple[str, Any], ...], literally: bool
        ) -> tuple[Session, bool]:
            variant.cache_clear()  # Before the next is built, since a session holds a copy of the weights.
            model = probed(native, extra, dict(dtypes)) if extra or dtypes else native
            if not literally and (real := in_onnxruntime(model)) and not has_foreign_ports(model):
                return real, False
            try:
                return reference(model), True
            except Exception as error:
                raise Unsupported(
                    f"neither onnxruntime nor onnx.reference runs it: {one_line(error)}"
                ) from None

        def run(inputs: Sequence[Array]) -> Results:
            feed = inputs if isinstance(inputs, Feed) else Feed(inputs)
            names = feed.names or [each.name for each in native.graph.input]
            extra = tuple(name for name in feed.wanted if name not in declared)
            dtypes = tuple((name, pair[0].dtype) for name, pair in feed.shaken.items())
            runner, by_stand_in = variant(extra, dtypes, feed.arithmetic.literal)
            with np.errstate(all="ignore"):
                found = runner(
                    list(feed.wanted) or None, dict(zip(names, feed, strict=False)) | noise_feed(feed.shaken)
                )
            results = Results(
                np.asarray(each if isinstance(each, np.ndarray | np.generic) else None) for each in found
            )
            results.by_stand_in = by_stand_in
            return results

        variant((), (), False)
        return run
