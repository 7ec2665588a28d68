"""Ways to upset a client of a test's own daemon at a chosen moment."""

import contextlib
import os
import socket
import subprocess
import tempfile
import threading

import msgpack

from support import DEADLINE_SECONDS, environment


def run_around(event, *command, env):
    """Calls `event` during the pause of a program of tests/programs. Returns what it printed afterwards."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "pause"], env=environment(env), **pipes) as program:
        assert "ready\n" in program.stdout
        event()
        printed = program.communicate("\n", DEADLINE_SECONDS)[0]
    assert program.returncode == 0
    return printed


class Relay:
    """Stands between clients and the daemon. The first `times` of the daemon's messages that `matches` go
    through `spoil`; without it, they are lost with their connection."""

    def __init__(self, daemon, matches, spoil=None, times=1):
        self.daemon, self.matches, self.spoil, self.times, self.hits = daemon, matches, spoil, times, 0
        self.folder = tempfile.TemporaryDirectory(prefix="gemmd-")
        self.env = {"GEMMD_SOCKET": f"{self.folder.name}/relay.sock"}
        self.listener = socket.create_server(self.env["GEMMD_SOCKET"], family=socket.AF_UNIX)

    def __enter__(self):
        self.thread = threading.Thread(target=self._accept)
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.thread.join()
        self.listener.close()
        self.folder.cleanup()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self.listener.accept()[:1]).start()

    def _serve(self, client):
        with client, socket.socket(socket.AF_UNIX) as server:
            server.connect(str(self.daemon.socket))
            requests = threading.Thread(target=self._pass_requests, args=(client, server))
            requests.start()
            with contextlib.suppress(OSError), server.makefile("rb") as replies:
                self._pass_replies(replies, client)
            client.shutdown(socket.SHUT_RDWR)
            requests.join()

    @staticmethod
    def _pass_requests(client, server):
        with contextlib.suppress(OSError):
            while (received := socket.recv_fds(client, 1 << 16, 16))[0]:
                socket.send_fds(server, [received[0]], received[1])
                for descriptor in received[1]:
                    os.close(descriptor)
        server.shutdown(socket.SHUT_RDWR)

    def _pass_replies(self, replies, client):
        while header := replies.read(4):
            message = msgpack.unpackb(replies.read(int.from_bytes(header, "little")))
            if self.hits < self.times and self.matches(message):
                self.hits += 1
                if not self.spoil:
                    return
                self.spoil(message)
            body = msgpack.packb(message)
            client.sendall(len(body).to_bytes(4, "little") + body)
