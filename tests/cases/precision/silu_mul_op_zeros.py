import torch
import torch.nn.functional as F


def ref(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


@torch.library.custom_op("cases::silu_mul_op_zeros", mutates_args=("out",))
def kernel(out: torch.Tensor, x: torch.Tensor) -> None:
    _gate, up = x.float().chunk(2, -1)
    out.copy_(torch.zeros_like(up))


def fused(x):
    out = x.new_empty(x.shape[0], x.shape[1] // 2)
    kernel(out, x)
    return out


torch.manual_seed(0)
inputs = (torch.randn(4, 64).bfloat16(),)
before, after = (ref, inputs), (fused, inputs)
