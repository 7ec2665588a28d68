"""What the drop-in cuBLAS takes and passes on, with the fake driver and a stand-in for cuBLAS."""

import re
import sys
from pathlib import Path

import pytest

from support import ROOT, require_program, run
from support.under_cublas import DROPIN, STAND_INS, counts, preloaded, run_script


@pytest.mark.timeout(600)
def test_every_entry_point_translates_its_arguments_or_passes_them_on(start_daemon, shared_cache):
    daemon = start_daemon(gpus="8.9", cache=shared_cache)
    done = run(sys.executable, "-m", "support.cublas_sweep", 46, 6, 2, env=preloaded(daemon), timeout=600)
    taken = int(done.stdout)
    assert counts(done.stderr) == (taken, 46 * 6 - taken)


@pytest.mark.parametrize(("gpu", "taken"), [("8.9", 1), ("9.0", 0)])
def test_f64_goes_by_way_of_s8_where_the_gpus_own_is_slow(start_daemon, shared_cache, gpu, taken):
    daemon = start_daemon(gpus=gpu, cache=shared_cache)
    text = """
        for compute in (COMPUTE_64F, COMPUTE_64F + 1):  # the second is pedantic
            Product(Session(), Spec(input=F64, output=F64, compute=compute, m=1024, n=1024, k=512)).run()
    """
    assert counts(run_script(daemon, text, "on", FAKE_CUDA_ARITHMETIC=0).stderr) == (taken, 2 - taken)
    assert sum("_via_s8" in launch["kernel"] for launch in daemon.gpus.events("launch")) == taken


def test_state_that_gemmd_cannot_honour_is_passed_on_with_its_reason(fake_daemon):
    log = run_script(
        fake_daemon,
        """
        session = Session()
        lt = {"routine": "LtMatmul"}
        for changes in (
            {"math": 1}, {"math": 2}, {"math": 4}, {"math": 8}, {"math": 32}, {"algorithm": 999},
            *({"compute": compute} for compute in (COMPUTE_32F_PEDANTIC, 74, 75, 78)),
            {"wrong": {"handle": 0}}, {"wrong": {"a": 0}},
            {"wrong": {"alpha": 0}}, {"routine": "CgemmEx"}, {"input": E4M3, "output": BF16},
            {"routine": "GemmStridedBatchedEx", "batch": 2, "wrong": {"c_stride": 1}},
            *({**lt, "epilogue": epilogue} for epilogue in (0, 130, 136, 164, 256, RELU | GELU)),
            *({**lt, "attributes": {attribute: c_int64(256)}} for attribute in (10, 17, 20, 21, 36, 38)),
            *({**lt, "attributes": {attribute: c_int32(1)}} for attribute in (1, 6, 31, 45)),
            *({**lt, "layout_attributes": {attribute: c_int32(2)}} for attribute in (1, 8, 12)),
            {**lt, "layout_attributes": {7: c_int64(64)}}, {**lt, "epilogue": BIAS, "row_order": True},
            {**lt, "epilogue": BIAS, "attributes": {26: c_int32(F16)}},
            {**lt, "epilogue": BIAS, "attributes": {8: c_int64(0)}},
            {**lt, "input": E4M3, "output": BF16, "m": 48},
        ):
            assert not Product(session, Spec(**changes)).is_taken(), changes
        assert Product(session, Spec()).is_taken() and Product(session, Spec(**lt)).is_taken()
        """,
    ).stderr
    assert counts(log)[0] == 2 and "warning" not in log
    for reason in ("this math mode", "an attribute that gemmd lacks", "this epilogue"):
        assert reason in log


def kernels_of(daemon, text, **more):
    daemon.gpus.forget_events()
    run_script(daemon, text, FAKE_CUDA_ARITHMETIC=0, **more)
    return " ".join(launch["kernel"] for launch in daemon.gpus.events("launch"))


def test_a_matrix_times_its_own_transpose_is_mirrored(fake_daemon):
    product = "assert Product(Session(), Spec(b_is_a=True, op_b=1, n=40, beta={})).is_taken()"
    for beta, kernel in ((0, "mirror_f32_f32"), (2, "mirror_f32_f32_c_f32")):
        run_script(fake_daemon, product.format(beta))
        assert fake_daemon.gpus.events("launch")[-1]["kernel"] == kernel


def test_tf32_is_used_only_where_it_is_allowed(fake_daemon):
    product = "assert Product(Session(), Spec(m=512, n=512, k=256, {})).run() == 0"
    for allowed in ("math=3", "compute=COMPUTE_TF32"):
        assert "tf32" in kernels_of(fake_daemon, product.format(allowed))
        assert "tf32" not in kernels_of(fake_daemon, product.format(allowed), NVIDIA_TF32_OVERRIDE=0)
    assert "tf32" not in kernels_of(fake_daemon, product.format(""))


