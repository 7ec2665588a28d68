"""Races whole NumPy, SciPy and scikit-learn programs with and without `kctl exec`. See docs/blas.md."""

import argparse
import contextlib
import math
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from blas_host import free_openblas
from figures import markdown
from tables import geometric_mean, least

from support import run, wait_until
from support.blas import EXEC
from support.daemon import Daemon, kctl

SIDE = Path(__file__).parent / "blas_sides/programs.py"
PROGRAMS = {
    "least-squares": "Least squares, NumPy",
    "ridge": "Ridge regression, scikit-learn",
    "gaussian-process": "Gaussian process, SciPy",
    "pca": "PCA, scikit-learn",
    "nmf": "NMF, scikit-learn",
    "k-means": "k-means, scikit-learn",
    "neighbours": "Nearest neighbours, scikit-learn",
    "network": "A small network, scikit-learn",
    "expm": "A matrix exponential, SciPy",
    "spectrum": "A graph's spectrum, NumPy",
    "vibration": "Modes of vibration, SciPy",
    "kalman": "Kalman filter, NumPy",
    "subspace-iteration": "Subspace iteration, NumPy",
    "scattering": "Complex linear systems, NumPy",
}
STATES = {  # of the node, each with its title and the target for its mean
    "warm": ("Warm", 1.8),
    "empty": ("Empty cache", 1.3),
    "stopped": ("Empty cache and no daemon", None),
}
LEAST_TARGET, TOLERANCE, LOG_LINES = 0.95, 1e-4, 8
SERVICE_SOCKET = Path("/run/gemmd/gemmd.sock")


def timed(name: str, scale: float, prefix: tuple = (), env: dict | None = None) -> tuple[float, float]:
    """The whole process's seconds, and the figure that it printed."""
    began = time.perf_counter()
    done = run(*prefix, sys.executable, SIDE, name, scale, env=env, timeout=600, status=None)
    seconds = time.perf_counter() - began
    for line in done.stderr.splitlines()[: None if done.returncode else LOG_LINES]:
        print(" ".join(line.split()), file=sys.stderr)
    return seconds, math.nan if done.returncode else float(done.stdout)


@contextlib.contextmanager
def new_daemon(devices: str, warming: str) -> Iterator[Daemon]:
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(Path(folder), "--set", f"warm={warming}", devices=devices)
        try:
            daemon.start().kctl("run", "gemm", "--m=0", "--n=1", "--k=1")  # waits for the device
            yield daemon
        finally:
            with contextlib.redirect_stderr(None), contextlib.redirect_stdout(None):  # its log
                daemon.close()


@contextlib.contextmanager
def node(state: str, warm: Daemon | None, devices: str) -> Iterator[dict]:
    """The environment of a program on a node in that state."""
    if state == "warm":
        yield warm.client_env
    elif state == "empty":
        with new_daemon(devices, "on") as daemon:
            yield daemon.client_env
    else:
        with tempfile.TemporaryDirectory() as folder:
            env = {"GEMMD_SOCKET": None, "GEMMD_AUTOSTART": None, "XDG_RUNTIME_DIR": folder}
            try:
                yield {**env, "GEMMD_CACHE": f"{folder}/cache.db"}
            finally:
                kctl("stop", "--socket", next(Path(folder).rglob("*.sock")))


def warm_up(daemon: Daemon, names: list[str], scale: float) -> None:
    """Runs all at once, with their large calls offloaded. That also brings their files into memory."""
    env = {**daemon.client_env, "GEMMD_BLAS_MIN_FLOPS": 1e9, "OPENBLAS_NUM_THREADS": 1}
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: timed(name, scale, EXEC, {**env, "OMP_WAIT_POLICY": "passive"}), names))
    wait_until(
        lambda: not any(map(daemon.json("status")["compiles"].get, ("running", "queued"))), "compilers"
    )


def race(name: str, options: argparse.Namespace, warm: Daemon | None) -> list[float]:
    """Prints the program's row, and gives its ratio in each state."""
    plain, expected = timed(name, options.scale)
    times = []
    for state in options.states:
        with node(state, warm, options.devices) as env:
            seconds, found = timed(name, options.scale, EXEC, {**env, "GEMMD_BLAS_LOG": 2 * options.log})
        if not math.isclose(found, expected, rel_tol=TOLERANCE):
            print(f"{name} printed {found}, and {expected} without gemmd", file=sys.stderr)
            seconds = math.nan
        times.append(seconds)
    cells = [f"{seconds:.2f} | {plain / seconds:.2f}" for seconds in times]
    print(f"| {PROGRAMS[name]} | {plain:.2f} | {' | '.join(cells)} | |", flush=True)
    return [plain / seconds for seconds in times]


def summarise(title: str, values: list[float], targets: list[float | None]) -> None:
    verdicts = [
        f"{target}: {'met' if value >= target else 'missed'}"
        for value, target in zip(values, targets, strict=True)
        if target
    ]
    print(f"| {title} | | {' | '.join(f'| {value:.2f}' for value in values)} | {'; '.join(verdicts)} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=list(PROGRAMS), help=f"default: {' '.join(PROGRAMS)}")
    parser.add_argument(
        "--states", default=["warm", "empty"], type=lambda text: text.split(","), help=",".join(STATES)
    )
    parser.add_argument("--scale", default=1, type=float, help="multiplies every size")
    parser.add_argument("--log", action="store_true", help="show each run's longest calls on stderr")
    parser.add_argument("--devices", default="gpu")
    options = parser.parse_args()
    if unknown := (set(options.programs) - set(PROGRAMS)) | (set(options.states) - set(STATES)):
        parser.error(f"unknown programs or states: {', '.join(unknown)}")
    if "stopped" in options.states and SERVICE_SOCKET.exists():
        print("The state 'stopped' is left out, because this node has the service.", file=sys.stderr)
        options.states.remove("stopped")
    print(free_openblas(), end="\n\n")
    with new_daemon(options.devices, "off") if "warm" in options.states else contextlib.nullcontext() as warm:
        if warm:
            warm_up(warm, options.programs, options.scale)
        columns = [title for state in options.states for title in (f"{STATES[state][0]}, s", "Ratio")]
        print(markdown(["Program", "Without, s", *columns, "Target"], []))
        ratios = list(zip(*(race(name, options, warm) for name in options.programs), strict=True))
    targets = [STATES[state][1] for state in options.states]
    summarise("Geometric mean", [geometric_mean(each) for each in ratios], targets)
    summarise("The least", [least(each) for each in ratios], [target and LEAST_TARGET for target in targets])
    return any(math.isnan(least(each)) for each in ratios)


if __name__ == "__main__":
    sys.exit(main())
