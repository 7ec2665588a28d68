"""gemmd.h, for ctypes. Calls release the interpreter lock."""

import ctypes
import functools
import itertools
import struct
import threading
from collections.abc import Callable
from ctypes import c_char, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from queue import SimpleQueue
from typing import Any, TypeVar

from ._errors import BadValueError, Error
from ._programs import locate

T = TypeVar("T")

ERROR_TIMEOUT = 14
AUTOSTART = 1
ALLOW_STAND_IN, B_IS_A = 8, 32
SHARED, SORTED = 1, 2
ORDER_SUFFIX = "#order"
OWNER_DEFAULT = 2**64 - 1
CONJUGATE, TRANSPOSE, VECTOR, CONSTANT, IN_ORDER = 1, 2, 4, 8, 16
PACKED_FIRST, ARRAY_RANK_MAX = 0x400, 4
ROW_MAJOR, COLUMN_MAJOR = 0, 1
NAME_BYTES, TENSOR_NAME_BYTES = 128, 256
CACHE_STATES = ("none", "hit", "miss")


def fields(**types: Any) -> list[tuple[str, Any]]:
    return list(types.items())


class _Sized(ctypes.Structure):
    _fields_ = fields(size=c_size_t)

    def __init__(self, **values: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **values)


OnCompile = ctypes.CFUNCTYPE(None, c_char_p, c_void_p)


class Options(_Sized):
    _fields_ = fields(
        socket=c_char_p,
        device=c_char_p,
        tensor=c_char_p,
        daemon=c_char_p,
        daemon_arguments=c_void_p,
        flags=c_uint32,
        timeout_ms=c_int32,
        on_compile=OnCompile,
        context=c_void_p,
    )


class ConnectionInfo(_Sized):
    _fields_ = fields(
        socket=c_char * NAME_BYTES,
        device=c_char * NAME_BYTES,
        name=c_char * NAME_BYTES,
        uuid=c_char * NAME_BYTES,
        is_gpu=c_int32,
        started_daemon=c_int32,
    )


class GemmOperand(ctypes.Structure):
    _fields_ = fields(
        data=c_void_p,
        tensor=c_void_p,
        type=c_int,
        layout=c_int,
        ld=c_int64,
        batch_stride=c_int64,
        flags=c_uint32,
        alignment=c_uint32,
        reserved=c_uint64 * 2,
    )


class Gemm(_Sized):
    _fields_ = fields(
        m=c_int64,
        n=c_int64,
        k=c_int64,
        batch=c_int64,
        operands=GemmOperand * 7,
        alpha=c_double,
        beta=c_double,
        alpha_imag=c_double,
        beta_imag=c_double,
        activation=c_int,
        precision=c_int,
        kernel=c_char_p,
        slices=c_int32,
        raster=c_int,
        swizzle=c_int32,
        max_sms=c_int32,
        flags=c_uint64,
        kernel_wait_ms=c_int64,
        timeout_ms=c_int64,
    )

    def entries(self) -> list[GemmOperand]:
        return self.operands[:]  # type: ignore[no-any-return]


class LayerGemm(Gemm):
    """All of gemmd_gemm. An ordinary product sends only its beginning."""

    _fields_ = fields(
        gate=c_int,
        grouping=c_int,
        top_k=c_int32,
        index_type=c_int,
        layer_operands=GemmOperand * 5,
        row_pass=c_int,
        reserved=c_uint32,
    )

    def entries(self) -> list[GemmOperand]:
        return [*self.operands, *self.layer_operands]


class Result(_Sized):
    _fields_ = fields(
        device=c_char * NAME_BYTES,
        kernel=c_char * NAME_BYTES,
        cache=c_int,
        merged=c_int32,
        stages_us=c_double * 6,
        total_us=c_double,
    )


class TensorInfo(_Sized):
    _fields_ = fields(
        rows=c_int64,
        columns=c_int64,
        batch=c_int64,
        type=c_int,
        layout=c_int,
        rank=c_int32,
        flags=c_uint32,
        name=c_char * TENSOR_NAME_BYTES,
        bytes=c_uint64,
        owner=c_uint64,
        identity=c_uint64,
    )


