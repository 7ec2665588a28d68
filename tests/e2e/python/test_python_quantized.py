"""Products with quantised weights: through the daemon, resident, and on PyTorch's tensors."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gemmd
from gemmd import QuantizedWeight
from support.quantized import assert_product, gguf_blocks, integer_layer

RNG = np.random.default_rng(0)


def whole_layer(n, k, **options):
    tensors, values = integer_layer("gptq", n, k, 64, whole=True, **options)
    return QuantizedWeight.from_checkpoint(tensors, "gptq"), values


def whole_numbers(*shape):
    """Mostly zeros, so that f16 holds every sum."""
    return (RNG.integers(-1, 2, shape) * (RNG.random(shape) < 0.3)).astype("f2")


@pytest.fixture
def on_any(any_daemon):
    gemmd.connect(any_daemon.socket)


@pytest.fixture
def on_cpu(cpu_daemon):
    gemmd.connect(cpu_daemon.socket)


def test_small_integers_are_exact_with_the_weight_on_the_host_or_resident(on_any):
    weight, values = whole_layer(139, 328)
    x, resident = whole_numbers(2, 3, 328), gemmd.put(weight)
    assert_array_equal(gemmd.linear(x, weight), x @ values.T)
    assert_array_equal(gemmd.linear(x[0, 0], resident), x[0, 0] @ values.T)
    assert_array_equal(gemmd.linear(x, resident[64:]), x @ values[64:].T)
    assert_array_equal(resident.T.numpy(), values.T)


def test_the_whole_epilogue_and_any_layout(on_cpu):
    weight, values = whole_layer(139, 328)
    x, c, bias = np.asfortranarray(whole_numbers(5, 328)), whole_numbers(5, 139), whole_numbers(139)
    out = np.empty((5, 139), "f4", order="F")
    gemmd.matmul(x, weight.T, c=c, alpha=2, beta=3, bias=bias, scale_b=bias, activation="relu", out=out)
    assert_array_equal(out, np.maximum(2 * (x @ values.T) * bias + 3 * c + bias, 0))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", ["Q4_K", "Q6_K", "MXFP4"])
def test_the_weight_is_rounded_to_the_type_of_x(on_cpu, dtype, name):
    blocks, values = gguf_blocks(name, 70, 1280)
    x = RNG.normal(size=(3, 1280)).astype(dtype)
    assert_product(gemmd.linear(x, QuantizedWeight.from_gguf(blocks, name)), x, values, strict=True)


def test_strict_precision_rounds_each_weight_even_for_few_rows(on_any):
    weight = gemmd.quantize(RNG.normal(size=(70, 256)).astype("f4"), "int8")
    found = gemmd.matmul(np.eye(3, 256, dtype="f2"), weight.T, precision="strict", out_dtype="f32")
    assert_array_equal(found, weight.dequantize("f16")[:, :3].T)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_that_rounding_is_to_nearest_even_over_the_whole_range(on_cpu, dtype):
    scales = np.ldexp(RNG.integers(1, 2**13, (2000, 1)), RNG.integers(-40, 4, (2000, 1))).astype("f4")
    codes = np.ones((2000, 1), ml_dtypes.float8_e4m3fn)
    weight = QuantizedWeight.from_checkpoint({"weight": codes, "weight_scale": -scales}, "fp8")
    assert_array_equal(
        gemmd.matmul(np.ones(1, dtype), weight.T, out_dtype="f32"), -scales[:, 0].astype(dtype).astype("f4")
    )


def test_a_product_that_is_cut_into_panels(start_daemon):
    gemmd.connect(start_daemon(config="device_bytes = 256K").socket)
    weight, values = whole_layer(300, 3000)
    x = whole_numbers(40, 3000)
    assert weight.nbytes > 512 << 10
    assert_array_equal(gemmd.matmul(x, weight.T, out_dtype="f32"), x @ values.T)


def test_a_weight_with_g_idx_keeps_its_order_wherever_it_goes(on_cpu):
    weight, values = whole_layer(72, 256, shuffled=True)
    x = whole_numbers(3, 256)
    stored = gemmd.put(weight, name="sorted")
    for own in (
        weight,
        pickle.loads(pickle.dumps(weight)),
        stored,
        gemmd.get("sorted"),
        gemmd.put(weight)[:64],
    ):
        assert_array_equal(gemmd.linear(x, own), x @ values[: own.shape[0]].T)
    assert_array_equal(pickle.loads(pickle.dumps(stored)).numpy(), values)
    gemmd.remove("sorted")
    gemmd.put(x, name="taken")
    with pytest.raises(gemmd.Error, match="taken"):
        gemmd.put(weight, name="taken")
    for name in "sorted#order", "taken#order":
        with pytest.raises(gemmd.Error, match="no tensor"):
            gemmd.get(name)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda w, x: gemmd.linear(x.astype("f4"), w), "float16 or bfloat16, not float32"),
        (lambda w, x: gemmd.linear(x[:, :100], w), "100 columns"),
        (lambda w, x: gemmd.matmul(x, w), "is used transposed"),
        (lambda w, x: gemmd.matmul(x, gemmd.put(w)), "is used transposed"),
        (lambda w, x: gemmd.matmul(w, x.T), "only b can be"),
        (lambda w, x: gemmd.put(w.T), "not its transpose"),
        (lambda w, x: gemmd.quantize(gemmd.put(x), "int4"), "not a resident tensor"),
        (lambda w, x: w.to(gemmd.put(x)), "not a resident tensor"),
        (lambda w, x: QuantizedWeight.from_checkpoint({}, "mxfp4", 48), "groups of 32, not 48"),
        (lambda w, x: gemmd.put(w)[8:], "multiples of 64 rows"),
        (lambda w, x: gemmd.put(w)[:8], "multiples of 64 rows"),
    ],
)
def test_refusals(on_cpu, call, words):
    with pytest.raises(gemmd.Error, match=words):
        call(whole_layer(128, 128)[0], whole_numbers(2, 128))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    gemmd.connect(request.getfixturevalue("cpu_daemon" if request.param == "cpu" else "gpu_daemon").socket)
    return request.param


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("activation", [None, "relu"])
def test_gradients_of_the_input_and_the_bias(device, activation, compiled):
    import torch

    weight, values = whole_layer(72, 200, shuffled=True)
    weight, values = weight.to(torch.empty(0, device=device)), torch.from_numpy(values).half().to(device)
    x, bias, grad = (
        torch.from_numpy(whole_numbers(*shape)).to(device) for shape in [(2, 3, 200), (72,), (2, 3, 72)]
    )
    inputs = x.requires_grad_(), bias.requires_grad_()

    def layer(x, bias):
        return gemmd.linear(x, weight, bias, activation=activation)

    backend = "inductor" if device == "cuda" else "aot_eager"
    found = (torch.compile(layer, backend=backend, fullgraph=True) if compiled else layer)(*inputs)
    wanted = x @ values.T + bias
    wanted = wanted.relu() if activation else wanted
    assert torch.equal(found, wanted)
    for own, theirs in zip(*(torch.autograd.grad(y, inputs, grad) for y in (found, wanted)), strict=True):
        assert torch.equal(own, theirs)


def test_forward_mode_is_refused_and_not_taken_for_zero(on_cpu):
    import torch

    weight, x = whole_layer(72, 200)[0], torch.ones(200).half()
    with pytest.raises(gemmd.Error, match="no forward-mode"):
        torch.func.jvp(lambda x: gemmd.linear(x, weight), (x,), (x,))


def test_a_layer_takes_only_the_state_of_its_own_packed_type():
    import torch

    own, same, other = (
        gemmd.torch.QuantizedLinear(gemmd.quantize(RNG.normal(size=(64, 128)).astype(dtype), "int4"))
        for dtype in ("f2", "f2", "f4")
    )
    own.load_state_dict(same.state_dict())
    with pytest.raises(gemmd.Error, match=r"state has int4g128bf16 .* layer has int4g128f16"):
        own.load_state_dict(other.state_dict())
    assert own.weight.shape == other.weight.shape and torch.equal(own.weight, same.weight)


def test_a_gate_on_tensors(on_cpu):
    import torch

    (weight, values), x = whole_layer(72, 200), whole_numbers(3, 200)
    x, (gate, up) = torch.from_numpy(x), torch.from_numpy(x @ values.T).chunk(2, -1)

    def gated(x):
        return gemmd.linear(x, weight, activation="swiglu")

    fused = torch.nn.functional.silu(gate.double()) * up
    for function in (gated, torch.compile(gated, backend="aot_eager", fullgraph=True)):
        torch.testing.assert_close(function(x), fused.half())
    assert torch.equal(gated(x.requires_grad_()), torch.nn.functional.silu(gate.half()) * up.half())
