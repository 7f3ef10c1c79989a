"""Each of NumPy's functions and ways of indexing, judged by NumPy on several layouts."""

import itertools
import math

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.special
from judge import judge
from numpy.lib.stride_tricks import as_strided

import stridewise as sw

# In each line: `a` is a matrix, `v` as long as its rows, `i` indices into either axis, and `z` a complex matrix.
EXACT = """
np.zeros(a.shape) + np.ones(len(v), np.int8), np.full((2, len(a)), v[0]), np.zeros_like(a), np.full_like(a, 2, int)
np.arange(len(a)), np.arange(1, len(v), 2.5), np.linspace(0, 1, len(v)), np.eye(*a.shape, k=1), np.tri(len(v))
np.array([v, v]), np.array([[v[0], 1], [len(v), 2.5]]), np.asarray(a), np.asfortranarray(a), np.ndarray(3).shape
np.indices(a.shape), np.meshgrid(v, a[:, 0]), np.mgrid[: len(a), 1:4], np.fromfunction(lambda r, c: r - c, a.shape)
a[i], a[:, i], a[i, i], a[i[:, None], i], a[i, ::-2], a[None, ..., i], a[[0, -1]], a[range(2, len(a))]
a[i[0]], a[i[0], i[1]], a[i[0]][1:], a[:, i[0]], v[i.reshape(2, -1)], a[np.ix_(i, i)], a[int(i[1])]
a[np.arange(len(a)), a.argmax(1)], v[i.astype(np.int8)], v[abs(i).astype(np.uint64)], np.eye(len(v))[i]
a[i] = v
a[:, i] = a[:, i[::-1]]
a[i, i] += 1
a[i[0]][i[1]] *= 2; a[i[2]][1:] = 0
a[[0, i[1]]] = a[[i[1], 0]]
v[i] = np.arange(len(i))
np.add.at(v, i, 1.5); np.maximum.at(a, (i, i), v[i]); np.subtract.at(a, i, v)
np.take(a, i), np.take(a, i, 1), a.take(9 * i, 0, mode="wrap"), a.take(9 * i, 1, mode="clip")
np.take_along_axis(a, a.argmin(1, keepdims=True), 1), np.choose(i % 2, [i, 7])
np.put_along_axis(a, a.argmax(0, keepdims=True), 0, 0)
a[a > 0] = 0; v[v < 0] *= -2
m = a > 0; a[m] = np.sqrt(a[m]) + z.real[m]
m = a[:, 0] > 0; a[m] = v; a[m, 1] += 1; a[:, v > 0] = 3
a[np.where(a > 0)] = 1; k = np.nonzero(v < 0)[0]; v[k] -= 1; np.putmask(z, a < 0, 0)
np.amax(a[a > -1]), a[a > -1].clip(0, 0.5).max(), a[a > -1].round(1).min()
a.max().astype('>f4'), a[0, 0].astype('>f8') + 1
np.copyto(v, v, where=a > 0); b = np.broadcast_to(v, a.shape); np.copyto(b, b)
b = np.ones((1, *a.shape)); r = np.concatenate([b, b, b[:0]])
np.copyto(v, a[None, :1], where=v > 0); m = v > 0; m[0] = a[:1, :1] > 0; m[1] = v[:1]; r = m
np.stack([np.broadcast_to(a > 0, (2, *a.shape))] * 2, axis=-1)
a[a > -1].max(), a[a > -1].min(), (a[a > 0] > 1).sum(), np.unravel_index(a.argmax(), a.shape)
v[a.argmax(1)], a[:, a.argmin(1)], np.arange(256)[i.astype(np.uint8)], np.take(a[:0, :0], i, 1)
b = np.zeros_like(a[:, :4]); b[:, ::2] = a[:, :4][:, 1::2] * v[:2]; r = b
np.split(a[:4], 2), np.array_split(a, 3, 1), np.hsplit(a, [1, 3]), np.unstack(a[:3])
np.stack([a, a], 1), np.vstack([a, v]), np.hstack([v, 1]), np.dstack([a, a]), np.column_stack([v, v]), np.append(a, v)
np.r_[0, v, 1.5], np.c_[v, v], np.block([[a.copy(), a.copy()], [v.copy(), v.copy()]])
np.delete(a, 1, 1), np.delete(v, -1), np.insert(a, 1, v, 0), np.insert(a, -1, 5, 1), np.insert(v, 0, [1, 2])
np.repeat(a, 2), np.repeat(a, 3, 0), np.repeat(v[:3], [1, 0, 2]), np.tile(a, 2), np.tile(v, (2, 3)), np.resize(v, 50)
np.roll(a, 1), np.roll(a, -2, 1), np.roll(a, (1, 7), (0, 1)), np.flip(a), np.fliplr(a), np.rot90(a), np.fft.fftshift(a)
np.roll(a, 1, 0) + np.roll(a, -2, 1) * np.roll(np.roll(a, 1, 1), -1, 0), np.roll(np.roll(v, 2), 3), np.roll(v, len(a))
b = np.roll(a, 1, 0); c = np.roll(a, -1, 0); a += 1; c[0] = 5; r = np.roll(b, 1, 1), c, np.roll(a, 1, 0), b
np.pad(a, 1), np.pad(a, ((0, 2), (1, 0)), constant_values=3), np.pad(a, 2, "edge")
np.pad(a, 2, "reflect"), np.pad(v, (1, 3), "wrap"), np.pad(a, 1, "symmetric")
np.triu(a), np.tril(a, -1), np.diagonal(a, 1), np.diag(v), np.diag(v, -2), np.diagflat(a, 1), a[np.triu_indices(4, 1)]
np.fill_diagonal(a, 7); v.flat[::2] += 1
np.lib.stride_tricks.sliding_window_view(a, (2, 3)), np.lib.stride_tricks.sliding_window_view(v, 3).max(-1)
np.cumsum(a), a.cumsum(0), a.cumsum(1), np.cumprod(a, 1), np.maximum.accumulate(a), np.cumsum(a > 0, 1), i.cumprod()
np.cumsum(v, out=v); np.cumsum(a[::-1], 0, out=a)
np.diff(a), np.diff(a, 2, 0), np.diff(v, prepend=0), np.gradient(a, 0.5), np.subtract.outer(v, i)
np.cross(a[:, :3], v[:3]), np.kron(a, v), np.vander(v, 3), np.polyval(v[:3], a), np.rollaxis(a, 1)
np.isclose(a, v), np.allclose(a, a), np.array_equal(a, a + 1), np.select([a > 1, a > 0], [a, v], 2), np.modf(a)
b = np.where(a > 1, np.nan, a); b[0] = b[:, 0] = 0; r = np.nan_to_num(b), np.nanmax(b, 0), np.nanargmin(b, 1)
a.view(np.int64) >> 1, a.view(), a[:, :4].copy().view(complex), z.copy().view(float)
a.view(np.uint64)[1:] &= 2**63 - 1
b = a.copy(); b.shape = (-1,); z.real = a; z.imag[0] = v; r = b
z + a, z - 1j, z.conj(), z.real, z.imag, np.where(a > 0, z, 1), z == z[0], z.astype(np.complex64), np.isnan(z)
z[i], z.cumsum(0), z.cumsum(1), z.T.copy(), np.concatenate([z, a])
z[i] = v; z[:, i] += 1j
a / float(v[0]), -v[1].item() / len(v) + 1, a.astype(np.float32) * float(v[2]), math.sqrt(abs(v[0])) * np.float32(3)
a / max(v[0], 1e-3), 2 * min(1, v[1]) * a, max(v[2], 0), min(0.1, v[3]) / 3, round(v[0], 2)
a[..., None][..., np.array([[0, -1], [-1, 0]])] -= 3
np.maximum.reduce([a, -a]), np.add([v[0], 1], 2), np.take(v[0, ...], i * 0, -1), np.ones(2, like=v)
np.mgrid[-1:1:5j, 0 : len(v) : 2.5], np.ogrid[-2 : 2 : 0.5], np.bincount(a.argmax(0), v, len(a))
r = a[:, :4][np.tri(len(a), 4, dtype=bool)], v[:3][[True, False, True]]; a[np.eye(*a.shape, dtype=bool)] = v[:len(a)]
m = a[:, 0] > 0; a[m] /= a[m, 1][:, None]; a[m] = np.round(a[m][:, ::-1], 1); a[m, :3] = a[m].copy()[:, [2, 0, -1]]
as_strided(a, (len(a) - 2, 3, 2), (*a.strides, 2 * a.strides[0])), as_strided(v, (3, 1, 2), v.strides * 3) + 1
b = a.copy()[None]; r = as_strided(b, (1, 4, len(v) + 2), b.strides, writeable=False)
"""
ROUNDED = """
np.trace(a), np.multiply.reduce(a, 1), np.average(a, 1, abs(v)), np.ptp(a, 0), np.trapezoid(a), np.vecdot(a, v)
np.linalg.norm(a), np.linalg.norm(a, axis=0), np.linalg.norm(v, 1), np.linalg.norm(v, 3), np.linalg.norm(a, np.inf)
a[a > 0].sum(), a[a > -1].mean(), a[a > -1].std(), a[a[:, 0] > -1].mean(axis=0), np.sum(z[a > 0] * 2)
b = np.where(a > 1, np.nan, a); r = np.nansum(b, 0), np.nanmean(b), np.nanstd(b)
np.linalg.matrix_power(a[:3, :3], 5), np.linalg.multi_dot([a, a.T, a]), np.logspace(0, v[0], len(v)), np.sinc(a)
z * z[0], z / z[0], z**2, z**5, abs(z), np.exp(z), np.angle(z), z.sum(0), z.mean(), z.var(1), np.linalg.norm(z)
y = z.astype(np.complex64); y[a > 0] = y[a > 0] ** 2 + 0.25j; r = y, y @ y.T
m = a[:, 0] > 0; a[m] -= a[m].mean(1, keepdims=True); r = (a[m] ** 2).sum(-1).sum(), z**2.0, z**-3, z.astype("F") ** 0.3
a * (math.exp(v[0]) + math.log(v @ v))
scipy.special.softmax(a, 1), scipy.special.log_softmax(a), scipy.special.logsumexp(a, 0)
"""
HOSTED = """
np.sort(a * 2, 0) + 1, np.argsort(v), np.median(a, 1), np.percentile(a, [10, 90]), np.searchsorted(np.sort(v), a)
a.sort(); r = np.argpartition(v, 2)[2]
np.linalg.solve(a.T @ a + np.eye(len(v)), v) * 2, np.linalg.inv(a[:3, :3]), np.linalg.slogdet(a[:3, :3])
np.linalg.eigvalsh(a[:3, :3]) + 1, np.linalg.svd(a).S, np.linalg.qr(a), np.linalg.pinv(a)
np.fft.irfft(np.fft.rfft(a) * 2), np.fft.ifft2(z), np.fft.fft(v, 16) * np.fft.fftfreq(16)
np.histogram(a + 1, 5), np.cov(a), np.corrcoef(a.T), np.convolve(v, v[:3])
np.correlate(v[:2], v), np.interp(a, i + 9 * np.arange(6), i, period=50)
np.arctan(z) + 1, np.linalg.norm(a, 2), a.mean(0, where=a > -9), np.pad(v, 20, "reflect")
np.linalg.lstsq(a.T, v)[0] * 2, np.histogram2d(v, v * v, 3)[0] * 2, np.interp(v, range(len(v)), v)
scipy.linalg.solve(a.T @ a + np.eye(len(v)), v), scipy.fft.dct(a * 2)
"""
ERRORS = """
a[0] = 1; r = a[i + len(a)]
a[0] = 1; a[:, i - 99] = 2; a[1] = 3
np.take(v, 50 * i)
v[[0, 50]]
v[i.astype(np.uint8)]
v[:2][abs(a).argmax(1)]
np.take_along_axis(a, 50 * i[None, :], 1)
np.add.at(v, 50 * i, 1)
a[a > 99].max()
np.choose(i, [1, 2])
np.unravel_index(i.max() + 99, a.shape)
1 / float(v[0] - v[0])
math.sqrt(-abs(v[0]))
np.nanargmax(a * np.nan)
np.linalg.inv(a[:3, :3] * 0)
"""
LAYOUTS = {
    "dense": lambda x: x,
    "transposed": np.asfortranarray,
    "stepped_backwards": lambda x: np.repeat(x[..., ::-1], 2, -1)[..., ::-2],
}


