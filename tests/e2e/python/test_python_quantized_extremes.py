"""Few rows by quantised weights, where one activation is infinite, NaN or huge."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gemmd
from gemmd import QuantizedWeight

BF16, ROWS, N, K, GROUPS = ml_dtypes.bfloat16, 11, 256, 512, 2
CHANGES = {
    1: {300: np.inf},
    2: {3: -np.inf, 511: np.inf},
    5: {129: np.nan},
    9: {42: -3e38},
    10: {0: -np.inf},
}
OTHERS = [row for row in range(ROWS) if row not in CHANGES]


def random_stack(name):
    """Every block starts with its f16 scales, which are small enough to keep a huge row finite."""
    weights, size, count = {"Q4_K": (256, 144, 2), "Q5_1": (32, 24, 2), "Q8_0": (32, 34, 1)}[name]
    rng = np.random.default_rng(0)
    blocks = rng.integers(0, 256, (GROUPS, N, K // weights, size), np.uint8)
    blocks[..., : 2 * count] = rng.normal(0, 2e-4, (*blocks.shape[:3], count)).astype("f2").view("u1")
    return blocks.reshape(GROUPS, N, -1)


@pytest.mark.parametrize("name", ["Q4_K", "Q5_1", "Q8_0"])
@pytest.mark.parametrize("kind", ["dense", "grouped", "gated"])
@np.errstate(all="ignore")
def test_they_give_what_the_dequantised_weights_do_and_change_no_other_row(any_daemon, name, kind):
    gemmd.connect(any_daemon.socket)
    blocks = random_stack(name)
    weight = QuantizedWeight.from_gguf(blocks if kind == "grouped" else blocks[0], name)
    values = weight.dequantize("float32").astype("f8")
    usual = np.random.default_rng(2).normal(size=(ROWS, K)).astype(BF16)
    x = usual.copy()
    x[9] = 0  # its sums have one term, so rounding the weights cannot meet a cancellation
    for row, changes in CHANGES.items():
        x[row, list(changes)] = list(changes.values())

    def multiply(x):
        if kind == "grouped":
            return gemmd.grouped_matmul(x, weight.T, np.array([4, ROWS], "i4")).astype("f8")
        return gemmd.linear(x, weight, activation="swiglu" if kind == "gated" else None).astype("f8")

    of_rows = values[(np.arange(ROWS) >= 4).astype(int)] if kind == "grouped" else values
    wanted = (x.astype("f8")[:, None] * of_rows).sum(-1)
    if kind == "gated":
        gates, ups = np.split(wanted, 2, -1)
        wanted = (gates / (1 + np.exp(-gates)) * ups).astype(BF16).astype("f8")
    found = multiply(x)
    report = gemmd.last_report()
    assert report.device == "cpu" or "_widen" in report.kernel, "these sizes no longer test mend.cuh"
    assert np.isposinf(wanted[1]).any() and np.isneginf(wanted[1]).any()
    assert_allclose(found[list(CHANGES)], wanted[list(CHANGES)], rtol=2**-6)
    assert_array_equal(found[OTHERS], multiply(usual)[OTHERS])
