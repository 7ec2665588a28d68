"""The protocol spoken directly, for tests that need to say exactly what is sent, and as whom."""

import contextlib
import os
import socket
import struct

import msgpack
import numpy as np

from support import DEADLINE_SECONDS
from support.dtypes import NAMES


def frame(**fields):
    body = msgpack.packb(fields)
    return struct.pack("<I", len(body)) + body


def product(m=8, n=8, k=8, dtype=np.float16):
    """The fields of a gemm request with small whole numbers inline, and the bytes of its result."""
    random = np.random.default_rng([m, n, k])
    a, b = (random.integers(-2, 3, shape).astype(dtype) for shape in ((m, k), (k, n)))
    fields = {
        "m": m,
        "n": n,
        "k": k,
        "a": {"type": NAMES[a.dtype], "data": a.tobytes()},
        "b": {"data": b.tobytes()},
    }
    return fields, (a.astype(float) @ b.astype(float)).astype(dtype)


def is_result(reply, expected):
    return np.array_equal(np.frombuffer(reply["data"], expected.dtype), expected.ravel())


class Raw:
    """`hello` is more fields of the greeting, and `welcome` its answer. Connecting as `uid` needs root."""

    def __init__(self, path, *, uid=None, greet=True, **hello):
        self.socket = socket.socket(socket.AF_UNIX)
        self.last_id = 0
        own = os.geteuid()
        os.seteuid(own if uid is None else uid)
        try:
            self.socket.connect(str(path))
        finally:
            os.seteuid(own)
        self.socket.settimeout(DEADLINE_SECONDS)
        self.welcome = self.call("hello", version=1, **hello) if greet else None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.socket.close()

    def send(self, op, descriptors=(), **fields):
        self.last_id += 1
        data = frame(id=self.last_id, op=op, **fields)
        sent = socket.send_fds(self.socket, [data], descriptors) if descriptors else 0
        self.socket.sendall(data[sent:])

    def _read(self, count):
        data = bytearray()
        while len(data) < count and (more := self.socket.recv(count - len(data))):
            data += more
        if len(data) < count:
            raise ConnectionResetError
        return data

    def receive(self):
        """The next message, or None once the daemon has closed the connection."""
        try:
            return msgpack.unpackb(self._read(struct.unpack("<I", self._read(4))[0]))
        except ConnectionResetError:
            return None

    def call(self, op, descriptors=(), **fields):
        with contextlib.suppress(ConnectionError):  # it may have said why before it closed
            self.send(op, descriptors, **fields)
        return self.receive()

    def ok(self, op, descriptors=(), **fields):
        reply = self.call(op, descriptors, **fields)
        assert reply and reply["status"] == "ok", (self.welcome, reply)
        return reply

    def multiply(self, *shape, dtype=np.float16, **more):
        """Checks the result, and returns the reply."""
        fields, expected = product(*shape, dtype=dtype)
        reply = self.ok("gemm", **fields, **more)
        assert is_result(reply, expected)
        return reply


def admin(daemon, op, **fields):
    with Raw(daemon.socket, admin=True) as client:
        return client.ok(op, **fields)


def multiply(daemon, *shape, **more):
    """One checked product on a new connection."""
    with Raw(daemon.socket) as client:
        return client.multiply(*shape, **more)


def device_status(daemon, index=0):
    devices = admin(daemon, "status")["devices"]
    return devices[index] if index < len(devices) else {"state": None, "pid": None}


def limits_of(daemon):
    with Raw(daemon.socket) as client:
        return client.welcome.get("limits", client.welcome)
