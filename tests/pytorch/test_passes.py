"""The user's own pass, and PyTorch's."""

import json
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, run_examples, run_script, without_fusionverify
from torch import nn

import fusionverify as fv
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.targets import resolve, rewrite_of
from fusionverify.adapters.torch import examples

TOOL = compiler("torch")
PASS = """
import torch

def fuse(gm):
    for node in gm.graph.find_nodes(op="call_function", target=torch.ops.aten.add.Tensor):
        product = node.args[0]
        if getattr(product, "target", None) is torch.ops.aten.mm.default:
            with gm.graph.inserting_before(node):
                fused = gm.graph.call_function(torch.ops.aten.addmm.default, (node.args[1], *product.args))
            node.replace_all_uses_with(fused)
"""


class ProductPlusBias(nn.Module):
    def forward(self, a, b, c):
        return torch.mm(a, b) + c


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 4, 2, stride=2, groups=2), nn.BatchNorm2d(4)
        self.head, self.gain = nn.Linear(16, 3, bias=False), nn.Parameter(torch.ones(3))

    def forward(self, x):
        y = nn.functional.gelu(self.norm(self.conv(x)), approximate="tanh")
        y = self.head(y.view(y.size(0), -1))
        y[:, 1:].mul_(2)
        return (2 * y - self.gain).max(dim=1)[0], y.T.float()


@pytest.mark.parametrize("page", ["README.md", "docs/pytorch.md"])
def test_the_manual(page, tmp_path):
    run_examples(ROOT / page, tmp_path)


@pytest.mark.parametrize("exported", [False, True])
def test_an_example_is_emitted_as_it_was_written(exported):
    given = Block().eval(), (torch.ones(1, 2, 4, 4),)
    before = TOOL.adopt(torch.export.export(*given) if exported else given)
    after = TOOL.emit(TOOL.example(before))

    def called(gm):
        calls = (n for n in gm.graph.nodes if n.op.startswith("call_"))
        return {type(gm.get_submodule(n.target)) if n.op == "call_module" else n.target for n in calls}

    assert called(after) == called(before) - {"size", torch.ops.aten._assert_tensor_metadata.default}
    assert fv.check(before, after).verdict == "proved"


@pytest.mark.parametrize("target", resolve(["torch.*"]), ids=lambda target: target.name)
def test_each_target_fires_on_each_of_its_examples(target):
    for name, program in examples.drafted(target.name.removeprefix("torch.")).items():
        assert TOOL.rewrite(rewrite_of(target), TOOL.emit(program)) is not None, name


def test_a_users_pass_is_refuted_from_one_example(cli, tmp_path):
    inputs = torch.ones(2, 3), torch.ones(3, 2), torch.ones(2)
    torch.export.save(torch.export.export(ProductPlusBias(), inputs), tmp_path / "example.pt2")
    (tmp_path / "passes.py").write_text(PASS)
    done = cli(
        "fuzz",
        "passes.py:fuse",
        "--from",
        "example.pt2",
        "--trait",
        "add:alpha",
        "--examples",
        "6",
        "--out",
        "run",
        "--json",
    )
    (entry,) = done.json["targets"][0]["findings"]
    assert (done.code, entry["id"]) == (1, "passes.py:fuse/add:alpha")
    (folder,) = (tmp_path / "run" / "findings").iterdir()
    assert cli("replay", folder, "--target", "passes.py:fuse").code == 1
    assert cli("check", folder / "before.pt2", folder / "after.pt2").code == 1
    assert run_script(folder / "repro.py", env=without_fusionverify(tmp_path)).returncode == 1
    (tmp_path / "passes.py").write_text(PASS.replace("mm.default:", "mm.default and not node.kwargs:"))
    assert run_script(folder / "repro.py", env=without_fusionverify(tmp_path)).returncode == 0


@pytest.mark.parametrize(
    ("target", "edit", "pattern"),
    [
        ("post_grad", "product-plus-bias.add:alpha", "addmm"),
        pytest.param("joint_graph", "attention.softmax:dim", "sfdp_pattern_1", marks=pytest.mark.slow),
        pytest.param("freezing", "conv-batch-norm.Conv2d:operator", "folded_op", marks=pytest.mark.slow),
    ],
)
def test_a_bug_of_inductor_is_named_and_shown_through_torch_compile(cli, tmp_path, target, edit, pattern):
    assert (
        cli(
            "fuzz",
            f"torch.{target}",
            "--trait",
            edit,
            "--examples",
            "16",
            "--jobs",
            "1",
            "--out",
            "run",
        ).code
        == 1
    )
    (folder,) = (tmp_path / "run" / "findings").iterdir()
    finding, repro = json.loads((folder / "finding.json").read_text()), (folder / "repro.py").read_text()
    assert pattern in finding["passes"] and finding["replayed"] and finding["end_to_end"]
    assert "torch.compile(model)" in repro
    if target == "post_grad":
        done = run_script(folder / "repro.py", env=without_fusionverify(tmp_path))
        assert done.returncode == 1 and "eager gives" in done.stderr


def test_a_module_without_inputs_and_a_damaged_file_say_what_is_wrong(cli, tmp_path):
    with pytest.raises(fv.UsageError, match="needs example inputs"):
        fv.check(nn.ReLU(), nn.ReLU())
    (tmp_path / "cut.pt2").write_bytes(b"PK\x03\x04 and no more")
    done = cli("check", "cut.pt2", "cut.pt2")
    assert done.code == 2 and "cut.pt2: truncated" in done.err


ANOTHER_VERSION = """
import numpy as np, pytest, torch
torch.__version__ = "2.9.1"
import fusionverify as fv
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.targets import resolve
from fusionverify.cli import main
from fusionverify.ir.ops import lookup

chain = compiler("relax").emit(fv.linear_chain([np.eye(2, dtype="float32")] * 2))
with fv.watch(out=None):
    assert fv.analyze(fv.fuse_linear(chain)).guaranteed("affine")
assert "torch" not in {target.form for target in resolve(["*"])} and lookup("torch.relu") is None
with pytest.raises(fv.UsageError, match="2.9.1 is not supported"):
    fv.fuse_linear(torch.nn.Linear(2, 2))
exit(main(["fuzz", "torch.fx_fuse"]))
"""


def test_another_version_costs_only_what_needs_pytorch(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", ANOTHER_VERSION], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 2 and "2.9.1 is not supported" in done.stderr, done.stderr
