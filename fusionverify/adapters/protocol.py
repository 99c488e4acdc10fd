"""What fusionverify needs from a compiler, job by job."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from fusionverify.adapters.loading import load_object
from fusionverify.adapters.scripts import Failure, Script
from fusionverify.adapters.target import Target
from fusionverify.ir.backend import NATIVE, Arithmetic, Shaken
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import UsageError, one_line
from fusionverify.ir.graph import Graph, Node
from fusionverify.ir.interface import Interface, Objection
from fusionverify.ir.ops.schema import Schema, lookup
from fusionverify.ir.programs import Program
from fusionverify.ir.steps import Step
from fusionverify.ir.storage import read_bytes

Native: TypeAlias = Any
"""A program as the compiler's own object. Only its adapter looks inside."""


class Feed(list[Array]):
    """Inputs in order, with their names for a compiler that goes by name. The rest is as for `Backend`.

    After the results, a runner gives the final values of the inputs at the positions in `written`.
    """

    names: Sequence[str] = ()
    wanted: Sequence[str] = ()
    shaken: Shaken = {}
    arithmetic: Arithmetic = NATIVE
    written: Sequence[int] = ()


Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]


class LayerOutline(ABC):
    """A framework's model as a `graph` in which only the Linear layers, sums and scales are spelt out."""

    graph: Graph

    @abstractmethod
    def rebuilt(self, graph: Graph) -> Any:
        """A new model of the same kind, or a file's content, with the layers that `graph` has changed."""


ONLY_CALLABLES_VARY = "vary needs two PyTorch callables, each given as (callable, inputs)"


class Pairing(NamedTuple):
    """Two programs to judge. `label` says how they differ from the pair as it was given.

    With `is_step`, they are the two sides of a step inside *after*, whose interface is the compiler's own affair.
    With `is_required`, they are as much the pair as the first are, and with `is_suspect`, a plain run has told them apart.
    With `is_general`, they are the first pair with its sizes left open.
    """

    before: Native
    after: Native
    label: str = ""
    is_step: bool = False
    is_required: bool = False
    is_suspect: bool = False
    is_general: bool = False


class Translator(ABC):
    """Between native programs and ours, with what the compiler itself says of one.

    With `has_checker`, a program to which it has no `objection` is well formed, whatever we make of it.
    With `lifts_back`, an `example` says only how to write a program, and what is judged is lifted from that.
    """

    has_checker = lifts_back = False

    @abstractmethod
    def adopt(self, value: object) -> Native | None:
        """The native program that a rewrite or a caller means by `value`."""

    @abstractmethod
    def lift(self, native: Native, entry: str = "main") -> Program:
        """Raises `Unsupported` for what it cannot even give an interface."""

    @abstractmethod
    def emit(self, program: Program) -> Native:
        """Raises `Unsupported` for what the compiler cannot say. What `lift` gave comes back as it was."""

    def adopt_live(self, value: object) -> Native | None:
        """As `adopt`, but for `check` alone, which can do with a program that is no graph. It must run nothing."""
        return self.adopt(value)

    def pairings(self, before: Native, after: Native, vary: int, deadline: float) -> Iterator[Pairing | str]:
        """The pair as it is to be judged, and then any variations and notes. It may raise `Malformed` for one of them.

        `vary` asks for that many with other shapes.
        """
        if vary:
            raise UsageError(ONLY_CALLABLES_VARY)
        yield Pairing(before, after)

    def on_its_backend(self, native: Native) -> Native | None:
        """For a program of which we evaluate a part ourselves: the same, with that part left to its compiler."""
        return None

    def form_of(self, native: Native) -> str | None:
        """For an adapter with several forms."""
        return None

    def example(self, native: Native) -> Program:
        """As `lift`, with all that `emit` needs to write it in the same way, since a pass may depend on that."""
        return self.lift(native, next(iter(self.interface(native).exports), "main"))

    def example_inputs(self, native: Native) -> dict[str, Array]:
        """The values that the user gave with the program, by the names that `lift` gives its inputs."""
        return {}

    def array_of(self, value: object) -> Array | None:
        """None unless it is one of the compiler's own tensors."""
        return None

    def replace_entry(self, original: Native, program: Program) -> Native:
        """`program` in the place of the entry of `original`, which keeps its kind and attributes."""
        return self.emit(program)

    def interface(self, native: Native) -> Interface:
        return Interface({"main": ""})

    def objection(self, native: Native) -> Objection | None:
        return None


