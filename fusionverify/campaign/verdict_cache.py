"""What became of the programs that a lane has drawn already. A third of all draws give one of those again."""

import hashlib

import msgspec

from fusionverify.ir.reasons import Reason
from fusionverify.ir.steps import Case
from fusionverify.judge.verdict import Verdict

_MOST_REMEMBERED, _TRIED_AGAIN_EVERY = 200_000, 16


class VerdictCache:
    """Some repeats are tried all the same, since a rewrite may answer differently the second time."""

    def __init__(self) -> None:
        self._verdicts: dict[bytes, Verdict] = {}
        self._count = 0

    @staticmethod
    def _key(case: Case) -> bytes:
        return hashlib.blake2s(msgspec.msgpack.encode(case), digest_size=16).digest()

    def recall(self, case: object) -> Verdict | None:
        known = self._verdicts.get(self._key(case)) if isinstance(case, Case) else None
        self._count += known is not None
        return known if self._count % _TRIED_AGAIN_EVERY else None

    def remember(self, case: object, verdict: Verdict) -> None:
        """A failure is not remembered, since what it counts as depends on the causes that are known."""
        is_settled = verdict.passed or verdict.verdict == "declined"
        if isinstance(case, Case) and is_settled and len(self._verdicts) < _MOST_REMEMBERED:
            detail = verdict.detail if verdict.reason == Reason.REFUSED else ""
            self._verdicts[self._key(case)] = Verdict(verdict.verdict, verdict.reason, detail)
