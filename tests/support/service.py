"""A client that speaks the protocol itself, so that a test decides where each operand lies and when a
message is sent or answered."""

import contextlib
import fcntl
import itertools
import mmap
import os
import socket
import struct

import ml_dtypes
import msgpack
import numpy as np
import pytest

from support import DEADLINE_SECONDS

TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "cf32": np.complex64,
    "cf64": np.complex128,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
    "s32": np.int32,
}
NAMES = {np.dtype(kind): name for name, kind in TYPES.items()}
KIB, MIB = 1 << 10, 1 << 20


class RefusedError(Exception):
    """Its text is "status: message"."""


def refused(pattern):
    return pytest.raises(RefusedError, match=pattern)


@contextlib.contextmanager
def memfd(size, seals=fcntl.F_SEAL_SHRINK):
    descriptor = os.memfd_create("test", os.MFD_ALLOW_SEALING)
    try:
        os.ftruncate(descriptor, size)
        fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, seals)
        yield descriptor
    finally:
        os.close(descriptor)


def frame(message):
    body = msgpack.packb(message)
    return struct.pack("<I", len(body)) + body


class Client:
    def __init__(self, daemon, window_bytes=64 * KIB, **hello):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(DEADLINE_SECONDS)
        self.socket.connect(str(daemon.socket))
        self.input = self.socket.makefile("rb")
        self.numbers = itertools.count(1)
        self.window_bytes, self.window, self.streams = window_bytes, None, {}
        self.welcome = self.call("hello", version=1, **hello)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.input.close()
        self.socket.close()

    def send(self, op, descriptor=None, streams=None, **fields):
        """`streams` has the bytes of each streamed operand, by its key."""
        if streams:
            self.window = self.window or self.region(self.window_bytes)
            fields["window"] = {"region": self.window[0], "bytes": self.window_bytes}
        number = next(self.numbers)
        data = frame({"id": number, "op": op, **fields})
        if streams:
            self.streams[number] = streams
        if descriptor is None:
            self.socket.sendall(data)
        else:
            socket.send_fds(self.socket, [data], [descriptor])
        return number

    def next_message(self):
        header = self.input.read(4)
        if not header:
            raise ConnectionResetError("the daemon closed the connection")
        return msgpack.unpackb(self.input.read(struct.unpack("<I", header)[0]))

    def answer(self, move):
        shape = (move["lines"], move["width"])
        heap = np.ndarray(
            shape, np.uint8, self.streams[move["id"]][move["operand"]], move["offset"], (move["pitch"], 1)
        )
        slot = np.ndarray(shape, np.uint8, self.window[1], move["window_offset"])
        np.copyto(*((heap, slot) if move["operand"] == "d" else (slot, heap)))
        self.socket.sendall(frame({"id": move["id"], "op": "moved"}))

    def receive(self):
        """The next reply, having answered the moves before it."""
        while (message := self.next_message()).get("op") == "move":
            self.answer(message)
        self.streams.pop(message["id"], None)
        if message["status"] != "ok":
            raise RefusedError(f"{message['status']}: {message['message']}")
        return message

    def call(self, op, **fields):
        number = self.send(op, **fields)
        reply = self.receive()
        assert reply["id"] == number
        return reply

    def region(self, size):
        """Its handle, and its bytes."""
        handle = next(self.numbers)
        with memfd(size) as descriptor:
            self.call("region_add", region=handle, bytes=size, descriptor=descriptor)
            return handle, np.frombuffer(mmap.mmap(descriptor, size), np.uint8)

    def put(self, array, layout="row", zeros=False, **fields):
        """Makes a tensor of a matrix or a stack of them, and returns its handle."""
        stack = array.reshape((1,) * (3 - array.ndim) + array.shape)
        if not zeros:
            data = np.ascontiguousarray(stack if layout == "row" else stack.swapaxes(1, 2))
            if data.nbytes <= MIB:
                fields["host"] = {"data": data.tobytes()}
            else:
                fields.update(host={"stream": True}, streams={"a": data.reshape(-1).view(np.uint8)})
        handle = next(self.numbers)
        batch, rows, columns = stack.shape
        shape = {"batch": batch, "rows": rows, "columns": columns}
        self.call("tensor_put", tensor=handle, type=NAMES[array.dtype], layout=layout, **shape, **fields)
        return handle

    def open(self, name):
        handle = next(self.numbers)
        self.call("tensor_open", tensor=handle, name=name)
        return handle

    def read(self, handle, like):
        """A row-major tensor, with the shape and type of `like`."""
        data = self.call("tensor_read", tensor=handle)["data"]
        return np.frombuffer(data, like.dtype).reshape(like.shape)


def statistics(daemon):
    return daemon.json("status")["devices"][0]
