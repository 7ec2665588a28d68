"""What a program can see of its own process is as its own BLAS would have left it."""

import signal

import pytest

from support import run
from support.blas import PROGRAMS, counts, preloaded, table
from support.interpreter import Python

EXCEPTIONS = """
import numpy as np

def raised(dtype, form, row, column):
    # The exceptions of a product of ones, whose last row and column end with the given pairs.
    a, b, seen = np.ones((5, 7), dtype), np.ones((7, 3), dtype), []
    a[-1, -2:] = [np.finfo(dtype).max if word == "huge" else float(word) for word in row.split()]
    b[-2:, -1] = [float(word) for word in column.split()]
    a, b = (np.asarray(matrix, order=order) for matrix, order in zip((a, b), form))
    with np.errstate(all="call", call=lambda kind, _: seen.append(kind)):
        a @ (a.T if form == "CC'" else b)
    return sorted(seen)

def large_product_overflows(row):
    a, seen = np.ones((700, 2)), []
    a[row] = 1e200
    with np.errstate(all="call", call=lambda kind, _: seen.append(kind)):
        a @ a.T.copy()
    return seen == ["overflow"]
"""

PLUGINS = f"""
import _ctypes, ctypes, mmap, os
libraries = {{}}

def load(name, mode=os.RTLD_LOCAL):
    libraries[name] = ctypes.CDLL("{PROGRAMS}/" + name + ".so", mode)

def unload(name):
    _ctypes.dlclose(libraries.pop(name)._handle)
    return name not in open("/proc/self/maps").read()

def squares(name, n, ld=None):
    ld = ld or n
    memory = mmap.mmap(-1, 8 * n * ld, mmap.MAP_PRIVATE | 0x4000)  # MAP_NORESERVE
    a, c = (ctypes.c_double * (n * ld)).from_buffer(memory), (ctypes.c_double * n**2)()
    for column in range(n):
        a[column * ld : column * ld + n] = [1] * n
    libraries[name].square(n, a, ctypes.c_int64(ld), c)
    return list(c) == [n] * n**2

def squares_by_pointer(width, n, padding):
    # ctypes links no BLAS. A word of padding after each 32-bit integer aligns it as a 64-bit one.
    sizes = ((ctypes.c_int64 if width == 64 else ctypes.c_int32) * 8)(*[n, *padding] * 4)
    step = width // 8 * (1 + len(padding))
    m, columns, k, ld = (ctypes.byref(sizes, i * step) for i in range(4))
    a, c = (ctypes.c_double * n**2)(*[1] * n**2), (ctypes.c_double * n**2)()
    one, zero = (ctypes.byref(ctypes.c_double(value)) for value in (1, 0))
    ctypes.CDLL(None).dgemm_(b"N", b"N", m, columns, k, one, a, ld, a, ld, zero, c, ld)
    return list(c) == [n] * n**2

def cholesky_by_pointer(*words):
    sizes, info = (ctypes.c_int32 * 2)(*words), (ctypes.c_int32 * 2)(7, 7)
    ctypes.CDLL(None).dpotrf_(b"L", sizes, (ctypes.c_double * 1)(4), sizes, info)
    return list(info)

def factors(name, other, *words):
    # Gives both halves of info, where a stand-in writes the width of its integers.
    function = libraries[name].factor_through if other else libraries[name].factor_directly
    function.restype = ctypes.c_int64
    info = function(*[libraries[other].factor] if other else [], (ctypes.c_int32 * 2)(*words))
    return ctypes.c_int32(info).value, info >> 32

def own_calls(name):
    return ctypes.c_int.in_dll(libraries[name], "stand_in_calls").value

def namesake():
    libraries["plugin32"].call_namesake.restype = ctypes.c_double
    return libraries["plugin32"].call_namesake(3, ctypes.c_double(2.5))

def syrk_of_one_row():
    one, k, scalar = map(ctypes.byref, (ctypes.c_int(1), ctypes.c_int(100), ctypes.c_double(1)))
    a, c = (ctypes.c_double * 100)(*[2] * 100), ctypes.c_double()
    ctypes.CDLL(None).dsyrk_(b"U", b"N", one, k, scalar, a, one, scalar, ctypes.byref(c), one)
    return c.value
"""


