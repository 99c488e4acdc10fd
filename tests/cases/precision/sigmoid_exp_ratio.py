import torch

torch.manual_seed(0)


def inputs():
    return tuple((torch.randn(s) + 90).to(torch.float32) for s in [(2, 8)])


def f(x):
    return torch.sigmoid(x)


def g(x):
    return x.exp() / (1 + x.exp())


before = (f, inputs())
after = (g, inputs())
