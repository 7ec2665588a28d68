"""torch.ops.gemmd.matmul: its kernel, its shape function and its derivatives."""

import math
from typing import Any, NamedTuple

import torch

from .. import _types
from .._errors import BadValueError
from .._product import Settings
from ._eager import multiply, multiply_for_layer
from ._operand import in_forward_mode, torch_dtype

_NAME = "gemmd::matmul"
torch.library.define(
    _NAME,
    "(Tensor a, Tensor b, Tensor? c=None, Tensor? bias=None, Tensor? scale_a=None, Tensor? scale_b=None, "
    "Scalar alpha=1, Scalar beta=1, str? activation=None, ScalarType? out_dtype=None, str? precision=None, "
    "ScalarType? autocast=None, bool for_layer=False) -> Tensor",
    tags=torch.Tag.pt2_compliant_tag,
)
_operator = torch.ops.gemmd.matmul.default
_AUTOCAST_TYPES = (torch.float32, torch.float16, torch.bfloat16)


class Options(NamedTuple):
    """The operator's arguments after its tensors. It begins as Settings does."""

    alpha: complex = 1
    beta: complex = 1
    activation: str | None = None
    out_dtype: Any = None
    precision: str | None = None
    autocast: Any = None  # a type that a and b are first cast to
    for_layer: bool = False  # whether it stands in for a product of nn.Linear; see multiply_for_layer


def _unpack(arguments: tuple[Any, ...]) -> tuple[Any, Any, tuple[Any, ...], Options]:
    """The dispatcher leaves out trailing arguments that have their default values."""
    extras, options = (*arguments[2:6], None, None, None, None)[:4], Options(*arguments[6:])
    return arguments[0], arguments[1], extras, options._replace(beta=0) if extras[0] is None else options


def cast(tensor: Any, dtype: Any) -> Any:
    """As autocast to `dtype` would, unless that is None."""
    return tensor.to(dtype) if dtype is not None and tensor.dtype in _AUTOCAST_TYPES else tensor


def run_operator(*arguments: Any) -> Any:
    """An operator defined in Python has only a backward pass, and torch.func cannot use even that."""
    if in_forward_mode() or (
        not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active()
    ):
        return _run_transformable(*arguments)
    return _operator(*arguments)


def _kernel(*arguments: Any) -> Any:
    # PyTorch would take the derivative for zero. Inside _Transformable it has this mode switched off.
    if in_forward_mode() and torch._C._is_fwd_grad_enabled():
        raise BadValueError("torch.ops.gemmd.matmul has no forward-mode derivative; call gemmd.matmul")
    a, b, extras, options = _unpack(arguments)
    if options.autocast is not None:
        is_transpose = a.dim() > 1 and a.dtype == b.dtype and a.device == b.device and b.is_set_to(a.mT)
        is_transpose = is_transpose and a.is_floating_point() and a.is_neg() == b.is_neg()
        a = cast(a, options.autocast)
        b = a.mT if is_transpose else cast(b, options.autocast)
    if options.for_layer:
        return multiply_for_layer(a, b, extras[1])
    return multiply(a, b, extras, Settings(*options[:5]))


