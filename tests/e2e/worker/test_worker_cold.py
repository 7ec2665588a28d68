"""An empty cache: stand-ins, guesses, and the best kernels that replace stand-ins.

No common kernel has an activation, so warming builds none of those that these products need.
"""

import contextlib
import importlib.util
from pathlib import Path

import numpy as np
import pytest

from support import ROOT, niced_children, wait_until
from support.compilers import AlteredNvrtc
from support.fake_gpus import OUT_OF_MEMORY
from support.interpreter import Python
from support.products import Product, Request
from support.raw import Raw, admin, limits_of, product
from support.service import Client

FIRST, SECOND = (136, 256, 64), (1024, 1024, 64)  # one summation, and different best kernels
PLAN = {"a": {"type": "f16"}, "b": {}, "d": {}, "activation": "relu"}


@pytest.fixture
def compiler(tmp_path):
    return AlteredNvrtc(tmp_path)


@pytest.fixture
def daemon(start_daemon, compiler):
    config = "compile_jobs = 1\ncompiles = 1"
    return start_daemon("--nvrtc", compiler.path, "--set", "warm=on", gpus="9.0", config=config)


def kernel_of_product(client, shape):
    fields, expected = product(*shape)
    reply = client.ok("gemm", **fields, activation="relu")
    assert reply["data"] == (expected.clip(min=0) + 0).tobytes()
    return reply["kernel"]


def plan(client, shape, **more):
    return client.call("plan", **dict(zip("mnk", shape, strict=True)), **PLAN, **more)


def test_a_stand_in_serves_until_the_best_kernel_is_compiled(daemon, compiler):
    with Raw(daemon.socket) as client:
        first = kernel_of_product(client, FIRST)
        compiler.behave("hang")
        assert kernel_of_product(client, SECOND) == first
        served = plan(client, SECOND, allow_stand_in=True)
        assert served["stand_in"] and served["kernel"] == first
        wait_until(lambda: niced_children(daemon.pid), "a compile that nobody waits for")
        assert admin(daemon, "status")["compiles"]["queued"]

        # The queued guesses neither spend the user's one compile nor go before it.
        assert plan(client, SECOND, kernel_wait_ms=20)["status"] == "not_ready"
        compiler.behave("")
        best = plan(client, SECOND)
        assert not best["stand_in"] and best["kernel"] != first
        assert kernel_of_product(client, SECOND) == best["kernel"]

    compiler.behave("hang")
    with Raw(daemon.restart().socket) as client:
        assert [kernel_of_product(client, shape) for shape in (FIRST, SECOND)] == [first, best["kernel"]]


@contextlib.contextmanager
def product_under_way(daemon, compiler, stand_in, **fields):
    """Starts SECOND while its best kernel's compile hangs. After the block, it must end on `stand_in`."""
    second = Product.plain(np.random.default_rng(0), "f16", *SECOND, fields={"activation": "relu"})
    with Client(daemon) as client:
        compiler.behave("hang")
        request = Request(client, second, "stream", **fields).send()
        first_move = client.next_message()
        yield
        client.answer(first_move)
        second.check(request.receive())
        assert request.reply["kernel"] == stand_in


@pytest.mark.parametrize("compile_later", [False, True])
def test_a_started_product_outlives_the_failure_of_its_best_kernel(daemon, compiler, compile_later):
    with Raw(daemon.socket) as other:
        if compile_later:
            stand_in = plan(other, SECOND, compile_later=True, allow_stand_in=True)["kernel"]
        else:
            stand_in = kernel_of_product(other, FIRST)
        with product_under_way(daemon, compiler, stand_in, compile_later=compile_later):
            daemon.gpus.fail("cuModuleLoadData", OUT_OF_MEMORY, times=1000)
            compiler.behave("")
            assert plan(other, SECOND)["status"] == "no_memory"


