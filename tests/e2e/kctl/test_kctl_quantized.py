"""kctl on quantised weights: GGUF files as the gguf package writes them, and safetensors checkpoints."""

import json
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gemmd
from support.checkpoints import save_sharded
from support.quantized import assert_product, fp8_block_layer, gguf_blocks, integer_layer

gguf = pytest.importorskip("gguf")

N, K = 70, 512
X = np.random.default_rng(0).normal(size=(3, K)).astype("f2")
BLOCKS = {name: gguf_blocks(name, N, K) for name in ("Q8_0", "Q4_K", "Q6_K")}
DENSE = np.random.default_rng(1).normal(size=(K, K)).astype("f2")


def write_gguf(path, extra=(), **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_array("tokens", ["a", "bc"])
    writer.add_tensor("dense", DENSE)
    for name, blocks in [*((name, own[0]) for name, own in BLOCKS.items()), *extra]:
        writer.add_tensor(name, blocks, raw_dtype=gguf.GGMLQuantizationType[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture
def multiply(cpu_daemon, tmp_path):
    np.save(tmp_path / "x.npy", X)

    def run(weight, *flags):
        cpu_daemon.kctl(
            "run", "gemm", tmp_path / "x.npy", weight, "--verify", "-o", tmp_path / "y.npy", *flags
        )
        return np.load(tmp_path / "y.npy")

    return run


def test_a_tensor_of_a_gguf_file_is_a_layers_weight(multiply, tmp_path):
    path = write_gguf(tmp_path / "m.gguf")
    for name, (_, values) in BLOCKS.items():
        assert_product(multiply(f"{path}:{name}"), X, values)
    assert_product(multiply(f"{path}:Q8_0", "--trans-b"), X, BLOCKS["Q8_0"][1])
    assert_product(multiply(f"{path}:dense"), X, DENSE)


def test_the_shards_of_a_gguf_model_are_loaded_packed(cpu_daemon, multiply, tmp_path):
    write_gguf(tmp_path / "m.gguf", split_max_tensors=2)
    assert cpu_daemon.json("tensor", "load", "m", tmp_path / "m-00002-of-00002.gguf")["loaded"] == 4
    [listed] = cpu_daemon.json("tensor", "list", "m/Q4_K")["tensors"]
    assert (listed["type"], listed["shape"], listed["bytes"]) == ("int4g32ko", [N, K], 128 * K * 19 // 32)
    assert_product(multiply("tensor:m/Q4_K"), X, BLOCKS["Q4_K"][1])
    (tmp_path / "m-00001-of-00002.gguf").unlink()
    assert (
        "00001-of"
        in cpu_daemon.kctl("tensor", "load", "m", tmp_path / "m-00002-of-00002.gguf", status=2).stderr
    )


@pytest.mark.parametrize("format", ["gptq", "gptq_v2", "awq"])
def test_a_layer_of_a_checkpoint_goes_by_its_weights_name(cpu_daemon, multiply, tmp_path, format):
    tensors, values = integer_layer(format, 72, K, 64, shuffled=format == "gptq")
    parts = [{f"up.{name}": array} for name, array in tensors.items()]
    folder = save_sharded(tmp_path / "model", *parts, {"up.bias": X[0, :72]}).parent
    assert "up.weight: no config.json" in cpu_daemon.kctl("tensor", "load", format, folder, status=2).stderr
    settings = (
        {"quant_method": "awq"} if format == "awq" else {"quant_method": "gptq", "checkpoint_format": format}
    )
    (folder / "config.json").write_text(json.dumps({"quantization_config": settings}))
    assert_product(multiply(f"{folder}:up.weight"), X, values)

    cpu_daemon.kctl("tensor", "load", format, folder)
    cpu_daemon.kctl("tensor", "put", f"{format} copy", f"{folder}:up.weight")
    gemmd.connect(cpu_daemon.socket)
    for name in f"{format}/up.weight", f"{format} copy":
        assert_product(multiply(f"tensor:{name}"), X, values)
        assert_product(gemmd.linear(X, gemmd.get(name)), X, values)
        cpu_daemon.kctl("tensor", "get", name, "-o", tmp_path / "w.npy")
        assert_array_equal(np.load(tmp_path / "w.npy"), values)
        assert len(cpu_daemon.json("tensor", "rm", name)["removed"]) == 1 + (format == "gptq")


def test_formats_that_their_names_identify_need_no_configuration(cpu_daemon, tmp_path):
    rng = np.random.default_rng(0)
    layers = {
        ("a.", "weight", "fp8_block"): fp8_block_layer(N, K)[0],
        ("b.", "weight", "pack_quantized"): {
            "weight_packed": rng.integers(0, 2**31, (N, 8), "i4"),
            "weight_scale": DENSE[:N, :2].copy(),
        },
        ("c_", "", "mxfp4"): {
            "blocks": rng.integers(0, 256, (2, N, 3, 16), "u1"),
            "scales": np.full((2, N, 3), 126, "u1"),
        },
    }
    tensors = {key[0] + name: own for key, parts in layers.items() for name, own in parts.items()}
    assert cpu_daemon.json("tensor", "load", "named", save_sharded(tmp_path, tensors))["loaded"] == 3
    gemmd.connect(cpu_daemon.socket)
    for (stem, ending, format), parts in layers.items():
        wanted = gemmd.QuantizedWeight.from_checkpoint(parts, format).dequantize()
        assert_array_equal(gemmd.get(f"named/{stem}{ending}".rstrip("_")).numpy(), wanted, strict=True)


def test_the_configuration_tells_of_a_short_last_group_or_block(cpu_daemon, tmp_path):
    """The shapes alone would fit groups of 96, and blocks of 128."""
    parts = {"weight_packed": np.zeros((2, 24), "i4"), "weight_scale": np.array([[1, 2]] * 2, "f2")}
    tensors = {f"a.{name}": own for name, own in parts.items()}
    tensors |= {f"b.{name}": own for name, own in fp8_block_layer(192, 128)[0].items()}
    folder = save_sharded(tmp_path / "model", tensors).parent
    settings = {"config_groups": {"all": {"weights": {"group_size": 128}}}, "weight_block_size": [96, 128]}
    (folder / "config.json").write_text(json.dumps({"quantization_config": settings}))
    cpu_daemon.kctl("tensor", "put", "short", f"{folder}:a.weight")
    gemmd.connect(cpu_daemon.socket)
    assert gemmd.get("short").numpy()[0].tolist() == [-8] * 128 + [-16] * 64
    assert "other blocks" in cpu_daemon.kctl("tensor", "put", "b", f"{folder}:b.weight", status=2).stderr

    settings["config_groups"]["others"] = {"weights": {"group_size": 96}}
    (folder / "config.json").write_text(json.dumps({"quantization_config": settings}))
    refusal = cpu_daemon.kctl("tensor", "put", "a", f"{folder}:a.weight", status=2).stderr
    assert "groups of 96 or of 128" in refusal


def test_a_type_that_is_not_read_is_named_with_its_tensor(cpu_daemon, multiply, tmp_path):
    path = write_gguf(tmp_path / "m.gguf", [("Q3_K", np.zeros((2, 220), "u1"))])
    for command in ("tensor", "load", "bad", path), ("run", "gemm", tmp_path / "x.npy", f"{path}:Q3_K"):
        assert "Q3_K: its type is Q3_K" in cpu_daemon.kctl(*command, status=2).stderr
    assert_product(multiply(f"{path}:Q8_0"), X, BLOCKS["Q8_0"][1])


def header(tensors, keys, rest=b""):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest


def one_tensor(*extents, type=8, offset=0):
    return header(1, 0, struct.pack(f"<QcI{len(extents)}QIQ", 1, b"w", len(extents), *extents, type, offset))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"GGUF\0\0\0\3", "big-endian"),
        (header(1, 0), "truncated inside its GGUF header"),
        (header(2**40, 0), "the limit is 262144"),
        (header(0, 2**40), "the limit is 65536"),
        (header(0, 1, struct.pack("<QI", 0, 9) + struct.pack("<IQ", 9, 1) * 9), "nested more than 8"),
        (header(0, 1, struct.pack("<QIIQ", 0, 9, 10, 2**61)), "truncated"),
        (one_tensor(33, 2), "w: its rows have 33 weights"),
        (one_tensor(2**40, 2**40), "w: its size or its offset overflows"),
        (one_tensor(32, 2, offset=8), "w: its offset is not a multiple"),
        (one_tensor(32, 2), "'w' in bad.gguf: the file is truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_gguf_file_is_refused(cpu_daemon, tmp_path, content, words):
    (tmp_path / "bad.gguf").write_bytes(content)
    assert words in cpu_daemon.kctl("tensor", "load", "bad", tmp_path / "bad.gguf", status=2).stderr


@pytest.mark.parametrize("type", ["int4", "Q4_K", "Q6_K", "mxfp4", "fp8_block", "int8g64bf16z"])
def test_a_generated_weight_of_any_type_is_verified(cpu_daemon, type):
    report = cpu_daemon.json(
        "run", "gemm", "--m=3", "--n=130", "--k=200", "--batch_count=2", f"--B={type}", "--verify"
    )
    assert report["verified"] and 0 < report["d"]["max"] < 200


def test_a_quantised_type_is_profiled_and_tuned_apart_from_others(start_daemon):
    daemon = start_daemon(gpus="9.0")
    flags = (
        "--m=4",
        "--n=128",
        "--k=256",
        "--warmup-iterations=1",
        "--profiling-iterations=1",
        "--workspace-count=1",
    )
    [tuned] = daemon.json("tune", *flags, "--B=int4", "--candidates=1", env=daemon.gpus.env)["problems"]
    kernel = daemon.json("run", "gemm", *flags[:3], "--B=int4", "--verify")["kernel"]
    assert tuned["stored"] and "int4g128f16" in kernel
    [outcome] = daemon.json("profile", *flags, "--B=int4", f"--kernels={kernel}", env=daemon.gpus.env)[
        "problems"
    ]
    assert {result["status"] for result in outcome["results"]} == {"passed"}
    assert outcome["bytes"] == 4 * (256 + 128) * 2 + 128 * 256 // 2 + 128 * 2 * 2
    assert "int8g32f16" in daemon.json("run", "gemm", *flags[:3], "--B=Q8_0", "--verify")["kernel"]
