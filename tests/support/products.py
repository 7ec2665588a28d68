"""Products laid out with poison and guard bytes, and checked element by element against NumPy."""

import math

import ml_dtypes
import numpy as np

from support.dtypes import NAMES, TYPES

PLACES = ("inline", "region", "stream", "tensor")
POISON, GUARD = 0xFF, 256  # all ones is NaN in every float type
OUTPUTS = {"e4m3": "bf16", "e5m2": "bf16", "s8": "s32"}
ACTIVATIONS = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
}


def whole(rng, kind, *shape):
    """Small whole numbers, whose sums are exact in any order."""
    values = rng.integers(-2, 3, shape, np.int8)
    if kind.startswith("c"):
        values = values + 1j * rng.integers(-2, 3, shape)
    return values.astype(np.float32 if kind in ("bf16", "e4m3", "e5m2") else values.dtype).astype(TYPES[kind])


def noisy(rng, kind, *shape):
    """Numbers whose sums show the order in which they were added."""
    return rng.standard_normal(shape, np.float32).astype(TYPES[kind])


def wide(array):
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


class Product:
    """`operands` are arrays by their keys, and `fields` the request's scalars. A matrix may be a stack."""

    def __init__(self, output=None, conjugate="", fields=None, **operands):
        self.fields, self.conjugate = fields or {}, conjugate
        self.operands = {key: x.reshape((1,) * (3 - x.ndim) + x.shape) for key, x in operands.items()}
        a, b = self.operands["a"], self.operands["b"]
        kind = NAMES[a.dtype]
        self.output = np.dtype(TYPES[output or OUTPUTS.get(kind, kind)])
        self.shape = (max(len(x) for x in self.operands.values()), a.shape[1], b.shape[2])
        self.extents = dict(zip(("batch", "m", "n"), self.shape, strict=True), k=a.shape[2])

    @classmethod
    def plain(cls, rng, kind, m, n, k, values=whole, **options):
        return cls(a=values(rng, kind, m, k), b=values(rng, kind, k, n), **options)

    def expected(self):
        x = {key: wide(array) for key, array in self.operands.items()}
        x.update({key: x[key].conj() for key in self.conjugate})
        alpha, beta = (
            complex(*value) if isinstance(value, list) else value
            for value in (self.fields.get("alpha", 1), self.fields.get("beta", 0))
        )
        total = np.zeros(self.shape, x["a"].dtype) + x.get("bias", 0)
        if alpha:
            scale_a = x["scale_a"].swapaxes(1, 2) if "scale_a" in x else 1
            total += alpha * scale_a * x.get("scale_b", 1) * (x["a"] @ x["b"])
        if beta:
            total += beta * x["c"]
        return ACTIVATIONS[self.fields.get("activation", "none")](total)

    def check(self, result):
        """For whole numbers: only the last rounding, and an activation's own error, are allowed."""
        expected, rounding = self.expected(), 0
        if self.output != np.int32:
            rounding = float(ml_dtypes.finfo(self.output).eps)
        bound = rounding * np.abs(expected)
        if self.fields.get("activation", "none") not in ("none", "relu"):
            bound = bound + 1e-3 * (1 + np.abs(expected))
        wrong = np.argwhere(~(np.abs(wide(result) - expected) <= bound))
        assert not len(wrong), (
            f"{len(wrong)} wrong, from {wrong[0]} to {wrong[-1]}: "
            f"{result[tuple(wrong[0])]} for {expected[tuple(wrong[0])]}"
        )


class Laid:
    """A stack of matrices in poisoned bytes, with `pad` elements after each line and each matrix."""

    def __init__(self, client, shape, dtype, place, layout, pad):
        batch, rows, columns = shape
        lines, length = (rows, columns) if layout == "row" else (columns, rows)
        ld = max(length + pad, 1)
        stride = lines * ld + pad
        size = batch * stride * dtype.itemsize + 2 * GUARD
        self.fields = {"type": NAMES[dtype], "layout": layout, "ld": ld, "batch_stride": stride * (batch > 1)}
        if place == "region":
            handle, offset, self.bytes = client.room(size)
            self.fields.update(region=handle, offset=offset + GUARD)
        else:
            self.bytes = np.empty(size, np.uint8)
        self.bytes[:] = POISON
        strides = (stride, ld, 1) if layout == "row" else (stride, 1, ld)
        self.view = np.ndarray(shape, dtype, self.bytes, GUARD, [step * dtype.itemsize for step in strides])

    def take(self):
        """The matrices, having checked that nothing around them was written."""
        result = self.view.copy()
        self.view[...] = np.full(self.view.itemsize, POISON, np.uint8).view(self.view.dtype)[0]

        assert (self.bytes == POISON).all(), "bytes outside D were written"
        return result


