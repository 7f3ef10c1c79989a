"""Schedules that save a pass through memory. Each case gives NumPy's answer, and is seen to reach its schedule."""

import numpy as np
import pytest
from judge import judge
from schedules import schedule_of, scheduled, temporary_bytes

import stridewise as sw

rng = np.random.default_rng(3)


def stencil(mode):
    def f(a, b):
        p = np.pad(a, 1, mode)
        return p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * b

    return f


def patched(a, b):
    c = a.copy()
    c[0], c[2:, 1] = b[1], 7
    return c * b


FUSED = {
    "halves": lambda a, b: np.concatenate([-a[:, 3:], a[:, :3]], axis=1) * b,
    "two joins": lambda a, b: np.vstack([a[:1], b[1:]]) - np.vstack([b[2:], a[:2]]),
    "join of a join": lambda a, b: np.concatenate([np.concatenate([a, b]) * 2, a]).T[1:] + 1,
    "sum along": lambda a, b: np.hstack([a, b]).sum(axis=1),
    "maximum across": lambda a, b: np.hstack([a, b]).max(axis=0),
    "stack": lambda a, b: (np.stack([a, b]) ** 2).sum(axis=0),
    "broadcast": lambda a, b: np.append(a[0, 1:], b[0, 0]) * b,
    "difference": lambda a, b: np.diff(a, axis=0, prepend=b[:1]),
    "patched": patched,
}


@pytest.mark.parametrize("function", FUSED.values(), ids=FUSED)
def test_a_concatenation_fuses_into_its_reader(function):
    compiled = sw.jit(function, strict=True)
    for shape in (6, 7), (4, 4), (3, 9), (520, 530):
        judge(function, *(args := rng.integers(-99, 99, (2, *shape))), compiled=compiled)
    assert temporary_bytes(function, *args) < args[0].nbytes // 10


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_padding_fuses_into_a_large_stencil(mode):
    compiled = sw.jit(f := stencil(mode), strict=True)
    for shape in (2, 140_000), (520, 530):
        judge(f, *(args := rng.integers(-99, 99, (2, *shape), np.int16)), compiled=compiled)
    assert temporary_bytes(f, *args) == 0


def test_an_element_of_a_padded_array_may_go_into_its_copy():
    def f(a):
        padded = np.pad(a, (1, 2))
        copy = padded.copy()
        copy[0], copy[-1] = padded[-1] + 1, padded[0] + 2
        return copy * 2

    def in_place(a):
        padded = np.pad(a, (1, 2))
        padded[:] = np.copy(padded)
        padded[0], padded[-1] = padded[-1] + 1, padded[0] + 2
        return padded * 2

    judge(f, rng.random(65))
    judge(in_place, rng.random(65))


def test_a_concatenation_keeps_the_values_that_its_parts_had():
    def f(a, b):
        both = np.concatenate([a, b])
        a[1:] += 1
        return both * 2

    judge(f, *rng.random((2, 9)))
    judge(lambda a, b: ((both := np.concatenate([a, b])), both + 1), *rng.random((2, 9)))
    judge(lambda a, b: np.concatenate([a, b])[::-2] + 1, *rng.random((2, 9)))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a * b.T).sum(axis=1),
        lambda a, b: (a - b.T).max(),
        lambda a, b: (a + b.T).argmax(axis=0),
        lambda a, b: (c := a + b.T) - c.min(axis=1, keepdims=True),
    ],
)
def test_a_transposed_operand_under_a_fold(function):
    a, b = rng.integers(-99, 99, (301, 270), np.int32), rng.integers(-99, 99, (270, 301), np.int32)
    judge(function, a, b)
    assert "transposed" in schedule_of(function, a, b)


def test_products_that_share_an_operand_are_one():
    def f(a, x, y, w):
        return 2 * (a @ x) - (a @ y), a @ w.T, a @ (a[0] * 2), x[:520] @ a + y[:520] @ a

    args = rng.random((520, 530)), *rng.random((2, 530)), rng.random((3, 530))
    judge(f, *args, rtol=1e-13)
    assert schedule_of(f, *args).count("product") == 3


@pytest.mark.parametrize("shape", [(1501, 1400), (60_001, 35)])
def test_a_matrix_is_read_once_by_two_products(shape):
    def gradient(a, w, y):
        return a.T @ (np.tanh(a @ w) - y) + w

    def in_place(a, w, y):
        y += a @ w
        return y @ a

    def backwards(a, w, y):
        return (a @ w)[::-1] @ a

    args = rng.random(shape) - 0.5, rng.random(shape[1]), rng.random(shape[0])
    for function in gradient, in_place, backwards:
        judge(function, *args, rtol=1e-12)
    assert "chain" in schedule_of(gradient, *args)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize(("shape", "outputs"), [((2, 19, 23, 5), 75), ((1, 9, 9, 130), 20), ((1, 9, 10, 2000), 17)])
