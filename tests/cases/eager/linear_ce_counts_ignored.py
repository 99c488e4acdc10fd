import torch
import torch.nn.functional as F


def ref(h, w, labels):
    return F.cross_entropy(F.linear(h, w), labels, ignore_index=-100)


def fused(h, w, labels):
    total = 0
    for a, y in zip(h.chunk(2), labels.chunk(2), strict=False):
        total = total + F.cross_entropy(F.linear(a, w), y, ignore_index=-100, reduction="sum")
    return total / labels.numel()


torch.manual_seed(0)
inputs = torch.randn(6, 8), torch.randn(16, 8), torch.tensor([3, -100, 7, 1, -100, 15])
before, after = (ref, inputs), (fused, inputs)
