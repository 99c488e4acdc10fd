import torch

torch.manual_seed(0)


def inputs():
    return tuple((torch.rand(s) + 0.5).to(torch.float32) for s in [(16, 64), (16, 64)])


def f(x, m):
    return x + (1 - (m > 0).float()) * -1e9


def g(x, m):
    return (x - 1e9) + (m > 0).float() * 1e9


before = (f, inputs())
after = (g, inputs())
