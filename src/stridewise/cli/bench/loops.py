"""Programs with loops and branches, as they are written before anyone thinks of a compiler."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise.cli.bench.workload import Array, Workload, normal


def substitute(lower: Array, b: Array) -> Array:
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


def cholesky(a: Array) -> Array:
    low = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i):
            low[i, j] = (a[i, j] - low[i, :j] @ low[j, :j]) / low[j, j]
        low[i, i] = np.sqrt(a[i, i] - low[i, :i] @ low[i, :i])
    return low


def gram_schmidt(a: Array) -> Array:
    q = a.copy()
    for k in range(len(q)):
        q[k] /= np.sqrt(q[k] @ q[k])
        for j in range(k + 1, len(q)):
            q[j] -= (q[k] @ q[j]) * q[k]
    return q


def gauss_seidel(start: Array, sweeps: int) -> Array:
    u = start.copy()
    for _ in range(sweeps):
        for i in range(1, len(u) - 1):
            u[i, 1:-1] += u[i - 1, 1:-1] + u[i + 1, 1:-1] + u[i, 2:]
            for j in range(1, u.shape[1] - 1):
                u[i, j] = (u[i, j] + u[i, j - 1]) / 5
    return u


def carve_seam(energy: Array) -> Array:
    cost = energy.copy()
    for i in range(1, len(cost)):
        for j in range(cost.shape[1]):
            cost[i, j] += cost[i - 1, max(j - 1, 0) : j + 2].min()
    return cost


def knapsack(weights: Array, values: Array, capacity: int) -> Array:
    best = np.zeros(capacity + 1)
    for weight, value in zip(weights, values):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
    return best


def viterbi(emitted: Array, moves: Array) -> Array:
    steps, states = emitted.shape
    score, came_from = emitted[0].copy(), np.zeros((steps, states), np.int64)
    for t in range(1, steps):
        new = np.empty(states)
        for s in range(states):
            options = score + moves[:, s]
            came_from[t, s] = np.argmax(options)
            new[s] = options[came_from[t, s]] + emitted[t, s]
        score = new
    path = np.empty(steps, np.int64)
    path[-1] = np.argmax(score)
    for t in range(steps - 1, 0, -1):
        path[t - 1] = came_from[t, path[t]]
    return path


def sparse_product(starts: Array, columns: Array, values: Array, x: Array) -> Array:
    y = np.empty(len(starts) - 1)
    for i in range(len(y)):
        row = slice(starts[i], starts[i + 1])
        y[i] = (values[row] * x[columns[row]]).sum()
    return y


def breadth_first(starts: Array, neighbours: Array) -> Array:
    depth = np.full(len(starts) - 1, -1)
    depth[0], queue, head = 0, [0], 0
    while head < len(queue):
        node = queue[head]
        head += 1
        for other in neighbours[starts[node] : starts[node + 1]]:
            if depth[other] < 0:
                depth[other] = depth[node] + 1
                queue.append(other)
    return depth


def crc32(data: Array) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ 0xEDB88320 if crc & 1 else crc >> 1
    return crc ^ 0xFFFFFFFF


def collatz(count: int) -> Array:
    lengths = np.zeros(count, np.int64)
    for start in range(1, count):
        n, steps = start, 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        lengths[start] = steps
    return lengths


def convolve_image(image: Array, kernel: Array) -> Array:
    k = len(kernel)
    out = np.empty((image.shape[0] - k + 1, image.shape[1] - k + 1))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = np.sum(image[i : i + k, j : j + k] * kernel)
    return out


def orbits(start: Array, masses: Array, steps: int) -> Array:
    def pulls(places: Array) -> Array:
        total = np.zeros_like(places)
        for i in range(len(places)):
            for j in range(len(places)):
                if i != j:
                    gap = places[j] - places[i]
                    total[i] += masses[j] * gap / (np.sum(gap**2) + 0.1) ** 1.5
        return total

    places, speeds = start.copy(), np.zeros_like(start)
    for _ in range(steps):
        speeds += 0.01 * pulls(places)
        places += 0.01 * speeds
    return places


def pendulum(angle: float, steps: int) -> Array:
    def torque(angle: float, speed: float, t: float) -> float:
        return -math.sin(angle) - 0.5 * speed + 1.2 * math.cos(2 * t / 3)

    speed, angles = 0.0, []
    for step in range(steps):
        speed += 0.01 * torque(angle, speed, 0.01 * step)
        angle += 0.01 * speed
        angles.append(angle)
    return np.array(angles)


def insertion_sort(values: Array) -> Array:
    a = values.copy()
    for i in range(1, len(a)):
        item, j = a[i], i
        while j > 0 and a[j - 1] > item:
            a[j] = a[j - 1]
            j -= 1
        a[j] = item
    return a


def _real(*shape: int) -> Array:
    return normal(*shape, dtype=float)


def _below(high: int, count: int) -> Array:
    return np.random.default_rng(count).integers(0, high, count)


def _positive(n: int) -> Array:
    return _real(n, n) @ _real(n, n).T / n + np.eye(n)


def _graph(nodes: int) -> tuple[Array, Array]:
    starts = np.append(0, np.cumsum(1 + _below(15, nodes)))
    return starts, _below(nodes, starts[-1])


def _sparse(rows: int) -> tuple[Array, ...]:
    starts, columns = _graph(rows)
    return starts, columns, _real(len(columns)), _real(rows)


def _loop(function: Callable[..., Any], inputs: Callable[[], tuple[Any, ...]]) -> tuple[str, Workload]:
    return function.__name__, Workload("loops", function, inputs, rtol=1e-8)


LOOPS = dict(
    [
        _loop(substitute, lambda: (_positive(800), _real(800))),
        _loop(cholesky, lambda: (_positive(200),)),
        _loop(gram_schmidt, lambda: (_real(120, 300),)),
        _loop(gauss_seidel, lambda: (_real(200, 200), 3)),
        _loop(carve_seam, lambda: (_real(150, 200),)),
        _loop(knapsack, lambda: (1 + _below(100, 500), abs(_real(500)), 5000)),
        _loop(viterbi, lambda: (_real(1500, 12), _real(12, 12))),
        _loop(sparse_product, lambda: _sparse(20_000)),
        _loop(breadth_first, lambda: _graph(20_000)),
        _loop(crc32, lambda: (_below(256, 50_000).astype(np.uint8),)),
        _loop(collatz, lambda: (8000,)),
        _loop(convolve_image, lambda: (_real(140, 140), _real(5, 5))),
        _loop(orbits, lambda: (_real(24, 3), abs(_real(24)), 25)),
        _loop(pendulum, lambda: (0.2, 100_000)),
        _loop(insertion_sort, lambda: (_real(1500),)),
    ]
)
