"""Fails the first allocation, then the second, and so on until a run meets none; likewise driver calls.

Each run is a daemon's whole life. It may refuse or fail a request, saying why, but nothing may crash, hang
or be wrong, and the same work must then succeed. GEMMD_EVERY_STEP=1 leaves no step out.
"""

import ctypes
import itertools
import mmap
import os
import zlib

import pytest

from support import BUILD, run, wait_until
from support.fake_gpus import OUT_OF_MEMORY, UNKNOWN
from support.raw import Raw, is_result, product

EVERY_STEP = os.environ.get("GEMMD_EVERY_STEP") == "1"


def steps(stride):
    """The sample starts where the daemon's checksum says: a build repeats it, and the next moves it."""
    if EVERY_STEP:
        return itertools.count()
    return itertools.count(zlib.crc32((BUILD / "bin/gemmd").read_bytes()) % stride, stride)


def answered(reply):
    """Whether it succeeded. A closed connection is a clean failure too."""
    assert reply is None or reply["status"] == "ok" or reply["message"]
    return reply is not None and reply["status"] == "ok"


def work(daemon):
    """Returns whether everything succeeded. The C client checks its own results."""
    fields, expected = product()
    with Raw(daemon.socket) as client:
        requests = [
            ("tensor_put", {"name": "w", "type": "f32", "rows": 2, "columns": 2}),
            ("tensor_list", {}),
        ]
        done = [answered(client.welcome), *(answered(client.call(op, **more)) for op, more in requests)]
        done.append(answered(client.call("tensor_remove", name="w")))
        reply = client.call("gemm", **fields)
        assert not answered(reply) or is_result(reply, expected)
    with Raw(daemon.socket, admin=True) as client:
        done += [answered(client.call(op)) for op in ("status", "metrics", "cache_list")]
    checked = run(BUILD / "tests/checking_client", 1, os.devnull, 1, env=daemon.client_env, status=None)
    assert checked.returncode in (0, 1), checked.stderr
    return all(done) and answered(reply) and checked.returncode == 0


def live_through(daemon, disarm):
    """Returns whether the fault was met."""
    log = daemon.folder / "gemmd.log"
    log.unlink(missing_ok=True)
    daemon.start(wait=False)
    wait_until(lambda: "listening" in daemon.log or daemon.process.poll() is not None)
    if daemon.process.poll() is not None:
        assert daemon.process.returncode in (1, 2) and "error" in daemon.log
        return disarm()
    succeeded = work(daemon)
    met = disarm()
    assert succeeded or met
    if not succeeded:
        wait_until(lambda: work(daemon), "the daemon to serve again")
    assert daemon.stop() == 0
    assert "killed by signal" not in daemon.log
    return met


@pytest.fixture
def daemon(start_daemon, shared_cache):
    daemon = start_daemon(gpus="9.0", cache=shared_cache)
    assert work(daemon) and daemon.stop() == 0
    return daemon


@pytest.mark.timeout(7200)
def test_each_allocation_may_fail_in_turn(daemon):
    if "libasan" in run("ldd", daemon.command[0]).stdout:
        pytest.skip("the sanitizer has its own malloc")
    with open(daemon.folder / "countdown", "w+b") as file:
        file.truncate(8)
        countdown = ctypes.c_long.from_buffer(mmap.mmap(file.fileno(), 0))
    daemon.env |= {"LD_PRELOAD": BUILD / "tests/failing_malloc.so", "FAILING_MALLOC": file.name}

    def disarm():
        left, countdown.value = countdown.value, 0
        return left <= 0

    for step in steps(stride=29):
        print(f"allocation {step}")
        countdown.value = step + 1
        if not live_through(daemon, disarm):
            break
    assert step > 100


@pytest.mark.timeout(7200)
@pytest.mark.parametrize("error", [OUT_OF_MEMORY, UNKNOWN])
def test_each_driver_call_may_fail_in_turn(daemon, error):
    for step in steps(stride=19 if error == OUT_OF_MEMORY else 23):
        print(f"driver call {step}")
        fault = daemon.gpus.fail("cu*", error, after=step)

        def disarm(fault=fault):
            daemon.gpus.heal()
            return fault.fired

        if not live_through(daemon, disarm):
            break
    assert step > 50
