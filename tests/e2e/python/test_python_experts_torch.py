"""Gradients of the layers, and transformers' models that use them."""

import copy

import pytest

import gemmd
from support import layers

torch = pytest.importorskip("torch")
models = pytest.importorskip("support.models")
one_thread = models.one_thread


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    gemmd.connect(request.getfixturevalue("cpu_daemon" if request.param == "cpu" else "gpu_daemon").socket)
    torch.manual_seed(0)
    with torch.device(request.param):
        yield request.param


on_host = pytest.mark.parametrize("device", ["cpu"], indirect=True)


def doubles(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


@on_host
@pytest.mark.parametrize("shapes", [((6, 3), (3, 3, 2)), ((2, 6), (6, 3)), ((3, 2, 3), (3, 6))])
def test_gradients_of_each_grouped_form(device, shapes):
    offsets = torch.tensor([2, 2, 5], dtype=torch.int32)
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda a, b: gemmd.grouped_matmul(a, b, offsets), doubles(*shapes), fast_mode=True)


@pytest.mark.parametrize(("activation", "bias"), list(zip(layers.GATES, [False, True] * 2, strict=True)))
def test_gradients_are_those_of_the_fused_calls(device, activation, bias):
    """On a GPU, rows of whole 16 bytes take libgemmd's passes, which have no derivative of their own."""
    index = torch.tensor([[0, 2], [2, 2], [3, 0], [9, 9]])

    def layer(x, gate_up, down, weight, first=None, second=None):
        return gemmd.experts(
            x, gate_up, down, index, weight, activation=activation, gate_up_bias=first, down_bias=second
        )

    def linear(*arguments):
        return gemmd.linear(*arguments, activation=activation)

    for function, inputs in (
        (layer, doubles((4, 6), (3, 8, 6), (3, 6, 4), (4, 2), *[(3, 8), (3, 6)] * bias)),
        (linear, doubles((2, 2, 5), (8, 5), *[(8,)] * bias)),
    ):
        inputs[0].data *= 3  # so that some values are clamped
        torch.testing.assert_close(function(*inputs), function(*(own.detach() for own in inputs)))
        assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
        assert device == "cpu" or torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


@on_host
def test_compiling_autocast_and_forward_mode(device):
    x, gate_up, down, weight = (
        torch.randn(4, 8),
        torch.randn(3, 16, 8),
        torch.randn(3, 8, 8),
        torch.rand(4, 2),
    )
    arguments = x, gate_up, down, torch.randint(3, (4, 2)), weight

    def all_three(x, gate_up, down, index, weight):
        hidden = gemmd.linear(gemmd.experts(x, gate_up, down, index, weight), gate_up[0], activation="geglu")
        return gemmd.grouped_matmul(hidden, down, torch.tensor([1, 1, 4], dtype=torch.int32))

    compiled = torch.compile(all_three, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(*arguments), all_three(*arguments))
    with torch.autocast("cpu", torch.bfloat16):
        assert all_three(*arguments).dtype == torch.bfloat16
    with pytest.raises(gemmd.Error, match="no forward-mode"), torch.autograd.forward_ad.dual_level():
        gemmd.grouped_matmul(torch.autograd.forward_ad.make_dual(x, x), down, torch.tensor([1, 1, 4]))
    with pytest.raises(gemmd.Error, match=r"index is torch\.bool"):
        gemmd.experts(x, gate_up, down, weight > 0, weight)
    with pytest.raises(gemmd.Error, match="index holds -1"):
        gemmd.experts(x.requires_grad_(), gate_up, down, torch.full((4, 2), -1), weight)


@pytest.fixture
def taken(monkeypatch):
    """The gate of each layer that gemmd computed."""
    gemmd.torch.register_experts()
    gates, experts = [], gemmd.torch._transformers.experts
    monkeypatch.setattr(
        gemmd.torch._transformers, "experts", lambda *all: gates.append(all[7]) or experts(*all)
    )
    return gates


def model_pair(family, **changes):
    transformers = pytest.importorskip("transformers")
    config = models.small_config(family, **changes)
    ours, theirs = (
        transformers.AutoModelForCausalLM.from_config(copy.deepcopy(config), experts_implementation=name)
        for name in ("gemmd", "eager")
    )
    for name, parameter in theirs.named_parameters():
        if name.endswith(("proj_bias", "gate.weight")):
            torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs, torch.randint(64, (2, 9))


@pytest.mark.parametrize("family", models.FAMILIES)
def test_a_model_keeps_its_logits_and_gradients(device, taken, family):
    ours, theirs, tokens = model_pair(family)
    with torch.no_grad():
        torch.testing.assert_close(ours(tokens).logits, theirs(tokens).logits, rtol=1e-4, atol=1e-4)
    for model in (ours, theirs):
        model(tokens, labels=tokens).loss.backward()
    for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(own.grad, other.grad, rtol=1e-3, atol=1e-4)
    assert taken == ["clamped_swiglu" if family == "gpt_oss" else "swiglu"] * 4


@on_host
@pytest.mark.parametrize(
    ("activation", "gates"),
    [("gelu", ["geglu"]), ("gelu_pytorch_tanh", ["geglu_tanh"]), ("relu", []), (None, [])],
)
def test_a_layer_is_taken_only_if_its_gate_is_known(device, taken, activation, gates):
    ours, theirs, tokens = (
        model_pair("mixtral", hidden_act=activation) if activation else model_pair("gpt_oss")
    )
    for module in (*ours.modules(), *theirs.modules()):
        if hasattr(module, "limit"):
            module.limit = 1.0
    with torch.no_grad():
        torch.testing.assert_close(ours(tokens).logits, theirs(tokens).logits, rtol=1e-4, atol=1e-4)
    assert taken == gates * 2


@pytest.mark.parametrize("family", models.FAMILIES)
@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("cpu", "float32"),
        *(pytest.param("cuda", own, marks=pytest.mark.gpu) for own in ("float32", "bfloat16")),
    ],
    indirect=["device"],
)
@torch.no_grad()
def test_a_model_generates_from_one_captured_graph(device, dtype, taken, family):
    ours, theirs, prompt = model_pair(family)
    tokens, logits = models.check_generation(ours.to(getattr(torch, dtype)), prompt)
    assert len(taken) == 2 * (3 + 5 + 1), (
        "in both layers: three prompts, the uncaptured steps, and the capture"
    )
    if dtype == "float32":  # in bf16, rounding may choose another expert
        torch.testing.assert_close(logits, theirs(tokens[:, :-1]).logits, rtol=1e-4, atol=1e-4)
