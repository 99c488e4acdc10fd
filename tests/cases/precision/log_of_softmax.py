import torch

torch.manual_seed(0)


def inputs():
    return tuple((torch.randn(s) * 60).to(torch.float32) for s in [(2, 8)])


def f(x):
    return torch.log_softmax(x, -1)


def g(x):
    return torch.softmax(x, -1).log()


before = (f, inputs())
after = (g, inputs())
