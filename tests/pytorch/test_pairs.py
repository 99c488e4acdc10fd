"""Verdicts on what PyTorch's passes made, and on pairs that were written to mislead."""

import copy

import pytest
import torch
from helpers import pairs, sides
from torch import nn
from torch.nn import functional as F

import fusionverify as fv
from fusionverify.adapters.sources import read

_UNPROVED = {"sdpa_keep_mask_bool"}


@pytest.mark.parametrize("entry", pairs("torch"))
def test_torch_pairs(entry):
    # Read here, so that each check does not import the loader again.
    verdict = fv.check(*(read(path)[1] for path in sides("torch", entry["name"])))
    passing = ("proved", "tested") if entry["name"] in _UNPROVED else ("proved",)
    assert (
        verdict.verdict
        in {"equivalent": passing, "different": ("refuted",), "invalid": ("invalid",)}[entry["truth"]]
    )
    assert verdict.verdict != "refuted" or (verdict.replayed and verdict.witness)


@torch.library.custom_op("fusionverify_test::scale", mutates_args=())
def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
    return x * factor


@torch.library.custom_op("fusionverify_test::bump", mutates_args=("x",))
def bump(x: torch.Tensor) -> None:
    x.add_(1)


INPUTS = {"x": torch.ones(2, 3), "y": torch.ones(2, 3), "s": torch.ones(()), "q": torch.ones(1, 4, 2, 4)}
INPUTS |= {"kv": torch.ones(1, 2, 2, 4), "xt": torch.ones(3, 2).T, "b": torch.ones(2, 2, dtype=torch.bool)}
INPUTS |= {"h": torch.ones(3).half(), "i": torch.ones(3).long(), "u": torch.ones(3).byte()}
SCOPE = {"torch": torch, "F": F, "attend": F.scaled_dot_product_attention, "scale": scale, "bump": bump}
SCOPE |= {"low": torch.ones(2, 2, dtype=torch.bool).tril()}
_MASKED = "(q @ q.mT / 2).masked_fill(~{}, {}).softmax(-1) @ q"
MISLEADING = [
    ("proved", "x.add_(y) * 2", "x.copy_(x + y) + x"),
    ("refuted", "x.add_(y) * 2", "(x + y) * 2"),
    ("invalid", "x.clone()", "x"),
    ("refuted", "(z := x + 1) * z.mul_(2)", "(z := x + 1) * (z * 2)"),
    ("proved", "(z := x + 1, z[0].zero_())[0]", "torch.cat([x[:1] * 0, x[1:] + 1])"),
    ("refuted", "xt.T.reshape(-1).mul_(2) + 1", "xt.T.reshape(-1) * 2 + 1"),
    ("proved", "xt.reshape(-1).mul_(2) + 1", "xt.reshape(-1) * 2 + 1"),
    ("tested", "x.t_() + 1", "x.t() + 1"),
    ("unknown", "torch.empty_like(x) + x", "x * 1"),
    ("proved", "torch.empty_like(x).copy_(y)", "y * 1 + x * 0"),
    ("refuted", "(u + u).float()", "u.float() + u"),
    ("refuted", "(i / 2).long()", "i // 2"),
    ("refuted", "(b + b.T).float()", "b.float() + b.T"),
    ("proved", "h * s", "(h.float() * s).half()"),
    ("refuted", "h * s", "h * s.half()"),
    ("refuted", "x @ y.T", "(x.bfloat16() @ y.T.bfloat16()).float()"),
    ("proved", "attend(q, q, q, is_causal=True)", _MASKED.format("low", "-torch.inf")),
    ("proved", "attend(q, q, q, is_causal=True)", "attend(q, q, q, low)"),
    ("refuted", "attend(q, q, q, low)", "attend(q, q, q, low.float())"),
    ("refuted", "attend(q, q, q, b)", _MASKED.format("b", "-torch.inf")),
    ("refuted", _MASKED.format("b", "-1e9"), "attend(q, q, q, b)"),
    ("proved", "attend(q, kv, kv, enable_gqa=True)", "attend(q, z := kv.repeat_interleave(2, 1), z)"),
    ("refuted", "attend(q, kv, kv, enable_gqa=True)", "attend(q, z := kv.repeat(1, 2, 1, 1), z)"),
    ("refuted", "attend(q, q, q)", "attend(q, q, q, dropout_p=0.5)"),
    ("proved", "x + torch.rand_like(x)", "torch.rand_like(x) + x"),
    ("refuted", "x + torch.rand_like(x)", "x - torch.rand_like(x)"),
    ("unknown", "F.dropout(x, 0.5)", "x * 2 * (torch.rand_like(x) > 0.5)"),
    ("proved", "scale(x, 2.0)", "x * 2"),
    ("refuted", "scale(x, 2.0)", "scale(x, 3.0)"),
    ("refuted", "(bump(x), x * 2)[1]", "x * 2"),
    ("refuted", "x * s.item()", "x + 0 * s"),
    ("tested", "x * s.item()", "x * s"),
    ("refuted", "x.max(1).indices", "x.min(1).indices"),
    ("refuted", "F.batch_norm(x, y[0], y[1], training=True)", "F.batch_norm(x, None, None, training=True)"),
]


