"""32 clients check their results, and cancel some, while models load and processes are killed at random.

One more client makes every other request of the protocol. GEMMD_FAULTS=200 gives the long form, and
GEMMD_SEED another sequence.

On a GPU nearly all the time goes in waiting for new workers' contexts. So the long form deals the faults
among which the supervisor is killed to several daemons, each with all of those clients and checks, side by
side. No process outlives those faults anyway. The rest, which would show a leak, all go to one daemon.
"""

import collections
import concurrent.futures
import contextlib
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from support import (
    BUILD,
    DEADLINE_SECONDS,
    children,
    descriptors,
    environment,
    is_alive,
    resident_bytes,
    run,
    wait_until,
)
from support.checkpoints import save_sharded
from support.other_operations import OtherOperations
from support.raw import Raw, admin, device_status
from support.service import Client

CLIENTS = 32
CPU, GPU = 0, 1  # in the status
FAULTS = int(os.environ.get("GEMMD_FAULTS", "16"))
IS_LONG = FAULTS > 16
RESTARTING_DAEMONS = 3  # of the long form
SEED = int(os.environ.get("GEMMD_SEED", "1"))
PROGRAM = BUILD / "tests/checking_client"
LAYERS = {f"layer{index}": np.full((64, 256), index, np.float32) for index in range(8)}


def kill(pid, how=signal.SIGKILL):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, how)


def count_descriptors(pid):
    """The supervisor closes the cache's files soon after each use, so one descriptor of each is left out."""
    held = list(descriptors(pid))
    return len(held) - len({target for target in held if "cache.db" in target})