def test_a_convolution_reads_its_windows_in_place(shape, outputs, dtype):
    def convolve(x, filters):
        windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))[:, ::-1, ::2]
        return np.tensordot(windows.transpose(0, 1, 2, 4, 5, 3), filters, 3).clip(0)

    args = [rng.integers(-4, 5, each).astype(dtype) for each in (shape, (3, 3, shape[-1], outputs))]
    judge(convolve, *args)
    assert any("windows read in place" in str(job.schedule) for job in scheduled(convolve, *args).jobs.values())


def powers(a, b, count):
    for turn in range(count):
        a, b = a @ b, a
        a[turn] += 1
    return a, b


COMPLEX = {
    "rows": lambda a, b: a @ b[:, :9],
    "columns": lambda a, b: a[:3] @ b,
    "transposes": lambda a, b: (a.T @ b[:, :3], a[:3] @ b.T),
    "shallow": lambda a, b: a[:35, :5] @ b[:5] + 1j,
    "computed": lambda a, b: a.conj().T @ b[::-1, ::2],
    "vectors": lambda a, b: (a @ b[0], b[0] @ a, a[:, ::-1] @ b[1]),
    "batches": lambda a, b: a.reshape(2, 36, 72) @ b.reshape(2, 72, 36)[:, :, 1:],
    "axes": lambda a, b: np.tensordot(a.reshape(8, 9, 8, 9), b.reshape(8, 9, 72)[..., :5], 2),
    "updated": lambda a, b: (c := a @ b, c.__imul__(2), c.__setitem__(0, c[1]), (c @ b @ a).T.copy(), c.real.sum(0)),
    "in_a_loop": lambda a, b: powers(a[:24, :24] / 64, b[:24, :24] / 64, len(a) // 12),
    "written": lambda a, b: (a @ b, np.matmul(a, b, out=a), a[:2] @ a),
}


@pytest.mark.parametrize("name", COMPLEX)
def test_a_complex_product_is_a_real_one(name):
    a, b = rng.integers(-9, 9, (2, 72, 72, 2)) @ [1, 1j]
    a, b = (x.astype(np.complex64 if len(name) % 2 else complex) for x in (a, b))
    judge(COMPLEX[name], a, b, rtol=1e-6)
    assert "product" in schedule_of(COMPLEX[name], a, b)


def test_a_complex_matrix_is_read_in_place():
    a = rng.random((300, 300)) * 1j
    for function in COMPLEX["rows"], COMPLEX["columns"], COMPLEX["transposes"]:
        assert temporary_bytes(function, a, a) < a.nbytes // 4


def test_a_complex_product_is_written_in_place():
    a = rng.random((300, 300)) * 1j
    assert temporary_bytes(COMPLEX["rows"], a, a) == 2 * a[:, :9].nbytes  # the blocks alone


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a * b + 2).reshape(-1, 4).sum(axis=1),
        lambda a, b: np.diff((a - b).ravel()),
        lambda a, b: (a.astype(np.int64) * b[0, 0, 0]).reshape(15, 2, 20, 2, 3).max(axis=(1, 3)),
    ],
)
def test_a_reshape_of_a_result_fuses(function):
    judge(function, *(args := rng.integers(-99, 99, (2, 30, 40, 3), np.int32)))
    assert temporary_bytes(function, *args) == 0
    judge(function, args[0][::-1], args[1])


def test_a_reshaped_result_keeps_the_values_that_its_operands_had():
    def f(a, b):
        c = a + 1
        a += b
        return (c * a).reshape(-1, 4)[1:] + 1, ((d := b * 2).ravel()[1:] + 1, d.sum())

    judge(f, *rng.integers(-99, 99, (2, 6, 10)))


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: (x * x).sum(axis=(0, 2)), (40, 33, 50)),
        (lambda x: x.T.max(axis=(0, 2), keepdims=True), (9, 31, 7, 20)),
        (lambda x: x - x.min(axis=(0, 2, 3), keepdims=True), (32, 25, 7, 7)),
        (lambda x: (x > 97).any(axis=(0, 2, 4)), (3, 5, 4, 70, 11)),
    ],
)
def test_a_reduction_of_short_runs_goes_in_stages(function, shape):
    judge(function, x := rng.integers(-99, 99, shape, np.int32))
    assert schedule_of(function, x).startswith(("across", "pointwise")) and temporary_bytes(function, x) > 0


def test_a_scan_is_stored_in_its_result():
    judge(function := lambda x: x.cumsum(axis=1), x := rng.random((30, 40)))
    assert temporary_bytes(function, x) == 0
