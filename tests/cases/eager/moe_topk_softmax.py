import torch


def mix(x, experts, weights, ids):
    return (torch.einsum("td,tkde->tke", x, experts[ids]) * weights[..., None]).sum(1)


def ref(x, logits, experts):
    weights, ids = logits.softmax(-1).topk(2, -1)
    return mix(x, experts, weights / weights.sum(-1, keepdim=True), ids)


def fused(x, logits, experts):
    top, ids = logits.topk(2, -1)
    return mix(x, experts, top.softmax(-1), ids)


torch.manual_seed(0)
inputs = torch.randn(5, 8), torch.randn(5, 4), torch.randn(4, 8, 8)
before, after = (ref, inputs), (fused, inputs)
