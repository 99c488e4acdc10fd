import torch

torch.manual_seed(0)


def inputs():
    q, k = torch.zeros(16, 32, dtype=torch.int8), torch.zeros(32, 16, dtype=torch.int8)
    q[:, 0], k[0], q[:, 1], k[1] = 32, 64, 1, 1
    return q, k


def f(q, k):
    return q.float() @ k.float() > 2048


def g(q, k):
    return q.half() @ k.half() > 2048


before = (f, inputs())
after = (g, inputs())
