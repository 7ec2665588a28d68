"""Products with quantised weights on PyTorch's tensors: torch.ops.gemmd.quantized_linear, and its layer.

The operator takes a weight as its packed bytes, its packed type's number, n and k.
"""

from typing import Any

import torch

from .._errors import BadTypeError, BadValueError
from .._layers import GATES
from .._product import Settings
from .._types import packed_type
from ._dequantize import dequantize
from ._dispatch import can_skip_dispatcher
from ._eager import multiply
from ._layers import autocast, quantized_gated
from ._operand import as_tensor, refuse_forward_mode
from ._operator import activation_backward

torch.library.define(
    "gemmd::quantized_linear",
    "(Tensor x, Tensor data, int type, int n, int k, Tensor? bias, str? activation) -> Tensor",
    tags=torch.Tag.pt2_compliant_tag,
)
_operator = torch.ops.gemmd.quantized_linear.default


def _multiply(x: Any, data: Any, type: int, n: int, k: int, bias: Any, activation: str | None) -> Any:
    extras = None if bias is None else (None, bias, None, None)
    return multiply(x, data, extras, Settings(1, 0, activation, None, None, (type, n, k)))


def _kernel(*arguments: Any) -> Any:
    refuse_forward_mode("linear with a quantised weight")
    return _multiply(*arguments)


def _fake(x: Any, data: Any, type: int, n: int, k: int, bias: Any, activation: str | None) -> Any:
    torch._check(
        x.dim() > 0 and x.shape[-1] == k, lambda: f"x has shape {tuple(x.shape)}, and needs {k} columns"
    )
    return x.new_empty((*x.shape[:-1], n))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    x, data, *ctx.weight, bias, ctx.activation = inputs
    ctx.bias = None if bias is None else (bias.shape, bias.dtype)
    ctx.save_for_backward(data, *((x, bias) if ctx.activation else ()))


def _backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
    """The weight is expanded for as long as this one product takes."""
    data, *inputs = ctx.saved_tensors
    if ctx.activation:
        grad = activation_backward(
            ctx.activation, grad, _operator(inputs[0], data, *ctx.weight, inputs[1], None)
        )
    grad_x = grad_bias = None
    if ctx.needs_input_grad[0]:
        grad_x = grad @ dequantize(data, ctx.weight, grad.dtype)
    if ctx.needs_input_grad[5]:
        grad_bias = grad.reshape(-1, grad.shape[-1]).sum(0).reshape(ctx.bias[0]).to(ctx.bias[1])
    return grad_x, None, None, None, None, grad_bias, None


torch.library.impl("gemmd::quantized_linear", ("cpu", "cuda"), _kernel)
torch.library.register_fake("gemmd::quantized_linear", _fake)
torch.library.register_autograd("gemmd::quantized_linear", _backward, setup_context=_save)


def linear(
    x: Any, data: Any, order: Any, weight: tuple[int, int, int], bias: Any, activation: str | None
) -> Any:
    if order is not None and x.shape[-1:] == order.shape:  # another shape is refused below
        x = x.index_select(-1, order)
    if can_skip_dispatcher((x, data, bias)):
        return _multiply(x, data, *weight, bias, activation)
    return _operator(*autocast(x), data, *weight, bias, activation)


def linear_by(x: Any, weight: Any, bias: Any, activation: str | None) -> Any:
    """gemmd.linear."""
    parts = as_tensor(weight._data), as_tensor(weight._order), (weight._code, *weight.shape), bias
    if activation not in GATES:
        return linear(x, *parts, activation)
    return quantized_gated(x, weight, bias, activation, lambda: linear(x, *parts, None))


def _check_forms(module: Any, state: Any, prefix: str, *_: Any) -> None:
    if (saved := state.get(f"{prefix}forms")) is not None and saved.tolist() != module.forms.tolist():
        own, other = (
            " and ".join(
                f"{packed_type(type).name} of shape {tuple(shape)}" for type, *shape in forms.tolist()
            )
            for forms in (module.forms, saved)
        )
        raise BadValueError(f"{prefix}forms: the state has {other}, and the layer has {own}")


def record_forms(module: Any, forms: Any, device: Any) -> None:
    """Packed types may have one size, so a state dict must say which its bytes are."""
    module.register_buffer("forms", torch.tensor(forms, dtype=torch.int32, device=device))
    module._register_load_state_dict_pre_hook(_check_forms, with_module=True)  # public only from 2.5


class QuantizedLinear(torch.nn.Linear):  # type: ignore[misc]
    """nn.Linear with a gemmd.QuantizedWeight. Its `weight` is a buffer of the packed bytes, and is frozen."""

    def __init__(self, weight: Any, bias: Any = None) -> None:
        torch.nn.Module.__init__(self)  # nn.Linear's own would make a dense weight
        if not hasattr(weight, "_code") or weight.ndim != 2:
            raise BadTypeError(f"weight must be one gemmd.QuantizedWeight, not {weight!r}")
        self.out_features, self.in_features = weight.shape
        self._weight = weight._code, self.out_features, self.in_features
        self.register_buffer("weight", as_tensor(weight._data))
        self.register_buffer("order", as_tensor(weight._order))
        record_forms(self, [self._weight], self.weight.device)
        keep = bias is None or isinstance(bias, torch.nn.Parameter)
        self.register_parameter("bias", bias if keep else torch.nn.Parameter(as_tensor(bias)))

    def reset_parameters(self) -> None:
        """Random bytes would be no weight."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return linear(input, self.weight, self.order, self._weight, self.bias, None)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, type={packed_type(self._weight[0]).name}"
