"""Seeded gated products, grouped products and layers of experts, with a bound on each element's error.

A check takes `on`, which moves arrays to where the call is to find them, and back.
"""

import collections
import functools

import ml_dtypes
import numpy as np
from scipy import special

import gemmd
from gemmd import _arrays, _layers

BF16 = ml_dtypes.bfloat16
GATES = _layers.GATES
Place = collections.namedtuple("Place", "put get")
HOST = Place(lambda array: array, lambda array: array)


def normal(random, dtype, *shape, scale=1.0, by_columns=False):
    values = (scale * random.standard_normal(shape)).astype(dtype)
    return np.ascontiguousarray(values.swapaxes(-1, -2)).swapaxes(-1, -2) if by_columns else values


def random_ends(random, groups, extent):
    """Some groups are empty, one is large, and the last may end early."""
    shares = random.exponential(size=groups + 1) * (random.random(groups + 1) < 0.7) + 1e-9
    shares[random.integers(groups)] *= 5
    shares[-1] *= random.integers(2)
    return np.cumsum(random.multinomial(extent, shares / shares.sum()))[:-1].astype(np.int32)


def spans(offsets, extent):
    ends = np.maximum.accumulate(np.clip(offsets, 0, extent))
    return [slice(begin, end) for begin, end in zip([0, *ends], ends, strict=False)]


# ---- Exact values, each with the most that a correct result may differ by ----


def product(a, b, bias=0, a_error=None):
    unit = 2.0**-52 if b.dtype == np.float64 else 2.0**-23
    a, b, bias = (np.asarray(own, np.float64) for own in (a, b, bias))
    error = (a.shape[-1] + 4) * unit * (abs(a) @ abs(b) + abs(bias))
    return a @ b + bias, error if a_error is None else error + a_error @ abs(b)


def rounded(value, error, dtype):
    info = ml_dtypes.finfo(dtype)
    return value, error + float(info.eps) / 2 * (abs(value) + error) + float(info.smallest_subnormal)


def halves_of(name, n):
    return (
        (np.s_[..., ::2], np.s_[..., 1::2]) if name == "clamped_swiglu" else (np.s_[..., :n], np.s_[..., n:])
    )


