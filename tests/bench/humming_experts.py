"""The two products of a layer of MXFP4 experts, by Humming's indexed kernels, for experts.py."""

import torch
from humming.layer import HummingLayer
from humming.tune import get_heuristics_config

INDEXED = {"gemm_type": "indexed"}


def stack(codes, scales):
    """From [experts, n, k / 32, 16] and [experts, n, k / 32]. Humming pads widths as vLLM asks it to."""
    count, n, groups = scales.shape
    options = {"pad_n_to_multiple": 256, "pad_k_to_multiple": 128, "torch_dtype": torch.bfloat16}
    layer = HummingLayer(n, 32 * groups, {"quant_method": "mxfp4"}, num_experts=count, **options).cuda()
    layer.load_from_tensors({"weight": codes.flatten(2), "weight_scale": scales})
    layer.transform()
    return layer


def product(layer, index, top_k):
    """A function of the product's input. Its lists of each tile's choices and expert are made here, once."""
    choices = index.flatten().tolist()
    tuning = get_heuristics_config(layer.humming_config, len(choices), **INDEXED)
    height, rows, experts = tuning["block_shape"][0], [], []
    for expert in sorted(set(choices)):
        own = [place for place, chosen in enumerate(choices) if chosen == expert]
        rows += own + [len(choices)] * (-len(own) % height)
        experts += [expert] * (len(rows) // height - len(experts))
    lists = {"sorted_ids": rows, "expert_ids": experts, "num_tokens_padded": len(rows)}
    lists = {name: torch.tensor(own, dtype=torch.int32, device=index.device) for name, own in lists.items()}
    return lambda x: layer(x, top_k=top_k, compute_config=INDEXED, tuning_config=tuning, **lists)


def prepare(stacks, x, index, weight):
    """The whole layer's result, and a call that runs its two products alone."""
    first, second = product(stacks[0], index, index.shape[1]), product(stacks[1], index, 1)
    gate, up = first(x).chunk(2, -1)
    hidden = torch.nn.functional.silu(gate) * up
    result = (second(hidden).unflatten(0, index.shape) * weight.unsqueeze(2)).sum(1)
    return result, lambda: (first(x), second(hidden))
