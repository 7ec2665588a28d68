"""The benchmarks' own logic. No figure here says anything about speed."""

import contextlib
import csv
import os
import sqlite3
import sys

import pytest

from support import BUILD, ROOT, run

needs_programs = pytest.mark.skipif(
    not (BUILD / "bench/kernel-bench").exists(), reason="needs cuBLASLt to build"
)

RACE = """\
# made-up figures
group\ttype\ta\tb\tm\tn\tk\tbatch\tcublaslt_us\tus\tconstant_b_us\tgelu_us\ttflops\tlimit_us\tlimit\tkernel
decode\tbf16\trow\tcol\t1\t64\t64\t1\t40\t10\t5\t-\t1\t5\tmemory\tsm90_a
decode\tbf16\trow\tcol\t2\t64\t64\t1\t10\t20\t20\t-\t1\t5\tmemory\tsm90_a
batched\tbf16\trow\tcol\t8\t8\t8\t2\t90\t10\t-\t-\t1\t-\t-\tsm90_a
batched\tbf16\trow\tcol\t8\t8\t8\t3\t10\t-\t-\t-\t-\t-\t-\tFAILED
"""


def script(name, *arguments, **options):
    return run(sys.executable, ROOT / "tests/bench" / name, *arguments, **options)


@pytest.fixture
def bench(tmp_path):
    shapes = tmp_path / "shapes.csv"
    shapes.write_text("group,type,a,b,m,n,k\ndecode,bf16,row,col,1,16,64\n")

    def run_mode(mode, gpus, *arguments, **options):
        output = tmp_path / "table.tsv"
        flags = ["--fake", "--no-rival", "--rounds=1", "--shapes", shapes, "-o", output]
        done = script("kernels.py", mode, *flags, *arguments, env=gpus.env, **options)
        header, *rows = (line.split("\t") for line in output.read_text().splitlines()[1:])
        return done, [dict(zip(header, row, strict=True)) for row in rows]

    return run_mode


def test_means_are_geometric_and_a_failed_row_misses_its_target(tmp_path):
    (tmp_path / "race.tsv").write_text(RACE)
    text = script("figures.py", tmp_path / "race.tsv").stdout
    assert "| decode | 2 | 1.414 | 1.06 | met |" in text
    assert "| decode, B constant | 2 | 2.000 | 1.10 | met |" in text
    assert "| batched | 2 | nan | 1.00 | missed |" in text
    assert "| all listed rows, the least | 4 | nan | 0.92 | missed |" in text
    assert "| 40.0 | 10.0 | 4.00 | 8.00 | 1 | 50% of memory |" in text


def test_the_chart_shows_losses_too(tmp_path):
    pytest.importorskip("matplotlib")
    (tmp_path / "race.tsv").write_text(RACE)
    script("figures.py", tmp_path / "race.tsv", "--chart", tmp_path / "race.svg")
    chart = (tmp_path / "race.svg").read_text()
    assert ">0.50<" in chart and ">4.00<" in chart


def test_publishing_replaces_only_the_tables_that_were_measured(tmp_path):
    (tmp_path / "race.tsv").write_text(RACE)
    (tmp_path / "service.txt").write_text(
        "noise\n| Work | Ratio | Target |\n|---|---|---|\n| a | 2 | 1: met |\n"
    )
    page = tmp_path / "page.md"
    names = ("race", "race rows", "service", "blas")
    page.write_text("".join(f"text\n<!-- {name} -->\nold {name}\n<!-- end -->\n" for name in names))
    script("publish.py", tmp_path, "--page", page)
    text = page.read_text()
    assert "| decode | 2 | 1.41 |\n" in text and "| a | 2 |\n<!-- end -->" in text
    assert text.count("old") == 1 and "old blas" in text and text.count("text") == len(names)


@needs_programs
def test_the_race_of_routines_checks_and_reports_its_rows():
    rows = ["dgemm:30", "dsyrk:30", "dgetrf:30", "numpy-qr:40x30", "dgesdd:30!"]
    env = {"PYTHONPATH": ROOT / "tests"}
    printed = script("blas_routines.py", "--devices=cpu", "--min-flops=0", *rows, env=env).stdout
    assert "OpenBLAS's" in printed and printed.count("\n| ") == 2 + len(rows) + 1


