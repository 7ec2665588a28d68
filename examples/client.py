"""A whole client, written from docs/protocol.md: python3 client.py SOCKET"""

import socket
import sys

import msgpack

connection = socket.socket(socket.AF_UNIX)
connection.connect(sys.argv[1])
replies = connection.makefile("rb")


def call(**request: object) -> dict:
    body = msgpack.packb(request)
    connection.sendall(len(body).to_bytes(4, "little") + body)
    reply = msgpack.unpackb(replies.read(int.from_bytes(replies.read(4), "little")))
    if reply["status"] != "ok":
        sys.exit(reply["message"])
    return reply


call(id=1, op="hello", version=1)
a = {"type": "s8", "data": bytes([1, 2, 3, 4, 5, 6])}
b = {"type": "s8", "data": bytes([7, 8, 9, 10, 11, 12])}
reply = call(id=2, op="gemm", m=2, n=2, k=3, a=a, b=b)
print(memoryview(reply["data"]).cast("i", (2, 2)).tolist(), "on", reply["device"])
