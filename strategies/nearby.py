"""The programs near some examples."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hypothesis import strategies as st

from fusionverify.adapters.registry import suffixes, translator
from fusionverify.adapters.sources import name_of, read, split_entry
from fusionverify.ir.errors import Malformed, Unsupported, UsageError
from fusionverify.ir.steps import Case
from fusionverify.ir.walk import fresh
from fusionverify.strategies.edits import Neighbourhood
from fusionverify.strategies.space import Space

_ATTRIBUTE, _MOST_EDITS = "fusionverify_examples", 3


class Example(NamedTuple):
    name: str
    form: str
    program: Case


def around(program: Case, form: str, name: str = "") -> Neighbourhood:
    return Neighbourhood(Space(lambda traits: program, (), ()), form, name)


def _files(source: object) -> Iterator[object]:
    """Of a folder that holds a pair or a finding, only *before* is an example."""
    if not isinstance(source, str | os.PathLike) or not Path(source).is_dir():
        yield source
        return
    files = [
        p for p in sorted(Path(source).iterdir()) if p.suffix.lower() in suffixes() and p.name[0] not in "._"
    ]
    if not files:
        raise UsageError(f"{os.fspath(source)}: the folder holds no program ({', '.join(suffixes())})")
    yield from [p for p in files if p.stem == "before"] or files


def example_of(source: object, name: str = "example") -> Example:
    if isinstance(source, Example):
        return source
    form, native = read(source)
    try:
        program = translator(form).example(native)
        if program.opaque:
            raise Unsupported(program.opaque)
    except (Unsupported, Malformed) as why:
        raise UsageError(
            f"{name_of(source, 'the example')} cannot be edited, since we cannot read {why}"
        ) from None
    if isinstance(source, str | os.PathLike):
        path, entry = split_entry(source)
        name = entry or (path.absolute().parent.name if path.stem == "before" else path.stem)
    return Example(re.sub(r"[^\w-]", "_", name), form, program)


def near(*examples: object) -> st.SearchStrategy[Any]:
    """Valid programs that lie a few generic edits from these examples, as the compiler's own objects.

    An example is a compiler's object, one of our programs, a file, or a folder of files.
    """
    loaded: dict[str, Example] = {}
    for example in (example_of(each) for source in examples for each in _files(source)):
        name = fresh(example.name, loaded)
        loaded[name] = example._replace(name=name)
    if len(forms := sorted({each.form for each in loaded.values()})) != 1:
        raise UsageError(
            f"the examples have the forms {' and '.join(forms)}" if forms else "near() needs an example"
        )
    found = [around(each.program, each.form) for each in loaded.values()]

    @st.composite
    def programs(draw: st.DrawFn) -> Any:
        """An edit that leaves no valid program is left out."""
        one, recipe = draw(st.sampled_from(found)), dict[str, Any]()
        program = one.base.build(())
        for trait in draw(st.lists(st.sampled_from(one.edits), max_size=_MOST_EDITS)):
            wanted = recipe | {trait.name: draw(st.sampled_from(trait.variants))}
            if (edited := one.space.build(tuple(wanted.items()))) is not None:
                program, recipe = edited, wanted
        return translator(one.form).emit(program)

    strategy = programs()
    setattr(strategy, _ATTRIBUTE, tuple(loaded.values()))
    return strategy


def examples_of(strategy: object) -> Sequence[Example]:
    """Empty for a strategy that `near` did not make, or that was mapped or filtered since."""
    found: Sequence[Example] = getattr(strategy, "__dict__", {}).get(_ATTRIBUTE, ())
    return found
