"""The form `inductor`, on a pass as inference servers write it."""

import subprocess
import sys

import pytest
import torch
from helpers import COMMAND, ROOT, run_script
from torch._inductor.custom_graph_pass import CustomGraphPass

from fusionverify.adapters.registry import compiler
from fusionverify.adapters.target import Target
from fusionverify.adapters.torch import rewrites
from fusionverify.campaign.trials import check_target
from fusionverify.trial.outcome import Limits

PASSES = ROOT / "tests" / "awkward" / "inductor_pass.py"


def test_the_careless_pass_is_refuted_with_its_guard_and_the_careful_one_passes(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_AUTO_FUNCTIONALIZED_V2", "0")
    targets = [f"{PASSES}:{name}" for name in ("careless", "careful")]
    options = [
        "--form",
        "inductor",
        "--from",
        f"{PASSES}:EXAMPLE",
        "--trait",
        "scale:shape",
        "--examples",
        "6",
    ]
    done = subprocess.run(
        [*COMMAND, "fuzz", *targets, *options, "--jobs", "1", "--out", tmp_path],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and ": inductor_pass.py:careless " in done.stdout
    assert "when the shape of" in done.stdout
    (repro,) = tmp_path.glob("findings/*/repro.py")
    monkeypatch.delenv("TORCHDYNAMO_AUTO_FUNCTIONALIZED_V2")
    assert "careless" in repro.parent.name and "eager gives" in run_script(repro).stderr


@torch.library.custom_op("fusionverify_inductor::scale_into", mutates_args=("out",))
def scale_into(out: torch.Tensor, x: torch.Tensor, factor: float) -> None:
    out.copy_(x * factor)


def scaled(x):
    scale_into(out := torch.empty_like(x), x * 3, 2.0)
    return out


class FoldFactor(CustomGraphPass):
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, graph):
        for node in graph.nodes:
            if "auto_functionalized" in str(node.target):
                node.kwargs = {**node.kwargs, "x": node.kwargs["x"].args[0], "factor": self.factor}

    def uuid(self):
        return None


@pytest.mark.parametrize("version_2", [False, True])
def test_a_custom_graph_pass_under_both_versions_of_auto_functionalized(version_2):
    with torch._inductor.config.patch(enable_auto_functionalized_v2=version_2):
        verdicts = [
            check_target(
                (scaled, torch.ones(2, 3)), Target("fold", "inductor", FoldFactor(k)), Limits(60)
            ).verdict
            for k in (6.0, 5.0)
        ]
    assert [each.verdict for each in verdicts] == ["proved", "refuted"]


def test_a_release_that_lacks_a_private_name_loses_only_that_target(cli, monkeypatch):
    compiler("torch")
    rewrites.passes.cache_clear()
    monkeypatch.setitem(sys.modules, "torch._inductor.fx_passes.freezing_patterns", None)
    monkeypatch.delattr(torch._inductor.fx_passes, "freezing_patterns", raising=False)
    lost = cli("fuzz", "torch.freezing", "--examples", "1")
    assert lost.code == 2 and "private interface" in lost.err
    assert cli("fuzz", "torch.fx_fuse", "--examples", "2", "--jobs", "1", "--exit-zero").code == 0
