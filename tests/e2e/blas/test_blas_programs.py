"""Unchanged programs under the shim, on the CPU device and on a real GPU."""

import re
import sys

import pytest

from support import ROOT, require_program, run
from support.blas import EXEC, PROGRAMS, counts, preloaded, table
from support.interpreter import Python

SOURCES = ROOT / "tests/blas"
NUMPY_PRODUCTS = """
import numpy as np, scipy.linalg.blas

def matrix(rows, columns, dtype):
    parts = np.random.default_rng(rows).integers(-4, 5, (2, rows, columns))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)

def right(product, a, b):
    return bool((product == np.einsum("ik,kj->ij", a, b)).all())

def numpy_is_right(dtype):
    a, b = matrix(70, 90, dtype), matrix(50, 101, dtype)[:, 3:93].T
    return right(a @ b, a, b) and right(np.dot(b.T, a.T), b.T, a.T)

def gram_is_right(dtype):
    a = matrix(70, 90, dtype)
    return right(a @ a.T, a, a.T) and right(a.T @ a, a.T, a)

def scipy_is_right(dtype):
    a, b = matrix(90, 70, dtype), matrix(90, 50, dtype)
    gemm = scipy.linalg.blas.get_blas_funcs("gemm", (a,))
    return right(gemm(1, a, b, trans_a=2), a.conj().T, b)
"""


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def daemon(request):
    """Once its device is ready, since the shim would not wait long for a busy GPU's."""
    daemon = request.getfixturevalue(f"{request.param}_daemon")
    daemon.kctl("run", "gemm", "--m=0", "--n=1", "--k=1")
    return daemon


def built(name):
    return PROGRAMS / name if (PROGRAMS / name).exists() else pytest.skip(f"{name} needs `make deps`")


@pytest.mark.parametrize("letter", "sdcz")
@pytest.mark.parametrize("interface", ["fortran", "cblas"])
def test_netlib_level_3_testers_pass_with_every_call_offloaded(daemon, interface, letter, tmp_path):
    fortran = interface == "fortran"
    program, script = (
        (f"xblat3{letter}", f"{letter}blat3.in") if fortran else (f"x{letter}cblat3", f"{letter}in3")
    )
    env = {**preloaded(daemon), "LD_LIBRARY_PATH": PROGRAMS}
    done = run(built(program), input=built(script).read_text(), env=env, cwd=tmp_path, timeout=280)
    report = (tmp_path / f"{letter}blat3.out").read_text() if fortran else done.stdout

    # They exit 0 whatever they find, and mark each complaint with stars.
    assert "***" not in report and "SUSPECT" not in report and "END OF TESTS" in report, report
    ours = "gemm|symm|syrk|syr2k|trmm|trsm" + "|hemm|herk|her2k" * (letter in "cz")
    passed = re.findall(rf"(?i){letter}(?:{ours}) +PASSED THE .*COMPUTATIONAL TESTS \( *(\d+) CALLS", report)
    assert len(passed) == len(ours.split("|")) * (1 if fortran else 2), report
    assert re.search(rf"(?i){letter}gemm +PASSED THE TESTS OF ERROR-EXITS", report), report
    assert counts(done.stderr) == [(sum(map(int, passed)), 0)], done.stderr


def test_numpy_and_scipy_wheels_are_offloaded(daemon):
    with Python(NUMPY_PRODUCTS, preloaded(daemon)) as python:
        for dtype in "fdFD":
            assert python(f"numpy_is_right({dtype!r})") and python(f"scipy_is_right({dtype!r})")
        assert python("gram_is_right('f')") and python("gram_is_right('d')")
    [(offloaded, local)] = counts(python.stderr)
    assert offloaded >= 4 * 3 + 2 * 2 and local == 0


