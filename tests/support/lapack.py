"""gemmd_lapack through ctypes, and a check of each routine against the host's LAPACK.

Every array is padded, and whatever a routine must not read is NaN. Factors are checked by giving them to the
host's routines, and the host's factors are given to the daemon's.
"""

import ctypes
import itertools

import numpy as np
import scipy.linalg

from support import BUILD

ROUTINES = [
    "gesv",
    "getrf",
    "getrs",
    "getri",
    "posv",
    "potrf",
    "potrs",
    "potri",
    "trtrs",
    "trsm",
    "geqrf",
    "orgqr",
    "ormqr",
    "syevd",
    "sygvd",
    "gesdd",
    "gelsd",
    "geev",
]
TYPES = {"f": 3, "d": 4, "F": 5, "D": 6}
INFO_RANGE = -1


class Array(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("ld", ctypes.c_int64))


class Call(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        *((name, ctypes.c_int) for name in ("routine", "type")),
        *((name, ctypes.c_char) for name in ("side", "uplo", "trans", "diag", "jobz")),
        ("itype", ctypes.c_int32),
        *((name, ctypes.c_int64) for name in "mnk"),
        *((name, ctypes.c_double) for name in ("alpha", "alpha_imag")),
        ("arrays", Array * 4),
        *((name, ctypes.c_int64) for name in ("kernel_wait_ms", "timeout_ms", "estimate_max_ms")),
    )


class RefusedError(Exception):
    pass


