"""Two real uids, and the limits that the supervisor keeps for each."""

import contextlib
import os
import select

import numpy as np
import pytest

from support import frozen, wait_until
from support.compilers import AlteredNvrtc
from support.raw import Raw, admin, product

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="connecting as other users needs root")

ALICE, BOB = 61001, 61002
SQUARE = {"type": "f32", "rows": 61, "columns": 61}
SECRET = np.full((61, 61), 12345, np.float32).tobytes()


@pytest.fixture
def serve(start_daemon):
    """Gives a daemon that every user can reach, and a way to connect to it as one."""
    with contextlib.ExitStack() as stack:

        def start(*flags, **options):
            daemon = start_daemon("--set", "socket_mode=0666", *flags, **options)
            daemon.folder.chmod(0o755)
            return daemon, lambda uid, **hello: stack.enter_context(Raw(daemon.socket, uid=uid, **hello))

        yield start


@pytest.fixture(params=["cpu", "fake", pytest.param("gpu", marks=pytest.mark.gpu)])
def connect(request, serve, shared_cache):
    where = {"gpus": "9.0"} if request.param == "fake" else {"devices": request.param}
    return serve(cache=shared_cache, **where)[1]


def test_the_sockets_mode_decides_who_connects(start_daemon):
    daemon = start_daemon()
    daemon.folder.chmod(0o755)
    with pytest.raises(PermissionError):
        Raw(daemon.socket, uid=ALICE)


def test_tensors_are_private_unless_shared(connect):
    alice = connect(ALICE)
    bob = connect(BOB, device=alice.welcome["device"])
    alice.ok("tensor_put", tensor=1, name="private", host={"data": SECRET}, **SQUARE)
    alice.ok("tensor_put", name="public", shared=True, host={"data": SECRET}, **SQUARE)

    assert [tensor["name"] for tensor in bob.ok("tensor_list")["tensors"]] == ["public"]
    assert bob.call("tensor_read", tensor=1)["status"] == "not_found"
    assert bob.call("tensor_open", tensor=1, name="private")["status"] == "not_found"
    assert bob.call("tensor_remove", name="private")["status"] == "not_found"
    assert bob.call("tensor_remove", name="public")["status"] == "denied"
    bob.ok("tensor_open_from", tensor=1, name="public", owner=ALICE)
    assert bob.ok("tensor_read", tensor=1)["data"] == SECRET
    overwrite = {**product(61, 61, 61, np.float32)[0], "d": {"tensor": 1}}
    assert bob.call("gemm", **overwrite)["status"] != "ok"
    bob.ok("tensor_put", name="private", **SQUARE)
    alice.ok("tensor_open", tensor=2, name="private")
    assert alice.ok("tensor_read", tensor=2)["data"] == SECRET


def test_reused_memory_holds_nothing_of_its_last_user(connect):
    alice = connect(ALICE)
    bob = connect(BOB, device=alice.welcome["device"])
    for handle in range(1, 9):
        alice.ok("tensor_put", tensor=handle, host={"data": SECRET}, **SQUARE)
        alice.ok("tensor_read", tensor=handle)
    for handle in range(1, 9):
        alice.ok("tensor_release", tensor=handle)
    for handle in range(1, 9):
        bob.ok("tensor_put", tensor=handle, **SQUARE)
        assert bob.ok("tensor_read", tensor=handle)["data"] == bytes(len(SECRET))
    nothing = bob.ok("gemm", m=61, n=61, k=0, a={"type": "f32"}, b={})
    assert nothing["data"] == bytes(len(SECRET))


def test_only_the_daemons_user_and_root_administer(serve):
    daemon, connect = serve()
    alice = connect(ALICE, admin=True)
    for op in ("stop", "cache_clear", "cache_prune", "cache_verify", "tuning_put"):
        assert alice.call(op)["status"] == "denied"
        assert connect(ALICE).call(op)["status"] != "ok"
    for op in ("status", "metrics", "cache_list"):
        alice.ok(op)
    admin(daemon, "cache_clear")


