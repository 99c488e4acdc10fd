"""What a child has got so far, kept where its parent can read it even after killing it."""

import mmap
import pickle
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

_SIZE = 2**22


class ProgressBoard:
    def __init__(self) -> None:
        self._memory, self._posted = mmap.mmap(-1, _SIZE), dict[str, Any]()

    def __enter__(self) -> None:
        self._token = _current.set(self)

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._token)

    def post(self, news: dict[str, Any]) -> None:
        self._posted |= news
        if len(data := pickle.dumps(self._posted)) <= _SIZE:
            self._memory[: len(data)] = data

    def read(self) -> dict[str, Any]:
        with suppress(Exception):  # Nothing is there yet, or the child is writing.
            return dict(pickle.loads(self._memory))
        return {}


_current = ContextVar[ProgressBoard | None]("board", default=None)


def post(**news: Any) -> None:
    if (board := _current.get()) is not None:
        board.post(news)
