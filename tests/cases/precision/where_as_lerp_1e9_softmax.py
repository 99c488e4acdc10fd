import torch

torch.manual_seed(0)


def inputs():
    return tuple((torch.rand(s) * 3 + 0.5).to(torch.float32) for s in [(16, 64), (16, 64)])


def f(x, m):
    return torch.softmax(torch.where(m > 0, x, -1e9), -1)


def g(x, m):
    return torch.softmax(-1e9 + (m > 0) * (x + 1e9), -1)


before = (f, inputs())
after = (g, inputs())
