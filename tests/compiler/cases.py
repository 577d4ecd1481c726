"""The table of operations. A case is Python source; its last statement is its result."""

import inspect
import re

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from briskfit import activations, ops
from briskfit.graph.functions.definition import DEFINED

_random = np.random.default_rng(7)
_EDGES = [0, -0.0, 1, -1, 0.5, -2.5, 1.5, 7, 1e-20, -1e-20, 30, -80, 1e3, np.inf, -np.inf, np.nan]

ARRAYS = {
    "s": np.array(0.7),
    "u": _random.normal(size=3),
    "v": _random.normal(size=4),
    "long": _random.normal(size=37),
    "a": _random.normal(size=(3, 4)),
    "b": _random.normal(size=(3, 4)),
    "column": _random.normal(size=(3, 1)),
    "w": _random.normal(size=(4, 5)),
    "t": _random.normal(size=(2, 3, 4)),
    "positive": _random.uniform(0.3, 3, (3, 4)),
    "unit": _random.uniform(-0.9, 0.9, (3, 4)),
    "empty": np.zeros((0, 4)),
    "edge": np.array(_EDGES),
    "other": np.array(_EDGES)[:, None],
    "ties": np.array([[1, 3, 3, 0], [np.nan, 2, np.nan, 9], [-np.inf] * 4]),
    "i": np.array([[7, -7, 0, 3], [1, -1, 100, -33], [2, 5, -4, 6]]),
    "j": np.array([2, -3, 0, 5], np.int32),
    "small": np.array([0, 3, 200, 255], np.uint8),
    "bits": np.array([0, 1, 0x80000000, 0xFFFFFFFF], np.uint32),
    "m": _random.random((3, 4)) < 0.5,
    "flags": np.array([True, False, False, True]),
    "picks": np.array([2, 0, -1, 2, 1]),
    "k": np.array(1),
}


class Case:
    def __init__(self, source):
        self.source = source
        self.names = [
            name for name in ARRAYS if re.search(rf"(?<![\w.'>,]){name}\b(?![='])", source)
        ]
        *statements, result = source.split("; ")
        body = "; ".join([*statements, f"return {result}"])
        space = {"np": np, "special": special, "ops": ops, "windows": sliding_window_view}
        space |= {"activations": activations, "defined": DEFINED}
        exec(f"def function({', '.join(self.names)}): {body}", space)
        self.function = space["function"]

    def arrays(self, width=np.float64):
        found = [ARRAYS[name] for name in self.names]
        return [array.astype(width) if array.dtype.kind == "f" else array for array in found]

    def __repr__(self):
        return self.source


def cases(text):
    return [Case(line.strip()) for line in text.strip().splitlines()]


def each(template, names):
    return [Case(template.replace("F", name)) for name in names.split()]


def _operand_count(function):
    return len(inspect.signature(function.partials).parameters) - 1


_ANY_REAL = """np.negative np.positive np.abs np.fabs np.square np.reciprocal np.sign np.floor np.ceil
    np.trunc np.rint np.round np.cbrt np.exp np.exp2 np.expm1 np.sin np.cos np.tan np.arctan np.sinh
    np.cosh np.tanh np.arcsinh np.deg2rad np.rad2deg np.conjugate np.nan_to_num special.expit
    special.erf special.erfc special.ndtr special.log_expit special.exp10
    activations.elu activations.selu activations.gelu activations.silu activations.softplus
    activations.mish"""
_POSITIVE = "np.sqrt np.log np.log2 np.log10 np.log1p"
_UNIT = "np.arcsin np.arccos np.arctanh"
_BINARY = """np.add np.subtract np.multiply np.divide np.maximum np.minimum np.fmax np.fmin np.hypot
    np.arctan2 np.logaddexp np.copysign np.heaviside np.remainder np.fmod np.floor_divide"""
_COMPARISONS = """np.less np.less_equal np.greater np.greater_equal np.equal np.not_equal
    np.logical_and np.logical_or np.logical_xor"""
