"""The drop-in cuBLAS against the real one. The programs run at once, since they mostly compile."""

import importlib.util
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from support import BUILD, run
from support.under_cublas import counts, preloaded

HERE = Path(__file__).parent / "under_cublas"
TORCHRUN = "-m torch.distributed.run --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1"
PROGRAMS = {
    "sweep": ("always", "-m", "support.cublas_sweep", 92, 22, 12),
    "samples": ("always", HERE / "samples.py", "cuda"),
    "large": ("on", HERE / "large.py"),
    "two ranks": ("on", *TORCHRUN.split(), "--nproc-per-node=2", HERE / "rank.py"),
    "training": ("on", HERE / "training.py"),
    "training again": ("on", HERE / "training.py"),
    "training on cuBLAS": ("off", HERE / "training.py"),
}
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")


@pytest.fixture(scope="module")
def finished(start_module_daemon):
    gpu_daemon = start_module_daemon("--set", "warm=on", devices="gpu")  # so that stand-ins serve too

    def run_one(mode, *arguments):
        env = preloaded(
            gpu_daemon, mode, LD_PRELOAD=None, CUBLAS_WORKSPACE_CONFIG=":4096:8", OMP_NUM_THREADS=1
        )
        done = run(
            BUILD / "bin/kctl", "exec", "--no-blas", "--", sys.executable, *arguments, env=env, timeout=90
        )
        assert "gemmd: warning" not in done.stderr, done.stderr
        return done

    with ThreadPoolExecutor(len(PROGRAMS)) as pool:
        running = {name: pool.submit(run_one, *words) for name, words in PROGRAMS.items()}
        yield lambda name: running[name].result()


def test_2000_calls_agree_with_cublas(finished):
    done = finished("sweep")
    assert counts(done.stderr) == (int(done.stdout.split()[-1]), 92 * 22 - counts(done.stderr)[0]), (
        done.stderr
    )


@needs_torch
def test_pytorch_s_samples_pass_forward_and_backward(finished):
    done = finished("samples")
    assert counts(done.stderr)[0] > int(done.stdout) > 100, done.stderr


@needs_torch
def test_panels_streams_and_graphs(finished):
    done = finished("large")
    assert counts(done.stderr)[0] == int(done.stdout), done.stderr


@needs_torch
def test_the_ranks_of_torchrun_inherit_the_drop_in(finished):
    log = finished("two ranks").stderr
    assert log.count("gemmd: 1 taken, 1 passed on") == 2, log


@needs_torch
def test_training_repeats_its_bits_and_follows_cublas(finished):
    runs = [finished(name) for name in ("training", "training again", "training on cuBLAS")]
    first, second, reference = (json.loads(done.stdout) for done in runs)
    assert counts(runs[0].stderr)[0] >= 50 * 12, runs[0].stderr
    assert first == second and first["losses"][-1] < first["losses"][0] - 0.2
    np.testing.assert_allclose(first["losses"], reference["losses"], rtol=1e-3)
