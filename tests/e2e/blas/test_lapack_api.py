"""gemmd_lapack, and the requests behind it."""

import ctypes
import mmap

import numpy as np
import pytest

from support.lapack import INFO_RANGE, ROUTINES, Lapack, RefusedError, failures
from support.raw import Raw, frame


@pytest.fixture
def lapack(cpu_daemon):
    with Lapack(cpu_daemon) as connected:
        yield connected


@pytest.mark.parametrize("routine", ROUTINES)
def test_a_routine_agrees_with_the_hosts_lapack(lapack, routine):
    assert failures(lapack, routine, [(1, 1), (2, 3), (33, 17), (67, 131)]) == []


def test_geev_balances_its_matrix(lapack):
    assert failures(lapack, "geev_balances", [(3, 3), (17, 17)]) == []


def dominant(n):
    return np.asfortranarray(np.ones((n, n)) + n * np.eye(n))


@pytest.mark.parametrize(
    ("routine", "members", "message"),
    [
        ("potrf", {"n": 2}, "invalid: potrf's uplo must be one of the letters UL"),
        ("potrf", {"n": 2, "uplo": "U", "side": "L"}, "invalid: potrf has no side"),
        ("potrf", {"n": 2, "uplo": "U", "alpha": 1}, "invalid: potrf of f64 has no such alpha"),
        ("potrf", {"n": 0, "uplo": "U"}, "invalid: potrf's n is 0"),
        ("potrf", {"n": 3, "uplo": "U"}, "invalid: .*ld is 2"),
        ("potrf", {"n": 40000, "uplo": "U"}, "limit: .*2\\^30 elements"),
        ("getrf", {"m": 2, "n": 2}, "invalid: this getrf needs array 1"),
        ("orgqr", {"m": 2, "n": 3, "k": 1}, "invalid: orgqr's n is 3, but must be from 1 to 2"),
    ],
)
def test_a_wrong_argument_is_named(lapack, routine, members, message):
    with pytest.raises(RefusedError, match=message):
        lapack.in_place(routine, [dominant(2)], **members)


@pytest.mark.parametrize("pivot", [0, 4, -1 << 30])
def test_a_pivot_outside_the_matrix_is_refused(lapack, pivot):
    with pytest.raises(RefusedError, match=f"invalid: pivot 2 is {pivot}"):
        lapack.in_place("getri", [dominant(3), np.array([1, pivot, 3], np.int32)], n=3)


def test_a_matrix_that_needs_scaling_is_left_alone(lapack):
    for dtype, scale in (("f", 1e-20), ("f", 1e20), ("D", 1e-200), ("D", 1e200), ("d", 5e-324)):
        a = dominant(3).astype(dtype)
        a[:, 1] *= scale
        lapack("geqrf", a, np.zeros(3, dtype), m=3, n=3, info=INFO_RANGE)


def test_a_result_that_overflows_is_not_delivered(lapack):
    a = np.eye(9, dtype="f") - 1e9 * np.eye(9, k=1, dtype="f")
    lapack("trtrs", a, np.ones((9, 1), "f"), uplo="U", trans="N", diag="N", n=9, k=1, info=INFO_RANGE)


def test_the_other_triangle_is_not_touched(lapack):
    n = 1536  # so large that it is streamed. Each column takes three pages.
    memory = mmap.mmap(-1, 8 * n * n)
    a = np.ndarray((n, n), buffer=memory, order="F")
    a[...] = dominant(n)
    last = ctypes.c_void_p(a[:, -1].ctypes.data)
    assert ctypes.CDLL(None).mprotect(last, 4096, 0) == 0
    assert lapack.in_place("potrf", [a], uplo="L", n=n) == 0
    assert ctypes.CDLL(None).mprotect(last, 4096, mmap.PROT_READ) == 0
    assert np.allclose(np.tril(a), np.linalg.cholesky(dominant(n))) and (a[np.triu_indices(n, 1)] == 1).all()


def test_arrays_that_have_been_delivered_are_put_back_if_a_later_one_overflows(lapack):
    a = np.eye(9, dtype="f") - 1e9 * np.eye(9, k=1, dtype="f")
    lapack("gesv", a[::-1], np.zeros(9, np.int32), np.ones((9, 1), "f"), n=9, k=1, info=INFO_RANGE)


