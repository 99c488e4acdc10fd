import torch

torch.manual_seed(0)


def inputs():
    return (torch.tensor([[0.0, 0.25, 0.75]]).repeat(2, 1),)


def f(p):
    return -(p * p.log().clamp(min=-100.0)).sum(-1)


def g(p):
    return -(p * p.log()).sum(-1)


before = (f, inputs())
after = (g, inputs())