def function_of(line):
    """A line is an expression, or else statements that may leave their result in `r`."""
    try:
        compile(line, "", "eval")
        line = f"r = {line}"
    except SyntaxError:
        pass
    scope = {"np": np, "math": math, "scipy": scipy, "as_strided": as_strided}
    exec(f"def f(a, v, i, z):\n r = None; {line}; return r", scope)
    return scope["f"]


def arguments(rows, columns, layout):
    a, real, imag = np.random.default_rng(rows).standard_normal((3, rows, columns))
    return [LAYOUTS[layout](x) for x in (a, imag[1] * 0.5, np.array([3, 0, -1, 3, 2, -4]), real + 1j * imag)]


def lines(text):
    return text.strip().splitlines()


CASES = [(line, 0) for line in lines(EXACT)] + [(line, 1e-6) for line in lines(ROUNDED)]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("line", "rtol"), CASES)
def test_the_graph_means_what_numpy_does(line, rtol, layout):
    function = function_of(line)
    compiled = sw.jit(function, strict=True, backend="reference")
    for shape in ((5, 7), (9, 6)):
        judge(function, *arguments(*shape, layout), compiled=compiled, rtol=rtol)


@pytest.mark.parametrize(("line", "rtol"), CASES)
def test_compiled_code_gives_numpys_answer(line, rtol):
    function, layout = function_of(line), list(LAYOUTS)[len(line) % len(LAYOUTS)]
    compiled = sw.jit(function, strict=True)
    for shape in ((5, 7), (19, 37)):
        judge(function, *arguments(*shape, layout), compiled=compiled, rtol=rtol)


