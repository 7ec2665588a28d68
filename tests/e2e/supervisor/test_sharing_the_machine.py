"""The daemon among neighbours: other users' compiles, other daemons, and GPUs that others want."""

import os
import shutil
import signal

import pytest

from support import children, require_program, run, wait_until
from support.compilers import AlteredNvrtc
from support.mounts import with_mounts
from support.raw import Raw, admin, device_status, multiply, product

ALICE, BOB = 61001, 61002


@pytest.mark.skipif(os.geteuid() != 0, reason="connecting as other users needs root")
@pytest.mark.parametrize("bobs", ["repack_widen_e5m2", "repack_copy_16"], ids=["his own", "her last"])
def test_a_user_does_not_wait_for_anothers_queue_of_compiles(start_daemon, tmp_path, bobs):
    compiler = AlteredNvrtc(tmp_path)
    config = "compile_jobs = 1\nsocket_mode = 0666\nlog_level = debug"
    daemon = start_daemon("--nvrtc", compiler.path, gpus="7.5", config=config)
    daemon.folder.chmod(0o755)
    Raw(daemon.socket).close()
    compiler.behave("hang")
    names = ["repack_copy_2", "repack_copy_4", "repack_widen_e4m3", "repack_copy_16", bobs]
    clients = []
    for uid, name in zip([ALICE] * 4 + [BOB], names, strict=True):
        clients.append(Raw(daemon.socket, uid=uid, admin=True))
        clients[-1].send("compile", device="gpu0", names=[name])
        admin(daemon, "cache_list")  # it waits for that kernel's lookup, so the compile is queued
    compiler.behave("")
    for client in clients:
        assert client.receive()["failed"] == 0
        client.close()
    order = [line.split()[2] for line in daemon.log.splitlines() if "compiled repack" in line]
    assert order[:2] == [names[0], bobs]


def test_a_daemon_removes_only_its_own_socket(start_daemon):
    first, second = start_daemon(start=False), start_daemon(start=False)
    first.socket = second.socket = first.folder / "run/gemmd.sock"
    for daemon in (first, second):
        daemon.command += ["--socket", daemon.socket]
        shutil.rmtree(daemon.socket.parent, ignore_errors=True)
        daemon.start()
    assert first.stop() == 0
    multiply(second)


def test_no_socket_or_file_takes_the_place_of_a_closed_standard_descriptor(start_daemon):
    daemon = start_daemon(start=False)
    daemon.command[:0] = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
    multiply(daemon.start())
    for pid in (daemon.pid, *daemon.worker_pids()):
        assert {os.readlink(f"/proc/{pid}/fd/{number}") for number in range(3)} == {"/dev/null"}


def states(daemon):
    return [device["state"] for device in admin(daemon, "status")["devices"]]


def test_a_users_daemon_takes_a_gpu_when_asked_and_lets_it_go(start_daemon, shared_cache):
    daemon = start_daemon(
        "--idle-exit=600", gpus="7.5,7.5,7.5,7.5", cache=shared_cache, config="release_seconds = 0"
    )
    daemon.await_ready()
    assert states(daemon) == ["idle"] * 4
    assert not children(daemon.pid)
    with Raw(daemon.socket, visible="2") as client, Raw(daemon.socket, tensor="absent") as seeker:
        assert client.welcome["device"] == seeker.welcome["device"] == "gpu2"
        client.ok("tensor_put", name="w", type="f32", rows=2, columns=2)
    wait_until(lambda: not device_status(daemon, 2)["connections"])
    assert states(daemon) == ["idle", "idle", "ready", "idle"]
    with Raw(daemon.socket, tensor="w") as client:
        client.ok("tensor_remove", name="w")
    wait_until(lambda: not children(daemon.pid), "the worker to exit")
    with Raw(daemon.socket):
        assert states(daemon) == ["ready", "idle", "idle", "idle"]
    assert "error" not in daemon.log and not device_status(daemon, 2)["restarts"]


def test_an_exclusive_gpu_is_held_only_while_used_and_has_plans_while_a_job_has_it(
    start_daemon, shared_cache
):
    daemon = start_daemon(gpus="9.0:mode=3", cache=shared_cache)
    daemon.await_ready()
    assert states(daemon) == ["idle"]
    daemon.gpus.fail("cuDevicePrimaryCtxRetain", 46, times=1000)
    with Raw(daemon.socket) as client:
        served = client.ok("plan", m=8, n=8, k=8, a={"type": "s32"}, b={"type": "s32"})
        assert client.ok("kernel", name=served["kernel"])["cubin"].startswith(b"\x7fELF")
        assert "exclusive-process" in client.call("gemm", **product(dtype="int32")[0])["message"]
        daemon.gpus.heal()
        client.send("gemm", **product(dtype="int32")[0])
        assert client.socket.recv(1) == b""
    multiply(daemon, dtype="int32")
    wait_until(lambda: not children(daemon.pid), "the worker to let go")


def test_a_worker_with_another_users_operands_cannot_be_dumped(start_daemon):
    if os.geteuid() != 0:
        pytest.skip("running as another user needs root")
    daemon = start_daemon(start=False)
    os.chown(daemon.folder, ALICE, ALICE)
    daemon.command[0] = shutil.copy(daemon.command[0], daemon.folder)
    daemon.command[:0] = [
        require_program("setpriv"),
        f"--reuid={ALICE}",
        f"--regid={ALICE}",
        "--clear-groups",
    ]
    multiply(daemon.start())
    assert os.stat(f"/proc/{device_status(daemon)['pid']}/mem").st_uid == 0


def test_a_connection_ends_only_once_its_worker_is_known_to_be_gone(start_daemon):
    daemon = start_daemon()
    with Raw(daemon.socket) as client:
        worker = device_status(daemon)["pid"]
        daemon.process.send_signal(signal.SIGSTOP)
        os.kill(worker, signal.SIGKILL)
        client.socket.settimeout(0.3)
        with pytest.raises(TimeoutError):
            client.socket.recv(1)
        daemon.process.send_signal(signal.SIGCONT)
        client.socket.settimeout(60)
        assert client.socket.recv(1) == b""


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="this machine has a GPU")
def test_a_drivers_library_with_no_gpu_leaves_the_cpu_to_serve(start_daemon, fake_gpus):
    gpus = fake_gpus()
    gpus.fail("cuInit", 100, times=1000)
    assert multiply(start_daemon(gpus=gpus, devices="auto"))["device"] == "cpu"


def test_a_gpu_that_a_sandbox_hides_is_not_replaced_by_the_cpu(start_daemon, fake_gpus):
    gpus = fake_gpus()
    gpus.fail("cuInit", 100, times=1000)
    daemon = start_daemon(gpus=gpus, devices="auto", start=False)
    with_mounts(daemon, "mount -t tmpfs none /proc/driver && mkdir /proc/driver/nvidia")
    with Raw(daemon.start().socket) as client:
        assert client.welcome["status"] == "device" and "PrivateDevices" in client.welcome["message"]


def test_a_sockets_folder_that_cannot_be_made_has_its_true_cause(start_daemon):
    daemon = start_daemon("--socket", "/mnt/a/b/c/gemmd.sock", start=False)
    with_mounts(daemon, "mount -t tmpfs -o nr_inodes=2 none /mnt")
    assert "No space left on device" in run(*daemon.command, status=1).stderr


def test_a_driver_that_is_too_old_is_named_as_such(start_daemon, fake_gpus):
    with Raw(start_daemon(gpus=fake_gpus("7.5", version=11020)).socket) as client:
        assert "needs 470 or later" in client.welcome["message"]