_REDUCTIONS = "np.sum np.prod np.mean np.max np.min np.var np.std np.ptp np.nansum np.nanmean"

#: Float arguments at which the function is smooth, so that derivatives can be checked too.
SMOOTH = [
    *each("F(a)", _ANY_REAL),
    *each("F(positive)", _POSITIVE),
    *each("F(unit)", _UNIT),
    # A new definition is tested by being there.
    *[
        Case(f"defined['{name}']({', '.join(['positive'] * _operand_count(function))})")
        for name, function in DEFINED.items()
    ],
    *each("F(column, v + 0.2), F(a, 0.3), F(-1.7, positive)", _BINARY),
    *each("F(t), F(t, 1), F(t, axis=(0, -1), keepdims=True), F(s), F(column, 1)", _REDUCTIONS),
    *each("F(a), F(t, 1), F(t, axis=-1)", "np.cumsum np.cumprod np.sort np.median"),
    *cases("""
        np.arccosh(positive + 1), special.logit(positive / 4), special.xlogy(a, positive)
        a ** 0, a ** 1, a ** 2, a ** 3, a ** 2.0, positive ** -2, unit ** 17
        positive ** 0.5, positive ** -0.5, positive ** 1.7, positive ** a, 2 ** a, np.float_power(a, 2)
        np.sinc(a), np.sinc(a * 0.004), np.sinc(a - a)
        np.clip(a, -0.5, 0.5), np.clip(a, None, b), a.clip(min=0), np.clip(0.1, a, a + 1)
        np.where(a > b, a, v), np.where(m, 0, a), np.select([a > 1, a > 0], [a, b * 2], -1)
        np.round(a, 1), np.round(a * 100, -1), round(s * 1.01, 1), divmod(a, 0.7)
        a.astype(bool), a.astype(np.int32), a.real, abs(a), +a
        ops.sigmoid(a), ops.erf(a), ops.erfc(a)
        np.sum(a, where=m), np.mean(a, 1, where=flags), np.max(a, 1, where=m, initial=-0.2)
        np.var(a, 0, ddof=1), a.std(axis=1, keepdims=True), np.average(a, 1, v * v), np.average(a, weights=positive)
        np.average(a, (1, 0), positive.T), np.median(t, (2, 0)), np.median(t, 1, keepdims=True)
        np.take_along_axis(a, picks, None), np.amax(a[a > 0]), np.amin(a[a > 0])
        np.linalg.norm(a), np.linalg.norm(a, axis=1), np.linalg.norm(v, 1), np.linalg.norm(v, 3), np.linalg.norm(a, np.inf, 0)
        np.add.reduce(a), np.maximum.reduce(a, 1), np.add.accumulate(a), np.subtract.outer(u, a)
        np.prod(a * [1, 0, 1, 1], 1), np.prod(a * [0, 0, 1, 1], 1), np.cumprod(v * [1, 0, 1, 1])
        a @ w, a @ v, u @ a, v @ v, t @ w, t @ v, u @ t, a.T @ t, t @ t.mT, column @ column.T
        t[:, None] @ t.mT[None], np.ones((2, 3), a.dtype) @ a
        np.dot(a, w), np.dot(s, a), np.dot(t, t.mT), np.inner(a, b), np.outer(a, u), np.vdot(a, b), np.vecdot(t, v)
        np.tensordot(t, a), np.tensordot(t, w, 1), np.tensordot(u, v, 0), np.tensordot(t, a.T, ([1, 2], [1, 0]))
        np.einsum('xy,yz', a, w), np.einsum('xy->yx', a), np.einsum('xy,xy->x', a, column), np.einsum('xy->', a)
        np.einsum('...y,yz->...z', t, w), np.einsum('x,xy,yz->z', u, a, w), np.einsum('zy,x', a, u)
        np.kron(a, u), np.kron(column, w)
        np.trace(a), np.trace(t, 1, 1, 2), np.diagonal(w, 2), np.diagonal(w, -1), np.diag(u), np.diag(u, -2), np.diag(a, 1)
        np.tril(a), np.triu(t, 1), np.tril(v, -1)
        np.polyval(u, a), np.polyval([1, 2, 3], a), np.polyval([s, 2 * s], 0.3)
        np.interp(a, [-1, 0, 0.5, 1], v), np.interp(a, np.cumsum(positive[0]) - 3, v, -9, s)
        np.convolve(long, v), np.convolve(long, v, 'same'), np.convolve(u, long, 'same'), np.convolve(long, u, 'valid')
        np.trapezoid(a), np.trapezoid(a, v), np.trapezoid(a, u, axis=0), np.trapezoid(a, b), np.trapezoid(v, dx=s)
        np.linspace(s, 2 * s, 5), np.linspace(u, s, 4, endpoint=False), np.linspace(s, s + 1, 1)
        a.reshape(4, 3), t.reshape(-1, 2), a.T.ravel(), t.flatten(), np.reshape(s, (1, 1))
        t.T, t.transpose(1, 0, 2), np.swapaxes(t, 0, -1), np.moveaxis(t, [0, 1], [2, 0])
        np.expand_dims(a, (0, -1)), column.squeeze(), np.atleast_1d(s), np.atleast_2d(u)
        np.broadcast_to(column, (2, 3, 5)), np.broadcast_arrays(column, v)
        np.flip(t), np.flip(t, 1), np.flipud(a), np.fliplr(a), np.diff(a), np.diff(t, 2, 1)
        np.roll(a, 1), np.roll(a, -5, 1), np.roll(t, (1, 2), (1, 2)), np.roll(a, 0, 0)
        np.concatenate([a, column, b], 1), np.concatenate([a, u], None), np.append(u, [1, 2]), np.concatenate(t)
        np.concat([a, b]), np.permute_dims(t, (1, 0, 2)), np.stack([a, b], -1), np.stack([s, 1.0]), np.hstack([u, s]), np.vstack([a, v]), np.column_stack([u, a])
        np.split(a, 2, 1), np.split(long, [3, 9]), np.array_split(long, 5), np.unstack(t, axis=1), list(a)
        np.pad(a, 1), np.pad(a, [(0, 2), (1, 0)], constant_values=7)
        np.pad(a, 2, 'edge'), np.pad(v, (5, 1), 'reflect'), np.pad(v, 3, 'wrap'), np.pad(v, 3, 'symmetric')
        np.repeat(a, 2), np.repeat(a, 3, 0), np.repeat(u, [2, 0, 1]), np.tile(a, 2), np.tile(u, (2, 2))
        windows(long, 5), windows(a, (2, 3)), windows(t, 2, axis=1)
        np.zeros_like(a), np.ones_like(a, shape=2), np.full_like(a, s), a + np.array([s, 1, s * s, 2])
        a[1], a[-1, -2], a[:, ::-2], t[..., None, 1:], t[1, ::2, 1:3], a[5:], long[30:3:-4]
        a[picks], a[:, picks], a[picks, picks], t[:, picks, 1], t[0, :, picks], a[k], a[[k, k + 1]], a[[2, 0]]
        np.take(a, picks), np.take(t, picks, 2), ops.take(np.arange(3.0), picks) * s, a[np.array([True, False, True])]
        np.take_along_axis(a, np.argmax(b, 1)[:, None], 1), np.take_along_axis(a, picks[:, None], 0)
        a[1] = v; a[:, 0] *= u; a[::2, 1:] += s; a
        a[picks] = w.T; a
        a[[0, 2, 0], [1, 1, 1]] = u; a[k] = v; a[k + 1][0] = s; a
        a[m] = s; b[a > 0] = np.sqrt(a[a > 0]) + b[a > 0]; a[a < 0] *= 3; a, b
        a[u > 0] = v; b[u < 0] += a[u < 0] * v; a, b
        a[m] = ops.sigmoid(a[m]); b[b > 0] = activations.gelu(b[b > 0]); a, b
        a[m].sum(), a[m].mean(), np.max(a[m] * b[m]), a[u > 0].min(), np.where(a[m] > 0, a[m], 0).sum()
        y = np.zeros_like(a); y += b; y.T[0] = u; np.exp(b, out=y, where=m); y
        y = a[1:]; a *= 2; y[0] = 5; a.sort(); b.fill(s); y, a, b
        y = s * 1; z = y; z += 1; y, z
        y = np.zeros_like(s); z = y; y += s; z
        y = np.einsum('xy->yx', a); z = a[np.array(1)]; a += 1; y, z
        a[0], a[1] = a[1], a[0]; b[1:] += b[:-1]; v[:] = v[::-1]; a, b, v
        a[1].reshape(2, 2)[0] = s; b[:, ::2].ravel()[0] = 9; t[:, 1].reshape(-1)[0] = 9; a, b, t
        y = np.take(a, 0, 0); z = np.broadcast_to(a, (2, 3, 4)); r = np.tile(a, 1); d = a.diagonal(); a += 1; r += 2; y, z, r, d
    """),
]

