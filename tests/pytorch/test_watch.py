"""Watching the passes of someone else's `torch.compile`."""

from contextlib import suppress

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import fusionverify as fv


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(16), nn.Linear(16, 48), nn.Linear(16, 16)

    def forward(self, x):
        q, k, v = (t.view(2, 6, 2, 8).transpose(1, 2) for t in self.qkv(self.norm(x)).chunk(3, -1))
        mixed = (q @ k.transpose(-2, -1) / 8**0.5).softmax(-1) @ v
        return x + self.out(mixed.transpose(1, 2).reshape(x.shape))


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.first, self.second = (
            nn.Sequential(nn.Conv2d(channels, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8))
            for channels in (3, 8, 8)
        )
        self.head = nn.Linear(8, 10)

    def forward(self, x):
        x = F.max_pool2d(self.stem(x).relu_(), 3, 2, 1)
        y = self.second(self.first(x).relu_())
        y += x
        return self.head(F.adaptive_avg_pool2d(y.relu_(), 1).flatten(1))


def transformer():
    return nn.Sequential(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), Attention())


class PassesAreOver(BaseException):
    pass


@pytest.fixture
def run_passes(monkeypatch):
    """`torch.compile` up to the point where it would generate C++, which takes most of its time."""
    from torch._inductor.graph import GraphLowering

    def stop(*args):
        raise PassesAreOver

    def run(model, *inputs, **options):
        torch.compiler.reset()
        with suppress(PassesAreOver):
            torch.compile(model, options={"compile_threads": 1, **options})(*inputs)

    monkeypatch.setattr(GraphLowering, "run", stop)
    return run


@pytest.mark.parametrize("mode", ["no_grad", "grad", "freezing"])
@pytest.mark.parametrize(("model", "shape"), [(transformer, (2, 6, 16)), (ResNet, (2, 3, 8, 8))])
def test_every_step_is_decided(run_passes, model, shape, mode):
    torch.manual_seed(0)
    with (
        fv.watch(strict=True, out=None, timeout=60) as watch,
        torch.set_grad_enabled(mode == "grad"),
        torch._inductor.config.patch(freezing=mode == "freezing"),
    ):
        run_passes(model().eval(), torch.randn(shape))
    changed = set(watch.verdicts) - {"declined"}
    assert changed and changed <= {"proved", "tested"}, str(watch)


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="needs MKL")
def test_nothing_is_proved_about_a_weight_that_mkl_has_packed():
    weight, x = torch.randn(4, 4), torch.randn(2, 4)

    def linear(packed_from):
        graph, pack = torch.fx.Graph(), torch.ops.mkl._mkl_reorder_linear_weight
        given = graph.placeholder("x")
        given.meta["val"] = x
        operands = (given, graph.get_attr("packed"), graph.get_attr("plain"), None, 2)
        graph.output(graph.call_function(torch.ops.mkl._mkl_linear.default, operands))
        return torch.fx.GraphModule({"packed": pack(packed_from, 2), "plain": weight}, graph)

    verdict = fv.check(linear(weight), linear(-weight))
    assert verdict.verdict != "proved" and "MKL" in verdict.detail


def test_a_wrong_step_is_named(run_passes, cli):
    with fv.watch() as watch:
        run_passes(lambda a, b, c: torch.add(a @ b, c, alpha=2), *torch.randn(3, 2, 2).unbind())
    (finding,) = watch.findings
    assert finding.id.startswith("torch.post_grad/")
    assert cli("replay", "reports/watch").code == 1


def test_watching_under_pytest(run_passes, pytester):
    pytester.makepyfile(
        test_it="""
        import pytest, torch

        def test_compiles():
            torch.compiler.reset()
            with pytest.raises(BaseException) as stopped:
                torch.compile(lambda a, b, c: torch.add(a @ b, c, alpha=3))(*map(torch.randn, [(2, 2)] * 3))
            assert stopped.typename == "PassesAreOver", stopped.value
        """
    )
    result = pytester.runpytest_inprocess("--fusionverify-watch")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["refuted: torch.post_grad/test_it.py::test_compiles step*"])
