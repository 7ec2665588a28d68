"""The products. PyTorch's part is imported when its first tensor arrives."""

from typing import Any

import numpy as np

import gemmd

from ._errors import BadTypeError, BadValueError
from ._operands import NumpyOperand, Operand
from ._product import Settings, beta_for, multiply_in_daemon, number
from ._resident import ResidentOperand, Tensor, upload


def operand_of(value: Any) -> Operand:
    if isinstance(value, Tensor):
        return ResidentOperand(value)
    if hasattr(value, "is_cuda"):
        return gemmd._torch.operand_without_gradient(value)
    return NumpyOperand(value)


def matmul(
    a: Any,
    b: Any,
    *,
    c: Any = None,
    alpha: complex = 1,
    beta: complex | None = None,
    bias: Any = None,
    activation: str | None = None,
    scale_a: Any = None,
    scale_b: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    precision: str | None = None,
) -> Any:
    """activation(alpha * (scale_a * a) @ (scale_b * b) + beta * c + bias), of the same kind as `a`.

    Operands are NumPy arrays, PyTorch tensors or resident tensors, and broadcast as in numpy.matmul.
    `beta` is 1 with `c`, else 0. `bias` has length n. `activation` is "relu", "silu", "gelu" or "gelu_tanh".
    A scale is one number, or one for each row of `a` or column of `b`. `precision` is "tf32" or "strict".
    """
    if hasattr(a, "is_cuda"):
        return gemmd._torch.matmul(
            a, b, c, alpha, beta, bias, activation, scale_a, scale_b, out, out_dtype, precision
        )
    settings = Settings(number(alpha, "alpha"), beta_for(c, beta), activation, out_dtype, precision)
    return multiply_values(a, b, c, out, bias, scale_a, scale_b, settings)


def multiply_values(
    a: Any, b: Any, c: Any, out: Any, bias: Any, scale_a: Any, scale_b: Any, settings: Settings
) -> Any:
    if not (out is None or isinstance(out, np.ndarray | Tensor) or hasattr(out, "is_cuda")):
        raise BadTypeError(f"out must be an array or a tensor, not {type(out).__name__}")
    optional = [None if value is None else operand_of(value) for value in (c, out, bias, scale_a, scale_b)]
    operands = [operand_of(a), operand_of(b), *optional]
    if getattr(a, "is_cuda", False):
        result = gemmd._cuda.multiply_operands(operands, settings)
    else:
        result = multiply_in_daemon(operands, settings)
    if hasattr(out, "is_cuda"):
        gemmd._torch.mark_written(out)
    return result if out is None else out


def linear(x: Any, weight: Any, bias: Any = None, *, activation: str | None = None) -> Any:
    """activation(x @ weight.T + bias), as torch.nn.functional.linear."""
    if not hasattr(weight, "ndim"):
        weight = np.asarray(weight)
    if weight.ndim not in (1, 2):
        raise BadValueError(
            f"weight has shape {tuple(weight.shape)}, and must be (out_features, in_features)"
        )
    return matmul(x, weight.T if weight.ndim == 2 else weight, bias=bias, activation=activation)


def put(array: Any, name: str | None = None, shared: bool = False) -> Tensor:
    """Copies a vector, a matrix or a batch of matrices to the daemon's device, to be an operand there.

    A named tensor is immutable and lasts until `remove`. With `shared`, every user may `get` it.
    """
    if hasattr(array, "is_cuda"):
        return upload(operand_of(array.detach().cpu()), name, shared)
    return upload(NumpyOperand(array), name, shared)