#: Infinities, NaN, signed zeros, ties and values at the ends of a function's domain.
SPECIAL = [
    *each("F(edge)", f"{_ANY_REAL} {_POSITIVE} {_UNIT} np.arccosh"),
    *each("F(edge)", "np.isnan np.isinf np.isfinite np.logical_not"),
    *each("F(edge[:-1], other[:-1])", "np.copysign"),
    *each("F(edge, other)", _BINARY.replace("np.copysign", "").replace("np.remainder np.fmod", "")),
    *each("F(edge, other)", f"{_COMPARISONS} np.power np.isclose special.xlogy"),
    *each("F(edge, other[np.arange(16) // 2 != 4])", "np.remainder np.fmod"),
    *each(
        "F(ties, 1), F(ties)", "np.max np.min np.argmax np.argmin np.sum np.nansum np.any np.all"
    ),
    *each("F(ties), F(edge)", "np.sort np.median"),
    *cases("""
        np.signbit(edge[:-1]), np.signbit(np.rint(edge[:-1])), np.signbit(np.ceil(edge[:-1]))
        edge ** 2, edge ** 3, edge ** -1, edge ** 0, edge ** 0.5, edge ** 1.5
        np.clip(edge, -1, 1), np.nan_to_num(edge, nan=1, posinf=np.nan), edge.astype(bool)
        np.where(edge > 0, edge, other), np.concatenate([edge, edge]), edge[::-1], edge[picks]
        edge[edge > 1] = np.nan; edge[2:4] = -np.inf; edge
        np.argsort(ties, stable=True), np.searchsorted(np.sort(edge), edge), np.searchsorted(np.sort(edge), edge, 'right')
        np.allclose(edge, edge), np.allclose(edge, edge, equal_nan=True), np.interp(edge, [0, 1, 7], u)
        np.interp(edge, [-2, -1, 0, 1, 2, 8], [1, np.inf, np.inf, 2, -np.inf, 0])
        y = s / s; y // 0.1, y % 0.1, y * 1e8 % 7
        y = u / u; np.floor(np.log10(y * [10, 1e3, 1e5])), np.floor(np.log2(y * [8, 8192, 2.0**29])), np.floor(np.cbrt(y * [27, 64, 1e9]))
    """),
]

