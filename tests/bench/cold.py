"""How long a running daemon's first request waits for its kernels, compiled and then cached."""

import argparse
import statistics
import tempfile
from pathlib import Path

from support.daemon import Daemon

PRODUCTS = [
    ("f16", 1024, 1024, 1024),
    ("bf16", 4096, 4096, 4096),
    ("bf16", 8, 8192, 8192),
    ("bf16", 1023, 1025, 1027),
    ("f32", 1024, 1024, 1024),
    ("f64", 1024, 1024, 1024),
]
COLD_REQUEST_MS, CACHED_LOAD_MS = 2000, 10


def first_request(daemon, product, expected):
    """Starts the daemon, and returns the request's stages in milliseconds."""
    kind, m, n, k = product
    daemon.start().worker_pids()
    sizes = (f"--m={m}", f"--n={n}", f"--k={k}")
    report = daemon.json("run", "gemm", *sizes, f"--A={kind}:row", f"--B={kind}:row", "--verify")
    daemon.stop()
    assert report["verified"] and report["cache"] == expected, report
    return {stage: (time or 0) / 1000 for stage, time in report["microseconds"].items()}


def measure(product, flags):
    with tempfile.TemporaryDirectory(prefix="gemmd-") as folder:
        daemon = Daemon(Path(folder), *flags, devices="0")
        try:
            return first_request(daemon, product, "miss")["total"], first_request(daemon, product, "hit")[
                "compile"
            ]
        finally:
            if daemon.process and daemon.process.poll() is None:
                daemon.stop()


def against(times, limit):
    median = statistics.median(times)
    return f"{median:.1f} | {limit} {'met' if median < limit else 'MISSED'}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to gemmd.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--products", type=int, default=len(PRODUCTS), help="how many, from the first")
    options, flags = parser.parse_known_args()
    print("| Product | Whole request, empty cache (ms) | Target | Loading its cached kernels (ms) | Target |")
    print("|---|---|---|---|---|")
    for product in PRODUCTS[: options.products]:
        cold, cached = zip(*(measure(product, flags) for _ in range(options.rounds)), strict=True)
        name = "{} {}x{}x{}".format(*product)
        print(
            f"| {name} | {against(cold, COLD_REQUEST_MS)} | {against(cached, CACHED_LOAD_MS)} |", flush=True
        )


if __name__ == "__main__":
    main()
