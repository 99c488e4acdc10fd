"""The adapter for PyTorch. A native program is a `torch.fx.GraphModule` whose inputs have known types.

For `check` it may also be an `Invocation`, which is a callable as it is.
"""

import copy
import dataclasses
import inspect
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import fx

from fusionverify.adapters.protocol import Compiler, Feed, LayerOutline, Native, Pairing, Runner
from fusionverify.adapters.scripts import Failure, Script
from fusionverify.adapters.torch import custom, layers, modules, private, repro
from fusionverify.adapters.torch import emit as emitting
from fusionverify.adapters.torch.archive import CALLS, ORIGINS, Archive, open_archive, reading
from fusionverify.adapters.torch.archive_layers import ArchiveOutline
from fusionverify.adapters.torch.arithmetic import ShakenMode, WideMode, widened
from fusionverify.adapters.torch.exported import module_in, module_of_program
from fusionverify.adapters.torch.invocations import Invocation, as_real, invocation_of
from fusionverify.adapters.torch.lift import lift, lift_invocation, lift_open
from fusionverify.adapters.torch.modules import Argument, declare, eager, listing, placeholders
from fusionverify.adapters.torch.pair_repro import pair_script
from fusionverify.adapters.torch.pairing import pairings
from fusionverify.adapters.torch.tracing import flat, traced
from fusionverify.adapters.torch.transcript import transcribed
from fusionverify.ir import storage
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Unsupported, UsageError
from fusionverify.ir.graph import Graph
from fusionverify.ir.interface import Interface
from fusionverify.ir.layers import as_layers, with_known_origins, with_origins
from fusionverify.ir.programs import Program

_PLACES = ("stack_trace", "from_node", "source_fn_stack", "torch_fn", "nn_module_stack", "custom")
_NO_EXAMPLE = "a PyTorch module or function needs example inputs: give the pair (module, inputs)"


def _graph(program: Program) -> Graph:
    if not isinstance(program, Graph):
        raise Unsupported("a loop program")
    return program


