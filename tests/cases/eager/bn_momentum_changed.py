import torch
from torch import nn

torch.manual_seed(0)


def inputs():
    return (torch.randn(5, 4),)


f, g = nn.Sequential(nn.BatchNorm1d(4, momentum=0.1)), nn.Sequential(nn.BatchNorm1d(4, momentum=0.9))


def observe(m):
    return m(*inputs()), m[0].running_mean


before = (f, inputs())
after = (g, inputs())
