"""A product that has started ends as it began, whatever an administrator changes meanwhile."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import wait_until
from support.raw import limits_of
from support.service import MIB, Client, refused, streamed_zeros

PROBLEM = {"m": 2048, "n": 256, "k": 256, "a": {"type": "f32"}}


def start(client, kind="f32", shape=(PROBLEM["m"], PROBLEM["n"], PROBLEM["k"])):
    """Returns the product's first move: it has started, and waits for the answer."""
    client.send("gemm", **streamed_zeros(kind, *shape))
    return client.next_message()


def launches_until_reply(daemon, client, move):
    daemon.gpus.forget_events()
    client.answer(move)
    client.receive()
    return [launch["kernel"] for launch in daemon.gpus.events("launch")]


def planned(client, problem=PROBLEM):
    return client.call("plan", **problem)["plan"]["kernel"]


def tune(admin, client, problem, passing_over):
    candidates = client.call("candidates", **problem)["candidates"]
    kernel = next(each["kernel"] for each in candidates if each["kernel"] not in passing_over)
    admin.call("tuning_put", device="gpu0", problem=problem, choice={"kernel": kernel}, microseconds=1)
    wait_until(lambda: planned(client, problem) == kernel, "the tuning to apply")
    return kernel


@pytest.mark.parametrize("change", ["first", "replace", "clear", "another"])
def test_a_change_of_tuning_reaches_only_later_products(start_daemon, fake_gpus, change):
    gpus = fake_gpus("7.5:sms=2", arithmetic=False)
    daemon = start_daemon("--set", "device_bytes=4M", gpus=gpus)
    with Client(daemon) as client, Client(daemon) as other, Client(daemon, admin=True) as admin:
        modelled = launches_until_reply(daemon, client, start(client))
        seen = {*modelled, planned(other)}
        if change != "first":
            seen.add(tune(admin, other, PROBLEM, seen))
        before = launches_until_reply(daemon, client, start(client))
        assert len(before) > 1 and (before == modelled) == (change == "first")

        move = start(client)
        if change == "clear":
            admin.call("cache_clear", tuning=True)
            wait_until(lambda: planned(other) not in before, "the tuning to go")
            later = set(modelled)
        elif change == "another":
            unrelated = {**PROBLEM, "n": 128}
            tune(admin, other, unrelated, {planned(other, unrelated)})
            later = set(before)
        else:
            later = {tune(admin, other, PROBLEM, seen)}
        assert launches_until_reply(daemon, client, move) == before
        assert set(launches_until_reply(daemon, client, start(client))) == later


def test_an_import_never_hides_the_tunings_that_stay(start_daemon):
    source = start_daemon()
    source.await_ready()
    source.stop()
    daemon = start_daemon(gpus="7.5:sms=2")
    with Client(daemon) as client, Client(daemon, admin=True) as admin, ThreadPoolExecutor() as pool:
        choice = {"kernel": planned(client)}
        for m in range(1, 1000):  # ahead of PROBLEM by age and by key, to keep the worker reading
            problem = {**PROBLEM, "m": 10000 + m}
            admin.call("tuning_put", device="gpu0", problem=problem, choice=choice, microseconds=1)
        tuned = tune(admin, client, PROBLEM, {choice["kernel"]})
        imports = pool.submit(lambda: [daemon.kctl("cache", "import", source.cache) for _ in range(5)])
        while not imports.done():
            assert planned(client) == tuned
        imports.result()


def test_a_lower_limit_refuses_only_later_products(start_daemon, fake_gpus, shared_cache):
    daemon = start_daemon(gpus=fake_gpus("9.0:mib=80000", arithmetic=False), cache=shared_cache)
    with Client(daemon, window_bytes=16 * MIB) as client, Client(daemon) as other:
        move = start(client, "cf64", (6144, 6144, 6144))
        daemon.reload("device_bytes = 1M")
        wait_until(lambda: limits_of(daemon)["device_bytes"] == MIB, "the limit to apply")
        with refused("device_bytes"):
            other.put(np.zeros((512, 512)), zeros=True)
        client.answer(move)
        assert "_via_s8" in client.receive()["kernel"]
