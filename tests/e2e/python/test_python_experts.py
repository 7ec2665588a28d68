"""Gated products, grouped products and layers of experts, on host arrays and on stand-ins for a GPU's."""

import numpy as np
import pytest

import gemmd
from support import ROOT, layers
from support.interpreter import Python
from support.layers import BF16, HOST
from support.raw import Raw

TYPES = [BF16, np.float16, np.float32, np.float64]


@pytest.fixture
def on_cpu(cpu_daemon):
    gemmd.connect(cpu_daemon.socket)


@pytest.mark.parametrize("seed", range(12))
def test_a_seeded_sweep_on_the_cpu_device(on_cpu, seed):
    layers.sweep(HOST, seed, TYPES, 200)


def test_operands_too_large_for_one_message(on_cpu):
    layers.check_rows(HOST, 0, np.float32, 9, 2100, 600, 700, bias=True)
    layers.check_gated(HOST, 0, np.float32, "swiglu", 2100, 300, 40)
    layers.check_experts(HOST, 0, np.float32, "geglu", 1024, 2, 1500, 40, 24, bias=True)


@pytest.mark.parametrize("method", ["int4", "mxfp4", "fp8_block"])
def test_quantised_weights(on_cpu, method):
    x, weights, values = layers.check_quantized(HOST, 0, BF16, "swiglu", method, 3, 2, 20, 160, 96, bias=True)
    ends = np.array([4, 4, 19])
    for own in (weights, gemmd.put(weights)):
        found = gemmd.grouped_matmul(x, own.T, ends)
        layers.assert_within(found, *layers.expected_groups(x, values.swapaxes(1, 2), ends, None, BF16))
    found = gemmd.linear(x, weights[1], activation="geglu")
    layers.assert_within(found, *layers.gate(*layers.product(x, values[1].T), "geglu", BF16))
    with pytest.raises(gemmd.Error, match="cannot cut the k of a quantised weight"):
        gemmd.grouped_matmul(x, weights[0].T, ends)


def test_the_forms_of_grouped_mm(on_cpu):
    random, ends = np.random.default_rng(0), [2, 2, 5]
    a, b = random.integers(-3, 4, (2, 3, 6, 6)).astype("f4")
    spans = layers.spans(np.array(ends), 6)
    rows, columns = np.zeros((2, 6, 6), "f4")
    for group, span in enumerate(spans):
        rows[span], columns[:, span] = a[0, span] @ b[group], a[group] @ b[0, :, span]
    assert np.array_equal(gemmd.grouped_matmul(a[0], b, ends), rows)
    assert np.array_equal(gemmd.grouped_matmul(a[0], gemmd.put(b), ends), rows)
    assert np.array_equal(gemmd.grouped_matmul(a, b[0], ends), columns)
    assert np.array_equal(gemmd.grouped_matmul(a[0], b[0], ends), [a[0, :, s] @ b[0, s] for s in spans])
    assert np.array_equal(gemmd.grouped_matmul(a, b), a @ b)
    assert np.array_equal(gemmd.grouped_matmul(a[0, :, :0], b[0, :0], [0, 0]), np.zeros((2, 6, 6)))
    assert gemmd.grouped_matmul(a[0, :0], b, [0, 0, 0]).shape == (0, 6)
    assert gemmd.grouped_matmul(a[0].astype("f2"), b.astype("f2"), ends, out_dtype="f32").dtype == "f4"


def test_views_and_resident_weights_give_the_same_results(on_cpu):
    x, gate_up, down, index, weight, _ = layers.draw_experts(1, np.float32, 4, 3, 10, 12, 5)
    wanted = gemmd.experts(x, gate_up, down, index, weight)

    def spread(array):
        return np.repeat(array, 2, -1)[..., ::2]

    def padded(array):
        return np.concatenate([array, array], -1)[..., : array.shape[-1]]

    for view in (spread, padded, np.asfortranarray):
        assert np.allclose(gemmd.experts(*map(view, (x, gate_up, down, index, weight))), wanted, atol=1e-5)
    assert np.array_equal(gemmd.experts(x, gemmd.put(gate_up), gemmd.put(down), index, weight), wanted)
    assert gemmd.experts(x[:0], gate_up, down, index[:0], weight[:0]).shape == (0, 12)
    gated = gemmd.linear(x, gate_up[0], activation="swiglu")
    for shaped in (x.reshape(2, 5, 12), padded(x).reshape(2, 5, 12), np.asfortranarray(x.reshape(2, 5, 12))):
        assert np.array_equal(
            gemmd.linear(shaped, gemmd.put(gate_up[0]), activation="SwiGLU"), gated.reshape(2, 5, 5)
        )
    assert np.allclose(gemmd.linear(x[3], gate_up[0], activation="swiglu"), gated[3], atol=1e-5)


