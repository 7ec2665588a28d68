"""A real gemmd on a socket and a cache of its own."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys

from support import BUILD, DEADLINE_SECONDS, descriptors, environment, run, wait_until
from support.raw import admin


def kctl(*arguments, **options):
    return run(BUILD / "bin/kctl", *arguments, **options)


def kctl_json(*arguments, **options):
    return json.loads(kctl(*arguments, "--json", **options).stdout)


class Daemon:
    """`gpus` is a FakeGpus. `config` is the text of the configuration file. `hooks` runs the test build."""

    def __init__(self, folder, *flags, devices=None, gpus=None, config="", cache=None, env=None, hooks=False):
        self.folder, self.gpus, self.process = folder, gpus, None
        self.socket = folder / "gemmd.sock"
        self.cache = cache or folder / "cache.db"
        self.config = folder / "gemmd.conf"
        self.config.write_text(config)
        self.env = {**(gpus.env if gpus else {}), **(env or {})}
        self.client_env = {"GEMMD_SOCKET": str(self.socket)}
        self.command = [
            BUILD / ("tests/gemmd-hooks" if hooks else "bin/gemmd"),
            *("--socket", self.socket, "--cache", self.cache, "--config", self.config),
            *("--set", "warm=off"),  # it would spend the machine on kernels that the test does not use
            *("--devices", devices or ("gpu" if gpus else "cpu"), *flags),
        ]

    def start(self, wait=True):
        with open(self.folder / "gemmd.log", "ab") as log:
            self.process = subprocess.Popen(
                [str(word) for word in self.command],
                env=environment(self.env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        if wait:
            wait_until(self._listens, "the daemon to listen")
        return self

    def _listens(self):
        assert self.process.poll() is None, f"gemmd exited with {self.process.returncode}\n{self.log}"
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0

    def stop(self, how=signal.SIGTERM):
        """Signals the supervisor alone, and returns its exit status."""
        self.process.send_signal(how)
        return self.process.wait(DEADLINE_SECONDS)

    def reload(self, config):
        """Does not wait for the new settings to apply."""
        self.config.write_text(config)
        self.process.send_signal(signal.SIGHUP)

    def restart(self):
        self.stop()
        return self.start()

    def close(self):
        """Ends whatever is left, and fails if a sanitizer or the fake driver objected to anything."""
        if self.process and self.process.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)
            self.process.wait()
        print(self.log[-8000:], file=sys.stderr)
        assert "Sanitizer" not in self.log and "runtime error:" not in self.log
        assert not self.gpus or not self.gpus.violations()

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        path = self.folder / "gemmd.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def kctl(self, *arguments, env=None, **options):
        return kctl(*arguments, env={**self.client_env, **(env or {})}, **options)

    def json(self, *arguments, env=None, **options):
        return kctl_json(*arguments, env={**self.client_env, **(env or {})}, **options)

    def await_ready(self):
        """On a loaded machine, finding the GPUs can take longer than a client waits."""
        wait_until(lambda: admin(self, "status")["state"] == "ready", "the daemon to be ready")

    def worker_pids(self):
        """Waits until every device has a worker."""

        def all_started():
            pids = [device["pid"] for device in self.json("status")["devices"]]
            return all(pids) and pids

        return wait_until(all_started, "the workers to start")

    @contextlib.contextmanager
    def no_descriptor_leak(self):
        """The supervisor and its workers must come back to no more descriptors than they held before."""
        before = {pid: len(descriptors(pid)) for pid in [self.pid, *self.worker_pids()]}
        yield
        for pid, count in before.items():
            wait_until(
                lambda pid=pid, count=count: len(descriptors(pid)) <= count,
                f"process {pid} to return to {count} descriptors, from {descriptors(pid)}",
            )
