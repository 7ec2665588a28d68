"""Small products on the same resident weights share launches, and keep their bits."""

import contextlib
import os
import signal

import numpy as np
import pytest

from support import is_stopped, wait_until
from support.fake_gpus import HANG
from support.products import Product, Request, noisy, verify, whole
from support.raw import device_status
from support.service import Client

N, K = 256, 512


@pytest.fixture
def rng():
    return np.random.default_rng(2)


@pytest.fixture(params=["fake", pytest.param("gpu", marks=pytest.mark.gpu)])
def daemon(request):
    return request.getfixturevalue(f"{request.param}_daemon")


def burst(requests):
    for request in requests:
        request.send()
    return [request.receive() for request in requests]


@contextlib.contextmanager
def stopped(worker):
    """Requests that are sent meanwhile arrive together."""
    os.kill(worker, signal.SIGSTOP)
    try:
        wait_until(lambda: is_stopped(worker), "the worker to stop")
        yield
    finally:
        os.kill(worker, signal.SIGCONT)


def one_row_each(stack, daemon, count, values):
    """Requests of as many clients, on the same weights."""
    clients, weights = [stack.enter_context(Client(daemon)) for _ in range(count)], values(K, N)
    clients[0].put(weights, "column", name="w")
    return [
        Request(client, Product(a=values(1, K), b=weights), resident={"b": client.open("w")})
        for client in clients
    ]


@pytest.mark.parametrize("epilogue", [False, True])
def test_merged_products_keep_their_bits(daemon, rng, epilogue):
    weights, bias = noisy(rng, "bf16", K, N), noisy(rng, "bf16", N)

    def product(m):
        extra = {"c": noisy(rng, "bf16", m, N), "bias": bias, "fields": {"beta": 2}} if epilogue else {}
        return Product(a=noisy(rng, "bf16", m, K), b=weights, **extra)

    with Client(daemon) as client:
        resident = {"b": client.put(weights, "column")}
        requests = [Request(client, product(m), "region", pad=1, resident=resident) for m in [1, 2, 1, 3] * 2]
        alone = [request.send().receive().tobytes() for request in requests]
        assert {request.reply["merged"] for request in requests} == {1}

        def merges():
            assert [result.tobytes() for result in burst(requests)] == alone
            return max(request.reply["merged"] for request in requests) > 1

        wait_until(merges, "a merged launch")


def test_a_merged_launch_has_a_kernel_that_adds_in_the_same_order(fake_daemon, rng):
    """The fake driver's sums are exact in any order, so the kernels' names have to show it."""

    def order(kernel):
        return kernel.split("_")[0], "_swap" in kernel, kernel.partition("_split")[2]

    weights = whole(rng, "bf16", K, N)
    with Client(fake_daemon) as client:
        resident = {"b": client.put(weights, "column")}
        products = [Product(a=whole(rng, "bf16", 16, K), b=weights) for _ in range(9)]
        requests = [Request(client, product, resident=resident) for product in products]
        burst(requests[:1])
        alone = order(requests[0].reply["kernel"])
        unbound = client.call("candidates", m=128, n=N, k=K, a={"type": "bf16"}, b={"layout": "column"})
        assert order(unbound["chosen"]["kernel"]) != alone, "this shape no longer tempts the planner"

        def merges():
            fake_daemon.gpus.fail("kernel", HANG, times=100)
            for request in requests:
                request.send()
            wait_until(lambda: device_status(fake_daemon)["requests_in_flight"] == len(requests))
            fake_daemon.gpus.heal()
            replies = [client.receive() for _ in requests]
            assert {order(reply["kernel"]) for reply in replies} == {alone}
            return max(reply["merged"] for reply in replies) >= 4

        wait_until(merges, "a merged launch")


@pytest.mark.parametrize("pad", [0, 1])
def test_operands_in_pinned_regions_need_no_copy_by_the_worker(daemon, rng, pad):
    weights, bias = whole(rng, "bf16", K, N), whole(rng, "bf16", N)
    with Client(daemon) as client:
        resident = {"b": client.put(weights, "column")}
        client.call("kernel", name="shuttle")
        client.pin_from_now()
        requests = []
        for m in [1, 2, 1] * 7:
            a, c = whole(rng, "bf16", m, K), whole(rng, "bf16", m, N)
            product = Product(a=a, b=weights, c=c, bias=bias, fields={"beta": 2})
            requests.append(
                Request(client, product, "region", {"bias": "inline"}, pad=pad, resident=resident)
            )

        def shuttles():
            for some in (requests[:1], requests):
                for request, result in zip(some, burst(some), strict=True):
                    request.product.check(result)
            return max(request.reply["merged"] for request in requests) > 1

        wait_until(shuttles, "a merged launch")
        wait_until(shuttles, "another, with every buffer pinned")
    assert not daemon.gpus or any(event["kernel"] == "shuttle" for event in daemon.gpus.events("launch"))


