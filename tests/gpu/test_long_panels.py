"""Products large enough that the daemon takes them by way of s8 on Hopper, or keeps an operand's parts."""

import numpy as np
import pytest

from support.blas import counts, preloaded
from support.interpreter import Python
from support.products import Product, Request
from support.raw import device_status
from support.service import MIB, Client

SHIM_SIDE = 8192


def draw(rng, kind, *shape):
    if kind == "f64":
        return rng.standard_normal(shape)
    return rng.standard_normal((*shape[:-1], 2 * shape[-1])).view(complex)


def sampled_error(rng, d, a, b, c=None):
    """The most, in 2⁻⁵³ of |A||B| + |C|, over rows and columns that reach every panel."""
    rows, columns = (np.r_[0, extent - 1, rng.integers(extent, size=22)] for extent in d.shape)
    x, y, at = a[rows], b[:, columns].T, np.ix_(rows, columns)
    added = 0 if c is None else c[at]
    exact = (x.astype(np.clongdouble)[:, None] * y).sum(2) + added
    return (np.abs(d[at] - exact) / (np.abs(x) @ np.abs(y).T + np.abs(added))).max() * 2.0**53


def whole_error(rng, d, a, b, c):
    """One wrong element shows in its row of a product with a vector."""
    x = rng.uniform(1, 2, d.shape[1])
    return np.abs(d @ x - a @ (b @ x) - c @ x).max()


@pytest.mark.parametrize(
    ("kind", "m", "n", "k"), [("cf64", 8001, 7003, 8300), ("f64", 16001, 15999, 17003)], ids=["cf64", "f64"]
)
def test_ragged_long_panels_are_within_the_bound_wherever_operands_lie(gpu_daemon, kind, m, n, k):
    rng = np.random.default_rng(1)
    a, b, c = draw(rng, kind, m, k), draw(rng, kind, k, n), draw(rng, kind, m, n)
    product = Product(a=a, b=b, c=c, fields={"beta": 1})
    with Client(gpu_daemon, window_bytes=64 * MIB) as client:
        before = device_status(gpu_daemon)["uploaded_bytes"]
        request = Request(client, product, "region")
        (d,) = request.run()
        assert "_via_s8" in request.reply["kernel"]
        assert device_status(gpu_daemon)["uploaded_bytes"] - before < 1.01 * (a.nbytes + b.nbytes + c.nbytes)
        assert sampled_error(rng, d, a, b, c) < 1 and whole_error(rng, d, a, b, c) < 1e-8
        (again,) = Request(client, product, "region", places={"a": "stream", "b": "tensor"}).run()
        assert np.array_equal(d, again)


def test_single_buffers_give_the_same_bits_and_an_infinite_row_is_native(start_daemon, shared_cache):
    daemon = start_daemon("--set", "device_bytes=16G", devices="gpu", cache=shared_cache)
    rng = np.random.default_rng(2)
    a, b = draw(rng, "cf64", 8192, 8192), draw(rng, "cf64", 8192, 8192)
    a[5000, 7] = np.inf
    with Client(daemon) as client:
        results, uploads = [], [0]
        for _ in range(2):
            request = Request(client, Product(a=a, b=b), "region")
            results.append(request.run()[0])
            uploads.append(device_status(daemon)["uploaded_bytes"])
            assert "_via_s8" in request.reply["kernel"]
            if len(results) == 1:  # leaves room for the workspace and one buffer of each operand
                client.put(np.broadcast_to(np.float64(0), (13312, 128 << 10)), zeros=True)
    assert uploads[2] - uploads[1] > 1.5 * uploads[1]
    assert np.array_equal(*results, equal_nan=True)
    assert np.array_equal(np.flatnonzero(~np.isfinite(results[0]).all(1)), [5000])


def test_numpy_s_product_is_as_accurate_as_only_s8_makes_it(gpu_daemon):
    source = f"""
import numpy as np
a = np.random.default_rng(3).standard_normal(({SHIM_SIDE}, 2 * {SHIM_SIDE})).view(complex)
b = a[::-1].copy()
x, y = a[::500], b.T[::500]
exact, size = (x.astype(np.clongdouble)[:, None] * y).sum(2), np.einsum("ik,jk", abs(x), abs(y))
"""
    with Python(source, preloaded(gpu_daemon, 1e12)) as python:
        error = python("float((abs((a @ b)[::500, ::500] - exact) / size).mean())")
    assert counts(python.stderr) == [(1, 0)]
    assert error < 1e-17  # native f64 has 3e-17
