import torch

torch.manual_seed(0)


def inputs():
    return tuple((torch.randn(s) * 0.01 + 100).to(torch.float32) for s in [(4, 8), (4, 8)])


def f(x, y):
    return ((x - y) ** 2).sum(-1)


def g(x, y):
    return (x * x).sum(-1) - 2 * (x * y).sum(-1) + (y * y).sum(-1)


before = (f, inputs())
after = (g, inputs())