@pytest.mark.parametrize("line", lines(HOSTED))
def test_a_library_call_runs_in_numpy_and_the_rest_is_compiled(line):
    function = function_of(line)
    compiled = sw.jit(function)
    for shape, layout in zip(((5, 7), (9, 6), (8, 11)), LAYOUTS):
        judge(function, *arguments(*shape, layout), compiled=compiled, rtol=1e-9)  # a warning would be an error
    assert "of NumPy" in str(compiled.explain(*arguments(*shape, layout))).splitlines()[0]


@pytest.mark.parametrize("line", lines(ERRORS))
def test_a_run_time_error_is_numpys_and_comes_after_the_same_writes(line):
    function = function_of(line)
    compiled, args = sw.jit(function), arguments(5, 7, "dense")
    assert compiled.explain(*args).ir()  # which is empty unless it is compiled whole
    judge(function, *args, compiled=compiled, raises=True)


@pytest.mark.parametrize("subscripts", ["ij,ik->jk", "ij,jk,kl->il", "bij,bjk->kib", "ij,ji->ij", "i,i", "ij,jk,k->ji"])
@pytest.mark.parametrize("order", "CF")
def test_einsum_with_optimize_has_numpys_memory_order(subscripts, order):
    def f(*operands):
        return np.einsum(subscripts, *operands, optimize=True)

    compiled = sw.jit(f, strict=True, backend="reference")
    for extents in itertools.permutations((2, 3, 9, 20)):  # the sizes decide which pair is multiplied last
        sizes = dict(zip("ijkl", extents), b=4)
        shapes = [[sizes[label] for label in labels] for labels in subscripts.partition("->")[0].split(",")]
        operands = [np.arange(np.prod(shape), dtype=float).reshape(shape, order=order) for shape in shapes]
        judge(f, *operands, compiled=compiled)


