import torch

torch.manual_seed(0)


def inputs():
    return tuple((torch.rand(s) * 5e-5 + 1e-4).to(torch.float16) for s in [(2, 8), (2, 8)])


def f(x, y):
    return x / y / y


def g(x, y):
    return x / (y * y)


before = (f, inputs())
after = (g, inputs())
