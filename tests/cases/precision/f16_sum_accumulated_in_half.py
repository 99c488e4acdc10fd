import torch

torch.manual_seed(0)


def inputs():
    return tuple(
        (torch.cat([torch.full((2, 1), 2048.0), torch.ones(2, 199)], 1)).to(torch.float16) for s in [(2, 200)]
    )


def f(x):
    return x.sum(-1)


def g(x):
    total = x[:, 0]
    for k in range(1, 200):
        total = total + x[:, k]
    return total


before = (f, inputs())
after = (g, inputs())
