"""kctl's main jobs on a real GPU."""

import pytest

from support.arrays import check_file_product
from support.dtypes import TYPES


def test_ones_give_1024_and_a_restart_compiles_nothing(start_daemon):
    daemon = start_daemon(devices="gpu")
    words = ("run", "gemm", "--m=1024", "--n=1024", "--k=1024", "--A=f16:row", "--B=f16:row", "--dist=ones")
    first = daemon.json(*words, "--verify")
    second = daemon.restart().json(*words, "--verify")
    for report in (first, second):
        assert report["device"].startswith("gpu") and report["verified"]
        assert (report["d"]["min"], report["d"]["max"], report["d"]["not_finite"]) == (1024, 1024, 0)
    assert (first["cache"], second["cache"], second["kernel"]) == ("miss", "hit", first["kernel"])
    assert daemon.json("status")["compiles"]["done"] == 0


@pytest.mark.parametrize("type_name", TYPES)
def test_files_match_numpy(gpu_daemon, tmp_path, type_name):
    check_file_product(gpu_daemon, tmp_path, type_name, 301, 520, 200)


def test_a_large_product_is_screened_and_sampled(gpu_daemon):
    report = gpu_daemon.json("run", "gemm", "--m=4096", "--n=4096", "--k=4096", "--A=bf16", "--verify")
    assert report["verified"] and 0 < report["verification"]["checked_singly"] < 4096 * 4096 / 8


@pytest.mark.parametrize("limit", [[], ["--max-sms=48"]], ids=["every_sm", "max_sms"])
@pytest.mark.parametrize("dist", ["uniform", "integers"])
def test_stream_k_runs_in_large_clusters(gpu_daemon, limit, dist):
    if gpu_daemon.json("status")["devices"][0]["target"] != "sm_90a":
        pytest.skip("clusters need sm_90a")
    report = gpu_daemon.json(
        *("profile", "--m=8", "--n=8192", "--k=128,8192", f"--dist={dist}", *limit),
        *("--A=bf16:row", "--B=bf16:column", "--C=bf16:column", "--D=bf16:column"),
        *("--kernels=*stream_k*", "--tile=128x128x64", "--cluster=4x1,4x2,4x4"),
    )
    assert [outcome["problem"]["k"] for outcome in report["problems"]] == [128, 8192]
    for outcome in report["problems"]:
        assert {tuple(result["cluster"]) for result in outcome["results"]} == {(4, 1), (4, 2), (4, 4)}
        assert all(
            result["status"] == "passed" and result["microseconds"] > 0 for result in outcome["results"]
        )


def test_tuning_winners_serve_later_requests(start_daemon, tmp_path):
    daemon = start_daemon(devices="gpu")
    shapes = tmp_path / "shapes.tsv"
    shapes.write_text("type\tb\tm\tn\tk\nbf16\tcol\t16\t4096\t4096\nbf16\tcol\t1000\t1000\t1000\n")
    report = daemon.json("tune", "--shapes", shapes, "--candidates=8")
    assert daemon.restart().json("cache", "list")["tunings"] == 2
    for outcome in report["problems"]:
        flags = [f"--{name}={outcome['problem'][name]}" for name in ("m", "n", "k", "A", "B")]
        served = daemon.json("run", "gemm", *flags, "--verify")
        assert (served["kernel"], served["cache"], served["verified"]) == (outcome["kernel"], "hit", True)
