import torch

torch.manual_seed(0)


def inputs():
    return (torch.randn(3, 4), torch.randn(3, 4))


def f(x, y):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        z = x @ y.t()
    return z.float()


def g(x, y):
    return (x.bfloat16() @ y.bfloat16().t()).float()


before = (f, inputs())
after = (g, inputs())
