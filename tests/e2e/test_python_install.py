"""A wheel built from the source distribution, installed and used away from the checkout."""

import json
import os
import shutil
import sys

import pytest

from support import ROOT, run

PRODUCT = "import gemmd, numpy; print(gemmd.matmul(numpy.ones((2, 3)), numpy.ones(3)), gemmd.__file__)"


def build_wheel(folder):
    """From a copy, so that nothing is left in the checkout."""
    source = folder / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "build-*", "tests", "shared"))
    run(sys.executable, "-c", "from setuptools import build_meta; build_meta.build_sdist('..')", cwd=source)
    shutil.rmtree(source)
    run("tar", "-xf", next(folder.glob("*.tar.gz")), cwd=folder)
    pip = (
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-build-isolation",
        "--no-deps",
        "--no-index",
        "-w",
        folder,
    )
    settings = {"CFLAGS": "-O0", "MAKEFLAGS": None, "DEPS": ROOT / ".deps"}  # cuda.h, if there is no toolkit
    run(*pip, next(folder.glob("gemmd-*/")), env=settings, timeout=280)
    return next(folder.glob("gemmd-*-py3-none-linux_*.whl"))


@pytest.mark.skipif(os.path.exists("/run/gemmd/gemmd.sock"), reason="the system's daemon would serve")
def test_the_wheel_brings_its_own_daemon_and_kctl(tmp_path, start_daemon):
    site, home = tmp_path / "site", start_daemon(start=False).folder
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        site,
        build_wheel(tmp_path),
    )
    unset = dict.fromkeys(
        ["GEMMD_BUILD", "GEMMD_SOCKET", "GEMMD_AUTOSTART", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"]
    )
    away = {"cwd": home, "env": {**unset, "PYTHONPATH": site, "HOME": home, "XDG_RUNTIME_DIR": home}}
    try:
        done = run(sys.executable, "-c", PRODUCT, **away)
        assert done.stdout == f"[3. 3.] {site}/gemmd/__init__.py\n"
        assert f"started a daemon on {home}/" in done.stderr
        product = "run", "gemm", "--m=8", "--n=8", "--k=8", "--verify", "--json"
        assert json.loads(run(site / "bin/kctl", *product, **away).stdout)["verified"]
    finally:
        run(site / "bin/kctl", "stop", status=None, **away)
    assert run(site / "bin/gemmd", "--version", **away).stdout.startswith("gemmd ")
    assert (site / "gemmd/py.typed").exists()
