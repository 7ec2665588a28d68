"""From an empty cache: a 7B model's four layer shapes at 40 prompt lengths, by gemmd.linear and by PyTorch.

`make bench-cold` runs it. Each row has a new daemon with its default settings, which starts once PyTorch has
its context, so the daemon's start is in the time. gemmd turns NVRTC's own cache off.
"""

import argparse
import contextlib
import io
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import gemmd
from gemmd import _plans
from gemmd.torch import _eager
from support import wait_until
from support.daemon import Daemon

MODELS = {  # n and k of the attention's input and output, and of the MLP's
    "qwen2-7b": [(4608, 3584), (3584, 3584), (37888, 3584), (3584, 18944)],
    "llama3-8b": [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)],
}
LENGTHS = [round(4 * 1024 ** (step / 39)) for step in range(40)]
WAIT_SECONDS = 0.05
TARGETS = {16: (3.0, 2), 2: (10.0, None)}  # by cores: seconds more than PyTorch, and waits

Layer = tuple[Any, Any, Any]  # activations, weights, and bias or None


def sweep(
    linear: Callable[..., Any], layers: list[Layer], lengths: list[int]
) -> tuple[list[float], list[int]]:
    """The seconds of each call, and a checksum of each result's bits."""
    seconds, sums = [], []
    for length in lengths:
        for x, weights, bias in layers:
            start = time.perf_counter()
            result = linear(x[:length], weights, bias)
            torch.cuda.synchronize()
            seconds.append(time.perf_counter() - start)
            sums.append(int(result.view(torch.int16).sum()))
    return seconds, sums


def note(text: str) -> None:
    print(text, file=sys.stderr)


def start_on(daemon: Daemon, cores: int) -> None:
    """Children inherit the mask of the thread that starts them, as under taskset."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        daemon.start()
    finally:
        os.sched_setaffinity(0, allowed)


def is_idle(daemon: Daemon) -> bool:
    compiles = daemon.json("status")["compiles"]
    return not compiles["queued"] and not compiles["running"]


def race(cores: int, layers: list[Layer], lengths: list[int], rival: float, log: bool) -> bool:
    with tempfile.TemporaryDirectory(prefix="gemmd-") as folder:
        daemon = Daemon(Path(folder), "--set=warm=on", "--set=log_level=debug", devices="gpu")
        try:
            start = time.perf_counter()
            start_on(daemon, cores)
            gemmd.connect(socket=str(daemon.socket))
            starting = time.perf_counter() - start
            _plans._plans.clear()
            _eager._shortcuts.clear()
            seconds, cold = sweep(gemmd.linear, layers, lengths)
            seconds[0] += starting
            waits = [each for each in seconds if each > WAIT_SECONDS]
            extra, (extra_max, waits_max) = sum(seconds) - rival, TARGETS[cores]
            met = extra <= extra_max and (waits_max is None or len(waits) <= waits_max)
            target = f"{extra_max:g} s more" + (f", {waits_max} waits" if waits_max else "")
            row = [cores, f"{rival:.2f}", f"{sum(seconds):.2f}", len(waits), target]
            print("|", " | ".join(map(str, row)), "|", flush=True)
            slow = {call: round(each, 2) for call, each in enumerate(seconds) if each > WAIT_SECONDS / 2}
            note(f"the slowest calls, in s: {slow}; target {'met' if met else 'MISSED'}")
            if cores == max(TARGETS):  # on few cores this would take a quarter of a minute
                check_warm(daemon, layers, lengths, cold)
            if log:
                note(daemon.log)
            return met
        finally:
            with contextlib.redirect_stderr(io.StringIO()):
                daemon.close()


def check_warm(daemon: Daemon, layers: list[Layer], lengths: list[int], cold: list[int]) -> None:
    def stand_ins() -> int:
        return sum(plan.is_stand_in for plan in _plans._plans.values())

    used = stand_ins()
    wait_until(lambda: is_idle(daemon), "the best kernels")
    wait_until(lambda: sweep(gemmd.linear, layers, lengths) and not stand_ins(), "the best plans")
    assert sweep(gemmd.linear, layers, lengths)[1] == cold, "the bits differ cold and warm"
    note(f"{used} of {len(cold)} plans were stand-ins; all are replaced, and give the same bits")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="qwen2-7b")
    parser.add_argument("--cores", type=int, choices=TARGETS, nargs="+", default=list(TARGETS))
    parser.add_argument("--bias", action="store_true", help="an epilogue that no common kernel has")
    parser.add_argument("--shuffle", action="store_true", help="the lengths in a random order")
    parser.add_argument("--log", action="store_true", help="print the daemon's log")
    options = parser.parse_args()
    lengths = random.Random(1).sample(LENGTHS, len(LENGTHS)) if options.shuffle else LENGTHS

    def normal(*shape: int) -> Any:
        return torch.randn(shape, dtype=torch.bfloat16, device="cuda")

    layers = [
        (normal(max(LENGTHS), k), normal(n, k), normal(n) if options.bias else None)
        for n, k in MODELS[options.model]
    ]
    torch.cuda.synchronize()
    rival = sum(sweep(torch.nn.functional.linear, layers, lengths)[0])
    print("| The daemon's cores | PyTorch, s | gemmd, s | Waits over 50 ms | Target |\n|---|---|---|---|---|")
    results = [race(cores, layers, lengths, rival, options.log) for cores in options.cores]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
