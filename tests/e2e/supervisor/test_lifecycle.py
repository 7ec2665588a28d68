"""Starting, greeting, idling and stopping."""

import os
import resource
import signal
import socket
import stat
import struct
import time
from pathlib import Path

import pytest

from support import (
    children,
    descriptors,
    frozen,
    is_alive,
    resident_bytes,
    run,
    skip_if_sanitized,
    wait_until,
)
from support.fake_gpus import HANG
from support.raw import Raw, admin, device_status, frame, is_result, multiply, product


def test_a_second_daemon_leaves_the_first_alone(start_daemon):
    daemon = start_daemon()
    assert "already listening" in run(*daemon.command, status=1).stderr
    multiply(daemon)


def test_a_path_that_something_else_holds_is_left_alone(start_daemon):
    daemon = start_daemon(start=False)
    daemon.socket.write_text("precious")
    assert "not a socket" in run(*daemon.command, status=1).stderr
    assert daemon.socket.read_text() == "precious"
    daemon.socket.unlink()
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(daemon.socket))
        other.listen()
        assert "already listening" in run(*daemon.command, status=1).stderr


@pytest.mark.parametrize(("config", "mode"), [("", 0o600), ("socket_mode = 0660", 0o660)])
def test_the_socket_is_private_unless_opened_up(start_daemon, config, mode):
    assert stat.S_IMODE(start_daemon(config=config).socket.stat().st_mode) == mode


def test_the_users_own_folder_must_be_private(start_daemon):
    daemon = start_daemon(start=False)
    (daemon.folder / "gemmd").mkdir()
    (daemon.folder / "gemmd").chmod(0o777)
    env = {"XDG_RUNTIME_DIR": daemon.folder, "GEMMD_SOCKET": None}
    command = [daemon.command[0], *daemon.command[3:]]
    assert "only this user" in run(*command, env=env, status=1).stderr


def test_a_killed_supervisor_leaves_no_orphan_and_needs_no_clean_up(start_daemon, shared_cache):
    daemon = start_daemon(gpus="9.0", cache=shared_cache)
    with Raw(daemon.socket):
        (worker,) = children(daemon.pid)
        os.kill(worker, signal.SIGSTOP)  # so that it cannot leave by itself
        daemon.stop(signal.SIGKILL)
    wait_until(lambda: not is_alive(worker), "the worker to go")
    multiply(daemon.start())


@pytest.mark.parametrize("whom", [os.kill, os.killpg])
def test_a_stop_finishes_accepted_work(start_daemon, shared_cache, whom):
    daemon = start_daemon(gpus="9.0", cache=shared_cache)
    fields, expected = product()
    with Raw(daemon.socket) as client:
        client.multiply()
        stuck = daemon.gpus.fail("kernel", HANG)
        client.send("gemm", **fields)
        wait_until(lambda: stuck.fired, "the product to start")
        whom(daemon.pid, signal.SIGTERM)
        wait_until(lambda: not daemon.socket.exists(), "the socket to go")
        daemon.gpus.heal()
        assert is_result(client.receive(), expected)
        assert daemon.process.wait(60) == 0
    assert "error" not in daemon.log


def test_a_stop_does_not_wait_for_ever(start_daemon):
    daemon = start_daemon(config="stop_seconds = 1")
    worker = wait_until(lambda: device_status(daemon)["pid"])
    os.kill(worker, signal.SIGSTOP)
    assert daemon.stop() == 1
    assert not is_alive(worker) and "giving up" in daemon.log


def test_after_the_stop_request_ends_another_daemon_can_start(start_daemon):
    daemon = start_daemon()
    multiply(daemon)
    (worker,), first = children(daemon.pid), daemon.process
    with Raw(daemon.socket, admin=True) as client:
        assert client.ok("stop")["pid"] == daemon.pid
        assert client.receive() is None
    assert not is_alive(worker)
    multiply(daemon.start())
    assert first.wait(60) == 0


def test_a_quiet_daemon_exits_unless_it_holds_named_tensors(start_daemon):
    daemon = start_daemon("--idle-exit", "3")
    with Raw(daemon.socket) as client:
        client.ok("tensor_put", name="w", type="f32", rows=2, columns=2)
    time.sleep(3.5)  # nothing should happen, so there is nothing to wait on
    with Raw(daemon.socket) as client:
        client.ok("tensor_remove", name="w")
    assert daemon.process.wait(60) == 0
    assert not daemon.socket.exists()