def _fake(*arguments: Any) -> Any:
    a, b, _, options = _unpack(arguments)
    a = cast(a, options.autocast)
    torch._check(a.dim() > 0 and b.dim() > 0, lambda: "a product needs at least one dimension")
    k = b.shape[-2] if b.dim() > 1 else b.shape[0]
    torch._check(a.shape[-1] == k, lambda: f"cannot multiply shapes {tuple(a.shape)} and {tuple(b.shape)}")
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    dtype = options.out_dtype or torch_dtype(_types.require(a.dtype, "a").default_output)
    return a.new_empty((*batch, *a.shape[-2:-1], *b.shape[1:][-1:]), dtype=dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    """Keeps only the tensors that a wanted gradient reads: a frozen layer's input is not among them."""
    a, b, (c, bias, *scales), ctx.options = _unpack(tuple(inputs))
    activation, needed = ctx.options.activation, (*ctx.needs_input_grad, False, False, False, False)
    ctx.shapes_and_types = [
        None if own is None else (own.shape, own.dtype) for own in (a, b, c, bias, *scales)
    ]
    ctx.b_is_column_major = b.stride(-1) != 1
    if activation in (None, "relu") and not in_forward_mode():
        for_scales = needed[4] or needed[5]
        a, b = a if needed[1] or for_scales else None, b if needed[0] or for_scales else None
        c = bias = None
    saved = a, b, c, bias, *scales, output if activation == "relu" else None
    ctx.save_for_backward(*saved)
    if in_forward_mode():
        ctx.save_for_forward(*saved)


def _silu_backward(grad: Any, before: Any) -> Any:
    sigmoid = before.to(torch.promote_types(before.dtype, torch.float32)).sigmoid()
    return (grad * sigmoid * (1 + before * (1 - sigmoid))).to(grad.dtype)


# From the gradient of an activation's output, and its input. This is the package's only list of activations.
_ACTIVATION_BACKWARD: dict[str, Any] = {
    "relu": lambda grad, before: grad * (before > 0),
    "silu": _silu_backward,
    "gelu": lambda grad, before: torch.ops.aten.gelu_backward(grad, before),
    "gelu_tanh": lambda grad, before: torch.ops.aten.gelu_backward(grad, before, approximate="tanh"),
}


def activation_backward(activation: str, grad: Any, before: Any) -> Any:
    if activation not in _ACTIVATION_BACKWARD:
        raise BadValueError(f"gemmd has no derivative of the activation {activation!r}")
    return _ACTIVATION_BACKWARD[activation](grad, before)


def _before_activation(grad: Any, saved: tuple[Any, ...], options: Options) -> Any:
    """The fused product never stored the activation's input, so all but relu compute it again."""
    *tensors, output = saved
    if options.activation is None:
        return grad
    if options.activation == "relu":
        return grad * (output > 0)
    before = run_operator(*tensors, *options._replace(activation=None))
    return activation_backward(options.activation, grad, before)


def _as_matrix(tensor: Any) -> Any:
    """Not by `flatten`, which autograd's batched gradients lack."""
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def _input_gradients(ctx: Any, grad: Any, a: Any, b: Any, shapes: list[Any]) -> list[Any]:
    """`grad` and the shapes are of matrices, or of batches of them."""
    options, dtype = ctx.options, ctx.shapes_and_types[0][1]
    if options.autocast is not None and dtype in _AUTOCAST_TYPES:
        dtype = options.autocast
    grad = grad.to(dtype) if dtype.itemsize > 1 else grad  # fp8 is too coarse for a gradient
    alpha = options.alpha.conjugate() if isinstance(options.alpha, complex) else options.alpha
    plain = Options(alpha, precision=options.precision, for_layer=options.for_layer)

    def times(left: Any, right: Any) -> Any:
        return run_operator(left, right, None, None, None, None, *plain)

    grad_a = times(grad, b.to(grad.dtype).mH).sum_to_size(shapes[0]) if ctx.needs_input_grad[0] else None
    if not ctx.needs_input_grad[1]:
        return [grad_a, None]
    a = a.to(grad.dtype)
    if len(shapes[1]) == 2:  # the batch joins k, so that the kernel adds over it
        a, grad = _as_matrix(a), _as_matrix(grad)
    # In b's own layout, which for a layer's weight spares autograd a copy.
    grad_b = times(grad.mT, a.conj()).mT if ctx.b_is_column_major else times(a.mH, grad)
    return [grad_a, grad_b.sum_to_size(shapes[1])]


def _backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
    options, saved = ctx.options, ctx.saved_tensors
    a, b, _, _, scale_a, scale_b, _ = saved
    shapes = [own and own[0] for own in ctx.shapes_and_types]
    needed = (*ctx.needs_input_grad, *(False,) * 4)
    grad = _before_activation(grad, saved, options)
    beta = options.beta.conjugate() if isinstance(options.beta, complex) else options.beta
    grad_c = (beta * grad).sum_to_size(shapes[2]) if needed[2] else None

    if len(shapes[1]) == 1:
        b, grad, shapes[1] = None if b is None else b.unsqueeze(-1), grad.unsqueeze(-1), (*shapes[1], 1)
    if len(shapes[0]) == 1:
        a, grad, shapes[0] = None if a is None else a.unsqueeze(0), grad.unsqueeze(-2), (1, *shapes[0])
    grad_bias = grad.sum_to_size(shapes[3]) if needed[3] else None

    # Each scale in the shape that broadcasts to the result.
    scales = [
        scale_a.unsqueeze(-1) if scale_a is not None and scale_a.dim() == 1 else scale_a,
        scale_b.mT if scale_b is not None and scale_b.shape[1:] == (1,) else scale_b,
    ]
    grad_scales = [None, None]
    for own, scale in enumerate(scales):
        if needed[4 + own]:
            others = (None, scale_b) if own == 0 else (scale_a, None)
            rest = run_operator(a, b, None, None, *others, *options._replace(activation=None))
            grad_scales[own] = (grad * rest.conj()).real.sum_to_size(scale.shape)
    for scale in scales:
        grad = grad if scale is None else (grad * scale).to(grad.dtype)

    gradients = [*_input_gradients(ctx, grad, a, b, shapes), grad_c, grad_bias, *grad_scales]
    shaped = [
        None if own is None else _like(own, *like)
        for own, like in zip(gradients, ctx.shapes_and_types, strict=True)
    ]
    return (*shaped, *(None for _ in options))[: len(ctx.needs_input_grad)]


def _like(gradient: Any, shape: Any, dtype: Any) -> Any:
    return (gradient if dtype.is_complex else gradient.real).reshape(shape).to(dtype)


def _tangent(ctx: Any, *tangents: Any) -> Any:
    """Before the activation, the product is linear in each tensor."""
    # PyTorch runs this with forward mode off, so an outer jvp would see zeros.
    transforms = torch._C._functorch.get_interpreter_stack() or ()
    if sum(own.key() == torch._C._functorch.TransformType.Jvp for own in transforms) > 1:
        raise BadValueError(
            "forward mode cannot be nested; use forward over reverse, as torch.func.hessian does"
        )
    saved, linear = ctx.saved_tensors, ctx.options._replace(activation=None)
    a, b, _, _, *scales, _ = saved
    first = torch.zeros_like(a) if tangents[0] is None else tangents[0]
    total = run_operator(first, b, *tangents[2:4], *scales, *linear)
    for role in (1, 4, 5):
        if tangents[role] is not None:
            factors = [a, b, None, None, *scales]
            factors[role] = tangents[role]
            total = total + run_operator(*factors, *linear)
    return _before_activation(total, saved, ctx.options)


class _Transformable(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True
    setup_context = staticmethod(_save)
    backward = staticmethod(_backward)
    jvp = staticmethod(_tangent)

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return _operator(*arguments)


@torch._disable_dynamo  # type: ignore[untyped-decorator]
def _run_transformable(*arguments: Any) -> Any:
    """torch.compile cannot trace a jvp, so this breaks its graph."""
    return _Transformable.apply(*arguments)


torch.library.impl(_NAME, ("cpu", "cuda"), _kernel)
torch.library.register_fake(_NAME, _fake)
torch.library.register_autograd(_NAME, _backward, setup_context=_save)
# The kernels conjugate as they read. PyTorch would otherwise copy a.mH, which would no longer be a's memory.
_library = torch.library.Library("gemmd", "IMPL")
_library.impl("matmul", torch.library.fallthrough_kernel, "Conjugate")
