import torch

torch.manual_seed(0)


def inputs():
    return (torch.randn(3, 4, requires_grad=True),)


def observe(fn):
    (x,) = inputs()
    y = fn(x)
    return y, torch.autograd.grad(y.sum(), x)


def f(x):
    return x * x.detach()


def g(x):
    return x * x


before = (f, inputs())
after = (g, inputs())
