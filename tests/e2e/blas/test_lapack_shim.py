"""LAPACK under the shim, judged by netlib's testers and by NumPy's own tests."""

import itertools
import os
import re
import signal
from pathlib import Path

import pytest

from support import run
from support.blas import own_tests, preloaded, table
from support.interpreter import Python
from support.raw import Raw

NETLIB = next(Path("/usr/lib").glob("*/lapack/xlintstd"), None)
ONE_THREAD = {"OPENBLAS_NUM_THREADS": 1}

# A sample of the kinds of matrix, singular ones included. TR's later kinds are for latrs alone.
LINEAR = "Sample\n1\n{0}\n1\n{0}\n1\n2\n1\n3\n0\n1\n50\n30.0\nT\nT\nT\n{1}\n"
PATHS = {
    "GE 2\n4 7": "gesv getrf getrs getri",
    "PO 2\n2 5": "posv potrf potrs potri",
    "TR 2\n2 8": "trtrs",
    "QR 1\n4": "geqrf orgqr ormqr",
    "LS 2\n1 4": "gelsd",
}
EIGEN = {
    "sep": "SEP\n1\n{0}\n1\n3\n2\n0\n50.0\nF\nT\nT\n1\nSEP 6\n1 3 6 8 13 15\n",
    "sg": "{1}SG\n1\n{0}\n1\n3\n2\n1\n20.0\nT\nT\nT\n1\n{1}SG 3\n3 8 13\n",
    "ev": "{1}EV\n1\n{0}\n3 3 1 11 4 8 2 0\n20.0\nT\n1\n{1}EV 4\n4 9 15 19\n",
    "svd": "SVD\n2\n{0} 3\n4 {0}\n1\n3\n2\n0\n2\n50.0\nF\nT\nT\n1\nSVD 2\n3 5\n",
}

SCIPY = """
import concurrent.futures, ctypes, os, numpy as np, scipy.linalg as sl
random = np.random.default_rng(0)
a = random.normal(size=(40, 40))
s = a @ a.T.copy() + np.eye(40)

def close(x, y):
    return bool(np.allclose(x, y, atol=1e-9))

def selection_is_right(dtype, **subset):
    h = s + 1j * (a - a.T) if dtype == "D" else s
    w, v = sl.eigh(h, **subset)
    return close(w, sl.eigh(h, driver="evx", **subset)[0]) and close(h @ v, v * w) and len(w)

def solves(seed):
    b = np.random.default_rng(seed).normal(size=(40, 40))
    return close(np.einsum("ij,jk", b, np.linalg.solve(b, s)), s) and close(sl.inv(sl.inv(b)), b)

def solves_in_threads_and_across_fork():
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        others = pool.map(solves, range(16))
        if not (child := os.fork()):
            os._exit(not solves(99))
        return all(others) and os.waitpid(child, 0)[1] == 0

def svd_overwrites(b):
    copy = b.copy("F")
    u, values, vt = sl.svd(copy, overwrite_a=True)
    return close(u * values @ vt, b) and not np.array_equal(copy, b)

def overwrites(routine, *others, **options):
    copy = a.copy("F")
    return routine(copy, *others, overwrite_a=True, **options)[-1] == 0 and not np.array_equal(copy, a)

def cholesky_is_rounded_once(dtype, lower):
    h = (s + 1j * (a - a.T) / 9 if dtype == "F" else s).astype(dtype)
    single, double = (sl.cho_factor(x, lower)[0] for x in (h, h.astype(np.result_type(h, float))))
    return bool((single == double.astype(dtype)).all())

def least_squares_is_exact(solve, dtype, m, n):
    b = np.eye(m, n) + 30  # an unrefined solution errs by tens of roundings
    x = np.arange(1, 2 * n + 1).reshape(n, 2) * (1 + 2j if dtype in "FD" else 1)
    found = solve(b.astype(dtype), np.einsum("ij,jk", b, x).astype(dtype))[0]
    return bool(abs(found - x).max() <= 4 * np.finfo(dtype).eps * abs(x).max())

def same_as_host(name, matrix):
    # Without the shim's name, SciPy's library gives its own function.
    own = next(line.split()[-1] for line in open("/proc/self/maps") if "scipy.libs/libscipy_openblas" in line)
    results = []
    for library in (None, own):
        copy, pivots, info = np.array(matrix, order="F"), np.zeros(40, "i"), ctypes.c_int(7)
        n = ctypes.byref(ctypes.c_int(40))
        first = (n, n, copy.ctypes, n, pivots.ctypes) if name == "dgetrf" else (b"L", n, copy.ctypes, n)
        getattr(ctypes.CDLL(library), f"scipy_{name}_")(*first, ctypes.byref(info))
        results.append((copy.tobytes(), pivots.tobytes(), info.value))
    return results[0] == results[1] and results[0][2]
"""


