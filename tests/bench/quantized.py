"""Products with quantised weights, beside their rivals. `make bench-quantized` runs it.

Each side runs from a graph, in shuffled turns, over enough copies of its weight to keep them out of L2.
A ratio is the rival's time over gemmd's. Humming takes part where it can be imported.
"""

import argparse
import copy
import importlib.util
import statistics
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from pytorch import F, gpu_microseconds, medians, random_bf16, torch

import gemmd
from support.daemon import Daemon
from support.gpt2 import captured

LAYERS = ((6144, 4096), (28672, 4096), (4096, 14336), (8192, 28672))
FP8_LAYERS = ((7168, 2048), (4096, 7168), (24576, 1536), (7168, 16384))
LLAMA_LAYER = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))
WORK = {
    "int4": (LAYERS, (1, 16, 64, 512, 4096)),
    "Q8_0": (LAYERS, (1, 16)),
    "Q4_K": (LAYERS, (1, 16)),
    "fp8_block": (FP8_LAYERS, (16, 128, 4096)),
}
# Format, rows, rival, the least mean ratio, and the least of any one.
TARGETS = (
    ("int4", (1, 16), "Humming", 1.15, 1.0),
    ("int4", (1, 16), "cuBLAS", 2.45, 0),
    ("int4", (64,), "Humming", 1.05, 0),
    ("int4", (512, 4096), "Humming", 1.0, 0),
    ("Q8_0", (1, 16), "cuBLAS", 1.5, 0),
    ("Q4_K", (1, 16), "cuBLAS", 2.1, 0),
    ("fp8_block", (16, 128), "_scaled_mm", 1.25, 0),
    ("fp8_block", (4096,), "_scaled_mm", 1.0, 0),
    ("llama", (1,), "cuBLAS", 2.4, 0),
)
RIVALS = ("cuBLAS", "Humming", "_scaled_mm")
GGUF_BLOCKS = {"Q8_0": (32, 34, 1), "Q4_K": (256, 144, 2)}  # weights, bytes, and f16 factors at the start
PERIOD = 128  # a weight repeats these rows, so that it is quick to make and to check


