"""Each generation of NVRTC, and each older target, gives right products on the GPU that is here."""

import pytest

from support.compilers import VERSIONS, nvrtc

SQUARE = ("run", "gemm", "--m=1024", "--n=1024", "--k=1024", "--A=f16:row", "--B=f16:row", "--verify")
RAGGED = ("run", "gemm", "--m=333", "--n=257", "--k=1001", "--A=bf16:row", "--B=bf16:column", "--verify")


def hopper_daemon(start_daemon, *flags):
    daemon = start_daemon(*flags, devices="0")
    daemon.worker_pids()
    (device,) = daemon.json("status")["devices"]
    if device["cc"] != "9.0":
        pytest.skip("needs a Hopper GPU")
    return daemon, device


def assert_right(daemon, family):
    ones, random = daemon.json(*SQUARE, "--dist=ones"), daemon.json(*SQUARE)
    assert ones["verified"] and random["verified"] and daemon.json(*RAGGED)["verified"]
    assert ones["kernel"].startswith(family) and (ones["cache"], random["cache"]) == ("miss", "hit")


@pytest.mark.parametrize("release", VERSIONS)
def test_each_compiler_is_right_on_hopper(start_daemon, release):
    daemon, device = hopper_daemon(start_daemon, "--nvrtc", nvrtc(release))
    assert (device["compiler"], device["target"]) == (
        VERSIONS[release],
        "sm_90" if release == "11.8" else "sm_90a",
    )
    assert_right(daemon, "sm80" if release == "11.8" else "sm90")


@pytest.mark.parametrize(
    ("arch", "target"), [("9.0", "sm_90"), ("8.0+PTX", "compute_80"), ("7.5+PTX", "compute_75")]
)
def test_older_targets_are_right_on_hopper(start_daemon, arch, target):
    daemon, device = hopper_daemon(start_daemon, "--arch", arch)
    assert device["target"] == target
    assert_right(daemon, "sm80")


def test_a_restart_compiles_nothing(start_daemon):
    daemon = start_daemon(devices="0")
    assert daemon.json(*SQUARE)["cache"] == "miss"
    assert daemon.restart().json(*SQUARE)["cache"] == "hit"
    assert daemon.json("status")["compiles"]["done"] == 0