class Lapack:
    def __init__(self, daemon):
        self.library = ctypes.CDLL(str(BUILD / "lib/libgemmd.so"))
        self.library.gemmd_last_error.restype = self.library.gemmd_status_name.restype = ctypes.c_char_p
        self.client, socket = ctypes.c_void_p(), ctypes.create_string_buffer(bytes(daemon.socket))
        options = (ctypes.c_size_t * 9)(72, ctypes.addressof(socket))
        self.check(self.library.gemmd_connect(options, ctypes.byref(self.client)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.library.gemmd_close(self.client)

    def check(self, status):
        if status:
            name, message = self.library.gemmd_status_name(status), self.library.gemmd_last_error()
            raise RefusedError(f"{name.decode()}: {message.decode()}")

    def in_place(self, routine, arrays, **members):
        """Returns info."""
        members = {
            name: value.encode() if isinstance(value, str) else value for name, value in members.items()
        }
        call = Call(ctypes.sizeof(Call), ROUTINES.index(routine) + 1, TYPES[arrays[0].dtype.char], **members)
        for slot, array in zip(call.arrays, arrays, strict=False):
            slot.data, slot.ld = (
                array.ctypes.data if array.size else None,
                array.strides[1] // array.itemsize if array.ndim == 2 else 0,
            )
        info = ctypes.c_int32(-9)
        self.check(self.library.gemmd_lapack(self.client, ctypes.byref(call), ctypes.byref(info)))
        return info.value

    def __call__(self, routine, *arrays, info=0, **members):
        """Runs on padded copies, and returns them."""
        padded = [np.full((len(array) + 3, *array.shape[1:]), 77, array.dtype, order="F") for array in arrays]
        copies = [memory[:-3] for memory in padded]
        for copy, array in zip(copies, arrays, strict=False):
            copy[...] = array
        found = self.in_place(routine, copies, **members)
        assert found == info, f"info is {found} with {members}"
        assert all((memory[-3:] == 77).all() for memory in padded), "the padding has changed"
        for copy, array in zip(copies, arrays, strict=True):
            assert not info or np.array_equal(copy, array, equal_nan=True), "an array has changed"
        return copies


def host(name, *arguments, **options):
    *results, info = scipy.linalg.get_lapack_funcs(name, arguments[:1])(*arguments, **options)
    assert info == 0
    return results


def op(matrix, trans):
    return {"N": matrix, "T": matrix.T, "C": matrix.conj().T}[trans]


def triangle(matrix, uplo, rest=np.nan):
    lower = np.tri(len(matrix), dtype=bool)
    return np.where(lower if uplo == "L" else lower.T, matrix, matrix.dtype.type(rest))


class Checks:
    """A method for each routine. Square matrices have order n, and m is the other extent."""

    def __init__(self, lapack, dtype, m, n):
        self.run, self.dtype, self.m, self.n = lapack, np.dtype(dtype), m, n
        self.generator, self.least = np.random.default_rng(m * n), min(m, n)
        self.real = np.finfo(dtype).dtype

    def random(self, rows, columns):
        parts = self.generator.uniform(-1, 1, (2, rows, columns))
        return (parts[0] + 1j * parts[1] if self.dtype.kind == "c" else parts[0]).astype(self.dtype)

    def definite(self):
        a = self.random(self.n, self.n)
        return (a + op(a, "C")) / self.n / 2 + 2 * np.eye(self.n, dtype=self.dtype)

    def general(self):
        """Well conditioned, and in need of pivoting."""
        return self.generator.permutation(self.definite())

    def hermitian_input(self, a, uplo):
        return triangle(a + 5j * np.eye(self.n, dtype=self.dtype) if self.dtype.kind == "c" else a, uplo)

    def close(self, found, expected, what=""):
        assert found.shape == expected.shape and np.array_equal(np.isnan(found), np.isnan(expected)), what
        error = np.nanmax(abs(found - expected)) / np.nanmax(abs(expected)) / np.finfo(self.dtype).eps
        assert error < 20 * (max(self.m, self.n) + 4), f"{what}: the error is {error:.3g} epsilons"

    def pivots(self, count):
        return np.zeros(count, np.int32)

    def gesv(self):
        a, b = self.general(), self.random(self.n, self.m)
        lu, pivots, x = self.run("gesv", a, self.pivots(self.n), b, n=self.n, k=self.m)
        self.close(a @ x, b)
        self.close(host("getrs", lu, pivots - 1, b)[0], x)
        a[:, self.n // 2] = 0
        self.run("gesv", a, pivots, b, n=self.n, k=self.m, info=self.n // 2 + 1)

    def getrf(self):
        a = self.random(self.m, self.n)
        lu, pivots = self.run("getrf", a, self.pivots(self.least), m=self.m, n=self.n)
        for row, pivot in enumerate(pivots):
            a[[row, pivot - 1]] = a[[pivot - 1, row]]
        lower = (np.tril(lu, -1) + np.eye(self.m, self.n))[:, : self.least]
        self.close(lower @ np.triu(lu)[: self.least], a)
        assert abs(lower).max() < 1.42
        a[:, self.least // 2] = 0
        self.run("getrf", a, pivots, m=self.m, n=self.n, info=self.least // 2 + 1)
        for value in (np.nan, np.inf, np.finfo(self.dtype).max / 2):
            a[-1, -1] = value
            self.run("getrf", a, pivots, m=self.m, n=self.n, info=INFO_RANGE)

    def getrs(self):
        a, b = self.general(), self.random(self.n, self.m)
        lu, pivots = host("getrf", a)
        for trans in "NTC":
            *_, x = self.run("getrs", lu, pivots + 1, b, trans=trans, n=self.n, k=self.m)
            self.close(op(a, trans) @ x, b, trans)

    def getri(self):
        lu, pivots = host("getrf", self.general())
        self.close(self.run("getri", lu, pivots + 1, n=self.n)[0], host("getri", lu, pivots)[0])
        lu[-1, -1] = 0
        self.run("getri", lu, pivots + 1, n=self.n, info=self.n)

    def cholesky_cases(self):
        for uplo in "UL":
            a = self.definite()
            yield uplo, a, triangle(host("potrf", a, lower=uplo == "L")[0], uplo)

    def posv(self):
        for uplo, a, factor in self.cholesky_cases():
            b, members = self.random(self.n, self.m), {"uplo": uplo, "n": self.n, "k": self.m}
            found, x = self.run("posv", self.hermitian_input(a, uplo), b, **members)
            self.close(found, factor, uplo)
            self.close(a @ x, b, uplo)
            a[-1, -1] = -1
            self.run("posv", a, b, **members, info=self.n)

    def potrf(self):
        for uplo, a, factor in self.cholesky_cases():
            self.close(*self.run("potrf", self.hermitian_input(a, uplo), uplo=uplo, n=self.n), factor, uplo)
            a[self.n // 2, self.n // 2] = -1
            self.run("potrf", a, uplo=uplo, n=self.n, info=self.n // 2 + 1)

    def potrs(self):
        for uplo, a, factor in self.cholesky_cases():
            b = self.random(self.n, self.m)
            self.close(a @ self.run("potrs", factor, b, uplo=uplo, n=self.n, k=self.m)[1], b, uplo)

    def potri(self):
        for uplo, a, factor in self.cholesky_cases():
            self.close(
                *self.run("potri", factor, uplo=uplo, n=self.n), triangle(np.linalg.inv(a), uplo), uplo
            )

    def triangular_cases(self):
        for uplo, trans, diag in itertools.product("UL", "NTC", "NU"):
            a = triangle(self.definite(), uplo, 0)
            given = triangle(a, uplo)
            if diag == "U":
                np.fill_diagonal(a, 1)
                np.fill_diagonal(given, np.nan)
            yield op(a, trans), given, {"uplo": uplo, "trans": trans, "diag": diag}

    def trtrs(self):
        for a, given, letters in self.triangular_cases():
            b = self.random(self.n, self.m)
            self.close(a @ self.run("trtrs", given, b, n=self.n, k=self.m, **letters)[1], b, letters)
            given[0, 0] = 0
            self.run("trtrs", given, b, n=self.n, k=self.m, **letters, info=int(letters["diag"] == "N"))

    def trsm(self):
        alpha = 2 - 1j if self.dtype.kind == "c" else 2
        for (a, given, letters), side in itertools.product(self.triangular_cases(), "LR"):
            m, n = (self.n, self.m) if side == "L" else (self.m, self.n)
            b = self.random(m, n)
            _, x = self.run("trsm", given, b, side=side, m=m, n=n, alpha=2, alpha_imag=alpha.imag, **letters)
            self.close(a @ x if side == "L" else x @ a, alpha * b, (side, letters))

    def geqrf(self):
        a = self.random(self.m, self.n)
        qr, tau = self.run("geqrf", a, np.zeros(self.least, self.dtype), m=self.m, n=self.n)
        q = host("orgqr", qr[:, : self.least], tau)[0]
        self.close(q @ np.triu(qr)[: self.least], a)
        self.close(op(q, "C") @ q, np.eye(self.least))
        self.close(qr[0], host("geqrf", a)[0][0], "the signs of R")

    def reflectors(self):
        """Of a tall matrix, with all of its Q."""
        rows = max(self.m, self.n)
        qr, tau, _ = host("geqrf", self.random(rows, self.least))
        square = np.full((rows, rows), np.nan, self.dtype)
        square[:, : self.least] = np.where(np.tri(rows, self.least, -1, bool), qr, np.nan)
        return square, tau, host("orgqr", np.nan_to_num(square), tau)[0]

    def orgqr(self):
        square, tau, q = self.reflectors()
        for n in {self.least, len(q)}:
            self.close(self.run("orgqr", square[:, :n], tau, m=len(q), n=n, k=self.least)[0], q[:, :n], n)

    def ormqr(self):
        square, tau, q = self.reflectors()
        for side, trans in itertools.product("LR", "NC" if self.dtype.kind == "c" else "NT"):
            m, n = (len(q), 5) if side == "L" else (5, len(q))
            c = self.random(m, n)
            *_, found = self.run(
                "ormqr", square[:, : self.least], tau, c, side=side, trans=trans, m=m, n=n, k=self.least
            )
            self.close(found, op(q, trans) @ c if side == "L" else c @ op(q, trans), (side, trans))

    def syevd(self):
        for uplo, jobz in itertools.product("UL", "VN"):
            a = self.definite() - np.diag(np.arange(self.n, dtype=self.real) % 4)
            v, w = self.run(
                "syevd",
                self.hermitian_input(a, uplo),
                np.zeros(self.n, self.real),
                jobz=jobz,
                uplo=uplo,
                n=self.n,
            )
            self.close(w, np.linalg.eigvalsh(a), (uplo, jobz))
            if jobz == "V":
                self.close(a @ v, v * w, uplo)
                self.close(op(v, "C") @ v, np.eye(self.n), uplo)

    def sygvd(self):
        for (uplo, b, factor), (itype, jobz) in itertools.product(
            self.cholesky_cases(), zip((1, 2, 3, 1), "VVVN", strict=False)
        ):
            a, members = self.definite(), {"itype": itype, "jobz": jobz, "uplo": uplo, "n": self.n}
            given = self.hermitian_input(a, uplo), self.hermitian_input(b, uplo)
            v, found, w = self.run("sygvd", *given, np.zeros(self.n, self.real), **members)
            self.close(found, factor, members)
            self.close(w, scipy.linalg.eigvalsh(a, b, type=itype), members)
            if jobz == "V":
                self.close([a, a @ b, b @ a][itype - 1] @ v, (b @ v if itype == 1 else v) * w, members)
                self.close(op(v, "C") @ (np.linalg.inv(b) if itype == 3 else b) @ v, np.eye(self.n), members)
        self.run("sygvd", a, -b, w, **members, info=self.n + 1)

    def gesdd(self):
        m, n, least = self.m, self.n, self.least
        eps = np.finfo(self.dtype).eps
        ranks = [("N", least, 1), ("S", least, 1), ("A", least, 1), ("S", 1, 1), ("A", max(least - 1, 1), 1)]
        for jobz, rank, grade in [*ranks, *(("S", least, eps**power) for power in (0.5, 0.8, 1, 1.5))]:
            a = self.random(m, rank) * np.geomspace(1, grade, rank).astype(self.real) @ self.random(rank, n)
            shapes = {"N": [], "S": [(m, least), (least, n)], "A": [(m, m), (n, n)]}[jobz]
            outputs = np.zeros(least, self.real), *(np.zeros(shape, self.dtype) for shape in shapes)
            _, s, *vectors = self.run("gesdd", a, *outputs, jobz=jobz, m=m, n=n)
            self.close(s, scipy.linalg.svdvals(a), jobz)
            if vectors:
                u, vt = vectors
                self.close(u[:, :least] * s @ vt[:least], a, ("A", jobz, rank, grade))
                self.close(op(u, "C") @ u, np.eye(u.shape[1]), ("U", jobz, rank, grade))
                self.close(vt @ op(vt, "C"), np.eye(len(vt)), ("V", jobz, rank, grade))

    def gelsd(self):
        m, n, least = self.m, self.n, self.least
        for rank, rcond in ((least, -1), (least, 1e-5), (max(least // 2, 1), 1e-4), (0, -1)):
            left, right = (np.linalg.qr(self.random(rows, least))[0] for rows in (m, n))
            values = np.where(np.arange(least) < rank, np.linspace(2, 1, least), 0).astype(self.real)
            a, b = left * values @ op(right, "C"), np.full((max(m, n), 3), np.nan, self.dtype)
            b[:m] = self.random(m, 3)
            _, x, s, found = self.run("gelsd", a, b, values * 0, self.pivots(1), m=m, n=n, k=3, alpha=rcond)
            assert found == rank, f"the rank is {found}, not {rank}"
            if not rank:
                assert not x[:n].any() and not s.any()
                continue
            self.close(s, values, rank)
            self.close(x[:n], right[:, :rank] / values[:rank] @ op(left[:, :rank], "C") @ b[:m], rank)
            if rank == n < m:
                self.close(
                    *(np.linalg.norm(each, axis=0) for each in (x[n:], a @ x[:n] - b[:m])), "residuals"
                )

    def eigen(self, a, jobz):
        """The values and the vectors, as complex numbers."""
        n, is_real = self.n, self.dtype.kind == "f"
        outputs = (np.zeros(shape, self.dtype) for shape in (n, n * is_real, (n, n * (jobz == "V"))))
        _, w, wi, v = self.run("geev", a, *outputs, jobz=jobz, n=n)
        if is_real and jobz == "V":
            v = np.where(wi > 0, v + 1j * np.roll(v, -1, 1), np.where(wi < 0, np.roll(v, 1, 1) - 1j * v, v))
        return w + 1j * wi if is_real else w, v

    def same_values(self, found, expected, what):
        distances = abs(found[:, None] - expected)
        self.close(found, expected[distances.argmin(1)], what)
        self.close(found[distances.argmin(0)], expected, what)

    def geev(self):
        a = self.random(self.n, self.n)
        expected = np.linalg.eigvals(a.astype("D"))
        w, v = self.eigen(a, "V")
        self.same_values(w, expected, "V")
        self.close(a @ v, v * w)
        self.close(np.linalg.norm(v, axis=0), np.ones(self.n), "the vectors' lengths")
        assert (abs(np.where(v.imag == 0, v, 0)).max(0) > 0.999 * abs(v).max(0)).all(), "no largest is real"
        self.same_values(self.eigen(a, "N")[0], expected, "N")

    def geev_balances(self):
        a = self.random(self.n, self.n)
        scales = 2 ** self.generator.integers(-16, 17, self.n).astype(self.real)
        self.same_values(
            self.eigen(a * scales / scales[:, None], "N")[0], np.linalg.eigvals(a.astype("D")), "scaled"
        )
        order = self.generator.permutation(self.n)
        self.same_values(self.eigen(np.tril(a)[order][:, order], "N")[0], a.diagonal(), "permuted")


def failures(lapack, routine, shapes):
    """A line for each type and shape that fails."""
    found = []
    for dtype, shape in itertools.product(TYPES, shapes):
        try:
            getattr(Checks(lapack, dtype, *shape), routine)()
        except (AssertionError, RefusedError) as error:
            found.append(f"{routine} {dtype} {shape}: {str(error)[:150]}")
    return found