@pytest.mark.parametrize(
    ("check", "calls"),
    [
        ("flags", 2),
        ("traps", 1),
        ("descriptors", 2),
        ("descriptors_in_child", 2),
        ("cancelled_thread", 2),
        ("signals", 1),
    ],
)
def test_offloaded_calls_leave_the_process_as_it_was(cpu_daemon, check, calls, tmp_path):
    done = run(PROGRAMS / "guest", check, env=preloaded(cpu_daemon), cwd=tmp_path)
    assert done.stdout == "right\n" and counts(done.stderr) == [(calls, 0)], done.stderr


@pytest.mark.parametrize("check", ["flags", "traps", "cancelled_thread", "unread_stderr"])
@pytest.mark.parametrize("min_flops", [0, None])
def test_local_calls_leave_the_process_as_it_was(start_daemon, check, min_flops):
    env = preloaded(start_daemon(start=False), min_flops, log=None)
    assert run(PROGRAMS / "guest", check, env=env).stdout == "right\n"


def test_a_limit_on_file_sizes_does_not_kill_the_program(cpu_daemon):
    assert run(PROGRAMS / "guest", "file_size_limit", env=preloaded(cpu_daemon)).stdout == "right\n"


def test_a_rounding_mode_is_honoured(cpu_daemon):
    done = run(PROGRAMS / "guest", "rounding", env=preloaded(cpu_daemon, log=2))
    assert table(done.stderr) == {
        ("dgemm", "300x300x300", "local: the rounding mode or a trap needs the host"): 1
    }


def test_a_real_overflow_springs_the_programs_trap(cpu_daemon):
    run(PROGRAMS / "guest", "trapped_overflow", status=-signal.SIGFPE)
    run(PROGRAMS / "guest", "trapped_overflow", env=preloaded(cpu_daemon), status=-signal.SIGFPE)


def test_real_overflows_and_invalid_operations_raise_their_flags_and_no_others(cpu_daemon):
    cases = [
        ("1 1", "1 1", []),
        ("huge 1", "2 1", ["overflow"]),
        ("inf 1", "2 1", []),
        ("2 1", "inf 1", []),
        ("nan 1", "2 1", []),
        ("2 1", "nan 1", []),
        ("inf 1", "0 1", ["invalid value"]),
        ("inf -inf", "1 1", ["invalid value"]),
    ]
    with Python(EXCEPTIONS, preloaded(cpu_daemon)) as python:
        for dtype in "fd":
            for form in ("CC", "CF", "FC", "FF"):
                for row, column, expected in cases:
                    assert python(f"raised{dtype, form, row, column}") == expected, (dtype, form, row, column)
            assert python(f"""raised{dtype, "CC'", "huge 1", "1 1"}""") == ["overflow"]
            assert python(f"""raised{dtype, "CC'", "nan 1", "1 1"}""") == []
        for dtype in "FD":
            assert "overflow" in python(f"raised{dtype, 'CC', 'huge 1', '2 1'}")
            assert python(f"raised{dtype, 'CC', 'nan 1', '2 1'}") == []
        assert all(python(f"large_product_overflows({row})") for row in (0, 351, 699))
    assert counts(python.stderr)[0][1] == 0


@pytest.mark.parametrize("log", [None, 1])
@pytest.mark.parametrize(
    "order", [("plugin32", "plugin64"), ("plugin64", "plugin32"), ("plugin32", "host64")]
)
def test_each_plugin_reaches_its_own_blas(cpu_daemon, order, log):
    with Python(PLUGINS, preloaded(cpu_daemon, 1e4, log)) as python:
        python(f"[load(name) for name in {order}]")
        for name in order * 2:
            assert python(f"squares({name!r}, 4)") and python(f"squares({name!r}, 40)")
        assert [python(f"own_calls({name!r})") for name in order] == [2, 2]


