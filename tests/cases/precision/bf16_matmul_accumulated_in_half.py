import torch

torch.manual_seed(0)


def inputs():
    return tuple(
        (1 + (torch.arange(96) == 0).reshape([n if n == 96 else 1 for n in s]).expand(s) * 15.0).to(
            torch.bfloat16
        )
        for s in [(4, 96), (96, 4)]
    )


def f(a, b):
    return a @ b


def g(a, b):
    total = a[:, :1] * b[:1]
    for k in range(1, 96):
        total = total + a[:, k : k + 1] * b[k : k + 1]
    return total


before = (f, inputs())
after = (g, inputs())
