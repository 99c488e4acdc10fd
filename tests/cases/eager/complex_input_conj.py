import torch

torch.manual_seed(0)


def inputs():
    return (torch.randn(3, 4, dtype=torch.cfloat),)


def f(x):
    return (x * x.conj()).real


def g(x):
    return (x * x).real


def observe(fn):
    return fn(*inputs())


before = (f, inputs())
after = (g, inputs())