def test_a_routine_that_would_take_too_long_is_refused_before_any_data_moves(start_daemon):
    with Raw(start_daemon("--set", "cpu_threads=1").socket) as client:
        reply = client.call("lapack_prepare", routine="gesdd", type="cf64", jobz="A", m=20000, n=20000)
    assert reply["status"] == "limit" and "past the limit of 20 s" in reply["message"]


def test_a_routine_is_refused_if_the_device_expects_it_to_outlast_the_callers_limit(lapack):
    with pytest.raises(RefusedError, match=r"limit: this syevd .* estimate_max_ms is 1$"):
        lapack.in_place(
            "syevd", [dominant(1500), np.zeros(1500)], jobz="V", uplo="L", n=1500, estimate_max_ms=1
        )
    assert lapack.in_place("potrf", [dominant(9)], uplo="L", n=9, estimate_max_ms=1000) == 0


def test_arrays_and_workspace_count_against_the_user_and_are_given_back(start_daemon):
    with Lapack(start_daemon(config="[limits]\ndevice_bytes = 1M\n")) as lapack:
        for _ in range(4):
            a, w = dominant(240), np.zeros(240)
            with pytest.raises(RefusedError, match=r"limit: .*device memory"):
                lapack.in_place("syevd", [a, w], jobz="V", uplo="L", n=240)
            assert (a == dominant(240)).all() and not w.any()
            assert lapack.in_place("potrf", [a], uplo="L", n=240) == 0


def put(client, handle, matrix, **more):
    shape = {"rows": len(matrix), "columns": len(matrix), "type": "f64", "layout": "column"}
    client.ok("tensor_put", tensor=handle, **shape, host={"data": matrix.tobytes()}, **more)


def cholesky(n):
    arrays = {"inputs": [{"tensor": 1}, {}, {}, {}], "outputs": [{"tensor": 2}, {}, {}, {}]}
    return {"routine": "potrf", "type": "f64", "uplo": "L", "n": n, **arrays}


def test_a_routine_takes_its_inputs_and_gives_outputs_only_if_it_succeeds(cpu_daemon):
    with Raw(cpu_daemon.socket) as client:
        put(client, 1, -np.eye(2))
        assert client.ok("lapack", **cholesky(2))["info"] == 1
        assert [client.call("tensor_read", tensor=handle)["status"] for handle in (1, 2)] == ["not_found"] * 2
        put(client, 1, np.eye(2))
        assert client.call("lapack", **cholesky(3))["status"] == "invalid"
        put(client, 1, np.eye(2), name="immutable")
        assert client.call("lapack", **cholesky(2))["status"] == "denied"
        put(client, 1, 4 * np.eye(2))
        assert client.ok("lapack", **cholesky(2))["info"] == 0
        assert client.ok("tensor_read", tensor=2)["data"] == (2 * np.eye(2)).tobytes()


def test_products_go_on_beside_a_factorisation_and_a_cancelled_one_gives_nothing(cpu_daemon):
    n = 1400  # the routine must outlast the requests below, on a loaded machine too
    with Raw(cpu_daemon.socket) as slow, Raw(cpu_daemon.socket) as quick:
        slow.ok("lapack_prepare", **cholesky(n))
        put(slow, 1, np.cos(np.arange(n * n) ** 2.0).reshape(n, n))
        outputs = [{"tensor": 2}, {"tensor": 3}, {}, {}]
        slow.send("lapack", **{**cholesky(n), "routine": "syevd", "jobz": "V", "outputs": outputs})
        for _ in range(3):
            quick.multiply()
        refusal = quick.call("lapack_prepare", **cholesky(2), estimate_max_ms=1)
        assert refusal["status"] == "limit" and "the routines ahead" in refusal["message"]
        slow.socket.sendall(frame(id=slow.last_id, op="cancel"))
        assert slow.receive()["status"] == "cancelled"
        assert slow.call("tensor_read", tensor=3)["status"] == "not_found"


def test_a_gpu_without_a_working_cusolver_says_so_and_goes_on_multiplying(fake_daemon):
    with Raw(fake_daemon.socket) as client:
        reply = client.call("lapack_prepare", **cholesky(2))
        assert reply["status"] == "unsupported" and "cusolver" in reply["message"].lower()
        client.multiply()
