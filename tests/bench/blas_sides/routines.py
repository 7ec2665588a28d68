"""One side of blas_routines.py. Each row gives a call on f64 heap arrays, and its result's error."""

import functools
import time

import numpy as np
from scipy.linalg import blas, lapack, lu_solve


def times(matrix, vector):
    return np.einsum("ij,j->i", matrix, vector)


def differ(found, expected):
    return float(abs(found - expected).max() / abs(expected).max())


@functools.lru_cache(1)
def memory(m, n):
    return np.empty((2, n, m))


class Rows:
    """A routine that works in place gets `scratch`, which is a fresh copy of A, in Fortran's order."""

    def __init__(self, name, m, n):
        self.m, self.n = m, n
        self.a, self.scratch = memory(m, n).transpose(0, 2, 1)
        np.random.default_rng(0).random(out=self.a.T)
        self.a -= 0.5
        self.x = self.a[0].copy()
        self.call, self.error = getattr(self, name.replace("-", "_"))()

    def run(self):
        """The seconds, and the relative error."""
        np.copyto(self.scratch, self.a)
        self.a @ self.x  # as in a real program, the host's threads have just been at work
        began = time.perf_counter()
        result = self.call()
        return time.perf_counter() - began, self.error(result)

    def make_definite(self):
        """Gives the product with x of the matrix that A's lower triangle stands for."""
        self.a[np.diag_indices(self.n)] = self.n**0.5
        return blas.dsymv(1, self.a, self.x, lower=True)

    def against_a(self, product):
        return lambda result: differ(product(*result), times(self.a, self.x))

    def cholesky_error(self):
        expected = self.make_definite()
        return lambda c: differ(blas.dtrmv(c, blas.dtrmv(c, self.x, lower=1, trans=1), lower=1), expected)

    def eigen_error(self):
        expected = self.make_definite()
        return lambda f: differ(times(f[1], f[0] * times(f[1].T, self.x)), expected)

    def svd_error(self):
        return self.against_a(lambda u, s, vt, *_: times(u, s * times(vt, self.x)))

    def dgemm(self):
        expected = times(self.a.T, times(self.a, self.x))
        c = np.ones((self.n, self.n), order="F")
        return (
            lambda: blas.dgemm(1, self.a, self.scratch, c=c, trans_a=True, overwrite_c=True),
            lambda c: differ(times(c, self.x), expected),
        )

    def dsyrk(self):
        expected = times(self.a.T, times(self.a, self.x))
        c = np.ones((self.n, self.n), order="F")
        return (
            lambda: blas.dsyrk(1, self.a, c=c, trans=True, overwrite_c=True),
            lambda c: differ(blas.dsymv(1, c, self.x), expected),
        )

    def dtrsm(self):
        self.make_definite()
        return (
            lambda: [blas.dtrsm(1, self.a, self.scratch, lower=True, overwrite_b=True)],
            self.against_a(lambda y: blas.dtrmv(self.a, times(y, self.x), lower=True)),
        )

    def dgetrf(self):
        return (
            lambda: lapack.dgetrf(self.scratch, overwrite_a=True),
            lambda f: differ(times(self.a, lu_solve(f[:2], self.x, check_finite=False)), self.x),
        )

    def dpotrf(self):
        return lambda: lapack.dpotrf(self.scratch, 1, clean=False, overwrite_a=True)[0], self.cholesky_error()

    def dgeqrf(self):
        """Q keeps lengths."""
        length, lwork = np.linalg.norm(times(self.a, self.x)), int(lapack.dgeqrf_lwork(self.m, self.n)[0])
        return (
            lambda: lapack.dgeqrf(self.scratch, lwork, overwrite_a=True)[0],
            lambda r: differ(np.linalg.norm(blas.dtrmv(r[: self.n], self.x)), length),
        )

    def dsyevd(self):
        return lambda: lapack.dsyevd(self.scratch, lower=True, overwrite_a=True), self.eigen_error()

    def dsyevr(self):
        lwork = int(lapack.dsyevr_lwork(self.n)[0])
        return lambda: lapack.dsyevr(
            self.scratch, lower=True, lwork=lwork, overwrite_a=True
        ), self.eigen_error()

    def dgesdd(self):
        lwork = int(lapack.dgesdd_lwork(self.m, self.n, full_matrices=False)[0])
        return lambda: lapack.dgesdd(self.scratch, True, False, lwork, overwrite_a=True), self.svd_error()

    def dgesdd_singular(self):
        self.a[:, 1::2] = self.a[:, : self.n // 2]
        return self.dgesdd()

    def numpy_solve(self):
        return lambda: np.linalg.solve(self.a.T, self.x), lambda y: differ(times(self.a.T, y), self.x)

    def numpy_lstsq(self):
        b = times(self.a, self.x)
        return lambda: np.linalg.lstsq(self.a, b)[:1], self.against_a(lambda y: times(self.a, y))

    def numpy_eig(self):
        def error(found):
            values, vectors = found
            return differ(times(self.a, times(vectors, self.x)), times(vectors, values * self.x))

        return lambda: np.linalg.eig(self.a), error

    def numpy_inv(self):
        return lambda: np.linalg.inv(self.a.T), lambda y: differ(times(self.a.T, times(y, self.x)), self.x)

    def numpy_cholesky(self):
        error = self.cholesky_error()
        by_rows = np.ascontiguousarray(self.a)
        return lambda: np.linalg.cholesky(by_rows), error

    def numpy_qr(self):
        by_rows = np.ascontiguousarray(self.a)
        return lambda: np.linalg.qr(by_rows), self.against_a(lambda q, r: times(q, times(r, self.x)))

    def numpy_eigh(self):
        error = self.eigen_error()
        by_rows = np.ascontiguousarray(self.a)
        return lambda: np.linalg.eigh(by_rows), error

    def numpy_svd(self):
        by_rows = np.ascontiguousarray(self.a)
        return lambda: np.linalg.svd(by_rows, full_matrices=False), self.svd_error()

    def numpy_svdvals(self):
        """Their squares add up to the elements'."""
        length = np.linalg.norm(self.a)
        return lambda: np.linalg.svdvals(self.a.T), lambda s: differ(np.linalg.norm(s), length)


def prepare(name, m, n):
    global row
    row = None  # its memory is free before the next row takes any
    row = Rows(name, m, n)
