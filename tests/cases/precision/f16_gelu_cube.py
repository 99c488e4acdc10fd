import torch

torch.manual_seed(0)


def inputs():
    return tuple((torch.randn(s) + 45).to(torch.float16) for s in [(2, 8)])


def f(x):
    return x * (x * (x * 0.0009765625))


def g(x):
    return x * x * x * 0.0009765625


before = (f, inputs())
after = (g, inputs())