class Serializer(ABC):
    """Native programs as files, bytes and text, and the copies and comparisons that follow from those."""

    @abstractmethod
    def write(self, native: Native) -> bytes:
        """The content of a file. Empty if the compiler cannot save this program."""

    @abstractmethod
    def thaw(self, frozen: bytes) -> Native: ...

    def freeze(self, native: Native) -> bytes:
        """What crosses to another process, to be thawed there."""
        return self.write(native)

    def read(self, path: Path, entry: str | None = None) -> Native:
        return self.thaw(read_bytes(path))

    def files(self, path: Path) -> list[Path]:
        """The further files that `read` takes data from."""
        return []

    def write_as(self, native: Native, suffix: str) -> bytes:
        """As `write`, for a file with one of the adapter's suffixes."""
        return self.write(native)

    def show(self, native: Native) -> str:
        return self.write(native).decode(errors="replace")

    def copy(self, native: Native) -> Native:
        return self.thaw(self.freeze(native))

    def same(self, a: Native, b: Native) -> bool:
        """Whether a rewrite left the program as it was."""
        return self.freeze(a) == self.freeze(b)


class Runtime(ABC):
    """Running a native program.

    With `shows_values`, its runners honour the `wanted` and `shaken` of a `Feed`.
    With `has_twin`, they honour the `wide` and the `seed` of its `arithmetic`.
    With `is_quick`, building and running a small program takes milliseconds.
    With `reports_faults`, what `on_its_backend` gives is safe to run with a fault of memory, and raises an error for it.
    """

    shows_values = has_twin = is_quick = reports_faults = False

    @abstractmethod
    def build(self, native: Native, entry: str = "main") -> Runner:
        """Compile with optimisation off. Raises `Unsupported` for a legal program that cannot run here."""

    def runs(self, program: Program) -> bool:
        """False where the evaluator is all the backend that there is."""
        return True

    def survives_fork(self) -> bool:
        """False once this process holds something of the backend that a forked child could not use."""
        return True


class PassRunner:
    """Calling a rewrite in the compiler's own way, here and in a repro. With `scripts_pairs`, a repro needs no rewrite."""

    scripts_pairs = False

    def rewrite(self, function: Callable[..., Any], native: Native, *args: Any, **keywords: Any) -> Any:
        return function(native, *args, **keywords)

    def as_rewrite(self, value: Any, form: str) -> Any:
        """The function on native programs for what a user gave as a pass of this form."""
        return value

    def declines(self, error: Exception) -> bool:
        """Whether this is the compiler's way to refuse a program."""
        return False

    def script(self, failure: Failure) -> Script | None:
        """The content of a repro.py, which needs only the compiler."""
        return None


class Names(NamedTuple):
    """What a compiler calls a node's operator, its operands, and those of its attributes that we call otherwise."""

    operator: str
    operands: Sequence[str] = ()
    attributes: Mapping[str, str] = {}

    def operand(self, position: int) -> str:
        return self.operands[position] if position < len(self.operands) else f"input {position}"


class Dialect:
    """What edits and reports need to know of the compiler's own operators, whose prefixes are `dialects`."""

    dialects: tuple[str, ...] = ()

    def as_written(self, graph: Graph) -> Graph:
        """With one node for each that `emit` writes."""
        return graph

    def names(self, node: Node, graph: Graph) -> Names:
        known = lookup(node.op)
        return Names(node.op.partition("@")[0].rpartition(".")[2], known.operands if known else ())

    def schema(self, op: str, graph: Graph) -> Schema | None:
        """The compiler's own description of an operator, which lets edits vary one that has no model."""
        return None

    def register_reference(self, op: object, reference: Callable[..., Any]) -> bool:
        """Give one of the compiler's custom operators a meaning. False if `op` is none of them."""
        return False

    def spellings(self, program: Program) -> Mapping[str, Mapping[str, Callable[[Any], Any]]]:
        """Edits that only this compiler has, such as of the opset: for each name, its variants."""
        return {}


