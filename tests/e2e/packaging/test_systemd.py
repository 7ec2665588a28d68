"""The units, and the daemon's side of activation, readiness and the watchdog."""

import os
import re
import signal
import socket

import pytest

from support import BUILD, ROOT, require_program, run, wait_until
from support.raw import Raw, admin, device_status, multiply

UNITS = ["gemmd.service", "gemmd.socket", "gemmd-driver.service"]


@pytest.fixture
def units(tmp_path):
    for name in UNITS:
        text = (ROOT / "systemd" / name).read_text()
        (tmp_path / name).write_text(text.replace("/usr/bin/gemmd", str(BUILD / "bin/gemmd")))
    return [tmp_path / name for name in UNITS]


def test_the_units_verify(units):
    done = run(require_program("systemd-analyze"), "verify", "--man=no", *units)
    assert "gemmd" not in done.stdout + done.stderr


def test_the_service_is_well_confined(units):
    report = run(require_program("systemd-analyze"), "security", "--offline=true", units[0]).stdout
    assert float(re.search(r"exposure level for gemmd.service: (\d+\.\d)", report)[1]) <= 2.5


def test_the_sandbox_leaves_the_gpu_and_the_users_visible():
    settings = re.findall(r"^(\w+)=(.*)", (ROOT / "systemd/gemmd.service").read_text(), re.M)
    harmful = {"PrivateDevices", "ProcSubset", "PrivateUsers", "MemoryDenyWriteExecute", "ReadOnlyPaths"}
    assert not harmful & {key for key, _ in settings}
    assert ("DeviceAllow", "char-nvidia* rw") in settings


class Manager:
    """Hears what a daemon tells systemd."""

    def __init__(self, listener):
        self.listener, self.heard = listener, []

    def wait_for(self, beginning):
        while True:
            lines = self.listener.recv(4096).decode().split("\n")
            self.heard += lines
            if any(line.startswith(beginning) for line in lines):
                return lines


@pytest.fixture
def activate(fake_gpus, start_daemon, shared_cache):
    """Runs a daemon as systemd would, once its socket gets a connection. The GPUs must outlast it."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:

        def start(**options):
            daemon = start_daemon(start=False, cache=shared_cache, **options)
            listener.bind(str(daemon.folder / "notify"))
            listener.settimeout(60)
            # Ten unread notices may fill the socket and block the daemon, so they come a second apart.
            env = {**daemon.env, "NOTIFY_SOCKET": daemon.folder / "notify", "WATCHDOG_USEC": 3000000}
            passed = [f"--setenv={name}={value}" for name, value in env.items() if value is not None]
            daemon.command.append("--socket=/dev/null/not-this-one")
            daemon.command[:0] = [require_program("systemd-socket-activate"), "-l", daemon.socket, *passed]
            return daemon.start(), Manager(listener)

        yield start


def test_activation_readiness_the_watchdog_and_stopping(activate):
    daemon, manager = activate()
    assert "STATUS=ready, with 1 of 1 devices serving" in manager.wait_for("READY=1")
    multiply(daemon)
    assert admin(daemon, "status")["socket"] == str(daemon.socket)
    for _ in range(3):
        manager.wait_for("WATCHDOG=1")
    os.kill(device_status(daemon)["pid"], signal.SIGKILL)
    manager.wait_for("STATUS=failed, with 0 of 1")
    manager.wait_for("STATUS=ready")
    daemon.process.terminate()
    manager.wait_for("STOPPING=1")
    assert daemon.process.wait(60) == 0
    assert daemon.socket.is_socket(), "the socket is systemd's to remove"
    assert manager.heard.count("READY=1") == 1


def test_starting_ends_with_the_first_probe_even_if_no_device_can_serve(activate, fake_gpus):
    gpus = fake_gpus()
    gpus.fail("cuInit", 304, times=1000)
    _, manager = activate(gpus=gpus)
    assert any(line.startswith("STATUS=failed") and "304" in line for line in manager.wait_for("READY=1"))
    gpus.heal()
    manager.wait_for("STATUS=ready")


def test_clients_are_told_of_a_mistake_in_the_settings_until_it_is_corrected(activate):
    daemon, manager = activate(config="\nrequest = 8")
    assert any("gemmd.conf:2" in line for line in manager.wait_for("READY=1"))
    with Raw(daemon.socket) as client, Raw(daemon.socket, admin=True) as operator:
        assert "gemmd.conf:2: unknown key 'request'" in client.welcome["message"]
        assert (
            operator.ok("status")["state"] == "failed"
            and "gemmd.conf:2" in operator.call("cache_list")["message"]
        )
    daemon.reload("requests = 8\nsocket_mode = 0660")
    manager.wait_for("STATUS=ready")
    multiply(daemon)
    assert admin(daemon, "status")["cache"]["path"] == str(daemon.cache)
    assert "socket_mode has no effect under systemd" in daemon.log


def test_lines_for_the_journal_have_priorities_that_clients_cannot_forge(start_daemon):
    daemon = start_daemon(start=False, config="log_level = debug")
    (daemon.folder / "gemmd.log").touch()
    stream = (daemon.folder / "gemmd.log").stat()
    daemon.env["JOURNAL_STREAM"] = f"{stream.st_dev}:{stream.st_ino}"
    daemon.start()
    Raw(daemon.socket, device="%n\n<0>forged").close()
    os.kill(wait_until(lambda: device_status(daemon)["pid"]), signal.SIGKILL)
    wait_until(lambda: "signal 9" in daemon.log)
    assert {line[:3] for line in daemon.log.splitlines()} == {"<3>", "<6>", "<7>"}
    assert "%n <0>forged" in daemon.log
