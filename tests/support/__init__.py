"""What the tests share: where the build is, and ways to run and watch processes."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("GEMMD_BUILD", "build")
DEADLINE_SECONDS = 120
# Flags that name the NVRTC of `make deps` on a machine that has no toolkit.
DEFAULT_NVRTC = [] if Path("/usr/local/cuda").exists() else ["--nvrtc", ROOT / ".deps/nvrtc/12.8"]


def wait_until(condition, what="the condition", seconds=60):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.005)
    return value


def environment(changes=None):
    """This process's environment with `changes`, where None removes a variable."""
    # `make test BUILD=...` would otherwise reach the makes that tests run.
    merged = {**os.environ, "BUILD": None, "MAKEFLAGS": None, **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


def run(*command, env=None, status=0, timeout=DEADLINE_SECONDS, **options):
    """Runs a program to its end, and checks its exit status unless `status` is None."""
    words = [str(word) for word in command]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    done = subprocess.run(words, env=environment(env), timeout=timeout, **options)
    assert status in (None, done.returncode), (
        f"{' '.join(words)}\nexited with {done.returncode}, not {status}\n{done.stdout}\n{done.stderr}"
    )
    return done


def require_program(name):
    """The program's path; skips the test where it is not installed."""
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def _from_proc(read, when_gone):
    try:
        return read()
    except (FileNotFoundError, ProcessLookupError):
        return when_gone


def _stat_fields(pid):
    return _from_proc(lambda: Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split(), ["X", "0"])


def is_alive(pid):
    return _stat_fields(pid)[0] not in "XZ"


def is_stopped(pid):
    return _stat_fields(pid)[0] == "T"


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: is_stopped(pid))
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def role_of(pid):
    """A child of the daemon takes its role's name after exec."""
    return _from_proc(Path(f"/proc/{pid}/comm").read_text, "").strip().removeprefix("gemmd-")


def children(pid, role=None):
    """The live processes that `pid` started. Linux keeps 15 bytes of a name, so 9 of a role."""
    everyone = (int(name) for name in os.listdir("/proc") if name.isdigit())
    found = [other for other in everyone if int(_stat_fields(other)[1]) == pid and is_alive(other)]
    return [other for other in found if role is None or role_of(other) == role[:9]]


def niced_children(pid):
    """The daemon nices the compilers that nobody waits for."""

    def niceness(process):
        return _from_proc(lambda: os.getpriority(os.PRIO_PROCESS, process), -20)

    return [child for child in children(pid) if niceness(child) > niceness(pid)]


def descriptors(pid):
    """What each open descriptor of a process refers to."""
    folder = Path(f"/proc/{pid}/fd")
    links = (_from_proc(entry.readlink, None) for entry in _from_proc(lambda: list(folder.iterdir()), []))
    return sorted(str(link) for link in links if link)


def skip_if_sanitized(pid):
    """For bounds on memory, which AddressSanitizer's own use would swamp."""
    if "libasan" in Path(f"/proc/{pid}/maps").read_text():
        pytest.skip("the sanitizer has its own malloc")


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
