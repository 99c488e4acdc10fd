"""From a path or an object to a subject."""

import os
import re
import sys
from pathlib import Path

from fusionverify.adapters.checkpoints import holds_weights, open_checkpoint
from fusionverify.adapters.loading import load_object
from fusionverify.adapters.protocol import Native
from fusionverify.adapters.registry import (
    adapter_of,
    adapters,
    form_of_file,
    form_of_object,
    serializer,
    suffixes,
    translator,
)
from fusionverify.adapters.subject import LiftFailure, Subject, capture, completed
from fusionverify.ir.errors import UsageError
from fusionverify.ir.limits import check_limits, too_deep
from fusionverify.ir.reasons import Reason
from fusionverify.ir.storage import read_text

_TVM_SCRIPT = re.compile(r"\btvm\b|\.prim_func|\.ir_module|@R\.function")


def split_entry(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """`file.py:name` names one object of a file."""
    path, _, entry = os.fspath(source).rpartition(":")
    if Path(path).suffix in suffixes() and not Path(source).exists():
        return Path(path), entry
    return Path(source), None


def pair_in(folder: Path) -> tuple[Path, Path]:
    found = []
    for side in ("before", "after"):
        files = sorted(
            p for p in folder.iterdir() if p.stem.lower() == side and p.suffix.lower() in suffixes()
        )
        if len({form_of_file(file) for file in files}) == 1:  # A model may have a copy as text beside it.
            main = adapter_of(form_of_file(files[0])).suffix
            files = [file for file in files if file.suffix.lower() == main] or files
        if len(files) != 1:
            listed = f"several: {', '.join(p.name for p in files)}" if files else "none"
            raise UsageError(
                f"{folder}: expected one {side}.* file ({', '.join(suffixes())}), and found {listed}"
            )
        found += files
    return found[0], found[1]


def names_an_object(source: object) -> bool:
    """As `file.py:name` does. TVMScript may lack its imports, so its adapter reads such a file."""
    if not isinstance(source, str | os.PathLike):
        return False
    path, entry = split_entry(source)
    return bool(entry) and path.suffix == ".py" and path.is_file() and not _TVM_SCRIPT.search(read_text(path))


def _resolved(source: object) -> object:
    return load_object(str(source)) if names_an_object(source) else source


def likely_forms(source: object) -> list[str]:
    """Its form, if that shows without running a file of the user's. Otherwise those of the compilers in use."""
    if not names_an_object(source):
        return [form_of(source)]
    in_use = (each for each in adapters() if sys.modules.keys() & set(each.packages) and not each.failure())
    return [next(iter(each.forms)) for each in in_use]


def form_of(source: object) -> str:
    source = _resolved(source)
    if not isinstance(source, str | os.PathLike):
        return form_of_object(source)
    path = split_entry(source)[0]
    if not path.is_file():
        raise UsageError(f"{path}: {'is a folder, not a file' if path.is_dir() else 'no such file'}")
    return form_of_file(path)


def read(source: object, is_live: bool = False) -> tuple[str, Native]:
    """A path, a compiler's object or one of our programs, with its form. With `is_live`, it is only to be checked."""
    source = _resolved(source)
    form = form_of(source)
    tool = translator(form)
    if isinstance(source, str | os.PathLike):
        native = serializer(form).read(*split_entry(source))
    else:
        native = tool.adopt_live(source) if is_live else tool.adopt(source)
    return tool.form_of(native) or form, native


def files_of(source: str) -> list[Path]:
    """All that reading a program or a checkpoint opens. A folder stands for the files in it."""
    path = split_entry(source)[0]
    if not holds_weights(path):
        return [path, *serializer(form_of(source)).files(path)]
    checkpoint = open_checkpoint(path)
    beside = checkpoint.path.with_name("config.json")
    return list(dict.fromkeys([path, checkpoint.path, beside, *checkpoint.files.values()]))


def load(source: object, whole: bool = True) -> Subject:
    return subject_of(*read(source), source, whole)


def subject_of(form: str, native: Native, source: object, whole: bool = True) -> Subject:
    lifted = capture(form, native, whole=False)
    if not isinstance(lifted.program, LiftFailure):
        check_limits(lifted.program, name_of(source, "the program"))
    elif lifted.program.reason == Reason.LIMIT:
        raise too_deep(name_of(source, "the program"))
    return completed(lifted, native) if whole else lifted


def name_of(source: object, otherwise: str = "before") -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else otherwise
