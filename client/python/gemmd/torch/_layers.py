"""Gated products, grouped products and layers of experts on PyTorch's tensors.

Each has an operator that is one call of libgemmd. The grouped product has derivatives. Where a gradient is
wanted, the other two are composed of differentiable parts instead, which keep the values before the gate.
In eager mode on a GPU, the gate and the sums between the products are libgemmd's passes. Elsewhere they are
PyTorch's operators, which it can trace, transform and fuse by itself.

A quantised weight is passed as its bytes, and its form follows the other arguments; see packed_operand.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from .. import _layers
from .._driver import current_context
from .._errors import BadTypeError, BadValueError
from .._geometry import BIAS, A, B, D
from .._operands import Operand
from .._plans import ALIGNMENT_MAX, Plan, remember, run
from .._product import PLAIN
from . import _dispatch
from ._dequantize import dequantize, packed_operand
from ._operand import TorchOperand, as_tensor, current_stream, has_derivative, refuse_forward_mode
from ._operator import cast

# ---- Beneath autograd ----

# By everything that a plan depends on: the plan, and the result's shape and type.
_shortcuts: dict[Any, tuple[Plan, tuple[int, ...], Any]] = {}
_ROLES = {
    _layers.gated: (A, B, BIAS),
    _layers.grouped: (A, B, _layers.OFFSETS, BIAS),
    _layers.gate: (A, _layers.WEIGHT),
    _layers.gate_gradient: (A, _layers.WEIGHT, B),
    _layers.combine: (A, _layers.INDEX),
    _layers.experts: (
        A,
        B,
        _layers.DOWN,
        _layers.INDEX,
        _layers.WEIGHT,
        BIAS,
        _layers.DOWN_BIAS,
    ),
}


def _describe(kind: Callable[..., _layers.Layer], tensors: Any, option: Any, forms: Any) -> _layers.Layer:
    operands: list[Operand | None] = [None if own is None else TorchOperand(own) for own in tensors]
    for place, form in enumerate(forms, 1):
        if form:
            weight = packed_operand(tensors[place], form)
            operands[place] = weight.transpose() if kind is _layers.grouped else weight
    return kind(*operands, option)


def _compute(kind: Callable[..., _layers.Layer], *arguments: Any) -> Any:
    """`arguments` are those of `kind`, with tensors for operands. A repeated call skips the checks."""
    count = len(_ROLES[kind])
    tensors, option, forms = arguments[:count], arguments[count], arguments[count + 1 :]
    first = tensors[0]
    if not first.is_cuda:
        return _describe(kind, tensors, option, forms).run()
    addresses, parts = [0] * 12, [current_context(), kind, option, *(own and tuple(own) for own in forms)]
    for role, own in zip(_ROLES[kind], tensors, strict=True):
        if own is not None:
            addresses[role] = address = own.data_ptr()
            alignment = address & -address & (ALIGNMENT_MAX - 1)
            parts += role, alignment, own.shape, own.stride(), own.dtype, own.get_device(), own.is_neg()
    if not (shortcut := _shortcuts.get(key := tuple(parts))):
        layer = _describe(kind, tensors, option, forms)
        plans, d = run(layer), layer.d.value
        if plans and not layer.copied and plans[0].context == key[0]:
            remember(_shortcuts, key, (plans[0], d.shape, d.dtype))
        return d
    plan, shape, dtype = shortcut
    d, space = first.new_empty(shape, dtype=dtype), first.new_empty(plan.workspace_bytes, dtype=torch.uint8)
    addresses[D] = d.data_ptr()
    plan.launch(addresses, PLAIN, space.data_ptr(), current_stream(first.get_device()))
    return d


def _define(name: str, schema: str, kind: Callable[..., _layers.Layer], fake: Callable[..., Any]) -> Any:
    def kernel(*arguments: Any) -> Any:
        refuse_forward_mode(name)
        return _compute(kind, *arguments)

    torch.library.define(f"gemmd::{name}", f"({schema}) -> Tensor", tags=torch.Tag.pt2_compliant_tag)
    torch.library.impl(f"gemmd::{name}", ("cpu", "cuda"), kernel)
    torch.library.register_fake(f"gemmd::{name}", fake)
    return getattr(torch.ops.gemmd, name).default


def _shape(weight: Any, form: Any) -> tuple[int, ...]:
    return tuple(form[1:] if form else weight.shape)


def _fake_grouped(a: Any, b: Any, offsets: Any, bias: Any, dtype: Any, form: Any) -> Any:
    shape = (form[1], form[3], form[2]) if form else tuple(b.shape)
    return a.new_empty(_layers.grouped_shape(tuple(a.shape), shape, tuple(offsets.shape)), dtype=dtype)


_gated = _define(
    "gated_linear",
    "Tensor x, Tensor weight, Tensor? bias, str activation, int[]? form",
    _layers.gated,
    lambda x, weight, _, __, form: x.new_empty(_layers.gated_shape(tuple(x.shape), _shape(weight, form))),
)
_grouped = _define(
    "grouped_matmul",
    "Tensor a, Tensor b, Tensor offsets, Tensor? bias, ScalarType? out_dtype, int[]? form",
    _layers.grouped,
    _fake_grouped,
)
_experts = _define(
    "experts",
    "Tensor x, Tensor gate_up, Tensor down, Tensor index, Tensor weight, Tensor? gate_up_bias, "
    "Tensor? down_bias, str activation, int[]? gate_up_form, int[]? down_form",
    _layers.experts,
    lambda x, *_: x.new_empty(x.shape),
)

# ---- Derivatives ----


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    a, b, offsets, bias, _, ctx.form = inputs
    needed = ctx.needs_input_grad
    ctx.save_for_backward(a if needed[1] else None, b if needed[0] else None, offsets)
    ctx.dtype, ctx.bias_dtype = a.dtype, None if bias is None else bias.dtype
    ctx.groups_k, ctx.b_is_column_major = output.dim() == 3, b.stride(-1) != 1


def _backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
    (a, b, offsets), needed, grad = ctx.saved_tensors, ctx.needs_input_grad, grad.to(ctx.dtype)

    def times(left: Any, right: Any) -> Any:
        return _grouped(left, right, offsets, None, None, None)

    grad_a = grad_b = grad_bias = None
    if needed[0] and ctx.form:  # the stack is expanded for as long as this one product takes
        grad_a = times(grad, dequantize(b, ctx.form, ctx.dtype))
    elif needed[0]:
        grad_a = times(b, grad.mT).mT if ctx.groups_k else times(grad, b.mT)
    if needed[1]:  # in b's own layout, which for weights spares autograd a copy
        grad_b = times(grad.mT, a).mT if ctx.b_is_column_major and not ctx.groups_k else times(a.mT, grad)
    if needed[3]:  # 8 rows of ones, so that their columns start on 16 bytes
        ones = grad.new_ones(grad.shape[0], 8).mT
        grad_bias = _grouped(ones, grad, offsets, None, torch.promote_types(ctx.dtype, torch.float32), None)
        grad_bias = grad_bias[:, 0].to(ctx.bias_dtype)
    return grad_a, grad_b, None, grad_bias, None, None


torch.library.register_autograd("gemmd::grouped_matmul", _backward, setup_context=_save)


def apply_gate(values: Any, activation: str) -> Any:
    if activation == "clamped_swiglu":
        gate, up = values.unflatten(-1, (-1, 2)).unbind(-1)
        gate = gate.clamp(max=7)
        return gate * torch.sigmoid(1.702 * gate) * (up.clamp(-7, 7) + 1)
    gate, up = values.chunk(2, -1)
    if activation == "swiglu":
        return functional.silu(gate) * up
    return functional.gelu(gate, approximate="tanh" if activation == "geglu_tanh" else "none") * up


def _has_passes(rows: Any, width: int) -> bool:
    if torch.compiler.is_compiling() or _dispatch.is_intercepted() or type(rows) not in _dispatch.ORDINARY:
        return False
    in_memory = rows.is_cuda and rows.numel() and torch._C._has_storage(rows)  # as batched gradients are not
    return bool(in_memory and width * rows.element_size() % 16 == 0)


def _packed(rows: Any) -> Any:
    usable = rows.is_contiguous() and rows.data_ptr() % 16 == 0
    return rows if usable else rows.clone(memory_format=torch.contiguous_format)


def _plain_gate(values: Any, shares: Any, activation: str) -> Any:
    return apply_gate(values, activation) if shares is None else apply_gate(values, activation) * shares


class _Gate(torch.autograd.Function):  # type: ignore[misc]
    """_plain_gate in one pass over the values, and its gradients in another."""

    @staticmethod
    def forward(ctx: Any, values: Any, shares: Any, activation: str) -> Any:
        ctx.save_for_backward(values, shares)
        ctx.activation = activation
        return _compute(_layers.gate, _packed(values), shares, activation)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        values, shares = ctx.saved_tensors
        if torch.is_grad_enabled() or not _has_passes(grad, grad.shape[1]):  # a pass has no derivative
            inputs = (values,) if shares is None else (values, shares)
            pull = torch.func.vjp(lambda own, by=None: _plain_gate(own, by, ctx.activation), *inputs)[1]
            return (*pull(grad), None, None)[:3]
        both = _compute(_layers.gate_gradient, _packed(values), shares, _packed(grad), ctx.activation)
        width = values.shape[1]
        return both[:, :width], None if shares is None else both[:, width : width + 1], None


def _gate(values: Any, shares: Any, activation: str) -> Any:
    """`shares` is None, or has a factor for each row."""
    *leading, width = values.shape
    if not _has_passes(values, width // 2):
        return _plain_gate(values, shares, activation)
    return _Gate.apply(values.reshape(-1, width), shares, activation).view(*leading, width // 2)


class _Spread(torch.autograd.Function):  # type: ignore[misc]
    """A row for each choice, in the order of the experts. Indexing would be differentiated by atomic adds."""

    @staticmethod
    def forward(ctx: Any, x: Any, tokens: Any, places: Any) -> Any:
        ctx.save_for_backward(tokens, places)
        return x.index_select(0, tokens)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        return _Collect.apply(grad, *ctx.saved_tensors), None, None


class _Collect(torch.autograd.Function):  # type: ignore[misc]
    """The sum of each token's rows: the transpose of _Spread."""

    @staticmethod
    def forward(ctx: Any, rows: Any, tokens: Any, places: Any) -> Any:
        ctx.save_for_backward(tokens, places)
        if _has_passes(rows, rows.shape[1]) and places.shape[1] <= _layers.GROUPS_MAX:
            return _compute(_layers.combine, _packed(rows), places, None)
        chosen = rows.index_select(0, places.flatten())
        return chosen.view(*places.shape, rows.shape[1]).sum(1, dtype=rows.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        return _Spread.apply(grad, *ctx.saved_tensors), None, None


def composed_experts(*arguments: Any, orders: tuple[Any, Any] = (None, None)) -> Any:
    """Choices of no expert are sorted past the last group, where a grouped product gives zeros.

    Where the inputs of gate_up or of down were sorted, its entry in `orders` has a row for each expert.
    """
    x, gate_up, down, index, weight, gate_up_bias, down_bias, activation, *forms = arguments
    refuse_forward_mode("experts")
    (x,), shapes = autocast(x), (_shape(gate_up, forms[0]), _shape(down, forms[1]))
    _layers.check_experts(tuple(x.shape), *shapes, tuple(index.shape), tuple(weight.shape))
    if index.is_floating_point() or index.is_complex() or index.dtype == torch.bool:
        raise BadTypeError(f"index is {index.dtype}, and must be int32 or int64")
    if weight.is_complex():
        raise BadTypeError(f"weight is {weight.dtype}, and must be real")
    count, index = shapes[0][0], index.long()
    if (
        index.is_cpu
        and not (torch.compiler.is_compiling() or _dispatch.is_intercepted())
        and bool((index < 0).any())
    ):
        raise BadValueError(f"index holds {int(index.min())}; for no expert, use a number from {count} up")
    chosen = (index >= 0) & (index < count)
    keys, order = torch.where(chosen, index, count).flatten().short().sort(stable=True)
    numbers = torch.arange(count, dtype=keys.dtype, device=keys.device)
    offsets = torch.searchsorted(keys, numbers, right=True, out_int32=True)
    places = torch.arange(order.shape[0], dtype=torch.int32, device=order.device)
    places = torch.empty_like(places).scatter_(0, order, places)
    routing = order // index.shape[1], places.view(index.shape)
    shares = torch.where(chosen, weight, 0).to(x.dtype).flatten().index_select(0, order).unsqueeze(1)

    def times(rows: Any, stack: Any, bias: Any, form: Any, inputs: Any) -> Any:
        if inputs is not None:
            rows = rows.gather(1, inputs.index_select(0, keys.clamp(max=count - 1).int()).long())
        return _grouped(rows, stack if form else stack.mT, offsets, bias, None, form)

    values = times(_Spread.apply(x, *routing), gate_up, gate_up_bias, forms[0], orders[0])
    hidden = _gate(values, shares if down_bias is None else None, activation)  # a bias must be weighed too
    rows = times(hidden, down, down_bias, forms[1], orders[1])
    return _Collect.apply(rows if down_bias is None else rows * shares, *routing)


# ---- The package's functions, for tensors ----


def autocast(*factors: Any) -> tuple[Any, ...]:
    kind = factors[0].device.type
    if kind in ("cuda", "cpu") and torch.is_autocast_enabled(kind):
        return tuple(cast(own, torch.get_autocast_dtype(kind)) for own in factors)
    return factors


def _call(operator: Any, kind: Callable[..., _layers.Layer], *arguments: Any) -> Any:
    skip = _dispatch.can_skip_dispatcher(arguments[: len(_ROLES[kind])])
    return _compute(kind, *arguments) if skip else operator(*arguments)


def _wants_gradient(*tensors: Any) -> bool:
    return any(own is not None and has_derivative(own) for own in tensors)


def split(weight: Any) -> tuple[Any, tuple[int, ...] | None]:
    """A tensor or a quantised weight, as a tensor and its form."""
    if isinstance(weight, torch.Tensor):
        return weight, None
    return as_tensor(weight._data), (weight._code, *weight.shape)


def gated(x: Any, weight: Any, bias: Any, activation: str) -> Any:
    if not _wants_gradient(x, weight, bias):
        return _call(_gated, _layers.gated, *autocast(x, weight), bias, activation, None)
    _layers.gated_shape(tuple(x.shape), tuple(weight.shape))
    return _gate(_dispatch.matmul(x, weight.T, (None, bias, None, None), None, PLAIN), None, activation)


def quantized_gated(x: Any, weight: Any, bias: Any, activation: str, product: Callable[[], Any]) -> Any:
    """`product` gives the values before the gate, for a gradient or for a weight whose inputs were sorted."""
    _layers.gated_shape(tuple(x.shape), weight.shape)
    if weight._order is not None or _wants_gradient(x, bias):
        return _gate(product(), None, activation)
    data, form = split(weight)
    return _call(_gated, _layers.gated, *autocast(x), data, bias, activation, form)


def grouped(a: Any, b: Any, offsets: Any, bias: Any, out_dtype: Any, form: Any = None) -> Any:
    out_dtype = _dispatch._out_dtype(PLAIN._replace(out_dtype=out_dtype))
    return _call(_grouped, _layers.grouped, *autocast(a, as_tensor(b)), offsets, bias, out_dtype, form)


def experts(*arguments: Any) -> Any:
    arguments = (*autocast(*arguments[:3]), *arguments[3:])
    if _wants_gradient(*arguments[:7]):
        return composed_experts(*arguments)
    return _call(_experts, _layers.experts, *arguments)
