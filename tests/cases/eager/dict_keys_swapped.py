import torch

torch.manual_seed(0)


def inputs():
    return (torch.randn(3, 4), torch.randn(3, 4))


def f(x, y):
    return {"mean": x + y, "scale": x * y}


def g(x, y):
    return {"scale": x + y, "mean": x * y}


before = (f, inputs())
after = (g, inputs())