class Torch(Compiler):
    has_twin = is_quick = lifts_back = scripts_pairs = True
    dialects = ("torch.",)

    def adopt(self, value: Any) -> Native | None:
        native = self.adopt_live(value)
        return traced(native) if isinstance(native, Invocation) else native

    def adopt_live(self, value: Any) -> Native | None:
        if isinstance(value, torch.export.ExportedProgram):
            with eager():
                return module_of_program(value)
        if isinstance(value, fx.GraphModule) and all(map(modules.known_argument, placeholders(value))):
            return flat(value)
        if isinstance(value, torch.nn.Module):
            raise UsageError(_NO_EXAMPLE)
        return invocation_of(value)

    def pairings(self, before: Native, after: Native, vary: int, deadline: float) -> Iterator[Pairing | str]:
        return pairings(before, after, vary, deadline)

    def on_its_backend(self, native: Native) -> Native | None:
        if not (isinstance(native, Invocation) and native.launches.kernels):
            return None
        real = dataclasses.replace(native, is_real=True)
        vars(real).update({name: x for name, x in vars(native).items() if name == "observed"})
        return real

    def lift(self, native: Native, entry: str = "main") -> Graph:
        if isinstance(native, Invocation):
            return lift_invocation(native)
        if native.meta.get(modules.OPEN):
            return lift_open(native)
        graph, ranks = lift(native), native.meta.get(modules.RANKS)
        return with_origins(graph, ranks) if ranks and not graph.opaque else graph

    def interface(self, native: Native) -> Interface:
        with suppress(Exception):  # Lifting says why it does not run.
            if isinstance(native, Invocation) and native.order is not None:
                seen = native.observed
                nesting = seen.nesting if native.has_structure else "its results"
                return Interface(
                    {"main": nesting + f" with {', '.join(native.sharing)}" * bool(seen.sharing)}
                )
        return super().interface(native)

    def array_of(self, value: object) -> Array | None:
        return modules.array_of(as_real(value)) if isinstance(value, torch.Tensor) else None

    def register_reference(self, op: object, reference: Callable[..., Any]) -> bool:
        return custom.register(op, reference)

    def outline(self, value: object) -> LayerOutline | None:
        if (found := layers.split(value)) is None:
            return None
        module, has_inputs = found
        with suppress(*[UsageError] * has_inputs):
            return layers.ModuleOutline(module)
        return None

    def file_outline(self, path: Path) -> LayerOutline:
        with reading(path):
            return ArchiveOutline(open_archive(path))

    def layers(self, value: object) -> Graph | None:
        if (found := layers.split(value)) is None:
            return None
        module, is_complete = found
        is_complete |= isinstance(module, fx.GraphModule) and all(
            map(modules.known_argument, placeholders(module))
        )
        try:
            graph = lift(self.adopt(value if is_complete else (module, layers.example_input(module))))
        except Unsupported as gap:
            advice = "; put the module into eval mode" * module.training
            raise UsageError(f"the module: {gap} is not modelled{advice}") from None
        known = layers.origins(module)
        return with_known_origins(graph, known) if known else as_layers(graph)

    def example(self, native: Native) -> Graph:
        return transcribed(native)

    def example_inputs(self, native: Native) -> dict[str, Array]:
        if isinstance(native, Invocation):
            return {name: modules.array_of(x) for name, x in native.example.items()}
        given = zip(placeholders(native), native.meta.get(modules.EXAMPLE) or (), strict=False)
        return {node.name: modules.array_of(x) for node, x in given if isinstance(x, torch.Tensor)}

    def emit(self, program: Program) -> Native:
        return emitting.emit(_graph(program))

    def spellings(self, program: Program) -> Mapping[str, Mapping[str, Callable[[Any], Any]]]:
        return emitting.spellings(_graph(program))

    def freeze(self, native: Native) -> bytes:
        if isinstance(native, Invocation):
            return modules.pickled(native, native.live)
        return modules.pickled(listing(native))

    def thaw(self, frozen: bytes) -> Native:
        stored = modules.unpickled(frozen)
        return stored if isinstance(stored, Invocation) else modules.assembled(stored)

    def copy(self, native: Native) -> Native:
        parts = listing(native)
        return modules.assembled(parts._replace(state=copy.deepcopy(parts.state)))

    def same(self, a: Native, b: Native) -> bool:
        return modules.are_same(listing(a), listing(b))

    def show(self, native: Native) -> str:
        return native.text if isinstance(native, Invocation) else repro.shown(native)

    def script(self, failure: Failure) -> Script | None:
        if isinstance(failure.before, Invocation):
            return pair_script(failure)
        return repro.script(failure) if failure.rewrite else None

    def as_rewrite(self, value: Any, form: str) -> Any:
        """A `PatternMatcherPass` is applied, and a `CustomGraphPass` is called."""
        if form != "inductor":
            return value
        from fusionverify.adapters.torch.inductor import through_inductor

        private.load_inductor()
        return partial(through_inductor, value if callable(value) else value.apply)

    def read(self, path: Path, entry: str | None = None) -> Native:
        with reading(path), eager():
            archive = open_archive(path)
            stored = module_in(archive)
            native = self._as_written(archive.extra(CALLS), stored, path) or stored
            native.meta[modules.RANKS] = archive.extra(ORIGINS)
        return native

    def _as_written(self, description: str, stored: Native, path: Path) -> Native | None:
        """The module that the description gives, but only if saving that gives the stored graph and weights."""
        with suppress(Exception):
            written = self.emit(storage.loads(description, Graph, path))
            a, b = listing(stored), listing(module_in(Archive(self.write(written), path)))
            if a.arguments == b.arguments == modules.arguments(written) and modules.are_same(a, b):
                return written
        return None

    def write(self, native: Native) -> bytes:
        """Without the stack traces and the pickled inputs that a default save holds. Empty if export refuses."""
        with suppress(Exception), eager():
            shapes = tuple(
                {x.axis: torch.export.Dim.AUTO for x in each.axes} or None
                for each in modules.arguments(native)
            )
            program = torch.export.export(
                self.copy(native),
                tuple(modules.example_inputs(native)),
                dynamic_shapes=shapes if any(shapes) else None,
                strict=False,
            )
            for node in program.graph.nodes:
                node.meta = {key: value for key, value in node.meta.items() if key not in _PLACES}
            program.example_inputs, extra, buffer = None, {}, io.BytesIO()
            calls = (n for n in native.graph.nodes if n.op.startswith("call_") and n.name[:7] != "getitem")
            if not all(isinstance(node.target, private.Overload) for node in calls):
                with suppress(Unsupported):
                    extra[CALLS] = storage.dumps(transcribed(native), indent=None)
            if ranks := native.meta.get(modules.RANKS):
                extra[ORIGINS] = ranks
            torch.export.save(program, buffer, extra_files=extra)
            return buffer.getvalue()
        return b""

    def rewrite(self, function: Callable[..., Any], native: Native, *args: Any, **keywords: Any) -> Any:
        """A user's pass finds fake tensors on the nodes. What it returns need not say again what the inputs are."""
        given = modules.arguments(native)
        with eager():
            if (
                getattr(inspect.getmodule(getattr(function, "func", function)), "__package__", "")
                != __package__
            ):
                private.annotate(native, modules.example_inputs(native))  # type: ignore[no-untyped-call]
            result = function(native, *args, **keywords)
        result = getattr(result, "graph_module", result) if isinstance(result, tuple) else result
        if isinstance(result, fx.Graph):
            result = fx.GraphModule(native, result)
        elif isinstance(result, torch.nn.Module) and not isinstance(result, fx.GraphModule):
            result = traced(Invocation.of(result, modules.example_inputs(native), {}))
        if isinstance(made := native if result is None else result, fx.GraphModule):
            declare(made, [*given, *[Argument()] * len(placeholders(made))])
        return result

    def survives_fork(self) -> bool:
        """Neither CUDA does, nor the threads that the first backward starts wherever PyTorch sees a device."""
        threads = []
        for each in Path("/proc/self/task").glob("*/comm"):
            with suppress(OSError):
                threads.append(each.read_bytes())
        return not (torch.cuda.is_initialized() or any(name.startswith(b"pt_autograd") for name in threads))

    def build(self, native: Native, entry: str = "main") -> Runner:
        def run(arrays: Sequence[Array]) -> list[Array]:
            feed = arrays if isinstance(arrays, Feed) else Feed(arrays)
            values, (_, is_wide, seed) = map(modules.tensor_of, feed), feed.arithmetic
            given = native.arguments if isinstance(native, Invocation) else modules.arguments(native)
            inputs = [each.filled(each.dtype and next(values)) for each in given]
            inputs = [*map(widened, inputs)] if is_wide else inputs
            tensors = [x.view(x.shape) for x in inputs if isinstance(x, torch.Tensor)]
            mode = WideMode() if is_wide else None if seed is None else ShakenMode(seed)

            def step(node: Any, call: Callable[[], Any]) -> Any:
                with mode or nullcontext():
                    return call()

            if isinstance(native, Invocation):
                results = native(inputs, mode, is_wide)
            else:
                results = modules.execute(native, inputs, step, weight=widened if is_wide else None)
            return [modules.array_of(x) for x in (*results, *(tensors[k] for k in feed.written))]

        return run
