"""The device memory of large f64 products: their workspace, and the spare buffers that save uploads."""

import numpy as np

from support import wait_until
from support.raw import device_status
from support.service import MIB, Client, streamed_zeros


def test_a_product_that_waits_for_its_client_keeps_its_workspace(start_daemon, fake_gpus, shared_cache):
    gpus = fake_gpus("8.9:sms=128:mib=24000", arithmetic=False)
    daemon = start_daemon("--set", "trim_seconds=1", gpus=gpus, cache=shared_cache)
    with Client(daemon, window_bytes=16 * MIB) as client, Client(daemon) as other:
        assert "_via_s8" in client.call("gemm", **streamed_zeros("f64", 2048, 2048, 2048))["kernel"]
        client.send("gemm", **streamed_zeros("f64", 2048, 2048, 2048))
        move = client.next_message()
        used = device_status(daemon)["memory_used_bytes"]
        other.call("tensor_release", tensor=other.put(np.zeros((512, 512)), zeros=True))
        wait_until(lambda: device_status(daemon)["memory_pooled_bytes"] == 0, "the pool to be trimmed")
        assert device_status(daemon)["memory_used_bytes"] == used
        client.answer(move)
        client.receive()
        wait_until(lambda: device_status(daemon)["memory_used_bytes"] == 0, "the workspace to be trimmed")


def test_a_product_that_has_waited_for_memory_gets_spare_buffers(start_daemon, fake_gpus, shared_cache):
    gpus = fake_gpus("9.0:mib=80000", arithmetic=False)
    daemon = start_daemon("--set", "device_bytes=5G", gpus=gpus, cache=shared_cache)
    side = 6144
    size = 16 * side**2
    with Client(daemon) as client:
        a, b, *results = ({"type": "cf64", "region": client.region(size)[0]} for _ in range(4))
        for d in results:
            client.send("gemm", m=side, n=side, k=side, a=a, b=b, d=d)
        assert all("_via_s8" in client.receive()["kernel"] for _ in results)
    assert device_status(daemon)["uploaded_bytes"] == 4 * size
