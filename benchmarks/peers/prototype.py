"""The fused engine's prototype: `cnngp14` alone, hard-wired, on 256-bit lanes.

It is a yardstick for what the general engine pays for its generality, and so it stays as it is.
"""

import operator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

BITS = 256


class Lanes(types.Type):
    def __init__(self, dtype):
        self.dtype = dtype
        self.count = BITS // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, dmm, fe_type):
        scalar = dmm.lookup(fe_type.dtype).get_value_type()
        super().__init__(dmm, fe_type, ir.VectorType(scalar, fe_type.count))


def _address(ctx, b, array_type, array, index, lanes):
    data = ctx.make_array(array_type)(ctx, b, array).data
    return b.gep(b.bitcast(data, ctx.get_value_type(lanes).as_pointer()), [index])


def _widen(ctx, b, value, value_type, lanes):
    if isinstance(value_type, Lanes):
        return value
    empty = ir.Constant(ctx.get_value_type(lanes), ir.Undefined)
    scalar = ctx.cast(b, value, value_type, lanes.dtype)
    first = b.insert_element(empty, scalar, ir.IntType(32)(0))
    return b.shuffle_vector(first, empty, ir.Constant(ir.VectorType(ir.IntType(32), lanes.count), None))


@intrinsic
def load(_, array, index):
    """The index-th vector of a contiguous array."""
    lanes = Lanes(array.dtype)
    return lanes(array, types.intp), lambda ctx, b, sig, a: b.load(
        _address(ctx, b, array, a[0], a[1], lanes), align=array.dtype.bitwidth // 8
    )


@intrinsic
def store(_, array, index, value):
    def emit(ctx, b, sig, a):
        lanes = Lanes(array.dtype)
        address = _address(ctx, b, array, a[0], a[1], lanes)
        b.store(_widen(ctx, b, a[2], value, lanes), address, align=array.dtype.bitwidth // 8)

    return types.void(array, types.intp, value), emit


def _unary(name):
    @intrinsic
    def op(_, x):
        def emit(ctx, b, sig, a):
            full = f"llvm.{name}.v{x.count}f{x.dtype.bitwidth}"
            kind = ir.FunctionType(a[0].type, [a[0].type])
            return b.call(cgutils.get_or_insert_function(b.module, kind, full), a)

        return x(x), emit

    return op


def _binary(build):
    @intrinsic
    def op(_, x, y):
        lanes = x if isinstance(x, Lanes) else y
        return lanes(x, y), lambda ctx, b, sig, a: build(
            b, _widen(ctx, b, a[0], x, lanes), _widen(ctx, b, a[1], y, lanes)
        )

    return op


def _operator(symbol, instruction):
    op = _binary(lambda b, x, y: getattr(b, instruction)(x, y, flags=["contract"]))

    @overload(symbol)
    def _(x, y):
        if isinstance(x, Lanes) or isinstance(y, Lanes):
            return lambda x, y: op(x, y)


sqrt, fabs = _unary("sqrt"), _unary("fabs")
maximum = _binary(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
_operator(operator.add, "fadd")
_operator(operator.sub, "fsub")
_operator(operator.mul, "fmul")
_operator(operator.truediv, "fdiv")


@intrinsic
def polyval(_, coefficients, x):
    """Estrin's scheme, unrolled; coefficients is a tuple, lowest power first."""

    def emit(ctx, b, sig, a):
        terms = [_widen(ctx, b, c, coefficients.dtype, x) for c in cgutils.unpack_tuple(b, a[0])]
        power = a[1]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2])
            odd = terms[-1:] if len(terms) % 2 else []
            terms = [b.fadd(lo, b.fmul(hi, power, flags=["contract"]), flags=["contract"]) for lo, hi in pairs] + odd
            power = b.fmul(power, power)
        return terms[0]

    return x(coefficients, x), emit


def relu_polynomial(degree):
    """P with (sin t - t cos t) / pi = u**1.5 * P(u) for u = 1 - cos t in [0, 1], lowest power first."""
    series = [2 * np.sqrt(2) / (3 * np.pi)]
    for n in range(1, 80):
        series.append(series[-1] * (2 * n - 1) ** 2 / (4 * n * (2 * n + 3)))
    fit = np.polynomial.Chebyshev.interpolate(np.polynomial.Polynomial(series), degree, domain=[0, 1])
    return fit.convert(kind=np.polynomial.Polynomial, domain=[-1, 1]).coef


