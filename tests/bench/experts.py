"""Layers of experts against PyTorch's grouped products and their glue. `make bench-experts` runs it.

Each side replays a graph over several routings, so that weights come from memory and not from L2. Humming's
MXFP4 kernels take part where it can be imported.
"""

import argparse
import contextlib
import dataclasses
import functools
import importlib.util
import math
import random
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from daemons import gpu_daemon
from tables import geometric_mean

import gemmd
from support import layers

F = torch.nn.functional
# Experts, chosen experts, width, an expert's width.
LAYERS = [(128, 8, 2048, 768), (8, 2, 4096, 14336), (32, 4, 2880, 2880), (32, 8, 7168, 2048)]
GATE_AND_UP = 2 * 14336, 4096
TOKENS = [1, 16, 256, 4096]
BEST_SHARE = 0.945  # of memory's nominal rate: an H200 reads 4.55 TB/s at best
AS_THEY_ARE = layers.Place(lambda tensor: tensor, lambda tensor: tensor)

# For --race: tile, cluster and options.
NARROW = [f"{rows}x{{}}x64_1x1 _swap_direct{by}" for rows in (64, 128) for by in ("", "_by2", "_by3")]
MIDDLE = ["64x256x64_1x1 ", "64x128x64_1x1 _by2", "128x256x64_1x1 "]
WIDE = [f"128x256x64_{cluster} " for cluster in ("1x1", "1x2", "2x1")] + [
    "128x192x64_1x2 ",
    "192x128x64_1x2 ",
]
WIDE += ["128x128x64_1x2 _pingpong", "128x128x64_1x1 _pingpong", "64x256x64_2x1 _pingpong"]


def normal(*shape, scale=1.0):
    return torch.empty(shape, dtype=torch.bfloat16).normal_(std=scale)


def routings(count, top_k, tokens, skewed):
    """Skewed, an expert's popularity falls as one over its rank."""
    for _ in range(8 if tokens <= 16 else 2):
        shares = 1 / (1 + torch.randperm(count)) if skewed else torch.ones(count)
        yield shares.expand(tokens, -1).multinomial(top_k), torch.randn(tokens, top_k).softmax(1).bfloat16()


def sort_choices(index, count):
    experts, order = index.flatten().sort()
    return order, torch.histc(experts.int(), count, 0, count - 1).cumsum(0, dtype=torch.int32)


