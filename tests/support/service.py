"""Regions, tensors and streamed operands over the raw protocol, so that a test decides where operands lie
and when a move is answered."""

import contextlib
import fcntl
import itertools
import mmap
import os

import numpy as np
import pytest

from support.dtypes import NAMES, TYPES
from support.raw import Raw, frame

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


def streamed_zeros(kind, m, n, k):
    """The fields of a product whose A, B and D are all streamed."""
    width = np.dtype(TYPES[kind]).itemsize
    sizes = {"a": m * k, "b": k * n, "d": m * n}
    streams = {key: np.zeros(width * size, np.uint8) for key, size in sizes.items()}
    places = {key: {"type": kind, "stream": True} for key in sizes}
    return {"m": m, "n": n, "k": k, "streams": streams, **places}


class Client(Raw):
    """Raises RefusedError for a reply that is not ok."""

    def __init__(self, daemon, window_bytes=64 * KIB, **options):
        self.numbers = itertools.count(1)
        self.window_bytes, self.window, self.streams = window_bytes, None, {}
        self.pinned = None
        super().__init__(daemon.socket, **options)

    def send(self, op, descriptors=(), streams=None, **fields):
        """`streams` has the bytes of each streamed operand, by its key."""
        if streams:
            self.window = self.window or self.region(self.window_bytes)
            fields["window"] = {"region": self.window[0], "bytes": self.window_bytes}
            self.streams[self.last_id + 1] = streams
        super().send(op, descriptors, **fields)
        return self.last_id

    def next_message(self):
        return super().receive()

    def answer(self, move):
        shape = (move["lines"], move["width"])
        heap = np.ndarray(
            shape, np.uint8, self.streams[move["id"]][move["operand"]], move["offset"], (move["pitch"], 1)
        )
        slot = np.ndarray(shape, np.uint8, self.window[1], move["window_offset"])
        np.copyto(*((heap, slot) if move["operand"] == "d" else (slot, heap)))
        self.socket.sendall(frame(id=move["id"], op="moved"))

    def receive(self):
        """The next reply, having answered the moves before it."""
        while (message := self.next_message()).get("op") == "move":
            self.answer(message)
        self.streams.pop(message["id"], None)
        if message["status"] != "ok":
            raise RefusedError(f"{message['status']}: {message['message']}")
        return message

    def region(self, size):
        """Its handle, and its bytes."""
        handle = next(self.numbers)
        with memfd(size) as descriptor:
            self.call("region_add", region=handle, bytes=size, descriptors=[descriptor])
            return handle, np.frombuffer(mmap.mmap(descriptor, size), np.uint8)

    def pin_from_now(self):
        """Later room is part of one region, which the worker has pinned."""
        handle, memory = self.region(9 * MIB)
        self.call("tensor_put", tensor=handle, type="s8", rows=1, columns=9 * MIB, host={"region": handle})
        self.pinned = [handle, memory, 0]

    def room(self, size):
        """A region's handle, an offset in it, and that many bytes from there."""
        if not self.pinned:
            handle, memory = self.region(size)
            return handle, 0, memory
        handle, memory, offset = self.pinned
        self.pinned[2] += size + -size % 256
        return handle, offset, memory[offset : offset + size]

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
