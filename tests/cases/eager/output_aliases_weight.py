import torch
from torch import nn

torch.manual_seed(0)


def inputs():
    return (torch.randn(3, 4),)


class M(nn.Module):
    def __init__(self, copies):
        super().__init__()
        self.copies = copies
        self.state = nn.Parameter(torch.ones(4), requires_grad=False)

    def forward(self, x):
        return x * self.state, (self.state.clone() if self.copies else self.state)


f, g = M(True), M(False)


def observe(m):
    x = inputs()
    m(*x)[1].zero_()
    return m(*x)[0]


before = (f, inputs())
after = (g, inputs())