def gate(value, error, name, dtype):
    halves = halves_of(name, value.shape[-1] // 2)
    g, u, g_error, u_error = (own[half] for own in (value, error) for half in halves)
    if name == "clamped_swiglu":
        g, u = np.minimum(g, 7), np.clip(u, -7, 7) + 1
    share = {
        "swiglu": lambda: special.expit(g),
        "geglu": lambda: special.ndtr(g),
        "geglu_tanh": lambda: special.expit(np.sqrt(8 / np.pi) * (g + 0.044715 * g**3)),
        "clamped_swiglu": lambda: special.expit(1.702 * g),
    }[name]()
    formula = {2: 5e-5, 4: 1e-6, 8: 1e-14}[np.dtype(dtype).itemsize] * abs(g)
    return rounded(g * share * u, (1.2 * g_error + formula) * (abs(u) + u_error) + abs(g) * u_error, dtype)


def assert_within(found, value, error):
    assert found.shape == value.shape
    wrong = ~(abs(found.astype(np.float64) - value) <= error)
    assert not wrong.any(), (
        f"{wrong.sum()} of {wrong.size} wrong, from {np.argwhere(wrong)[0]} to {np.argwhere(wrong)[-1]}: "
        f"{found[wrong][0]} for {value[wrong][0]}; {gemmd.last_report()}"
    )


def expected_groups(a, b, offsets, bias, dtype):
    if b.ndim == 2:
        parts = [product(a[:, span], b[span]) for span in spans(offsets, len(b))]
        return rounded(*np.stack(parts, 1), dtype)
    both = np.zeros((2, len(a), b.shape[2]))
    for group, span in enumerate(spans(offsets, len(a))):
        both[:, span] = product(a[span], b[group], 0 if bias is None else bias[group])
    return rounded(*both, dtype)


def expected_experts(x, gate_up, down, index, weight, biases, name):
    both = np.zeros((2, *x.shape))
    for expert in np.unique(index[(index >= 0) & (index < len(down))]):
        tokens, choices = np.nonzero(index == expert)
        first, second = (0 if own is None else own[expert] for own in biases)
        hidden, error = gate(*product(x[tokens], gate_up[expert].T, first), name, x.dtype)
        value, error = rounded(*product(hidden, down[expert].T, second, error), x.dtype)
        share = weight[tokens, choices, None].astype(np.float64)
        np.add.at(both[0], tokens, share * value)
        adding = index.shape[1] * (2.0**-52 if x.dtype == np.float64 else 2.0**-23) * abs(value)
        np.add.at(both[1], tokens, abs(share) * (error + adding))
    return rounded(*both, x.dtype)


# ---- Checks ----


@functools.cache
def _lasting(name):
    """A plan is remembered by the address of its kernel's name."""
    return name.encode()


def _moved(on, array):
    return array.to(on.put(np.zeros(1, "f4"))) if isinstance(array, gemmd.QuantizedWeight) else on.put(array)


def run(kind, on, arrays, option, kernel, max_sms=0):
    operands = [None if own is None else _arrays.operand_of(_moved(on, own)) for own in arrays]
    layer = getattr(_layers, kind)(*operands, option)
    layer.gemm.kernel, layer.gemm.max_sms = kernel and _lasting(kernel), max_sms
    return on.get(layer.run())


def check_rows(
    on, seed, dtype, groups, m, n, k, *, layouts="rc", bias=False, out=None, kernel=None, ends=None
):
    random = np.random.default_rng(seed)
    a = normal(random, dtype, m, k, by_columns=layouts[0] == "c")
    b = normal(random, dtype, groups, k, n, by_columns=layouts[1] == "c")
    offsets = random_ends(random, groups, m) if ends is None else np.array(ends, np.int32)
    a[spans(offsets, m)[-1].stop :] = np.nan
    biases = normal(random, dtype, groups, n) if bias else None
    found = run("grouped", on, (a, b, offsets, biases), out, kernel)
    assert_within(found, *expected_groups(a, b, offsets, biases, out or dtype))


def check_k(on, seed, dtype, groups, m, n, k, *, layouts="cr", out=None, kernel=None, ends=None, max_sms=0):
    """A NaN at the edge of one group must not reach its neighbours."""
    random = np.random.default_rng(seed)
    a = normal(random, dtype, m, k, by_columns=layouts[0] == "c")
    b = normal(random, dtype, k, n, by_columns=layouts[1] == "c")
    offsets = random_ends(random, groups, k) if ends is None else np.array(ends, np.int32)
    value, error = expected_groups(a, b, offsets, None, out or dtype)
    spoilt = spans(offsets, k)[groups // 2] if groups > 2 else slice(0, 0)
    for span in (spoilt, slice(spans(offsets, k)[-1].stop, k)):
        a[:, span], b[span] = np.nan, np.nan
    found = np.array(run("grouped", on, (a, b, offsets, None), out, kernel, max_sms))
    if spoilt.stop > spoilt.start:
        assert np.isnan(found[groups // 2].astype(np.float32)).all()
        found[groups // 2] = value[groups // 2] = 0
    assert_within(found, value, error)


def check_gated(on, seed, dtype, name, m, n, k, *, layouts="rc", bias=False, kernel=None):
    random = np.random.default_rng(seed)
    x = normal(random, dtype, m, k)
    weight = normal(random, dtype, 2 * n, k, scale=4 / k**0.5, by_columns=layouts[1] == "r")
    biases = normal(random, dtype, 2 * n) if bias else None
    found = run("gated", on, (x, weight, biases), name, kernel)
    assert_within(found, *gate(*product(x, weight.T, biases if bias else 0), name, dtype))


def draw_experts(seed, dtype, count, top_k, tokens, d, n, *, layouts="rc", bias=False, lowest=0):
    """Some choices repeat, and some name no expert."""
    random = np.random.default_rng(seed)
    x, by_columns = normal(random, dtype, tokens, d), layouts[1] == "r"
    gate_up = normal(random, dtype, count, 2 * n, d, scale=3 / d**0.5, by_columns=by_columns)
    down = normal(random, dtype, count, d, n, scale=1 / n**0.5, by_columns=by_columns)
    index = (random.random((tokens, top_k)) ** 2 * count).astype((np.int32, np.int64)[seed % 2])
    nowhere = random.random(index.shape) < 0.1
    huge = 2**32 if index.itemsize == 8 else 2**31 - 1
    index[nowhere] = random.choice([count, huge, lowest], nowhere.sum())
    weight = normal(random, (dtype, np.float32)[seed // 2 % 2], tokens, top_k)
    biases = [normal(random, dtype, count, width) if bias else None for width in (2 * n, d)]
    return x, gate_up, down, index, weight, biases


def check_experts(on, seed, dtype, name, *sizes, kernel=None, max_sms=0, **options):
    *arrays, biases = draw_experts(seed, dtype, *sizes, **options)
    found = run("experts", on, (*arrays, *biases), name, kernel, max_sms)
    assert_within(found, *expected_experts(*arrays, biases, name))


def check_quantized(on, seed, dtype, name, method, *sizes, kernel=None, bias=False):
    """The weights' own values are exact, so the bounds are those of 16-bit weights."""
    x, *weights, index, shares, biases = draw_experts(seed, dtype, *sizes, bias=bias)
    weights = [gemmd.quantize(own, method) for own in weights]
    found = run("experts", on, (x, *weights, index, shares, *biases), name, kernel)
    values = [own.dequantize(dtype) for own in weights]
    assert_within(found, *expected_experts(x, *values, index, shares, biases, name))
    return x, weights[0], values[0]


def check_quantized_gate(on, seed, dtype, name, method, m, n, k, *, kernel=None, bias=False):
    """A kernel that scales its sums does not round the weights, which the bound allows for."""
    random = np.random.default_rng(seed)
    x, biases = normal(random, dtype, m, k), normal(random, dtype, 2 * n) if bias else None
    weight = gemmd.quantize(normal(random, dtype, 2 * n, k, scale=4 / k**0.5), method)
    rounding = float(ml_dtypes.finfo(dtype).eps) / 2 * abs(x.astype(np.float64))
    exact = product(x, weight.dequantize(dtype).T, biases if bias else 0, rounding)
    assert_within(run("gated", on, (x, weight, biases), name, kernel), *gate(*exact, name, dtype))


def check_quantized_kernel(on, method, kernel):
    dtype, name = {"f16": np.float16, "bf16": BF16}[kernel.split("_")[1]], gate_of(kernel)
    options = {"kernel": kernel, "bias": "bias" in kernel}
    if "grouped" in kernel:
        check_quantized(on, 1, dtype, name or "swiglu", method, 5, 2, 23, 400, 320, **options)
    else:
        check_quantized_gate(on, 1, dtype, name, method, 7, 320, 1100, **options)


def check_gate_passes(on, seed, dtype, name, m, n, weighs):
    """The exact gradients are central differences, so values stay clear of the clamp's corners."""
    random = np.random.default_rng(seed)
    values, gradient = normal(random, dtype, m, 2 * n, scale=4), normal(random, dtype, m, n)
    values[abs(abs(values) - 7) < 0.01] = 1
    weight = normal(random, dtype, m, 1) if weighs else None
    exact, incoming, share = (np.float64(1 if own is None else own) for own in (values, gradient, weight))
    result, error = gate(exact, 0 * exact, name, dtype)
    found = run("gate", on, (values, weight), name, None)
    assert_within(found, *rounded(share * result, abs(share) * error, dtype))

    slopes, step = np.zeros_like(exact), 1e-5
    for half in halves_of(name, n):
        nudge = np.zeros_like(exact)
        nudge[half] = step
        above, below = (gate(own, 0 * own, name, dtype)[0] for own in (exact + nudge, exact - nudge))
        slopes[half] = share * incoming * (above - below) / (2 * step)
    found = run("gate_gradient", on, (values, weight, gradient), name, None)
    slack = (1e-7 if dtype == np.float64 else 1e-4) * abs(share) * abs(incoming).max(1, keepdims=True)
    assert_within(found[:, : 2 * n], *rounded(slopes, slack, dtype))
    if weighs:
        total, error = (own.sum(1) for own in (incoming * result, abs(incoming) * error))
        assert_within(found[:, 2 * n], *rounded(total, 4 * error, dtype))


def check_combine(on, seed, dtype, m, top_k, n):
    """Some places name no row."""
    random = np.random.default_rng(seed)
    rows, places = normal(random, dtype, 7, n), random.integers(-1, 9, (m, top_k), np.int32)
    counts = (places[..., None] == np.arange(7)).sum(1)
    value, error = product(counts, rows)
    assert_within(run("combine", on, (rows, places), None, None), *rounded(value, top_k * error, dtype))


def sweep(on, seed, types, largest):
    """One case of each operation, with the planner's own kernels. Half have widths that need repacking."""
    random = np.random.default_rng(seed)
    dtype, name, bias = types[seed % len(types)], GATES[random.integers(4)], bool(random.integers(2))
    grain, layouts = (1, 8)[random.integers(2)], ("rc", "rr", "cr", "cc")[random.integers(4)]
    m, groups = int(2 ** random.uniform(0, np.log2(4 * largest))), int(2 ** random.uniform(0, 5))
    n, k = (grain * int(own) for own in random.integers(1, largest // grain, 2))
    check_rows(on, seed, dtype, groups, m, n, k, layouts=layouts, bias=bias)
    check_k(on, seed, dtype, groups, k, n, m, layouts=layouts)
    check_gated(on, seed, dtype, name, m, n, k, layouts=layouts, bias=bias)
    check_experts(on, seed, dtype, name, groups, 1 + seed % 9, 1 + m // 4, k, n, layouts=layouts, bias=bias)


def fits(kernel, capability):
    return capability == (9, 0) if kernel.startswith(("sm90", "quant90")) else capability >= (8, 0)


def gate_of(kernel):
    return max((own for own in GATES if kernel.endswith(own)), key=len, default=None)


def check_kernel(on, kernel, seed=0):
    """Runs a kernel by its name, on sizes that end within its tiles."""
    parts = kernel.split("_")
    types = {"f16": np.float16, "bf16": BF16, "f32": np.float32, "f64": np.float64}
    layouts = parts.pop(2) if parts[0] != "portable" else "rc"
    dtype, out, m = types[parts[1]], types[parts[2]], 70 if "swap" in parts else 700
    name, options = gate_of(kernel), {"layouts": layouts, "kernel": kernel}
    if "grouped_k" in kernel:
        check_k(on, seed, dtype, 6, 136, 264, 1100, out=out, **options)
        # Few blocks, so that each takes long tiles and short ones in turn.
        check_k(
            on, seed, dtype, 4, 136, 520, 2600, out=out, ends=[1000, 1000, 1100, 2599], max_sms=4, **options
        )
        check_k(on, seed, dtype, 5, 8, 8, 128, out=out, ends=[0, 3, 63, 65, 128], **options)
    elif "grouped" not in parts:
        check_gated(on, seed, dtype, name, m // 2, 200, 520, bias="bias" in parts, **options)
    elif name:
        check_experts(
            on, seed, dtype, name, 5, 3, m // 3, 520, 200, bias="bias" in parts, max_sms=2, **options
        )
    else:
        check_rows(on, seed, dtype, 5, m, 264, 712, bias="bias" in parts, out=out, **options)
        check_rows(on, seed, dtype, 3, 41, 13, 24, bias="bias" in parts, out=out, **options)


# Between them, these reach each branch that grouping and gates add to the kernels.
SM90_KERNELS = [
    "sm90_bf16_rc_bf16_128x256x64_1x1_s4_grouped",
    "sm90_bf16_rc_bf16_128x256x64_1x2_s4_grouped_bias_bf16",
    "sm90_f16_rr_f32_128x128x64_2x1_s5_pingpong_grouped",
    "sm90_bf16_rc_bf16_64x8x64_1x1_s8_swap_direct_by2_grouped_bias_bf16",
    "sm90_bf16_cr_bf16_128x256x64_2x1_s4_grouped_k",
    "sm90_f16_cr_f32_128x128x64_1x1_s5_pingpong_grouped_k",
    "sm90_bf16_rc_bf16_128x256x64_2x1_s4_swiglu",
    "sm90_f16_rr_f16_128x128x64_1x1_s5_stream_k_bias_f16_geglu",
    "sm90_bf16_rc_bf16_64x64x64_1x1_s4_direct_geglu_tanh",
    "sm90_bf16_rc_bf16_128x256x64_1x1_s4_grouped_swiglu",
    "sm90_bf16_rr_bf16_128x256x64_1x1_s4_grouped_bias_bf16_clamped_swiglu",
    "sm90_bf16_rc_bf16_128x16x64_1x1_s6_swap_direct_by2_grouped_bias_bf16_swiglu",
    "sm90_bf16_rr_bf16_64x16x64_1x1_s8_swap_direct_by2_grouped_bias_bf16_clamped_swiglu",
    "sm90_bf16_rc_bf16_128x256x64_1x1_s4_grouped_gather_swiglu",
    "sm90_bf16_rr_bf16_128x256x64_2x1_s4_grouped_gather_bias_bf16_clamped_swiglu",
    "sm90_f16_rc_f16_128x128x64_1x1_s5_pingpong_grouped_gather_geglu",
    "sm90_bf16_rc_bf16_128x32x64_1x1_s5_swap_direct_by2_grouped_gather_swiglu",
    "sm90_bf16_rc_bf16_128x16x64_1x1_s6_swap_direct_by2_grouped_gather_swiglu",
]
OTHER_KERNELS = [
    "sm80_bf16_rc_bf16_128x128x64_s3_grouped_bias_bf16",
    "sm80_f16_rr_f16_64x16x64_s2_swap_by4_grouped",
    "sm80_bf16_cr_f32_64x64x64_s3_by2_grouped_k",
    "sm80_bf16_rc_bf16_128x128x64_s3_bias_bf16_swiglu",
    "sm80_f16_rr_f16_64x64x64_s3_by2_grouped_gather_geglu",
    "sm80_bf16_rc_bf16_128x64x64_s2_by2_grouped_gather_bias_bf16_clamped_swiglu",
    "sm80_bf16_rc_bf16_64x16x64_s2_swap_by4_grouped_gather_bias_bf16_swiglu",
    "sm80_bf16_rr_bf16_64x16x64_s2_swap_by4_grouped_bias_bf16_clamped_swiglu",
    "portable_f32_f32_64x64x16_grouped_bias_f32",
    "portable_f64_f64_32x32x16_grouped_k",
]
QUANTIZED_KERNELS = [
    ("mxfp4", "quant90_bf16_e2m1g32e8m0_rc_bf16_256x16x128_1x1_t2x4_s4_swap_grouped_bias_bf16_swiglu"),
    (
        "mxfp4",
        "quant90_bf16_e2m1g32e8m0_rc_bf16_128x8x128_1x1_t2x2_s4_swap_widen_by2_split_k2_grouped_swiglu",
    ),
    ("mxfp4", "quant90_bf16_e2m1g32e8m0_rc_bf16_64x8x128_1x1_t2x2_s4_swap_by4_split_k3_grouped"),
    ("int8", "quant90_f16_int8g128f16_rc_f16_128x8x128_1x1_t2x2_s4_swap_by2_split_k2_grouped_geglu"),
    ("int4", "quant90_f16_int4g128f16_rc_f16_128x8x128_1x1_t2x2_s4_swap_by2_stream_k_bias_f16_swiglu"),
    ("int4", "quant90_bf16_int4g128bf16_rc_bf16_128x128x128_2x1_t2x32_s4_swap_swiglu"),
    ("fp8_block", "quant80_bf16_fp8_block_rc_bf16_128x8x128_t2x2_s3_swap_widen_by2_grouped_swiglu"),
]
BAD_ENDS = [[5, 3, 40], [-7, 9, 2**31 - 1], [41, 0, -(2**31)], [-1, -1, -1]]


def check_bad_routing(on, dtype):
    """For arrays that the host cannot see."""
    for ends in BAD_ENDS:
        check_rows(on, 1, dtype, 3, 40, 24, 16, ends=ends)
        check_k(on, 1, dtype, 3, 16, 24, 130, ends=ends)
    check_k(on, 1, dtype, 2, 8, 8, 0, ends=[0, 9])
    for seed in (0, 1):
        check_experts(on, seed, dtype, "swiglu", 4, 3, 50, 16, 8, lowest=-1)
