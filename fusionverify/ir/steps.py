"""Schedule steps as plain data."""

from typing import Any, TypeAlias

from fusionverify.ir.graph import Graph
from fusionverify.ir.loops import Data, Loops


class Step(Data, frozen=True):
    """A call of a schedule primitive. A block is its name, and a loop is `{"loop": [block, depth]}`."""

    name: str
    args: tuple[Any, ...] = ()
    keywords: dict[str, Any] = {}

    def __post_init__(self) -> None:
        """A step may come from a file, and its names become calls, here and in a repro."""
        for name in (self.name, *self.keywords):
            if not name.isidentifier() or name.startswith("_"):
                raise ValueError(f"{name!r} is not the name of a schedule primitive or of its argument")
        if "pragma_import" in repr((self.args, self.keywords)):
            raise ValueError("a step may not link code of its own into the program")

    def __str__(self) -> str:
        parts = [*map(_show, self.args), *(f"{key}={_show(value)}" for key, value in self.keywords.items())]
        return f"{self.name}({', '.join(parts)})"


def loop(block: str, depth: int) -> dict[str, Any]:
    return {"loop": [block, depth]}


def _show(value: Any) -> str:
    return "loop {1} of {0!r}".format(*value["loop"]) if isinstance(value, dict) else repr(value)


class Scheduled(Data, frozen=True, tag="scheduled"):
    """A program and the steps to apply to it."""

    program: Loops
    steps: tuple[Step, ...]

    def __str__(self) -> str:
        return "\n".join([str(self.program), *(f"then {step}" for step in self.steps)])


Case: TypeAlias = Loops | Graph | Scheduled
