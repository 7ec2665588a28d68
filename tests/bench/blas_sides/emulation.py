"""The program of blas_emulation.py: one product of heap arrays, in several ways."""

import time

import numpy as np

import gemmd

SAMPLED_SIDE = 8


class Product:
    def __init__(self, dtype, side):
        self.a = np.empty((side, side), dtype)
        np.random.default_rng(0).standard_normal(out=self.a.view(float))
        self.b, self.d = self.a[::-1].copy(), np.ones_like(self.a)
        self.sample = slice(None, None, -(-side // SAMPLED_SIDE))
        x, y = (lines[self.sample].astype(np.clongdouble) for lines in (self.a, self.b.T))
        self.exact, self.size = (x[:, None] * y).sum(2), np.abs(x) @ np.abs(y).T
        self.tensors = [gemmd.put(matrix) for matrix in (self.a, self.b, self.d)]

    def on_heap(self, multiply, **options):
        """The seconds, and the mean error of some results as a share of |A||B|."""
        self.d[self.sample, self.sample] = np.nan
        began = time.perf_counter()
        multiply(self.a, self.b, out=self.d, **options)
        seconds = time.perf_counter() - began
        return seconds, float(np.mean(np.abs(self.d[self.sample, self.sample] - self.exact) / self.size))

    def resident(self, **options):
        began = time.perf_counter()
        gemmd.matmul(*self.tensors[:2], out=self.tensors[2], **options)
        return time.perf_counter() - began, 0


def prepare(dtype, side):
    global product
    product = None  # its memory is free before the next takes any
    product = Product(dtype, side)
