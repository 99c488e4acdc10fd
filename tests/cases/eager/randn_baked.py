import torch

torch.manual_seed(0)


def inputs():
    return (torch.randn(3, 4), torch.randn(3, 4))


def f(x, y):
    return x + y * torch.randn(3, 4)


def g(x, y):
    return x + y * torch.randn(3, 4)


before = (f, inputs())
after = (g, inputs())