@pytest.mark.parametrize("widths", [(32, 64), (64, 32)])
def test_a_caller_that_links_no_blas_reaches_one_with_its_integers(cpu_daemon, widths):
    with Python(PLUGINS, preloaded(cpu_daemon, 1e4)) as python:
        for width in widths:
            python(f"load('stand_in{width}')")
            assert python(f"squares_by_pointer({width}, 4, [])")
        for case in ("32, {}, []", "32, {}, [-1]", "32, {}, [1]", "64, {}, []"):
            assert all(python(f"squares_by_pointer({case.format(n)})") for n in (4, 40)), case
        assert python("own_calls('stand_in32'), own_calls('stand_in64')") == (4, 2)
        assert python("cholesky_by_pointer(1, 5), cholesky_by_pointer(1, 0)") == ([32, 7], [-1, 7])
    assert "two with different integers are loaded" in python.stderr


def test_a_tail_call_that_returns_into_a_plugin_of_the_other_width_is_never_misread(cpu_daemon):
    with Python(PLUGINS, preloaded(cpu_daemon, 1e4)) as python:
        python("load('plugin64')")
        assert python("factors('plugin64', 'plugin64', 1, 0)") == (64, 0)
        python("load('plugin32')")
        assert python("factors('plugin64', 'plugin32', 1, 5)") == (32, -1)
        assert python("factors('plugin32', 'plugin64', 1, 0)") == (-1, -1)  # it could be of either width
        assert python("factors('plugin32', None, 1, 0), factors('plugin64', None, 1, 0)") == (
            (32, -1),
            (64, 0),
        )
    assert python.stderr.count("two with different integers are loaded") == 1


def test_a_plugin_loaded_in_place_of_another_reaches_its_own_blas(cpu_daemon):
    with Python(PLUGINS, preloaded(cpu_daemon, 1e4, None)) as python:
        python("load('stand_in32'), load('stand_in64')")
        for name in ("plugin64", "plugin32", "plugin64"):
            python(f"load({name!r})")
            assert python(f"squares({name!r}, 4)") and python(f"unload({name!r})")
        assert python("own_calls('stand_in32'), own_calls('stand_in64')") == (1, 2)


@pytest.mark.parametrize(
    ("loads", "reached"),
    [
        ("load('stand_in64', os.RTLD_GLOBAL), load('plugin32')", "stand_in64"),
        ("load('plugin32'), load('stand_in64', os.RTLD_GLOBAL)", "plugin32"),
    ],
)
def test_a_global_blas_is_reached_only_by_plugins_loaded_after_it(cpu_daemon, loads, reached):
    for env in ({}, preloaded(cpu_daemon, 1e4)):
        with Python(PLUGINS, env) as python:
            python(loads)
            python("libraries['plugin32'].square(0, None, ctypes.c_int64(0), None)")
            assert python(f"own_calls({reached!r})") == 1


def test_64_bit_integers_under_the_plain_names_are_read_whole(cpu_daemon):
    with Python(PLUGINS, preloaded(cpu_daemon)) as python:
        python("load('plugin64')")
        assert python("squares('plugin64', 2, 2**32 + 2)")


def test_another_function_that_is_called_sgemm_is_left_alone(cpu_daemon):
    with Python(PLUGINS, preloaded(cpu_daemon)) as python:
        python("load('plugin32')")
        assert python("namesake()") == 8.5


def test_a_local_routines_inner_calls_of_others_are_offloaded(cpu_daemon):
    with Python(PLUGINS, preloaded(cpu_daemon, 150, log=2)) as python:
        python("load('stand_in32')")
        assert python("syrk_of_one_row()") == 400
    assert table(python.stderr) == {
        ("dsyrk", "1x1x100", "local: too small"): 1,
        ("dgemm", "1x1x100", "offloaded"): 1,
    }
