"""Layers in the checkpoint formats, packed here from the formats' layouts, with the values that they mean."""

import ml_dtypes
import numpy as np

GGUF_TYPES = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K", "MXFP4"]
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def words(fields, bits, order=None):
    """Packs the last axis into int32, the first field lowest."""
    per_word = 32 // bits
    padded = np.pad(fields, [(0, 0), (0, -fields.shape[1] % per_word)]).astype(np.uint32)
    grouped = padded.reshape(len(fields), -1, per_word)[..., order or slice(None)]
    return np.ascontiguousarray(
        (grouped << bits * np.arange(per_word, dtype=np.uint32)).sum(-1, np.uint32).view(np.int32)
    )


def integer_layer(format, n, k, group, *, bits=4, symmetric=False, shuffled=False, whole=False, seed=0):
    """The tensors of "gptq", "gptq_v2" or "awq", and the weight, which with `whole` is small integers."""
    rng, groups = np.random.default_rng(seed), -(-k // group)
    codes = rng.integers(0, 2**bits, (n, k))
    zeros = np.full((n, groups), 2 ** (bits - 1)) if symmetric else rng.integers(0, 2**bits, (n, groups))
    scales = (rng.integers(1, 3, (n, groups)) if whole else rng.uniform(0.001, 0.02, (n, groups))).astype(
        "f2"
    )
    g_idx = (rng.permutation(k) if shuffled else np.arange(k)).astype(np.int32) // group
    weight = (codes - zeros[:, g_idx]).astype("f4") * scales[:, g_idx]
    if format == "awq":
        tensors = {"qweight": words(codes.T, 4, AWQ_ORDER), "qzeros": words(zeros.T, 4, AWQ_ORDER)}
    else:
        stored = words(zeros.T, bits) - (format == "gptq") * words(np.ones_like(zeros.T), bits)
        tensors = {"qweight": words(codes, bits).T.copy(), "qzeros": stored, "g_idx": g_idx}
    return tensors | {"scales": scales.T.copy()}, weight


def fp8_block_layer(n, k, seed=0):
    rng = np.random.default_rng(seed)
    codes = rng.normal(0, 60, (n, k)).astype(ml_dtypes.float8_e4m3fn)
    scales = rng.uniform(0.001, 0.01, (-(-n // 128), -(-k // 128))).astype("f4")
    weight = codes.astype("f4") * scales.repeat(128, 0).repeat(128, 1)[:n, :k]
    return {"weight": codes, "weight_scale_inv": scales}, weight


def gguf_blocks(name, n, k, seed=0):
    """Random blocks with tame scales, and what the gguf package makes of them."""
    import gguf

    type = gguf.GGMLQuantizationType[name]
    weights, size = gguf.GGML_QUANT_SIZES[type]
    rng = np.random.default_rng(seed)
    blocks = rng.integers(0, 256, (n, k // weights, size), np.uint8)
    if name == "MXFP4":
        blocks[..., 0] = rng.integers(120, 128, blocks.shape[:2])
    else:
        start, count = (208, 1) if name == "Q6_K" else (0, 1 if name.endswith("_0") else 2)
        blocks[..., start : start + 2 * count] = (
            rng.normal(0, 0.002, (*blocks.shape[:2], count)).astype("f2").view("u1")
        )
    blocks = blocks.reshape(n, -1)
    return blocks, gguf.dequantize(blocks, type)


def assert_product(found, x, weight, bias=0, *, strict=False):
    """Within the rounding of the result and of f32 sums. The weight is rounded to x's type, or, unless the
    precision was strict, perhaps not at all."""
    step, terms = float(ml_dtypes.finfo(x.dtype).eps), x.astype("f8")

    def fits(values):
        wanted = terms @ values.T + bias
        bound = step * abs(wanted) + x.shape[-1] * 2.0**-23 * (abs(terms) @ abs(values.T)) + 2.0**-24
        return found.shape == wanted.shape and np.all(abs(found.astype("f8") - wanted) <= bound)

    assert fits(weight.astype(x.dtype).astype("f8")) or (not strict and fits(weight.astype("f8")))