INTEGER = [
    *each(
        "F(i, j), F(small, small[::-1]), F(bits, 3), F(small, j), F(m, j)",
        """np.add np.subtract
        np.multiply np.floor_divide np.remainder np.fmod np.maximum np.minimum np.bitwise_and
        np.bitwise_or np.bitwise_xor np.less np.greater_equal np.equal np.divide""",
    ),
    *each("F(m, flags)", f"np.add np.multiply np.maximum np.minimum np.left_shift {_COMPARISONS}"),
    *each(
        "F(i), F(small), F(m)",
        """np.abs np.square np.invert np.floor np.ceil np.trunc np.isnan
        np.sum np.prod np.mean np.max np.min np.argmax np.argmin np.any np.all np.cumsum np.sort
        np.diff np.flip np.nan_to_num np.var""",
    ),
    *cases("""
        -i, -small, np.sign(i), np.sign(small), np.round(i), np.round(i, -1), np.reciprocal(i | 1)
        i << 3, i >> 1, bits >> 31, bits << 1, bits * 0x9E3779B9, small >> (small & 7)
        i ** 2, i ** 0, (i % 5) ** 20, np.float_power(i, 2), i * 0.5, np.sqrt(abs(i)), np.exp(j)
        small + np.int64(100), small + 100, m + 1, np.where(m, 1, 2), np.where(m, small, 2), k * 2**40
        np.sum(j * 400_000_000), np.cumsum(bits), np.count_nonzero(m, 1), np.sum(small, dtype=np.uint8)
        i @ j, m @ flags, np.concatenate([m, m]), np.pad(m, 1), np.concatenate([small, j]), np.clip(i, 0, 5)
        i.astype(np.uint8), bits.astype(float), small.astype(np.int8), m.astype(int), bits.astype(np.float32)
        i[picks], m[:, picks], small[picks], np.take(i, flags), j[small % 4], j[bits % 4]
        i[m] = 2.7; m[0] = flags; small[picks] += 1; i, m, small
        ops.random_bits(bits[1], (3, 5)), ops.random_bits(k, ()), ops.arange(3) + k
    """),
]

