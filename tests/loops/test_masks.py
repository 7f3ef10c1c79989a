"""Arrays whose shapes come from values."""

import tracemalloc

import numpy as np
import pytest
from judge import judge

import stridewise as sw

_random = np.random.default_rng(0)


def minimum_image(d, length):
    d[d > length / 2] = d[d > length / 2] - length


def bounce(p, wall):
    i = np.where(p[:, 0] > wall)
    p[i, 0] *= -1


def by_positions(p, wall):
    i = np.nonzero(p > wall)
    p[i] = np.sqrt(abs(p[i])) + 1


def read_before_write(p, wall):
    old = p[p > wall]
    mask = p > wall
    p[:] = 7
    p[mask] = old


def fill_in_order(p, wall):
    mask = p > wall
    p[mask] = np.arange(mask.sum())


def reversed_back(p, wall):
    p[p > wall] = p[p > wall][::-1]


def changed_positions(p, wall):
    i = np.flatnonzero(p[:, 0] > wall)
    i[:1] = 0
    p[i] = 0.5


def rows(p, wall):
    p[p[:, 0] > wall] *= 2
    p[:, p[0] < wall] = 1


def shrink(p, wall):
    rest, rounds = p.ravel(), 0
    while len(rest) > 1:
        rest, rounds = rest[rest > rest.min()], rounds + 1
    return rest.copy(), rounds


def grow(p, wall):
    found = p[0, :1].copy()
    for row in p:
        found = np.concatenate([found, row[row > wall]])
    return found


def centres(p, wall):
    labels, out = (p[:, 0] * 4).astype(int) % 3, np.zeros((3, p.shape[1]))
    for k in range(len(out)):
        if (labels == k).any():
            out[k] = p[labels == k].mean(axis=0)
    return out


def each_row(p, wall):
    out = np.empty(len(p))
    for i in range(len(p)):
        out[i] = np.cumsum(p[i][p[i] > wall]).sum()
    return out


def ints(p):
    return (abs(p[:, 0]) * 4).astype(int)


PROGRAMS = [minimum_image, bounce, by_positions, read_before_write, fill_in_order, reversed_back, changed_positions]
PROGRAMS += [rows, shrink, grow, centres, each_row]
PROGRAMS += [
    lambda p, t: p[p > t],
    lambda p, t: (p[p[:, 0] > t], p[:, p[0] > t], p[p[:, 1] > t, 2], p.T[t < p.T] * 2),
    lambda p, t: (np.nonzero(p > t), np.where(p[0] > t), np.flatnonzero(p), np.argwhere(p > t)),
    lambda p, t: (np.compress(p[:, 0] > t, p, axis=0), np.extract(p > t, p), p.compress(p[0] > t, 1)),
    lambda p, t: (len(p[p > t]), p[p > t].size, p[p > t].sum(), p[p > t].mean(), p[p > t].var(ddof=1)),
    lambda p, t: (p[p > t].max(), np.argmin(p[p > t]), p[p > t][0]),
    lambda p, t: (p[p > t][:, None] * p[p > t]).sum(),
    lambda p, t: (np.bincount(ints(p)), np.bincount(ints(p), p[:, 1], minlength=4), np.bincount(ints(p)[p[:, 1] > t])),
    lambda p, t: np.bincount((p[:, 0] * 4 - t).astype(int)),
    lambda p, t: (np.repeat(p[:, 1], ints(p)), p.repeat(ints(p), axis=0), np.repeat(p[0], ints(p)[0])),
    lambda p, t: np.repeat(p[:, 1], (p[:, 0] - t).astype(int)),
    lambda p, t: (np.add.reduceat(p[:, 1], ints(p) % len(p)), np.maximum.reduceat(p.copy(), ints(p) % 3, axis=1)),
    lambda p, t: np.add.reduceat(p[:, 1], ints(p)),
]


def table(rows, columns, order="C"):
    return np.asarray(_random.integers(-8, 8, (rows, columns)) / 4, order=order)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda f: f"{f.__name__}:{f.__code__.co_firstlineno}")
