"""How long a user waits does not depend on how many connections or requests another has."""

import contextlib
import os
import resource

import numpy as np
import pytest

from support import descriptors, run, wait_until
from support.fake_gpus import HANG
from support.products import Product, Request, verify
from support.raw import Raw, device_status
from support.service import KIB, MIB, Client, refused

HOG, OTHER = 61001, 61002
NOT_READY = 600
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as other users")


def plain(kind, m, n, k):
    return Product.plain(np.random.default_rng(6), kind, m, n, k)


@pytest.fixture
def shared_daemon(start_daemon):
    def start(*settings, **options):
        flags = [word for setting in ("socket_mode=0666", *settings) for word in ("--set", setting)]
        daemon = start_daemon(*flags, **options)
        daemon.folder.chmod(0o755)
        return daemon

    return start


def send_all(daemon, requests):
    before = device_status(daemon)["requests_in_flight"]
    for request in requests:
        request.send()
    wait_until(lambda: device_status(daemon)["requests_in_flight"] == before + len(requests), "all to arrive")


def finish(requests):
    """Checks them, and returns how long each took in the daemon."""
    for request in requests:
        request.product.check(request.receive())
    return [request.reply["total_us"] for request in requests]


@as_root
def test_memory_that_comes_free_goes_to_the_user_who_has_had_none(shared_daemon, fake_gpus, shared_cache):
    daemon = shared_daemon("memory_percent=1", gpus=fake_gpus("9.0:mib=400"), cache=shared_cache)
    product = plain("f16", 640, 640, 16)
    with contextlib.ExitStack() as stack:
        hogs = [stack.enter_context(Client(daemon, uid=HOG)) for _ in range(12)]
        verify(hogs[0], product, "stream")
        requests = [Request(client, product, "stream") for client in hogs]
        send_all(daemon, requests[:1])
        move = hogs[0].next_message()
        send_all(daemon, requests[1:])
        other = Request(stack.enter_context(Client(daemon, uid=OTHER)), product, "region")
        send_all(daemon, [other])
        hogs[0].answer(move)
        finish(requests[:1])
        finish([other])  # every other product that has memory waits for a move


def test_a_tensor_waits_for_memory_that_a_product_will_give_back(start_daemon):
    daemon = start_daemon("--set", "device_bytes=4M")
    with Client(daemon) as client, Client(daemon) as other:
        holder = Request(client, plain("f32", 300, 300, 300), "stream").send()
        move = client.next_message()
        with refused("limit"):
            other.call("tensor_put", tensor=1, type="s8", rows=4097, columns=1024)
        other.send("tensor_put", tensor=1, type="s8", rows=4000, columns=1024)
        wait_until(lambda: device_status(daemon)["requests_in_flight"] == 2, "the tensor to wait")
        client.answer(move)
        finish([holder])
        assert other.receive()["rows"] == 4000


@as_root
@pytest.mark.parametrize("side", [16, 384])
def test_a_users_product_goes_ahead_of_anothers_backlog(shared_daemon, shared_cache, side):
    daemon = shared_daemon("streams=1", gpus="9.0", cache=shared_cache)
    product = plain("f16", side, side, 16)
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Client(daemon, uid=uid)) for uid in [HOG] * 16 + [OTHER]]
        verify(clients[0], product, "region")
        requests = [Request(client, product, "region") for client in clients]
        uploaded = device_status(daemon)["uploaded_bytes"]
        first = daemon.gpus.fail("kernel", HANG)
        send_all(daemon, requests[:-1])
        send_all(daemon, requests[-1:])
        if side > 16:
            wait_until(lambda: device_status(daemon)["uploaded_bytes"] == 18 * uploaded, "the uploads")
        wait_until(lambda: first.fired)
        daemon.gpus.fail("kernel", HANG, after=4, times=100)
        first.error = 0
        finish(requests[-1:])  # among the first five launches
        daemon.gpus.heal()
        finish(requests[:-1])


def test_a_large_product_goes_on_beside_a_small_one_that_never_ends(start_daemon, shared_cache):
    daemon = start_daemon(gpus="9.0", cache=shared_cache)
    small, large = plain("f16", 16, 16, 16), plain("f16", 384, 384, 16)
    with Client(daemon) as client, Client(daemon) as other:
        for product in (small, large):
            verify(client, product, "region")
        hang = daemon.gpus.fail("kernel", HANG)
        stuck = Request(client, small, "region").send()
        wait_until(lambda: hang.fired)
        verify(other, large, "stream")
        daemon.gpus.heal()
        finish([stuck])


def test_a_small_product_keeps_off_the_copy_engines_while_a_large_one_has_them(start_daemon, shared_cache):
    daemon = start_daemon(gpus="9.0", cache=shared_cache)
    products = [
        plain("f16", 384, 384, 16),
        plain("f16", 160, 160, 16),
    ]  # the second's D is not written directly
    with Client(daemon) as client, Client(daemon) as other:
        client.call("kernel", name="shuttle")
        for product in products:
            verify(client, product, "region")
        requests = [
            Request(own, product, "region") for own, product in zip((client, other), products, strict=True)
        ]
        daemon.gpus.fail("cuEventQuery", NOT_READY, times=1 << 60)
        for request in requests:
            send_all(daemon, [request])
        daemon.gpus.heal()
        finish(requests)
    assert sum(event["kernel"] == "shuttle" for event in daemon.gpus.events("launch")) == 2