X, B, DOWN = np.ones((4, 6), "f4"), np.ones((2, 6, 6), "f4"), np.ones((2, 6, 3), "f4")
INDEX, WEIGHT = np.zeros((4, 1), "i8"), np.ones((4, 1), "f4")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gemmd.grouped_matmul(X, B, [3, 2]), r"offsets\[1\] is 2, and must be from 3 to 4"),
        (lambda: gemmd.grouped_matmul(X, B, [3, 5]), r"offsets\[1\] is 5"),
        (lambda: gemmd.grouped_matmul(X, B, [-1, 4]), r"offsets\[0\] is -1"),
        (lambda: gemmd.grouped_matmul(X, B, [1, 2**32 + 2]), "int32 cannot"),
        (lambda: gemmd.grouped_matmul(X, B, [1.0, 2.0]), "must be int32"),
        (lambda: gemmd.grouped_matmul(X, B, [0, 1, 4]), r"must be \(2,\)"),
        (lambda: gemmd.grouped_matmul(X, B), "offsets must be given"),
        (lambda: gemmd.grouped_matmul(X, B[0], [0] * 1025), "from 1 to 1024"),
        (lambda: gemmd.grouped_matmul(X, B.astype("f2"), [1, 4]), "one type"),
        (lambda: gemmd.grouped_matmul(X.astype("i1"), B.astype("i1"), [1, 4]), "must be f16, bf16"),
        (lambda: gemmd.linear(X, B[0, :5], activation="swiglu"), r"\(2n, k\)"),
        (lambda: gemmd.experts(X, B, DOWN, INDEX - 1, WEIGHT), r"index\[0, 0\] is -1"),
        (lambda: gemmd.experts(X, B, B, INDEX, WEIGHT), r"must be \(2, 6, 3\)"),
        (lambda: gemmd.experts(X, B, DOWN, INDEX, WEIGHT.T), "both must be"),
        (lambda: gemmd.experts(X, B, DOWN, INDEX, WEIGHT, activation="relu"), "one of 'swiglu'"),
        (lambda: gemmd.experts(gemmd.put(X), B, DOWN, INDEX, WEIGHT), "only weights"),
    ],
)
def test_a_bad_call_is_refused_with_its_cause(on_cpu, call, message):
    with pytest.raises(gemmd.Error, match=message):
        call()


def test_a_layer_that_does_not_fit_is_refused_until_its_weights_are_resident(start_daemon):
    gemmd.connect(start_daemon("--set", "device_bytes=8M").socket)
    a, b = np.ones((2, 1024), "f4"), np.ones((5, 1024, 256), "f4")
    with pytest.raises(gemmd.Error, match="make its weights resident"):
        gemmd.grouped_matmul(a, b, [0, 1, 1, 2, 2])
    assert (gemmd.grouped_matmul(a, gemmd.put(b), [0, 1, 1, 2, 2]) == 1024).all()


def test_the_daemon_clamps_offsets_that_a_client_did_not_check(cpu_daemon):
    a, b = np.ones((4, 1), "f4"), np.arange(1, 4, dtype="f4")
    with Raw(cpu_daemon.socket) as client:
        for ends, wanted in (([2, 1, 9], [1, 1, 3, 3]), ([-5, 3, -1], [2, 2, 2, 0])):
            operands = {
                "a": {"type": "f32", "data": a.tobytes()},
                "b": {"data": b.tobytes(), "batch_stride": 1},
                "offsets": {"data": np.array(ends, "i4").tobytes()},
            }
            reply = client.call("grouped_gemm", m=4, n=1, k=1, batch=3, grouping="rows", **operands)
            assert np.frombuffer(reply["data"], "f4").tolist() == wanted


POSING = """
from support import layers
from support.posing_arrays import *

F16, HOST = np.float16, layers.HOST
ON = layers.Place(LikeCupy.of, lambda array: finish_stream() or array.host)
"""


def test_plans_on_the_fake_driver(fake_daemon):
    """Each case costs a compile or two, so the GPU's tests have the sweep."""
    paths = f"{ROOT}/client/python:{ROOT}/tests"
    with Python(POSING, {**fake_daemon.gpus.env, **fake_daemon.client_env, "PYTHONPATH": paths}) as python:
        python("layers.check_bad_routing(ON, F16)")
        kernel = "sm90_f16_rc_f16_128x8x64_1x1_s4_swap_direct_by2_grouped_bias_f16_swiglu"
        python(f"layers.check_experts(ON, 1, F16, 'swiglu', 4, 3, 9, 20, 70, bias=True, kernel='{kernel}')")
        kernel = kernel.replace("grouped", "grouped_gather")
        python(f"layers.check_experts(ON, 1, F16, 'swiglu', 4, 3, 9, 24, 70, bias=True, kernel='{kernel}')")
        python("bool(layers.check_quantized(HOST, 0, F16, 'clamped_swiglu', 'int4', 2, 2, 3, 128, 128))")
        python("layers.check_gated(ON, 0, F16, 'clamped_swiglu', 3, 5, 8)")
        python("layers.check_gate_passes(ON, 0, F16, 'swiglu', 3, 16, True)")
        python("layers.check_combine(ON, 0, F16, 5, 3, 8)")