@pytest.mark.parametrize(("expected", "before", "after"), MISLEADING)
def test_misleading_pairs(expected, before, after):
    names = [name for name in INPUTS if name in compile(f"{before}, {after}", "", "eval").co_names]
    functions = (eval(f"lambda {', '.join(names)}: ({text})", SCOPE) for text in (before, after))
    verdict = fv.check(*((f, [INPUTS[name] for name in names]) for f in functions))
    assert verdict.verdict == expected, verdict
    assert all((x == 1).all() for x in INPUTS.values()) and INPUTS["x"].shape == (2, 3)


def test_a_decomposition_is_noted():
    verdict = fv.check((lambda x: x.roll(1, 0), INPUTS["x"]), (lambda x: x.flip(0), INPUTS["x"]))
    assert verdict.verdict == "proved" and "decomposition stands for roll" in verdict.notes[0]


def test_one_example_for_two_inputs_does_not_tie_them():
    x = torch.ones(2)
    verdict = fv.check((lambda a, b: a + b * len(a), (x, x)), (lambda a, b: b + b * len(a), (x, x)))
    assert verdict.verdict == "refuted"


def test_a_branch_on_data_is_run():
    before, x = (lambda x: x if x.sum() > 0 else -x), INPUTS["x"]
    assert fv.check((before, x), (lambda x: x, x)).failed
    assert (
        fv.check((lambda x: before(x) * 1, x), (lambda x: x * (1 if x.sum() > 0 else -1), x)).verdict
        == "tested"
    )


def test_multihead_attention_by_both_of_its_paths():
    layer, x = nn.MultiheadAttention(4, 2).eval(), torch.ones(2, 1, 4)
    fused = (lambda x: layer(x, x, x, need_weights=False)[0], x)
    assert fv.check((lambda x: layer(x, x, x)[0], x), fused).verdict == "proved"


def test_running_statistics_are_compared_and_left_alone():
    norm, x = nn.BatchNorm1d(3), INPUTS["x"]
    verdict = fv.check((norm, x), (nn.BatchNorm1d(3, momentum=0.5), x))
    assert verdict.verdict == "refuted" and "running_" in verdict.detail
    assert fv.check((norm, x), (copy.deepcopy(norm), x)).verdict == "proved"
    assert fv.check((norm, x), (copy.deepcopy(norm).eval(), x)).verdict == "refuted"
    assert not norm.running_mean.any()


def test_a_check_does_not_hang_after_work_on_several_threads():
    threads, x = torch.get_num_threads(), torch.ones(300, 300)
    torch.set_num_threads(2)
    try:
        x.exp()
        assert fv.check((lambda x: x + x, x), (lambda x: x * 2, x), timeout=20).verdict == "proved"
    finally:
        torch.set_num_threads(threads)
