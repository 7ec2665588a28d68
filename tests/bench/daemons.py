"""A daemon for a benchmark to measure."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from support.daemon import Daemon


@contextlib.contextmanager
def gpu_daemon(cache: Path, *flags: str) -> Iterator[Daemon]:
    with tempfile.TemporaryDirectory(prefix="gemmd-") as folder:
        daemon = Daemon(Path(folder), *flags, devices="gpu", cache=cache)
        try:
            daemon.start()
            daemon.kctl("run", "gemm", "--m=0", "--n=1", "--k=1")  # waits for the device, and needs no kernel
            yield daemon
        finally:
            daemon.close()


@contextlib.contextmanager
def new_daemon(devices: str) -> Iterator[Daemon]:
    """With an empty cache of its own."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Daemon(Path(folder), devices=devices).start()) as daemon,
    ):
        yield daemon
