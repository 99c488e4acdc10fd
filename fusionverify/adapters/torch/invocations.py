"""A callable with example inputs as a program. It is never traced: the callable itself is recorded, and is run.

An `Invocation` makes a function of flat real tensors from it:

    the inputs, the state that is written, the upstream gradients  →  the results, the gradients, that state afterwards
"""

import inspect
import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

import torch

from fusionverify.adapters.torch import private
from fusionverify.adapters.torch.arithmetic import widened
from fusionverify.adapters.torch.dispatches import tensors_in
from fusionverify.adapters.torch.modules import Argument, argument_for, eager, name_of
from fusionverify.adapters.torch.results import (
    compact,
    laid_out,
    leaves_of,
    nesting_of,
    overlap,
    sharing_of,
    span_of,
)
from fusionverify.adapters.torch.state import Holdings, is_same
from fusionverify.adapters.torch.triton.session import KernelSession
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.walk import fresh

Mode = AbstractContextManager[Any]


def as_real(x: Any) -> Any:
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def _as_its_own(x: Any, like: Any) -> Any:
    return torch.view_as_complex(x) if like.is_complex() else x


class _Stored(NamedTuple):
    values: Any
    strides: tuple[int, ...]
    offset: int
    requires_grad: bool

    @staticmethod
    def of(x: Any) -> "_Stored":
        return _Stored(
            x.detach().cpu().resolve_conj().contiguous(), x.stride(), x.storage_offset(), x.requires_grad
        )

    def tensor(self) -> Any:
        shape = self.values.shape
        size = (
            self.offset + 1 + sum(max(n - 1, 0) * step for n, step in zip(shape, self.strides, strict=True))
        )
        x = torch.empty(size, dtype=self.values.dtype).as_strided(shape, self.strides, self.offset)
        compact(x).copy_(compact(self.values, x))
        return x.requires_grad_(self.requires_grad)


class Observation(NamedTuple):
    """What one run on the example showed. `results` are copies, and `differentiable` those that require a gradient."""

    results: dict[str, Any]
    nesting: str
    sharing: list[str]
    written: frozenset[str]
    differentiable: frozenset[str]
    draws: tuple[str, ...]
    needs_gradients: bool
    is_on_a_gpu: bool


class _Draws(private.DispatchMode):
    """Lists the random operators that are called."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.seen: list[str] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before, result = torch.get_rng_state(), op(*args, **(kwargs or {}))
        if torch.Tag.nondeterministic_seeded in getattr(op, "tags", ()) and not before.equal(
            torch.get_rng_state()
        ):
            made = private.tree_leaves(result)[0]
            self.seen.append(
                f"{op.overloadpacket.__name__.removesuffix('_like')} {name_of(made.dtype)}{list(made.shape)}"
            )
        return result


class _OnMeta(private.DispatchMode):
    """Nothing large is allocated, and a tensor that has values may meet one that has none."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, tensors = dict(kwargs or {}), tensors_in((args, kwargs))
        if any(x.is_meta for x in tensors):
            args, kwargs = private.tree_map(
                lambda x: x.to("meta") if torch.is_tensor(x) else x, (args, kwargs)
            )
        if "device" in kwargs and any(
            isinstance(x, list) and math.prod(x or [1]) > 2**24 for x in args[:2] if not tensors_in(x)
        ):
            kwargs["device"] = torch.device("meta")
        return op(*args, **kwargs)


