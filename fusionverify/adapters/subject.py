"""Programs as plain data that can cross between processes."""

from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from fusionverify.adapters.protocol import Native, Serializer, Translator
from fusionverify.adapters.registry import serializer, translator
from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.interface import Interface, Objection
from fusionverify.ir.programs import Program
from fusionverify.ir.reasons import Reason


class LiftFailure(NamedTuple):
    """Why a native program could not be lifted."""

    verdict: Literal["invalid", "unknown"]
    reason: Reason
    detail: str


class Subject(Struct, frozen=True):
    """One side of a pair. `frozen` is what runs natively, and `text` what is shown.

    `program` is the function `entry`, and `others` are the further ones that the interface exports.
    `example` holds the inputs that the user gave with it.
    """

    form: str
    program: Program | LiftFailure
    frozen: bytes = b""
    text: str = ""
    entry: str = "main"
    others: dict[str, Program | LiftFailure] = {}
    interface: Interface | None = None
    objection: Objection | None = None
    example: dict[str, Array] = {}

    def at(self, entry: str) -> "Subject":
        return self if entry == self.entry else replace(self, entry=entry, program=self.others[entry])


def _lifted(tool: Translator, native: Native, entry: str) -> Program | LiftFailure:
    try:
        return tool.lift(native, entry)
    except Malformed as defect:
        return LiftFailure("invalid", defect.reason, defect.detail)
    except Unsupported as gap:
        return LiftFailure("unknown", Reason.NOT_MODELLED, f"{gap} is not modelled")
    except RecursionError:
        return LiftFailure("unknown", Reason.LIMIT, "the program is past the limit on nesting depth")


def capture(form: str, native: Native, whole: bool = True) -> Subject:
    """Lift a native program. Printing and freezing cost more than judging, so they need `whole`."""
    tool = translator(form)
    interface = tool.interface(native)
    entry, *others = interface.exports or ["main"]
    subject = Subject(
        form,
        _lifted(tool, native, entry),
        entry=entry,
        others={name: _lifted(tool, native, name) for name in others},
        interface=interface,
        example=tool.example_inputs(native),
    )
    return completed(subject, native) if whole else subject


def completed(subject: Subject, native: Native) -> Subject:
    tool = serializer(subject.form)
    return replace(
        subject,
        frozen=tool.freeze(native),
        text=tool.show(native),
        objection=translator(subject.form).objection(native),
    )


def file_of(subject: Subject) -> bytes:
    """What is stored. Writing it can cost more than judging."""
    tool = serializer(subject.form)
    return subject.frozen if type(tool).freeze is Serializer.freeze else tool.write(tool.thaw(subject.frozen))
