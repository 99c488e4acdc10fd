"""What a compiler's module shows a caller, and what its own checker makes of it."""

from fusionverify.ir.loops import Data


class Interface(Data, frozen=True):
    """`exports` gives each exported function the nesting of its results, such as `(_, (_, _))`, if it has one.

    With `by_name`, a caller addresses inputs and outputs by their names. `attributes` are those of the module and
    its exports that have no known meaning, and a proof needs them unchanged. The rest is in the programs.
    """

    exports: dict[str, str]
    by_name: bool = False
    attributes: dict[str, str] = {}


class Objection(Data, frozen=True):
    """A complaint of the compiler's checker. It is not `fatal` if the compiler's runtime takes the program anyway."""

    detail: str
    fatal: bool = True
