"""f64 by way of s8 on the caller's stream: in a graph, in panels, and beneath cuBLAS."""

import pytest

import gemmd
from support.raw import admin
from support.under_cublas import counts, run_script

torch = pytest.importorskip("torch")

from support.gpt2 import captured  # noqa: E402


@pytest.fixture(autouse=True)
def connected(gpu_daemon):
    gemmd.connect(gpu_daemon.socket)
    torch.manual_seed(0)
    yield
    torch.cuda.empty_cache()


def whole_numbers(*shape, bits):
    return torch.empty(shape, dtype=torch.float64, device="cuda").random_(-(2**bits), 2**bits)


@pytest.mark.parametrize("kind", [torch.float64, torch.complex128])
def test_a_graph_judges_the_values_of_each_replay(kind):
    """The replays pass the guard, fail it in one row, fail it everywhere, and pass again."""
    a, b = (torch.randn(6144, 6144, dtype=kind, device="cuda") for _ in "ab")
    gemmd.matmul(a, b.T)
    assert "_via_s8" in gemmd.last_report().kernel
    graph, replayed = captured(lambda: gemmd.matmul(a, b.T))
    for spoilt in (slice(0), slice(77, 78), slice(None), slice(0)):
        a.normal_()
        a[spoilt, 5] = 1e200
        b[:, 5] = 0
        replayed.fill_(torch.nan)
        graph.replay()
        assert torch.equal(replayed, gemmd.matmul(a, b.T))
        assert (replayed - a @ b.T).abs().max() < 1e-10


def test_a_product_whose_planes_pass_a_fifth_of_the_memory_is_exact_in_panels():
    n = k = 8192
    m = int(1.1 * torch.cuda.get_device_properties().total_memory / 5 / 16 / (n + k)) + 77
    a, b, bias = whole_numbers(m, k, bits=16), whole_numbers(n, k, bits=16), whole_numbers(n, bits=40)
    found = gemmd.linear(a, b, bias)
    assert "_via_s8" in gemmd.last_report().kernel
    for rows, own in zip(a.split(8192), found.split(8192), strict=True):
        assert torch.equal(own, rows @ b.T + bias)


def test_a_call_of_cublas_goes_by_way_of_s8(start_daemon):
    """A stored tuning makes the planner choose as it does by itself where f64 is slow."""
    daemon = start_daemon(devices="gpu")
    daemon.kctl("run", "gemm", "--m=0", "--n=1", "--k=1")  # waits for the device
    problem = {"m": 576, "n": 640, "k": 2000, "beta": 1, "b": {"type": "f64", "layout": "column"}}
    problem |= {name: {"type": "f64"} for name in "acd"}
    choice = {"kernel": "sm80_f64_rc_f64_32x32x16_s3_by4_via_s8_c_f64"}
    admin(daemon, "tuning_put", device="gpu0", problem=problem, choice=choice, microseconds=1)
    text = """
        spec = Spec("Dgemm_v2", F64, F64, m=640, n=576, k=2000, op_a=1, beta=1)
        product, errors = Product(Session(), spec), []
        for matrix in (product.a, product.b):
            matrix.whole = matrix.stored = product.session.random.standard_normal(matrix.stored.shape)
            matrix.upload()
        exact = np.dot(product.a.values[0, :32].astype(np.longdouble), product.b.values[0])
        for library in (dropin, product.session.real):
            product.c.upload()
            assert product.run(library) == 0
            found = product.c.view(product.c.download())[0]
            assert abs(found - product.a.values @ product.b.values - product.c.values).max() < 1e-11
            errors.append(abs(found[:32] - exact - product.c.values[0, :32]).mean())
        assert errors[0] < errors[1] / 2, errors
    """
    assert counts(run_script(daemon, text).stderr) == (1, 0)