def their_layer(x, gate_up, down, index, weight):
    order, offsets = sort_choices(index, len(down))
    gate, up = torch._grouped_mm(x[order // index.shape[1]], gate_up.mT, offsets).chunk(2, -1)
    rows = torch._grouped_mm(F.silu(gate) * up, down.mT, offsets)
    unsorted = torch.empty_like(rows).index_copy_(0, order, rows)
    return (unsorted.unflatten(0, index.shape) * weight.unsqueeze(2)).sum(1)


def gradients(layer, x, gate_up, down, index, weight):
    with torch.enable_grad():
        inputs = [own.detach().requires_grad_() for own in (x, gate_up, down, weight)]
        return torch.autograd.grad(layer(*inputs[:3], index, inputs[3]), inputs, x)


def verify(ours, theirs):
    """Row by row, since PyTorch rounds more often. The tests bound each element."""
    for found, wanted in zip(
        *(own if isinstance(own, tuple) else (own,) for own in (ours, theirs)), strict=True
    ):
        if found.shape[-1] > 8:
            error, size = (torch.linalg.vector_norm(own, dim=-1) for own in (found - wanted, wanted))
            assert (error <= 0.05 * size + 0.01 * size.mean()).all(), f"a wrong result; {gemmd.last_report()}"


def timer(function, cases):
    """Gives the microseconds for one case."""
    graph, (start, end) = torch.cuda.CUDAGraph(), (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.capture_begin()
    for case in cases:
        function(*case)
    graph.capture_end()

    def microseconds():
        graph.replay()  # the GPU is busy with this while the next is queued
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e3 / len(cases)

    return microseconds


def race(label, ours, theirs, cases, rounds):
    wanted = theirs(*cases[0])
    verify(ours(*cases[0]), wanted)
    del wanted
    return compare(label, ours, theirs, cases, rounds)


def compare(label, ours, theirs, cases, rounds):
    kernel = gemmd.last_report().kernel
    timers, times = [timer(side, cases) for side in (ours, theirs)], ([], [])
    for _ in range(rounds):
        for side in random.sample([0, 1], 2):
            times[side].append(timers[side]())
    our_time, their_time = map(statistics.median, times)
    print(
        f"| {label} | {their_time:.1f} | {our_time:.1f} | {their_time / our_time:.2f} | {kernel} |",
        flush=True,
    )
    return their_time / our_time, our_time


@functools.cache
def mxfp4_panel(k):
    """The codes and scales of 64 rows, whose values are about k ** -0.5."""
    exponent = round(127 - math.log2(3 * k**0.5))
    codes = torch.randint(256, (64, k // 32, 16), dtype=torch.uint8)
    return codes, torch.randint(exponent - 1, exponent + 1, (64, k // 32), dtype=torch.uint8)


def mxfp4_stacks(count, _, d, n):
    """One panel over and over, since packing is slow. For each of the two stacks: packed, and the panel."""
    for rows, k in ((2 * n, d), (d, n)):
        codes, scales = mxfp4_panel(k)
        panel = gemmd.QuantizedWeight.from_checkpoint({"blocks": codes, "scales": scales}, "mxfp4")
        data = panel._data.repeat(count * rows // 64)
        yield dataclasses.replace(panel, shape=(count, rows, k), _data=data), panel


def few_tokens(count, top_k, d, n):
    for tokens in TOKENS[:2]:
        cases = [(normal(tokens, d), *own) for own in routings(count, top_k, tokens, False)]
        yield f"{count}, {top_k}, {d}, {n}; {tokens}", cases


def layer_with(stacks):
    return lambda x, index, weight, *_: gemmd.experts(x, *stacks, index, weight)


def measure_mxfp4(sizes, options, found):
    """The rival is gemmd's own layer in bf16."""
    packed, panels = zip(*mxfp4_stacks(*sizes), strict=True)
    dense = [
        panel.dequantize("bf16").repeat(sizes[0], stack.shape[1] // 64, 1)
        for stack, panel in zip(packed, panels, strict=True)
    ]
    for label, cases in few_tokens(*sizes):
        sides = layer_with(packed), layer_with(dense)
        found["MXFP4"].append(race(f"MXFP4 against our bf16 {label}", *sides, cases, options.rounds)[0])


def prepare_humming(sizes):
    """Its races, each with a label, gemmd's layer, and cases that end with Humming's call."""
    import humming_experts

    with torch.device("cuda"):
        packed, work = [own for own, _ in mxfp4_stacks(*sizes)], list(few_tokens(*sizes))
    stacks, races = [], []
    with torch.no_grad():
        for count, rows, k in (own.shape for own in packed):
            parts = (own.repeat(count * rows // 64, *[1] * (own.dim() - 1)) for own in mxfp4_panel(k))
            stacks.append(humming_experts.stack(*(own.unflatten(0, (count, rows)) for own in parts)))
        for label, cases in work:
            results, calls = zip(*(humming_experts.prepare(stacks, *case) for case in cases), strict=True)
            verify(layer_with(packed)(*cases[0]), results[0])
            races.append((label, layer_with(packed), [(*a, b) for a, b in zip(cases, calls, strict=True)]))
    return races


def race_humming(races, options):
    """Humming's time leaves out the sorting, the gate and the sum, which are its callers' work."""
    ratios = []
    for label, ours, cases in races:
        ours(*cases[0])
        label = f"MXFP4 layer against Humming's two products {label}"
        ratios.append(compare(label, ours, lambda *case: case[-1](), cases, options.rounds)[0])
    print(f"| Geometric mean | | | {geometric_mean(ratios):.2f} | |")


def named_layer(kernel, *tensors):
    return layers.run("experts", AS_THEY_ARE, (*tensors, None, None), "swiglu", kernel)


@functools.cache
def deepest(shape, gate):
    """The name with the most stages that fit, now compiled; None if there is no such kernel."""
    tile, options = shape.split(" ")
    with torch.device("cuda"):
        tiny = normal(8, 64), normal(2, 128, 64), normal(2, 64, 64), torch.zeros(8, 1).int(), normal(8, 1)
    blocks = int(options[-1]) if "_by" in options else 1
    rows = sum(map(int, tile.split("x")[:2]))
    for stages in range(min(16, (228 // blocks - 2) * 8 // rows), 2, -1):
        with contextlib.suppress(gemmd.Error):
            named_layer(name := f"sm90_bf16_rc_bf16_{tile}_s{stages}{options}_grouped{gate}", *tiny)
            return name
    return None


def candidates(count, top_k, tokens):
    mean = tokens * top_k / count
    widths = [8] if mean <= 2 else [8, 16] if mean <= 4 else [32, 64] if mean <= 32 else [64]
    shapes = (
        WIDE
        if mean > 128
        else [own.format(width) for width in widths for own in NARROW] + MIDDLE * (mean > 4)
    )
    return [(shape, gate) for gate in ("_swiglu", "_gather_swiglu", "") for shape in shapes]


def race_kernels(label, sizes, cases):
    """The whole layer, with one of its two products given each kernel."""
    wanted = gemmd.experts(*cases[0])
    for name in filter(None, (deepest(*own) for own in candidates(*sizes))):
        call = functools.partial(named_layer, name)
        verify(call(*cases[0]), wanted)
        print(f"| {label} | | {timer(call, cases)():.1f} | | {name} |", flush=True)


def bytes_per_microsecond():
    gpu = torch.cuda.get_device_properties()
    return BEST_SHARE * gpu.memory_clock_rate * gpu.memory_bus_width / 4e3


def measure_layer(sizes, options, found):
    count, top_k, d, n = sizes
    weights = normal(count, 2 * n, d, scale=d**-0.5), normal(count, d, n, scale=n**-0.5)
    for tokens in TOKENS:
        x, mixed = normal(tokens, d), []
        for routing in ("uniform", "skewed"):
            label = f"{count}, {top_k}, {d}, {n}; {tokens} {routing}"
            cases = [(x, *weights, *own) for own in routings(count, top_k, tokens, routing == "skewed")]
            mixed += cases[: len(cases) // 2]
            ratio, time = race(f"layer {label}", gemmd.experts, their_layer, cases, options.rounds)
            found["layer"].append(ratio)
            if tokens <= 256:
                used = statistics.fmean(len(case[3].unique()) for case in cases)
                found["share of the floor"].append(used * 6 * n * d / bytes_per_microsecond() / time)
            rows = normal(tokens * top_k, d)
            groups = [(rows, weights[0].mT, sort_choices(case[3], count)[1]) for case in cases]
            sides = gemmd.grouped_matmul, torch._grouped_mm
            found["grouped product"].append(race(f"grouped {label}", *sides, groups, options.rounds)[0])
        if options.race:
            label = f"layer {count}, {top_k}, {d}, {n}; {tokens} mixed"
            print(f"| {label} | | {timer(gemmd.experts, mixed)():.1f} | | the planner's |")
            race_kernels(label, (count, top_k, tokens), mixed)
    sides = (functools.partial(gradients, side) for side in (gemmd.experts, their_layer))
    found["training"].append(race(f"training {count}, {top_k}, {d}, {n}", *sides, mixed, options.rounds)[0])


def our_gated(x, weight):
    return gemmd.linear(x, weight, activation="swiglu")


def their_gated(x, weight):
    gate, up = F.linear(x, weight).chunk(2, -1)
    return F.silu(gate) * up


def gated_cases():
    weight = normal(*GATE_AND_UP, scale=1 / 64)
    for tokens in (16, 2048):
        yield f"Llama-3-8B's gate and up; {tokens}", [(normal(tokens, weight.shape[1]), weight)] * 4


def first_calls(count, top_k, d, n):
    """One for each plan that a layer's races need. Their values do not matter."""
    gate_up, down = (torch.empty(count, *own, dtype=torch.bfloat16) for own in ((2 * n, d), (d, n)))
    packed = [own for own, _ in mxfp4_stacks(count, top_k, d, n)]
    for tokens in TOKENS:
        index, weight = next(routings(count, top_k, tokens, False))
        rows, offsets = normal(tokens * top_k, d), sort_choices(index, count)[1]
        yield functools.partial(gemmd.experts, rows[:tokens], gate_up, down, index, weight)
        if tokens in TOKENS[:2]:
            yield functools.partial(gemmd.experts, rows[:tokens], *packed, index, weight)
        yield functools.partial(gemmd.grouped_matmul, rows, gate_up.mT, offsets)
    both, hidden = normal(len(rows), 2 * n), normal(len(rows), n)
    for factors in ((hidden, down.mT), (rows, down), (rows.T, hidden), (both, gate_up), (both.T, rows)):
        yield functools.partial(gemmd.grouped_matmul, *factors, offsets)


def compile_ahead(options):
    """Many at once."""
    with torch.device("cuda"):
        calls = [call for sizes in options.layers for call in first_calls(*sizes)]
        calls += [functools.partial(our_gated, *cases[0]) for _, cases in gated_cases()]
    raced = {own for sizes in options.layers for tokens in TOKENS for own in candidates(*sizes[:2], tokens)}
    calls += [functools.partial(deepest, *own) for own in raced if options.race]
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(lambda call: call() is None, calls))
    torch.cuda.synchronize()


# The least mean, and the least of any one.
TARGETS = {
    "layer": (1.6, 1.2),
    "share of the floor": (0.75, 0),
    "training": (1.25, 0),
    "grouped product": (1.25, 0.97),
    "gated": (1.08, 0),
    "MXFP4": (2.3, 0),
}


def layer_sizes(text):
    sizes = tuple(map(int, text.split(",")))
    if len(sizes) != 4 or not 1 <= sizes[1] <= sizes[0] or min(sizes) < 1 or sizes[2] % 64 or sizes[3] % 64:
        raise argparse.ArgumentTypeError("give four numbers; the widths are multiples of 64")
    return sizes


def verdicts(found):
    met = []
    print("\n| Rows above | Mean | Least | Target |\n|---|---|---|---|")
    for name, (mean, least) in TARGETS.items():
        met.append(geometric_mean(found[name]) >= mean and min(found[name]) >= least)
        verdict = f"at least {mean} and {least}: {'met' if met[-1] else 'MISSED'}"
        print(f"| {name} | {geometric_mean(found[name]):.2f} | {min(found[name]):.2f} | {verdict} |")
    return all(met)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "layers", nargs="*", type=layer_sizes, default=LAYERS, help="as EXPERTS,CHOSEN,WIDTH,EXPERT_WIDTH"
    )
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--race", action="store_true", help="also time other kernels than the planner's")
    options, found = parser.parse_args(), {name: [] for name in TARGETS}
    if not torch.cuda.is_available():
        print("skipped: PyTorch sees no GPU")
        return 0
    with (
        tempfile.TemporaryDirectory(prefix="gemmd-") as folder,
        gpu_daemon(Path(folder) / "cache.db") as daemon,
    ):
        print(f"PyTorch {torch.__version__} on {gemmd.connect(daemon.socket).name}; bf16; microseconds")
        compile_ahead(options)
        print("| Work | PyTorch, µs | gemmd, µs | Ratio | Kernel |\n|---|---|---|---|---|")
        with torch.no_grad(), torch.device("cuda"), torch.cuda.stream(torch.cuda.Stream()):
            for sizes in options.layers:  # first, since the clock stays low for a while after large products
                measure_mxfp4(sizes, options, found)
            for label, cases in gated_cases():
                found["gated"].append(race(label, our_gated, their_gated, cases, options.rounds)[0])
            for sizes in options.layers:
                measure_layer(sizes, options, found)
                torch.cuda.empty_cache()
        met = verdicts(found)
        if importlib.util.find_spec("humming"):
            with ThreadPoolExecutor() as pool:
                races = [own for races in pool.map(prepare_humming, options.layers) for own in races]
            torch.cuda.synchronize()
            print("\n| Work | Humming, µs | gemmd, µs | Ratio | Kernel |\n|---|---|---|---|---|")
            with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
                race_humming(races, options)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
