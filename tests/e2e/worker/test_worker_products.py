"""Products through a worker, wherever their operands lie, and however they are cut."""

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
from support.raw import device_status
from support.service import KIB, MIB, Client, refused


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture(scope="module")
def cramped_daemon(start_module_daemon):
    return start_module_daemon("--set", "device_bytes=256K")


@pytest.mark.parametrize("kind", TYPES)
def test_every_type_place_layout_and_epilogue_on_the_cpu(cpu_daemon, rng, kind):
    with Client(cpu_daemon) as client:
        for _ in range(25):
            m, n, k = (int(extent) for extent in rng.choice([1, 2, 7, 16, 33, 150], 3))
            product = random_product(rng, kind, m, n, k, batch=int(rng.choice([1, 1, 3])))
            reply = verify(client, product, **random_arrangement(rng, product))
            assert (reply["device"], reply["cache"]) == ("cpu", "none")


@pytest.mark.parametrize("kind", TYPES)
def test_tiles_along_every_axis_give_the_same_product(cramped_daemon, rng, kind):
    with Client(cramped_daemon) as client:
        for m, n, k, batch in [(300, 270, 40, 1), (20, 9, 3000, 2), (5, 2100, 33, 1), (30, 20, 10, 150)]:
            product = random_product(rng, kind, m, n, k, batch)
            arrangement = random_arrangement(rng, product)
            for key, place in arrangement["places"].items():
                if place == "tensor" and len(key) == 1:
                    arrangement["places"][key] = "stream"
            verify(client, product, **arrangement)


def test_resident_operands_are_tiled_where_they_lie(start_daemon, rng):
    with Client(start_daemon("--set", "device_bytes=1M")) as client:
        for key in "abcd":
            c = whole(rng, "f16", 300, 330)
            product = Product.plain(rng, "f16", 300, 330, 700, c=c, fields={"beta": 2})
            verify(client, product, "region", places={key: "tensor"}, layouts={key: "column"})


def test_the_cpu_crosses_its_own_tiles(cpu_daemon, rng):
    with Client(cpu_daemon) as client:
        for kind, m, n, k in [("bf16", 2100, 3, 1100), ("s8", 2, 2100, 1030), ("f32", 2050, 2, 5)]:
            verify(client, random_product(rng, kind, m, n, k), "region", layouts={"d": "column"})


def test_the_cpu_works_without_openblas(start_daemon, tmp_path, rng):
    (tmp_path / "libopenblas.so.0").touch()
    with Client(start_daemon(env={"LD_LIBRARY_PATH": tmp_path})) as client:
        for kind in [*TYPES] * 3:
            product = random_product(rng, kind, 9, 11, 13)
            assert verify(client, product, **random_arrangement(rng, product))["kernel"] == "cpu_loops"


def test_s32_sums_wrap(cpu_daemon):
    a = np.full((1, 3), 2**30 + 1, np.int32)
    with Client(cpu_daemon) as client:
        assert Request(client, Product(a=a, b=a.T)).run().item() == 3 - 2**31


@pytest.mark.parametrize("place", PLACES)
def test_panels_of_a_large_output(any_daemon, rng, place):
    with Client(any_daemon, window_bytes=4 * MIB) as client:
        verify(client, Product.plain(rng, "f16", 1501, 1403, 8), place, pad=1)


def test_products_under_a_limit_of_a_quarter_of_their_operands(start_daemon, shared_cache, rng):
    product = Product.plain(rng, "f16", 512, 512, 256)
    daemon = start_daemon("--set", "device_bytes=256K", gpus="9.0", cache=shared_cache)
    with Client(daemon) as client:
        before = daemon.gpus.usage()
        verify(client, product, "region")
        assert daemon.gpus.usage("peak_bytes") - before <= 256 * KIB
    assert device_status(daemon)["launches"] >= 16


def test_bits_do_not_depend_on_where_operands_live(any_daemon, rng):
    with Client(any_daemon) as client:
        for m, n, k in [(33, 70, 301), (1100, 1030, 19)]:
            product = Product.plain(rng, "f16", m, n, k, noisy, output="f32")
            results = {Request(client, product, place, pad=3).run().tobytes() for place in PLACES}
            assert len(results) == 1


@pytest.mark.parametrize(("beta", "expected"), [(2, 6), (0, 0)])
def test_an_empty_sum_scales_c(any_daemon, rng, beta, expected):
    product = Product.plain(rng, "f32", 2, 2, 0, c=np.full((2, 2), 3, np.float32), fields={"beta": beta})
    with Client(any_daemon) as client:
        for place in PLACES:
            assert (Request(client, product, place).run() == expected).all()


def test_an_empty_output_launches_nothing(any_daemon, rng):
    before = device_status(any_daemon)["launches"]
    with Client(any_daemon) as client:
        assert Request(client, Product.plain(rng, "f32", 0, 2, 2)).run().size == 0
    assert device_status(any_daemon)["launches"] == before


def test_operands_with_a_factor_of_zero_are_not_read(any_daemon):
    ones, nans = np.ones((2, 2), np.float32), np.full((2, 2), np.nan, np.float32)
    with Client(any_daemon) as client:
        verify(client, Product(a=ones, b=ones, c=nans))
        verify(client, Product(a=nans, b=nans, c=ones, fields={"alpha": 0, "beta": 2}))


