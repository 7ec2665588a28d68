"""The service against programs that call cuBLASLt themselves. Run with tests/ on PYTHONPATH."""

import argparse
import json
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from daemons import gpu_daemon
from targets import verdict

from support import BUILD, run
from support.daemon import Daemon

# What each row is, its rival, and its target: the least ratio, or with no rival the most that it may be.
WORK = {
    "bf16_regions": ("bf16 8192³ from shared regions", "pinned copies", 1.25),
    "f64_regions": ("f64 8192³ from shared regions", "pinned copies", 1.25),
    "bf16_heap": ("bf16 8192³ from heap arrays", "pageable copies", 2.5),
    "f64_heap": ("f64 8192³ from heap arrays", "pageable copies", 2.5),
    "small_regions": ("f32 64³ from shared regions", "pinned copies", 1 / 1.25),
    "small_heap": ("f32 64³ from heap arrays", "pinned copies", 1 / 1.25),
    "first": ("a new process's first f16 1024³", "a new cuBLASLt process", 25),
    "clients": ("16 clients, m = 1, on resident 8192² bf16: time a result", "merging off", 7),
    "clients_rival": ("the same", "16 cuBLASLt processes", None),
    "beside_large": ("f32 64³ beside bf16 16384³, 99th percentile", None, 5e3),
    "beside_long": ("f32 64³ beside cf64 8192³ in long panels, 99th percentile", None, 5e3),
    "beside_many": ("f32 64³ beside another user's 32 of bf16 8192³, 99th percentile", None, 1e3),
    "beside_many_worst": ("the slowest of those", None, 5e3),
    "shares": ("users with 32 and 4 connections of bf16 8192³: the larger share, in percent", None, 55),
    "launch_square": ("host time of gemmd_plan_launch, f16 1024³", "cublasLtMatmul", 1),
    "launch_decode": ("host time of gemmd_plan_launch, bf16 16x4096x4096", "cublasLtMatmul", 1),
    "cold": ("first request, with an empty cache", None, 2e6),
    "cached": ("loading a cached kernel", None, 10e3),
}
FIRST_ROUNDS = 5
USER_PARTS = ["beside-many", "shares"]


@dataclass
class Result:
    work: str
    ours: float
    theirs: float = math.nan
    notes: str = ""

    def cells(self) -> list[str]:
        name, rival, target = WORK[self.work]
        if not rival:
            aim = (
                f"under {target:,.0f}{'%' if self.work == 'shares' else ' µs'}: {verdict(self.ours < target)}"
            )
            return [name, "", "", f"{self.ours:,.1f}", "", aim]
        ratio = self.theirs / self.ours
        aim = f"{target:.3g}: {verdict(ratio >= target)}" if target else ""
        return [name, rival, f"{self.theirs:,.1f}", f"{self.ours:,.1f}", f"{ratio:.2f}", aim]


class Bench:
    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.options = folder, options

    def daemon(self, *flags: str) -> AbstractContextManager[Daemon]:
        """All share one cache, which starts empty."""
        return gpu_daemon(self.folder / "cache.db", *flags)

    def part(self, name: str, daemon: Daemon | None) -> list[Result]:
        flags = [
            "--side",
            self.options.side,
            "--percent",
            self.options.percent,
            *["--no-rival"] * self.options.no_rival,
        ]
        output = run(BUILD / "bench/service-bench", *flags, name, env=daemon and daemon.client_env).stdout
        rows = (line.split("\t") for line in output.splitlines())
        return [
            Result(work, float(ours), float(theirs.replace("-", "nan")), notes)
            for work, ours, theirs, notes in rows
        ]

    def first_result(self, program: str, daemon: Daemon) -> tuple[float, dict]:
        """Microseconds from before the process existed."""
        start = time.monotonic()
        figures = json.loads(run(BUILD / "bench" / program, env=daemon.client_env).stdout)
        return (figures.pop("clock") - start) * 1e6, figures

    def cold(self, daemon: Daemon) -> list[Result]:
        microseconds, figures = self.first_result("first-gemmd", daemon)
        assert figures["compiled"], "the cache was not empty"
        return [Result("cold", microseconds, notes=str(figures))]

    def cached(self, daemon: Daemon) -> list[Result]:
        _, figures = self.first_result("first-gemmd", daemon)
        assert not figures["compiled"], "the kernel was not in the cache"
        return [Result("cached", figures["compile_us"], notes=str(figures))]

    def first(self, daemon: Daemon) -> list[Result]:
        programs = ["first-gemmd", *["first-cublaslt"] * (not self.options.no_rival)]
        runs = {"first-gemmd": [], "first-cublaslt": []}
        for turn in range(FIRST_ROUNDS):
            for program in programs[:: (-1) ** turn]:
                runs[program].append(self.first_result(program, daemon))
        assert not any(figures["loaded_driver"] for _, figures in runs["first-gemmd"]), (
            "the client used the GPU"
        )
        ours, theirs = (statistics.median([t for t, _ in times] or [math.nan]) for times in runs.values())
        return [Result("first", ours, theirs, f"no GPU memory of its own; {runs['first-gemmd'][-1][1]}")]

    def two_users(self, names: list[str]) -> Iterator[Result]:
        if names and os.geteuid() != 0:
            print(f"# left out {' and '.join(names)}: only root can be two users", file=sys.stderr)
        elif names:
            with self.daemon("--set", "socket_mode=0666") as daemon:
                daemon.folder.chmod(0o755)
                for name in names:
                    yield from self.part(name, daemon)

    def results(self) -> Iterator[Result]:
        wanted = self.options.parts
        with self.daemon() as daemon:
            if "first" in wanted:
                yield from self.cold(daemon)
                yield from self.first(daemon)
            for name in ("small", "launch", "transfers", "beside-large", "beside-long"):
                if name in wanted:
                    yield from self.part(name, daemon)
            merged = self.part("clients", daemon) if "clients" in wanted else []
        if {"first", "clients"} & set(wanted):
            with self.daemon("--set", "merge=off") as daemon:
                if "first" in wanted:
                    yield from self.cached(daemon)
                for ours in merged:
                    (alone,) = self.part("clients", daemon)
                    yield Result("clients", ours.ours, alone.ours, f"{ours.notes}; off: {alone.notes}")
        for ours in merged * (not self.options.no_rival):
            yield Result("clients_rival", ours.ours, self.part("rival-clients", None)[0].ours)
        yield from self.two_users([name for name in USER_PARTS if name in wanted])


def main() -> None:
    parts = ["first", "small", "launch", "transfers", "beside-large", "beside-long", "clients", *USER_PARTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--side", type=int, default=8192, help="of the large products; rows keep their names")
    parser.add_argument("--percent", type=int, default=100, help="of the usual time for each part")
    parser.add_argument("--no-rival", action="store_true")
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="gemmd-") as folder:
        bench = Bench(Path(folder), parser.parse_args())
        print("| Work | Rival | Rival, µs | gemmd, µs | Ratio | Target |\n|---|---|---|---|---|---|")
        for result in bench.results():
            print("|", " | ".join(result.cells()), "|", flush=True)
            print(f"# {result.work}, after {time.monotonic() - began:.0f} s: {result.notes}", file=sys.stderr)


if __name__ == "__main__":
    main()