def offloaded(stderr):
    return {routine[1:] for routine, _, outcome in table(stderr) if outcome == "offloaded"}


def netlib(daemon, program, script):
    if not NETLIB:
        pytest.skip("liblapack-test is not installed")
    env = {**preloaded(daemon, 0, log=2), **ONE_THREAD}
    done = run(NETLIB.with_name(program), input=script, env=env, timeout=200)
    assert "End of tests" in done.stdout and "passed the threshold" in done.stdout, done.stdout
    assert not re.search(r"fail|\*\*\*", done.stdout), done.stdout
    return done


@pytest.mark.parametrize("letter", "sdcz")
def test_netlibs_linear_equation_tester_passes(cpu_daemon, letter):
    for path, routines in PATHS.items():
        done = netlib(cpu_daemon, f"xlintst{letter}", LINEAR.format(5, letter.upper() + path))
        assert "passed the tests of the error exits" in done.stdout
        # The complex tester fills the unread imaginary parts of posv's diagonal with extreme values.
        expected = routines if letter in "sd" else routines.replace("or", "un").replace("posv", "")
        assert offloaded(done.stderr) >= set(expected.split()), done.stderr


@pytest.mark.parametrize("letter", "sdcz")
@pytest.mark.parametrize(
    ("path", "routines"), [("sep", ["evd", "evr"]), ("sg", ["gvd"]), ("svd", ["sdd"]), ("ev", ["ev"])]
)
def test_netlibs_eigenvalue_tester_passes(cpu_daemon, letter, path, routines):
    done = netlib(cpu_daemon, f"xeigtst{letter}", EIGEN[path].format(6, letter.upper()))
    assert {routine[2:] for routine in offloaded(done.stderr)} >= set(routines), done.stderr


@pytest.mark.parametrize(
    ("module", "selection"),
    [
        ("numpy.linalg.tests.test_linalg", "Solve or Inv or Eig or Lstsq or SVD or Det or QR or Cholesky"),
        ("scipy.linalg.tests.test_decomp_cholesky", "not test_dtypes"),
        ("scipy.linalg.tests.test_decomp_lu", ""),
    ],
)
def test_a_sample_of_numpys_and_scipys_own_tests_passes(cpu_daemon, tmp_path, module, selection):
    failed, taken, local = own_tests(preloaded(cpu_daemon), tmp_path, module, "-k", selection)
    assert not failed and taken > 100 and local < taken / 10


def test_syevr_selects_by_index_and_by_value(cpu_daemon):
    with Python(SCIPY, preloaded(cpu_daemon, log=2)) as python:
        for dtype in "dD":
            assert python(f"selection_is_right({dtype!r})") == 40
            assert python(f"selection_is_right({dtype!r}, subset_by_index=(3, 7))") == 5
            assert 0 < python(f"selection_is_right({dtype!r}, subset_by_value=(5, 50))") < 40
    rows = table(python.stderr)
    assert rows["dsyevr", "40x40x0", "offloaded"] == rows["zheevr", "40x40x0", "offloaded"] == 3


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_small_cholesky_factors_and_least_squares_err_by_few_roundings(request, device):
    daemon = request.getfixturevalue(f"{device}_daemon")
    daemon.kctl("run", "gemm", "--m=0", "--n=1", "--k=1")  # waits for the device
    env = {**preloaded(daemon, log=2), **ONE_THREAD}
    checks = [f"cholesky_is_rounded_once({dtype!r}, {lower})" for dtype in "fF" for lower in (False, True)]
    for solve, dtype, m in itertools.product(("sl.lstsq", "np.linalg.lstsq"), "fdFD", (5, 9)):
        checks.append(f"least_squares_is_exact({solve}, {dtype!r}, {m}, 5)")
    # On a busy GPU a routine's first use can outlast the shim's patience, and the host then answers.
    for _ in range(4):
        with Python(SCIPY, env) as python:
            failed = [check for check in checks if not python(check)]
        if "local:" not in python.stderr:
            break
    assert {outcome for _, _, outcome in table(python.stderr)} == {"offloaded"}, python.stderr
    assert not failed, python.stderr


