"""PyTorch tensors as operands."""

from typing import Any

import torch

from . import _types
from ._errors import BadTypeError
from ._geometry import Shape, View
from ._operands import Operand
from ._types import ElementType


def torch_dtype(type: ElementType) -> Any:
    return getattr(torch, type.array_name)


class TorchOperand(Operand):
    promotes = False

    def __init__(self, tensor: Any) -> None:
        if tensor.layout != torch.strided or tensor.is_nested or not (tensor.is_cuda or tensor.is_cpu):
            raise BadTypeError(
                f"gemmd takes dense CPU and CUDA tensors, not {tensor.layout} on {tensor.device}"
            )
        self.value, self.type = tensor, _types.find(tensor.dtype)
        self.view = View(tuple(tensor.shape), tensor.stride())
        self.address, self.place = tensor.data_ptr(), str(tensor.device)
        self.plain, self.conjugate = not tensor.is_neg(), tensor.is_conj()

    @property
    def generality(self) -> int:
        return 2 if self.value.is_complex() else int(self.value.is_floating_point())

    def packed(self, type: ElementType, shape: Shape) -> Operand:
        copy = self.new(type, shape)
        copy.assign(self)
        return copy

    def new(self, type: ElementType, shape: Shape) -> Operand:
        return TorchOperand(self.value.new_empty(shape, dtype=torch_dtype(type)))

    def assign(self, source: Operand) -> None:
        self.value.detach().copy_(source.value.detach())
