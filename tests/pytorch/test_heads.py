"""The heads of PyTorch's attention, fused or spelt out."""

import numpy as np
import torch
from torch import nn

import fusionverify as fv


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.o = (
            nn.Linear(*sizes) for sizes in ((10, 16), (10, 8), (10, 8), (16, 10))
        )

    def forward(self, x):
        q, k, v = (layer(x).view(1, 3, -1, 4).transpose(1, 2) for layer in (self.q, self.k, self.v))
        angles = torch.outer(torch.arange(3.0), torch.tensor([1, 0.5, 1, 0.5]))
        q, k = (y * angles.cos() + torch.cat([-y[..., 2:], y[..., :2]], -1) * angles.sin() for y in (q, k))
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return self.o(mixed.transpose(1, 2).reshape(1, 3, 16))


def test_grouped_heads_with_a_rotary_embedding():
    chains = fv.analyze((model := Rotary(), (torch.ones(1, 3, 10),))).chains
    assert [(c.kind, c.widths) for c in chains] == [
        (kind, [10, 4, 10]) for kind in ("query-key", "value-output") for _ in range(4)
    ]
    last = (model.v.weight[4:].T @ model.o.weight[:, 12:].T).detach()
    assert np.allclose(chains[-1].matrices[0] @ chains[-1].matrices[1], last, atol=1e-6)


def test_an_encoder_layer():
    model = nn.TransformerEncoderLayer(12, 3, 20, batch_first=True).eval()
    assert [c.widths for c in fv.analyze((model, (torch.ones(2, 5, 12),))).chains] == [[12, 4, 12]] * 6
