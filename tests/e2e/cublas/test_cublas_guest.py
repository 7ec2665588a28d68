"""The drop-in cuBLAS among streams, graphs, GPUs, forks and failures."""

import pytest

from support import run
from support.compilers import AlteredNvrtc
from support.under_cublas import counts, preloaded, run_script, script

# Its k is cut into slices, whose sums need a workspace.
DEEP = "m=32, n=32, k=32768, input=F16, output=F16"
CAPTURE = """
        def captured(product, status=0):
            stream, graph = product.session.stream, c_void_p()
            check(cuda.cuStreamBeginCapture_v2, stream, 0)
            assert product.run() == status
            check(cuda.cuStreamEndCapture, stream, byref(graph))
            check(cuda.cuGraphLaunch, made(cuda.cuGraphInstantiateWithFlags, graph, 0), stream)
"""


def test_a_graph_gets_no_copies_of_its_operands(fake_daemon):
    log = run_script(
        fake_daemon,
        CAPTURE
        + """
        captured(Product(Session(), Spec(m=768, n=768, k=1024, workspace=32 << 20)), PASSED_ON)
        """,
    ).stderr
    assert counts(log) == (0, 1) and "a graph cannot have" in log


@pytest.mark.parametrize("few", [8, 32])
def test_few_rows_of_f32_in_a_graph_are_read_where_they_lie(fake_daemon, few):
    """With a workspace of its own, the planner would split the smaller operand there."""
    fake_daemon.gpus.forget_events()
    spec = f"Spec(m=16384, n={few}, k=2048, workspace=32 << 20)"
    run_script(fake_daemon, CAPTURE + f"\n        captured(Product(Session(), {spec}))", mode="on")
    kernels = [launch["kernel"] for launch in fake_daemon.gpus.events("launch")]
    assert kernels and not any(kernel.startswith("repack") for kernel in kernels)


@pytest.mark.parametrize(
    "sizes", ["m=3, n=2, k=300000", "m=600001, n=3, k=1", "m=1, n=600000, k=3", "m=200001, n=1, k=2, batch=3"]
)
def test_panels_add_up_to_the_product(fake_daemon, sizes):
    """These are cut because the rule counts the padding that a copy of so thin a matrix would have."""
    fake_daemon.gpus.forget_events()
    run_script(
        fake_daemon,
        f"assert Product(Session(), Spec('LtMatmul', {sizes}, alpha=-1, beta=2, epilogue=BIAS)).is_taken()",
    )
    assert (
        len([launch for launch in fake_daemon.gpus.events("launch") if "reduce" not in launch["kernel"]]) > 1
    )


def test_setting_the_stream_forgets_the_workspace(fake_daemon):
    run_script(
        fake_daemon,
        CAPTURE
        + f"""
        product = Product(Session(), Spec({DEEP}, workspace=32 << 20))
        captured(product)
        product.verify()
        product.spec.workspace = 0
        captured(product, PASSED_ON)
        """,
    )


def test_streams_get_workspaces_of_their_own_and_never_wait_for_each_other(fake_daemon):
    """The fake driver runs work only when it is waited for."""
    run_script(
        fake_daemon,
        f"""
        products = [Product(Session(seed=seed), Spec({DEEP.replace("32768", "8192")})) for seed in range(18)]
        assert [product.run() for product in products] == [0] * 17 + [PASSED_ON]
        products[16].verify()
        assert all(call(cuda.cuStreamQuery, product.session.stream) != 0 for product in products[:16])
        assert products[0].is_taken()
        """,
    )


def test_a_large_product_holds_at_most_256_mib(start_daemon, fake_gpus, shared_cache):
    daemon = start_daemon(gpus=fake_gpus("9.0:mib=8192", arithmetic=False), cache=shared_cache)
    done = run_script(
        daemon,
        """
        session, n, free = Session(), 8192, [c_int64(), c_int64()]
        wrong = {"m": n, "n": n, "k": n, "lda": n, "ldb": n, "ldc": n}
        product = Product(session, Spec(wrong=wrong | {name: session.allocate(4 * n * n) for name in "abc"}))
        check(cuda.cuMemGetInfo_v2, byref(free[0]), byref(c_int64()))
        assert product.run() == 0
        check(cuda.cuMemGetInfo_v2, byref(free[1]), byref(c_int64()))
        print((free[0].value - free[1].value) >> 20)
        """,
        "on",
    )
    assert 0 < int(done.stdout) <= 256


