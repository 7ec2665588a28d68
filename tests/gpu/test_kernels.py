"""The kernels on a real GPU, against f64. `kernel-tests SUITE --case N` repeats a failing case."""

import os
import re

import pytest

from support import BUILD, require_program, run
from support.kernel_tests import HOPPER_FAMILIES, TYPES, kernel_tests, passed, reached

SECONDS = 1800  # nearly all of it compiling, on a machine with few cores
pytestmark = pytest.mark.timeout(SECONDS)


@pytest.fixture(scope="module")
def cubins(tmp_path_factory):
    return os.environ.get("GEMMD_TEST_CUBINS") or tmp_path_factory.mktemp("cubins")


@pytest.fixture(scope="module")
def check(cubins):
    return lambda *arguments: kernel_tests("--cubins", cubins, *arguments, timeout=SECONDS)


@pytest.fixture(scope="module")
def target(check):
    """The best one for this GPU."""
    return re.search(r"sm_(\w+)$", check("--list", "--case=0", "sums"), re.MULTILINE)[1]


@pytest.fixture
def hopper(target):
    if target != "90a":
        pytest.skip("needs a Hopper GPU and NVRTC 12 or later")


def test_every_branch_of_the_kernels_on_awkward_shapes(check):
    assert passed(check("sample"), "suite")["sample"] > 50


def test_a_random_sweep_passes_and_reaches_every_family_schedule_and_type(check, target):
    output = check("sweep")
    assert passed(output, "suite")["sweep"] >= 2000
    assert reached(output, "type") >= TYPES
    assert target != "90a" or reached(output, "family") >= HOPPER_FAMILIES


@pytest.mark.parametrize("context", [[], ["--green=32"]], ids=["whole GPU", "32 SMs"])
def test_stream_k_runs_at_every_cluster_shape_and_depth(check, hopper, context):
    output = check(*context, "clusters")
    assert passed(output, "family") == {"sm90 stream_k": 24}
    assert not context or ", 32 SMs" in output


@pytest.mark.parametrize(
    "suite",
    ["edges", "sums", "overflow", "scales", "extremes", "chains", "contention", "merging", "forms", "packed"],
)
def test_known_faults_of_matrix_multiplies_are_absent(check, suite):
    assert passed(check(suite), "suite")[suite] > 0


def test_kernels_that_stand_in_for_each_other_give_the_same_bits(check):
    assert passed(check("stand-ins"), "suite")["stand-ins"] > 20


def test_retracing_gives_the_bits_of_every_way_to_divide_k(check, hopper):
    ways = {"sm90 data_parallel", "sm90 split_k", "sm90 stream_k", "sm90 slices"}
    assert reached(check("retrace"), "family") >= ways


def test_a_random_sweep_passes_without_wgmma(check, hopper):
    output = check("--target=9.0", "--problems=800", "--variants=100", "sweep")
    assert reached(output, "family") >= {"sm80 data_parallel", "sm80 slices"}


@pytest.mark.parametrize("older", ["9.0", "8.0+PTX", "7.5+PTX"])
def test_older_targets_are_right(check, hopper, older):
    families = reached(check("--target", older, "sample"), "family")
    assert "sm80 data_parallel" in families
    assert not any(family.startswith("sm90") for family in families)


@pytest.mark.parametrize("cases", [("--every=2", "sample"), ("--every=3", "--largest=12", "forms", "packed")])
def test_memcheck_is_clean_on_a_sample(cubins, cases):
    sanitizer = [require_program("compute-sanitizer"), "--target-processes=all", "--error-exitcode=1"]
    sample = ["--no-guards", "--patience=120", "--largest=50", *cases]
    # The driver is asked about cluster sizes that it refuses, which is no fault.
    command = [
        *sanitizer,
        "--report-api-errors=no",
        BUILD / "tests/kernel-tests",
        "--cubins",
        cubins,
        *sample,
    ]
    assert "ERROR SUMMARY: 0 errors" in run(*command, timeout=SECONDS).stdout
