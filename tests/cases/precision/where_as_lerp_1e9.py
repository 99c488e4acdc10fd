import torch

torch.manual_seed(0)


def inputs():
    return tuple((torch.rand(s) + 0.5).to(torch.float32) for s in [(2, 8), (2, 8)])


def f(x, m):
    return torch.where(m > 0, x, -1e9)


def g(x, m):
    return -1e9 + (m > 0) * (x + 1e9)


before = (f, inputs())
after = (g, inputs())