def test_a_slow_type_on_the_cpu_is_cut_into_short_turns(start_daemon):
    daemon, side = start_daemon(), 2048
    with Client(daemon) as slow, Client(daemon) as other:
        region, _ = slow.region(2 * 4 * side * side)
        zeros, d = {"type": "s32", "region": region}, {"region": region, "offset": 4 * side * side}
        slow.send("gemm", m=side, n=side, k=side, a=zeros, b=zeros, d=d)
        wait_until(lambda: device_status(daemon)["launches"])
        verify(other, plain("f64", 128, 128, 128), "region")
        slow.close()
        wait_until(lambda: device_status(daemon)["requests_in_flight"] == 0)
    status = device_status(daemon)
    assert status["products"] == 1 and status["downloaded_bytes"] < side * side // 2


def test_a_products_workspace_counts_against_its_user(start_daemon):
    """On the CPU, s8 operands are widened in a workspace that is many times their size."""
    daemon = start_daemon("--set", "device_bytes=4M")
    with Client(daemon) as client, Client(daemon) as other:
        holder = Request(client, plain("s8", 200, 200, 1024), "stream").send()
        move = client.next_message()
        waiter = Request(other, plain("f32", 256, 256, 256), "region")
        send_all(daemon, [waiter])
        assert device_status(daemon)["uploaded_bytes"] == 0
        client.answer(move)
        finish([holder, waiter])


@pytest.mark.parametrize("place", ["stream", "region"])
def test_many_short_strided_matrices_take_few_copies(any_daemon, place):
    count, random = 20000, np.random.default_rng(7)
    b = random.integers(-2, 3, (3, 3)).astype(np.float32)
    with Client(any_daemon, window_bytes=16 * MIB) as client:
        region, memory = client.region(2 * count * 64)
        a, d = memory.view(np.float32).reshape(2, count, 4, 4)
        a[...], d[...] = random.integers(-2, 3, a.shape), 7
        corner = {"type": "f32", "ld": 4, "batch_stride": 16}
        if place == "stream":
            places = {"a": {**corner, "stream": True}, "d": {**corner, "stream": True}}
            places["streams"] = {"a": memory[: a.nbytes], "d": memory[a.nbytes :]}
        else:
            places = {
                "a": {**corner, "region": region},
                "d": {**corner, "region": region, "offset": a.nbytes},
            }
        calls = any_daemon.gpus and any_daemon.gpus.fail("cuMemcpy*", 1, after=count // 10)
        client.send("gemm", m=3, n=3, k=3, batch=count, b={"data": b.tobytes()}, **places)
        moves = 0
        while (message := client.next_message()).get("op") == "move":
            client.answer(message)
            moves += 1
        if calls:
            any_daemon.gpus.heal()
        assert message["status"] == "ok" and moves <= 6
        assert (d[:, :3, :3] == a[:, :3, :3] @ b).all() and (d[:, 3] == 7).all() and (d[:, :, 3] == 7).all()


def test_a_worker_out_of_descriptors_names_the_limit(start_daemon):
    daemon = start_daemon()
    (worker,) = daemon.worker_pids()
    with Client(daemon) as client, contextlib.ExitStack() as stack:
        limits = resource.prlimit(worker, resource.RLIMIT_NOFILE)
        resource.prlimit(worker, resource.RLIMIT_NOFILE, (len(descriptors(worker)) + 8, limits[1]))
        welcomes = [stack.enter_context(Raw(daemon.socket)).welcome for _ in range(10)]
        assert welcomes[0]["status"] == "ok" and "RLIMIT_NOFILE" in welcomes[-1]["message"]
        client.region(4 * KIB)
        resource.prlimit(worker, resource.RLIMIT_NOFILE, (8, limits[1]))
        with refused("limit: .*RLIMIT_NOFILE.* 8$"):
            client.region(4 * KIB)
        resource.prlimit(worker, resource.RLIMIT_NOFILE, limits)
        client.region(4 * KIB)


@pytest.mark.parametrize("mib", [260, 1200])
def test_a_limit_on_address_space_never_makes_the_cpu_device_spin(start_daemon, mib):
    daemon = start_daemon(start=False)
    if "libasan" in run("ldd", daemon.command[0]).stdout:
        pytest.skip("the sanitizer reserves terabytes")
    daemon.command[:0] = ["prlimit", f"--as={mib * MIB}"]
    with Client(daemon.start()) as client:
        client.socket.settimeout(30)
        product = plain("f32", 300, 300, 300)
        assert verify(client, product, "region")["kernel"] == (
            "cpu_loops" if mib == 260 else "openblas_sgemm"
        )
        assert ("ulimit -v" in daemon.log) == (mib == 260)
        with refused("no_memory"):
            client.call("tensor_put", tensor=99, type="s8", rows=mib, columns=MIB)
        verify(client, product, "region")
