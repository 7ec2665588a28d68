"""The cache's file under a running daemon: replaced, imported, on a network, and on a full disk."""

import contextlib
import os
import shutil
import signal
import sqlite3
from pathlib import Path

import pytest

from support import BUILD, ROOT, children, wait_until
from support.mounts import with_mounts
from support.raw import Raw, admin, multiply

ONE_KERNEL = {"arch": "8.0", "kernels": "occupancy"}


def released_cache(path):
    """One kernel and seven tuning results."""
    path.parent.mkdir(exist_ok=True)
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript((ROOT / "tests/data/cache-schema-1.sql").read_text())
        db.execute("PRAGMA journal_mode = WAL")
    return path


def contents(daemon):
    cache = admin(daemon, "status")["cache"]
    return cache["kernels"], cache["tunings"]


@pytest.mark.parametrize("replace", [shutil.move, shutil.copyfile])
def test_a_cache_that_is_put_in_the_place_of_an_idle_daemons_is_kept_whole(start_daemon, replace):
    daemon = start_daemon()
    admin(daemon, "compile", arch="8.0 8.6", kernels="occupancy")
    wait_until(lambda: not Path(f"{daemon.cache}-wal").exists(), "the cache to rest", seconds=10)
    replace(released_cache(daemon.folder / "other.db"), daemon.cache)
    assert contents(daemon) == (1, 7) and not admin(daemon, "cache_verify")["file_damaged"]


def test_an_import_adds_sound_rows_and_keeps_what_is_there(start_daemon, tmp_path):
    daemon, other = start_daemon(), released_cache(tmp_path / "other.db")
    admin(daemon, "compile", **ONE_KERNEL)
    with contextlib.closing(sqlite3.connect(other, isolation_level=None)) as db:
        db.execute("UPDATE tuning SET slices = 99 WHERE kernel LIKE 'portable%'")
    before = other.read_bytes()
    for _ in range(2):
        assert daemon.json("cache", "import", other) == {"kernels": 1, "tunings": 6, "skipped": 1}
        assert contents(daemon) == (2, 6) and other.read_bytes() == before
    for damaged in (b"no database" * 100, before[:8192] + bytes(len(before) - 8192)):
        other.write_bytes(damaged)
        assert "cache" in daemon.kctl("cache", "import", other, status=None).stderr
        assert contents(daemon) == (2, 6)
    assert not [*daemon.folder.glob("*import*"), *daemon.folder.glob("*damaged*")]
    Path(f"{daemon.cache}-import-killed").touch()
    admin(daemon, "cache_prune")
    assert not [*daemon.folder.glob("*import*")]


def test_each_machine_has_its_own_default_cache_on_a_network_and_inherits_the_tuning(start_daemon, tmp_path):
    shared = released_cache(tmp_path / "gemmd/cache.db")
    env = {"XDG_CACHE_HOME": tmp_path, "LD_PRELOAD": BUILD / "tests/network_disk.so"}
    daemon = start_daemon(start=False, env={**env, "ASAN_OPTIONS": "verify_asan_link_order=0"})
    at = daemon.command.index("--cache")
    del daemon.command[at : at + 2]
    cache = admin(daemon.start(), "status")["cache"]
    assert (cache["path"], cache["tunings"]) == (str(shared.parent / f"cache-{os.uname().nodename}.db"), 7)


def test_maintenance_keeps_no_other_client_waiting(start_daemon):
    daemon = start_daemon()
    with contextlib.closing(sqlite3.connect(daemon.cache)) as db, Raw(daemon.socket, admin=True) as operator:
        db.execute("BEGIN IMMEDIATE")
        operator.send("cache_prune")
        # uv_spawn waits for the exec, so a child that is stopped before it would stop the supervisor too.
        (child,) = wait_until(lambda: children(daemon.pid, "maintenance"), seconds=10)
        os.kill(child, signal.SIGSTOP)
        multiply(daemon)
        db.rollback()
        os.kill(child, signal.SIGKILL)
        assert operator.receive()["status"] == "system"
        assert operator.ok("cache_verify")["damaged"] == 0


def test_a_disk_that_stalls_holds_up_only_those_who_need_the_cache(start_daemon, tmp_path):
    gate = tmp_path / "stalled"
    env = {"LD_PRELOAD": BUILD / "tests/stalled_disk.so", "ASAN_OPTIONS": "verify_asan_link_order=0"}
    daemon = start_daemon(gpus="9.0", env={**env, "STALLED_DISK": gate})
    kernel = multiply(daemon)["kernel"]
    problem = {"m": 8, "n": 8, "k": 8, "a": {"type": "f16"}, "b": {"type": "f16"}}
    wait_until(lambda: not Path(f"{daemon.cache}-wal").exists(), "the cache to rest", seconds=10)
    gate.touch()
    with Raw(daemon.socket, admin=True) as tuner, Raw(daemon.socket, admin=True) as lister:
        tuner.send("tuning_put", device="gpu0", problem=problem, choice={"kernel": kernel}, microseconds=1)
        wait_until(lambda: gate.stat().st_size, "the disk to stall")
        for op in ("cache_list", "cache_verify", "kernels", "compile"):  # from clients that give up
            with Raw(daemon.socket, admin=True) as impatient:
                impatient.send(op)
        lister.send("cache_list")
        multiply(daemon)
        assert admin(daemon, "status")["cache"]["state"] == "slow"
        gate.unlink()
        assert tuner.receive()["status"] == "ok" and lister.receive()["tunings"] == 1
    assert admin(daemon, "status")["cache"]["state"] == "ok" and daemon.stop() == 0


@pytest.fixture
def on_small_disk(start_daemon):
    """A daemon, and a file that fills its cache's disk when written."""
    daemon = start_daemon(cache=Path("/mnt/cache.db"), start=False)
    with_mounts(daemon, "mount -t tmpfs -o size=3m none /mnt")
    admin(daemon.start(), "compile", **ONE_KERNEL)
    disk = Path(f"/proc/{daemon.pid}/root/mnt")
    wait_until(lambda: not (disk / "cache.db-wal").exists(), "the cache to rest", seconds=10)
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(4 << 20))
    return daemon, disk


def test_compiling_onto_a_full_disk_fails_and_is_saved_once_there_is_room(on_small_disk):
    daemon, disk = on_small_disk
    with Raw(daemon.socket, admin=True) as operator:
        for _ in range(2):
            assert "full disk" in operator.call("compile", arch="8.6", kernels="occupancy")["message"]
    (disk / "filler").unlink()
    wait_until(lambda: admin(daemon, "cache_verify")["checked"] == 2, "the file to hold both kernels")
    assert admin(daemon, "status")["cache"]["state"] == "ok"


@pytest.mark.parametrize(("op", "fields"), [("cache_prune", {"max_bytes": 0}), ("cache_clear", {})])
def test_a_full_disk_can_be_freed(on_small_disk, op, fields):
    daemon, disk = on_small_disk
    assert admin(daemon, op, **fields)["removed"] == 1
    assert shutil.disk_usage(disk).free > 0 and admin(daemon, "status")["cache"]["state"] == "ok"
