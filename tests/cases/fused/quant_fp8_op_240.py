import torch


def norm(x, w):
    f = x.float()
    return (f * torch.rsqrt(f.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * w


def ref(x, w, scale):
    return (norm(x, w).float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn)


@torch.library.custom_op("cases::quant_fp8_op_240", mutates_args=("out",))
def kernel(out: torch.Tensor, x: torch.Tensor, w: torch.Tensor, scale: torch.Tensor) -> None:
    out.copy_((norm(x, w).float() / scale).clamp(-240, 240).to(torch.float8_e4m3fn))


def fused(x, w, scale):
    out = torch.empty(x.shape, dtype=torch.float8_e4m3fn)
    kernel(out, x, w, scale)
    return out


torch.manual_seed(0)
inputs = torch.randn(4, 32).bfloat16(), torch.randn(32).bfloat16(), torch.tensor([0.05])
before, after = (ref, inputs), (fused, inputs)
witness = (*inputs[:2], torch.tensor([0.002]))