@pytest.mark.parametrize(
    ("mode", "variables", "taken"),
    [
        (None, {}, [False, True]),
        (" Always ", {}, [True, True]),
        ("OFF", {}, [False, False]),
        ("of", {}, [False, False]),
        ("on", {"CUBLAS_EMULATE_SINGLE_PRECISION": 1}, [False, False]),
        ("on", {"FAKE_CUDA_CONTEXT_SMS": 32}, [False, False]),
    ],
)
def test_the_mode_and_the_gpu_decide(fake_daemon, mode, variables, taken):
    text = "print([Product(Session(), Spec(m=n, n=n, k=2 * n)).run() == 0 for n in (24, 768)])"
    done = run_script(fake_daemon, text, mode, FAKE_CUDA_ARITHMETIC=0, **variables)
    assert done.stdout == f"{taken}\n" and ("GEMMD_CUBLAS is 'of'" in done.stderr) == (mode == "of")


def test_each_library_reaches_its_own_private_cublas(fake_daemon):
    text = f"""
        plugins = [ctypes.CDLL(f"{STAND_INS}/plugin{{major}}.so") for major in (12, 13)]
        product = Product(Session(), Spec(m=40, n=40, k=40))
        addresses = product.a.address, product.b.address, product.c.address
        print([call(plugin.plugin_multiply, 40, *addresses) for plugin in plugins])
        check(cuda.cuCtxSynchronize)
    """
    assert run_script(fake_daemon, text, "on").stdout == "[112, 113]\n"
    assert run_script(fake_daemon, text + "    product.verify()").stdout == "[0, 0]\n"


@pytest.mark.parametrize("second", ["RTLD_LOCAL", "RTLD_GLOBAL"])
def test_a_global_cublas_of_another_version_is_not_the_caller_s(fake_daemon, second):
    text = f"""
        first = ctypes.CDLL("{STAND_INS}/plugin13.so", os.RTLD_GLOBAL)
        second = ctypes.CDLL("{STAND_INS}/plugin12.so", os.{second})
        print([call(plugin.plugin_multiply, 1, 0, 0, 0) for plugin in (first, second)])
    """
    assert run_script(fake_daemon, text, "on").stdout == "[113, 112]\n"


def test_enable_needs_no_preloading_but_must_come_first(fake_daemon):
    text = f"""
        import gemmd
        gemmd.cublas.enable()
        plugin = ctypes.CDLL("{STAND_INS}/plugin13.so")
        gemmd.cublas.enable()
        product = Product(Session(), Spec(m=40, n=40, k=40))
        check(plugin.plugin_multiply, 40, product.a.address, product.b.address, product.c.address)
    """
    assert counts(run_script(fake_daemon, text, LD_PRELOAD=None).stderr) == (1, 0)
    with pytest.raises(AssertionError, match="cuBLAS is already loaded"):
        run_script(fake_daemon, "import gemmd; Session(); gemmd.cublas.enable()", LD_PRELOAD=None)


def test_the_log_says_when_a_cuda_program_made_no_call(fake_daemon):
    assert "no cuBLAS product reached gemmd" in run_script(fake_daemon, "Session()").stderr
    assert "reached" not in run(sys.executable, "-c", "", env=preloaded(fake_daemon)).stderr


def test_it_needs_only_libc_and_exports_only_cublas_s_names():
    needed = re.findall(r"NEEDED.*\[(\w+)", run("readelf", "-d", DROPIN).stdout)
    names = run("nm", "-D", "--defined-only", "--format=just-symbols", DROPIN).stdout.split()
    assert set(needed) <= {"libc", "libm", "ld", "libasan", "libubsan"}
    assert len(names) == 32 and all(re.fullmatch(r"cublas\w+", name) for name in names)


def test_the_numbers_are_those_of_nvidia_s_headers():
    headers = Path("/usr/local/cuda/include")
    if not (headers / "cublasLt.h").exists():
        pytest.skip("cuBLAS's headers are not installed")
    numbers = re.findall(r"(CU\w+) = (-?\d+)", (ROOT / "client/cublas/abi.h").read_text())
    claims = "".join(f'_Static_assert({name} == {value}, "{name}");\n' for name, value in numbers)
    compiler = require_program("cc"), "-fsyntax-only", f"-I{headers}", "-include", "cublasLt.h", "-xc", "-"
    assert numbers and run(*compiler, input=claims)
