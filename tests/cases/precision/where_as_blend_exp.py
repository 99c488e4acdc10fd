import torch

torch.manual_seed(0)


def inputs():
    return tuple((torch.randn(s) + 90).to(torch.float32) for s in [(2, 8)])


def f(x):
    return torch.where(x > 0, x, x.exp() - 1)


def g(x):
    return (x > 0) * x + (x <= 0) * (x.exp() - 1)


before = (f, inputs())
after = (g, inputs())
