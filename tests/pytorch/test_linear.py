"""Fusing and analysing an `nn.Module`."""

import torch
from torch import nn

import fusionverify as fv

BOUND = "structural_matrix_rank_upper_bound"


class Lora(nn.Module):
    def __init__(self):
        super().__init__()
        self.base, self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 1, False), nn.Linear(1, 4, False)
        self.drop = nn.Dropout(0.1)

    def forward(self, x):
        return self.base(x) + self.b(self.a(self.drop(x))) * 0.3


class Writes(Lora):
    def forward(self, x):
        h = self.a(x)
        x.mul_(2)
        return self.b(h)


def fused(module, layers, given=None):
    before, x = repr(module), torch.randn(3, 4)
    result = fv.fuse_linear(given or module)
    assert repr(module) == before
    assert sum(isinstance(each, nn.Linear) for each in result.modules()) == layers
    torch.testing.assert_close(result(x.clone()), module(x.clone()))
    return result


def test_a_sequential_stays_one():
    module = nn.Sequential(nn.Linear(4, 2), nn.Linear(2, 4), nn.ReLU(inplace=True), nn.Linear(4, 3))
    assert isinstance(fused(module, 2), nn.Sequential)
    fused(module, 2, (module, torch.ones(1, 4)))
    assert fv.analyze(module).guaranteed("narrowest_cut") == 2


def test_the_rank_bound_survives():
    module = nn.Sequential(nn.Linear(4, 2), nn.Linear(2, 4))
    for each in (module, (module, torch.ones(3, 4)), fused(module, 1)):
        assert fv.analyze(each).guaranteed(BOUND) == 2


def test_a_nested_branch_is_merged():
    fused(nn.Sequential(Lora(), nn.Tanh(), Lora()).eval(), 2)
    assert fv.analyze(fused(Lora().eval(), 1)).guaranteed(BOUND) == 4


def test_nothing_is_fused_across_a_write():
    fused(Writes(), 3)
