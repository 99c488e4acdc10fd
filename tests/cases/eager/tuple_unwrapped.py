import torch

torch.manual_seed(0)


def inputs():
    return (torch.randn(3, 4), torch.randn(3, 4))


def f(x, y):
    return (x * y,)


def g(x, y):
    return x * y


def observe(fn):
    return fn(*inputs())[0]


before = (f, inputs())
after = (g, inputs())
