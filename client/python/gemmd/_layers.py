"""Checks the arguments of gated products, grouped products and layers of experts, and describes them in C.

Each is one call of libgemmd. Only weights may be resident, and only what cannot be used as it lies is copied.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import _library as c
from . import _plans, _types
from ._conversion import check_values
from ._errors import BadTypeError, BadValueError
from ._geometry import BIAS, A, B, D, Shape, Storage, View, matrix_storage
from ._operands import Operand
from ._product import PLAIN, enumerator, multiply_in_daemon
from ._resident import ResidentOperand
from ._types import BF16, F16, F32, F64, S32, ElementType, PackedType
from ._weights import PackedOperand

OFFSETS, INDEX, WEIGHT, DOWN, DOWN_BIAS = range(7, 12)
GATES = ("swiglu", "geglu", "geglu_tanh", "clamped_swiglu")
GROUPS_MAX = 1024
TYPES = (F16, BF16, F32, F64)
_GROUP_ROWS, _GROUP_K = 1, 2
_GATE, _GATE_GRADIENT, _COMBINE = 1, 2, 3
_S64 = ElementType("s64", "int64")  # which libgemmd takes as pairs of s32


def _storage(view: View, by_rows: bool) -> tuple[Storage, int] | None:
    """With the batch stride. With `by_rows`, all axes but the last make the rows of one row-major matrix."""
    shape, strides = (1, *view.shape), (0, *view.strides)
    if not math.prod(shape):
        return Storage(c.ROW_MAJOR, 0), 0
    if not by_rows:
        storage, step = matrix_storage(*shape[-2:], *strides[-2:]), strides[-3] * (shape[-3] > 1)
        return (storage, step) if storage and step >= 0 else None
    axes = [(extent, step) for extent, step in zip(shape[:-1], strides, strict=False) if extent > 1]
    ld = axes[-1][1] if axes else shape[-1]
    even = all(outer[1] == inner[0] * inner[1] for outer, inner in itertools.pairwise(axes))
    usable = even and ld >= shape[-1] and (strides[-1] == 1 or shape[-1] == 1)
    return (Storage(c.ROW_MAJOR, ld), 0) if usable else None


class Layer:
    """One call, with what _plans.run and multiply_in_daemon need of a Product."""

    settings = PLAIN

    def __init__(self, first: Operand, name: str, **fields: int) -> None:
        self.type = _types.require(first.dtype, name)
        if self.type not in TYPES:
            raise BadTypeError(f"{name} is {first.dtype}, and must be f16, bf16, f32 or f64")
        self._first, self._first_name = first, name
        self.gemm = c.LayerGemm(alpha=1, **fields)
        self.operands: list[Operand | None] = [None] * 12
        self.copied = False

    def _place(self, role: int, name: str, operand: Operand, element: ElementType, by_rows: bool) -> None:
        if operand.place != self._first.place:
            raise BadTypeError(
                f"{self._first_name} is on {self._first.place}, but {name} is on {operand.place}"
            )
        entry = self.gemm.entries()[role]
        if isinstance(operand, ResidentOperand):
            if role not in (B, DOWN):
                raise BadTypeError(f"{name} cannot be a resident tensor; only weights can")
            entry.tensor, entry.flags = operand.handle.pointer, c.TRANSPOSE * operand.transposed
            self.operands[role] = operand
            return
        if isinstance(operand, PackedOperand):
            if role not in (B, DOWN):
                raise BadTypeError(f"{name} cannot be a quantised weight")
            *batch, k, n = operand.view.shape
            blocks = -(-n // PackedType.BLOCK_ROWS) * -(-k // PackedType.BLOCK_COLUMNS)
            entry.data, entry.type, entry.layout = operand.address, element.code, operand.layout
            entry.batch_stride, entry.flags = blocks * len(batch), c.CONSTANT
            self.operands[role] = operand
            return
        converts = operand.type is not element and element is not _S64
        if converts:
            check_values(operand, element, name)
        if converts or not operand.plain or not _storage(operand.view, by_rows):
            operand, self.copied = operand.packed(element, operand.view.shape), True
        found = _storage(operand.view, by_rows)
        assert found
        (entry.layout, entry.ld), entry.batch_stride = found
        entry.data, entry.type = operand.address, S32.code if element is _S64 else element.code
        entry.ld *= 2 if element is _S64 else 1
        self.operands[role] = operand

    def factor(self, role: int, name: str, operand: Operand, by_rows: bool = False) -> None:
        if isinstance(operand.type, PackedType):
            if operand.order is not None:
                raise BadValueError(
                    f"{name}'s inputs were sorted (GPTQ's desc_act), which only plain products undo"
                )
            self._place(role, name, operand, operand.type, by_rows)
            return
        if operand.type is not self.type:
            raise BadTypeError(
                f"{name} is {operand.dtype}, but {self._first_name} is {self._first.dtype}; use one type"
            )
        self._place(role, name, operand, self.type, by_rows)

    def reals(self, role: int, name: str, operand: Operand | None, shape: Shape) -> None:
        """A bias, which may have a row for each group, or the router's weights."""
        if operand is None:
            return
        if operand.view.shape != shape:
            raise BadValueError(f"{name} has shape {operand.view.shape}, and must be {shape}")
        if _types.generality(operand.kind) > 1:
            raise BadTypeError(f"{name} is {operand.dtype}, and must be real")
        kept = operand.type is self.type or (role == WEIGHT and operand.type is F32)
        self._place(
            role, name, operand, operand.type if kept and operand.type else self.type.accumulator, True
        )
        if role != WEIGHT:
            entry = self.gemm.entries()[role]
            entry.batch_stride, entry.ld = entry.ld * (len(shape) > 1), 0

    def integers(self, role: int, name: str, operand: Operand) -> None:
        wide = role == INDEX and operand.kind == "i" and operand.itemsize == 8
        if operand.kind not in "iu" or not (wide or operand.type is S32 or operand.device is None):
            allowed = "int32 or int64" if role == INDEX else "int32"
            raise BadTypeError(f"{name} is {operand.dtype}, and must be {allowed}")
        if operand.device is None and not wide and operand.itemsize >= 4 and operand.type is not S32:
            values = operand.numpy()
            if (changed := values != values.astype(np.int32)).any():
                raise BadValueError(f"{name} holds {values[changed][0]}, which int32 cannot")
            operand = operand.packed(S32, operand.view.shape)
        self.gemm.index_type = wide
        self._place(role, name, operand, _S64 if wide else S32, True)

    def result(self, shape: Shape, element: ElementType, by_rows: bool = True) -> None:
        self.d = self._first.new(element, shape)
        self._place(D, "the result", self.d, element, by_rows)

    def calls(self) -> Iterator[c.Gemm]:
        if math.prod(self.d.view.shape):
            yield self.gemm

    def run(self) -> Any:
        (multiply_in_daemon if self.d.device is None else _plans.run)(self)
        return self.d.result()


