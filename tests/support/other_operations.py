"""For the fault test: checks the operations that tests/programs/checking_client.c leaves out."""

import collections
import contextlib
import itertools
import random
import re
import sqlite3
import threading

import numpy as np

from support import ROOT
from support.dtypes import NAMES
from support.products import Product, Request
from support.raw import frame, product
from support.service import Client, RefusedError

PROBLEM = {"m": 8, "n": 8, "k": 8, "a": {"type": "f16"}, "b": {"type": "f16"}}
ONES = np.ones((4, 4), np.float32)


# What checking_client.c and `kctl tensor load` send, and the fault test itself.
MADE_ELSEWHERE = {"tensor_view", "tensor_release", "tensor_publish", "tensor_open", "status", "stop"}
MADE_ELSEWHERE |= {"compile", "cache_clear"}


def requests_of_the_daemon():
    """The names in the worker's and the supervisor's tables of operations."""
    sources = "".join(path.read_text() for path in (ROOT / "daemon").rglob("*.c"))
    tables = re.findall(r"operations\[\] = (.*?);", sources, re.DOTALL)
    return set(re.findall(r'{"(\w+)",', "".join(tables)))


def inline(array, **fields):
    return {"type": NAMES[array.dtype], "data": array.tobytes(), **fields}


def result(reply, *shape):
    return np.frombuffer(reply["data"], np.float16).reshape(shape)


class LossyClient(Client):
    sent = set()  # noqa: RUF012 (by all of them)

    def send(self, op, *arguments, **fields):
        self.sent.add(op)
        return super().send(op, *arguments, **fields)

    def next_message(self):
        if (message := super().next_message()) is None:
            raise ConnectionResetError
        return message


def expect(status, client, op, **fields):
    """Any other refusal is raised, and counted."""
    try:
        client.call(op, **fields)
    except RefusedError as error:
        if not str(error).startswith(status):
            raise
    else:
        raise AssertionError(f"{op} succeeded, and should have been {status}")


