"""The accuracy of f64 by way of s8, and of f32 by way of f16, against wider arithmetic."""

import numpy as np
import pytest

from support.products import Product, Request
from support.service import Client

M, N, K = 150, 140, 2000
KERNELS = {
    "f64": "sm80_f64_rc_f64_32x32x16_s3_by4",
    "cf64": "sm80_cf64_rc_cf64_32x32x8_s3_by2",
    "f32": "sm80_f32_rc_f32_64x64x64_s3_by2",
}


@pytest.fixture(scope="module")
def multiply(gpu_daemon):
    client = Client(gpu_daemon)
    return lambda a, b, kernel, **fields: Request(
        client, Product(a=a, b=b), "region", layouts={"b": "column"}, kernel=kernel, **fields
    ).run()[0]


def draw(rng, data, rows, kind="f64"):
    """Rows by K."""
    if kind == "cf64":
        return draw(rng, data, rows) * np.exp(2j * np.pi * rng.random((rows, K)))
    normal = rng.standard_normal((rows, K))
    return {
        "normal": normal,
        "positive": rng.random((rows, K)),
        "log-normal": normal * np.exp(rng.standard_normal((rows, K))),
        "graded": normal * np.logspace(-6, 6, rows)[:, None],
        "sparse": normal * (rng.random((rows, K)) < 0.3),
    }[data]


def errors(got, a, b):
    """As shares of |A||B|. A long double has 11 more bits than an f64."""
    exact = np.dot(a.astype(np.result_type(a, np.longdouble)), b.astype(np.result_type(b, np.longdouble)))
    return np.abs(got - exact) / (np.abs(a).astype(np.longdouble) @ np.abs(b))


@pytest.mark.parametrize("kind", ["f64", "cf64"])
@pytest.mark.parametrize("data", ["normal", "positive", "log-normal", "graded", "sparse"])
def test_ordinary_data_passes_the_guard_and_is_more_accurate_than_native_f64(multiply, kind, data):
    rng = np.random.default_rng(1)
    a, b = draw(rng, data, M, kind)[:70], draw(rng, data, N, kind)[:66].T
    emulated, native = (errors(multiply(a, b, KERNELS[kind] + via), a, b) for via in ("_via_s8", ""))
    assert emulated.max() <= 16 * 2.0**-53 and emulated.mean() < native.mean()


def test_each_result_is_within_the_bound_or_is_the_native_one(multiply):
    """In a few rows and columns, large values meet small ones that rounding to integers would spoil."""
    proved = rejected = 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        a, b = np.abs(draw(rng, "normal", M)), np.abs(draw(rng, "normal", N).T)
        rows, columns = rng.integers(32, size=8), rng.integers(N, size=8)
        a[rows, : K - 2**seed : 2] *= 2.0 ** -rng.integers(10, 70, (8, 1))
        b[1 : K - 2**seed : 2, columns] *= 2.0 ** -rng.integers(10, 70, 8)
        b[:, columns] *= np.where(np.arange(K) % 2, 1, 2.0**seed)[:, None] * (np.arange(N)[columns] < 64)
        a[rng.integers(32, M)] = 0
        got, native = (multiply(a, b, KERNELS["f64"] + via) for via in ("_via_s8", ""))
        assert np.array_equal(got, multiply(a, b, KERNELS["f64"] + "_via_s8"))
        with np.errstate(invalid="ignore"):
            assert ((errors(got, a, b) <= 16 * 2.0**-53) | (got == native)).all()
        same = (got == native)[:128, :128].reshape(4, 32, 4, 32).all((1, 3))
        proved, rejected = proved + (~same).sum(), rejected + same.sum()
    assert proved > 64 and rejected > 4


def test_extreme_values_behave_as_in_native_f64(multiply):
    rng = np.random.default_rng(1)
    for value in (np.inf, np.nan, 1e308, 1e200):
        a, b = draw(rng, "normal", M), draw(rng, "normal", N).T
        plain = multiply(a, b, KERNELS["f64"] + "_via_s8")
        b[7, 3], b[:, 4], b[:, 5] = value, b[:, 4] * 1e-315, 0
        a[2] = 0
        got, native = (multiply(a, b, KERNELS["f64"] + via) for via in ("_via_s8", ""))
        assert np.array_equal(got[:, :32], native[:, :32], equal_nan=True)
        assert np.allclose(got[3:, 32:], plain[3:, 32:], rtol=0, atol=1e-11)


@pytest.mark.parametrize("kind", ["f64", "cf64"])
def test_a_product_with_a_permutation_is_exact(multiply, kind):
    rng = np.random.default_rng(1)
    a, order = draw(rng, "log-normal", M, kind), rng.permutation(K)[:N]
    b = np.eye(K, dtype=a.dtype)[:, order]
    assert np.array_equal(multiply(a, b, KERNELS[kind] + "_via_s8"), a[:, order])


def scouted_rows(rows):
    """As scout_sample in crt_params.h."""
    bits = np.arange(2, 3 * 64, 3, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return (bits >> np.uint64(32)).astype(np.int64) * rows >> 32


@pytest.mark.parametrize(("kind", "layouts"), [("f64", "rc"), ("f64", "cr"), ("cf64", "rc"), ("cf64", "cr")])
def test_the_scout_gives_up_only_where_most_of_its_samples_fail(gpu_daemon, kind, layouts):
    """Large enough to have a scout, and deeper than the part of a row that it holds in registers."""
    m, n, k = 4096, 1200, 8500 if kind == "f64" else 4300
    rng, client = np.random.default_rng(1), Client(gpu_daemon)
    kernel = KERNELS[kind].replace("_rc_", f"_{layouts}_")
    by = {key: "row" if letter == "r" else "column" for key, letter in zip("ab", layouts, strict=True)}

    def native_share(a, b):
        got, native = (
            Request(client, Product(a=a, b=b), "region", layouts=by, kernel=kernel + via).run()[0]
            for via in ("_via_s8", "")
        )
        return (got == native).mean()

    def normal(rows):
        return (
            rng.standard_normal((rows, k))
            if kind == "f64"
            else rng.standard_normal((rows, 2 * k)).view(complex)
        )

    a, b = normal(m), normal(n).T
    assert native_share(a, b) < 0.5
    assert (
        native_share(a * np.exp(20 * rng.standard_normal(k)), b * np.exp(20 * rng.standard_normal((k, 1))))
        == 1
    )
    a[5, 7] = b[9, 11] = 1e300
    assert native_share(a, b) < 0.5

    # Both sets of rows spoil the same tiles, too few for the guard to give up. Only one set is sampled.
    for rows, gives_up in ((scouted_rows(m) ^ 1, False), (scouted_rows(m), True)):
        spoilt = a.copy()
        spoilt[rows, -1] = 1e30
        assert (native_share(spoilt, b) == 1) == gives_up


@pytest.mark.parametrize("data", ["normal", "positive", "log-normal", "graded", "sparse"])
def test_fast_f32_errs_no_more_than_fused_multiply_adds(multiply, data):
    rng = np.random.default_rng(1)
    a, b = draw(rng, data, M).astype(np.float32) * 2**-40, draw(rng, data, N).T.astype(np.float32)
    fast = errors(multiply(a, b, KERNELS["f32"] + "_via_f16", precision="fast"), a, b)
    strict = errors(multiply(a, b, "portable_f32_f32_32x32x16", precision="strict"), a, b)
    assert fast.mean() <= strict.mean() and fast.max() <= (K + 2) * 2.0**-24
