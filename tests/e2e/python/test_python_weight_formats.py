"""The readers and the quantiser, against each format's own library where there is one."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gemmd
from gemmd import QuantizedWeight
from support.quantized import GGUF_TYPES, fp8_block_layer, gguf_blocks, integer_layer

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("name", GGUF_TYPES)
def test_gguf_blocks_have_the_values_that_the_gguf_package_gives(name):
    blocks, values = gguf_blocks(name, 70, 768 if name.endswith("K") else 160)
    assert_array_equal(QuantizedWeight.from_gguf(blocks, name).dequantize(), values, strict=True)
    stack = QuantizedWeight.from_gguf(blocks.reshape(2, 35, -1), name.lower())
    assert_array_equal(stack.dequantize(), values.reshape(2, 35, -1))
    assert_array_equal(stack[-1].dequantize(), values[35:])


@pytest.mark.parametrize(
    ("format", "k", "group", "options", "type"),
    [
        ("gptq", 256, 128, {"symmetric": True}, "int4g128f16"),
        ("gptq", 256, 32, {}, "int4g32f16z"),
        ("gptq", 192, 128, {}, "int4g128f16z"),
        ("gptq", 200, 200, {}, "int4g128f16z"),
        ("gptq", 320, 64, {"shuffled": True}, "int4g64f16z"),
        ("gptq", 256, 128, {"bits": 8}, "int8g128f16z"),
        ("gptq_v2", 288, 48, {}, "int4g16f16z"),
        ("gptq_v2", 328, 128, {"bits": 8, "symmetric": True, "shuffled": True}, "int8g128f16"),
        ("awq", 512, 256, {}, "int4g128f16z"),
        ("awq", 328, 64, {}, "int4g64f16z"),
    ],
)
def test_gptq_and_awq(format, k, group, options, type):
    tensors, values = integer_layer(format, 72, k, group, **options)
    weight = QuantizedWeight.from_checkpoint(tensors, format)
    assert (weight.shape, weight.type) == ((72, k), type)
    assert_array_equal(weight.dequantize(), values)


def test_a_short_last_group_that_the_shapes_hide_needs_its_size():
    tensors, values = integer_layer("awq", 8, 192, 128)
    assert_array_equal(QuantizedWeight.from_checkpoint(tensors, "awq", group_size=128).dequantize(), values)
    with pytest.raises(ValueError, match="groups of 96 or of 128"):
        QuantizedWeight.from_checkpoint(tensors, "awq")


def test_equal_groups_need_no_size_where_no_power_of_two_fits():
    tensors, values = integer_layer("awq", 8, 480, 96)
    assert_array_equal(QuantizedWeight.from_checkpoint(tensors, "awq").dequantize(), values)


@pytest.mark.parametrize(
    ("bits", "stored", "zeros"),
    [
        (4, [0x7777773F], [0, 5, 8, 8, 8, 8, 8, 8]),
        (4, [0xEEEEEEEF], [0] * 8),
        (8, [0x7F7F03FF, 0xFEFEFEFF], [0, 5, 128, 128, 0, 0, 0, 0]),
    ],
)
def test_a_gptq_zero_of_0_has_borrowed_from_its_neighbour(bits, stored, zeros):
    """The words are as GPTQModel saves them."""
    tensors = {
        "qweight": np.zeros((bits, 8), "i4"),
        "qzeros": np.array([stored], "u4").view("i4"),
        "scales": np.ones((1, 8), "f2"),
    }
    assert (-QuantizedWeight.from_checkpoint(tensors, "gptq").dequantize()[:, 0]).tolist() == zeros


@pytest.mark.parametrize(
    ("bits", "symmetric", "group", "dtype"),
    [
        (4, True, 128, "bfloat16"),
        (4, False, 32, "float16"),
        (8, False, None, "float32"),
        (8, True, 64, "float16"),
    ],
)
def test_pack_quantized_has_the_values_that_compressed_tensors_gives(bits, symmetric, group, dtype):
    import torch
    from compressed_tensors.compressors import PackedQuantizationCompressor as Compressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme

    torch.manual_seed(0)
    n, k = 70, 256 if group else 203
    options = QuantizationArgs(
        num_bits=bits, symmetric=symmetric, group_size=group, strategy="group" if group else "channel"
    )
    scheme, shape = QuantizationScheme(targets=[], weights=options), (n, k // (group or k))
    scale = ((torch.rand(shape) + 1) * 2.0 ** (1 - bits)).to(getattr(torch, dtype))
    zero = torch.randint(-3, 4, shape, dtype=torch.int8) * (not symmetric)
    tensors = Compressor.compress(
        {"weight": torch.randn(n, k), "weight_scale": scale, "weight_zero_point": zero}, scheme
    )
    wanted = Compressor.decompress(tensors | {"weight_scale": scale.float()}, scheme)["weight"]
    assert torch.equal(QuantizedWeight.from_checkpoint(tensors, "pack_quantized").dequantize(), wanted)
    if not symmetric:  # as older files have them
        older = QuantizedWeight.from_checkpoint(tensors | {"weight_zero_point": zero}, "pack_quantized")
        assert torch.equal(older.dequantize(), wanted)


def test_mxfp4_has_the_values_that_transformers_gives():
    import torch
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    blocks = torch.from_numpy(RNG.integers(0, 256, (2, 70, 5, 16), np.uint8))
    scales = torch.from_numpy(RNG.integers(100, 140, (2, 70, 5), np.uint8))
    weight = QuantizedWeight.from_checkpoint(
        {"down_proj_blocks": blocks, "down_proj_scales": scales}, "mxfp4"
    )
    assert torch.equal(weight.dequantize(torch.bfloat16), convert_moe_packed_tensors(blocks, scales).mT)


def test_fp8_by_block_by_row_and_by_tensor():
    tensors, values = fp8_block_layer(200, 300)
    assert_array_equal(QuantizedWeight.from_checkpoint(tensors, "fp8_block").dequantize(), values)
    codes = tensors["weight"]
    powers = QuantizedWeight.from_checkpoint(
        {"weight": codes, "weight_scale_inv": np.full((2, 3), 125, "u1")}, "fp8_block"
    )
    assert_array_equal(powers.dequantize(), codes.astype("f4") / 4)
    for scale in RNG.random((200, 1), "f4"), np.float32(0.3):
        weight = QuantizedWeight.from_checkpoint({"weight": codes, "weight_scale": scale}, "fp8")
        assert_array_equal(weight.dequantize(), codes.astype("f4") * scale)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
@pytest.mark.parametrize(("method", "levels"), [("int4", 7), ("int8", 127)])
@pytest.mark.parametrize("group", [16, 48, 128, -1])
def test_integers_are_within_half_a_step(dtype, method, levels, group):
    weight = (RNG.normal(size=(70, 384)) * np.logspace(-3, 3, 70)[:, None]).astype(dtype)
    found = gemmd.quantize(weight, method, group).dequantize()
    groups = weight.astype("f8").reshape(70, -1, 384 if group < 0 else group)
    step = abs(groups).max(-1, keepdims=True) / levels * 1.008 + 2.0**-24
    assert np.all(abs(found.reshape(groups.shape) - groups) <= step / 2)


@pytest.mark.parametrize(("method", "rows"), [("fp8", 1), ("fp8_block", 128)])
def test_fp8_fills_the_range_of_e4m3(method, rows):
    weight = RNG.normal(size=(256, 256)).astype("f4")
    blocks = weight.reshape(-1, rows, 2, 128)
    scale = abs(blocks).max((1, 3), keepdims=True) / 448
    wanted = ((blocks / scale).astype(ml_dtypes.float8_e4m3fn) * scale).reshape(weight.shape)
    assert (
        np.mean(np.isclose(gemmd.quantize(weight, method).dequantize(), wanted, rtol=1e-6, atol=0)) > 0.9999
    )


def test_mxfp4_is_rounded_as_the_gguf_package_rounds_it():
    import gguf

    weight, type = RNG.normal(size=(70, 160)).astype("f4"), gguf.GGMLQuantizationType.MXFP4
    assert_array_equal(
        gemmd.quantize(weight, "mxfp4").dequantize(), gguf.dequantize(gguf.quantize(weight, type), type)
    )


@pytest.mark.parametrize("method", ["int4", "int8", "fp8", "mxfp4", "fp8_block"])
def test_zeros_and_the_ends_of_the_range_stay_finite(method):
    weight = np.array([[0, 0], [65504, -65504], [6e-8, 0]], "f2")
    found = gemmd.quantize(weight, method).dequantize("f16")
    assert np.isfinite(found).all() and not found[0].any() and found[1, 0] >= 49152


GPTQ, AWQ = (integer_layer(format, 16, 64, 32)[0] for format in ("gptq", "awq"))
MXFP4 = {"blocks": np.zeros((2, 2, 16), "u1"), "scales": np.zeros((2, 2), "u1")}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"scales": None}, "scales is missing"),
        ({"scales": GPTQ["scales"][:1]}, r"qzeros has the shape \[2, 2\]"),
        ({"qweight": GPTQ["qweight"][:, :8]}, r"qweight has the shape \[8, 8\]"),
        ({"qweight": GPTQ["qweight"].astype("f4")}, "qweight is F32"),
        ({"qweight": GPTQ["qweight"][:0]}, "qweight is empty"),
        ({"qzeros": GPTQ["qzeros"][:, :1]}, "reads 4 bits and 8"),
        ({"g_idx": GPTQ["g_idx"] + 1}, r"g_idx\[32\] is 2"),
        ({"g_idx": GPTQ["g_idx"][1:]}, "g_idx must be a vector"),
        ({"g_idx": (np.arange(64) > 4).astype("i4")}, "not multiples of 16"),
        ({"global_scale": np.ones(1)}, "no use for the tensor global_scale"),
    ],
)
def test_a_bad_layer_is_refused_by_the_name_of_its_tensor(change, words):
    with pytest.raises(ValueError, match=words):
        QuantizedWeight.from_checkpoint(GPTQ | change, "gptq")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: QuantizedWeight.from_checkpoint(GPTQ, "exl2"), "unknown format 'exl2'"),
        (lambda: QuantizedWeight.from_checkpoint(GPTQ, "awq"), "qweight has the shape"),
        (lambda: QuantizedWeight.from_checkpoint(AWQ, "awq", -1), "2 groups, but 64 inputs in groups of 64"),
        (lambda: QuantizedWeight.from_checkpoint(MXFP4, "mxfp4", 48), "groups of 32, not 48"),
        (lambda: QuantizedWeight.from_checkpoint(fp8_block_layer(2, 192)[0], "fp8_block", 96), "not 96"),
        (lambda: QuantizedWeight.from_gguf(np.zeros((2, 110), "u1"), "Q3_K"), "its type is Q3_K"),
        (lambda: QuantizedWeight.from_gguf(np.zeros((2, 35), "u1"), "Q8_0"), "a block of Q8_0 has 34"),
        (lambda: QuantizedWeight.from_gguf(np.full((2, 17), 255, "u1"), "MXFP4"), "is NaN"),
        (lambda: gemmd.quantize(np.ones((2, 64)), "int3"), "unknown method"),
        (lambda: gemmd.quantize(np.ones((2, 64)), "int4", 24), "multiple of 16"),
        (lambda: gemmd.quantize(np.ones((2, 64)), "mxfp4", 64), "groups of 32"),
        (lambda: gemmd.quantize(np.ones(64), "int4"), "1 dimensions"),
        (lambda: gemmd.quantize(np.ones((2, 64), int), "int4"), "is I64"),
        (lambda: gemmd.quantize(np.array([[1], [np.nan]]), "int8"), "row 1 of the weight holds a NaN"),
    ],
)
def test_other_refusals(call, words):
    with pytest.raises(gemmd.Error, match=words):
        call()
