"""One call of an operator, with its arguments by name."""

from collections.abc import Sequence
from typing import Any

import torch

from fusionverify.adapters.torch import private


def tensors_in(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple):
        return [
            x for each in (value.values() if isinstance(value, dict) else value) for x in tensors_in(each)
        ]
    return [value] if isinstance(value, torch.Tensor) else []


class Dispatch:
    def __init__(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.op, self.args, self.kwargs, self.schema = op, args, kwargs, private.schema(op)
        self.name = op.overloadpacket.__name__ if op.namespace == "aten" else str(op.overloadpacket)
        self.given = {each.name: each.default_value for each in self.schema.arguments}
        self.given |= dict(zip(self.given, args, strict=False)) | kwargs
        self.tensors = tensors_in(self.given)
        self.written = [
            each.name for each in self.schema.arguments if each.alias_info and each.alias_info.is_write
        ]

    def __call__(self) -> Any:
        return self.op(*self.args, **self.kwargs)

    @property
    def is_random(self) -> bool:
        is_idle = self.given.get("dropout_p") == 0 or self.given.get("train") is False
        return torch.Tag.nondeterministic_seeded in self.op.tags and not is_idle