def _count(groups: int, what: str) -> int:
    if not 1 <= groups <= GROUPS_MAX:
        raise BadValueError(f"there are {groups} {what}, and must be from 1 to {GROUPS_MAX}")
    return groups


def check_gate(activation: str | None) -> str:
    if activation not in GATES:
        raise BadValueError(f"activation is {activation!r}, and must be one of {', '.join(map(repr, GATES))}")
    return activation


def gated_shape(x: Shape, weight: Shape) -> Shape:
    if len(weight) != 2 or weight[0] % 2 or not x or x[-1] != weight[1]:
        raise BadValueError(
            f"x has shape {x} and weight {weight}; with a gate they must be (..., k) and (2n, k)"
        )
    return (*x[:-1], weight[0] // 2)


def gated(x: Operand, weight: Operand, bias: Operand | None, activation: str) -> Layer:
    shape, (n, k) = gated_shape(x.view.shape, weight.view.shape), weight.view.shape
    layer = Layer(x, "x", m=math.prod(shape[:-1]), n=n, k=k, gate=enumerator("gate", activation))
    layer.factor(A, "x", x, by_rows=True)
    layer.factor(B, "weight", weight.transpose())
    layer.reals(BIAS, "bias", bias, (n,))
    layer.result(shape, layer.type)
    return layer


def grouped_shape(a: Shape, b: Shape, offsets: Shape) -> Shape:
    """Of the two forms whose `a` is a matrix."""
    if len(a) != 2 or len(b) not in (2, 3) or a[1] != b[-2]:
        raise BadValueError(f"cannot multiply shapes {a} and {b} in groups")
    if len(offsets) != 1 or (len(b) == 3 and offsets[0] != b[0]):
        wanted = f"({b[0]},)" if len(b) == 3 else "(groups,)"
        raise BadValueError(f"offsets has shape {offsets}, and must be {wanted}: the end of each group")
    return (a[0], b[2]) if len(b) == 3 else (offsets[0], a[0], b[1])


def grouped(a: Operand, b: Operand, offsets: Operand, bias: Operand | None, out_dtype: Any) -> Layer:
    shape = grouped_shape(a.view.shape, b.view.shape, offsets.view.shape)
    groups, (m, k), n = _count(offsets.view.shape[0], "groups"), a.view.shape, shape[-1]
    layer = Layer(a, "a", m=m, n=n, k=k, batch=groups, grouping=_GROUP_K if len(shape) == 3 else _GROUP_ROWS)
    layer.factor(A, "a", a)
    layer.factor(B, "b", b)
    layer.integers(OFFSETS, "offsets", offsets)
    layer.reals(BIAS, "bias", bias, (groups, n))
    layer.result(
        shape, layer.type if out_dtype is None else _types.requested(out_dtype, "out_dtype"), len(shape) == 2
    )
    return layer


def check_experts(x: Shape, gate_up: Shape, down: Shape, index: Shape, weight: Shape) -> None:
    if len(x) != 2 or len(gate_up) != 3 or gate_up[1] % 2 or gate_up[2] != x[1]:
        raise BadValueError(f"x has shape {x} and gate_up {gate_up}; they must be (T, d) and (E, 2n, d)")
    if down != (wanted := (gate_up[0], x[1], gate_up[1] // 2)):
        raise BadValueError(f"down has shape {down}, and must be {wanted}")
    if len(index) != 2 or index[0] != x[0] or index[1] < 1 or weight != index:
        raise BadValueError(f"index has shape {index} and weight {weight}; both must be ({x[0]}, K)")
    _count(gate_up[0], "experts")


def experts(
    x: Operand,
    gate_up: Operand,
    down: Operand,
    index: Operand,
    weight: Operand,
    gate_up_bias: Operand | None,
    down_bias: Operand | None,
    activation: str,
) -> Layer:
    check_experts(*(own.view.shape for own in (x, gate_up, down, index, weight)))
    (count, n, k), (tokens, top_k) = gate_up.view.shape, index.view.shape
    layer = Layer(x, "x", m=tokens, n=n, k=k, batch=count, top_k=top_k, gate=enumerator("gate", activation))
    layer.factor(A, "x", x, by_rows=True)
    layer.factor(B, "gate_up", gate_up.transpose())
    layer.factor(DOWN, "down", down.transpose())
    layer.integers(INDEX, "index", index)
    layer.reals(WEIGHT, "weight", weight, (tokens, top_k))
    layer.reals(BIAS, "gate_up_bias", gate_up_bias, (count, n))
    layer.reals(DOWN_BIAS, "down_bias", down_bias, (count, k))
    layer.result((tokens, k), layer.type)
    return layer


# ---- Passes for training, on GPU arrays whose rows start and end on 16 bytes ----


def _pass_with_gate(kind: int, values: Operand, weight: Operand | None, activation: str, k: int) -> Layer:
    m, n = values.view.shape
    layer = Layer(values, "values", m=m, n=n, k=k, gate=enumerator("gate", activation), row_pass=kind)
    layer.factor(A, "values", values, by_rows=True)
    layer.reals(WEIGHT, "weight", weight, (m, 1))
    return layer


def gate(values: Operand, weight: Operand | None, activation: str) -> Layer:
    layer = _pass_with_gate(_GATE, values, weight, activation, 0)
    layer.result((layer.gemm.m, layer.gemm.n // 2), layer.type)
    return layer


def gate_gradient(values: Operand, weight: Operand | None, gradient: Operand, activation: str) -> Layer:
    """The weight's gradient follows the values'. It gets 128 bytes, to keep rows on L2's lines."""
    m, n = values.view.shape
    k = n if weight is None else n + 128 // values.itemsize
    layer = _pass_with_gate(_GATE_GRADIENT, values, weight, activation, k)
    layer.factor(B, "gradient", gradient, by_rows=True)
    layer.result((m, k), layer.type)
    return layer


def combine(rows: Operand, places: Operand, _: None) -> Layer:
    (k, n), (m, top_k) = rows.view.shape, places.view.shape
    layer = Layer(rows, "rows", m=m, n=n, k=k, top_k=top_k, row_pass=_COMBINE)
    layer.factor(A, "rows", rows, by_rows=True)
    layer.integers(INDEX, "places", places)
    layer.result((m, n), layer.type)
    return layer
