"""Emitted folders, built and run on a Hopper GPU."""

import importlib
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import require_program, run

torch = pytest.importorskip("torch")

from support.gpt2 import captured  # noqa: E402

EXTENSIONS = {"ampere_style": "9.0", "hopper_style": "9.0a"}


@pytest.fixture(scope="module")
def folder(gpu_daemon, tmp_path_factory):
    require_program("nvcc")
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("not a Hopper GPU")
    folder = tmp_path_factory.mktemp("emitted")

    def install(name):
        operands = "--A=f16:row", "--B=f16:column"
        gpu_daemon.kctl(
            "emit",
            "--format=pytorch",
            "--arch",
            EXTENSIONS[name],
            *operands,
            "--name",
            name,
            "-o",
            folder / name,
        )
        pip = sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-deps", "--no-index"
        run(*pip, "--target", folder / f"{name}-site", folder / name)

    with ThreadPoolExecutor() as pool:
        list(pool.map(install, EXTENSIONS))
    return folder


@pytest.fixture(params=EXTENSIONS)
def extension(request, folder, monkeypatch):
    monkeypatch.syspath_prepend(folder / f"{request.param}-site")
    return importlib.import_module(request.param)


@pytest.mark.parametrize("name", EXTENSIONS)
def test_the_self_test_passes(folder, name):
    assert run("make", "-s", "-C", folder / name, "test").stdout.endswith("passed\n")


def assert_matches_torch(found, a, b):
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    allowed = (
        2**-10 * (a.double() @ b.double()).abs() + 2**-18 * (a.abs().double() @ b.abs().double()) + 2**-24
    )
    for wanted, slack in ((a.double() @ b.double(), 1), (torch.matmul(a, b), 2)):
        assert found.shape == wanted.shape
        wrong = ~((found - wanted).abs() <= slack * allowed)
        assert not wrong.any(), f"{wrong.sum()} wrong in {a.shape} x {b.shape}, first at {wrong.nonzero()[0]}"


def test_matches_torch_matmul(extension):
    torch.manual_seed(0)
    for batch, m, n, k in [
        ((), 4096, 4096, 1024),
        ((), 1024, 1024, 1024),
        ((), 1023, 1025, 1027),
        ((), 8, 8192, 4096),
        ((), 1, 1, 1),
        ((), 5, 7, 0),
        ((2, 3), 65, 33, 40),
    ]:
        a, w = (torch.randn(shape, device="cuda").half() for shape in ((*batch, m, k), (n, k)))
        assert_matches_torch(extension.matmul(a, w.T), a, w.T)
    assert_matches_torch(
        extension.matmul(w[1:, 1:], a[0, 0, :, 1:].T.contiguous()), w[1:, 1:], a[0, 0, :, 1:].T
    )


def test_works_in_a_graph_and_compiled(extension):
    a, b = torch.randn(2, 259, 259, device="cuda").half()
    graph, d = captured(lambda: extension.matmul(a, b))
    a.neg_()
    graph.replay()
    assert_matches_torch(d, a, b)
    assert torch.equal(torch.compile(extension.matmul, fullgraph=True, backend="aot_eager")(a, b), d)
