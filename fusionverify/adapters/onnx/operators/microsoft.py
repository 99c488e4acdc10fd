"""What onnxruntime's optimisers emit."""

from collections.abc import Sequence
from typing import Literal

from fusionverify.adapters.onnx.operators.standard import (
    LEAKY_ALPHA,
    MATRIX_GEMM,
    as_attribute,
    gemm,
    norm,
    scaled,
    unwidened,
)
from fusionverify.adapters.onnx.operators.windows import AutoPad, conv
from fusionverify.ir.ops import elementwise, operator, sums
from fusionverify.ir.ops.schema import Flag, Maybe
from fusionverify.ir.tensors import Tensor, Tensors, bad_shape

SKIP_EPSILON, _QUICK_ALPHA = as_attribute(1e-12), as_attribute(1.702)


@operator("com.microsoft.FusedGemm")
def fused_gemm(
    t: Tensors,
    a: Tensor,
    b: Tensor,
    c: Maybe = None,
    *,
    activation: Literal["Relu", "Sigmoid", "Tanh", "LeakyRelu"],
    activation_alpha: float = LEAKY_ALPHA,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Tensor:
    t.opset = MATRIX_GEMM
    product = gemm(t, a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    if activation == "LeakyRelu":
        return elementwise.leaky_relu(t, product, activation_alpha)
    return elementwise.relu(t, product) if activation == "Relu" else t.map(activation.lower(), product)


@operator("com.microsoft.FusedMatMul")
def fused_matmul(
    t: Tensors,
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
    transBatchA: Flag = 0,
    transBatchB: Flag = 0,
) -> Tensor:
    def arranged(x: Tensor, swap: int, batch: int) -> Tensor:
        axes = [*range(1, x.rank - 1), 0, x.rank - 1] if batch else list(range(x.rank))
        return t.transpose(x, axes[:-2] + axes[-2:][::-1] if swap else axes)

    if (transBatchA or transBatchB) and not 3 <= a.rank == b.rank:
        raise bad_shape("a transposed batch needs two operands of one rank, and of three dimensions or more")
    return scaled(
        t, sums.matmul(t, arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)), alpha
    )


def biased(t: Tensors, x: Tensor, bias: Maybe) -> Tensor:
    return x if bias is None else t.map("add", x, sums.along(t, bias, -1, x))


@operator("com.microsoft.SkipLayerNormalization")
def skip_norm(
    t: Tensors,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Maybe = None,
    bias: Maybe = None,
    *,
    epsilon: float = SKIP_EPSILON,
) -> list[Maybe]:
    if (
        x.rank not in (2, 3)
        or skip.shape[-2:] != x.shape[-2:]
        or any(v and v.shape != x.shape[-1:] for v in (gamma, beta))
    ):
        raise bad_shape(f"the operands of SkipLayerNormalization do not fit an input of {x.shape}")
    total = biased(t, unwidened(t.map("add", x, skip), x), bias)
    return [norm(True, t, total, gamma, beta, epsilon=epsilon)[0], None, None, total]


@operator("com.microsoft.Gelu")
def gelu(t: Tensors, x: Tensor) -> Tensor:
    return elementwise.gelu(t, x)


@operator("com.microsoft.BiasGelu")
def bias_gelu(t: Tensors, x: Tensor, bias: Tensor) -> Tensor:
    return elementwise.gelu(t, biased(t, x, bias))


@operator("com.microsoft.FastGelu")
def fast_gelu(t: Tensors, x: Tensor, bias: Maybe = None) -> Tensor:
    return elementwise.gelu(t, biased(t, x, bias), "tanh")


@operator("com.microsoft.QuickGelu")
def quick_gelu(t: Tensors, x: Tensor, *, alpha: float = _QUICK_ALPHA) -> Tensor:
    return elementwise.silu(t, x, alpha)


@operator("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    t: Tensors, x: Tensor, skip: Tensor, gamma: Tensor, bias: Maybe = None, *, epsilon: float = SKIP_EPSILON
) -> list[Maybe]:
    total = skip_norm(t, x, skip, gamma, None, bias)[3]
    assert total is not None
    return [norm(False, t, total, gamma, epsilon=epsilon)[0], None, None, total]


@operator("com.microsoft.FusedConv")
def fused_conv(
    t: Tensors,
    x: Tensor,
    weight: Tensor,
    bias: Maybe = None,
    addend: Maybe = None,
    *,
    activation: Literal["", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "Clip", "HardSigmoid"] = "",
    activation_params: Sequence[float] = (),
    auto_pad: AutoPad = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    y = conv(
        t,
        x,
        weight,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    if addend and addend.shape != y.shape:
        raise bad_shape(f"FusedConv cannot add a tensor of {addend.shape} to its result of {y.shape}")
    y = t.map("add", y, addend) if addend else y
    match activation, activation_params:
        case "", _:
            return y
        case "Relu", _:
            return elementwise.relu(t, y)
        case "LeakyRelu", [alpha]:
            return elementwise.leaky_relu(t, y, alpha)
        case "Clip", [low, high]:
            return t.map("min", t.map("max", y, low), high)
        case "HardSigmoid", [alpha, beta]:
            return t.map("max", t.map("min", t.map("add", t.map("mul", y, alpha), beta), 1), 0)
    return t.map({"Sigmoid": "sigmoid", "Tanh": "tanh"}[activation], y)