@pytest.mark.parametrize("batch", [65535, 65536, 65537])
def test_more_batches_than_a_grid_is_deep(any_daemon, batch):
    a = np.arange(batch, dtype=np.float32).reshape(batch, 1, 1)
    with Client(any_daemon) as client:
        assert (Request(client, Product(a=a, b=np.ones_like(a)), "region").run() == a).all()


def test_batch_offsets_do_not_wrap_at_32_bits(cpu_daemon):
    stride = 1 << 30
    with Client(cpu_daemon) as client:
        region, memory = client.region(4 * stride + 2)
        memory.view(np.float16)[::stride] = [1, 2, 3]
        a = {"type": "f16", "region": region, "batch_stride": stride}
        reply = client.call("gemm", m=1, n=1, k=1, batch=3, a=a, b=a)
    assert np.frombuffer(reply["data"], np.float16).tolist() == [1, 4, 9]


def test_d_may_be_c_but_may_not_overlap_anything_else(cpu_daemon, rng):
    with Client(cpu_daemon) as client:
        region, memory = client.region(4 * MIB)
        a, c = memory.view(np.float32).reshape(2, 1024, 512)
        a[:], c[:] = whole(rng, "f32", 2, 1024, 512)
        expected = a @ a[:512] + c
        first, second = ({"type": "f32", "region": region, "offset": offset} for offset in (0, 2 * MIB))
        shape = {"m": 1024, "n": 512, "k": 512, "a": first, "b": first}
        client.call("gemm", **shape, c=second, d=second, beta=1)
        assert (c == expected).all()
        with refused("invalid: D overlaps A"):
            client.call("gemm", **shape, d={**first, "offset": 4})


def test_requests_in_flight_see_the_results_before_them(any_daemon, rng):
    turn = np.roll(np.eye(16, dtype=np.float16), 1, axis=1)
    start = whole(rng, "f16", 16, 16)
    with Client(any_daemon) as client:
        region, memory = client.region(512)
        memory.view(np.float16)[:] = start.ravel()
        ends = [{"type": "f16", "region": region}, {"tensor": client.put(start, zeros=True)}]
        b = {"tensor": client.put(turn)}
        sent = [
            client.send("gemm", m=16, n=16, k=16, a=ends[i % 2], b=b, d=ends[1 - i % 2]) for i in range(42)
        ]
        assert [client.receive()["id"] for _ in sent] == sent
        assert (memory.view(np.float16).reshape(16, 16) == np.roll(start, 42, axis=1)).all()


def test_a_named_kernel_is_the_one_that_runs(fake_daemon, rng):
    product = Product.plain(rng, "f16", 64, 64, 64)
    with Client(fake_daemon) as client:
        listed = client.call("candidates", **product.extents, a={"type": "f16"})
        assert verify(client, product)["kernel"] == listed["chosen"]["kernel"]
        portable = next(each["kernel"] for each in listed["candidates"] if each["family"] == "portable")
        assert verify(client, product, kernel=portable)["kernel"] == portable
        with refused("no_such_kernel"):
            verify(client, product, kernel="no_such_kernel")


def test_candidates_heed_no_copies_as_a_plan_does(fake_daemon):
    problem = {"m": 4096, "n": 4096, "k": 4096, "a": {"type": "f32"}}
    with Client(fake_daemon) as client:
        free, bound = (client.call("candidates", **problem, no_copies=flag) for flag in (False, True))
        planned = client.call("plan", **problem, no_copies=True)["plan"]["kernel"]
    assert free["chosen"]["kernel"] != bound["chosen"]["kernel"] == planned


def test_plans_and_their_kernels_are_served(fake_daemon, cpu_daemon):
    problem = {"m": 4096, "n": 4096, "k": 4096, "a": {"type": "f16"}}
    with Client(fake_daemon) as client:
        for sms in (132, 32):
            launch = client.call("plan", **problem, sm_count=sms)["plan"]["launches"][0]
            assert sms // 2 < np.prod(launch["grid"]) <= sms
        served = client.call("kernel", name=launch["kernel"])
        assert served["cubin"].startswith(b"\x7fELF") and served["cache"] == "hit"
        with refused("-DX"):
            client.call("kernel", name="-DX")
    with Client(cpu_daemon) as client, refused("unsupported: .*needs a GPU"):
        client.call("plan", **problem)


@pytest.mark.parametrize("place", ["region", "stream"])
def test_a_gpu_keeps_the_parts_of_an_operand_that_every_batch_reads(start_daemon, shared_cache, rng, place):
    daemon = start_daemon(gpus="9.0", cache=shared_cache)
    product = Product(a=whole(rng, "f32", 2048, 8), b=whole(rng, "f32", 2, 8, 1024))
    with Client(daemon, window_bytes=MIB) as client:
        verify(client, product, place)
    status = device_status(daemon)
    assert status["launches"] > 4
    assert status["uploaded_bytes"] == sum(operand.nbytes for operand in product.operands.values())
