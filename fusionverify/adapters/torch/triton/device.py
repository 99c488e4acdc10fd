"""A nominal H100, for code that is written for CUDA. Every tensor says that it lies there, and lies on the CPU."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from fusionverify.ir.errors import Unsupported

GPU = torch.device("cuda", 0)
PROPERTIES = SimpleNamespace(
    name="NVIDIA H100 80GB HBM3",
    major=9,
    minor=0,
    multi_processor_count=132,
    total_memory=80 * 2**30,
    warp_size=32,
    max_threads_per_multi_processor=2048,
    regs_per_multiprocessor=65536,
    shared_memory_per_block=49152,
    shared_memory_per_block_optin=232448,
    shared_memory_per_multiprocessor=233472,
    L2_cache_size=50 * 2**20,
)
_ANSWERS = {
    **dict.fromkeys(("synchronize", "set_device", "empty_cache")),
    **dict.fromkeys(("is_available", "is_bf16_supported"), True),
    "is_current_stream_capturing": False,
    "current_device": 0,
    "device_count": 1,
    "get_device_capability": (PROPERTIES.major, PROPERTIES.minor),
    "get_device_name": PROPERTIES.name,
    "get_device_properties": PROPERTIES,
    "current_stream": SimpleNamespace(cuda_stream=0, synchronize=lambda: None),
    **dict.fromkeys(("device", "device_of", "stream"), nullcontext()),
}
_OF_A_TENSOR = {torch.Tensor.device: GPU, torch.Tensor.is_cuda: True, torch.Tensor.is_cpu: False}


class _OnTheGpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, home: str) -> None:
        super().__init__()
        self._home = torch.device(home)

    def _at_home(self, value: Any, is_device: bool) -> Any:
        is_named = isinstance(value, torch.device | str) and str(value).partition(":")[0] == "cuda"
        return self._home if is_named or (is_device and type(value) is int) else value

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (asked := getattr(function, "__self__", None)) is not None and any(
            asked is x for x in _OF_A_TENSOR
        ):
            return _OF_A_TENSOR[asked]
        if function in (torch.Tensor.cuda, torch.Tensor.get_device):
            return args[0].to(self._home) if function is torch.Tensor.cuda else 0
        if function is torch.device:
            return function(*args, **(kwargs or {}))
        if torch.is_autocast_enabled("cuda"):
            raise Unsupported("autocast for CUDA")
        if function in (torch.autograd.grad, torch.autograd.backward):
            # A mode is off inside the call that it handles, and a backward is the user's code too.
            with self, mock.patch("torch.autograd.has_torch_function", lambda _: False):
                return function(*args, **(kwargs or {}))
        args = [self._at_home(each, False) for each in args]
        return function(
            *args, **{key: self._at_home(x, key == "device") for key, x in (kwargs or {}).items()}
        )


@contextmanager
def as_on_a_gpu(home: str = "cpu") -> Iterator[None]:
    """`home` is where the tensors really lie."""
    with ExitStack() as stack:
        for name, answer in _ANSWERS.items():
            stack.enter_context(mock.patch.object(torch.cuda, name, lambda *_, answer=answer, **__: answer))
        stack.enter_context(_OnTheGpu(home))
        yield
