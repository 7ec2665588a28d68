"""Every name of every routine gives the right product, offloaded or not, whether or not a library has it."""

import itertools
import re

import pytest

from support import run
from support.blas import SHIM, counts, preloaded, table
from support.interpreter import Python

ROUTINES = [f"{letter}gemm{batch}" for letter in "sdcz" for batch in ("", "_batch_strided")] + [
    "ssyrk",
    "dsyrk",
]
FORMS = [
    *(
        prefix + form
        for prefix in ("", "scipy_")
        for form in ("{0}_", "{0}_64_", "cblas_{0}", "cblas_{0}64_")
    ),
    *("{0}", "{1}", "{0}_64", "{1}_64", "cblas_{0}_64"),
]
NAMES = {form.format(routine, routine.upper()): routine for routine in ROUTINES for form in FORMS}

CALLS = """
import ctypes, numpy as np
random = np.random.default_rng(0)

def stored(batch, rows, columns, dtype, by_rows, trans):
    # Returns padded memory, the matrices op(X) in it, their leading dimension and their stride.
    shape = (rows, columns) if by_rows == (trans == "N") else (columns, rows)
    parts = random.integers(-4, 5, (2, batch, shape[0] + 1, shape[1] + 2))
    memory = (parts[0] + 1j * parts[1] if dtype in "FD" else parts[0]).astype(dtype)
    view = memory[:, :-1, :-2] if by_rows == (trans == "N") else memory[:, :-1, :-2].transpose(0, 2, 1)
    return memory, view.conj() if trans == "C" else view, shape[1] + 2, (shape[0] + 1) * (shape[1] + 2)

def right(name, routine, by_rows, trans_a, trans_b, triangle, batch=3, stride_c=None, beta=2):
    dtype, syrk, batched = dict(zip("sdcz", "fdFD"))[routine[0]], "syrk" in routine, "batch" in routine
    cblas, integer = "cblas" in name, ctypes.c_int64 if "64" in name else ctypes.c_int32
    by_rows, count, (m, n, k) = by_rows and cblas, max(batch, 1) if batched else 1, (4 if syrk else 3, 4, 5)
    a_memory, a, lda, stride_a = stored(count, m, k, dtype, by_rows, trans_a)
    b_memory, b, ldb, stride_b = stored(count, k, n, dtype, by_rows, trans_b)
    c_memory, c, ldc, usual_stride_c = stored(count, m, n, dtype, by_rows, "N")
    alpha = 3 - 1j if dtype in "FD" else 3
    old, expected = c_memory.copy(), c.copy()
    for index in range(batch if batched else 1):
        target = expected[0 if stride_c == 0 else index]
        whole = alpha * np.einsum("ik,kj", a[index], a[index].T if syrk else b[index]) + beta * target
        lower = np.tri(n, dtype=bool)
        mask = ... if not syrk else lower if triangle == "L" else lower.T
        target[mask] = whole[mask]

    def size(value):
        return integer(value) if cblas else ctypes.byref(integer(value))

    def flag(letter):
        return dict(zip("NTCUL", (111, 112, 113, 121, 122)))[letter] if cblas else letter.encode()

    def scalar(value):
        array = np.array([value], dtype)
        return np.ctypeslib.as_ctypes_type(dtype)(value) if cblas and dtype in "fd" else array.ctypes

    def matrix(memory, ld, stride):
        return [memory.ctypes, size(ld), *[size(stride)] * batched]

    first = [flag(triangle), flag(trans_a)] if syrk else [flag(trans_a), flag(trans_b), size(m)]
    getattr(ctypes.CDLL(None), name)(
        *[101 if by_rows else 102] * cblas, *first, size(n), size(k), scalar(alpha),
        *matrix(a_memory, lda, stride_a), *([] if syrk else matrix(b_memory, ldb, stride_b)), scalar(beta),
        *matrix(c_memory, ldc, usual_stride_c if stride_c is None else stride_c), *[size(batch)] * batched)
    inside = (c == expected).all()
    c_memory[:, :-1, :-2] = old[:, :-1, :-2]
    return bool(inside and (c_memory == old).all())
"""
VARIANTS = [(False, "N", "T", "U"), (True, "C", "N", "U"), (True, "N", "C", "L"), (False, "T", "N", "L")]

