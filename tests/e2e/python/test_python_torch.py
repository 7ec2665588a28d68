"""PyTorch's tensors, gradients and compiler, on the host or, with `-m gpu`, on a GPU."""

import sys

import numpy as np
import pytest

import gemmd
from support import ROOT, run

torch = pytest.importorskip("torch")
F, forward_ad = torch.nn.functional, torch.autograd.forward_ad

ACTIVATIONS = {
    None: lambda x: x,
    "relu": F.relu,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
}
SHAPES = [((5, 4), (4, 3)), ((4,), (4, 3)), ((2, 5, 4), (4,)), ((4,), (4,)), ((2, 1, 5, 4), (3, 4, 2))]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    gemmd.connect(request.getfixturevalue("cpu_daemon" if request.param == "cpu" else "gpu_daemon").socket)
    torch.manual_seed(0)
    return request.param


def whole_numbers(shape, device, dtype=torch.float64):
    parts = torch.randint(-3, 4, (2, *shape), device=device).double()
    return (torch.complex(*parts) if dtype.is_complex else parts[0]).to(dtype)


def assert_equal(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "output"),
    [
        *((name, name) for name in ("float16", "bfloat16", "float32", "float64", "complex64", "int32")),
        ("float8_e4m3fn", "bfloat16"),
        ("float8_e5m2", "bfloat16"),
        ("int8", "int32"),
    ],
)
def test_every_type_in_views(device, name, output):
    dtype, output = getattr(torch, name), getattr(torch, output)
    exact = torch.complex128 if dtype.is_complex else torch.float64
    for step in (2, 1, 1):  # a copy, a view, and the same view by the warm path
        a = whole_numbers((2, 40, 24), device, dtype)[:, 3:]
        b = whole_numbers((72, 48), device, dtype)[:, : 24 * step : step].mH
        assert_equal(gemmd.matmul(a, b), (a.to(exact) @ b.to(exact)).to(output))


def test_out_and_numbers_as_scales(device):
    a, c = whole_numbers((9, 9), device), whole_numbers((9, 9), device)
    wanted, version = a @ a + c, c._version
    assert gemmd.matmul(a, a, c=c, scale_a=0.5, scale_b=2, out=c) is c
    assert_equal(c, wanted)
    assert c._version > version
    wanted = a @ c
    assert_equal(gemmd.matmul(a, c, out=a), wanted)


def test_mixed_kinds_on_the_host(cpu_daemon):
    gemmd.connect(cpu_daemon.socket)
    x, w = whole_numbers((3, 4), "cpu", torch.bfloat16), whole_numbers((5, 4), "cpu", torch.bfloat16)
    assert_equal(gemmd.linear(x, gemmd.put(torch.nn.Parameter(w))), x @ w.T)
    assert_equal(gemmd.matmul(x.double(), w.double().numpy().T), x.double() @ w.double().T)
    assert isinstance(gemmd.matmul(np.ones(5), w.double()), np.ndarray)


def test_bad_arguments_are_named(device):
    a = torch.ones(2, 2, device=device)
    with pytest.raises(TypeError, match="f32 and b is f16"):
        gemmd.matmul(a, a.half())
    with pytest.raises(TypeError, match="int64"):
        gemmd.matmul(a.long(), a.long())
    with pytest.raises(ValueError, match=r"\(2, 2\) and \(1, 2\)"):
        gemmd.matmul(a, a[:1])
    with pytest.raises(ValueError, match="gradients do not pass"):
        gemmd.matmul(a.clone().requires_grad_(), a, out=a.clone())
    with pytest.raises(ValueError, match="'tanh'"):
        gemmd.matmul(a, a, activation="tanh")
    if device == "cuda":
        for host in (a.cpu(), np.ones((2, 2), "f4")):
            with pytest.raises(TypeError, match="b is on cpu"):
                gemmd.matmul(a, host)