def test_numpys_own_tests_pass_with_every_call_offloaded_and_warnings_as_errors(daemon, tmp_path):
    groups = ["TestDot", "TestMatmul", "TestMatmulOperator", "TestMatmulInplace", "TestInner", "TestMethods"]
    tests = [f"numpy._core.tests.test_multiarray::{name}" for name in [*groups, "test_matmul_axes"]]
    done = run(
        *(sys.executable, "-m", "pytest", "-q", "--assert=plain", "-p", "no:cacheprovider", "-m", "not slow"),
        *(
            "-W",
            "error",
            "-W",
            "ignore::pytest.PytestWarning",
        ),  # pytest's are about how the tests are written
        *("-k", "matmul or dot or TestInner", "--pyargs", *tests),
        env={**preloaded(daemon), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "PYTEST_ADDOPTS": None},
        cwd=tmp_path,
    )
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 100
    [(offloaded, local)] = counts(done.stderr)
    assert offloaded > 100 and local == 0


def test_a_fortran_program_is_offloaded(daemon):
    done = run(built("product"), env={**preloaded(daemon), "LD_LIBRARY_PATH": PROGRAMS})
    assert done.stdout == "right\n" and counts(done.stderr) == [(2, 0)]


def under_exec(daemon, *command, launcher=()):
    env = {**preloaded(daemon, log=2), "LD_PRELOAD": None, "OMP_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1}
    return run(*launcher, *EXEC, *command, env=env)


def offloaded(stderr):
    return {routine for routine, _, outcome in table(stderr) if outcome == "offloaded"}


def test_scalapacks_product_and_lu_are_offloaded_on_every_rank(cpu_daemon):
    options = "--allow-run-as-root --oversubscribe --mca btl self,vader --mca pml ob1 -np 4"
    done = under_exec(
        cpu_daemon, built("scalapack"), launcher=[require_program("mpirun.openmpi"), *options.split()]
    )
    assert done.stdout.split() == ["right"] * 4
    assert [(taken > 0, local) for taken, local in counts(done.stderr)] == [(True, 0)] * 4
    assert offloaded(done.stderr) == {"dgemm", "dtrsm"}


def test_a_kalman_filter_in_octave_is_offloaded(cpu_daemon):
    done = under_exec(
        cpu_daemon, require_program("octave-cli"), "--norc", "--no-history", SOURCES / "kalman.m"
    )
    assert done.stdout == "right\n"
    assert offloaded(done.stderr) >= {"dgemm", "dsyrk", "dpotrf", "dpotrs", "dgetrf", "dgetri", "dgeqrf"}


def test_principal_components_in_r_are_offloaded(cpu_daemon):
    done = under_exec(cpu_daemon, require_program("Rscript"), "--vanilla", SOURCES / "components.R")
    assert done.stdout == "right\n"
    assert offloaded(done.stderr) >= {
        "dgemm",
        "dsyrk",
        "dgesdd",
        "dsyevr",
        "dgesv",
        "dpotrf",
        "dpotri",
        "dtrsm",
    }


def test_julia_is_offloaded_once_the_example_has_forwarded_its_routines(cpu_daemon):
    program = r"a = rand(9, 9) + 9I; s = a * a'; print(s * (s \ a) ≈ a && prod(eigvals(a)) ≈ det(a))"
    julia = [require_program("julia"), "--startup-file=no", "--load", ROOT / "examples/offload.jl"]
    done = under_exec(cpu_daemon, *julia, "--eval", program)
    assert done.stdout == "true" and offloaded(done.stderr) >= {"dgemm", "dsyrk", "dgetrf", "dgetrs"}


@pytest.mark.parametrize(("given", "expected"), [(None, "22"), (26, "26")])
def test_kctl_exec_shortens_openblass_spinning_unless_the_user_has_chosen(cpu_daemon, given, expected):
    env = {**cpu_daemon.client_env, "OPENBLAS_THREAD_TIMEOUT": given}
    assert run(*EXEC, "printenv", "OPENBLAS_THREAD_TIMEOUT", env=env).stdout.strip() == expected
