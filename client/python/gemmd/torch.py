"""PyTorch layers whose products run on gemmd's kernels. Importing this registers torch.ops.gemmd.matmul."""

from typing import Any, TypeVar

import torch

from . import _torch  # noqa: F401
from ._api import linear

__all__ = ["Linear", "swap_linear"]

Model = TypeVar("Model", bound=torch.nn.Module)


class Linear(torch.nn.Linear):  # type: ignore[misc]
    def forward(self, input: Any) -> Any:
        return linear(input, self.weight, self.bias)


def swap_linear(model: Model) -> Model:
    """Turns each nn.Linear of the model into ours, in place, and returns the model.

    Parameters, tied weights, hooks and the state dict stay as they are. Subclasses of nn.Linear are left
    alone, since they may compute something else.
    """
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.__class__ = Linear
    return model
