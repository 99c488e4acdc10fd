"""State dicts as `torch.save` writes them."""

import argparse
import collections
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import fusionverify as fv
from fusionverify.ir.errors import UsageError


class Settings(dict):
    """As Lightning's AttributeDict."""


class Touch:
    def __reduce__(self):
        return open, ("touched", "w")


def training_checkpoint(model, path):
    settings = Settings(args=argparse.Namespace(rate=0.1), root=Path("data"), best=np.float64(0.5))
    callbacks = {Settings: collections.defaultdict(list, seen=[np.arange(3)]), "on_load": Touch()}
    optimizer = {"state": {0: {"exp_avg": torch.ones(2, 4)}}}
    parts = {"hyper_parameters": settings, "callbacks": callbacks, "optimizer_states": [optimizer]}
    torch.save({"epoch": 3, "state_dict": model.state_dict(), **parts}, path)


SAVERS = {
    "lightning.ckpt": training_checkpoint,
    "nested.ckpt": lambda m, path: torch.save(
        {"model": {"state_dict": m.state_dict(), "step": torch.ones(1)}}, path
    ),
    "plain.pt": lambda m, path: torch.save(m.state_dict(), path),
    "training.pth": lambda m, path: torch.save({"epoch": 3, "model_state_dict": m.state_dict()}, path),
    "parameters.bin": lambda m, path: torch.save(dict(m.named_parameters()), path),
    "old.pt": lambda m, path: torch.save(m.state_dict(), path, _use_new_zipfile_serialization=False),
}


@pytest.mark.parametrize("name", SAVERS)
def test_the_fused_file_loads_into_a_sequential(cli, name):
    model = nn.Sequential(nn.Linear(4, 2), nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 3))
    SAVERS[name](model, name)
    assert cli("fuse", name, "-o", "f.safetensors").code == 0
    fused = nn.Sequential(nn.Linear(4, 4), nn.Identity(), nn.ReLU(), nn.Linear(4, 3))
    fused.load_state_dict(load_file("f.safetensors"))
    x = torch.randn(16, 4)
    assert torch.allclose(fused(x), model(x), atol=1e-5)
    assert not Path("touched").exists()


def test_heads_in_bfloat16(tmp_path):
    attention = nn.MultiheadAttention(8, 2, dtype=torch.bfloat16)
    torch.save(attention.state_dict(), tmp_path / "pytorch_model.bin")
    (tmp_path / "config.json").write_text(json.dumps({"nhead": 2}))
    product = attention.out_proj.weight[:, 4:].double() @ attention.in_proj_weight[20:].double()
    sigma = fv.analyze(tmp_path)["attention, head 1/singular_values"].value
    assert np.allclose(sigma, torch.linalg.svdvals(product.detach())[:4])


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (nn.Linear(2, 2), "pickled module"),
        ({"model": nn.Linear(2, 2)}, "pickled module"),
        (torch.eye(2), "not a state dict"),
    ],
)
def test_other_pickles_are_refused(tmp_path, saved, cause):
    torch.save(saved, tmp_path / "m.pt")
    with pytest.raises(UsageError, match=cause):
        fv.analyze(tmp_path / "m.pt")