def test_the_race_of_the_shim_against_strict_checks_and_reports_its_rows():
    env = {"PYTHONPATH": f"{ROOT / 'tests'}:{ROOT / 'client/python'}"}
    printed = script(
        "blas_emulation.py", "--devices=cpu", "--min-flops=0", "f64:30", "cf64:20", env=env
    ).stdout
    assert [line.split("|")[1].strip() for line in printed.splitlines()[2:]] == ["f64 30³", "cf64 20³"]


def test_a_race_gives_the_time_of_one_product(bench, fake_gpus):
    _, (row,) = bench("race", fake_gpus("9.0"))
    assert float(row["us"]) == float(row["constant_b_us"]) == 1000 * int(row["launches"])  # the fake's clock


@needs_programs
def test_a_wrong_result_is_not_timed(bench, fake_gpus):
    done, (row,) = bench("race", fake_gpus("9.0", arithmetic=False), status=1)
    assert (row["us"], row["kernel"]) == ("-", "FAILED")
    assert "16 of 16 wrong" in done.stderr


@needs_programs
def test_a_survey_goes_on_without_a_kernel_that_faults(bench, fake_gpus):
    gpus = fake_gpus("9.0")
    gpus.fail("kernel", 700, after=1)
    done, rows = bench("survey", gpus, "--best=3", status=1)
    assert "crashed" in done.stderr
    assert [row["chosen"] for row in rows] == ["1", "0"]
    assert "listed: 1 shapes, the choice takes 1.000 of the best time" in done.stdout


@needs_programs
def test_a_survey_says_that_b_was_constant_and_a_race_cannot_assume_it(bench, fake_gpus, tmp_path):
    bench("survey", fake_gpus("9.0"), "--best=1", "--constant-b")
    assert (tmp_path / "table.tsv").read_text().splitlines()[0].endswith(", B constant")
    assert "usage:" in run(BUILD / "bench/kernel-bench", "race", "--constant-b", status=2).stderr


@needs_programs
def test_a_survey_of_quantised_weights_gives_their_type(bench, fake_gpus, tmp_path):
    (tmp_path / "shapes.csv").write_text("group,type,a,b,m,n,k\npacked,bf16,row,int4g32ko,1,64,256\n")
    _, rows = bench("survey", fake_gpus("9.0"), "--best=2")
    assert [(row["type"], row["kernel"].split("_")[0]) for row in rows] == [("int4g32ko", "quant90")] * 2


def test_a_fit_learns_whichever_kernel_was_quicker(tmp_path):
    pytest.importorskip("scipy")
    constants = ROOT / "kernels/families/sm90/cost.c"
    unfitted = constants.read_text()
    kernels = ("sm90_bf16_rc_bf16_64x32x64_1x1_s16", "sm90_bf16_rc_bf16_64x64x64_1x1_s13_direct_split_k2")

    def fit(times):
        lines = [
            "# H100, sm_90a, made up",
            "group type a b m n k batch us final_us slices raster swizzle kernel",
        ]
        lines += [
            f"random bf16 row col 448 192 1472 1 {time} - 1 0 0 {kernel}"
            for time, kernel in zip(times, kernels, strict=True)
        ]
        (tmp_path / "survey.tsv").write_text("\n".join(line.replace(" ", "\t") for line in lines))
        return script("fit_cost.py", "--dry-run", tmp_path / "survey.tsv").stdout

    assert sorted([fit((4, 5)), fit((5, 4))]) == [
        f"1 shapes: the choice took {before} of the best time, now 1.000\n" for before in ("1.000", "1.250")
    ]
    assert constants.read_text() == unfitted


