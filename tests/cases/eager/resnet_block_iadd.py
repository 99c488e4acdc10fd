import torch
from torch import nn

torch.manual_seed(0)


def inputs():
    return (torch.randn(2, 4),)


class Block(nn.Module):
    def __init__(self, in_place):
        super().__init__()
        self.in_place = in_place
        self.drop = nn.Dropout(0.1)

    def forward(self, x):
        h = torch.tanh(x)
        out = self.drop(h)
        if self.in_place:
            out += x
        else:
            out = out + x
        return out * h


f, g = Block(False).eval(), Block(True).eval()

before = (f, inputs())
after = (g, inputs())
