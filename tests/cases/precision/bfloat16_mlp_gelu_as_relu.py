import torch
import torch.nn.functional as F

torch.manual_seed(0)


def inputs():
    return tuple(torch.randn(s).to(torch.bfloat16) for s in [(16, 128), (128, 256), (256, 64)])


def f(x, a, b):
    return F.gelu(x @ a / 16) @ b


def g(x, a, b):
    return F.relu(x @ a / 16) @ b


before = (f, inputs())
after = (g, inputs())
