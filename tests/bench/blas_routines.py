"""Races single routines of the BLAS, LAPACK and NumPy, with and without the shim. See docs/blas.md."""

import argparse
import math
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from blas_host import free_openblas
from daemons import new_daemon
from figures import markdown

from blas import alone
from support.blas import EXEC, preloaded
from support.daemon import Daemon
from support.interpreter import Python

SIDE = (Path(__file__).parent / "blas_sides/routines.py").read_text()
TARGETS = {
    "dgemm:8000!": None,
    "dsyrk:8000!": None,
    "dgetrf:8000": 4,
    "dpotrf:8000": 4,
    "dtrsm:8000": 6,
    "dgeqrf:8000": 8,
    "dsyevd:4000": 8,
    "dgesdd:4000": 3,
    "numpy-lstsq:2000": None,
    "numpy-eig:1000": None,
    "numpy-solve:4000": 1.6,
    "numpy-inv:4000": 1.7,
    "numpy-cholesky:4000": 1.1,
    "numpy-qr:4000": 1.8,
    "numpy-eigh:4000": 4.5,
    "numpy-svd:4000": 2.5,
}
SYRK_TARGET, ERROR_MAX = 1.3, 1e-7
TURNS_MAX, SIDE_SECONDS = 3, 0.5


def preparation(row: str) -> str:
    name, sizes = row.split(":")
    m, n = (int(size) for size in (sizes.split("x") * 2)[:2])
    return f"prepare({name!r}, {m}, {n})"


def timed(side: Python) -> float:
    seconds, error = alone(side, "row.run()")
    assert error < ERROR_MAX, f"the relative error is {error}"
    return seconds


def race(row: str, ours: Python, plain: Python | None) -> list[float]:
    """The median seconds without the shim and with it, and those of the shim's first call."""
    times = {side: [] for side in (plain, ours) if side}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda side: alone(side, preparation(row)), times))
    first = timed(ours)
    for _ in range(TURNS_MAX):
        for side, seconds in times.items():
            if sum(seconds) < SIDE_SECONDS:
                seconds.append(timed(side))
    return [statistics.median_low(times.get(side, [math.nan])) for side in (plain, ours)] + [first]


def report(title: str, theirs: float, ours: float, first: float, target: float | None) -> None:
    cells = [f"{theirs * 1e3:.1f}", f"{ours * 1e3:.1f}", f"{theirs / ours:.2f}", f"{first * 1e3:.1f}"]
    verdict = f"{target}: {'met' if theirs / ours >= target else 'missed'}" if target and theirs > 0 else ""
    print(f"| {title} | {' | '.join(cells).replace('nan', '')} | {verdict} |", flush=True)


def race_all(rows: list[str], ours: Python, plain: Python) -> None:
    print(markdown(["Call", "Without, ms", "With the shim, ms", "Ratio", "Its first call, ms", "Target"], []))
    found = {}
    for given in rows:
        row = given.removesuffix("!")
        theirs, found[row], first = race(row, ours, plain if row == given else None)
        report(row.replace("-", " ").replace(":", ", "), theirs, found[row], first, TARGETS.get(row))
        if row.startswith("dsyrk") and (product := found.get(row.replace("dsyrk", "dgemm"))):
            report("The same, against the shim's dgemm", product, found[row], math.nan, SYRK_TARGET)


def load_code(daemon: Daemon, rows: list[str]) -> None:
    """Another process has the daemon load its LAPACK and compile the products, as on a node in use."""
    with Python(SIDE, preloaded(daemon, 0, None)) as python:
        for row in ["dpotrf:8", *(row for row in rows if row.startswith(("dgemm", "dsyrk")))]:
            python(f"{preparation(row.removesuffix('!'))} or row.run()")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "rows",
        nargs="*",
        default=list(TARGETS),
        help=f"NAME:N or NAME:MxN, and then ! to time only the shim (default: {' '.join(TARGETS)})",
    )
    parser.add_argument("--min-flops", help="as GEMMD_BLAS_MIN_FLOPS; without it the shim decides")
    parser.add_argument("--devices", default="gpu")
    options = parser.parse_args()
    with new_daemon(options.devices) as daemon:
        print(free_openblas(), end="\n\n")
        env = {**preloaded(daemon, options.min_flops, None), "LD_PRELOAD": None}
        with Python(SIDE, env, EXEC) as ours, Python(SIDE, {}) as plain:
            if not options.min_flops:
                load_code(daemon, options.rows)
            race_all(options.rows, ours, plain)


if __name__ == "__main__":
    main()
