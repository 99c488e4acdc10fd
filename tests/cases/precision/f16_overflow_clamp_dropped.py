import torch

torch.manual_seed(0)


def inputs():
    return tuple((torch.randn(s) + 40000).to(torch.float16) for s in [(2, 8), (2, 8)])


def f(x, y):
    return (x + y).clamp(-65504, 65504)


def g(x, y):
    return x + y


before = (f, inputs())
after = (g, inputs())
