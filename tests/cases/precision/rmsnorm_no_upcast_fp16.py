import torch
from transformers.models.llama.modeling_llama import LlamaRMSNorm

torch.manual_seed(0)
ref = LlamaRMSNorm(64, eps=1e-6).half()
ref.weight.data = torch.randn(64).half()


def fused(x):
    return ref.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


inputs = (torch.randn(4, 64).half(),)
before, after = (ref, inputs), (fused, inputs)
witness = (inputs[0] * 300,)
