"""Where the shim sends a call, and what a program sees when the daemon fails."""

import os
import signal
import time
from pathlib import Path

import pytest

from support import wait_until
from support.blas import PROGRAMS, SHIM, counts, preloaded
from support.fake_gpus import CRASH, HANG
from support.interpreter import Python
from support.relay import Relay

PRODUCTS = """
import concurrent.futures, ctypes, os
import numpy as np, scipy.linalg.blas

def matrices(n, seed=0):
    return [part.T for part in np.random.default_rng(seed).integers(-4, 5, (3, n, n)).astype(float)]

def right(n=40, seed=0):
    a, b, c = matrices(n, seed)
    expected = np.einsum("ik,kj->ij", a, b) + 2 * c
    return bool((scipy.linalg.blas.dgemm(1, a, b, beta=2, c=c, overwrite_c=True) == expected).all())

def must_be_right():
    assert right()

def counts_to(n):
    return all([(np.ones((n, n)) @ np.ones((n, n)) == n).all() for _ in range(1 + 10**8 // n**3)])

def adds_once(n):
    a, b, c = (np.ones((n, columns), order="F") for columns in (4, 4, n))
    return bool((scipy.linalg.blas.dgemm(1, a, b, beta=1, c=c, trans_b=True, overwrite_c=True) == 5).all())

kept_c, additions = np.zeros((200, 200), order="F"), []

def adds_to_kept_c():
    a = np.ones_like(kept_c)
    additions.append(scipy.linalg.blas.dgemm(1, a, a, beta=1, c=kept_c, overwrite_c=True))
    return bool((kept_c == 200 * len(additions)).all())

def right_with_wide_integers(n):
    a, b, c = matrices(n)
    size, one, zero = map(ctypes.byref, (ctypes.c_int64(n), ctypes.c_double(1), ctypes.c_double(0)))
    ctypes.CDLL(None).scipy_dgemm_64_(
        b"t", b"N", size, size, size, one, a.ctypes, size, b.ctypes, size, zero, c.ctypes, size)
    return bool((c == np.einsum("ki,kj->ij", a, b)).all())

def right_in_threads():
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        return all(pool.map(lambda seed: right(30 + seed, seed), range(64)))

def right_across_fork():
    child = os.fork()
    fine = all(right(seed=seed + 100 * bool(child)) for seed in range(20))
    if not child:
        os._exit(not fine)
    return fine and os.waitpid(child, 0)[1] == 0

def ignores_what_it_must():
    a, b, c = matrices(8)
    nan = np.full_like(c, np.nan)
    gemm = scipy.linalg.blas.dgemm
    without_c, without_a = gemm(1, a, b, beta=0, c=nan), gemm(0, nan, nan, beta=2, c=c)
    return bool(np.isfinite(without_c).all() and (without_a == 2 * c).all())
"""
ONE_CORE = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"


def warnings(python):
    return python.stderr.count("gemmd: warning")


def products_done(daemon):
    return sum(device["products"] for device in daemon.json("status")["devices"])


def test_threads_forks_and_blas_special_values(cpu_daemon):
    with Python(PRODUCTS, preloaded(cpu_daemon)) as python:
        assert (
            python("right_in_threads()")
            and python("right_across_fork()")
            and python("ignores_what_it_must()")
        )
    assert counts(python.stderr) == [(64 + 2 * 20 + 2, 0)] and warnings(python) == 0


@pytest.mark.parametrize(
    ("min_flops", "expected"),
    [(" 1E6 ", (1, 1)), (None, (0, 2)), ("", (0, 2)), ("lots", (0, 2)), ("-1", (0, 2))],
)
def test_a_cpu_device_gets_only_what_the_user_sends_it(cpu_daemon, min_flops, expected):
    with Python(PRODUCTS, preloaded(cpu_daemon, min_flops)) as python:
        assert python("right(20)") and python("right(300)")
    assert counts(python.stderr) == [expected] and warnings(python) == 0
    assert (f'ignoring GEMMD_BLAS_MIN_FLOPS="{min_flops}"' in python.stderr) == (min_flops in ("lots", "-1"))


@pytest.mark.parametrize("n", [200, 1000])
def test_a_gpu_gets_calls_with_no_configuration_but_none_waits_for_a_kernel(
    start_daemon, fake_gpus, shared_cache, n
):
    gpus = fake_gpus("9.0", arithmetic=False)
    daemon = start_daemon(gpus=gpus, cache=shared_cache)
    daemon.await_ready()
    loading = gpus.fail("cuModuleLoad*", HANG)
    with Python(PRODUCTS + ONE_CORE, {**preloaded(daemon, None), "OPENBLAS_NUM_THREADS": 1}) as python:
        wait_until(lambda: python(f"counts_to({n})") and loading.fired, "a kernel to be asked for")
        assert python(f"counts_to({n})") and not gpus.events("launch")
        gpus.heal()
        wait_until(lambda: (python(f"counts_to({n})"), gpus.events("launch"))[1], "an offloaded call")
    [(offloaded, local)] = counts(python.stderr)
    assert offloaded >= 1 and local >= 2 and warnings(python) == 0


