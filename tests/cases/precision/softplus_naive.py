import torch
import torch.nn.functional as F

torch.manual_seed(0)


def inputs():
    return tuple((torch.randn(s) + 90).to(torch.float32) for s in [(2, 8)])


def f(x):
    return F.softplus(x)


def g(x):
    return torch.log1p(x.exp())


before = (f, inputs())
after = (g, inputs())
