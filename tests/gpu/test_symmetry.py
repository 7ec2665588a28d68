"""A matrix times its own transpose on real kernels, which round the two triangles differently."""

import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from support import run
from support.service import Client, RefusedError
from support.symmetry import check_triangle, check_whole, gram
from support.under_cublas import counts, preloaded

# A family's ways to deal out tiles and k, with a count of slices.
TRIANGLES = [
    ("sm90_bf16_rc_bf16_128x256x64_2x1_s4_stream_k_triangle", 1),
    ("sm90_bf16_rc_bf16_128x128x64_1x1_s6_pingpong_triangle", 1),
    ("sm90_f32_rc_f32_128x128x32_1x1_s4_triangle", 3),
    ("sm90_cf32_rc_cf32_64x128x32_1x1_s4_triangle", 1),
    ("sm90_f64_cr_f64_128x128x16_1x1_s6_direct_triangle", 1),
    ("sm80_f64_rc_f64_64x64x16_s3_swap_by2_triangle", 1),
    ("simt_cf32_rc_cf32_64x64x16_t8x4_s3_by2_triangle", 1),
    ("wide_f32_rc_f32_64x64x32_t4x8_s3_by4_triangle", 2),
    ("portable_s32_s32_64x64x16_triangle", 1),
]


def in_parallel(daemon, check, cases):
    """So that their kernels are compiled side by side."""

    def run_one(case):
        with Client(daemon, window_bytes=1 << 20) as client:
            return check(client, np.random.default_rng(cases.index(case)), *case)

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(run_one, cases))


def test_each_schedule_covers_either_triangle(gpu_daemon):
    def check(client, rng, kernel, slices):
        kind = kernel.split("_")[1]
        options = {"place": "region", "d_layout": "row", "kernel": kernel, "slices": slices}
        try:
            for n, triangle in ((300, "lower"), (600, "upper")):
                product = gram(rng, kind, n, 500, 1 + (n == 300), "b" * (kind == "cf32"))
                check_triangle(client, product, rng, triangle, **options)
        except RefusedError as error:
            if not any(lack in str(error) for lack in ("sm_90a", "no tensor cores", "more shared memory")):
                raise
            return False
        return True

    ran = in_parallel(gpu_daemon, check, TRIANGLES)
    assert all(ran) if ran[0] else any(ran)


def check_choice(client, rng, kind, n, k, options):
    conjugate = "a" if kind.startswith("c") else ""
    check_whole(client, gram(rng, kind, n, k, 1, conjugate, **options), rng, place="stream")


def test_other_types_by_the_planner_s_choice(gpu_daemon):
    adds = {"c": "symmetric", "bias": True}
    cases = [("f16", adds), ("e4m3", {}), ("s8", adds), ("cf64", {})]
    in_parallel(gpu_daemon, check_choice, [(kind, 333, 700, options) for kind, options in cases])


def test_blocks_above_the_diagonal_have_the_bits_of_their_images(start_daemon, shared_cache):
    daemon = start_daemon("--set", "device_bytes=8M", devices="gpu", cache=shared_cache)
    cases = [("f32", 1000, 200, {"scaled": True}), ("cf32", 500, 300, {"c": "symmetric"})]
    in_parallel(daemon, check_choice, cases)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
def test_pytorch_s_products_by_the_drop_in_and_by_the_package(gpu_daemon):
    done = run(sys.executable, Path(__file__).parent / "under_cublas/symmetric.py", env=preloaded(gpu_daemon))
    assert counts(done.stderr)[0] == int(done.stdout), done.stderr
