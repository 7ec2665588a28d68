"""The BLAS shim against the host's own BLAS and against NVBLAS. Run with tests/ on PYTHONPATH.

docs/blas.md gives the method.
"""

import argparse
import contextlib
import os
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from blas_host import free_openblas

from support.blas import SHIM
from support.daemon import Daemon
from support.interpreter import Python

SIZES = "8,16,32,64,128,192,256,384,512,768,1024,2048,4096"
OPENBLAS = "libopenblas.so.0"
TYPES = ("float64", "float32")
WARM_UP_SECONDS, LEAD_IN_SECONDS, TURN_SECONDS = 0.1, 0.03, 0.03
PAUSE_SECONDS = 0.15

CONTENDER = """
import ctypes, time
import numpy as np

def fortran_dgemm(a, b, out):
    n, one, zero = (ctypes.byref(v) for v in (ctypes.c_int(len(a)), ctypes.c_double(1), ctypes.c_double(0)))
    a, b, out = (ctypes.c_void_p(matrix.ctypes.data) for matrix in (a, b, out))
    ctypes.CDLL(None).dgemm_(b"N", b"N", n, n, n, one, b, n, a, n, zero, out, n)

def prepare(n, dtype, through_numpy):
    global product, is_right
    a, b = np.random.default_rng(n).random((2, n, n), dtype)
    out = np.empty_like(a)
    product = (lambda: np.matmul(a, b, out)) if through_numpy else (lambda: fortran_dgemm(a, b, out))
    out.fill(0)
    x = np.random.default_rng(0).random(n)
    rows = lambda matrix, vector: np.einsum("ij,j->i", matrix, vector)
    tolerance = 64 * np.finfo(dtype).eps + 1e-12
    is_right = lambda: bool(np.allclose(rows(out, x), rows(a, rows(b, x)), rtol=tolerance, atol=0))

def mean_time(seconds):
    calls, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds or not calls:
        product()
        calls += 1
    return elapsed / calls

def turn(lead_in, seconds):
    # A call that outlasts a whole turn needs no lead-in.
    first = mean_time(lead_in)
    return first if first > 2 * seconds else mean_time(seconds)
"""


def alone(contender, expression):
    """Waits out OpenBLAS's threads, which spin for 0.1 s after a call.

    SIGSTOP would be quicker, but after SIGCONT OpenBLAS's calls often stall for 4 ms, a scheduler's tick.
    """
    answer = contender(expression)
    time.sleep(PAUSE_SECONDS)
    return answer


def race(contenders, n, dtype, through_numpy, rounds):
    """The median time of each, in seconds."""
    times = {contender: [] for contender in contenders}
    for contender in contenders:
        contender(f"prepare({n}, {dtype!r}, {through_numpy})")
        alone(contender, f"mean_time({WARM_UP_SECONDS})")
    for _ in range(rounds):
        for contender in random.sample(contenders, len(contenders)):
            times[contender].append(alone(contender, f"turn({LEAD_IN_SECONDS}, {TURN_SECONDS})"))
    for contender in contenders:
        assert contender("is_right()"), f"a wrong {dtype} product at {n}"
    return [statistics.median(times[contender]) for contender in contenders]


def load_kernels(daemon, sizes):
    """From other processes, as on a node that has seen these sizes. The contenders learn nothing from it."""

    def offload_each(work):
        forced = {"LD_PRELOAD": f"{SHIM} {OPENBLAS}", "GEMMD_BLAS_MIN_FLOPS": 0, "OPENBLAS_NUM_THREADS": 1}
        some_sizes, dtype, through_numpy = work
        with Python(CONTENDER, {**forced, **daemon.client_env}) as python:
            for n in some_sizes:
                python(f"prepare({n}, {dtype!r}, {through_numpy}) or product() is None")

    shares = [(sizes[first::4], dtype, True) for dtype in TYPES for first in range(min(4, len(sizes)))]
    shares.append(([max(sizes)], "float64", False))
    with ThreadPoolExecutor(len(shares)) as pool:
        list(pool.map(offload_each, shares))


def report(work, rival, theirs, ours, target):
    verdict = "met" if theirs / ours >= target else "MISSED"
    figures = f"{theirs * 1e6:.1f} | {ours * 1e6:.1f} | {theirs / ours:.2f}"
    print(f"| {work} | {rival} | {figures} | {target:.2f} {verdict} |", flush=True)


def race_numpy(daemon, sizes, rounds):
    with (
        Python(CONTENDER, {}) as plain,
        Python(CONTENDER, {"LD_PRELOAD": SHIM, **daemon.client_env}) as shimmed,
    ):
        for dtype in TYPES:
            for n in sizes:
                times = race([plain, shimmed], n, dtype, True, rounds)
                report(f"NumPy {dtype} {n}³", "no shim", *times, 6 if n == 4096 else 1 / 1.1)


def race_nvblas(daemon, n, rounds):
    found = sorted(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")).glob("lib*/libnvblas.so.*"))
    if not found:
        print("NVBLAS is not installed, so it was not raced")
        return
    settings = daemon.folder / "nvblas.conf"
    settings.write_text(f"NVBLAS_CPU_BLAS_LIB {OPENBLAS}\nNVBLAS_GPU_LIST 0\nNVBLAS_AUTOPIN_MEM_ENABLED\n")
    theirs = {"LD_PRELOAD": f"{found[0]} {OPENBLAS}", "NVBLAS_CONFIG_FILE": settings}
    ours = {"LD_PRELOAD": f"{SHIM} {OPENBLAS}", **daemon.client_env}
    with Python(CONTENDER, theirs) as nvblas, Python(CONTENDER, ours) as shimmed:
        report(f"DGEMM {n}³", "NVBLAS", *race([nvblas, shimmed], n, "float64", False, rounds), 1.5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", default=SIZES, type=lambda text: [int(n) for n in text.split(",")])
    parser.add_argument("--rounds", default=7, type=int)
    parser.add_argument("--devices", default="gpu")
    options = parser.parse_args()
    print(free_openblas(), end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(Path(folder), devices=options.devices)
        with contextlib.closing(daemon.start()):
            daemon.worker_pids()
            load_kernels(daemon, options.sizes)
            print(
                "| Work | Rival | Rival, µs | With the shim, µs | Ratio | Target |\n|---|---|---|---|---|---|"
            )
            race_numpy(daemon, options.sizes, options.rounds)
            if options.devices != "cpu":
                race_nvblas(daemon, max(options.sizes), options.rounds)


if __name__ == "__main__":
    main()
