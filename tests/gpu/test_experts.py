"""The kernels of gated products, grouped products and layers of experts, on tensors that stay on the GPU."""

import os
import sys

import numpy as np
import pytest

import gemmd
from support import ROOT, layers, require_program, run
from support.layers import BF16

torch = pytest.importorskip("torch")


def put(array):
    if array.dtype == BF16:
        return torch.from_numpy(array.view(np.int16)).cuda().view(torch.bfloat16)
    return torch.from_numpy(array).cuda()


ON_GPU = layers.Place(put, lambda tensor: tensor.double().cpu().numpy())


@pytest.fixture(autouse=True)
def connected(gpu_daemon):
    gemmd.connect(gpu_daemon.socket)


def test_memcheck_is_clean(gpu_daemon):
    """It comes first, since it compiles the kernels of the next two tests side by side."""
    # The driver is asked about cluster sizes that it refuses, which is no fault.
    sanitizer = [require_program("compute-sanitizer"), "--error-exitcode=1", "--report-api-errors=no"]
    program = [sys.executable, ROOT / "tests/gpu/layers_for_memcheck.py", *torch.cuda.get_device_capability()]
    env = {**gpu_daemon.client_env, "PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    report = run(*sanitizer, *program, env=env, timeout=300).stdout
    assert "cases passed" in report
    assert "ERROR SUMMARY: 0 errors" in report


@pytest.mark.parametrize("kernel", layers.SM90_KERNELS + layers.OTHER_KERNELS)
def test_each_branch_of_the_kernels(kernel):
    if not layers.fits(kernel, torch.cuda.get_device_capability()):
        pytest.skip("this GPU lacks the family")
    layers.check_kernel(ON_GPU, kernel)


@pytest.mark.parametrize(("method", "kernel"), layers.QUANTIZED_KERNELS)
def test_each_branch_of_the_quantised_kernels(method, kernel):
    if not layers.fits(kernel, torch.cuda.get_device_capability()):
        pytest.skip("this GPU lacks the family")
    layers.check_quantized_kernel(ON_GPU, method, kernel)


@pytest.mark.parametrize(
    ("gate", "dtype"), list(zip(layers.GATES, [BF16, np.float16, np.float32, np.float64], strict=True))
)
def test_the_passes_of_training(gate, dtype):
    layers.check_gate_passes(ON_GPU, 1, dtype, gate, 300, 1048, True)
    layers.check_gate_passes(ON_GPU, 2, dtype, gate, 1, 8, False)
    layers.check_combine(ON_GPU, 3, dtype, 300, 9, 72)


@pytest.mark.parametrize("seed", range(int(os.environ.get("GEMMD_LAYER_SEEDS", "2"))))
def test_a_seeded_sweep(seed):
    layers.sweep(
        ON_GPU if seed % 3 else layers.HOST, seed, [BF16, np.float16, BF16, np.float32, BF16, np.float64], 700
    )


@pytest.mark.parametrize(
    ("method", "gate", "tokens"),
    [("mxfp4", "clamped_swiglu", 5), ("int4", "swiglu", 40), ("fp8_block", "swiglu", 400)],
)
def test_quantised_experts(method, gate, tokens):
    layers.check_quantized(ON_GPU, 1, BF16, gate, method, 5, 3, tokens, 416, 224, bias=method == "mxfp4")


def test_bad_routing_has_its_stated_result():
    layers.check_bad_routing(ON_GPU, BF16)


def test_many_experts_and_many_tokens():
    layers.check_experts(ON_GPU, 1, BF16, "swiglu", 1024, 8, 20000, 64, 32)


@pytest.mark.parametrize("tokens", [3, 900])
def test_rows_give_the_same_bits_whether_they_are_gathered_or_copied(tokens):
    x, *others = (put(own) for own in layers.draw_experts(1, BF16, 4, 2, tokens, 264, 128)[:-1])
    wanted = gemmd.experts(x, *others)
    for start in (8, 1):
        rows = torch.full((tokens, 400), torch.nan, dtype=x.dtype, device=x.device)[:, start : start + 264]
        assert torch.equal(gemmd.experts(rows.copy_(x), *others), wanted)
    assert "gather" not in gemmd.last_report().kernel


def test_a_layer_gives_the_same_bits_in_every_run():
    *arrays, _ = layers.draw_experts(1, BF16, 16, 4, 3000, 256, 128)
    tensors = [put(own) for own in arrays]
    first = gemmd.experts(*tensors)
    assert all(torch.equal(gemmd.experts(*tensors), first) for _ in range(10))
