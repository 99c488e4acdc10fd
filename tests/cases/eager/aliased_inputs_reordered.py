import torch

torch.manual_seed(0)


def inputs():
    x = torch.randn(3, 4)
    return x, x


def f(x, y):
    z = y * 2
    x.add_(1)
    return z


def g(x, y):
    x.add_(1)
    return y * 2


before = (f, inputs())
after = (g, inputs())
