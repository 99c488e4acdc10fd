"""A callable as it really runs: its effects, its gradients, its custom operators and its compiled code."""

import copy
import dataclasses

import numpy as np
import pytest
import torch
from helpers import case_sides, cases, right_verdicts
from onnx_helpers import model
from torch import nn
from torch.nn import functional as F

import fusionverify as fv

X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
# These take seconds each, and other tests here hold the same kinds.
_SLOW = {"decode_step_window", "inductor_tail_store_right"}


@pytest.mark.parametrize("entry", [p for p in (*cases("eager"), *cases("fused")) if p.id not in _SLOW])
def test_a_case_gets_its_verdict(entry):
    assert fv.check(*case_sides(entry)).verdict in right_verdicts(entry)


def checked(before, after, *inputs):
    return fv.check((before, inputs), (after, inputs))


class Cache(nn.Module):
    def __init__(self, step=1, rebinds=False):
        super().__init__()
        self.step, self.rebinds, self.calls = step, rebinds, 0
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.calls += 1
        y = x + self.total * self.calls
        if self.rebinds:
            self.total = self.total + self.step * x.sum(0)
        else:
            self.total.add_(x.sum(0), alpha=self.step)
        return y


def test_a_buffer_is_an_input_and_a_result_and_is_left_alone():
    module, x = Cache(), X.clone()
    assert checked(module, Cache(rebinds=True), x).verdict == "proved"
    assert "total afterwards" in checked(module, Cache(step=2), x).detail
    forgetful = Cache()
    forgetful.forward = lambda x: (forgetful.total.add_(x.sum(0)), x * 1)[1]
    assert checked(module, forgetful, x).verdict == "refuted"
    fv.strategies.near((lambda x: x.mul_(2) + 1, x))
    assert module.calls == 0 and not module.total.any() and torch.equal(x, X)


def test_a_write_that_the_other_side_cannot_make_is_missed_unless_it_is_scratch():
    total, scratch = torch.zeros(3, 4), torch.zeros(3, 4)
    assert checked(lambda x: (total.add_(x), x * 2)[1], lambda x: x * 2, X).verdict == "refuted"
    assert checked(lambda x: torch.add(x, x, out=scratch) + 1, lambda x: x * 2 + 1, X).verdict == "tested"


def test_a_hook_is_part_of_the_module():
    plain = nn.Linear(4, 2)
    hooked = copy.deepcopy(plain)
    hooked.register_forward_hook(lambda module, inputs, output: output * 2)
    assert checked(hooked, plain, X).verdict == "refuted"
    assert checked(hooked, lambda x: 2 * plain(x), X).verdict == "proved"


@dataclasses.dataclass
class Output:
    value: torch.Tensor
    extra: object = None


@pytest.mark.parametrize(
    ("expected", "before", "after"),
    [
        ("invalid", lambda x: (x + 1, None), lambda x: (x + 1,)),
        ("invalid", lambda x: (x + 1, x + 1), lambda x: (y := x + 1, y)),
        ("proved", lambda x: (x[:, :2] + 1, x[:, 2:] + 1), lambda x: (x + 1).chunk(2, 1)),
        ("proved", lambda x: Output(x * 2), lambda x: Output(x + x)),
        ("invalid", lambda x: Output(x * 2), lambda x: Output(x + x, x.sum())),
        ("refuted", lambda x: torch.fft.fft(x), lambda x: torch.fft.fft(x).conj()),
        ("refuted", lambda x: x * 2, lambda x: torch.from_numpy(np.minimum(x.numpy() * 2, 20))),
        ("tested", lambda x: x * 2, lambda x: torch.tensor(x.tolist()) * 2),
    ],
)
def test_the_whole_result_counts(expected, before, after):
    assert checked(before, after, X).verdict == expected


def test_an_input_keeps_its_strides_and_its_offset():
    def as_if_contiguous(x):
        return x.as_strided(x.shape, (x.shape[1], 1), x.storage_offset()) * 2

    assert checked(lambda x: x * 2, as_if_contiguous, X).verdict == "proved"
    assert checked(lambda x: x * 2, as_if_contiguous, X[:, 1:3]).verdict == "refuted"
    assert checked(lambda x: x * 2, lambda x: x.as_strided((2, 4), (4, 1), 0) * 2, X[1:]).verdict == "refuted"
    assert checked(lambda x: x.mul_(2) + 1, lambda x: x * 2 + 1, X[:, ::2]).verdict == "refuted"
    assert checked(lambda x: x.sum(0), lambda x: x[0] * 3, X[:1].expand(3, 4)).verdict == "proved"


def test_keywords_and_numbers_are_inputs():
    def before(x, *, bias, scale=1.0):
        return x * scale + bias

    inputs = {"scale": 0.5, "x": X, "bias": X[0].clone()}
    verdict = fv.check((before, inputs), (lambda x, bias, scale: torch.add(bias, x, alpha=scale), inputs))
    assert verdict.verdict == "proved" and any("scale = 0.5" in note for note in verdict.notes)
    baked = (lambda x, bias, scale: x / 2 + bias, (X,), {"bias": X[0].clone(), "scale": 0.5})
    assert "with scale = " in fv.check((before, inputs), baked).detail


def test_given_inputs_may_be_tensors():
    key = torch.tensor([0.3217, 1.7, -2.25]).bfloat16()
    sides = (torch.asinh, lambda x: torch.asinh(x) + (torch.asinh(x) == torch.asinh(key)).all())
    pair = [(lambda x, f=f: f(x), torch.ones(3).bfloat16()) for f in sides]
    assert fv.check(*pair, inputs={"x": key}).verdict == "refuted"


