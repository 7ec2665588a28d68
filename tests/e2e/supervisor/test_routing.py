"""Which device a connection gets, among fake GPUs."""

import contextlib
import os
import signal

import pytest

from support import wait_until
from support.raw import Raw, admin, device_status


@pytest.fixture(scope="module")
def node(start_module_daemon, shared_cache):
    daemon = start_module_daemon(gpus="9.0,8.6,8.6", devices="gpu,cpu", cache=shared_cache)
    daemon.await_ready()
    return daemon


@pytest.fixture
def connect(node):
    wait_until(lambda: not any(device["connections"] for device in admin(node, "status")["devices"]))
    with contextlib.ExitStack() as stack:
        yield lambda **hello: stack.enter_context(Raw(node.socket, **hello))


def test_connections_spread_over_the_gpus_and_fill_gaps(node, connect):
    clients = [connect() for _ in range(6)]
    assert [client.welcome["device"] for client in clients] == ["gpu0", "gpu1", "gpu2"] * 2
    clients[1].close()
    wait_until(lambda: device_status(node, 2)["connections"] == 1)
    assert connect().welcome["device"] == "gpu1"


@pytest.mark.parametrize(
    ("hello", "device"),
    [
        ({"device": "2"}, "gpu2"),
        ({"device": "GPU1"}, "gpu1"),
        ({"device": "cuda:1"}, "gpu1"),
        ({"device": "cpu"}, "cpu"),
        ({"device": "1", "visible": "2"}, "gpu1"),
        ({"device": "gpu", "visible": "2"}, "gpu2"),
        ({"visible": " 2, 7"}, "gpu2"),
        ({"visible": "2,-1,0"}, "gpu2"),
        ({"visible": ""}, "cpu"),
    ],
)
def test_a_client_stays_within_what_it_allows(connect, hello, device):
    assert {connect(**hello).welcome["device"] for _ in range(3)} == {device}


def test_a_gpu_is_found_by_its_uuid(node, connect):
    uuid = device_status(node, 3)["uuid"]
    for hello in ({"device": uuid}, {"device": uuid[4:].upper()}, {"visible": uuid}):
        assert connect(**hello).welcome["uuid"] == uuid


@pytest.mark.parametrize(
    ("hello", "said"),
    [({"device": "5"}, "no device '5'"), ({"device": "gpu", "visible": "5"}, "DEVICES='5'")],
)
def test_a_client_that_allows_no_device_is_told_what_there_is(connect, hello, said):
    welcome = connect(**hello).welcome
    assert welcome["status"] == "not_found" and said in welcome["message"] and "gpu2" in welcome["message"]


def test_a_connection_goes_to_its_tensor(connect):
    holder = connect(device="2")
    holder.ok("tensor_put", name="weights", type="f16", rows=8, columns=8)
    assert {connect(tensor="weights").welcome["device"] for _ in range(3)} == {"gpu2"}
    assert connect(tensor="weights", visible="1").welcome["device"] == "gpu1"
    holder.ok("tensor_remove", name="weights")
    assert connect(tensor="weights").welcome["device"] == "gpu0"


def test_a_worker_that_does_not_answer_is_passed_over(node, connect):
    worker = device_status(node, 1)["pid"]
    os.kill(worker, signal.SIGSTOP)
    try:
        wait_until(lambda: device_status(node, 1)["state"] == "unresponsive")
        assert admin(node, "status")["state"] == "degraded"
        assert connect().welcome["device"] == "gpu1"
    finally:
        os.kill(worker, signal.SIGCONT)
    node.await_ready()
    assert device_status(node, 1)["pid"] == worker


def test_only_the_listed_gpus_are_served_and_a_missing_one_is_reported(start_daemon, shared_cache):
    daemon = start_daemon(gpus="8.6,8.6", devices="1; 4", cache=shared_cache)
    with Raw(daemon.socket) as client:
        assert client.welcome["device"] == "gpu1"
    status = admin(daemon, "status")
    assert len(status["devices"]) == 1 and status["state"] == "degraded" and "'4'" in status["problem"]


def test_the_cpu_does_not_stand_in_for_an_unusable_gpu(start_daemon, shared_cache):
    daemon = start_daemon("--arch", "9.0a", gpus="8.6", devices="gpu,cpu", cache=shared_cache)
    with Raw(daemon.socket) as client, Raw(daemon.socket, device="cpu") as asking:
        assert client.welcome["status"] == "device" and "8.6" in client.welcome["message"]
        assert asking.multiply()["device"] == "cpu"


def test_asking_for_a_gpu_where_there_is_none_is_refused_with_the_reason(start_daemon):
    with Raw(start_daemon(devices="gpu", env={"CUDA_VISIBLE_DEVICES": ""}).socket) as client:
        assert client.welcome["status"] == "device" and "GPU" in client.welcome["message"]


@pytest.mark.parametrize("daemons_order", [None, "PCI_BUS_ID"])
def test_each_client_counts_gpus_in_its_own_order(start_daemon, daemons_order):
    daemon = start_daemon(
        gpus="8.6,7.5", env={"FAKE_CUDA_BUS_REVERSED": 1, "CUDA_DEVICE_ORDER": daemons_order}
    )
    with Raw(daemon.socket, visible="0") as usual, Raw(daemon.socket, visible="0", by_bus=True) as by_bus:
        assert (usual.welcome["name"], by_bus.welcome["name"]) == ("Fake GPU 8.6", "Fake GPU 7.5")
        assert (by_bus if daemons_order else usual).welcome["device"] == "gpu0"
