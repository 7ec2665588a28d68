"""Flags, the environment, the configuration file and reloading."""

import re

import pytest

from support import BUILD, ROOT, run, wait_until
from support.raw import Raw, admin, limits_of

GEMMD = BUILD / "bin/gemmd"
SHIPPED = (ROOT / "systemd/gemmd.conf").read_text()

# Released keys are never renamed or removed.
KEYS = """devices nvrtc arch cache socket socket_mode log_level cache_bytes warm compile_jobs compile_seconds
hello_seconds start_seconds hang_seconds stop_seconds idle_exit_seconds release_seconds connections compiles
requests frame_bytes inbox_bytes reply_bytes descriptors pinned_bytes tensors device_bytes merge
poll_microseconds memory_percent trim_seconds kernel_seconds staging_bytes streams cpu_threads"""


def check(folder, content, status):
    path = folder / "gemmd.conf"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return run(GEMMD, "--check", "--config", path, env={"GEMMD_SOCKET": None}, status=status)


def test_every_key_is_accepted_and_documented(tmp_path):
    manual = (ROOT / "systemd/gemmd.8").read_text()
    assert re.findall(r"^#(\w+) =", SHIPPED, re.M) == KEYS.split()
    assert all(key in manual for key in KEYS.split())
    check(tmp_path, re.sub(r"^#(\w+ =)", r"\1", SHIPPED, flags=re.M), 0)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("[limits]\n\n# note\ndevice_byte = 1G\n", "gemmd.conf:4: unknown key 'device_byte'"),
        ("[limit]\nrequests = 1\n", "gemmd.conf:2: 'requests' is under the unknown section [limit]"),
        ("warm = on\nrequests 8\n", "gemmd.conf:2: expected"),
        ("requests = many\n", "gemmd.conf:1: requests must be a whole number, not 'many'"),
        ("requests = -1\n", "not '-1'"),
        ("requests =\n", "not ''"),
        ("requests = 0\n", "from 1 to"),
        ("device_bytes = 99999999999999999999T\n", "from 0 to"),
        ("device_bytes = 3 parsecs\n", "a size such as"),
        ("merge = perhaps\n", "on or off"),
        ("socket_mode = 0668\n", "octal"),
        ("\ndevices = cpu.\n", "gemmd.conf:2: 'cpu.'"),
        ("arch = 9.0x\n", "gemmd.conf:1:"),
        ("device_bytes = 0.5\n", "gemmd.conf:1: device_bytes must be a size"),
        ("pinned_bytes = 0.0001K\n", "gemmd.conf:1: pinned_bytes must be a size"),
        ("devices = 0 ; 1\n", "gemmd.conf:1: what follows ';'"),
        ("arch = 8.0 ;9.0a\n", "gemmd.conf:1: what follows ';'"),
        ("nvrtc = /a ; /b\n", "gemmd.conf:1: what follows ';'"),
        ("cache = $HOME/k.db\n", "gemmd.conf:1: cache cannot begin"),
        ("nvrtc = /a:~somebody/b\n", "gemmd.conf:1: nvrtc cannot begin"),
        ("\ncache = /" + "x" * 300 + "\n", "gemmd.conf:2: the line is longer"),
        ("[limits] requests = 1\n", "gemmd.conf:1: a heading needs"),
        ("socket = /" + "x" * 120 + "\n", "gemmd.conf:1: the socket path is too long"),
        ("requests = 8\n".encode("utf-16"), "gemmd.conf is not text"),
        ("\n# " + "x" * 5000, "gemmd.conf:2: the line is longer than 4095 bytes"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, content, said):
    assert said in check(tmp_path, content, 2).stderr


def test_a_file_as_people_save_it(start_daemon):
    daemon = start_daemon(start=False)
    daemon.config.write_bytes(
        b"\xef\xbb\xbf# " + b"long " * 100 + b"\r\n\r\n[Limits]\rRequests\xc2\xa0=12 # few\r\n"
        b'\tdevice-bytes : "1.5 GiB"\r\n  ; note\r\n  PINNED_BYTES = 64mb'
    )
    limits = limits_of(daemon.start())
    assert (limits["requests"], limits["device_bytes"], limits["pinned_bytes"]) == (12, 3 << 29, 64 << 20)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--sockets=x"], "'--sockets=x'"),
        (["-x"], "'-x'"),
        (["--socket"], "needs a value"),
        (["serve"], "'serve'"),
        (["--set", "warm"], "KEY=VALUE"),
        (["--set", "wram=on"], "'wram'"),
        (["--config", "/nonexistent/gemmd.conf"], "No such file"),
        (["--config", "/"], "directory"),
    ],
)
def test_bad_usage_is_named(flags, said):
    assert said in run(GEMMD, "--check", *flags, status=2).stderr


def test_help_and_version():
    assert "--devices" in run(GEMMD, "--help").stdout
    assert re.fullmatch(r"gemmd \d+\.\d+\.\d+\n", run(GEMMD, "--version").stdout)


@pytest.mark.parametrize("winner", ["flag", "variable", "file", "default"])
def test_flags_override_the_environment_which_overrides_the_file(start_daemon, tmp_path, winner):
    env = {
        "XDG_CACHE_HOME": tmp_path,
        "GEMMD_CACHE": tmp_path / "variable" if winner in "flag variable" else " ",
    }
    daemon = start_daemon(
        start=False,
        env=env,
        cache=tmp_path / "flag",
        config="" if winner == "default" else f"cache={tmp_path}/file",
    )
    if winner != "flag":
        at = daemon.command.index("--cache")
        del daemon.command[at : at + 2]
    expected = tmp_path / ("gemmd/cache.db" if winner == "default" else winner)
    assert admin(daemon.start(), "status")["cache"]["path"] == str(expected)


def test_a_reload_applies_limits_and_a_bad_one_changes_nothing(start_daemon):
    daemon = start_daemon(config="requests = 10")

    def reload(text, said):
        daemon.reload(text)
        wait_until(lambda: said in daemon.log, said)

    with Raw(daemon.socket) as old:
        reload("requests = 20\ndevice_bytes = 1M\narch = 8.0", "reloaded")
        assert "arch needs a restart" in daemon.log
        assert limits_of(daemon)["requests"] == 20
        assert old.call("tensor_put", name="w", type="f32", rows=1024, columns=1024)["status"] == "limit"
        reload("requests = 30\nrequest = 1", "gemmd.conf:2")
        assert limits_of(daemon)["requests"] == 20
        old.multiply()


def test_a_path_may_begin_at_home_and_a_list_may_have_a_comment(start_daemon, tmp_path):
    daemon = start_daemon(
        start=False, env={"HOME": tmp_path}, config="cache = ~/k.db\ndevices = cpu ; for now"
    )
    at = daemon.command.index("--cache")
    del daemon.command[at : at + 2]
    assert admin(daemon.start(), "status")["cache"]["path"] == str(tmp_path / "k.db")


def test_a_reload_applies_the_sockets_mode_and_names_what_it_cannot_apply(start_daemon):
    daemon = start_daemon(config="socket_mode = 0666")
    assert daemon.socket.stat().st_mode & 0o777 == 0o666
    daemon.reload("socket_mode = 0600\nstreams = 2\nstaging_bytes = 8M\ncpu_threads = 1")
    wait_until(lambda: "reloaded" in daemon.log)
    assert daemon.socket.stat().st_mode & 0o777 == 0o600
    assert all(f"{key} needs a restart" in daemon.log for key in ("streams", "staging_bytes", "cpu_threads"))
