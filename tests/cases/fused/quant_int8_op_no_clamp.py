import torch


def norm(x, w):
    f = x.float()
    return (f * torch.rsqrt(f.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * w


def ref(x, w, scale):
    return (norm(x, w).float() / scale).round().clamp(-128, 127).to(torch.int8)


@torch.library.custom_op("cases::quant_int8_op_no_clamp", mutates_args=("out",))
def kernel(out: torch.Tensor, x: torch.Tensor, w: torch.Tensor, scale: torch.Tensor) -> None:
    out.copy_((norm(x, w).float() / scale).round().to(torch.int32).to(torch.int8))


def fused(x, w, scale):
    out = torch.empty(x.shape, dtype=torch.int8)
    kernel(out, x, w, scale)
    return out


torch.manual_seed(0)
inputs = torch.randn(4, 32).bfloat16(), torch.randn(32).bfloat16(), torch.tensor([0.05])
before, after = (ref, inputs), (fused, inputs)
witness = (*inputs[:2], torch.tensor([0.002]))