def assert_same_gradients(found, wanted, inputs, tolerance=1e-9):
    torch.testing.assert_close(found, wanted, rtol=tolerance, atol=tolerance)
    grad = torch.randn_like(wanted)
    pairs = torch.autograd.grad(found, inputs, grad), torch.autograd.grad(wanted, inputs, grad)
    torch.testing.assert_close(*pairs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("shapes", "dtype"), [*((shapes, torch.float64) for shapes in SHAPES), (SHAPES[0], torch.complex128)]
)
def test_gradients_of_matmul(device, shapes, dtype):
    a, b = (torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes)
    c = torch.randn((a @ b).shape[-1:], device=device, dtype=dtype, requires_grad=True)
    alpha, beta = (2 + 1j, 3j) if dtype.is_complex else (2, -0.5)
    assert_same_gradients(
        gemmd.matmul(a, b, c=c, alpha=alpha, beta=beta), alpha * (a @ b) + beta * c, (a, b, c)
    )


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gradients_of_linear(device, activation):
    shapes = (2, 5, 4), (3, 4), (3,)
    inputs = [torch.randn(shape, device=device, dtype=torch.float64, requires_grad=True) for shape in shapes]
    wanted = ACTIVATIONS[activation](F.linear(*inputs))
    assert_same_gradients(gemmd.linear(*inputs, activation=activation), wanted, inputs, 1e-5)


@pytest.mark.parametrize("shapes", SHAPES)
@pytest.mark.parametrize("wanted", range(4))
def test_each_gradient_alone(cpu_daemon, shapes, wanted):
    gemmd.connect(cpu_daemon.socket)
    n = shapes[1][1:][-1:]
    a, b, c, scale = inputs = [torch.randn(shape, dtype=torch.float64) for shape in (*shapes, n, ())]
    inputs[wanted].requires_grad_()
    found = gemmd.matmul(a, b, c=c, scale_a=scale, activation="relu")
    assert_same_gradients(found, F.relu(scale * (a @ b) + c), inputs[wanted])


@pytest.mark.parametrize("of_columns", [(1, 3), (3, 1)])
def test_gradients_of_scales(device, of_columns):
    inputs = [
        torch.randn(shape, device=device, requires_grad=True) for shape in ((5, 4), (4, 3), (5,), of_columns)
    ]
    a, b, rows, columns = inputs
    found = gemmd.matmul(a, b, scale_a=rows, scale_b=columns)
    assert_same_gradients(found, (rows[:, None] * a) @ (b * columns.flatten()), inputs, 1e-4)


@pytest.mark.parametrize("shapes", [*SHAPES, ((2, 2, 4), (4, 3))])
def test_batched_gradients(cpu_daemon, shapes):
    gemmd.connect(cpu_daemon.socket)
    inputs = tuple(torch.randn(shape, dtype=torch.float64) for shape in shapes)
    found = torch.autograd.functional.jacobian(gemmd.matmul, inputs, vectorize=True)
    torch.testing.assert_close(found, torch.autograd.functional.jacobian(torch.matmul, inputs))


def test_second_derivatives(cpu_daemon):
    gemmd.connect(cpu_daemon.socket)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((2, 2), (3, 2), (3,))]
    assert torch.autograd.gradgradcheck(lambda *values: gemmd.linear(*values, activation="silu"), inputs)


@pytest.mark.parametrize(("shapes", "activation"), [*zip(SHAPES, ACTIVATIONS, strict=True)])
def test_forward_mode_and_torch_func(device, shapes, activation):
    def ours(a, b, c, bias, scale):
        return gemmd.matmul(a, b, c=c, bias=bias, scale_b=scale, alpha=2, beta=3, activation=activation)

    def theirs(a, b, c, bias, scale):
        return ACTIVATIONS[activation](2 * scale * (a @ b) + 3 * c + (bias if b.dim() > 1 else bias[0]))

    n = shapes[1][1:][-1:]
    inputs, tangents = (
        tuple(torch.randn(shape, device=device) for shape in (*shapes, n, n or (1,), ())) for _ in range(2)
    )
    for transform in (
        lambda f: torch.func.jvp(f, inputs, tangents),
        lambda f: torch.func.jvp(lambda b: f(inputs[0], b, *inputs[2:]), inputs[1:2], tangents[1:2]),
        lambda f: torch.func.grad(lambda *values: f(*values).sum(), (0, 1, 2, 3, 4))(*inputs),
    ):
        torch.testing.assert_close(transform(ours), transform(theirs), rtol=1e-4, atol=1e-4)


def test_dual_tensors_and_hessians(device):
    x, w = whole_numbers((3,), device), whole_numbers((3, 3), device)
    with forward_ad.dual_level():
        assert_equal(
            forward_ad.unpack_dual(gemmd.matmul(forward_ad.make_dual(x, 2 * x), w)).tangent, 2 * x @ w
        )
    assert_equal(torch.func.hessian(lambda x: gemmd.matmul(gemmd.matmul(x, w), x))(x), w + w.T)


