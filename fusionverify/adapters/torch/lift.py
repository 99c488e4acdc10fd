"""Lifting a program by running it and recording the ATen operators that eager mode dispatches.

So any way to write a call is read alike, and PyTorch itself gives each result's type and layout.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from typing import Any

import torch
from msgspec.structs import replace

from fusionverify.adapters.torch.custom import agree
from fusionverify.adapters.torch.invocations import Invocation
from fusionverify.adapters.torch.memory import Layout
from fusionverify.adapters.torch.modules import (
    aliases,
    arguments,
    array_of,
    candidate_inputs,
    execute,
    name_of,
    placeholders,
    tensor_of,
)
from fusionverify.adapters.torch.open_lift import OpenRecording
from fusionverify.adapters.torch.recorder import DrawsRandomly, OperatorRecorder
from fusionverify.adapters.torch.unwritten import check_written
from fusionverify.ir.errors import Malformed, Unsupported, one_line
from fusionverify.ir.graph import Graph, Input
from fusionverify.ir.inference import typing_of
from fusionverify.ir.reasons import Reason
from fusionverify.semantics.graphs import run_machine

_MOST_REPRODUCED = 10**10


def _recorded(
    recorder: OperatorRecorder,
    inputs: dict[str, Any],
    run: Callable[[], Sequence[Any]],
    names: Sequence[str] = (),
) -> Graph:
    """`run` calls the program on the `inputs` under the recorder. `names` are those of its results."""
    memory = recorder.memory
    tensors = {}
    for name, x in inputs.items():
        memory.bind(x, port := memory.parts.input(name, tuple(x.shape), name_of(x.dtype)))
        tensors[port] = x.detach()
    results = run()
    if not all(isinstance(x, torch.Tensor) for x in results):
        raise Unsupported("a result that is neither a tensor nor a number")
    moved = (
        name
        for (name, old), x in zip(tensors.items(), inputs.values(), strict=True)
        if Layout.of(old) != Layout.of(x)
    )
    unread = (*recorder.unread, *(f"a change to the shape or strides of {name}" for name in moved))
    ports, shared = tuple(memory.parts.inputs), aliases(list(inputs.values()), results)
    try:
        if recorder.gap:
            raise Unsupported(recorder.gap)
        outputs = [memory.read(x) for x in results]
        if names:
            outputs = [
                memory.parts.node("identity", x, name=name) for x, name in zip(outputs, names, strict=True)
            ]
        written = [name for name, x in tensors.items() if memory.is_written(x)]
        outputs += [
            memory.parts.node("identity", memory.read(tensors[n]), name=f"{n} afterwards") for n in written
        ]
    except Unsupported as gap:
        names = names or [f"result_{k}" for k in range(len(results))]
        return _opaque(Graph(ports, (), (), tuple(names), aliases=shared), str(gap))
    listed = ", ".join(recorder.decomposed)
    notes = (*[f"PyTorch's own decomposition stands for {listed}"] * bool(listed), *recorder.notes)
    graph = replace(
        memory.parts.graph(*outputs),
        notes=notes,
        unread=unread,
        written=tuple(written),
        aliases=shared,
        has_pure_gaps=True,
    )
    graph = graph.with_nodes(graph.nodes)
    is_garbage = memory.shows_unwritten(graph)
    return replace(graph, unread=(*unread, "memory that was never written")) if is_garbage else graph


def _opaque(graph: Graph, why: str) -> Graph:
    """Only its interface. It may write to any input."""
    inputs, results = (
        tuple(each.name for each in graph.inputs),
        graph.outputs[: len(graph.outputs) - len(graph.written)],
    )
    outputs = (*results, *(f"{name} afterwards" for name in inputs))
    return Graph(graph.inputs, (), (), outputs, opaque=why, written=inputs, aliases=graph.aliases)


def _first_that_runs(
    candidates: Callable[[], Iterable[list[Any]]],
    record: Callable[[list[Any]], Graph],
    run: Callable[[list[Any]], object],
) -> Graph:
    for inputs in candidates():
        try:
            return record(inputs)
        except (DrawsRandomly, NotImplementedError) as error:
            raise Unsupported(str(error).partition("\n")[0][:200]) from None
        except (Unsupported, Malformed, MemoryError):
            raise
        except Exception as error:
            failure = error
    errors = []
    for inputs in candidates():
        try:
            run(inputs)
        except Exception as error:
            errors.append(error)
        else:
            raise Unsupported(f"a call that raises {one_line(failure)} while it is recorded")
    raise Malformed(Reason.DOES_NOT_LOAD, f"in eager mode it raises {one_line(errors[0])}")


def lift(gm: Any) -> Graph:
    def record(inputs: list[Any]) -> Graph:
        recorder, given = OperatorRecorder(), zip(placeholders(gm), inputs, strict=True)
        tensors = {node.name: x for node, x in given if isinstance(x, torch.Tensor)}
        graph = _recorded(recorder, tensors, lambda: execute(gm, inputs, recorder.step))
        is_open = any(each.is_open for each in arguments(gm))
        unread = [*recorder.memory.outside_writes(()), *["sizes other than the example's"] * is_open]
        return replace(graph, unread=(*graph.unread, *unread))

    return _first_that_runs(lambda: candidate_inputs(gm), record, lambda inputs: execute(gm, inputs))


def lift_open(gm: Any) -> Graph:
    """One that cannot be read for all sizes is only run at them."""
    names, ports = dict[str, str](), list[Input]()
    for node, each in zip(placeholders(gm), arguments(gm), strict=True):
        own = {x.axis: names.setdefault(x.symbol, f"{node.name}.shape[{x.axis}]") for x in each.axes}
        shape, spans = (
            (own.get(k, n) for k, n in enumerate(each.shape)),
            ((x.axis, x.least, x.most) for x in each.axes),
        )
        ports += [Input(node.name, tuple(shape), each.dtype, spans=tuple(spans))] * bool(each.dtype)

    def record(inputs: list[Any]) -> Graph:
        recorder, given = OperatorRecorder(), zip(placeholders(gm), inputs, strict=True)
        recording = OpenRecording(recorder)
        tensors = {node.name: x for node, x in given if isinstance(x, torch.Tensor)}
        graph = _recorded(recorder, tensors, lambda: execute(gm, inputs, recording.step))
        recording.check(graph := replace(graph, inputs=tuple(ports), aliases=()))
        return graph

    try:
        return _first_that_runs(lambda: candidate_inputs(gm), record, lambda inputs: execute(gm, inputs))
    except (Unsupported, Malformed) as gap:
        return _opaque(replace(lift(gm), inputs=tuple(ports), aliases=()), str(gap))


def recording_of(call: Invocation, inputs: list[Any]) -> Graph:
    recorder, tensors = OperatorRecorder(is_seeded=True), dict(zip(call.example, inputs, strict=True))
    session = call.session(knows_nan=False)
    graph = _recorded(
        recorder, tensors, lambda: call(inputs, recorder.alone(), session=session), call.output_names
    )
    if session.kernels:
        check_written(call)
        graph = replace(graph, notes=(*graph.notes, *session.notes), unread=(*graph.unread, *session.unread))
    exposed = [call.state.slots[name].tensor for name in call.exposed]
    return replace(graph, unread=(*graph.unread, *recorder.memory.outside_writes(exposed)))


def lift_invocation(call: Invocation) -> Graph:
    """A recording that does not give the callable's own results is of no use, and the callable is then only run."""

    def record(inputs: list[Any]) -> Graph:
        graph = recording_of(call, inputs)
        if not _reproduces(call, graph):
            graph = _opaque(
                graph, "a result that the recorded operators do not give, as of a kernel outside PyTorch,"
            )
        return replace(graph, notes=(*graph.notes, *call.notes), unread=(*graph.unread, *call.unread))

    return _first_that_runs(lambda: [call.example_inputs()], record, call)


def _reproduces(call: Invocation, graph: Graph) -> bool:
    """On random floats, since an example may be all ones; or else on the example."""
    typing = typing_of(graph)
    if typing.gap or typing.work > _MOST_REPRODUCED:
        return True
    random = torch.Generator().manual_seed(0)
    drawn = [
        x.copy_(torch.randn(x.shape, generator=random)) if x.is_floating_point() else x
        for x in call.example_inputs()
    ]
    for inputs in (drawn, call.example_inputs()):
        with suppress(Exception):
            ours = run_machine(graph, [array_of(x).copy() for x in inputs])
            real = [*call(inputs, nullcontext()), *(inputs[k] for k in graph.written_positions)]
            if all(x.double().isfinite().all() for x in real) or inputs is not drawn:
                return all(agree(x.detach(), tensor_of(y)) for x, y in zip(real, ours, strict=True))
    return True
