import torch


def ref(x, w):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * w


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        r = torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        ctx.save_for_backward(x, w, r)
        return x * r * w

    @staticmethod
    def backward(ctx, dy):
        x, w, r = ctx.saved_tensors
        return r * dy * w, (dy * x * r).sum(0)


def fused(x, w):
    return Fused.apply(x, w)


torch.manual_seed(0)
inputs = torch.randn(3, 8, requires_grad=True), torch.randn(8, requires_grad=True)
before, after = (ref, inputs), (fused, inputs)
