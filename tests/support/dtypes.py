"""NumPy's type for each of gemmd's, and back."""

import ml_dtypes
import numpy as np

TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "cf32": np.complex64,
    "cf64": np.complex128,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
    "s32": np.int32,
}
NAMES = {np.dtype(kind): name for name, kind in TYPES.items()}
