"""The GPU test program on the fake driver: a test of the planner, the launcher and itself, and no kernel."""

import re

import pytest

from support.fake_gpus import CRASH, HANG
from support.kernel_tests import HOPPER_FAMILIES, TYPES, kernel_tests, passed, reached

TINY = ["--largest=1", "--kernels=portable_f32_*", "--problems=100", "--variants=100", "sweep"]


def on_fake(gpus, *arguments, **options):
    output = kernel_tests("--fake", "--patience=100", *arguments, env=gpus.env, **options)
    assert not gpus.violations()
    return output


def test_random_problems_are_planned_and_launched_rightly(fake_gpus):
    """Few problems this small are deep enough to slice, so it takes many different kernels."""
    output = on_fake(fake_gpus("9.0"), "--largest=1", "--problems=1500", "--variants=1500", "sweep", "edges")
    assert reached(output, "family") >= HOPPER_FAMILIES
    assert reached(output, "type") >= TYPES


@pytest.mark.parametrize("device", ["7.5", "8.6"])
def test_older_gpus_get_plans_that_fit(fake_gpus, device):
    output = on_fake(fake_gpus(device), "--largest=1", "--problems=300", "--variants=100", "sweep")
    assert "sm80 data_parallel" in reached(output, "family")


def test_large_clusters_fit_a_context_with_few_sms(fake_gpus):
    gpus = fake_gpus("9.0")
    gpus.env["FAKE_CUDA_CONTEXT_SMS"] = "32"
    output = on_fake(gpus, "--largest=9", "--every=4", "clusters")
    assert ", 32 SMs" in output
    assert passed(output, "family") == {"sm90 stream_k": 3}
    assert {(event["cluster"], event["grid"][0] <= 32) for event in gpus.events("launch")} == {
        (4, True),
        (8, True),
        (16, True),
    }


@pytest.mark.parametrize(("device", "family"), [("9.0", "quant90"), ("8.6", "quant80")])
def test_products_with_quantised_weights_are_planned_and_launched_rightly(fake_gpus, device, family):
    output = on_fake(
        fake_gpus(device), "--largest=5", "--every=3", "--kernels=quant*", "forms", "packed", "sample"
    )
    assert passed(output, "suite")["forms"] >= 13
    assert reached(output, "family") >= {f"{family} data_parallel", f"{family} stream_k"}


def test_f64_scales_reach_the_kernels_unrounded(fake_gpus):
    assert passed(on_fake(fake_gpus("9.0"), "scales"), "suite")["scales"] >= 8


def test_a_sum_of_s8_that_reaches_2_to_the_31_keeps_its_value(fake_gpus):
    output = on_fake(fake_gpus("9.0"), "--largest=100", "--kernels=sm90_*", "--every=2", "overflow")
    assert "sm90 slices" in reached(output, "family")


def test_a_kernel_that_writes_nothing_fails(fake_gpus):
    output = on_fake(fake_gpus("9.0", arithmetic=False), *TINY, status=1)
    assert re.search(r"FAILED (\d+) of \1 wrong \(\1 unwritten", output)
    assert "total: 0 passed" in output


@pytest.mark.parametrize(
    ("fault", "words"),
    [(700, "FAILED cuStreamSynchronize"), (CRASH, "FAILED the process died"), (HANG, "it hung")],
)
def test_the_run_names_a_fault_and_goes_on(fake_gpus, fault, words):
    gpus = fake_gpus("9.0")
    gpus.fail("kernel", fault)
    output = on_fake(gpus, *TINY, *["--patience=5"] * (fault == HANG), status=1)
    assert words in output
    assert re.search(r"total: \d+ passed, 1 failed", output)
    assert output.count("# Fake GPU") == 1
    assert len({event["pid"] for event in gpus.events("load")}) == 2


def test_retrace_keeps_its_shape_in_slices(fake_gpus):
    output = on_fake(fake_gpus("9.0"), "--kernels=retrace_*", "--largest=80", "sample")
    assert "retrace slices" in reached(output, "family")