@njit(inline="always")
def relu(k, scale, inverse, poly):
    u = maximum(1.0 - fabs(k) * inverse, 0.0)
    return maximum(k, 0.0) + (sqrt(u) * (u * scale)) * polyval(poly, u)


@njit(nogil=True, cache=True)
def one_row(x1, s1, x2, s2, poly, plane, rows, sums):
    """sums[dy, dx] = sum over q of V[(q, x1), (q + (dy, dx), x2)], for one vector of x2 images."""
    channels, height, width = x1.shape
    depth = s1.shape[0]
    for dy in range(1 - height, height):
        for dx in range(1 - width, width):
            h, w = height - abs(dy), width - abs(dx)
            y0, x0 = max(0, -dy), max(0, -dx)
            n, shift = h * w, dy * width + dx
            for y in range(h):
                for x in range(w):
                    q = (y + y0) * width + x + x0
                    v = load(x2, q + shift) * x1[0, y + y0, x + x0]
                    for c in range(1, channels):
                        v = v + load(x2, c * height * width + q + shift) * x1[c, y + y0, x + x0]
                    store(plane, y * w + x, v)
            for x in range(w):
                store(rows, x, 0.0)
                store(rows, w + n + x, 0.0)
            zero = load(rows, 0)
            for layer in range(depth):
                for y in range(h):
                    left, here = zero, load(plane, y * w)
                    for x in range(w - 1):
                        right = load(plane, y * w + x + 1)
                        store(rows, w + y * w + x, left + here + right)
                        left, here = here, right
                    store(rows, w + y * w + w - 1, left + here)
                for y in range(h):
                    q = np.uint64((y + y0) * width + x0)
                    at = layer * height * width + (y + y0) * width + x0 + shift
                    for x in range(w):
                        i = y * w + x
                        k = load(rows, i) + load(rows, i + w) + load(rows, i + 2 * w)
                        scale = load(s2, 2 * (at + x)) * s1[layer, q + np.uint64(x), 0]
                        inverse = load(s2, 2 * (at + x) + 1) * s1[layer, q + np.uint64(x), 1]
                        store(plane, i, relu(k, scale, inverse, poly))
            total = zero
            for y in range(h):
                row = zero
                for x in range(w):
                    row = row + load(plane, y * w + x)
                total = total + row
            store(sums, (dy + height - 1) * (2 * width - 1) + dx + width - 1, total)


def deviations(images, depth):
    """(image, layer, position, [sd, 1 / sd]) of the pre-activations."""
    v, out = (images.astype(np.float64) ** 2).sum(1), []
    n, h, w = v.shape
    for _ in range(depth):
        p = np.pad(v, ((0, 0), (1, 1), (1, 1)))
        v = sum(p[:, a : a + h, b : b + w] for a in range(3) for b in range(3))
        out.append(np.sqrt(v).reshape(n, -1))
    sd = np.stack(out, 1)
    return np.stack([sd, np.divide(1, sd, out=np.zeros_like(sd), where=sd > 0)], -1)


def aligned(array):
    raw = np.empty(array.nbytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    out = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    out[...] = array
    return out


def gram(x1, x2, depth, readouts, dtype, threads=2, lower=False):
    """readouts[r, dy, dx] weighs each offset; x2's length is a multiple of the lane count."""
    lanes = BITS // (8 * np.dtype(dtype).itemsize)
    poly = tuple(relu_polynomial(5 if dtype == np.float32 else 14).astype(dtype))
    _, channels, h, w = x1.shape
    s1, s2 = deviations(x1, depth).astype(dtype), deviations(x2, depth).astype(dtype)
    x1, x2 = np.ascontiguousarray(x1, dtype), x2.astype(dtype)
    weights = readouts.reshape(len(readouts), -1) / (channels * 9.0**depth)
    out = np.zeros((len(readouts), len(x1), len(x2)))

    def column(j):
        b, sb = (aligned(np.moveaxis(a[j : j + lanes], 0, -1)) for a in (x2, s2))
        plane, rows = (aligned(np.zeros(((h + 2) * w, lanes), dtype)) for _ in range(2))
        sums = np.zeros((weights.shape[1], lanes), dtype)
        for i in range(j if lower else 0, len(x1)):
            one_row(x1[i], s1[i], b, sb, poly, plane, rows, sums)
            out[:, i, j : j + lanes] = np.einsum("ro,ol->rl", weights, sums)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(column, range(0, len(x2), lanes)))
    return out