WITHOUT_NUMPY = """
import ctypes

def product(ldc=2):
    a, b, c = ((ctypes.c_double * 4)(*values) for values in ([1, 2, 3, 4], [5, 6, 7, 8], [1] * 4))
    two, scalar = ctypes.c_int64(2), ctypes.c_double(2)
    ctypes.CDLL(None).scipy_cblas_dgemm64_(
        101, 112, 111, two, two, two, scalar, a, two, b, two, scalar, c, ctypes.c_int64(ldc))
    return list(c)
"""


def test_it_exports_only_blas_and_lapack_names_and_needs_only_libc():
    level_3 = "[sdcz](symm|syrk|syr2k|trmm|trsm)|[cz](hemm|herk|her2k)|[sdcz]gemm(_batch_strided)?"
    exported = set(run("nm", "-D", "--defined-only", "--format=just-symbols", SHIM).stdout.split())
    routines = {name[:-1] for name in exported if re.fullmatch(r"[a-z][a-z2]+(_batch_strided)?_", name)}
    lapack = {routine for routine in routines if not re.fullmatch(level_3, routine)}
    assert (len(routines - lapack), len(lapack)) == (34, 72)
    assert exported == {
        form.format(routine, routine.upper())
        for routine, form in itertools.product(routines, FORMS)
        if "cblas" not in form or routine not in lapack
    }
    needed = [line.split()[1] for line in run("objdump", "-p", SHIM).stdout.splitlines() if "NEEDED" in line]
    assert all(name.startswith(("libc.so", "libm.so", "ld-linux")) for name in needed)


@pytest.mark.parametrize(("min_flops", "log"), [(0, 1), (1e9, 1), (1e9, None)])
def test_every_name_gives_the_right_product(cpu_daemon, min_flops, log):
    with Python(CALLS, preloaded(cpu_daemon, min_flops, log)) as python:
        for (name, routine), variant in itertools.product(NAMES.items(), VARIANTS):
            assert python(f"right{name, routine, *variant}"), (name, variant)
    calls = len(NAMES) * len(VARIANTS)
    assert counts(python.stderr) == ([] if not log else [(0, calls)] if min_flops else [(calls, 0)])


def test_an_empty_batch_does_nothing_and_one_whose_results_overlap_stays_on_the_host(cpu_daemon):
    call = "right('cblas_dgemm_batch_strided', 'dgemm_batch_strided', True, 'N', 'N', None, {})"
    with Python(CALLS, preloaded(cpu_daemon, log=2)) as python:
        assert python(call.format("batch=0")) and python(call.format("stride_c=0"))
    why = "local: the batch's strides are negative or overlap"
    assert table(python.stderr)["dgemm_batch_strided", "3x4x5 batch 3", why] == 1


@pytest.mark.parametrize("has_blas", [True, False])
def test_a_program_with_no_blas_loaded_gets_the_right_product(start_daemon, has_blas, tmp_path):
    for name in (
        [] if has_blas else ["liblapack.so.3", "libblas.so.3", "libopenblas.so.0", "libopenblas64_.so.0"]
    ):
        (tmp_path / name).write_text("The loader stops at this file, which is no library.")
    env = {**preloaded(start_daemon(start=False), None), "LD_LIBRARY_PATH": tmp_path}
    with Python(WITHOUT_NUMPY, env) as python:
        assert python("product()") == [54, 62, 78, 90]
        assert python("'/libblas' in open('/proc/self/maps').read()") == has_blas
        assert python("product(ldc=1)") == [1] * 4
    assert "a call of dgemm has an invalid argument" in python.stderr
