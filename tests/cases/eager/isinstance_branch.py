import torch

torch.manual_seed(0)


def inputs():
    return (torch.randn(3, 4), torch.randn(3, 4))


def f(x, bias):
    h = torch.relu(x)
    if isinstance(bias, torch.Tensor):
        h = h + bias
    return h


def g(x, bias):
    return torch.relu(x)


before = (f, inputs())
after = (g, inputs())