def test_gesdd_destroys_its_matrix_as_the_hosts_does(cpu_daemon):
    with Python(SCIPY, {**preloaded(cpu_daemon, log=2), **ONE_THREAD}) as python:
        assert python("svd_overwrites(a) and svd_overwrites(np.triu(a, 1))")
    assert table(python.stderr)["dgesdd", "40x40x0", "offloaded"] == 2


def test_gelsd_and_geev_destroy_their_matrices_as_the_hosts_do(cpu_daemon):
    with Python(SCIPY, {**preloaded(cpu_daemon, log=2), **ONE_THREAD}) as python:
        assert python("overwrites(sl.lapack.dgelsd, s, 50000, 5000)")
        assert python("overwrites(sl.lapack.dgeev, compute_vl=False, lwork=50000)")
    assert offloaded(python.stderr) >= {"gelsd", "geev"}


def test_threads_and_a_child_forked_among_them_solve_at_once(cpu_daemon):
    with Python(SCIPY, {**preloaded(cpu_daemon, log=2), **ONE_THREAD}) as python:
        assert python("solves_in_threads_and_across_fork()")
    assert table(python.stderr)["dgesv", "40x40x40", "offloaded"] == 17 and "warning" not in python.stderr


def test_a_singular_indefinite_or_nan_matrix_gets_the_hosts_own_bits(cpu_daemon):
    with Python(SCIPY, preloaded(cpu_daemon, log=2)) as python:
        assert python("same_as_host('dgetrf', a * (np.arange(40) != 8))") == 9
        assert python("same_as_host('dpotrf', s - 1e3 * np.diag(np.arange(40) == 30))") == 31
        assert python("repr(same_as_host('dgetrf', np.where(a > 3, np.nan, a)))") == "0"
    assert {(routine, why) for routine, _, why in table(python.stderr) if "trf" in routine} == {
        ("dgetrf", "local: the matrix is singular or indefinite, or did not converge"),
        ("dpotrf", "local: the matrix is singular or indefinite, or did not converge"),
        ("dgetrf", "local: Inf, NaN or extreme values"),
    }


def test_the_programs_own_lapack_takes_over_from_a_frozen_daemon(start_daemon):
    daemon = start_daemon()
    solves = "close(np.einsum('ij,j', a, np.linalg.solve(a, s[0])), s[0])"
    with Python(SCIPY, preloaded(daemon, log=2)) as python:
        assert python(solves)
        os.kill(daemon.worker_pids()[0], signal.SIGSTOP)
        assert python(solves)
    outcomes = {why for routine, _, why in table(python.stderr) if routine == "dgesv"}
    assert outcomes == {"offloaded", "local: the daemon did not answer in time"}


def test_by_default_a_gpu_without_cusolver_costs_no_warning(fake_daemon):
    with Raw(fake_daemon.socket) as client:
        client.call("lapack_prepare", routine="getri", type="f64", n=1)
    with Python(SCIPY, {**preloaded(fake_daemon, None, log=2), **ONE_THREAD}) as python:
        python("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])")
        assert python("close(np.linalg.eigh(np.eye(1800))[0], 1)")  # so large that it waits for the worker
    assert "warning" not in python.stderr
    assert {(routine, why) for routine, _, why in table(python.stderr)} >= {
        ("dsyevd", "local: the daemon has no LAPACK; see kctl doctor"),
    }
