import torch

torch.manual_seed(0)


def inputs():
    return tuple((torch.randn(s) + 12).to(torch.float16) for s in [(2, 8)])


def f(x):
    return torch.softmax(x, -1)


def g(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


before = (f, inputs())
after = (g, inputs())
