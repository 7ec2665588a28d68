"""Runs the daemon's plans on CUDA tensors, in PyTorch's context and on its current stream.

`multiply` is the warm path, where a microsecond is a tenth of the whole: it looks a product up by everything
that its plan depends on, and launches it. All checking happens the first time, in Product.
"""

import ctypes
import functools
import threading
from collections.abc import Sequence
from ctypes import byref, c_int, c_void_p
from typing import Any

import torch

from . import _library as c
from ._connection import current, latest, release_with
from ._errors import Error
from ._geometry import A, D
from ._library import ARGUMENTS, check, interruptible, library
from ._operands import Operand
from ._product import Product, Settings
from ._tensors import TorchOperand, torch_dtype

REMEMBERED_MAX = 4096
_ALIGNMENT_MAX = 256
_ALIGNMENT_BITS = _ALIGNMENT_MAX - 1
_ARGUMENT_BYTES, _pack = ARGUMENTS.size, ARGUMENTS.pack


def _public_stream(device: int) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream)


# The private form is thirty times quicker.
_current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", _public_stream)


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call_driver(name: str, *arguments: Any) -> None:
    if result := getattr(_driver(), name)(*arguments):
        raise Error(f"{name} failed with CUDA error {result}", "device")


class _ContextReader(threading.local):
    """What a thread needs to ask for its context, made once."""

    @functools.cached_property
    def parts(self) -> tuple[Any, Any, c_void_p]:
        context = c_void_p()
        return _driver().cuCtxGetCurrent, byref(context), context


_reader = _ContextReader()


def _current_context() -> int | None:
    ask, place, context = _reader.parts
    ask(place)
    return context.value


@functools.cache
def _primary_context(index: int) -> c_void_p:
    device, context = c_int(), c_void_p()
    _call_driver("cuDeviceGet", byref(device), index)
    _call_driver("cuDevicePrimaryCtxRetain", byref(context), device)
    return context


def _bind_context(index: int) -> int | None:
    """CUDA's runtime gives a thread its context only with the first call that needs one."""
    if not _current_context():
        _call_driver("cuCtxSetCurrent", _primary_context(index))
    return _current_context()


class _Plan:
    def __init__(self, gemm: c.Gemm, context: int | None) -> None:
        connection = current()
        self.handle, self.result = c_void_p(), c.Result()

        def create() -> None:
            _call_driver("cuCtxSetCurrent", c_void_p(context))
            check(library().gemmd_plan_create(connection.handle, byref(gemm), byref(self.handle)))
            release_with(self, library().gemmd_plan_destroy, self.handle)
            check(library().gemmd_plan_describe(self.handle, byref(self.result)))

        interruptible(create)
        self.workspace_bytes = library().gemmd_plan_workspace_size(self.handle)
        self._launch = library().gemmd_plan_launch

    def launch(self, d: Any, addresses: Sequence[int], alpha: complex, beta: complex) -> None:
        size = self.workspace_bytes
        # PyTorch's allocator orders reuse by stream, and keeps a captured graph's memory for the graph.
        workspace = d.new_empty(size, dtype=torch.uint8) if size else None
        start = 0 if workspace is None else workspace.data_ptr()
        stream = _current_stream(d.get_device())
        arguments = _pack(
            _ARGUMENT_BYTES, *addresses, alpha.real, beta.real, alpha.imag, beta.imag, start, size, stream
        )
        if status := self._launch(self.handle, arguments):
            check(status)
        latest.result = self.result


_plans: dict[tuple[int | None, bytes], _Plan] = {}
# By the arguments of `multiply`: the plan, and the result's shape and, unless it is A's, type.
_shortcuts: dict[Any, tuple[_Plan, tuple[int, ...], Any]] = {}


def _remember(table: dict[Any, Any], key: Any, value: Any) -> None:
    if len(table) >= REMEMBERED_MAX:
        for oldest in list(table)[: REMEMBERED_MAX // 8]:
            table.pop(oldest, None)
    table[key] = value


def _plan_for(call: c.Gemm, context: int | None) -> _Plan:
    """Serves any addresses aligned as the call's are, and any scalars that are zero where its are."""
    gemm = c.Gemm.from_buffer_copy(call)
    for operand in gemm.operands:
        bits = (operand.data or 0) | _ALIGNMENT_MAX
        operand.data, operand.alignment = None, bits & -bits if operand.type else 0
    general = c.Gemm.from_buffer_copy(gemm)
    for scalar in ("alpha", "beta", "alpha_imag", "beta_imag"):
        setattr(general, scalar, getattr(gemm, scalar) != 0)
    key = context, bytes(general)
    plan = _plans.get(key)
    if not plan:
        _remember(_plans, key, plan := _Plan(gemm, context))
    return plan


def _run(product: Product) -> tuple[list[_Plan], int | None]:
    """Returns the plans that it launched, and their context."""
    operand = product.operands[D]
    assert operand
    d, plans = operand.value, []
    with torch.cuda.device_of(d):
        context = _bind_context(d.get_device())
        for call in product.calls():
            plans.append(_plan_for(call, context))
            plans[-1].launch(d, [entry.data or 0 for entry in call.operands], *product.settings[:2])
    return plans, context


def multiply_operands(operands: Sequence[Operand | None], settings: Settings) -> Any:
    product = Product(operands, settings)
    _run(product)
    return product.finish()


def multiply(a: Any, b: Any, extras: tuple[Any, ...] | None, settings: Settings) -> Any:
    """`extras` is None, or c, bias, scale_a and scale_b, each a tensor or None."""
    addresses = [0] * 7
    parts: list[Any] = [_current_context(), settings]
    for role, tensor in enumerate((a, b, extras[0], None, *extras[1:]) if extras else (a, b)):
        if tensor is not None:
            addresses[role] = address = tensor.data_ptr()
            alignment = address & -address & _ALIGNMENT_BITS
            parts += (
                role,
                alignment,
                tensor.shape,
                tensor.stride(),
                tensor.dtype,
                tensor.get_device(),
                tensor.is_neg(),
            )
    shortcut = _shortcuts.get(key := tuple(parts))
    if not shortcut:
        return _multiply_first_time(key, (a, b), extras or (None,) * 4, settings)
    plan, shape, dtype = shortcut
    # PyTorch parses separate numbers in half the time of a tuple.
    d = a.new_empty(*shape) if dtype is None else a.new_empty(*shape, dtype=dtype)
    addresses[D] = d.data_ptr()
    plan.launch(d, addresses, settings[0], settings[1])
    return d


def _multiply_first_time(
    key: tuple[Any, ...], inputs: tuple[Any, Any], extras: tuple[Any, ...], settings: Settings
) -> Any:
    tensors = (*inputs, extras[0], None, *extras[1:])
    product = Product([None if tensor is None else TorchOperand(tensor) for tensor in tensors], settings)
    plans, context = _run(product)
    # The key leaves out whether a tensor is conjugated.
    simple = len(plans) == 1 and not product.copied and not inputs[A].is_complex()
    if simple and product.extents.result and context == key[0]:
        dtype = torch_dtype(product.output_type)
        _remember(
            _shortcuts, key, (plans[0], product.extents.result, None if dtype == inputs[A].dtype else dtype)
        )
    return product.finish()
