import torch

torch.manual_seed(0)


def inputs():
    return tuple((torch.randn(s) + 46).to(torch.float32) for s in [(2, 8)])


def f(x):
    return torch.tanh(x)


def g(x):
    return ((2 * x).exp() - 1) / ((2 * x).exp() + 1)


before = (f, inputs())
after = (g, inputs())
