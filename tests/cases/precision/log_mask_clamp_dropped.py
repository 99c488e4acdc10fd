import torch

torch.manual_seed(0)


def inputs():
    return (torch.tensor([[0.0, 0.25, 0.75]]).repeat(1024, 1),)


def f(p):
    return p.log().clamp(min=torch.finfo(p.dtype).min)


def g(p):
    return p.log()


before = (f, inputs())
after = (g, inputs())