class Weight(_Sized):
    _fields_ = fields(
        type=c_int,
        rank=c_int32,
        batch=c_int64,
        n=c_int64,
        k=c_int64,
        data=c_void_p,
        bytes=c_size_t,
        order=c_void_p,
    )


class Array(ctypes.Structure):
    _fields_ = fields(
        name=c_char_p, type=c_char_p, data=c_void_p, rank=c_int64, shape=c_int64 * ARRAY_RANK_MAX
    )


# gemmd_arguments is filled in for every launch, and struct does that ten times sooner than ctypes:
# size, seven addresses, alpha, beta, their imaginary parts, the workspace, its size, the stream.
ARGUMENTS = struct.Struct("N7P4dPNP")
LAYER_ADDRESSES = struct.Struct("5P")  # which follow

_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "status_name": (c_char_p, c_int),
    "type_name": (c_char_p, c_int),
    "activation_name": (c_char_p, c_int),
    "gate_name": (c_char_p, c_int),
    "precision_name": (c_char_p, c_int),
    "type_bytes": (c_size_t, c_int),
    "close": (None, c_void_p),
    "version": (c_char_p,),
    "cancel": (None, c_void_p),
    "alloc": (c_int, c_void_p, c_size_t, c_void_p),
    "tensor_create_unless": (c_int, c_void_p, c_void_p, c_void_p, c_int64, c_int64, c_void_p, c_void_p),
    "tensor_open_from": (c_int, c_void_p, c_char_p, c_uint64, c_uint64, c_void_p),
    "tensor_view": (c_int, c_void_p, c_int64, c_int64, c_void_p),
    "tensor_read": (c_int, c_void_p, c_void_p, c_int64, c_int64),
    "tensor_release": (None, c_void_p),
    "quantize": (c_int, c_void_p, c_char_p, c_int64, c_void_p),
    "weight_from_checkpoint": (c_int, c_void_p, c_size_t, c_char_p, c_int64, c_void_p),
    "dequantize": (c_int, c_void_p, c_void_p, c_int),
    "weight_free": (None, c_void_p),
    "plan_workspace_size": (c_size_t, c_void_p),
    "plan_destroy": (None, c_void_p),
}


@functools.cache
def library() -> ctypes.CDLL:
    """Functions that return a status and take only pointers and ints are quicker without a prototype."""
    try:
        loaded = ctypes.CDLL(locate("lib", "libgemmd.so.1"))
    except OSError as error:
        raise Error(f"{error}; run `make`, or install the package with pip", "system") from None
    for name, (result, *arguments) in _PROTOTYPES.items():
        function = getattr(loaded, f"gemmd_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


@functools.cache
def enumerators(kind: str) -> dict[str, int]:
    """The numbers from 1 up, by name, of each "type", "activation" or "precision" that libgemmd has."""
    names = (getattr(library(), f"gemmd_{kind}_name")(number).decode() for number in itertools.count(1))
    return {name: number for number, name in enumerate(iter(names.__next__, "unknown"), 1)}


def check(status: int) -> None:
    """Call it on the thread that made the call, which is where the message is."""
    if status:
        message = library().gemmd_last_error().decode(errors="replace")
        name = library().gemmd_status_name(status).decode()
        raise (BadValueError if name == "invalid" else Error)(message, name)


def _work_into(outcomes: SimpleQueue[Any], work: Callable[[], Any]) -> None:
    try:
        outcomes.put((work(), None))
    except Exception as error:
        outcomes.put((None, error))


def interruptible(work: Callable[[], T]) -> T:
    """Runs a call that may block on a thread of its own, so that signal handlers run on the main one.

    After an interruption the work goes on, so it must hold on to all the memory that it uses, and write none
    of the caller's.
    """
    if threading.current_thread() is not threading.main_thread():
        return work()
    outcomes: SimpleQueue[tuple[T, Exception | None]] = SimpleQueue()
    try:
        threading.Thread(target=_work_into, args=(outcomes, work), name="gemmd", daemon=True).start()
    except RuntimeError:  # in an exit handler of Python 3.12, or at the limit of threads
        return work()
    try:
        value, error = outcomes.get()
        if error:
            raise error
        return value
    finally:
        # A traceback keeps this frame, which must not keep a tensor alive.
        error = None
        del outcomes, work
