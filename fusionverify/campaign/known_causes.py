"""The causes of failure that a target is known to have, and how each fails."""

from collections.abc import Iterable, Mapping

from fusionverify.campaign.batch import Cause, FailureMode, cause_within
from fusionverify.strategies.space import Recipe


class KnownCauses:
    def __init__(self, causes: Iterable[Cause], modes: Mapping[Cause, FailureMode]) -> None:
        self._causes, self._modes = list(causes), dict(modes)

    def __contains__(self, cause: Cause) -> bool:
        return cause in self._causes

    def add(self, cause: Cause, mode: FailureMode | None = None) -> None:
        self._causes.append(cause)
        if mode is not None:
            self._modes[cause] = mode

    def first_in(self, recipe: Recipe) -> Cause | None:
        """A cause whose traits the recipe all has. The empty cause is that of a failing base."""
        return cause_within(recipe, self._causes)

    def modes_of(self, recipe: Recipe) -> list[FailureMode | None]:
        """How this recipe is expected to fail. None stands for a cause of which that is not known."""
        return [self._modes.get(cause) for cause in self._related(recipe, self._causes)]

    def guilty_passes(self, recipe: Recipe) -> tuple[str, ...]:
        """The passes that are known to be wrong on what this recipe holds."""
        related = self._related(recipe, self._modes)
        return tuple(sorted({name for cause in related for name in self._modes[cause].passes}))

    def edits_failing_in(self, passes: tuple[str, ...]) -> list[str]:
        """Those that fail on their own."""
        return [cause[0] for cause, mode in self._modes.items() if len(cause) == 1 and mode.passes == passes]

    def _related(self, recipe: Recipe, causes: Iterable[Cause]) -> list[Cause]:
        """Those of the causes that include one which the recipe holds."""
        held = [set(cause) for cause in self._causes if cause_within(recipe, [cause]) is not None]
        return [cause for cause in causes if any(each <= set(cause) for each in held)]