def test_one_trace_serves_every_count(program):
    compiled = sw.jit(program, strict=True)
    for wall in (0.3, -9.0, 9.0, 1.6):  # some, all, none and few
        judge(program, table(70, 11), wall, compiled=compiled, raises=None, rtol=1e-13)
    judge(
        program,
        table(9, 3, "F"),
        0.3,
        compiled=sw.jit(program, backend="reference", strict=True),
        raises=None,
        rtol=1e-13,
    )


@pytest.mark.parametrize(
    "program",
    [minimum_image, by_positions, lambda p, t: np.exp(p[p > t]).std(), lambda p, t: p[p[:, 0] > t].max(axis=0)],
)
def test_what_is_written_back_or_folded_is_never_compacted(program):
    assert "nonzero" not in sw.jit(program, strict=True).explain(table(70, 3), 0.3).ir()
    judge(program, table(70, 3, "F"), 0.3, rtol=1e-13)


def test_long_rows_are_compacted():
    assert "nonzero" in sw.jit(lambda p: p[p[:, 0] > 0].sum(0), strict=True).explain(table(70, 50)).ir()


@pytest.mark.parametrize("n", [2, 63, 64, 65, 128, 1000])
def test_positions_at_the_ends_of_blocks(n):
    for mask in (np.ones(n, bool), np.arange(n) == n - 1, (np.arange(n) % 5 * 3).astype(np.uint8).view(bool)):
        judge(lambda m: np.flatnonzero(m), mask)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "program",
    [
        lambda p: np.unique(p * 2) + 1,
        lambda p: [x * 2 for x in np.unique(ints(p), return_inverse=True, return_counts=True)],
        lambda p: np.unique(p[:, :2] > 0, axis=0).sum(1),
        lambda p: np.setdiff1d(p[0], p[1] * 2) - 1,
        lambda p: np.sort(p[p > 0]) * np.median(p[p < 0]),
        lambda p: np.percentile(p[p > 0], [10, 90]) * 2,
        lambda p: [x * 2 for x in np.linalg.lstsq(p[:, :3], p[:, 3] + 1)],
        lambda p: np.histogram(p * 2, "auto")[0] + 1,
    ],
)
def test_a_library_call_may_give_a_size(program):
    compiled = sw.jit(program)
    for p in (table(70, 11), table(30, 11), np.sign(table(70, 11)) * [1, 0, *[1] * 9]):
        judge(program, p, compiled=compiled, rtol=1e-12)


def test_an_array_too_large_to_count_is_refused_by_numpy():
    judge(lambda n: np.zeros((n[0], n[1])), np.array([1 << 40, 1 << 24]), raises=True)


@pytest.mark.parametrize("share", [0.1, 0.2, 0.5, 0.97, 1])
def test_positions_in_sparse_and_dense_blocks(share):
    compiled = sw.jit(lambda mask: np.flatnonzero(mask), strict=True)
    for length in 64, 127, 128, 5001:
        judge(np.flatnonzero, np.random.default_rng(length).random(length) < share, compiled=compiled)


def test_a_large_selection_is_handed_over_and_not_copied():
    def select(x):
        chosen = x[x > 0]
        return chosen, chosen.copy(), chosen[::2], np.flatnonzero(x > 0), x[:, x[0] > 0]

    compiled, x = sw.jit(select, strict=True), _random.standard_normal((300, 500))
    judge(select, x, compiled=compiled)
    first, second = compiled(x), compiled(-x)
    np.testing.assert_equal((first, second), (select(x), select(-x)))
    chosen = first[1]
    chosen.resize(2 * len(chosen), refcheck=False)  # its memory is an array's own
    np.testing.assert_array_equal(chosen[: len(first[0])], first[0])

    columns = sw.jit(lambda x, mask: x[:, mask], strict=True)
    columns(x, mask := x[0] > 0)
    tracemalloc.start()  # which sees what NumPy allocates
    try:
        assert columns(x, mask).nbytes > 10 * tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