def test_forward_mode_inside_a_compiled_function(device):
    x, w = whole_numbers((3,), device), whole_numbers((3, 3), device)
    derive = torch.compile(
        lambda x: torch.func.jvp(lambda x: gemmd.matmul(x, w), (x,), (2 * x,)), backend="aot_eager"
    )
    assert_equal(derive(x), (x @ w, 2 * x @ w))


def test_a_derivative_is_never_dropped_silently(device):
    a = torch.ones(2, 2, device=device)
    with pytest.raises(ValueError, match="alpha gets no gradient"):
        gemmd.matmul(a, a, alpha=torch.ones((), requires_grad=True))
    with pytest.raises(ValueError, match="cannot be nested"):
        torch.func.jacfwd(torch.func.jacfwd(lambda x: gemmd.matmul(x, x)))(a[0])
    with pytest.raises(ValueError, match="no forward-mode"):
        torch.func.jvp(torch.ops.gemmd.matmul, (a, a), (a, a))
    with forward_ad.dual_level(), pytest.raises(ValueError, match="gradients do not pass"):
        gemmd.matmul(forward_ad.make_dual(a, a), a, out=a.clone())


def test_autocast(device):
    x, w, bias = (whole_numbers(shape, device, torch.float32) for shape in ((8, 16), (24, 16), (24,)))
    with torch.autocast(device, torch.bfloat16):
        assert_equal(gemmd.linear(x, w, bias), F.linear(x, w, bias))


def test_compiles_into_one_graph_with_gradients(device):
    w, bias = (
        torch.randn(shape, device=device, dtype=torch.float64, requires_grad=True) for shape in ((8, 16), 8)
    )
    # On the host, Inductor's own kernels would take a long C++ compile.
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(lambda x: gemmd.linear(x, w, bias).sin(), fullgraph=True, backend=backend)
    for rows in (5, 7):  # the second makes the shapes symbolic
        x = torch.randn(3, rows, 16, device=device, dtype=torch.float64, requires_grad=True)
        assert_same_gradients(compiled(x), F.linear(x, w, bias).sin(), [x, w, bias])


@pytest.mark.parametrize(("shape", "out_dtype"), [((3, 2, 2), None), ((2, 2), "f16")])
def test_a_compiled_product_checks_out(cpu_daemon, shape, out_dtype):
    gemmd.connect(cpu_daemon.socket)
    product = torch.compile(lambda a, out: gemmd.matmul(a, a, out=out, out_dtype=out_dtype), backend="eager")
    with pytest.raises(gemmd.Error, match="out "):
        product(torch.ones(2, 2), torch.ones(shape))


def test_a_tensor_that_is_more_than_its_memory_is_refused():
    from torch.testing._internal.two_tensor import TwoTensor

    with pytest.raises(TypeError, match="TwoTensor"):
        gemmd.matmul(np.ones((2, 2), "f4"), TwoTensor(torch.ones(2, 2), torch.ones(2, 2)))


def test_the_operator_keeps_pytorchs_rules(cpu_daemon):
    gemmd.connect(cpu_daemon.socket)
    a, b, bias = (torch.randn(shape, requires_grad=True) for shape in ((2, 5, 4), (4, 3), (3,)))
    assert gemmd.torch.Linear
    results = torch.library.opcheck(
        torch.ops.gemmd.matmul.default, (a, b), {"bias": bias, "activation": "gelu"}
    )
    assert set(results.values()) == {"SUCCESS"}


FIRST_USE_IS_COMPILED = """
import gemmd, torch
def layer(a, out):
    return gemmd.matmul(gemmd.matmul(a, a), a, activation="relu", scale_a=0.5, out_dtype="f32", out=out)
for out in (None, torch.empty(2, 2)):
    print(torch.compile(layer, fullgraph=True, backend="eager")(torch.ones(2, 2), out).sum().item())
"""


def test_the_first_call_may_be_compiled(cpu_daemon):
    env = {**cpu_daemon.client_env, "PYTHONPATH": ROOT / "client/python"}
    assert run(sys.executable, "-c", FIRST_USE_IS_COMPILED, env=env).stdout == "8.0\n8.0\n"