def test_products_that_differ_get_their_own_answers(daemon, rng):
    weights = [whole(rng, "bf16", K, N) for _ in range(2)]
    biases = [whole(rng, "bf16", N) for _ in range(2)]
    with Client(daemon) as client:
        handles = [client.put(each, "column") for each in weights]
        requests = []
        for turn in range(24):
            which, fields = turn % 2, {"alpha": 1 + turn // 2 % 2}
            a, bias = whole(rng, "bf16", 1, K), biases[turn // 4 % 2]
            product = Product(a=a, b=weights[which], bias=bias, fields=fields)
            requests.append(Request(client, product, resident={"b": handles[which]}))

        def merges():
            for request, result in zip(requests, burst(requests), strict=True):
                request.product.check(result)
            return max(request.reply["merged"] for request in requests) > 1

        wait_until(merges, "a merged launch")


@pytest.mark.parametrize("merge", ["on", "off"])
def test_clients_that_wait_share_a_launch_unless_that_is_off(start_daemon, shared_cache, rng, merge):
    daemon = start_daemon("--set", f"merge={merge}", gpus="9.0", cache=shared_cache)
    with contextlib.ExitStack() as stack:
        requests = one_row_each(stack, daemon, 8, lambda *shape: whole(rng, "bf16", *shape))
        requests[0].product.check(requests[0].run())

        def largest_launch():
            daemon.gpus.fail("kernel", HANG, times=100)
            for request in requests:
                request.send()
            wait_until(lambda: device_status(daemon)["requests_in_flight"] == 8, "all requests to arrive")
            daemon.gpus.heal()
            for request in requests:
                request.product.check(request.receive())
            return max(request.reply["merged"] for request in requests)

        if merge == "on":
            wait_until(lambda: largest_launch() == 7, "all that waited to share one launch")
        else:
            assert largest_launch() == 1


@pytest.mark.parametrize(("late", "groups"), [(1, [3] * 3), (6, [*[7] * 7, 1])])
def test_half_of_the_clients_are_launched_while_the_other_half_runs(
    start_daemon, shared_cache, rng, late, groups
):
    daemon = start_daemon(gpus="9.0", cache=shared_cache)
    (worker,) = daemon.worker_pids()

    def send_together(some, launches):
        before = device_status(daemon)
        with stopped(worker):
            for request in some:
                request.send()
        in_flight = before["requests_in_flight"] + len(some)
        wait_until(lambda: device_status(daemon)["requests_in_flight"] == in_flight)
        assert device_status(daemon)["launches"] == before["launches"] + launches

    with contextlib.ExitStack() as stack:
        requests = one_row_each(stack, daemon, 8 + late, lambda *shape: noisy(rng, "bf16", *shape))
        alone = [request.run().tobytes() for request in requests]
        first = daemon.gpus.fail("kernel", HANG)
        send_together(requests[:1], launches=1)
        wait_until(lambda: first.fired)
        send_together(requests[1:6], launches=0)
        daemon.gpus.fail("kernel", HANG, times=100)
        first.error = 0
        results = [requests[0].receive().tobytes()]
        send_together(requests[6:8], launches=0)
        send_together(requests[8:], launches=1)
        daemon.gpus.heal()
        results += [request.receive().tobytes() for request in requests[1:]]
    merged = [request.reply["merged"] for request in requests]
    assert results == alone and merged[:6] == [1, *[5] * 5] and sorted(merged[6:]) == sorted(groups)


def test_a_stored_tuning_overrides_the_cost_model(start_daemon, shared_cache, rng):
    daemon = start_daemon(gpus="9.0", cache=shared_cache)
    product = Product.plain(rng, "f16", 64, 64, 72)
    problem = {**product.extents, "a": {"type": "f16"}}
    with Client(daemon) as client, Client(daemon, admin=True) as admin:
        modelled = verify(client, product)["kernel"]
        candidates = client.call("candidates", **problem)["candidates"]
        tuned = next(each["kernel"] for each in candidates if each["family"] == "portable")
        admin.call("tuning_put", device="gpu0", problem=problem, choice={"kernel": tuned}, microseconds=1)
        wait_until(lambda: verify(client, product)["kernel"] == tuned, "the tuning to apply")
        assert verify(client, product, ignore_tuning=True)["kernel"] == modelled != tuned


def test_a_result_that_is_too_large_to_write_directly_is_shuttled_through_staging(daemon, rng):
    product = Product(a=whole(rng, "bf16", 72, K), b=whole(rng, "bf16", K, N))
    with Client(daemon) as client:
        client.call("kernel", name="shuttle")
        client.pin_from_now()
        verify(
            client,
            product,
            "region",
            {"d": "inline"},
            resident={"b": client.put(product.operands["b"], "column")},
        )