def wakeups(pid):
    lines = [line for task in Path(f"/proc/{pid}/task").iterdir() for line in (task / "status").open()]
    return sum(int(line.split()[1]) for line in lines if "ctxt_switches" in line)


def test_an_idle_daemon_sleeps_and_its_supervisor_is_small(start_daemon, shared_cache):
    daemon = start_daemon(gpus="9.0", cache=shared_cache, config="trim_seconds = 0")
    multiply(daemon)
    admin(daemon, "kernels")
    processes = [daemon.pid, *children(daemon.pid)]

    def nothing_ran_for_a_while():
        before = [wakeups(pid) for pid in processes]
        time.sleep(1.2)
        return before == [wakeups(pid) for pid in processes]

    wait_until(nothing_ran_for_a_while, "the daemon to sleep", seconds=15)
    assert all(") S " in Path(f"/proc/{pid}/stat").read_text() for pid in processes)
    maps = Path(f"/proc/{daemon.pid}/maps").read_text()
    assert "libcuda" not in maps and "nvrtc" not in maps
    skip_if_sanitized(daemon.pid)
    assert resident_bytes(daemon.pid) < 20 << 20


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (frame(id=1, op="status"), "protocol"),
        (frame(id=1, op="hello", version=99, min_version=99), "unsupported"),
        (frame(id=1, op="hello", version=1, device=7.5), "invalid"),
        (struct.pack("<I", 1 << 30), "limit"),
        (struct.pack("<I", 3) + b"\xc1\xc1\xc1", "protocol"),
    ],
)
def test_a_bad_hello_is_told_why(cpu_daemon, data, status):
    with Raw(cpu_daemon.socket, greet=False) as client:
        client.socket.sendall(data)
        assert client.receive()["status"] == status
        assert client.receive() is None
    multiply(cpu_daemon)


def test_requests_sent_along_with_the_hello_reach_the_worker(cpu_daemon):
    fields, expected = product()
    with Raw(cpu_daemon.socket, greet=False) as client:
        client.socket.sendall(frame(id=7, op="hello", version=1) + frame(id=8, op="gemm", **fields))
        assert client.receive()["id"] == 7
        assert is_result(client.receive(), expected)


def test_half_a_hello_stalls_only_itself_and_not_for_long(start_daemon):
    daemon = start_daemon(config="hello_seconds = 1")
    with Raw(daemon.socket, greet=False) as slow:
        slow.socket.sendall(frame(id=1, op="hello", version=1)[:9])
        multiply(daemon)
        assert slow.receive()["status"] == "timeout"


def test_connections_wait_while_the_supervisor_has_no_descriptors(start_daemon):
    daemon = start_daemon()
    multiply(daemon)
    room = len(descriptors(daemon.pid)) + 4
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (room, room))
    hogs = [Raw(daemon.socket, greet=False) for _ in range(8)]
    wait_until(lambda: "must wait" in daemon.log)
    for hog in hogs:
        hog.close()
    multiply(daemon)


def test_many_connections_leave_the_supervisor_as_it_was(start_daemon):
    daemon = start_daemon()

    def burst():
        clients = [Raw(daemon.socket, greet=False) for _ in range(300)]
        for client in clients:
            client.send("hello", version=1)
        assert all(client.receive()["status"] == "ok" for client in clients)
        for client in clients:
            client.close()
        wait_until(lambda: device_status(daemon)["connections"] == 0)

    burst()
    files = len(descriptors(daemon.pid))
    for _ in range(5):
        burst()
    wait_until(lambda: len(descriptors(daemon.pid)) <= files)
    assert admin(daemon, "status")["clients"] == [{"uid": os.geteuid(), "connections": 1, "compiles": 0}]


def test_an_interrupt_in_the_same_instant_as_a_stop_ends_the_daemon(start_daemon):
    daemon = start_daemon()
    multiply(daemon)
    with Raw(daemon.socket, admin=True) as operator:
        with frozen(daemon.process.pid):
            operator.send("stop")
            daemon.process.send_signal(signal.SIGINT)
        daemon.process.wait(30)
    assert not daemon.socket.exists()
