import torch

torch.manual_seed(0)


def inputs():
    return (torch.randn(3, 4), 1.0)


def f(x, temperature):
    return torch.softmax(x / temperature, -1)


def g(x, temperature):
    return torch.softmax(x, -1)


def observe(fn):
    return fn(inputs()[0], 0.5)


before = (f, inputs())
after = (g, inputs())
