import torch
import torch.nn.functional as F

torch.manual_seed(0)


def inputs():
    return tuple((torch.randn(s) + 3000).to(torch.float32) for s in [(8, 64)])


def f(x):
    return F.layer_norm(x, (64,))


def g(x):
    return (x - x.mean(-1, keepdim=True)) * torch.rsqrt(
        (x * x).mean(-1, keepdim=True) - x.mean(-1, keepdim=True) ** 2 + 1e-5
    )


before = (f, inputs())
after = (g, inputs())
