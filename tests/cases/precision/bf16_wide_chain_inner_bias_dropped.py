import torch
from torch import nn

torch.manual_seed(0)

dt = torch.bfloat16


def inputs():
    return (torch.randn(16, 64).to(dt),)


f = nn.Sequential(nn.Linear(64, 256), nn.Linear(256, 64)).to(dt).eval()
g = nn.Sequential(nn.Linear(64, 64)).to(dt).eval()
w1, b1, w2, b2 = (p.detach().double() for p in f.parameters())
w, b = w2 @ w1, w2 @ b1 + b2
b = b2
g[0].weight.data, g[0].bias.data = w.to(dt), b.to(dt)

before = (f, inputs())
after = (g, inputs())