def copies_for(size):
    return min(32, 2 + 3 * torch.cuda.get_device_properties().L2_cache_size // size)


def make_weight(kind, n, k):
    """On the host, with the values of its first PERIOD rows on the GPU."""
    if kind in GGUF_BLOCKS:
        weights, size, factors = GGUF_BLOCKS[kind]
        blocks = np.random.default_rng(0).integers(256, size=(PERIOD, k // weights, size), dtype=np.uint8)
        blocks[..., : 2 * factors] = np.full(factors, 0.003, np.float16).view(np.uint8)
        rows = torch.from_numpy(blocks.reshape(PERIOD, -1))
        pack = partial(gemmd.QuantizedWeight.from_gguf, type=kind)
    else:
        rows = random_bf16(PERIOD, k).cpu()
        pack = partial(gemmd.quantize, method=kind)
    return pack(rows.repeat(n // PERIOD, 1)), pack(rows).dequantize().cuda()


def verify(x, weight, values, in_fp8):
    found = gemmd.linear(x, weight).float().unflatten(1, (-1, PERIOD))
    x = x.float()
    wanted = (x @ values.T)[:, None]
    noise = (x.square() @ values.square().T).sqrt()[:, None] * (0.25 if in_fp8 else 0.012)  # six deviations
    assert ((found - wanted).abs() <= 2**-8 * wanted.abs() + noise).all(), (
        f"a wrong product from {gemmd.last_report()}"
    )


def humming_layers(dense, count):
    from humming.layer import HummingLayer

    config = {"dtype": "int4", "group_size": 128}
    layer = HummingLayer(*dense.shape, weight_config=config, torch_dtype=dense.dtype).cuda()
    layer.load_from_unquantized(dense)
    layer.transform()
    return [copy.deepcopy(layer) for _ in range(count)]


def scaled_mm_calls(x, weights):
    """The rival's activations are quantised beforehand; gemmd's time includes that."""
    (m, k), n = x.shape, len(weights[0])
    x, x_scales = x.to(torch.float8_e4m3fn), torch.rand(k // 128, m, device="cuda").T
    scales = torch.rand(n // 128, k // 128, device="cuda").T
    return [
        partial(torch._scaled_mm, x, each.T, x_scales, scales, out_dtype=torch.bfloat16) for each in weights
    ]


def race(sides):
    """Microseconds for one call of each side, which is a list of calls."""
    graphs = []
    for calls in sides.values():
        for call in calls:
            call()
        graphs.append(captured(lambda calls=calls: [call() is None for call in calls])[0])
    times = medians(partial(gpu_microseconds, calls=2), [graph.replay for graph in graphs], 7)
    return {name: time / len(sides[name]) for name, time in zip(sides, times, strict=True)}


def laps(calls, m):
    """A graph must be long enough to hide the gap between its replays."""
    return calls[:2] if m > 1000 else calls * (1 + 31 // len(calls))


def race_layer(kind, n, k, counts):
    """Gives m, the weight's bytes and the times, for each count of rows."""
    weight, values = make_weight(kind, n, k)
    ours = [weight.to("cuda") for _ in range(copies_for(weight.nbytes))]
    dense = [random_bf16(n, k) for _ in range(copies_for(2 * n * k))]
    has_humming = kind == "int4" and importlib.util.find_spec("humming")
    layers = humming_layers(dense[0], len(ours)) if has_humming else []
    fp8 = [dense[0].to(torch.float8_e4m3fn) for _ in ours if kind == "fp8_block"]
    for m in counts:
        x = random_bf16(m, k)
        verify(x, ours[0], values, in_fp8=bool(fp8))
        sides = {
            "gemmd": [partial(gemmd.linear, x, each) for each in ours],
            "cuBLAS": [partial(F.linear, x, each) for each in dense],
            "Humming": [partial(layer, x) for layer in layers],
            "_scaled_mm": scaled_mm_calls(x, fp8)
            if fp8 and torch.cuda.get_device_capability() == (9, 0)
            else [],
        }
        yield m, weight.nbytes, race({name: laps(calls, m) for name, calls in sides.items() if calls})


def race_llama():
    """The four products of each of 32 layers, for one token. Four layers' weights already outgrow L2."""
    inputs = [random_bf16(1, k) for _, k in LLAMA_LAYER] * 4
    packed = [make_weight("int4", n, k)[0] for n, k in LLAMA_LAYER]
    ours = [weight.to("cuda") for weight in packed * 4]
    dense = [random_bf16(n, k) for n, k in LLAMA_LAYER * 4]
    sides = {
        name: [partial(linear, *pair) for pair in zip(inputs, weights, strict=True)] * 8
        for name, linear, weights in (("gemmd", gemmd.linear, ours), ("cuBLAS", F.linear, dense))
    }
    times = {name: time * len(sides[name]) for name, time in race(sides).items()}
    return 1, 32 * sum(weight.nbytes for weight in packed), times


def report(ratios, kind, shape, m, size, times):
    gpu = torch.cuda.get_device_properties()
    nominal_rate = gpu.memory_clock_rate * gpu.memory_bus_width / 4e3  # bytes in a microsecond
    own = times["gemmd"]
    cells = [f"{times[name]:.1f} ({times[name] / own:.2f})" if name in times else "" for name in RIVALS]
    print(
        f"| {kind} | {shape} | {m} | {own:.1f} | {size / own / nominal_rate:.0%} | {' | '.join(cells)} |",
        flush=True,
    )
    for name, time in times.items():
        ratios[kind, m, name].append(time / own)


def judge(ratios):
    """Returns whether every target that was raced was met."""
    print("\n| Weights | Rows | Rival | Mean | Least | Target |\n|---|---|---|---|---|---|")
    verdicts = []
    for kind, counts, rival, mean_wanted, least_wanted in TARGETS:
        if found := [ratio for m in counts for ratio in ratios[kind, m, rival]]:
            mean = statistics.geometric_mean(found)
            verdicts.append(mean >= mean_wanted and min(found) >= least_wanted)
            verdict = f"at least {mean_wanted}: {'met' if verdicts[-1] else 'MISSED'}"
            figures = f"{mean:.2f} | {min(found):.2f}"
            print(f"| {kind} | {', '.join(map(str, counts))} | {rival} | {figures} | {verdict} |")
    return all(verdicts)


def run(options):
    ratios = defaultdict(list)
    rivals = " | ".join(f"{name}, µs (ratio)" for name in RIVALS)
    print(f"| Weights | n, k | Rows | gemmd, µs | Of memory's rate | {rivals} |")
    print("|---" * (5 + len(RIVALS)) + "|")
    for kind in [kind for kind in options.weights if kind in WORK]:
        shapes, counts = WORK[kind]
        for n, k in options.shape or shapes:
            for row in race_layer(kind, n, k, options.rows or counts):
                report(ratios, kind, f"{n}, {k}", *row)
    if "llama" in options.weights:
        report(ratios, "llama", "Llama-3-8B's layers, int4", *race_llama())
    return judge(ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", nargs="+", choices=[*WORK, "llama"], default=[*WORK, "llama"])
    parser.add_argument(
        "--shape", nargs=2, type=int, action="append", metavar=("N", "K"), help="multiples of 128 and 256"
    )
    parser.add_argument("--rows", nargs="+", type=int)
    parser.add_argument("--cache", type=Path, help="the daemon's, to keep its kernels for the next run")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        print("skipped: PyTorch sees no GPU")
        return 0
    with tempfile.TemporaryDirectory(prefix="gemmd-") as folder, torch.no_grad():
        daemon = Daemon(Path(folder), devices="gpu", cache=options.cache).start()
        try:
            print(f"PyTorch {torch.__version__} on {gemmd.connect(daemon.socket).name}; bf16 activations\n")
            return 0 if run(options) else 1
        finally:
            daemon.stop()


if __name__ == "__main__":
    sys.exit(main())
