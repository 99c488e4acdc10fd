"""What an analyzer says about a graph, as plain data that the checks can audit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import UsageError

Level: TypeAlias = Literal["guaranteed", "possible", "observed"]
RANK_BOUND = "structural_matrix_rank_upper_bound"
GUESSED = "if the model splits its heads as the names of its tensors suggest"

Bound: TypeAlias = "int | str | tuple[Any, ...]"
"""A number, the name of a value for its width, `("fused", name)`, or `("min" | "max" | "sum", *bounds)`."""


class Fact(NamedTuple):
    """A value of None means that it depends on the weights, or is not known."""

    value: Any
    level: Level
    source: str = ""

    def __bool__(self) -> bool:
        return bool(np.any(self.value))


class Deduction(NamedTuple):
    """The claim that these values, taken together as a function of the input, have at most this rank."""

    values: tuple[str, ...]
    bound: Bound


class Chain(NamedTuple):
    """Matrices that a model multiplies, as `x @ M1 @ M2 …`, so that the least width bounds the rank.

    `kind` is `layers`, `update` for a low-rank change to a weight, or the `query-key` form or `value-output`
    product of one attention head. `steps` are the values of a graph at which the matrices are applied.
    With `is_guess`, only names suggest that the model multiplies them, so nothing is guaranteed.
    """

    kind: str
    input: str
    output: str
    matrices: Sequence[Array]
    steps: tuple[str, ...] = ()
    is_guess: bool = False

    @property
    def widths(self) -> list[int]:
        return [len(self.matrices[0]), *(matrix.shape[1] for matrix in self.matrices)]


@dataclass(frozen=True, eq=False)
class Analysis(Mapping[str, Fact]):
    """The facts by name. The last step of `derivation` bounds the outputs.

    A model that is more than row-wise layers has facts only about its `chains`, named `<output>/<fact>`.
    """

    facts: Mapping[str, Fact]
    derivation: tuple[Deduction, ...] = ()
    notes: tuple[str, ...] = ()
    chains: tuple[Chain, ...] = ()

    def __getitem__(self, name: str) -> Fact:
        return self.facts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.facts)

    def __len__(self) -> int:
        return len(self.facts)

    def guaranteed(self, name: str) -> Any:
        """The value of a fact if it is guaranteed, else None."""
        fact = self.facts.get(name)
        return fact.value if fact is not None and fact.level == "guaranteed" else None


def as_analysis(result: object) -> Analysis:
    """From a mapping whose values are `Fact`s, (value, level) pairs, or dicts with those two keys."""
    if not isinstance(result, Mapping):
        raise UsageError(
            f"an analyzer must return a mapping of names to facts, and returned a {type(result).__name__}"
        )
    facts = {}
    for name, given in result.items():
        parts = (given.get("value"), given.get("level")) if isinstance(given, Mapping) else given
        level: Any = str(parts[1]).lower() if isinstance(parts, Sequence) and len(parts) in (2, 3) else None
        if level not in ("guaranteed", "possible", "observed"):
            raise UsageError(
                f"the fact {name!r} needs a value and a level (guaranteed, possible or observed), and is {given!r}"
            )
        facts[str(name)] = Fact(
            parts[0].item() if isinstance(parts[0], np.generic) else parts[0], level, *parts[2:]
        )
    steps = tuple(Deduction(tuple(values), bound) for values, bound in getattr(result, "derivation", ()))
    return Analysis(facts, steps, tuple(getattr(result, "notes", ())), tuple(getattr(result, "chains", ())))


class Check(NamedTuple):
    """`passed` is None where nothing could be decided. `lemmas` are what the method assumed."""

    name: str
    passed: bool | None
    detail: str
    lemmas: tuple[str, ...] = ()
    witness: dict[str, Array] | None = None
