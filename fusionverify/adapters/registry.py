"""Which adapters are installed, and which of them a form, a file or an object belongs to."""

import sys
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from fusionverify.adapters.protocol import (
    Adapter,
    Compiler,
    Dialect,
    LayerReader,
    PassRunner,
    Runtime,
    Serializer,
    Translator,
)
from fusionverify.ir.errors import UsageError, one_line
from fusionverify.ir.ops.schema import ADAPTERS


@cache
def installed() -> dict[str, Adapter | str]:
    """Each adapter by its name, ours first, or why it cannot be loaded."""
    found: dict[str, Adapter | str] = {}
    for point in sorted(
        entry_points(group=ADAPTERS), key=lambda point: not point.module.startswith("fusionverify.")
    ):
        try:
            value = point.load()
        except (Exception, SystemExit) as error:
            value = f"cannot be loaded: {one_line(error)}"
        found.setdefault(point.name, value if isinstance(value, Adapter | str) else "is not an Adapter")
    return found


def adapters() -> list[Adapter]:
    return [each for each in installed().values() if isinstance(each, Adapter)]


def forms() -> list[str]:
    return [form for adapter in adapters() for form in adapter.forms]


def suffixes() -> list[str]:
    return [suffix for adapter in adapters() for suffix in adapter.suffixes]


def _unloaded() -> str:
    """The end of an error. What an adapter that did not load would have offered is not known."""
    return "".join(f"; the adapter {name} {why}" for name, why in installed().items() if isinstance(why, str))


@cache
def adapter_of(form: str) -> Adapter:
    for adapter in adapters():
        if form in adapter.forms:
            return adapter
    raise UsageError(f"unknown form {form!r}: choose from {', '.join(forms())}{_unloaded()}")


def compiler(form: str) -> Compiler:
    """For a caller that needs most of the jobs. The functions below give one each."""
    return adapter_of(form).compiler


def translator(form: str) -> Translator:
    return adapter_of(form).compiler


def serializer(form: str) -> Serializer:
    return adapter_of(form).compiler


def runtime(form: str) -> Runtime:
    return adapter_of(form).compiler


def pass_runner(form: str) -> PassRunner:
    return adapter_of(form).compiler


def dialect(form: str) -> Dialect:
    return adapter_of(form).compiler


def layer_reader(form: str) -> LayerReader:
    return adapter_of(form).compiler


def form_of_file(path: Path) -> str:
    """The first form of the file's adapter."""
    for adapter in adapters():
        if path.suffix.lower() in adapter.suffixes:
            return next(iter(adapter.forms))
    raise UsageError(
        f"{path}: not a program file: expected a name that ends in {', '.join(suffixes())}{_unloaded()}"
    )


def _imported() -> list[Adapter]:
    """A compiler that has not been imported cannot have made an object."""
    return [each for each in adapters() if all(sys.modules.get(package) for package in each.packages[:1])]


def loaded_compilers() -> list[Compiler]:
    return [adapter.compiler for adapter in _imported() if not adapter.failure()]


def form_of_object(value: object) -> str:
    failures = ""
    for adapter in _imported():
        first = next(iter(adapter.forms))
        if why := adapter.failure():
            failures += f"; {first} is unavailable: it {why}"
        elif (native := adapter.compiler.adopt_live(value)) is not None:
            return adapter.compiler.form_of(native) or first
    raise UsageError(
        f"expected a program, a compiler's module or a path, and got {type(value).__name__}{failures}{_unloaded()}"
    )
