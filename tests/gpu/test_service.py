"""Products through a daemon on a real GPU, against NumPy."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.dtypes import TYPES
from support.products import (
    PLACES,
    Product,
    Request,
    noisy,
    random_arrangement,
    random_product,
    verify,
    whole,
)
from support.service import MIB, Client


@pytest.fixture
def rng():
    return np.random.default_rng(6)


@contextlib.contextmanager
def under_load(daemon):
    """Keeps the GPU and its bus busy with another client's products."""
    stop = []

    def load():
        with Client(daemon) as client:
            a = {"type": "bf16", "region": client.region(32 * MIB)[0]}
            d = {"region": client.region(32 * MIB)[0]}
            while not stop:
                client.call("gemm", m=4096, n=4096, k=4096, a=a, b=a, d=d)

    with ThreadPoolExecutor() as pool, Client(daemon) as client:
        client.call("plan", m=4096, n=4096, k=4096, a={"type": "bf16"})
        loading = pool.submit(load)
        try:
            yield
        finally:
            stop.append(True)
        loading.result()


def candidate(client, product, schedule):
    problem = {**product.extents, "a": {"type": "f16"}}
    listed = client.call("candidates", **problem)["candidates"]
    best = min(
        (each for each in listed if each.get("schedule") == schedule and "refusal" not in each),
        key=lambda each: each["microseconds"],
    )
    return {"kernel": best["kernel"], "slices": best["slices"]}


@pytest.mark.parametrize("kind", TYPES)
def test_every_type_place_layout_and_epilogue(gpu_daemon, rng, kind):
    with Client(gpu_daemon) as client:
        for _ in range(4):
            m, n, k = (int(extent) for extent in rng.choice([1, 7, 33, 150, 515], 3))
            product = random_product(rng, kind, m, n, k, batch=int(rng.choice([1, 1, 3])))
            verify(client, product, **random_arrangement(rng, product))


@pytest.mark.parametrize("kind", ["cf32", "cf64"])
def test_a_real_beta_keeps_an_infinite_part_of_c_apart(gpu_daemon, rng, kind):
    product = Product.plain(rng, kind, 150, 130, 64, c=whole(rng, kind, 150, 130), fields={"beta": 1})
    expected = product.expected()
    product.operands["c"].real[..., 3] = expected.real[..., 3] = np.inf
    with Client(gpu_daemon) as client:
        np.testing.assert_array_equal(Request(client, product, "region").run(), expected)


@pytest.mark.parametrize("place", PLACES[1:])
def test_pipelined_panels_with_odd_pitches(gpu_daemon, rng, place):
    product = Product.plain(rng, "f16", 4099, 3001, 1027, c=whole(rng, "f16", 4099, 3001), fields={"beta": 1})
    with Client(gpu_daemon, window_bytes=16 * MIB) as client:
        verify(client, product, place, pad=2)


@pytest.mark.parametrize("shape", [(2048, 2048, 2048), (64, 64, 98304)])
def test_a_limit_of_a_quarter_of_the_operands(start_daemon, shared_cache, rng, shape):
    daemon = start_daemon("--set", "device_bytes=6M", devices="gpu", cache=shared_cache)
    with Client(daemon) as client:
        verify(client, Product.plain(rng, "bf16", *shape), "region")


def test_offsets_do_not_wrap_at_32_bits(gpu_daemon):
    m, n, k = 32769, 65536, 16
    with Client(gpu_daemon) as client:
        a, b = client.put(np.ones((m, k), np.float16)), client.put(np.ones((k, n), np.float16))
        d = client.put(np.broadcast_to(np.float16(0), (m, n)), zeros=True)
        client.call("gemm", m=m, n=n, k=k, a={"tensor": a}, b={"tensor": b}, d={"tensor": d})
        # Each row's sum, which is exact in f32.
        sums = Product(a=np.broadcast_to(np.float16(0), (m, n)), b=np.ones((n, 1), np.float16), output="f32")
        assert (Request(client, sums, resident={"a": d}).run() == 16 * n).all()


@pytest.mark.parametrize("schedule", ["split_k", "stream_k"])
def test_split_sums_give_the_same_bits_under_load(gpu_daemon, rng, schedule):
    product = Product.plain(rng, "f16", 4, 128, 16384, noisy)
    with Client(gpu_daemon) as client:
        request = Request(client, product, "region", **candidate(client, product, schedule))
        alone = request.send().receive()
        np.testing.assert_allclose(alone.astype(float), product.expected(), rtol=1e-3, atol=0.05)
        with under_load(gpu_daemon):
            assert {request.send().receive().tobytes() for _ in range(100)} == {alone.tobytes()}


def test_concurrent_stream_k_products_are_all_exact(gpu_daemon):
    def multiply(seed):
        product = Product.plain(np.random.default_rng(seed), "f16", 8, 1024, 2048)
        with Client(gpu_daemon) as client:
            choice = candidate(client, product, "stream_k")
            request = Request(client, product, "region", {"b": "tensor"}, **choice)
            product.check(first := request.send().receive())
            return sum(request.send().receive().tobytes() == first.tobytes() for _ in range(5000))

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(multiply, [1, 2])) == [5000, 5000]


def test_decoding_keeps_its_bits_alone_merged_and_under_load(gpu_daemon, rng):
    weights = noisy(rng, "bf16", 4096, 4096)
    with Client(gpu_daemon, window_bytes=16 * MIB) as client:
        resident = {"b": client.put(weights, "column")}
        products = [Product(a=noisy(rng, "bf16", m, 4096), b=weights) for m in [1] * 24 + [2, 5, 8, 16]]
        requests = [Request(client, product, "region", resident=resident) for product in products]
        alone = [request.send().receive().tobytes() for request in requests]
        from_host = Request(client, products[0], "region", layouts={"b": "column"}).run()
        assert from_host.tobytes() == alone[0]
        merged = 0
        with under_load(gpu_daemon):
            for _ in range(600):
                for request in requests:
                    request.send()
                assert [request.receive().tobytes() for request in requests] == alone
                merged = max(merged, *(request.reply["merged"] for request in requests))
        assert merged > 1