class OtherOperations(threading.Thread):
    """Makes its rounds until `stopping` is set. A round may fail, but no reply may be wrong.

    Products that need kernels of their own go to one of `devices`.
    """

    def __init__(self, daemon, seed, devices):
        super().__init__(daemon=True)
        self.devices = devices
        self.gemmd, self.random, self.serials = daemon, random.Random(seed), itertools.count()
        self.stopping, self.error = threading.Event(), None
        self.rounds = [self.names, self.failed_writes, self.plans, self.reports, self.upkeep, self.factorise]
        self.rounds += [self.streams, self.layers, self.triangle, self.quantised]
        self.rounds += [self.merged] if "gpu" in devices else []
        self.finished, self.failures = collections.Counter(), collections.Counter()
        with contextlib.closing(sqlite3.connect(daemon.folder / "imported.db")) as db:
            db.executescript((ROOT / "tests/data/cache-schema-1.sql").read_text())

    def run(self):
        for round in itertools.cycle(self.rounds):
            if self.stopping.wait(self.random.uniform(0, 0.1)):
                return
            try:
                with LossyClient(self.gemmd) as client, LossyClient(self.gemmd, admin=True) as operator:
                    round(client, operator)
                self.finished[round.__name__] += 1
            except (ConnectionError, FileNotFoundError):
                self.failures["disconnected"] += 1
            except RefusedError as error:
                self.failures[str(error).split(":")[0]] += 1
            except Exception as error:
                self.error = error
                return

    def left_out(self):
        names = requests_of_the_daemon()
        assert names >= MADE_ELSEWHERE
        return names - LossyClient.sent - MADE_ELSEWHERE

    def any_device(self):
        return LossyClient(self.gemmd, device=self.random.choice(self.devices))

    def whole_numbers(self, *shape):
        return np.random.default_rng(next(self.serials)).integers(-2, 3, shape).astype(np.float16)

    def names(self, client, _):
        name = f"other/{(serial := next(self.serials))}"
        client.put(serial * ONES, name=name)
        listed, listed_all = (client.call(op)["tensors"] for op in ("tensor_list", "tensor_list_all"))
        [info] = (own for own in listed if own["name"] == name)
        assert info in listed_all
        whose, handle = {"name": name, "owner": info["owner"]}, next(client.numbers)
        client.call("tensor_open_from", tensor=handle, identity=info["identity"], **whose)
        client.call("tensor_remove_from", **whose)
        client.put(-ONES, name=name)
        expect("not_found", client, "tensor_open_from", tensor=999, identity=info["identity"], **whose)
        client.call("tensor_remove", name=name)
        assert np.array_equal(client.read(handle, ONES), serial * ONES)

    def failed_writes(self, client, _):
        tensor = {"tensor": client.put(ONES)}
        expect("cancelled", client, "gemm_skip", c=tensor, d=tensor)
        skipped = client.last_id
        expect("input_failed", client, "tensor_read", **tensor)
        client.call("acknowledge", request=skipped)
        client.call("tensor_write", **tensor, host={"data": (2 * ONES).tobytes()})
        assert np.array_equal(client.read(tensor["tensor"], ONES), 2 * ONES)
        region, _ = client.region(16 << 10)
        client.call("mailbox", region=region)
        client.call("region_remove", region=region)

    def plans(self, client, operator):
        plan = client.call("plan", **PROBLEM)["plan"]
        for launch in plan["launches"]:
            assert client.call("kernel", name=launch["kernel"])["cubin"].startswith(b"\x7fELF")
        assert plan["kernel"] in (own["kernel"] for own in client.call("candidates", **PROBLEM)["candidates"])
        choice = {"kernel": plan["kernel"]}
        operator.call("tuning_put", device="gpu0", problem=PROBLEM, choice=choice, microseconds=3)
        fields, expected = product()
        assert client.call("gemm", **fields)["data"] == expected.tobytes()

    def streams(self, *_):
        """The first of two streamed products is cancelled after one move."""
        a, b = self.whole_numbers(256, 64), self.whole_numbers(64, 64)
        d = np.zeros_like(a)
        fields = {"m": 256, "n": 64, "k": 64, "a": {"type": "f16", "stream": True}, "b": inline(b)}
        fields |= {"d": {"stream": True}, "streams": {"a": a.view(np.uint8), "d": d.view(np.uint8)}}
        with self.any_device() as client:
            first = client.send("gemm", **fields)
            if (message := client.next_message()).get("op") == "move":
                client.socket.sendall(frame(id=first, op="cancel"))
            while "status" not in message:
                message = client.next_message()
            assert message["status"] != "ok"
            client.call("gemm", **fields)
        assert np.array_equal(d, a @ b)

    def merged(self, client, _):
        """Products on one weight matrix, whose rows `shuttle` moves from and to a pinned region."""
        b = self.whole_numbers(64, 64)
        resident = {"b": client.put(b, "column")}
        client.call("kernel", name="shuttle")
        client.pin_from_now()
        products = [Product(a=self.whole_numbers(1, 64), b=b) for _ in range(6)]
        requests = [Request(client, each, "region", resident=resident) for each in products]
        for _ in range(20):
            for request in [request.send() for request in requests]:
                request.product.check(request.receive())

    def layers(self, client, _):
        """With gate and up of 32, SwiGLU is 32 * 32 to the precision of f16."""
        a, b = self.whole_numbers(8, 16), self.whole_numbers(2, 16, 32)
        x, gate_up = np.ones((8, 16), np.float16), np.full((2, 16, 32), 2, np.float16)
        down, sizes = self.whole_numbers(2, 16, 16) / 64, {"m": 8, "n": 32, "k": 16}
        index = np.arange(8, dtype=np.int32) % 2
        gated = {**sizes, "gate": "swiglu", "a": inline(x), "b": inline(gate_up[0])}
        grouped = {**sizes, "batch": 2, "grouping": "rows", "a": inline(a), "b": inline(b, batch_stride=512)}
        grouped["offsets"] = inline(np.array([3, 8], np.int32))
        experts = {**gated, "batch": 2, "b": inline(gate_up, batch_stride=512), "top_k": 1}
        experts |= {"down": inline(down, batch_stride=256), "index": inline(index)}
        experts["weight"] = inline(np.ones(8, np.float32))
        for op, fields, expected in (
            ("gated_gemm", gated, np.full((8, 16), 1024)),
            ("grouped_gemm", grouped, np.vstack([a[:3] @ b[0], a[3:] @ b[1]])),
            ("experts", experts, 1024 * down.sum(axis=1)[index]),
        ):
            with self.any_device() as computer:
                assert np.array_equal(result(computer.call(op, **fields), 8, -1), expected)
            placeless = {
                key: {name: part for name, part in value.items() if name != "data"}
                if type(value) is dict
                else value
                for key, value in fields.items()
            }
            assert client.call(f"{op}_plan", **placeless)["plan"]["launches"]
        for op, fields in (
            ("gate", {"gate": "swiglu"}),
            ("gate_gradient", {"gate": "swiglu"}),
            ("combine", {"top_k": 1, "index": {}}),
        ):
            assert client.call(f"{op}_plan", m=8, n=16, k=16, a={"type": "f16"}, **fields)["plan"]["launches"]

    def triangle(self, client, *_):
        a = self.whole_numbers(24, 16)
        factors = {"a": {"type": "f32"}, "b": {"type": "f32", "layout": "column"}}
        assert client.call("gemm_triangle_plan", m=24, n=24, k=16, symmetry="lower", **factors)["plan"][
            "launches"
        ]
        with self.any_device() as client:
            reply = client.call(
                "gemm_triangle", m=24, n=24, k=16, symmetry="lower", a=inline(a), b=inline(a, layout="column")
            )
        assert np.array_equal(np.tril(result(reply, 24, 24)), np.tril(a @ a.T))

    def quantised(self, *_):
        """One block, in which every code means 1 and every scale is 2."""
        a, block = self.whole_numbers(4, 128), bytes([129]) * 64 * 128 + np.full(64, 2, np.float32).tobytes()
        with self.any_device() as client:
            weight = {"type": "int8g128f32", "layout": "column", "data": block}
            reply = client.call("gemm", m=4, n=64, k=128, a=inline(a), b=weight)
        assert (result(reply, 4, 64) == 2 * a.sum(axis=1, keepdims=True)).all()

    def factorise(self, *_):
        """On the CPU device, since the fake driver cannot run cuSOLVER."""
        n = 200
        lower = np.tril(np.ones((n, n)))
        with LossyClient(self.gemmd, device="cpu") as client:
            call = {"routine": "potrf", "type": "f64", "uplo": "L", "n": n}
            call["inputs"] = [{"tensor": client.put(lower @ lower.T, "column")}, {}, {}, {}]
            call["outputs"] = [{"tensor": (factor := next(client.numbers))}, {}, {}, {}]
            client.call("lapack_prepare", **call)
            assert client.call("lapack", **call)["info"] == 0
            assert np.array_equal(np.tril(client.read(factor, lower).T), lower)

    def reports(self, _, operator):
        assert "gemmd_ready" in operator.call("metrics")["text"]
        assert operator.call("kernels", arch="8.0", kernels="portable*")["kernels"]
        operator.call("hold_warming")
        assert not operator.call("cache_list").get("problem")
        assert "Makefile" in operator.call("emit", format="cuda", arch="8.0", problem=PROBLEM)["files"]

    def upkeep(self, _, operator):
        verdict = operator.call("cache_verify")
        assert not verdict["damaged"] and not verdict["file_damaged"]
        operator.call("cache_prune", unused_seconds=3600)
        with open(self.gemmd.folder / "imported.db", "rb") as file:
            assert operator.call("cache_import", descriptors=[file.fileno()])["skipped"] == 0
