"""Products of array files through kctl, with NumPy as the oracle."""

import ml_dtypes
import numpy as np

from support.dtypes import TYPES


def random_array(shape, type_name="f32", seed=0):
    generator = np.random.default_rng([seed, *shape])
    values = generator.uniform(-1, 1, shape) * (100 if type_name.startswith("s") else 1)
    if type_name.startswith("c"):
        values = values + 1j * generator.uniform(-1, 1, shape)
    return np.asarray(values).astype(TYPES[type_name])


def save(path, array):
    np.save(path, array)
    return path


def multiply(daemon, folder, *arguments):
    """Runs `kctl run gemm --verify`, with arrays among the arguments saved as files. Returns D."""
    words = [
        save(folder / f"{index}.npy", word) if isinstance(word, np.ndarray) else word
        for index, word in enumerate(arguments)
    ]
    report = daemon.json("run", "gemm", *words, "--verify", "-o", folder / "d.npy")
    assert report["verified"] is True
    return np.load(folder / "d.npy").view(TYPES[report["d"]["type"]])


def assert_product(d, a, b):
    wide = np.complex128 if np.iscomplexobj(a) else np.float64
    a, b = a.astype(wide), b.astype(wide)
    expected = np.matmul(a, b)
    assert d.shape == expected.shape
    rounding = 0 if d.dtype == np.int32 else float(ml_dtypes.finfo(d.dtype).eps)
    bound = 8 * rounding * np.matmul(abs(a), abs(b)) if d.itemsize > 2 else rounding * (abs(expected) + 1)
    assert np.all(abs(d.astype(wide) - expected) <= bound)


def check_file_product(daemon, folder, type_name, m, n, k):
    a, b = random_array((m, k), type_name), np.asfortranarray(random_array((k, n), type_name))
    hint = [f"--A={type_name}"] if type_name == "e4m3" else []
    assert_product(multiply(daemon, folder, a, b, *hint), a, b)