EMPTY = [
    *each("F(empty), F(empty, 0), F(empty, 1)", "np.sum np.prod np.any np.all np.cumsum"),
    *cases("""
        np.exp(empty) + v, np.max(empty, 1), np.argmax(empty, 1), np.min(empty, initial=3), np.sort(empty, 0)
        empty @ w, empty.T @ empty, np.concatenate([empty, a]), empty.reshape(-1, 2), np.pad(empty, 1)
        a[[]], a[2:1], a[picks[:0]], np.roll(empty, 1, 0), np.tile(a, 0), np.diff(column)
        a[[]] = 1; a[3:] = 2; a[picks[:0]] = 3; empty[:] = 4; a, empty
    """),
]

#: Functions of `a`, `b`, `m` and `column`, whose first axis is known only at run time.
ROWS = cases("""
    np.tanh(a @ w) + column, a.T @ b, a @ b.T
    a.mean(0), np.sum(a, 1), a.var(), np.max(a, 0), np.argmin(a), a - a.mean(0), np.prod(column)
    a.sum() / a.shape[0], a * a.size, a / (a.shape[0] + 1) ** 0.5, a + a.shape[0] // -2, a * (a.shape[0] > 2), a * (a.shape[0] == 3)
    a.reshape(-1), a.reshape(a.shape[0], 2, -1), a.T.reshape(-1, 2), a.reshape(-1, a.shape[0])
    a[1:] - a[:-1], a[::-1], a[::2], a[:2], a[-2:], a[2:7:3], a[-2::-2], a[: a.shape[0] // 2], np.diff(a, 2, 0)
    a[0], a[-1], a[[0, -1]], a[ops.arange(a.shape[0]), np.argmax(b, 1)]
    np.concatenate([a, v[None], b]).reshape(-1, 4), np.stack([a, b]), np.pad(a, 2), np.tile(a, (2, 1)), np.repeat(a, 2, 0)
    np.roll(a, 2, 0) + a, np.roll(a, -1), np.cumsum(a, 0), np.sort(a, 0), np.median(a, 0), np.tril(a)
    a[0] = v; a[1::2] *= 2; b[:-1] += a[1:]; b[m] = 0; a[[-1]] = s; a, b
    a[m].sum(), np.take_along_axis(a, np.argmax(b, 0)[None], 0), np.trapezoid(a, b, axis=0)
    a * ops.random_bits(k, a.shape).astype(a.dtype) / 2.0**32
""")

FLOAT = SMOOTH + SPECIAL + EMPTY
ALL = FLOAT + INTEGER