def test_it_warns_once_without_a_daemon_and_finds_one_that_comes_back(start_daemon):
    daemon = start_daemon(start=False)
    with Python(PRODUCTS, preloaded(daemon)) as python:
        assert python("right()") and python("right()")
        assert not daemon.socket.exists()
        for _ in range(2):
            daemon.start()
            wait_until(lambda: (python("must_be_right()"), products_done(daemon))[1], "an offloaded call")
            daemon.stop(signal.SIGKILL)
            assert python("right()")
    [(offloaded, local)] = counts(python.stderr)
    assert offloaded >= 2 and local >= 2 and warnings(python) == 1


def test_c_is_intact_when_the_worker_dies_after_writing_part_of_it(start_daemon, shared_cache):
    daemon = start_daemon(gpus="9.0", cache=shared_cache)
    daemon.await_ready()
    with Python(PRODUCTS, preloaded(daemon)) as python:
        assert python("adds_once(2048)")
        panels = len(daemon.gpus.events("launch"))
        assert panels > 2
        fault = daemon.gpus.fail("kernel", CRASH, after=panels - 1, times=1000)
        assert python("adds_once(2048)") and fault.fired
    assert counts(python.stderr) == [(1, 1)] and warnings(python) == 1


@pytest.mark.parametrize("connected", [False, True])
def test_a_frozen_daemon_costs_a_bounded_wait_and_never_writes_c_later(start_daemon, connected):
    daemon = start_daemon()
    daemon.worker_pids()
    with Python(PRODUCTS, preloaded(daemon)) as python:
        assert not connected or python("right(200)")
        frozen = [daemon.pid, *daemon.worker_pids()]
        for pid in frozen:
            os.kill(pid, signal.SIGSTOP)
        began = time.monotonic()
        assert python("all(adds_to_kept_c() for _ in range(10))")
        assert time.monotonic() - began < 30
        for pid in frozen:
            os.kill(pid, signal.SIGCONT)
        daemon.kctl("run", "gemm", "--m=1", "--n=1", "--k=1")  # the abandoned product has been read by now
        wait_until(
            lambda: not daemon.json("status")["devices"][0]["requests_in_flight"], "it to end or be cancelled"
        )
        assert python("adds_to_kept_c()")
    assert counts(python.stderr)[0][1] >= 10 and warnings(python) == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="listening as another user needs root")
def test_no_operand_goes_to_another_users_daemon(cpu_daemon):
    with Relay(cpu_daemon, lambda message: "daemon" in message, lambda welcome: None) as relay:
        os.seteuid(54321)
        try:
            relay.listener.listen()  # clients see whoever last called listen
        finally:
            os.seteuid(0)
        with Python(PRODUCTS, {**preloaded(cpu_daemon), **relay.env}) as python:
            assert python("right()")
        assert relay.hits == 0
    assert counts(python.stderr) == [(0, 1)] and "run by uid 54321" in python.stderr


def test_a_daemon_that_keeps_crashing_is_left_alone(start_daemon, shared_cache):
    daemon = start_daemon(gpus="9.0", cache=shared_cache)
    daemon.await_ready()
    with Python(PRODUCTS, preloaded(daemon)) as python:
        assert python("right()")
        fault = daemon.gpus.fail("kernel", CRASH, times=1000)
        assert python("all(right() for _ in range(50))")
    assert counts(python.stderr) == [(1, 50)] and 1 <= fault.fired < 20


def test_64_bit_fortran_calls_work_on_both_sides(cpu_daemon):
    with Python(PRODUCTS, preloaded(cpu_daemon, 1000)) as python:
        assert python("right_with_wide_integers(3)") and python("right_with_wide_integers(30)")
    assert counts(python.stderr) == [(1, 1)]


def test_without_the_log_small_calls_take_the_shortcut_and_large_ones_do_not(start_daemon):
    daemon = start_daemon()
    with Python(PRODUCTS, preloaded(daemon, 2 * 30**3, log=None)) as python:
        for n, done in [(30, 1), (29, 1), (30, 2), (3, 2)]:
            assert python(f"right({n})") and python(f"right_with_wide_integers({n})")
            assert products_done(daemon) == 2 * done
    assert python.stderr == ""


def test_a_preloaded_daemon_never_calls_itself(start_daemon):
    daemon = start_daemon(start=False)
    # The reference cblas_dgemm calls dgemm_, which the shim interposes.
    daemon.env.update(preloaded(daemon), LD_LIBRARY_PATH=PROGRAMS / "reference")
    daemon.start()
    assert daemon.json("run", "gemm", "--m=64", "--n=64", "--k=64", "--A=f64", "--B=f64", "--verify")[
        "verified"
    ]
    mapped = Path(f"/proc/{daemon.worker_pids()[0]}/maps").read_text()
    assert SHIM.name in mapped and "libblas.so.3" in mapped and "warning" not in daemon.log
