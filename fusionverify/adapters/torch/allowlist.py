"""The PyTorch operators that stored data may name. This module does not import PyTorch.

A stored graph is run, so whatever it can name, its author can call. Each operator here computes tensors or
numbers from tensors and numbers. None takes a path or a function, gives access to raw memory, or hands out
an object that has other powers.
"""

import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ELEMENTWISE = _words("""
    abs absolute acos acosh add addcdiv addcmul angle arccos arccosh arcsin arcsinh arctan arctan2 arctanh asin
    asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor
    ceil clamp clamp_max clamp_min clip complex conj conj_physical copysign cos cosh deg2rad digamma div divide
    eq erf erfc erfinv exp exp2 expm1 fix float_power floor floor_divide fmax fmin fmod frac frexp gcd ge greater
    greater_equal gt heaviside hypot i0 igamma igammac imag isclose isfinite isin isinf isnan isneginf isposinf
    isreal lcm ldexp le lerp less less_equal lgamma log log10 log1p log2 logaddexp logaddexp2 logical_and
    logical_not logical_or logical_xor logit lt maximum minimum mul multiply mvlgamma nan_to_num ne neg negative
    nextafter not_equal polar polygamma positive pow rad2deg real reciprocal remainder resolve_conj resolve_neg
    round rsqrt rsub sgn sign signbit sin sinc sinh sqrt square sub subtract tan tanh true_divide trunc where xlogy
    _conj _conj_physical _add_relu fake_quantize_per_channel_affine fake_quantize_per_channel_affine_cachemask
    fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine_cachemask
    __and__ __or__ __xor__ __lshift__ __rshift__ __iand__ __ior__ __ixor__ __ilshift__ __irshift__
""")
_ACTIVATIONS = _words("""
    celu elu gelu glu gumbel_softmax hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid
    log_sigmoid_forward log_softmax logsigmoid mish prelu relu relu6 rrelu rrelu_with_noise selu sigmoid silu
    softmax softmin softplus softshrink softsign tanhshrink threshold
    _log_softmax _masked_softmax _prelu_kernel _safe_softmax _softmax
""")
_REDUCTIONS = _words("""
    all allclose amax amin aminmax any argmax argmin argsort bincount bucketize cdist corrcoef cosine_similarity
    count_nonzero cov cummax cummin cumprod cumsum cumulative_trapezoid diff dist equal frobenius_norm gradient histc
    histogram kthvalue logcumsumexp logsumexp max mean median min mode msort nanmean nanmedian nanquantile nansum
    norm norm_except_dim nuclear_norm pairwise_distance pdist prod quantile renorm searchsorted sort std std_mean
    sum sum_to_size topk trace trapezoid trapz unique unique_consecutive unique_dim var var_mean
    _cdist_forward _euclidean_dist _is_all_true _is_any_true _pdist_forward _unique _unique2
""")
_PRODUCTS = _words("""
    addbmm addmm addmv addr baddbmm bilinear bmm chain_matmul cholesky cholesky_inverse cholesky_solve cross det dot
    einsum ger inner inverse kron linear logdet matmul matrix_exp matrix_power mm mv outer pinverse qr slogdet svd
    tensordot triangular_solve vdot stft istft
    _addmm_activation _fft_c2c _fft_c2r _fft_r2c _grouped_mm _int_mm _linalg_check_errors _linalg_det _linalg_eigh
    _linalg_slogdet _linalg_solve_ex _linalg_svd _scaled_mm _trilinear _weight_int8pack_mm
""")
_LAYERS = _words("""
    affine_grid affine_grid_generator alpha_dropout batch_norm channel_shuffle col2im conv_tbc convolution dropout
    embedding embedding_bag feature_alpha_dropout feature_dropout fold grid_sample grid_sampler grid_sampler_2d
    grid_sampler_3d group_norm gru gru_cell im2col instance_norm interpolate layer_norm local_response_norm lstm
    lstm_cell mkldnn_rnn_layer multi_head_attention_forward native_batch_norm native_dropout native_group_norm
    native_layer_norm normalize one_hot pixel_shuffle pixel_unshuffle rms_norm rnn_relu rnn_relu_cell rnn_tanh
    rnn_tanh_cell scaled_dot_product_attention upsample upsample_bicubic2d upsample_bilinear upsample_bilinear2d
    upsample_linear1d upsample_nearest upsample_trilinear3d
    _batch_norm_impl_index _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional
    _convolution _convolution_mode _embedding_bag _embedding_bag_forward_only _fused_rms_norm
    _native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    _native_multi_head_attention _scaled_dot_product_attention_math _scaled_dot_product_efficient_attention
    _scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu
    _transformer_encoder_layer_fwd _upsample_bicubic2d_aa _upsample_bilinear2d_aa _weight_norm _weight_norm_interface
""")
_LAYERS_OF_EACH_RANK = _words("""
    adaptive_avg_pool#d adaptive_max_pool#d adaptive_max_pool#d_with_indices avg_pool#d conv#d conv_transpose#d
    dropout#d lp_pool#d max_pool#d max_pool#d_with_indices max_unpool#d reflection_pad#d replication_pad#d
    upsample_nearest#d _adaptive_avg_pool#d _upsample_nearest_exact#d atleast_#d
""")
_LOSSES = _words("""
    binary_cross_entropy binary_cross_entropy_with_logits cosine_embedding_loss cross_entropy cross_entropy_loss
    hinge_embedding_loss huber_loss kl_div l1_loss margin_ranking_loss mse_loss nll_loss nll_loss2d
    nll_loss2d_forward nll_loss_forward nll_loss_nd poisson_nll_loss smooth_l1_loss soft_margin_loss
    triplet_margin_loss
""")
_GRADIENTS = _words("""
    avg_pool2d_backward convolution_backward elu_backward embedding_dense_backward gelu_backward hardtanh_backward
    leaky_relu_backward max_pool2d_with_indices_backward mse_loss_backward native_batch_norm_backward
    native_dropout_backward native_group_norm_backward native_layer_norm_backward nll_loss_backward select_backward
    sigmoid_backward silu_backward slice_backward tanh_backward threshold_backward _adaptive_avg_pool2d_backward
    _log_softmax_backward_data _scaled_dot_product_flash_attention_for_cpu_backward _softmax_backward_data
""")
_VIEWS = _words("""
    alias as_strided detach diagonal expand lift_fresh narrow permute select slice split split_with_sizes squeeze t
    transpose unbind unfold unsqueeze view view_as_complex view_as_real
""")
_MOVES = _words("""
    adjoint argwhere as_strided_scatter block_diag broadcast_tensors broadcast_to cartesian_prod cat chunk clone
    column_stack combinations concat concatenate constant_pad_nd contiguous copy diag diag_embed diagflat
    diagonal_scatter dsplit dstack expand_as fill fill_diagonal flatten flip fliplr flipud gather hsplit hstack index
    index_add index_copy index_fill index_put index_reduce index_select masked_fill masked_scatter masked_select
    matrix_H meshgrid mH moveaxis movedim mT nonzero nonzero_numpy nonzero_static numpy_T pad pad_sequence put ravel
    repeat repeat_interleave reshape reshape_as roll rot90 row_stack scatter scatter_add scatter_reduce
    select_scatter slice_scatter stack swapaxes swapdims take take_along_dim tensor_split tile to tril triu type_as
    unflatten unsafe_chunk unsafe_split unsafe_split_with_sizes view_as vsplit vstack zero
    _chunk_cat _to_copy _unsafe_index _unsafe_index_put _unsafe_masked_index _unsafe_masked_index_put_accumulate
    _unsafe_view
""")
_FACTORIES = _words("""
    arange bartlett_window bernoulli blackman_window empty empty_like empty_permuted empty_strided exponential eye
    full full_like hamming_window hann_window kaiser_window linspace logspace multinomial new_empty
    new_empty_strided new_full new_ones new_zeros normal ones ones_like rand rand_like randint randint_like randn
    randn_like randperm scalar_tensor tril_indices triu_indices uniform vander zeros zeros_like
""")
_SIZES = _words("""
    dim is_nonzero item numel size stride sym_constrain_range sym_constrain_range_for_size sym_is_contiguous
    sym_numel sym_size sym_storage_offset sym_stride _assert_async _assert_scalar _assert_tensor_metadata
    _local_scalar_dense _shape_as_tensor
""")
_LINALG = _words("""
    cholesky cholesky_ex cond cross det diagonal eig eigh eigvals eigvalsh inv inv_ex lstsq lu lu_factor matmul
    matrix_exp matrix_norm matrix_power matrix_rank multi_dot norm pinv qr slogdet solve solve_ex solve_triangular
    svd svdvals tensorinv tensorsolve vander vecdot vector_norm
""")
_SPECIAL = _words("""
    bessel_j0 bessel_j1 digamma entr erf erfc erfcx erfinv exp2 expit expm1 gammainc gammaincc gammaln i0 i0e i1 i1e
    log1p log_ndtr log_softmax logit logsumexp multigammaln ndtr ndtri polygamma psi round sinc softmax xlog1py xlogy
    zeta airy_ai bessel_y0 bessel_y1 chebyshev_polynomial_t chebyshev_polynomial_u chebyshev_polynomial_v
    chebyshev_polynomial_w hermite_polynomial_h hermite_polynomial_he laguerre_polynomial_l legendre_polynomial_p
    modified_bessel_i0 modified_bessel_i1 modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0
    scaled_modified_bessel_k1 shifted_chebyshev_polynomial_t shifted_chebyshev_polynomial_u
    shifted_chebyshev_polynomial_v shifted_chebyshev_polynomial_w spherical_bessel_j0
""")
_FFT = _words("""
    fft fft2 fftfreq fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2 irfftn rfft rfft2 rfftfreq rfftn
""")
_PRIMITIVES = _words("""
    broadcast_in_dim collapse collapse_view convert_element_type device_put fma inductor_force_stride_order iota
    prepare_softmax_online rev split_dim view_of _low_memory_max_pool_offsets_to_indices
    _low_memory_max_pool_with_offsets
""")
_CASTS = _words("bfloat16 bool byte char cpu double float half int long short type")
_PYTHON = _words("""
    abs add and_ eq floordiv ge getattr getitem gt iadd iand ifloordiv imatmul imod imul invert ior ipow isub
    itruediv ixor le lshift lt matmul mod mul ne neg or_ pos pow rshift setitem sub truediv xor
""")
_MODULES = _words("""
    AdaptiveAvgPool#d AdaptiveMaxPool#d AlphaDropout AvgPool#d BatchNorm#d CELU ChannelShuffle CircularPad#d
    ConstantPad#d Conv#d ConvTranspose#d Dropout Dropout#d ELU Embedding FeatureAlphaDropout Flatten Fold GELU GLU
    GroupNorm Hardshrink Hardsigmoid Hardswish Hardtanh Identity InstanceNorm#d LayerNorm LeakyReLU Linear
    LocalResponseNorm LogSigmoid LogSoftmax LPPool#d MaxPool#d Mish PixelShuffle PixelUnshuffle PReLU ReflectionPad#d
    ReLU ReLU6 ReplicationPad#d RMSNorm RReLU SELU Sigmoid SiLU Softmax Softmax2d Softmin Softplus Softshrink
    Softsign Tanh Tanhshrink Threshold Unflatten Unfold Upsample UpsamplingBilinear2d UpsamplingNearest2d ZeroPad#d
""")
TENSOR_ATTRIBUTES = _words("T mT H mH data real imag values indices")
"""All that `getattr` may fetch."""


