"""Runs the kernels of layers, each array in an allocation of its own, so that memcheck sees every overrun.

It does without PyTorch, which pools its memory and takes long to start under compute-sanitizer.
"""

import functools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gemmd import _arrays, _driver, _types
from gemmd._gpu_arrays import GpuArray
from support import layers
from support.layers import BF16


def put(array):
    with _driver.context_on(0):
        home = _arrays.operand_of(GpuArray((1,), _types.S8, 0))
    memory = array if array.flags.c_contiguous else array.swapaxes(-1, -2)
    made = home.from_host(memory.reshape(-1).view(np.int8))
    made.shape, made.dtype = array.shape, array.dtype
    made.__cuda_array_interface__.update(shape=array.shape, strides=array.strides, typestr=array.dtype.str)
    return made


ON = layers.Place(put, lambda array: _arrays.operand_of(array).numpy())


def cases(capability):
    for kernel in layers.SM90_KERNELS + layers.OTHER_KERNELS:
        if layers.fits(kernel, capability):
            yield functools.partial(layers.check_kernel, ON, kernel)
    for method, kernel in layers.QUANTIZED_KERNELS:
        if layers.fits(kernel, capability):
            yield functools.partial(layers.check_quantized_kernel, ON, method, kernel)
    yield functools.partial(layers.check_bad_routing, ON, BF16)
    yield functools.partial(layers.check_experts, ON, 0, BF16, "swiglu", 1024, 3, 700, 13, 5)
    yield functools.partial(layers.check_combine, ON, 0, BF16, 33, 9, 72)
    for name in ("swiglu", "clamped_swiglu"):
        yield functools.partial(layers.check_gate_passes, ON, 0, BF16, name, 5, 1032, True)


if __name__ == "__main__":
    _driver.call("cuInit", 0)
    with ThreadPoolExecutor(16) as pool:  # so that their kernels are compiled side by side
        done = list(pool.map(lambda case: case(), cases(tuple(map(int, sys.argv[1:])))))
    print(f"{len(done)} cases passed")