@pytest.mark.parametrize(
    "function",
    [lambda a: a.sum(2), lambda a: (a + 1).sum(2), lambda a: a.copy("K").any(2), lambda a: a.reshape(a.shape).prod(2)],
)
def test_an_empty_array_orders_the_axes_of_its_sum(function):
    compiled = sw.jit(function, strict=True)
    for order in itertools.permutations(range(4)):
        empty = np.ones(np.take((3, 4, 2, 5), order)).transpose(np.argsort(order))[:, :, :0]
        assert compiled(empty).strides == function(empty).strides


@pytest.mark.parametrize("size", [0, 5])
def test_copying_a_view_onto_itself_ignores_the_mask(size):
    def onto_itself(x, mask):
        y = (x * 2).flatten()
        np.copyto(y.reshape(y.shape[::-1]), y, where=mask)
        return y

    judge(onto_itself, np.ones((size, 3)), np.ones((size, 7), bool))


def test_ufunc_at_writes_to_a_read_only_array_as_numpy_does():
    def f(x, ids):
        np.add.at(x, ids, 1)

    (x := np.zeros(3)).flags.writeable = False
    with pytest.warns(sw.FallbackWarning, match="only for an array that is writeable"):
        sw.jit(f)(x, np.array([0, 0, 2]))
    assert x.tolist() == [2, 0, 1]


def test_an_empty_array_stays_read_only_when_it_is_reshaped():
    def reshaped(x):
        return np.broadcast_to(x, (2, *x.shape)).reshape(0, 3)

    def write(x):
        reshaped(x)[...] = 1

    judge(lambda x: (reshaped(x).flags.writeable, reshaped(x).flatten().flags.writeable, x + 1), np.ones((4, 0)))
    judge(write, np.ones((4, 0)), raises=True)
