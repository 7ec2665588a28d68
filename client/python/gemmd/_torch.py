"""gemmd.matmul on PyTorch tensors: through torch.ops.gemmd.matmul wherever PyTorch has to see the product."""

from typing import Any

import torch

from . import _api, _cuda, _types
from . import _library as c
from ._errors import BadValueError
from ._operands import Operand
from ._operator import in_forward_mode, run_operator
from ._product import Settings, beta_for, number, option
from ._tensors import TorchOperand, torch_dtype

_ORDINARY = (torch.Tensor, torch.nn.Parameter)
_AUTOCAST_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_REALS = (int, float)
_PLAIN = Settings(1, 0, None, None, None)

_is_compiling = torch.compiler.is_compiling
_is_grad_enabled = torch.is_grad_enabled
_is_autocast_enabled = torch._C._is_any_autocast_enabled
_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_transformed = torch._C._are_functorch_transforms_active
_tracing_state = torch._C._get_tracing_state


def has_derivative(tensor: Any) -> bool:
    if in_forward_mode() and torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        return True
    return bool(tensor.requires_grad and _is_grad_enabled())


def operand_without_gradient(tensor: Any) -> Operand:
    if has_derivative(tensor):
        raise BadValueError(
            "gradients do not pass through `out`, lists, NumPy arrays or resident tensors; "
            "detach the tensor, or use torch.no_grad()"
        )
    return TorchOperand(tensor)


def mark_written(tensor: Any) -> None:
    """Lets autograd notice that a tensor which it saved has changed."""
    if not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)


def _are_unwatched(tensors: tuple[Any, ...]) -> bool:
    """Whether the dispatcher, which costs more than a launch, would do nothing but call us."""
    if (
        _is_compiling()
        or _dispatch_modes()
        or _is_transformed()
        or _is_autocast_enabled()
        or _tracing_state()
        or in_forward_mode()
    ):
        return False
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in _ORDINARY or (tensor.requires_grad and _is_grad_enabled())
        ):
            return False
    return True


def _autocast(tensor: Any) -> Any:
    kind = tensor.device.type
    enabled = kind in ("cuda", "cpu") and torch.is_autocast_enabled(kind)
    return (
        tensor.to(torch.get_autocast_dtype(kind)) if enabled and tensor.dtype in _AUTOCAST_TYPES else tensor
    )


def _name(choices: dict[str | None, int], name: Any, what: str) -> str | None:
    return list(choices)[option(choices, name, what)]


def _through_operator(a: Any, b: Any, extras: tuple[Any, ...], settings: Settings) -> Any:
    alpha, beta, activation, out_dtype, precision = settings
    if not (out_dtype is None or isinstance(out_dtype, torch.dtype)):
        out_dtype = torch_dtype(_types.require(out_dtype, "out_dtype"))
    activation, precision = (
        _name(c.ACTIVATIONS, activation, "activation"),
        _name(c.PRECISIONS, precision, "precision"),
    )
    return run_operator(_autocast(a), _autocast(b), *extras, alpha, beta, activation, out_dtype, precision)


def matmul(
    a: Any,
    b: Any,
    c: Any,
    alpha: Any,
    beta: Any,
    bias: Any,
    activation: Any,
    scale_a: Any,
    scale_b: Any,
    out: Any,
    out_dtype: Any,
    precision: Any,
) -> Any:
    if (
        c is beta is bias is activation is scale_a is scale_b is out is out_dtype is precision is None
        and type(alpha) is int
        and alpha == 1
        and a.is_cuda
        and b is not None
        and _are_unwatched((a, b))
    ):
        return _cuda.multiply(a, b, None, _PLAIN)

    # A number on the host would have to travel to the GPU, which a captured graph does not allow.
    alpha = number(alpha, "alpha")
    if isinstance(scale_a, _REALS):
        alpha, scale_a = alpha * scale_a, None
    if isinstance(scale_b, _REALS):
        alpha, scale_b = alpha * scale_b, None
    settings = Settings(alpha, beta_for(c, beta), activation, out_dtype, precision)
    extras = c, bias, scale_a, scale_b
    if out is None and a.is_cuda and b is not None and _are_unwatched((a, b, *extras)):
        return _cuda.multiply(a, b, extras, settings)
    if isinstance(b, torch.Tensor) and all(
        extra is None or isinstance(extra, torch.Tensor) for extra in extras
    ):
        if out is None:
            return _through_operator(a, b, extras, settings)
        if _is_compiling():
            return out.copy_(_through_operator(a, b, extras, Settings(*settings[:3], out.dtype, precision)))
    return _api.multiply_values(a, b, c, out, bias, scale_a, scale_b, settings)
