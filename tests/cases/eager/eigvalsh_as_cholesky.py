import torch

torch.manual_seed(0)


def inputs():
    return (torch.eye(4) * 2,)


def f(a):
    return torch.linalg.eigvalsh(a @ a.mT).log().sum()


def g(a):
    return 2 * torch.linalg.cholesky(a @ a.mT).diagonal().log().sum()


before = (f, inputs())
after = (g, inputs())
