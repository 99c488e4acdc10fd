"""Schedule steps as plain data."""

from typing import Any, TypeAlias

from fusionverify.ir.graph import Graph
from fusionverify.ir.loops import Data, Loops


class Step(Data, frozen=True):
    """A call of a schedule primitive. A block is its name, and a loop is `{"loop": [block, depth]}`."""

    name: str
    args: tuple[Any, ...] = ()
    keywords: dict[str, Any] = {}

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