def test_the_tuning_target_is_a_mean_that_a_failed_row_misses(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/bench")
    from targets import tuning_summary

    def summary(*times):
        return tuning_summary([{"group": "random", "untuned_us": time, "tuned_us": "100"} for time in times])

    assert summary("100", "106")[0].endswith("1.030 of the best time, at worst 1.060  target 1.04  met")
    assert summary("100", "110")[0].endswith("1.050 of the best time, at worst 1.100  target 1.04  MISSED")
    assert summary("100", "-")[0].endswith("nan of the best time, at worst nan  target 1.04  MISSED")


@needs_programs
def test_random_shapes_follow_the_listed_ones_and_their_seed():
    def shapes(seed):
        flags = ["--shapes", ROOT / "tests/bench/shapes.tsv", "--random=5", f"--seed={seed}"]
        return run(BUILD / "bench/kernel-bench", "shapes", *flags).stdout.splitlines()

    assert [line.rstrip() for line in shapes(1)[:-5]] == (
        ROOT / "tests/bench/shapes.tsv"
    ).read_text().splitlines()
    assert shapes(1) == shapes(1) != shapes(2)


@needs_programs
def test_the_tuning_benchmark_goes_on_past_a_failed_shape_and_stores_nothing(fake_gpus, tmp_path):
    shapes, output, cache = tmp_path / "shapes.csv", tmp_path / "tuning.tsv", tmp_path / "cache.db"
    shapes.write_text("group,type,a,b,m,n,k\nrandom,bf16,row,col,1,16,64\ndecode,bf16,row,col,2,16,64\n")
    gpus = fake_gpus("9.0")
    gpus.fail("kernel", 700)
    flags = ["--shapes", shapes, "--random=0", "--cache", cache, "-o", output]
    quick = ["--candidates=2", "--warmup-iterations=1", "--profiling-iterations=1", "--workspace-count=1"]
    done = script("tuning.py", *flags, *quick, env={**gpus.env, "PYTHONPATH": ROOT / "tests"}, status=1)
    failed, tuned = csv.DictReader(output.read_text().splitlines()[1:], delimiter="\t")
    assert "FAILED random/bf16/rc/1x16x64" in done.stderr and failed["tuned_us"] == "-"
    assert float(tuned["untuned_us"]) >= float(tuned["tuned_us"]) > 0
    assert [line.split()[-1] for line in done.stdout.splitlines()[-2:]] == ["MISSED", "met"]
    with contextlib.closing(sqlite3.connect(cache)) as database:
        assert database.execute("SELECT count(*) FROM tuning").fetchone() == (0,)


@needs_programs
def test_a_mistyped_option_stops_the_tuning_benchmark_at_once(fake_gpus, tmp_path):
    flags = ["--cache", tmp_path / "cache.db", "-o", tmp_path / "tuning.tsv", "--candidatse=2"]
    done = script("tuning.py", *flags, env={**fake_gpus("9.0").env, "PYTHONPATH": ROOT / "tests"}, status=1)
    assert done.stderr.count("unknown flag --candidatse") == 1 and not done.stdout


@needs_programs
def test_the_service_benchmark_verifies_and_reports_its_rows(fake_gpus):
    flags = ["--no-rival", "--side=64", "--percent=2", "--parts", "launch", "beside-large", "clients"]
    gpus = fake_gpus("9.0")
    rows = script("service.py", *flags, env={**gpus.env, "PYTHONPATH": ROOT / "tests"}).stdout.splitlines()[
        2:
    ]
    assert [row.split("|")[2].strip() for row in rows] == [
        "cublasLtMatmul",
        "cublasLtMatmul",
        "",
        "merging off",
    ]
    assert not gpus.violations()


@needs_programs
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")
def test_the_service_benchmark_runs_as_two_users(fake_gpus):
    flags = ["--no-rival", "--side=32", "--percent=2", "--parts", "beside-many", "shares"]
    gpus = fake_gpus("9.0")
    rows = script("service.py", *flags, env={**gpus.env, "PYTHONPATH": ROOT / "tests"}).stdout.splitlines()
    typical, worst, share = (float(row.split("|")[4].replace(",", "")) for row in rows[2:])
    assert 0 < typical <= worst and 50 <= share <= 100 and not gpus.violations()