class Scaled(torch.autograd.Function):
    """`x * weight`, whose backward gives this multiple of the weight's gradient, and overwrites the upstream one."""

    @staticmethod
    def forward(ctx, x, weight, factor):
        ctx.save_for_backward(x, weight)
        ctx.factor = factor
        return x * weight

    @staticmethod
    def backward(ctx, upstream):
        x, weight = ctx.saved_tensors
        of_weight = ctx.factor * (upstream * x).sum(0)
        return upstream.mul_(weight), of_weight, None


class Gain(nn.Module):
    def __init__(self, factor=None):
        super().__init__()
        self.factor, self.weight = factor, nn.Parameter(torch.arange(1.0, 5.0))

    def forward(self, x):
        return x * self.weight if self.factor is None else Scaled.apply(x, self.weight, self.factor)


def test_the_gradients_of_inputs_and_weights_are_compared():
    x = X.clone().requires_grad_()
    right = checked(Gain(), Gain(1), x)
    assert right.verdict == "proved" and any("gradients of x, weight were compared" in n for n in right.notes)
    assert checked(Gain(), Gain(2), x).detail.startswith("gradient of weight")
    unasked = checked(Gain(), Gain(2), X)
    assert unasked.passed and any("gradients were not compared" in note for note in unasked.notes)
    assert x.grad is None


def test_autograd_may_be_called_inside():
    def slope(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad((x**3).sum(), x)[0]

    assert checked(slope, lambda x: 3 * x * x, X).verdict == "proved"
    assert checked(slope, lambda x: 2 * x * x, X).verdict == "refuted"


LIBRARY = torch.library.Library("fusionverify_eager", "DEF")
LIBRARY.define("only_cuda(Tensor(a!) out, Tensor x, float limit) -> ()")
LIBRARY.define("twice(Tensor x) -> Tensor")
LIBRARY.impl("twice", lambda x: x * 2, "CPU")
OPS = torch.ops.fusionverify_eager


def test_a_reference_gives_an_operator_without_a_kernel_its_meaning():
    def reference(out, x, limit):
        out.copy_(F.silu(x.clamp(max=limit)))

    def fused(x):
        OPS.only_cuda(out := torch.empty_like(x), x, 7.0)
        return out

    fv.register_operator(OPS.only_cuda, reference)
    assert checked(lambda x: F.silu(x.clamp(max=7)), fused, X).verdict == "proved"
    assert checked(F.silu, fused, X).verdict == "refuted"


def test_a_reference_is_held_against_the_kernel():
    fv.register_operator(OPS.twice, lambda x: x * 3)
    assert checked(lambda x: x * 3, OPS.twice, X).verdict == "refuted"
    verdict = checked(lambda x: x + x, OPS.twice, X)
    assert verdict.verdict == "tested" and "does not agree with its reference" in verdict.detail
    with pytest.raises(fv.UsageError, match="custom operator of PyTorch"):
        fv.register_operator(print, print)


def test_an_operator_in_cpp_is_an_unknown_function():
    weight, linear = X.clone(), torch.ops.mkldnn._linear_pointwise
    fused = lambda x: linear(x, weight, None, "relu", [], "")  # noqa: E731
    assert checked(lambda x: F.linear(x, weight).relu(), fused, X).verdict == "tested"
    assert checked(lambda x: F.linear(x, weight), fused, X).verdict == "refuted"
    assert checked(lambda x: fused(x) * 2, lambda x: fused(x) + fused(x), X).verdict == "proved"


def test_a_compiled_function_is_called_with_other_sizes():
    def stale(gm, inputs):
        """A backend that keeps the number of rows of the first call."""
        return lambda *xs: [gm(*xs)[0] * (next(x for x in xs if torch.is_tensor(x)).shape[0] / 3)]

    def mean(x):
        return x.mean(0)

    verdict = checked(mean, torch.compile(mean, backend=stale), X)
    assert verdict.verdict == "refuted" and "for the size 3" in verdict.detail
    assert checked(mean, torch.compile(mean, backend="aot_eager"), X).verdict == "tested"


def test_a_file_may_name_a_callable_with_its_inputs(cli, tmp_path):
    (tmp_path / "pair.py").write_text(
        "import torch\nx = torch.ones(3)\n"
        "before, after, wrong = (lambda x: x + x, x), (lambda x: x * 2, x), (lambda x: x * x, x)\n"
    )
    assert cli("check", "pair.py:before", "pair.py:after").code == 0
    assert cli("check", "pair.py:before", "pair.py:wrong", "--out", "run").code == 1
    assert list(tmp_path.glob("run/findings/*/finding.json"))


def test_exported_programs_are_compared_in_their_buffers():
    right, wrong = (torch.export.export(Cache(step), (X,)) for step in (1, 2))
    assert fv.check(right, torch.export.export(Cache(), (X,))).verdict == "proved"
    assert fv.check(right, wrong).verdict == "refuted"


def test_a_pt2_file_is_compared_with_an_onnx_model(tmp_path):
    layer = nn.Linear(4, 2)
    torch.export.save(torch.export.export(layer, (X,)), tmp_path / "model.pt2")
    weight, bias = (each.detach().numpy() for each in layer.parameters())
    right, wrong = (
        model("(float[3, 4] x) => (float[3, 2] y)", "y = Gemm<transB = 1>(x, w, b)", w=weight, b=each)
        for each in (bias, -bias)
    )
    assert fv.check(tmp_path / "model.pt2", right).verdict == "proved"
    assert fv.check(tmp_path / "model.pt2", wrong).verdict == "refuted"
    assert fv.check((layer, X), right).verdict == "proved"
