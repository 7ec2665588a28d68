"""Models that are quantised, saved, and loaded by load_quantized, against their dequantised copies."""

import json
import os

import pytest

import gemmd
from support.quantized import words

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers", "5")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS = int(os.environ.get("GEMMD_MODEL_LAYERS", "6"))  # of its 30, which take five times as long
GROUP = 64
OTHER_BLOCKS = {
    "quant_method": "compressed-tensors",
    "config_groups": {"group_0": {"weights": {"strategy": "block", "block_structure": [96, 128]}}},
}


def quantize_and_save(model, folder, format):
    """Rounds the model's own weights too. With "gptq", the groups are of scattered inputs."""
    from safetensors.torch import save_file

    tensors = {name: own for name, own in model.state_dict().items() if name != "lm_head.weight"}
    for name, layer in model.base_model.named_modules(prefix=model.base_model_prefix):
        if type(layer).__name__ not in ("Linear", "Conv1D"):
            continue
        weight = tensors.pop(f"{name}.weight")
        weight = weight.T if type(layer).__name__ == "Conv1D" else weight
        order = torch.randperm(weight.shape[1]) if format == "gptq" else torch.arange(weight.shape[1])
        scales = weight[:, order].unflatten(1, (-1, GROUP)).abs().amax(-1) / 7
        spread = scales[:, order.argsort() // GROUP]
        codes = (weight / spread).round().clamp(-8, 7)
        weight.copy_(codes * spread)
        if format == "gptq":
            parts = {
                "qweight": torch.from_numpy(words(codes.int().numpy() + 8, 4)).T,
                "qzeros": torch.full((scales.shape[1], len(scales) // 8), 0x77777777, dtype=torch.int32),
                "scales": scales.T,
                "g_idx": order.argsort().int() // GROUP,
            }
        else:
            from compressed_tensors.compressors import pack_to_int32

            packed, shape = pack_to_int32(codes.to(torch.int8), 4), torch.tensor(codes.shape)
            parts = {"weight_packed": packed, "weight_scale": scales, "weight_shape": shape}
        tensors |= {f"{name}.{part}": own.contiguous() for part, own in parts.items()}
    save_file(tensors, folder / "model.safetensors")
    settings = {"quant_method": "gptq" if format == "gptq" else "compressed-tensors", "format": format}
    (folder / "config.json").write_text(
        json.dumps(model.config.to_dict() | {"quantization_config": settings})
    )


def distance(found, wanted):
    return float((found.float() - wanted.float()).norm() / wanted.float().norm())


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    gemmd.connect(request.getfixturevalue("cpu_daemon" if request.param == "cpu" else "gpu_daemon").socket)
    torch.manual_seed(0)
    return request.param


def test_a_pretrained_model_keeps_the_logits_of_its_dequantised_copy(cpu_daemon, tmp_path):
    hub = pytest.importorskip("huggingface_hub")
    try:
        folder = hub.snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
    except hub.errors.LocalEntryNotFoundError:
        pytest.skip(f"{MODEL} is not in Hugging Face's cache, and cannot be downloaded")
    gemmd.connect(cpu_daemon.socket)
    config = transformers.AutoConfig.from_pretrained(folder, num_hidden_layers=LAYERS)
    copy = transformers.AutoModelForCausalLM.from_pretrained(folder, config=config, dtype=torch.float16)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        "The capital of France is", return_tensors="pt"
    )
    with torch.no_grad():
        quantize_and_save(copy, tmp_path, "pack-quantized")
        model = gemmd.torch.load_quantized(tmp_path)
        found, wanted = model(**tokens).logits, copy(**tokens).logits
    layers = [own for own in model.modules() if isinstance(own, gemmd.torch.QuantizedLinear)]
    assert len(layers) == LAYERS * 7 and model.lm_head.weight is model.model.embed_tokens.weight
    assert sum(own.weight.nbytes for own in layers) < 0.6 * sum(
        own.in_features * own.out_features for own in layers
    )
    assert distance(found, wanted) < 0.005


def small_gpt2(folder):
    config = transformers.GPT2Config(
        vocab_size=50, n_embd=128, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    copy = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()
    quantize_and_save(copy, folder, "gptq")
    return copy


def test_a_gradient_passes_through_a_model_with_transposed_and_sorted_layers(device, tmp_path):
    copy = small_gpt2(tmp_path).to(device)
    model, tokens = gemmd.torch.load_quantized(tmp_path, device=device), torch.arange(9, device=device)[None]
    for own in model, copy:
        own(tokens, labels=tokens).loss.backward()
    assert type(model.transformer.h[0].mlp.c_fc) is gemmd.torch.QuantizedLinear
    assert distance(model.transformer.wpe.weight.grad, copy.transformer.wpe.weight.grad) < 0.005


def small_llama(folder):
    sizes = {"hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, tie_word_embeddings=True, **sizes)
    copy = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()
    quantize_and_save(copy, folder, "gptq")
    return copy


@pytest.mark.parametrize("small", [small_llama, small_gpt2])
def test_lora_trains_as_it_does_on_the_dequantised_copy(device, tmp_path, small):
    peft = pytest.importorskip("peft")
    copy, tokens = small(tmp_path).to(device), torch.arange(24, device=device)[None]

    def losses(base):
        torch.manual_seed(1)
        model = peft.get_peft_model(base, peft.LoraConfig(r=4, target_modules="all-linear"))
        optimizer = torch.optim.Adam([own for own in model.parameters() if own.requires_grad], 0.003)
        for _ in range(8):
            optimizer.zero_grad()
            loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            yield loss.item()

    found, wanted = list(losses(gemmd.torch.load_quantized(tmp_path, device=device))), list(losses(copy))
    assert found[-1] < found[0] - 0.2 and found == pytest.approx(wanted, abs=0.02)


@pytest.mark.gpu
def test_a_model_runs_under_inductor_and_its_graphs(gpu_daemon, tmp_path):
    gemmd.connect(gpu_daemon.socket)
    copy, model = small_llama(tmp_path).cuda(), gemmd.torch.load_quantized(tmp_path, device="cuda")
    compiled = torch.compile(model, mode="reduce-overhead", fullgraph=True)
    with torch.no_grad():
        for _ in range(4):  # a warm-up, the capture, and replays
            tokens = torch.randint(50, (1, 9), device="cuda")
            found = compiled(tokens, use_cache=False).logits
            assert distance(found, copy(tokens).logits) < 0.005
    manager = torch._inductor.cudagraph_trees.get_manager(0, create_if_none_exists=False)
    assert any(manager.roots.values()), "nothing was captured"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "quantised by bitsandbytes"),
        (
            {"quantization_config": {"quant_method": "awq"}},
            r"transformer\.h\.0\.attn\.c_attn: qweight has the shape",
        ),
        ({"quantization_config": OTHER_BLOCKS}, r"blocks are \[96, 128\]"),
        ({"quantization_config": None}, "has no quantization_config"),
        ({"n_layer": 2}, r"lacks transformer\.h\.1"),
    ],
)
def test_a_checkpoint_that_disagrees_with_its_configuration_is_refused(tmp_path, change, message):
    small_gpt2(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(gemmd.Error, match=message):
        gemmd.torch.load_quantized(tmp_path)