def test_another_user_cannot_stop_the_warming_of_a_shared_daemon(serve, tmp_path):
    compiler = AlteredNvrtc(tmp_path)
    daemon, connect = serve("--set", "warm=on", "--nvrtc", compiler.path, gpus="8.0")
    daemon.await_ready()
    compiler.behave("hang")
    wait_until(lambda: admin(daemon, "status")["compiles"]["queued"] > 2, "warming")
    answer = connect(ALICE, admin=True).call("hold_warming")
    assert admin(daemon, "status")["compiles"]["queued"] and answer["status"] == "denied"


def test_a_users_listing_does_not_wait_for_all_of_anothers_connections(serve):
    daemon, connect = serve(gpus="8.0")
    daemon.await_ready()
    *crowd, bob = (connect(uid, admin=True) for uid in [ALICE] * 40 + [BOB])
    with frozen(daemon.process.pid):
        for alice in crowd:  # several seconds of matching in all
            alice.send("kernels", arch="8.0,9.0", kernels=",".join(["*absent*"] * 32))
        bob.send("kernels", arch="8.0", kernels="simt_f64*")
    assert bob.receive()["status"] == "ok"
    with frozen(daemon.process.pid):
        answered = select.select([alice.socket for alice in crowd], [], [], 0)[0]
    assert len(answered) < len(crowd) - 1


def test_others_compile_only_for_a_device_that_serves_them(serve):
    daemon, connect = serve(gpus="7.5")
    connect(ALICE).multiply()
    alice, request = connect(ALICE, admin=True), {"arch": "8.0", "kernels": "occupancy"}
    refusal = alice.call("compile", **request)
    assert refusal["status"] == "denied" and "occupancy is not in the cache" in refusal["message"]
    assert admin(daemon, "compile", **request)["kernels"][0]["cache"] == "miss"
    assert alice.ok("compile", **request)["kernels"][0]["cache"] == "hit"
    profiled = alice.ok("compile", device="gpu0", names=["repack_copy_16"])
    assert profiled["failed"] == 0 and profiled["kernels"][0]["cache"] == "miss"


def test_one_users_connections_do_not_shut_out_another(serve):
    daemon, connect = serve(config="connections = 3")
    held = [connect(ALICE), connect(ALICE), connect(ALICE, admin=True)]
    for hello in ({}, {"admin": True}):
        refusal = connect(ALICE, **hello).welcome
        assert refusal["status"] == "limit" and "connections" in refusal["message"]
    silent = [connect(ALICE, greet=False) for _ in range(20)]
    assert silent[-1].receive()["status"] == "limit"
    connect(BOB).multiply()
    for client in [held[0], *silent]:
        client.close()
    wait_until(lambda: connect(ALICE).welcome["status"] == "ok")
    for _ in range(3):
        connect(0)
    admin(daemon, "status")


def test_one_users_compiles_do_not_shut_out_another(serve, tmp_path):
    compiler = AlteredNvrtc(tmp_path)
    daemon, connect = serve("--nvrtc", compiler.path, gpus="7.5", config="compiles = 1\ncompile_jobs = 2")
    first, second, bob = connect(ALICE), connect(ALICE), connect(BOB)
    compiler.behave("hang")
    first.send("gemm", **product(dtype=np.float64)[0])
    wait_until(lambda: admin(daemon, "status")["compiles"]["running"] == 1)
    refusal = second.call("gemm", **product(dtype=np.float32)[0])
    assert refusal["status"] == "limit" and "compiles" in refusal["message"]
    bob.send("gemm", **product(dtype=np.float32)[0])
    wait_until(lambda: admin(daemon, "status")["compiles"]["running"] == 2)
    compiler.behave("")
    assert first.receive()["status"] == bob.receive()["status"] == "ok"
    second.multiply(dtype=np.float32)


def test_replies_left_unread_stall_only_their_user(serve):
    _, connect = serve(config="reply_bytes = 4K")
    deaf, other = connect(ALICE, admin=True), connect(ALICE, admin=True)
    for _ in range(20):
        deaf.send("kernels")
    wait_until(lambda: other.call("cache_list")["status"] == "limit")
    connect(BOB, admin=True).ok("status")
    assert [deaf.receive()["id"] for _ in range(20)] == list(range(2, 22))
    other.ok("cache_list")