class Chaos:
    def __init__(self, daemon, seed):
        self.daemon, self.random = daemon, random.Random(seed)
        self.clients, self.recoveries, self.cold = {}, [], 0
        self.others = OtherOperations(daemon, seed, ["gpu", "cpu"] if IS_LONG else ["cpu"])
        self.progress = [f"{daemon.folder}/progress-{number}" for number in range(CLIENTS)]
        for path in self.progress:
            Path(path).touch()

    def start_client(self, number):
        with open(self.daemon.folder / "failures", "ab") as failures:
            self.clients[number] = subprocess.Popen(
                [PROGRAM, str(self.random.getrandbits(30)), self.progress[number]],
                env=environment(self.daemon.client_env),
                stdout=failures,
            )

    def end_client(self, number):
        client = self.clients.pop(number)
        client.kill()
        assert client.wait() == -signal.SIGKILL, "a client met a wrong result (3), hung (-14) or crashed"

    def results(self):
        return [os.stat(path).st_size for path in self.progress]

    def await_results(self, enough):
        """`enough` is given each client's count of new results."""
        before = self.results()

        def reached():
            time.sleep(0.02)  # leaves the processor to the clients
            assert all(client.poll() is None for client in self.clients.values()), "a client ended"
            if self.others.error:
                raise self.others.error
            return enough([now - then for now, then in zip(self.results(), before, strict=True)])

        wait_until(reached, "right results", seconds=200)

    def worker(self, device=GPU):
        return wait_until(lambda: device_status(self.daemon, device)["pid"], "a worker")

    def await_successor(self, worker):
        wait_until(lambda: not is_alive(worker), "the worker to go")
        noticed = time.monotonic()
        wait_until(lambda: self.worker() != worker, "another worker")
        self.recoveries.append(time.monotonic() - noticed)

    def kill_client(self):
        number = self.random.randrange(CLIENTS)
        self.end_client(number)
        self.start_client(number)

    def kill_worker(self):
        kill(worker := self.worker())
        self.await_successor(worker)

    def kill_cpu_worker(self):
        kill(self.worker(CPU))

    def kill_worker_and_its_successor(self):
        spared = self.worker(CPU)
        kill(worker := self.worker())
        others = wait_until(lambda: [pid for pid in children(self.daemon.pid) if pid not in (worker, spared)])
        for pid in others:
            kill(pid)
        wait_until(lambda: not any(map(is_alive, [worker, *others])))

    def make_illegal_access(self):
        count = self.daemon.log.count("ILLEGAL_ADDRESS")
        kill(worker := self.worker(), signal.SIGUSR1)
        self.await_successor(worker)
        assert self.daemon.log.count("ILLEGAL_ADDRESS") > count

    def kill_compiler(self):
        """A driver version that is new each time makes the kernels cold."""
        self.cold += 1
        with Raw(self.daemon.socket, admin=True) as client:
            client.send("compile", arch="8.0", driver=f"600.{SEED}.{self.cold}")
            wait_until(self.kill_compilers)
        self.kill_compilers()  # those that took their places

    def kill_compilers(self):
        compilers = children(self.daemon.pid, "compiler")
        for pid in compilers:
            kill(pid)
        return compilers

    def kill_compiler_that_clients_wait_for(self):
        admin(self.daemon, "cache_clear")
        self.kill_worker()
        wait_until(self.kill_compilers)

    def interrupt_load(self, fault):
        """However the load ends, the model is whole or absent."""
        layers = list(LAYERS.items())
        index = save_sharded(self.daemon.folder / "model", dict(layers[:4]), dict(layers[4:]))
        command = [BUILD / "bin/kctl", "tensor", "load", "model", index.parent]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, env=environment(self.daemon.client_env), **quiet) as loader:
            time.sleep(self.random.uniform(0, 0.1))
            fault(loader)
        assert loader.returncode >= 0 or loader.returncode == -signal.SIGKILL, "the loader crashed"
        with Client(self.daemon) as client:
            loaded = [
                own for own in client.call("tensor_list")["tensors"] if own["name"].startswith("model/")
            ]
            assert len(loaded) in (0, len(LAYERS))
            for name, layer in LAYERS.items() if loaded else ():
                assert np.array_equal(client.read(client.open(f"model/{name}"), layer), layer)

    def kill_loader(self):
        self.interrupt_load(subprocess.Popen.kill)

    def kill_worker_during_load(self):
        self.interrupt_load(lambda _: self.kill_worker())

    def kill_supervisor(self):
        orphans = children(self.daemon.pid)
        self.daemon.stop(signal.SIGKILL)
        self.daemon.start()
        wait_until(lambda: not any(map(is_alive, orphans)), "its children to go")

    def stop_supervisor(self):
        admin(self.daemon, "stop")
        self.daemon.process.wait(DEADLINE_SECONDS)
        self.daemon.start()

    def holdings(self):
        """What the daemon holds once a client has come and gone: exact counts, and resident bytes."""
        self.worker(CPU)
        run(PROGRAM, 0, os.devnull, 1, env=self.daemon.client_env)
        self.daemon.kctl("tensor", "rm", "model/*", status=None)
        gauges = (
            "connections",
            "regions",
            "tensors",
            "pinned_bytes",
            "requests_in_flight",
            "memory_pooled_bytes",
        )
        wait_until(
            lambda: not any(own[key] for own in admin(self.daemon, "status")["devices"] for key in gauges),
            "clients' things to go",
        )
        wait_until(lambda: len(children(self.daemon.pid)) == 2, "compilers to end")
        pids = (self.daemon.pid, self.worker())
        return lambda: {
            "device bytes": [device_status(self.daemon, own)["memory_used_bytes"] for own in (CPU, GPU)],
            "driver bytes": self.daemon.gpus.usage() if self.daemon.gpus else 0,
            "driver's pinned bytes": self.daemon.gpus.usage("pinned_bytes") if self.daemon.gpus else 0,
            "regions": [Path(f"/proc/{pid}/maps").read_text().count("/memfd:") for pid in pids],
            "descriptors": [count_descriptors(pid) for pid in pids],
        }, [resident_bytes(pid) for pid in pids]


