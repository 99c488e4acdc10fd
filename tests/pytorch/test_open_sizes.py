"""Exported programs with dynamic shapes."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import fusionverify as fv
from fusionverify.adapters.registry import compiler
from fusionverify.adapters.torch.lift import lift_open
from fusionverify.ir.programs import specialise, symbolic_sizes
from fusionverify.semantics.graphs import run_machine

BOTH = {0: Dim.AUTO, 1: Dim.AUTO}


class Model(nn.Module):
    def __init__(self, text):
        super().__init__()
        torch.manual_seed(0)
        self.text, self.a, self.b, self.norm = text, nn.Linear(4, 4), nn.Linear(4, 12), nn.LayerNorm(4)

    def forward(self, x):
        scope = {"torch": torch, "F": F, "m": self, "x": x, "b": x.shape[0], "n": x.shape[1]}
        return eval(f"({self.text})", scope | {"attend": F.scaled_dot_product_attention})


def exported(text, shapes=BOTH):
    return torch.export.export(Model(text).eval(), (torch.ones(3, 5, 4),), dynamic_shapes=(shapes,))


@pytest.mark.parametrize(
    "text",
    [
        "m.norm(m.a(x).relu_()).view(b * n, 2, 2), x.flatten(0, 1), x.unflatten(2, (2, -1)), x.mean(1), x / n",
        "*m.b(x).chunk(3, -1), x[:, -1], x[:, 1:], x[:, None].squeeze(1), x[:, :1].expand(-1, n, -1)",
        "x + torch.arange(n)[:, None], (x @ x.mT).masked_fill(torch.ones(n, n).triu(1) > 0, -1), x.new_zeros(b, 2)",
        "attend(q := x.view(b, n, 2, 2).transpose(1, 2), q, q, is_causal=True), torch.cat([x, x], 1)",
    ],
)
def test_the_open_graph_agrees_with_eager_at_other_sizes(text):
    graph = lift_open(compiler("torch").adopt(exported(text)))
    assert not graph.opaque
    for sizes in ((1, 7), (6, 2)):
        x = torch.randn(*sizes, 4)
        ours = run_machine(
            specialise(graph, dict(zip(symbolic_sizes(graph), sizes, strict=True))), [x.numpy()]
        )
        for a, b in zip(ours, Model(text)(x), strict=True):
            np.testing.assert_allclose(a, b.detach().numpy(), 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("m.a(x).relu()", "torch.addmm(m.a.bias, x.flatten(0, 1), m.a.weight.T).view(b, n, 4).relu()"),
        ("x.mean(1)", "x.sum(1) / n"),
        ("attend(q := x[:, None], q, q)", "((q := x[:, None]) @ q.mT / 2).softmax(-1) @ q"),
    ],
)
def test_a_right_pair_is_proved_for_all_sizes(before, after):
    verdict = fv.check(exported(before), exported(after), timeout=60)
    assert (verdict.verdict, verdict.scope) == ("proved", "all-extents"), verdict


def test_a_fault_at_another_size_is_found_in_files(tmp_path):
    paths = [tmp_path / name for name in ("a.pt2", "b.pt2")]
    for path, text in zip(paths, ("x.sum(1)", "(x * (torch.arange(n) < 40)[:, None]).sum(1)"), strict=True):
        torch.export.save(exported(text), path)
    verdict = fv.check(*paths, timeout=60)
    assert verdict.verdict == "refuted" and verdict.witness["x"].shape[1] == 41, verdict


def test_what_is_read_only_at_the_example_is_run_at_other_sizes():
    verdict = fv.check(
        exported("x.sort(1).values.mean(1)"), exported("x.sort(1).values.sum(1) / 5"), timeout=60
    )
    assert verdict.verdict == "refuted", verdict


def test_only_the_sizes_that_before_takes_count():
    short, long = ({1: Dim("n", min=1, max=most)} for most in (40, 90))
    masked = "(x * (torch.arange(n) < 40)[:, None]).sum(1)"
    assert fv.check(exported("x.sum(1)", short), exported(masked, long), timeout=60).passed
    verdict = fv.check(exported("x.sum(1)", long), exported("x.sum(1)", short), timeout=60)
    assert (verdict.verdict, verdict.reason) == ("invalid", "interface"), verdict


def test_a_decomposition_is_noted_though_other_calls_follow():
    (note,) = lift_open(compiler("torch").adopt(exported("torch.addcmul(x, x, x).relu()"))).notes
    assert "addcmul" in note


def test_an_assertion_on_sizes_is_not_passed_over():
    gm = compiler("torch").adopt(exported("x.float() + 1"))
    (check,) = gm.graph.find_nodes(op="call_function", target=torch.ops.aten._assert_tensor_metadata.default)
    assert not lift_open(gm).opaque
    check.update_kwarg("size", [3, 5, 4])
    assert lift_open(gm).opaque


@pytest.mark.parametrize("text", ["x * (2 if n % 2 else 3)", "x * (3 if n % 3 == 1 else 2)"])
def test_a_guard_that_is_not_read_keeps_the_check_at_the_example(text):
    verdict = fv.check(exported(text), exported("x + x"))
    assert verdict.verdict == "tested" and "sizes other than" in verdict.detail
