"""Element types, as gemmd, NumPy and PyTorch name them."""

import functools
import importlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._errors import BadTypeError


@dataclass(frozen=True, eq=False)
class ElementType:
    code: int
    name: str
    array_name: str  # in NumPy or ml_dtypes, and in PyTorch
    bytes: int

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        if hasattr(np, self.array_name):
            return np.dtype(self.array_name)
        try:
            return np.dtype(getattr(importlib.import_module("ml_dtypes"), self.array_name))  # type: ignore[no-any-return]
        except ImportError:
            raise BadTypeError(f"NumPy arrays of {self.name} need the ml_dtypes package") from None

    @property
    def default_output(self) -> "ElementType":
        return {E4M3: BF16, E5M2: BF16, S8: S32}.get(self, self)

    @property
    def accumulator(self) -> "ElementType":
        return S32 if self is S8 else F32 if self.bytes < 4 else self

    @property
    def generality(self) -> int:
        """Integers, reals, complex numbers: a value may move up this order, never down."""
        return 0 if self in (S8, S32) else 2 if self in (CF32, CF64) else 1


TYPES = F16, BF16, F32, F64, CF32, CF64, E4M3, E5M2, S8, S32 = (
    ElementType(1, "f16", "float16", 2),
    ElementType(2, "bf16", "bfloat16", 2),
    ElementType(3, "f32", "float32", 4),
    ElementType(4, "f64", "float64", 8),
    ElementType(5, "cf32", "complex64", 8),
    ElementType(6, "cf64", "complex128", 16),
    ElementType(7, "e4m3", "float8_e4m3fn", 1),
    ElementType(8, "e5m2", "float8_e5m2", 1),
    ElementType(9, "s8", "int8", 1),
    ElementType(10, "s32", "int32", 4),
)
BY_CODE = {type.code: type for type in TYPES}
_BY_NAME = {name: type for type in TYPES for name in (type.name, type.array_name, f"torch.{type.array_name}")}


@functools.lru_cache(256)
def find(dtype: Any) -> ElementType | None:
    """From a NumPy or PyTorch dtype, or a name. gemmd's own names come first: NumPy's "f16" has 16 bytes."""
    if isinstance(dtype, str) and dtype.lower() in _BY_NAME:
        return _BY_NAME[dtype.lower()]
    if type(dtype).__module__ == "torch":
        return _BY_NAME.get(str(dtype))
    try:
        return _BY_NAME.get(np.dtype(dtype).name)
    except TypeError:
        return None


def require(dtype: Any, what: str) -> ElementType:
    found = find(dtype)
    if not found:
        names = ", ".join(type.array_name for type in TYPES)
        raise BadTypeError(f"{what} is {dtype}; gemmd multiplies {names}: convert to one of those")
    return found