@dataclass(frozen=True)
class Invocation:
    """`leaves` are those of the example's arguments, with their `names`, and `structure` puts them together again.

    The rest is agreed with the other side of a pair. `order` lists the paths of the results, `exposed` the state that
    is an input and an output, `upstream` an example of the gradient of each result, and `parameters` the weights whose
    gradients are compared. `foreign` is state of the other side, which this one leaves alone.
    With `keeps_aliases`, inputs that overlap in the example do so in each run. `configuration` and `is_real` are as
    for a `KernelSession`.
    """

    function: Any
    leaves: tuple[Any, ...]
    names: tuple[str, ...]
    structure: Any
    order: tuple[str, ...] | None = None
    exposed: tuple[str, ...] = ()
    upstream: dict[str, Any] = field(default_factory=dict)
    parameters: tuple[str, ...] = ()
    foreign: dict[str, Any] = field(default_factory=dict)
    keeps_aliases: bool = False
    has_structure: bool = True
    notes: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()
    configuration: int = 0
    is_real: bool = False
    upstream_layout: str = ""

    @staticmethod
    def of(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> "Invocation":
        """The arguments are put in the order of the parameters, so that a keyword matches a position."""
        try:
            target = private.uncompiled(function)
            listed = inspect.signature(getattr(target, "forward", target)).parameters.values()
        except (TypeError, ValueError):
            listed = {}.values()
        positional = [p.name for p in listed if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        known = {each.name: at for at, each in enumerate(listed)}
        kwargs = dict(sorted(kwargs.items(), key=lambda item: (known.get(item[0], len(known)), item[0])))
        named = [(positional[k] if k < len(positional) else f"arg{k}", each) for k, each in enumerate(args)]
        names: list[str] = []
        for name, value in (*named, *kwargs.items()):
            count = len(private.tree_leaves(value))
            for k in range(count):
                names.append(fresh(name if count == 1 else f"{name}_{k}", names))
        leaves, structure = private.tree_flatten((tuple(args), kwargs))
        return Invocation(function, tuple(leaves), tuple(names), structure)

    def __getstate__(self) -> dict[str, Any]:
        """Pickling loses the layout of a tensor, so the example goes with its own."""
        own = {each.name: getattr(self, each.name) for each in fields(self)}
        own["leaves"] = [_Stored.of(x) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        return own | {
            "_owners": self._owners,
            **{k: v for k, v in vars(self).items() if k in ("observed", "launches")},
        }

    def __setstate__(self, own: dict[str, Any]) -> None:
        vars(self).update(
            own, leaves=tuple(x.tensor() if isinstance(x, _Stored) else x for x in own["leaves"])
        )

    @property
    def live(self) -> list[Any]:
        """What no pickle may be able to hold."""
        objects = (x for x in self.leaves if not isinstance(x, torch.Tensor | int | float | str | None))
        return [self.function, *objects, *self.foreign.values()]

    @cached_property
    def state(self) -> Holdings:
        objects = {
            name: each for name, each in zip(self.names, self.leaves, strict=True) if name not in self.tensors
        }
        return Holdings({"": self.function, **objects, **self.foreign})

    @cached_property
    def tensors(self) -> dict[str, Any]:
        return {
            name: x for name, x in zip(self.names, self.leaves, strict=True) if isinstance(x, torch.Tensor)
        }

    @cached_property
    def example(self) -> dict[str, Any]:
        """Every input of the flat function."""
        inputs = {
            **self.tensors,
            **{fresh(name, self.tensors): self.state.slots[name].tensor for name in self.exposed},
            **{f"gradient at {path}": values for path, values in self.upstream.items()},
        }
        return {name: as_real(x.detach().cpu()) for name, x in inputs.items()}

    @cached_property
    def arguments(self) -> list[Argument]:
        """A tensor that is not dense in the example gets its layout in each run, from a plain one."""
        return [
            argument_for(x)
            if private.is_dense(x) and not x.storage_offset()
            else Argument(tuple(x.shape), name_of(x.dtype))
            for x in self.example.values()
        ]

    def example_inputs(self) -> list[Any]:
        return [each.filled(x) for each, x in zip(self.arguments, self.example.values(), strict=True)]

    @property
    def output_names(self) -> list[str]:
        differentiated = [name for name, x in self.tensors.items() if x.requires_grad]
        gradients = [*differentiated, *self.parameters] if self.upstream else []
        return [
            *(self.observed.results if self.order is None else self.order),
            *(f"gradient of {name}" for name in gradients),
            *(f"{name} afterwards" for name in self.exposed),
        ]

    @property
    def sharing(self) -> list[str]:
        """Where there is no structure, a result goes by its position."""
        lines = self.observed.sharing
        for at, path in (
            () if self.has_structure else sorted(enumerate(self.observed.results), key=lambda p: -len(p[1]))
        ):
            lines = [line.replace(path, f"output {at}") for line in lines]
        return sorted(lines)

    @property
    def text(self) -> str:
        function = private.uncompiled(self.function)
        try:
            source = textwrap.dedent(inspect.getsource(function))
        except (TypeError, OSError):
            source = repr(function)
        kinds = (f"# {name}: {name_of(x.dtype)}{list(x.shape)}\n" for name, x in self.tensors.items())
        return "".join(kinds) + source

    @cached_property
    def observed(self) -> Observation:
        """Raises what the callable raises. One that launches kernels, or needs CUDA, is run as on a GPU."""
        plain, on_a_gpu = self.session(), self.session()
        with suppress(Exception):
            if (
                self.state.is_near_kernels
                and (there := self._observe_somehow(on_a_gpu, True))
                and on_a_gpu.kernels
            ):
                vars(self).update({} if self.upstream else {"launches": on_a_gpu})
                return there
        try:
            seen = self._observe_somehow(plain, False)
        except Exception:
            try:
                return self._observe_somehow(on_a_gpu, True)
            except Exception:
                if on_a_gpu.kernels or self.state.is_near_kernels:
                    raise
            raise
        if plain.kernels or self.state.is_near_kernels:
            # A wrapper may fall back on PyTorch for a tensor on the CPU, and its backward may be the only kernel.
            try:
                there = self._observe_somehow(on_a_gpu, True)
            except Exception:
                if on_a_gpu.kernels:
                    raise
                return seen
            return there if on_a_gpu.kernels or (seen.differentiable and self.state.is_near_kernels) else seen
        return seen

    @cached_property
    def launches(self) -> KernelSession:
        """What one whole run on the example launches, as far as it gets."""
        session = self.session()
        try:
            is_on_a_gpu = self.observed.is_on_a_gpu
        except Exception:
            with suppress(Exception):
                self._observe_somehow(session, True)
            return session
        with suppress(Exception):
            _ = is_on_a_gpu and self(self.example_inputs(), session=session)
        return session

    @property
    def tuning(self) -> str:
        """Which configurations its autotuned kernels take, in words."""
        return self.launches.tuning

    def without_storage(self, like: "Invocation", with_backward: bool) -> list[Any]:
        """The results on inputs that hold no values, on which kernels only have their addresses checked.

        It is run `like` one that has values. Its weights are taken to be small.
        """
        seen = like.observed
        with (
            self._running(nullcontext(), seen.needs_gradients, True),
            like.state.kept(seen.written),
            _OnMeta(),
            self.session().running(seen.is_on_a_gpu, "meta"),
        ):
            results = [x for _, x in leaves_of(self._call(self.tensors))]
            reached, sources = ([x for x in xs if x.requires_grad] for xs in (results, self.tensors.values()))
            if with_backward and reached and sources:
                torch.autograd.grad(reached, sources, [*map(torch.empty_like, reached)], allow_unused=True)
        return results

    def session(self, **settings: Any) -> KernelSession:
        return KernelSession(self.configuration, self.is_real, **settings)

    def _observe_somehow(self, session: KernelSession, is_on_a_gpu: bool) -> Observation:
        """Gradients are off, unless an input requires one or it fails without them."""
        if not any(x.requires_grad for x in self.tensors.values()):
            with suppress(RuntimeError):
                return self._observe(False, session, is_on_a_gpu)
        return self._observe(True, session, is_on_a_gpu)

    def _observe(self, needs_gradients: bool, session: KernelSession, is_on_a_gpu: bool) -> Observation:
        slots, draws = self.state.slots, _Draws()
        given = self.example_inputs()
        versions = {name: private.version_of(slot.tensor) for name, slot in slots.items()}
        with self._running(draws, needs_gradients, is_on_a_gpu), self.state.kept() as saved:
            inputs = self._laid_out(given)
            with draws, session.running(is_on_a_gpu):
                result = self._call(inputs)
            results = dict(leaves_of(result))
            written = frozenset(
                name
                for name, slot in slots.items()
                if slot.current() is not slot.tensor
                or private.version_of(slot.tensor) != versions[name]
                or not is_same(slot.tensor, saved[name])
            )
            return Observation(
                {path: x.detach().clone() for path, x in results.items()},
                nesting_of(result),
                sharing_of(results, inputs, self.state),
                written,
                frozenset(path for path, x in results.items() if x.requires_grad),
                tuple(draws.seen),
                needs_gradients,
                is_on_a_gpu,
            )

    def _running(self, mode: Mode | None, needs_gradients: bool, is_on_a_gpu: bool) -> ExitStack:
        """Each run draws the same random numbers. Under a mode, compiled code gives way to its source."""
        stack = ExitStack()
        for each in (eager(), private.empty_filled(), torch.random.fork_rng(devices=[])):
            stack.enter_context(each)
        stack.enter_context(private.compiling(mode is None and not is_on_a_gpu))
        if any(slot.tensor.is_cuda for slot in self.state.slots.values()):
            stack.enter_context(self.state.converted(torch.Tensor.cpu))
        stack.enter_context(torch.set_grad_enabled(needs_gradients))
        torch.default_generator.manual_seed(0)
        return stack

    def _call(self, inputs: dict[str, Any]) -> Any:
        leaves = [inputs.get(name, each) for name, each in zip(self.names, self.leaves, strict=True)]
        args, kwargs = private.tree_unflatten(leaves, self.structure)
        return self.function(*args, **kwargs)

    def _owner(self, name: str) -> str:
        """The first input that shares its storage, if they are to share one."""
        own = self.tensors[name]
        others = (each for each, x in self.tensors.items() if x.dtype == own.dtype and overlap(x, own))
        return next(others, name) if self.keeps_aliases else name

    @cached_property
    def _owners(self) -> dict[str, str]:
        """Of the inputs that need a storage of a given layout."""
        owners = {name: self._owner(name) for name in self.tensors}
        return {
            name: owners[name]
            for name, x in self.tensors.items()
            if x.numel()
            and (x.storage_offset() or not private.is_dense(x) or [*owners.values()].count(owners[name]) > 1)
        }

    def _laid_out(self, given: Sequence[Any]) -> dict[str, Any]:
        """With the strides, the offsets and the need for gradients that the example has."""
        inputs, memory = {}, dict[str, Any]()
        for (name, like), real in zip(self.tensors.items(), given, strict=False):
            x = _as_its_own(real, like)
            if (owner := self._owners.get(name)) is not None:
                if owner not in memory:
                    size = max(span_of(self.tensors[n]) for n, each in self._owners.items() if each == owner)
                    # Between the elements lies something that a wrong stride would show.
                    memory[owner] = torch.full((size,), 3 if x.is_floating_point() else 0, dtype=x.dtype)
                view = memory[owner].as_strided(like.shape, like.stride(), like.storage_offset())
                compact(view).copy_(compact(x, like))
                x = view
            elif like.requires_grad:
                x = x.clone()  # A backward may use a saved input as its scratch space.
            inputs[name] = x.requires_grad_() if like.requires_grad else x
        return inputs

    def __call__(
        self,
        given: Sequence[Any],
        mode: Mode | None = None,
        is_wide: bool = False,
        session: KernelSession | None = None,
    ) -> list[Any]:
        """The outputs of the flat function. What the callable writes to its inputs, it writes to those that are `given`."""
        seen, slots, _ = self.observed, self.state.slots, self._owners
        session = session or self.session()
        with self._running(mode, seen.needs_gradients, seen.is_on_a_gpu), ExitStack() as stack:
            if is_wide:
                self._check_widening()
                stack.enter_context(self.state.converted(widened))
            stack.enter_context(self.state.kept(seen.written.union(self.exposed)))
            stack.enter_context(mode or nullcontext())
            inputs, rest = self._laid_out(given), iter(given[len(self.tensors) :])
            versions = {name: private.version_of(x) for name, x in inputs.items()}
            for name in self.exposed:
                slots[name].tensor.detach().copy_(_as_its_own(next(rest), slots[name].tensor))
            stack.enter_context(session.running(seen.is_on_a_gpu))
            results = dict(leaves_of(self._call(inputs)))
            if results.keys() != seen.results.keys():
                raise ValueError("the result has another structure than on the example")
            outputs = [results[path].detach() for path in (results if self.order is None else self.order)]
            # The state is about to be put back, and a backward may overwrite a result.
            outputs = (
                [x.clone() for x in outputs] if seen.written or self.exposed or self.upstream else outputs
            )
            for (name, x), real in zip(inputs.items(), given, strict=False):
                is_written = (
                    private.version_of(x) != versions[name] or private.storage_of(x) in session.written
                )
                if name in self._owners and not x.requires_grad and is_written:
                    real.copy_(as_real(x))
            afterwards = [slots[name].current().detach().clone() for name in self.exposed]
            return [*map(as_real, (*outputs, *self._gradients(results, inputs, rest), *afterwards))]

    def _check_widening(self) -> None:
        storages = [private.storage_of(slot.tensor) for slot in self.state.slots.values()]
        if self.observed.draws or (self.observed.written and len(set(storages)) < len(storages)):
            raise Unsupported("a run in float64 with random numbers or shared buffers")

    def _gradients(
        self, results: dict[str, Any], inputs: dict[str, Any], upstream: Iterator[Any]
    ) -> list[Any]:
        """A gradient that autograd does not reach is zero."""
        if not self.upstream:
            return []
        sources = [x for name, x in inputs.items() if self.tensors[name].requires_grad]
        sources += [self.state.slots[name].tensor for name in self.parameters]
        seeds = [
            (
                results[path],
                laid_out(_as_its_own(next(upstream).clone(), results[path]), self.upstream_layout),
            )
            for path in self.upstream
        ]
        reached = [(x, seed) for x, seed in seeds if x.requires_grad]
        found: Sequence[Any] = [None] * len(sources)
        if reached:
            outputs, gradients = zip(*reached, strict=True)
            found = torch.autograd.grad(outputs, sources, gradients, allow_unused=True)
        return [
            torch.zeros_like(x) if each is None else each.detach().to_dense()
            for x, each in zip(sources, found, strict=True)
        ]


def invocation_of(value: Any) -> Invocation | None:
    """Of `(callable, inputs)` or `(callable, args, kwargs)`. A dictionary of inputs is keywords, if those fit."""
    if not (isinstance(value, tuple) and len(value) in (2, 3) and callable(value[0])):
        return None
    function, inputs, kwargs = value[0], value[1], value[2] if value[2:] else {}
    if not isinstance(kwargs, dict):
        return None
    if isinstance(inputs, dict) and len(value) == 2 and _takes(function, inputs):
        made = Invocation.of(function, (), inputs)
    else:
        made = Invocation.of(function, inputs if isinstance(inputs, list | tuple) else (inputs,), kwargs)
    return made if made.tensors else None


def _takes(function: Any, keywords: dict[Any, Any]) -> bool:
    target = private.uncompiled(function)
    try:
        inspect.signature(getattr(target, "forward", target)).bind(**keywords)
    except TypeError:
        return False
    except ValueError:  # A built-in function has no signature.
        pass
    return True
