import torch

torch.manual_seed(0)


def inputs():
    return tuple((torch.randn(s) * 3).to(torch.float32) for s in [(2, 8)])


def f(x):
    return (x + 12582912.0) - 12582912.0


def g(x):
    return x * 1.0


before = (f, inputs())
after = (g, inputs())
