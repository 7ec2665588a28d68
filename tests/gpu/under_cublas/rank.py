"""One rank of a job, which makes one product that should be taken."""

import torch

a, b = (torch.randn(2048, 2048, device="cuda") for _ in "ab")
assert (a @ b - a.double() @ b.double()).abs().max() < 1e-3