def plans():
    """Each daemon's faults. A last supervisor and worker live through many, so that a leak would show."""
    lasting = [Chaos.kill_client, Chaos.kill_compiler, Chaos.kill_worker, Chaos.kill_worker_during_load]
    lasting += [Chaos.kill_worker_and_its_successor, Chaos.make_illegal_access, Chaos.kill_cpu_worker]
    restarting = [Chaos.kill_supervisor, *lasting, Chaos.stop_supervisor, *lasting]
    restarting.append(Chaos.kill_compiler_that_clients_wait_for)
    draw = random.Random(SEED)

    def shuffled(kinds, count):
        return draw.sample([kinds[i % len(kinds)] for i in range(count)], count)

    early = shuffled(restarting, FAULTS * 7 // 12)
    late = shuffled(lasting, FAULTS // 4)
    late += shuffled([Chaos.kill_client, Chaos.kill_loader], FAULTS - len(early) - len(late))
    if not IS_LONG:
        return [early + late]
    return [late, *(early[first::RESTARTING_DAEMONS] for first in range(RESTARTING_DAEMONS))]


def settled(measure):
    """Asking takes a connection, which may not have been closed yet."""
    samples = [measure() for _ in range(20)]
    return {key: min(sample[key] for sample in samples) for key in samples[0]}


def endure(daemon, seed, plan):
    chaos, began = Chaos(daemon, seed), time.monotonic()
    measure, resident_before = chaos.holdings()
    before = settled(measure)
    faults = collections.Counter()
    try:
        for number in range(CLIENTS):
            chaos.start_client(number)
        chaos.others.start()
        chaos.await_results(all)
        for fault in plan:
            fault(chaos)
            faults[fault.__name__] += 1
            wanted = chaos.random.randrange(2 * CLIENTS)
            chaos.await_results(lambda counts, wanted=wanted: sum(counts) >= wanted)
        rounds = chaos.others.finished.total() + len(chaos.others.rounds)
        chaos.await_results(lambda counts: all(counts) and chaos.others.finished.total() >= rounds)
        chaos.others.stopping.set()
        chaos.others.join()
        assert not chaos.others.error and len(chaos.others.finished) == len(chaos.others.rounds)
        assert not chaos.others.left_out()
        for number in range(CLIENTS):
            chaos.end_client(number)
    finally:
        chaos.others.stopping.set()
        for client in chaos.clients.values():
            client.kill()
            client.wait()

    measure, resident_after = chaos.holdings()
    failures = collections.Counter(line.split(":")[0] for line in (daemon.folder / "failures").open())
    print(f"{faults.total()} faults in {time.monotonic() - began:.0f} s")
    print(f"faults {dict(faults)}\nright results {sum(chaos.results())}, failures {dict(failures)}")
    print(f"other rounds {dict(chaos.others.finished)}, failures {dict(chaos.others.failures)}")
    del chaos.others.failures["system"]  # the cache's maintenance is a process, and is killed too
    failures += chaos.others.failures
    print(f"slowest replacement of a worker {max(chaos.recoveries, default=0):.2f} s")
    print(
        f"before {before}, resident {resident_before}\nafter  {settled(measure)}, resident {resident_after}"
    )
    wait_until(lambda: measure() == before, "the daemon to hold what it first held", seconds=20)
    assert set(failures) <= {"disconnected", "undefined", "no_daemon", "device", "not_found", "compile"}
    if "libasan" not in Path(f"/proc/{daemon.pid}/maps").read_text():
        assert resident_after[0] < resident_before[0] + (4 << 20)
        assert resident_after[1] < resident_before[1] + (64 << 20)
    assert admin(daemon, "cache_verify")["damaged"] == 0
    if daemon.gpus:
        assert all("at 0x100," in violation for violation in daemon.gpus.violations()), "not the hook's doing"
        daemon.gpus.forget_events()


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("device", ["fake", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_no_wrong_result_hang_or_leak_under_random_kills(start_daemon, device):
    where = {"gpus": "9.0", "devices": "gpu,cpu"} if device == "fake" else {"devices": "0,cpu"}
    runs = [
        (start_daemon(hooks=True, config="trim_seconds = 0", **where), 100 * SEED + number, plan)
        for number, plan in enumerate(plans())
    ]
    if device == "fake":  # which is short of cores, and waits for nothing
        for each in runs:
            endure(*each)
        return
    with concurrent.futures.ThreadPoolExecutor(len(runs)) as pool:
        for future in [pool.submit(endure, *each) for each in runs]:
            future.result()
