"""What the daemon gains from s8: NumPy's product under the shim, against the same with precision=strict."""

import argparse
import random
import statistics
from pathlib import Path

from daemons import new_daemon
from figures import markdown

from support.blas import counts, preloaded
from support.interpreter import Python

SIDE = (Path(__file__).parent / "blas_sides/emulation.py").read_text()
TYPES = {"f64": "float64", "cf64": "complex128"}
ROWS = ["f64:8192", "f64:16384", "cf64:6144", "cf64:8192", "cf64:12000"]
WAYS = [
    "product.on_heap(gemmd.matmul, precision='strict')",
    "product.on_heap(np.matmul)",
    "product.resident(precision='strict')",
    "product.resident()",
]
HEADER = ["Product", "Strict, ms", "NumPy, ms", "Ratio", "Mean error: strict / NumPy"]
HEADER += ["Resident: strict, ms", "Default, ms", "Ratio"]
ERROR_MAX = 1e-14


def race(python: Python, row: str, rounds: int) -> None:
    name, side = row.split(":")
    python(f"prepare({TYPES[name]!r}, {int(side)})")
    errors = [python(way)[1] for way in WAYS]
    assert max(errors) < ERROR_MAX, f"the errors are {errors}"
    times = {way: [] for way in WAYS}
    for _ in range(rounds):
        for way in random.sample(WAYS, len(WAYS)):
            times[way].append(python(way)[0])
    medians = [statistics.median(seconds) for seconds in times.values()]
    heap, resident = (
        f"{strict * 1e3:.1f} | {ours * 1e3:.1f} | {strict / ours:.2f}"
        for strict, ours in (medians[:2], medians[2:])
    )
    print(f"| {name} {side}³ | {heap} | {errors[0]:.1e} / {errors[1]:.1e} | {resident} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=ROWS, help=f"TYPE:SIDE (default: {' '.join(ROWS)})")
    parser.add_argument("--rounds", default=5, type=int)
    parser.add_argument("--min-flops", help="as GEMMD_BLAS_MIN_FLOPS; without it the shim decides")
    parser.add_argument("--devices", default="gpu")
    options = parser.parse_args()
    with new_daemon(options.devices) as daemon:
        with Python(SIDE, preloaded(daemon, 0, None)) as earlier:  # it waits for the kernels
            for name, side in (row.split(":") for row in options.rows):
                earlier(f"len(np.matmul(*np.zeros((2, {side}, {side}), {TYPES[name]!r})))")
        print(markdown(HEADER, []))
        with Python(SIDE, preloaded(daemon, options.min_flops)) as python:
            for row in options.rows:
                race(python, row, options.rounds)
        ((offloaded, _),) = counts(python.stderr)
        assert offloaded == len(options.rows) * (options.rounds + 1), python.stderr


if __name__ == "__main__":
    main()
