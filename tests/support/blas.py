"""Programs run under the BLAS shim."""

import re
import sys

from support import BUILD, run

SHIM = BUILD / "lib/libgemmd_blas.so"
EXEC = (BUILD / "bin/kctl", "exec", "--")
PROGRAMS = BUILD / "tests/blas"


def preloaded(daemon, min_flops=0, log=1):
    """The environment of a program under the shim. With `min_flops=None` the shim decides for itself."""
    return {"LD_PRELOAD": SHIM, "GEMMD_BLAS_LOG": log, "GEMMD_BLAS_MIN_FLOPS": min_flops, **daemon.client_env}


def counts(stderr):
    """(offloaded, local) for each process that made a call."""
    found = re.findall(r"^gemmd: (\d+) offloaded, (\d+) local$", stderr, re.MULTILINE)
    return [(int(offloaded), int(local)) for offloaded, local in found if (offloaded, local) != ("0", "0")]


def table(stderr):
    """The calls for each (routine, sizes, outcome) in the table of GEMMD_BLAS_LOG=2, in its order."""
    rows = re.findall(r"^gemmd: (\w+) +(\S.*?) +(\d+) +\d+\.\d{3}  (.+)$", stderr, re.MULTILINE)
    return {(routine, sizes, outcome): int(calls) for routine, sizes, calls, outcome in rows}


def own_tests(env, folder, *selection, workers=0, timeout=200):
    """Runs a package's own tests. Gives those that fail, and the numbers of offloaded and of local calls."""
    options = ["-q", "-rfE", "--tb=line", "--assert=plain", "-p", "no:cacheprovider", "-m", "not slow"]
    options += ["-p", "xdist", f"-n{workers}", "--dist=worksteal"] if workers else []
    env = {**env, "OPENBLAS_NUM_THREADS": 1, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "PYTEST_ADDOPTS": None}
    command = [sys.executable, "-m", "pytest", *options, "--pyargs", *selection]
    done = run(*command, env=env, cwd=folder, timeout=timeout, status=None)
    print(done.stdout[-6000:], done.stderr[-3000:])
    assert done.returncode in (0, 1) and re.search(r"\d+ passed", done.stdout)
    taken, local = map(sum, zip((0, 0), *counts(done.stderr), strict=True))
    return (
        set(re.findall(r"^(?:FAILED|ERROR) \S*?::(.+?)(?: - .*)?$", done.stdout, re.MULTILINE)),
        taken,
        local,
    )