def test_only_a_started_product_outlives_a_failed_compile(daemon, compiler):
    with Raw(daemon.socket) as other:
        stand_in = kernel_of_product(other, FIRST)
        with product_under_way(daemon, compiler, stand_in):
            compiler.behave("option --gpu-architecture=bogus")
            assert plan(other, SECOND)["status"] == "compile"
        assert other.call("gemm", **product(*SECOND)[0], activation="relu")["status"] == "compile"
        compiler.behave("")
        assert kernel_of_product(other, SECOND) != stand_in


def test_a_started_product_keeps_its_stand_in_when_warming_is_turned_off(start_daemon, compiler):
    daemon = start_daemon("--nvrtc", compiler.path, gpus="9.0", config="compile_jobs = 1", start=False)
    at = daemon.command.index("warm=off")
    del daemon.command[at - 1 : at + 1]
    with Raw(daemon.start().socket) as other:
        stand_in = kernel_of_product(other, FIRST)
        with product_under_way(daemon, compiler, stand_in):
            compiler.behave("option --gpu-architecture=bogus")
            assert plan(other, SECOND)["status"] == "compile"
            daemon.reload("compile_jobs = 1\nwarm = off\nrequests = 77")
            wait_until(lambda: limits_of(daemon)["requests"] == 77, "the reload to reach the worker")


def test_a_plan_that_allows_no_stand_in_gets_none_by_compiling_later(start_daemon):
    with Raw(start_daemon(gpus="9.0").socket) as client:
        later = plan(client, SECOND, compile_later=True, allow_stand_in=True)
        assert later["stand_in"] and later["kernel"].startswith("portable")
        assert plan(client, FIRST, compile_later=True, kernel_wait_ms=20)["status"] == "not_ready"


def test_a_miss_prepares_other_sizes(start_daemon):
    daemon = start_daemon("--set", "warm=on", gpus="9.0", config="log_level = debug\ncompile_jobs = 2")
    with Raw(daemon.socket) as client:
        weights = {**PLAN, "n": 4096, "k": 4096, "allow_stand_in": True}
        client.ok("plan", m=4096, **weights)

        def guessed():
            """B is read along n, so a kernel that is swapped for a few rows has a stand-in of its own."""
            names = [line.split()[2] for line in daemon.log.splitlines() if "compiled retrace" in line]
            for pid in niced_children(daemon.pid):
                with contextlib.suppress(OSError):
                    names += Path(f"/proc/{pid}/cmdline").read_text().split("\0")
            names = {name for name in names if name.startswith("retrace") and name.endswith("relu")}
            return len(names) > 1 and names

        guesses = wait_until(guessed, "guesses")
        assert client.ok("plan", m=8, **weights)["kernel"] in guesses


SOURCE = """
import gemmd
from support.posing import *

stream = ctypes.c_void_p()
assert not cuda.cuStreamCreate(ctypes.byref(stream), 1)
torch._C._cuda_getCurrentRawStream = lambda device: stream.value

def kernel_for(m, n, k, captured=False):
    a, b = numbers(m, k), numbers(k, n)
    assert not captured or not cuda.cuStreamBeginCapture_v2(stream, 0)
    d = gemmd.matmul(a, b, activation="relu")
    if captured:
        assert not cuda.cuStreamEndCapture(stream, ctypes.byref(ctypes.c_void_p()))
    else:
        assert torch.equal(finished(d), (a.float() @ b.float()).relu().half())
    return gemmd.last_report().kernel
"""


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
def test_python_replaces_stand_ins_and_captures_none(daemon, compiler):
    env = {**daemon.gpus.env, **daemon.client_env, "PYTHONPATH": f"{ROOT}/client/python:{ROOT}/tests"}
    shorter = (SECOND[0] - 8, *SECOND[1:])
    with Python(SOURCE, env) as python:
        first = python(f"kernel_for(*{FIRST})")
        compiler.behave("hang")
        assert [python(f"kernel_for(*{shape})") for shape in (SECOND, shorter)] == [first, first]
        compiler.behave("")
        best = python(f"kernel_for(*{SECOND}, captured=True)")
        assert best != first
        wait_until(lambda: python(f"kernel_for(*{shorter})") == best, "the stand-in to be replaced")
