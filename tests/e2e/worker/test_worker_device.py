"""What a worker does to its GPU: pools, pinning, turns, faults and stopping. On the fake driver."""

import os
import signal

import numpy as np
import pytest

from support import is_alive, wait_until
from support.fake_gpus import OUT_OF_MEMORY
from support.products import Product, Request, verify
from support.raw import device_status
from support.service import MIB, Client, RefusedError, refused

RNG = np.random.default_rng(5)
SMALL, LARGE = Product.plain(RNG, "f16", 64, 64, 64), Product.plain(RNG, "f16", 1501, 1403, 8)


@pytest.fixture
def start(start_daemon, shared_cache):
    def with_settings(*settings, gpus="9.0", **options):
        flags = [word for setting in settings for word in ("--set", setting)]
        return start_daemon(*flags, gpus=gpus, cache=shared_cache, **options)

    return with_settings


def test_warm_small_products_neither_allocate_nor_pin(start):
    daemon = start()
    with Client(daemon) as client:
        requests = [Request(client, SMALL, place) for place in ("inline", "region")]
        requests[0].send().receive()
        calls = ("cuMemAlloc*", "cuMemHost*", "cuModule*", "cuEventCreate")
        faults = [daemon.gpus.fail(call, 2) for call in calls]
        for request in requests * 200:
            request.send().receive()
    assert not any(fault.fired for fault in faults)


def test_regions_are_pinned_once_that_pays_and_idle_memory_goes_back(start):
    daemon = start("trim_seconds=1")
    with Client(daemon) as client:
        before = {what: daemon.gpus.usage(what) for what in ("device_bytes", "pinned_bytes")}
        request = Request(client, LARGE, "region")
        LARGE.check(request.send().receive())
        assert daemon.gpus.usage("pinned_bytes") == before["pinned_bytes"]
        assert daemon.gpus.usage("peak_bytes") > before["device_bytes"]
        LARGE.check(request.send().receive())
        assert daemon.gpus.usage("pinned_bytes") > before["pinned_bytes"] + 4 * MIB
    for what, amount in before.items():
        wait_until(lambda what=what, amount=amount: daemon.gpus.usage(what) == amount, f"{what} to return")


def test_a_region_that_cannot_be_pinned_still_works(start):
    daemon = start()
    fault = daemon.gpus.fail("cuMemHostRegister*", 2, times=100)
    with Client(daemon) as client:
        request = Request(client, LARGE, "region")
        for _ in range(3):
            LARGE.check(request.send().receive())
    assert fault.fired == 1


def test_a_long_product_leaves_turns_for_small_ones(start, fake_gpus):
    daemon = start(gpus=fake_gpus("9.0", arithmetic=False))
    shape = {"m": 1 << 17, "n": 2048, "k": 2048}
    with Client(daemon) as big, Client(daemon) as small:
        region = big.region(8 * MIB)[0]
        Request(small, SMALL).run()
        a, b, d = {"type": "f16", "stream": True}, {"region": region}, {"stream": True}
        big.send("gemm", **shape, a=a, b=b, d=d, streams={"a": np.zeros(1 << 29, np.uint8)})
        for _ in range(20):
            big.answer(big.next_message())
            Request(small, SMALL).run()
        assert device_status(daemon)["requests_in_flight"] == 1


def test_a_named_kernel_cannot_take_any_workspace_that_it_likes(start):
    with Client(start("device_bytes=128M")) as client:
        a, b = {"type": "f16", "region": client.region(16 * MIB)[0]}, {"region": client.region(16 * MIB)[0]}
        kernel = verify(client, SMALL)["kernel"]
        with refused("limit: .*workspace"):
            client.call("gemm", m=1024, n=1024, k=8192, a=a, b=b, kernel=kernel, slices=128)


@pytest.mark.parametrize(("max_sms", "whole"), [(0, True), (1, False)])
def test_a_named_kernel_runs_the_whole_product_unless_that_is_long(start, fake_gpus, max_sms, whole):
    daemon = start(gpus=fake_gpus("9.0", arithmetic=False))
    with Client(daemon) as client:
        kernel = Request(client, SMALL, max_sms=max_sms).send().client.receive()["kernel"]
        a, d = ({"tensor": client.put(np.empty((6144, 6144), np.float16), zeros=True)} for _ in range(2))
        client.call("gemm", m=6144, n=6144, k=6144, a=a, b=a, d=d, kernel=kernel, max_sms=max_sms)
    assert (device_status(daemon)["launches"] == 2) == whole


def test_only_resident_operands_are_loaded_early(start):
    daemon = start()
    with Client(daemon) as client:
        request = Request(client, SMALL)
        request.fields["b"]["constant"] = (
            True  # a client's word does not count: this B has yet to be copied in
        )
        SMALL.check(request.run())
        assert not daemon.gpus.events("early")
        verify(client, SMALL, places={"b": "tensor"})
    assert [event["operand"] for event in daemon.gpus.events("early")] == ["b"]


def test_running_out_of_gpu_memory_fails_one_request(start):
    daemon = start()
    with Client(daemon) as client:
        verify(client, SMALL)
        daemon.gpus.fail("cuMemAlloc*", OUT_OF_MEMORY, times=3)
        with refused("no_memory"):  # after a trim and a second try
            verify(client, LARGE)
        verify(client, LARGE)  # at its second try
    assert device_status(daemon)["restarts"] == 0


@pytest.mark.parametrize("product", [SMALL, LARGE], ids=["small", "large"])
def test_each_failed_copy_or_launch_reaches_the_client(start, product):
    daemon = start()
    with Client(daemon) as client:
        verify(client, product)
        used = device_status(daemon)["memory_used_bytes"]
        for call in ("cuLaunch*", "cuMemcpy*"):
            for after in range(100):
                fault = daemon.gpus.fail(call, 1, after=after)
                try:
                    verify(client, product)
                    assert after and not fault.fired
                    break
                except RefusedError as error:
                    assert fault.fired and "CUDA_ERROR_INVALID_VALUE" in str(error)
                finally:
                    daemon.gpus.heal()
    assert device_status(daemon)["memory_used_bytes"] == used


@pytest.mark.parametrize("gpus", ["9.0", pytest.param(None, marks=pytest.mark.gpu)])
def test_an_illegal_access_fails_its_request_and_ends_the_worker(start, gpus):
    daemon = start(gpus=gpus, devices="gpu", hooks=True)
    (worker,) = daemon.worker_pids()
    with Client(daemon) as client:
        verify(client, SMALL)
        os.kill(worker, signal.SIGUSR1)
        with refused("device: .*ILLEGAL_ADDRESS"):
            verify(client, SMALL)
    wait_until(lambda: not is_alive(worker), "the worker to exit")
    if gpus:
        assert daemon.gpus.violations()
        daemon.gpus.forget_events()
    with Client(daemon) as client:
        verify(client, SMALL)


def test_stopping_finishes_what_was_accepted(start):
    daemon = start()
    with Client(daemon) as client, Client(daemon) as idle:
        request = Request(client, LARGE, "stream").send()
        move = client.next_message()
        daemon.process.terminate()
        assert idle.next_message() is None
        client.send("tensor_list")
        client.answer(move)
        LARGE.check(request.receive())
        with refused("disconnected: .*stopping"):
            client.receive()
    assert daemon.process.wait(60) == 0
