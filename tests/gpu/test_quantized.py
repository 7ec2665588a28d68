"""Quantised weights through the Python package: each kind of form in the daemon, and a layer on a stream."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gemmd
from gemmd import QuantizedWeight
from support.quantized import assert_product, fp8_block_layer, integer_layer

BF16, RNG = ml_dtypes.bfloat16, np.random.default_rng(0)


@pytest.fixture(autouse=True)
def connected(gpu_daemon):
    gemmd.connect(gpu_daemon.socket)


def side_by_side(check, cases):
    """Their kernels are then compiled together."""
    with ThreadPoolExecutor(len(cases)) as pool:
        list(pool.map(check, cases))


def test_small_integers_are_exact_at_any_m_and_a_ragged_n():
    tensors, values = integer_layer("gptq", 333, 1096, 64, whole=True, shuffled=True)
    weight = gemmd.put(QuantizedWeight.from_checkpoint(tensors, "gptq"))

    def check(m):
        x = np.random.default_rng(m).integers(-2, 3, (m, 1096)).astype("f2")
        assert_array_equal(gemmd.matmul(x, weight.T, out_dtype="f32"), x.astype("f4") @ values.T)

    side_by_side(check, [1, 7, 16, 33, 100, 301])


def test_each_kind_of_form_multiplies_as_its_dequantised_copy():
    dense, x = RNG.normal(size=(203, 512)).astype("f4"), RNG.normal(size=(5, 512)).astype(BF16)
    weights = [gemmd.quantize(dense, method) for method in ("int4", "int8", "fp8", "mxfp4", "fp8_block")]
    for name, size in ("Q4_K", 144), ("Q6_K", 210), ("Q5_1", 192):
        blocks = RNG.integers(0, 256, (203, 2 * size), np.uint8)
        blocks[:, 1::2] &= 0x9F  # every f16 in them is then small
        weights.append(QuantizedWeight.from_gguf(blocks, name))

    def check(weight):
        assert_product(gemmd.linear(x, weight), x, weight.dequantize())
        assert_product(gemmd.matmul(x, weight.T, precision="strict"), x, weight.dequantize(), strict=True)

    side_by_side(check, weights)


def test_many_rows_by_fp8_blocks_are_within_the_rounding_of_e4m3():
    tensors, values = fp8_block_layer(300, 640)
    weight, x = (
        QuantizedWeight.from_checkpoint(tensors, "fp8_block"),
        RNG.normal(size=(200, 640)).astype(BF16),
    )
    found, wanted = gemmd.linear(x, weight).astype("f4"), x.astype("f4") @ values.T
    assert np.linalg.norm(found - wanted) < 0.04 * np.linalg.norm(wanted)
    assert_product(gemmd.matmul(x, weight.T, precision="strict"), x, values, strict=True)


def test_a_layer_follows_its_input_in_a_graph():
    torch = pytest.importorskip("torch")
    from support.gpt2 import captured

    tensors, values = integer_layer("awq", 200, 512, 128, whole=True)
    weight = QuantizedWeight.from_checkpoint(
        {name: torch.from_numpy(own) for name, own in tensors.items()}, "awq"
    )
    layer, values = gemmd.torch.QuantizedLinear(weight).cuda(), torch.from_numpy(values).cuda()
    assert torch.equal(weight.to("cuda").dequantize(), values)
    x = torch.zeros(4, 512, device="cuda", dtype=torch.bfloat16)
    graph, y = captured(lambda: layer(x))
    for _ in range(2):
        x.copy_(torch.randint(-2, 3, x.shape))
        graph.replay()
        assert torch.equal(y, (x.float() @ values.T).bfloat16())
