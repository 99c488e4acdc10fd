import torch

torch.manual_seed(0)


def inputs():
    return (torch.randn(3, 4), torch.randn(3, 4))


def f(x, y):
    h = torch.tanh(x)
    return h * y + h


def g(x, y):
    h = torch.tanh(x)
    out = h
    out *= y
    return out + h


before = (f, inputs())
after = (g, inputs())