class Request:
    """`places` and `layouts` go by operand, with `place` and "row" for the rest. `resident` has handles."""

    def __init__(
        self, client, product, place="inline", places=None, layouts=None, pad=0, resident=None, **fields
    ):
        self.client, self.product, self.pad = client, product, pad
        self.places = dict.fromkeys([*product.operands, "d"], place) | (places or {})
        self.layouts = dict.fromkeys(self.places, "row") | (layouts or {})
        self.fields = {**product.extents, **product.fields, **fields, "streams": {}}
        self.made, self.laid = [], {}
        for key, array in product.operands.items():
            given = (resident or {}).get(key)
            self.fields[key] = {"tensor": given} if given else self._place(key, array)
            self.fields[key]["conjugate"] = key in list(product.conjugate)
            self.fields[key]["vector"] = key.startswith("scale") and array.size > 1
        self.fields["d"] = self._place("d", np.broadcast_to(np.zeros((), product.output), product.shape))

    def _place(self, key, array):
        place, layout = self.places[key], self.layouts[key]
        if place == "tensor":
            self.made.append(("tensor", self.client.put(array, layout, zeros=key == "d")))
            return {"tensor": self.made[-1][1]}
        if key == "d" and place == "inline":
            return {"type": NAMES[array.dtype], "layout": layout}
        pad = self.pad if len(key) == 1 else 0
        laid = self.laid[key] = Laid(self.client, array.shape, array.dtype, place, layout, pad)
        if key != "d":
            laid.view[...] = array
        if place == "region":
            self.made.append(("region", laid.fields["region"]))
            return laid.fields
        if place == "inline":
            return {**laid.fields, "data": laid.bytes[GUARD:].tobytes()}
        self.fields["streams"][key] = laid.bytes[GUARD:]
        return {**laid.fields, "stream": True}

    def send(self):
        self.client.send("gemm", **self.fields)
        return self

    def receive(self):
        """D. The reply is left in `reply`."""
        self.reply = self.client.receive()
        if "d" in self.laid:
            return self.laid["d"].take()
        held = self.fields["d"].get("tensor")
        data = (self.client.call("tensor_read", tensor=held) if held else self.reply)["data"]
        batch, m, n = self.product.shape
        flat = np.frombuffer(data, self.product.output)
        return (
            flat.reshape(batch, m, n)
            if self.layouts["d"] == "row"
            else flat.reshape(batch, n, m).swapaxes(1, 2)
        )

    def run(self):
        result = self.send().receive()
        for kind, handle in self.made:
            self.client.call("tensor_release" if kind == "tensor" else "region_remove", **{kind: handle})
        return result


def verify(client, product, *arguments, **options):
    """Runs and checks a product, and returns its reply."""
    request = Request(client, product, *arguments, **options)
    product.check(request.run())
    return request.reply


def random_product(rng, kind, m, n, k, batch=1, epilogue=True):
    """With some of what the type allows: C, bias, scales, an activation, conjugates, another output."""

    def some():
        return epilogue and rng.random() < 0.5

    def stack(of, *shape):
        return whole(rng, of, batch if rng.random() < 0.7 else 1, *shape)

    output = OUTPUTS.get(kind, kind)
    if kind in ("f16", "bf16", "e4m3", "e5m2", "s8", "f64") and some():
        output = "f32"
    operands, fields = {"a": whole(rng, kind, batch, m, k), "b": stack(kind, k, n)}, {}
    if some():
        fields["alpha"] = [2, -1] if kind.startswith("c") else -2
    if some():
        operands["c"], fields["beta"] = stack(output, m, n), [-1, 3] if kind.startswith("c") else 3
    if some():
        operands["bias"] = whole(rng, output, n)
    for key, extent in (("scale_a", m), ("scale_b", n)):
        if output != "s32" and some():
            operands[key] = rng.choice([0.25, 0.5, -1], extent if some() else 1).astype(np.float32)
    if not kind.startswith("c") and some():
        fields["activation"] = "relu" if output == "s32" else str(rng.choice(list(ACTIVATIONS)))
    conjugate = "".join(key for key in "ab" if kind.startswith("c") and some())
    return Product(output, conjugate, fields, **operands)


def random_arrangement(rng, product):
    """Request's options."""
    keys = [*product.operands, "d"]
    return {
        "places": {key: str(rng.choice(PLACES)) for key in keys},
        "layouts": {key: str(rng.choice(["row", "column"])) for key in keys if len(key) == 1},
        "pad": int(rng.choice([0, 1, 8])),
    }