class LayerReader:
    """The Linear layers of a framework's models, for `fuse` and `analyze`."""

    def outline(self, value: object) -> LayerOutline | None:
        """For a model that is not a program by itself, such as a module without example inputs."""
        return None

    def file_outline(self, path: Path) -> LayerOutline | None:
        """For a file that holds more than its native program, all of which `fuse` must keep."""
        return None

    def layers(self, value: object) -> Graph | None:
        """What such a model computes, on inputs that fit its first layer, with the origins of its fused layers."""
        return None


class Compiler(Translator, Serializer, Runtime, PassRunner, Dialect, LayerReader):
    """All the jobs, which is what an adapter implements. The last three have defaults throughout."""


class Call(NamedTuple):
    """A step that watching saw. Without `before` and `after` there is nothing to judge, and `outcome` says why.

    `rewrite` says where a script can import the step from, which takes `step` as its second argument.
    `again` makes the same step on another program.
    """

    name: str
    outcome: str = ""
    before: Native = None
    after: Native = None
    rewrite: str = ""
    step: Step | None = None
    again: Callable[[Native], Native] | None = None


@dataclass(frozen=True)
class Adapter:
    """What is known of a compiler without importing it. Register it in the entry points `fusionverify.adapters`.

    Text of the shape `module:name` is imported when it is needed. `implementation` is a `Compiler`. `forms`
    gives each form the strategy that it draws from by default. `packages` are the top-level modules of the
    compiler, of which `extra` installs the missing ones. `operators` are the modules that define its own.
    `watcher` is a context manager that takes a function to tell of each `Call`. With `whole_models`, a file
    holds a whole model, in which `analyze` looks for the Linear chains and `fuse` changes only those.
    Findings are stored with `suffix`, and files with `other_suffixes` are read too. `mismatch` says why the
    installed version of the compiler will not do, if it will not.
    """

    implementation: str | type[Compiler]
    forms: Mapping[str, str]
    suffix: str
    packages: tuple[str, ...] = ()
    extra: str = ""
    distributions: tuple[str, ...] = ()
    operators: tuple[str, ...] = ()
    targets: Sequence[Target] = ()
    watcher: str = ""
    language: str = "text"
    whole_models: bool = False
    other_suffixes: tuple[str, ...] = ()
    mismatch: Callable[[], str | None] | None = None

    def __post_init__(self) -> None:
        if not self.forms:
            raise ValueError(f"the adapter for {self.suffix} needs at least one form")

    @property
    def suffixes(self) -> tuple[str, ...]:
        return (self.suffix, *self.other_suffixes)

    def missing(self, modules: Sequence[str] = ()) -> str | None:
        """Why the compiler, or a target that needs these modules too, is unavailable. It imports neither."""
        if isinstance(failure := vars(self).get("_loaded"), str):
            return failure
        try:
            names = (module.partition(".")[0] for module in (*self.packages, *modules))
            if absent := next((name for name in names if not find_spec(name)), None):
                advice = f": install fusionverify with its extra, as in pip install '.[{self.extra}]'"
                return f"needs {absent}{advice if self.extra else ''}"
            return self.mismatch() if self.mismatch else None
        except Exception as error:
            return f"cannot be loaded: {one_line(error)}"

    def failure(self) -> str | None:
        """Why the compiler is unavailable. This loads it, and so also sees a broken installation."""
        if why := self.missing():
            return why
        return self._loaded if isinstance(self._loaded, str) else None

    @cached_property
    def _loaded(self) -> Compiler | str:
        """A failure is kept too, since a second import would meet the remains of the first."""
        try:
            given = self.implementation
            made: Compiler = (load_object(given) if isinstance(given, str) else given)()
        except UsageError as error:
            return f"cannot be loaded: {error}"
        except (Exception, SystemExit) as error:
            return f"cannot be loaded: {one_line(error)}"
        return made

    @cached_property
    def compiler(self) -> Compiler:
        if isinstance(loaded := self.missing() or self._loaded, str):
            raise UsageError(f"{next(iter(self.forms))} is unavailable: it {loaded}")
        return loaded
