"""Workers, compilers and drivers that fail."""

import os
import signal

import pytest

from support import children, is_alive, wait_until
from support.compilers import AlteredNvrtc
from support.fake_gpus import CRASH, HANG
from support.raw import Raw, admin, device_status, multiply, product


@pytest.fixture
def serve(start_daemon, shared_cache):
    return lambda *flags, gpus="9.0", **options: start_daemon(
        *flags, gpus=gpus, cache=shared_cache, **options
    )


def test_a_killed_worker_is_replaced_and_its_tensors_are_gone(start_daemon):
    daemon = start_daemon()
    with Raw(daemon.socket) as client:
        client.ok("tensor_put", name="w", type="f32", rows=2, columns=2)
        os.kill(device_status(daemon)["pid"], signal.SIGKILL)
        assert client.receive() is None
    wait_until(lambda: device_status(daemon)["restarts"])
    multiply(daemon)
    device = device_status(daemon)
    assert (device["state"], device["restarts"], device["named_tensors"]) == ("ready", 1, 0)
    assert "signal 9" in device["last_failure"] and "named tensors are lost" in daemon.log


def test_after_a_sticky_error_health_tells_the_truth_until_the_worker_is_replaced(serve):
    daemon = serve()
    with Raw(daemon.socket) as client:
        client.multiply()
        first = device_status(daemon)["pid"]
        daemon.gpus.fail("kernel", 700)
        daemon.gpus.fail("cuInit", HANG)
        reply = client.call("gemm", **product()[0])
    assert reply["status"] == "device" and "ILLEGAL_ADDRESS" in reply["message"]
    status = admin(daemon, "status")
    assert (status["state"], status["devices"][0]["state"]) == ("failed", "restarting")
    assert "ILLEGAL_ADDRESS" in status["problem"]
    assert 'gemmd_device_ready{device="gpu0"} 0' in admin(daemon, "metrics")["text"]
    daemon.gpus.heal()
    multiply(daemon)
    assert admin(daemon, "status")["state"] == "ready" and not is_alive(first)


@pytest.mark.parametrize(
    ("call", "fault", "config", "said"),
    [
        ("cuLaunch*", CRASH, "", "killed by signal"),
        ("cuLaunch*", HANG, "hang_seconds = 1", "not answered"),
        ("kernel", HANG, "kernel_seconds = 1", "1 s"),
    ],
)
def test_a_worker_that_crashes_or_hangs_is_replaced(serve, call, fault, config, said):
    daemon = serve(config=config)
    with Raw(daemon.socket) as client:
        daemon.gpus.fail(call, fault)
        reply = client.call("gemm", **product()[0])
    assert reply is None or reply["status"] == "device"
    wait_until(lambda: said in daemon.log, said)
    daemon.gpus.heal()
    multiply(daemon)


def test_workers_that_cannot_start_give_clients_the_reason_and_are_retried(serve, fake_gpus):
    gpus = fake_gpus()
    gpus.fail("cuDevicePrimaryCtxRetain", 2, times=1000)
    daemon = serve(gpus=gpus)
    with Raw(daemon.socket) as client:
        assert client.welcome["status"] == "device" and "OUT_OF_MEMORY" in client.welcome["message"]
    assert device_status(daemon)["state"] == "unusable"
    gpus.heal()
    wait_until(lambda: device_status(daemon)["state"] == "ready")
    multiply(daemon)


def test_a_sandbox_that_hides_the_gpu_is_named_and_the_cpu_does_not_stand_in(serve, fake_gpus):
    gpus = fake_gpus()
    gpus.fail("cuInit", 304, times=1000)
    daemon = serve(gpus=gpus, devices="auto")
    with Raw(daemon.socket) as client:
        assert client.welcome["status"] == "device" and "sandbox" in client.welcome["message"]
    status = admin(daemon, "status")
    assert (status["state"], status["devices"]) == ("failed", [])
    assert "sandbox" in status["problem"] and "sandbox" in daemon.log
    gpus.heal()
    daemon.await_ready()


def test_a_driver_that_crashes_the_probe_is_tried_again(serve, fake_gpus):
    gpus = fake_gpus()
    gpus.fail("cuInit", CRASH)
    daemon = serve(gpus=gpus, devices="auto")
    daemon.await_ready()
    assert "signal" in daemon.log and multiply(daemon)["device"] == "gpu0"


def test_a_compiler_that_hangs_or_crashes_fails_only_its_own_kernel(start_daemon, tmp_path):
    compiler = AlteredNvrtc(tmp_path)
    daemon = start_daemon("--nvrtc", compiler.path, gpus="7.5")
    cold = product(dtype=float)[0]
    with Raw(daemon.socket) as warm, Raw(daemon.socket) as client:
        warm.multiply()
        compiler.behave("crash")
        assert "killed by signal 9" in client.call("gemm", **cold)["message"]

        compiler.behave("hang")
        daemon.reload("compile_seconds = 1")
        wait_until(lambda: "reloaded" in daemon.log)
        client.send("gemm", **cold)
        warm.multiply()
        reply = client.receive()
        assert reply["status"] == "compile" and "after 1 s" in reply["message"]
        wait_until(lambda: len(children(daemon.pid)) == 1, "the compiler to go")

        compiler.behave("")
        daemon.reload("")
        wait_until(lambda: daemon.log.count("reloaded") == 2)
        client.multiply(dtype=float)
    assert device_status(daemon)["restarts"] == 0
