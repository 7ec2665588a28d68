"""cuSOLVER and cuBLAS behind gemmd_lapack, and behind NumPy and SciPy. `-s` shows the timings."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import run
from support.blas import counts, own_tests, preloaded, table
from support.lapack import ROUTINES, Lapack, failures
from support.raw import Raw

pytestmark = pytest.mark.gpu

TIMED = """
import time, numpy as np, scipy.linalg as sl

def timed(name, work, error, calls=2):
    for _ in range(calls):
        began = time.perf_counter()
        result = work()
        seconds = time.perf_counter() - began
    print(f"{name:16} {seconds * 1e3:7.0f} ms, relative error {error(result):.1e}", flush=True)
    assert error(result) < 1e-7

def differ(found, expected):
    return abs(found - expected).max() / abs(expected).max()

n = 4000
a = np.random.default_rng(0).uniform(-1, 1, (n, n)).T
s, x = (a + a.T + 200 * np.eye(n)).T, a[:, 0].copy()
timed("lu_factor", lambda: sl.lu_factor(a, check_finite=False), lambda f: differ(a @ sl.lu_solve(f, x), x))
timed("cho_factor", lambda: sl.cho_factor(s, check_finite=False), lambda f: differ(s @ sl.cho_solve(f, x), x))
timed("trsm", lambda: sl.blas.dtrsm(1, s, a), lambda y: differ(sl.blas.dtrmv(s, y[:, 0]), x))
timed("np solve", lambda: np.linalg.solve(a, x), lambda y: differ(a @ y, x))
timed("np inv", lambda: np.linalg.inv(a), lambda y: differ(a @ (y @ x), x), 1)
timed("np qr", lambda: np.linalg.qr(a), lambda f: differ(f[0] @ (f[1] @ x), a @ x), 1)
timed("np eigh", lambda: np.linalg.eigh(s), lambda f: differ(f[1] @ (f[0] * (x @ f[1])), s @ x), 1)
timed("np svd", lambda: np.linalg.svd(a), lambda f: differ(f[0] @ (f[1] * (f[2] @ x)), a @ x), 1)
"""


@pytest.mark.parametrize("routine", ROUTINES)
def test_a_routine_agrees_with_the_hosts_lapack(gpu_daemon, routine):
    began = time.monotonic()
    with Lapack(gpu_daemon) as lapack:
        found = failures(lapack, routine, [(1, 1), (2, 3), (33, 17), (67, 131)])
    print(f"{routine}: {len(found)} failures, {time.monotonic() - began:.1f} s", *found[:6], sep="\n  ")
    assert not found


def test_geev_balances_its_matrix(gpu_daemon):
    with Lapack(gpu_daemon) as lapack:
        assert failures(lapack, "geev_balances", [(3, 3), (17, 17), (131, 131)]) == []


def test_small_products_go_on_throughout_a_long_factorisation(gpu_daemon):
    n = 4000
    a, values = np.random.default_rng(0).random((n, n)).T, np.zeros(n)
    with Lapack(gpu_daemon) as lapack, Raw(gpu_daemon.socket) as client, ThreadPoolExecutor() as pool:
        for _ in range(2):  # the first loads code
            client.multiply()
            times = [time.monotonic()]
            solving = pool.submit(lapack.in_place, "gesdd", [a, values], jobz="N", m=n, n=n)
            while not solving.done():
                client.multiply()
                times.append(time.monotonic())
            assert solving.result() == 0
    longest, whole = np.diff(times).max(), times[-1] - times[0]
    print(f"{len(times)} products in {whole:.3f} s; the longest took {longest * 1e3:.1f} ms")
    assert longest < whole / 2


def test_numpy_and_scipy_are_offloaded_at_order_4000(gpu_daemon):
    done = run(sys.executable, "-c", TIMED, env=preloaded(gpu_daemon, 1e9, log=2), status=None)
    print(done.stdout, done.stderr[-2500:])
    assert done.returncode == 0 and counts(done.stderr)[0][0] >= 13
    assert {outcome for _, _, outcome in table(done.stderr)} <= {"offloaded", "local: too small"}


@pytest.mark.skipif(not os.environ.get("GEMMD_WHOLE_SUITES"), reason="slow; set GEMMD_WHOLE_SUITES=1")
@pytest.mark.timeout(3000)
def test_numpys_and_scipys_own_tests_pass_as_they_do_without_the_shim(gpu_daemon, tmp_path):
    packages = ("numpy.linalg", "scipy.linalg")
    options = {"workers": min(len(os.sched_getaffinity(0)), 8), "timeout": 1500}
    failed, taken, local = own_tests(preloaded(gpu_daemon), tmp_path, *packages, **options)
    assert taken > 10000 and local < taken / 10
    assert not failed or failed <= own_tests({}, tmp_path, *packages, **options)[0]