def test_failures_are_passed_on_unless_c_may_be_lost(fake_daemon):
    text = f"print(Product(Session(arena=16 << 20), Spec({DEEP}, beta={{}})).run())"
    fake_daemon.worker_pids()
    run_script(fake_daemon, text.format(1) + ";" + text.format(0))
    try:
        fake_daemon.gpus.fail("cuMemAlloc*", 2, after=1)
        assert "passed on: no GPU memory" in run_script(fake_daemon, text.format(1)).stderr
        for beta, status in ((0, 113), (1, 13)):
            fake_daemon.gpus.fail("cuLaunch*", 701, after=1)
            assert int(run_script(fake_daemon, text.format(beta)).stdout) == status
    finally:
        fake_daemon.gpus.heal()


def test_with_no_daemon_there_is_one_warning(fake_daemon, tmp_path):
    text = "for m in (8, 9, 10): assert not Product(Session(), Spec(m=m)).is_taken()"
    log = run_script(fake_daemon, text, GEMMD_SOCKET=tmp_path / "none").stderr
    assert log.count("warning") == 1 and "passed on: no daemon" in log


def test_plans_are_for_each_gpu_and_outlive_the_daemon(start_daemon, shared_cache):
    daemon = start_daemon(gpus="9.0,8.9", cache=shared_cache)
    text = f"""
        assert Product(Session(0), Spec()).is_taken() and Product(Session(1), Spec()).is_taken()
        os.killpg({daemon.pid}, 9)
        for pid in {daemon.worker_pids()}:
            os.system(f"kill -9 {{pid}} 2>/dev/null")
        assert Product(Session(0), Spec()).is_taken()
        assert not Product(Session(0), Spec(m=8)).is_taken() and not Product(Session(1), Spec(m=9)).is_taken()
    """
    assert run_script(daemon, text).stderr.count("warning") == 1
    assert {launch["device"] for launch in daemon.gpus.events("launch")} == {0, 1}


def test_a_child_that_is_forked_before_cuda_is_served(fake_daemon):
    run_script(
        fake_daemon,
        """
        def in_child(work):
            if not os.fork():
                os._exit(not work())
            assert os.wait()[1] == 0

        in_child(lambda: Product(Session(), Spec()).is_taken())
        product = Product(Session(), Spec())
        assert product.is_taken()
        in_child(lambda: call(dropin.cublasGemmEx, *product.arguments) == PASSED_ON)
        assert product.is_taken()
        """,
    )


def test_nowait_leaves_calls_to_cublas_until_the_kernel_is_there(start_daemon):
    daemon = start_daemon(gpus="8.9")
    text = """
        import time
        product = Product(Session(), Spec(input=F16, output=F16, m=1025, n=1025, k=1025))
        while product.run() != 0:
            time.sleep(0.05)
    """
    log = run(*script(text), env=preloaded(daemon, "nowait", FAKE_CUDA_ARITHMETIC=0)).stderr
    assert "its kernel is being compiled" in log and "warning" not in log


def test_a_stand_in_serves_until_the_best_plan_replaces_it(start_daemon, tmp_path):
    compiler = AlteredNvrtc(tmp_path)
    daemon = start_daemon("--nvrtc", compiler.path, "--set", "warm=on", gpus="9.0", config="compile_jobs = 1")
    text = f"""
        import json, pathlib, time
        behave = pathlib.Path("{compiler.folder}/behaviour").write_text
        session = Session()
        def kernel_of(m, n):
            assert Product(session, Spec("LtMatmul", F16, F16, m=m, n=n, k=64, epilogue=RELU)).is_taken()
            events = map(json.loads, open("{daemon.gpus.folder}/events"))
            return [event["kernel"] for event in events if event["kind"] == "launch"][-1]
        first = kernel_of(256, 136)
        behave("hang")
        assert kernel_of(1024, 1024) == first
        behave("")
        while kernel_of(1024, 1024) == first:
            time.sleep(0.3)
    """
    run_script(daemon, text)