def _in_each_rank(names: frozenset[str]) -> frozenset[str]:
    return frozenset(name.replace("#", rank) for name in names for rank in "123")


_PURE = _ELEMENTWISE.union(
    _ACTIVATIONS,
    _REDUCTIONS,
    _PRODUCTS,
    _LAYERS,
    _in_each_rank(_LAYERS_OF_EACH_RANK),
    _LOSSES,
    _GRADIENTS,
    _VIEWS,
    (f"{name}_copy" for name in _VIEWS),
    _MOVES,
    _FACTORIES,
    _SIZES,
    (f"linalg_{name}" for name in _LINALG),
    (f"special_{name}" for name in _SPECIAL),
    (f"fft_{name}" for name in _FFT),
)
_FUNCTIONS = _PURE | {f"{name}_" for name in _PURE}
LISTED = {
    "torch": _FUNCTIONS,
    "torch.Tensor": _FUNCTIONS | _CASTS,
    "torch.nn.functional": _FUNCTIONS,
    "torch.nn": _in_each_rank(_MODULES),
    "torch.linalg": _LINALG,
    "torch.special": _SPECIAL,
    "torch.operator": _PYTHON,
    "torch.ops.aten": _FUNCTIONS,
    "torch.ops.prims": _PURE | _PRIMITIVES,
}
"""The names in each namespace. Not every one of them exists there."""
_LIVE: set[str] = set()


def admit(op: str) -> str:
    """Allow, in this process, an operator that the caller's own live program calls, such as a custom one."""
    _LIVE.add(op.partition("@")[0])
    return op


def is_allowed(op: str) -> bool:
    """`op` is a dotted path, and may end in `@overload`."""
    if not re.fullmatch(r"[\w.]+(@\w+)?", op, re.ASCII):
        return False
    path = op.partition("@")[0]
    space, _, name = path.rpartition(".")
    return name in LISTED.get(space, ()) or path in _LIVE
