"""With an empty cache, a program gains at once, and compilers take few of its cores."""

import re
import time
from functools import partial

import pytest

from support import wait_until
from support.blas import PROGRAMS, counts, preloaded, table
from support.fake_gpus import HANG
from support.interpreter import Python
from support.raw import Raw

SQUARES = """
import os, numpy as np
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
a = np.ones((1000, 1000))

def square(times):
    return len([a @ a for _ in range(times)])
"""
FORMS = """
import os, numpy as np
from scipy.linalg.blas import dgemm
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

def is_right(form, n):
    a, b, x = np.random.default_rng(0).integers(-4, 5, (3, n, n + 1)).astype(float)
    left, right, product = {
        "plain": lambda: (a, b.T, a @ b.T),
        "triangle": lambda: (a, a.T, a @ a.T),
        "mirrored": lambda: (a, a.T, dgemm(1, a.T, a.T, trans_a=True)),
        "added": lambda: (a, b.T, dgemm(1, a.T, b.T, 1, np.ones((n, n)), trans_a=True) - 1),
    }[form]()
    return bool((product @ x[:, 0] == left @ (right @ x[:, 0])).all())
"""
POSTPONED_SECONDS = 5


def compile_seconds(daemon):
    found = re.findall(r"compiled (?!portable)\w+?_f64.* in (.+) s", daemon.log)
    return [float(seconds) for seconds in found]


def cold_daemon(start_daemon, fake_gpus):
    daemon = start_daemon(gpus=fake_gpus("9.0", arithmetic=False))
    daemon.await_ready()
    return daemon


def test_a_program_runs_on_the_portable_kernel_and_its_best_is_compiled_later(start_daemon, fake_gpus):
    daemon = cold_daemon(start_daemon, fake_gpus)
    with Python(SQUARES, {**preloaded(daemon, None, log=2), "OPENBLAS_NUM_THREADS": 1}) as python:
        python("0")
        began = time.monotonic()
        wait_until(lambda: python("square(1)") and daemon.gpus.events("launch"), "an offloaded call")
    assert "portable_f64" in daemon.log
    wait_until(lambda: compile_seconds(daemon), "the best kernel")
    assert time.monotonic() - began > POSTPONED_SECONDS


@pytest.mark.parametrize(
    ("gpus", "n", "forms"),
    [
        ("9.0", 300, "triangle"),
        pytest.param(None, 3001, "plain triangle mirrored added", marks=pytest.mark.gpu),
    ],
)
def test_products_are_right_on_the_portable_kernel(start_daemon, gpus, n, forms):
    daemon = start_daemon(gpus=gpus, devices="gpu")
    with Python(FORMS, {**preloaded(daemon, None), "OPENBLAS_NUM_THREADS": 1}) as python:

        def products():
            """The shim's greeting is one, so the count starts at 1."""
            return max([1, *(device.get("products", 0) for device in daemon.json("status")["devices"])])

        def is_offloaded(form):
            before = products()
            assert python(f"is_right({form!r}, {n})")
            return products() > before

        for form in forms.split():
            wait_until(partial(is_offloaded, form), "an offloaded call")
    assert "compiled portable_f64" in daemon.log


def test_a_product_that_waits_has_a_postponed_kernel_compiled_at_once(start_daemon, fake_gpus):
    daemon = cold_daemon(start_daemon, fake_gpus)
    with Python(SQUARES, preloaded(daemon)) as waits, Python(SQUARES, preloaded(daemon, None)) as hurries:
        waits("0"), hurries("square(3)")
        began = time.monotonic()
        waits("square(1)")
        waited = time.monotonic() - began
    assert counts(waits.stderr) == [(1, 0)]
    assert waited - sum(compile_seconds(daemon)) < POSTPONED_SECONDS - 1


def test_kctl_exec_has_dgemms_portable_kernels_compiled_before_the_first_call(start_daemon, fake_gpus):
    daemon = start_daemon("--idle-exit", 600, "--set", "warm=on", gpus=fake_gpus("9.0", arithmetic=False))
    with Raw(daemon.socket, admin=True) as keeper:
        keeper.ok("hold_warming")
        wait_until(lambda: daemon.json("status")["compiles"]["done"] == 2, "two kernels")
        assert daemon.json("status")["devices"][0]["state"] == "idle"
        with Python(SQUARES, {**preloaded(daemon, None), "OPENBLAS_NUM_THREADS": 1}) as python:
            wait_until(lambda: python("square(1)") and daemon.gpus.events("launch"), "an offloaded call")
        assert "portable_f64" in str(daemon.gpus.events("launch")) and "portable_f64" not in daemon.log


def test_no_call_waits_for_a_worker_to_make_its_context(start_daemon, fake_gpus, shared_cache):
    gpus = fake_gpus("9.0", arithmetic=False)
    daemon = start_daemon("--idle-exit", 600, gpus=gpus, cache=shared_cache)
    wait_until(
        lambda: [device["state"] for device in daemon.json("status")["devices"]] == ["idle"], "the GPU"
    )
    starting = gpus.fail("cuStreamCreateWithPriority", HANG)
    with Python(SQUARES, {**preloaded(daemon, None, log=2), "OPENBLAS_NUM_THREADS": 1}) as python:
        wait_until(lambda: python("square(1)") and starting.fired, "the worker to start")
        gpus.heal()
        wait_until(lambda: python("square(1)") and gpus.events("launch"), "an offloaded call")
    assert ("dgemm", "1000x1000x1000", "local: the daemon's worker is not ready") in table(python.stderr)


def test_the_reference_blas_offers_its_very_first_call(fake_daemon):
    if not (PROGRAMS / "libblas.so.3").exists():
        pytest.skip("libblas3 is not installed")
    source = """if True:
        from ctypes import *
        n, one, a, c = byref(c_int(400)), byref(c_double(1)), (c_double * 400**2)(), (c_double * 400**2)()
        CDLL(None).dgemm_(b"N", b"N", n, n, n, one, a, n, a, n, one, c, n)
    """
    env = preloaded(fake_daemon, None, log=2)
    with Python(source, {**env, "LD_PRELOAD": f"{env['LD_PRELOAD']} {PROGRAMS}/libblas.so.3"}) as python:
        pass
    [(_, _, outcome)] = table(python.stderr)
    assert outcome == "offloaded" or outcome.endswith("is not ready")
