"""Whole programs of the kinds in PolyBench and NPBench, each as a NumPy user would write it."""

from typing import Any, TypeAlias

import numpy as np

from stridewise.cli.bench.workload import Workload, normal, several

Array: TypeAlias = Any
F64 = np.float64


def jacobi_2d(steps: int, a: Array, b: Array) -> None:
    for _ in range(steps):
        b[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        a[1:-1, 1:-1] = 0.2 * (b[1:-1, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1])


def heat_3d(steps: int, a: Array, b: Array) -> None:
    for _ in range(steps):
        for old, new in ((a, b), (b, a)):
            centre = old[1:-1, 1:-1, 1:-1]
            new[1:-1, 1:-1, 1:-1] = (
                0.125 * (old[2:, 1:-1, 1:-1] - 2.0 * centre + old[:-2, 1:-1, 1:-1])
                + 0.125 * (old[1:-1, 2:, 1:-1] - 2.0 * centre + old[1:-1, :-2, 1:-1])
                + 0.125 * (old[1:-1, 1:-1, 2:] - 2.0 * centre + old[1:-1, 1:-1, :-2])
                + centre
            )


def horizontal_diffusion(field: Array, out: Array, coefficient: Array) -> None:
    """Fourth-order diffusion with a flux limiter, as weather models apply it to each level."""
    lap = 4.0 * field[1:-1, 1:-1] - (field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2])
    flux = lap[1:, 1:-1] - lap[:-1, 1:-1]
    flux_x = np.where(flux * (field[2:-1, 2:-2] - field[1:-2, 2:-2]) > 0, 0, flux)
    flux = lap[1:-1, 1:] - lap[1:-1, :-1]
    flux_y = np.where(flux * (field[2:-2, 2:-1] - field[2:-2, 1:-2]) > 0, 0, flux)
    out[...] = field[2:-2, 2:-2] - coefficient * (flux_x[1:] - flux_x[:-1] + flux_y[:, 1:] - flux_y[:, :-1])


def fdtd_2d(ex: Array, ey: Array, hz: Array, source: Array) -> None:
    for t in range(len(source)):
        ey[0, :] = source[t]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


def cavity_flow(steps: int, u: Array, v: Array, p: Array, dt: float, h: float, nu: float) -> None:
    """Incompressible flow in a box whose lid slides, with ten Jacobi sweeps a step for the pressure."""
    for _ in range(steps):
        dudx, dudy = (u[1:-1, 2:] - u[1:-1, :-2]) / (2 * h), (u[2:, 1:-1] - u[:-2, 1:-1]) / (2 * h)
        dvdx, dvdy = (v[1:-1, 2:] - v[1:-1, :-2]) / (2 * h), (v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * h)
        b = (dudx + dvdy) / dt - dudx**2 - 2 * dudy * dvdx - dvdy**2
        for _ in range(10):
            pn = p.copy()
            p[1:-1, 1:-1] = (pn[1:-1, 2:] + pn[1:-1, :-2] + pn[2:, 1:-1] + pn[:-2, 1:-1] - h**2 * b) / 4
            p[:, -1], p[:, 0] = p[:, -2], p[:, 1]
            p[0, :], p[-1, :] = p[1, :], 0
        un, vn = u.copy(), v.copy()
        for new, old, push in ((u, un, p[1:-1, 2:] - p[1:-1, :-2]), (v, vn, p[2:, 1:-1] - p[:-2, 1:-1])):
            centre = old[1:-1, 1:-1]
            new[1:-1, 1:-1] = (
                centre
                - un[1:-1, 1:-1] * dt / h * (centre - old[1:-1, :-2])
                - vn[1:-1, 1:-1] * dt / h * (centre - old[:-2, 1:-1])
                - dt / (2 * h) * push
                + nu * dt / h**2 * (old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1] - 4 * centre)
            )
        u[-1, :] = 1


def gemver(alpha: float, beta: float, a: Array, u1: Array, v1: Array, u2: Array, v2: Array, y: Array) -> Array:
    a += np.outer(u1, v1) + np.outer(u2, v2)
    x = beta * y @ a
    return alpha * a @ x


def atax(a: Array, x: Array) -> Array:
    return (a @ x) @ a


def covariance(data: Array) -> Array:
    rows, columns = data.shape
    data -= data.mean(axis=0)
    cov = np.zeros((columns, columns), dtype=data.dtype)
    for i in range(columns):
        cov[i:, i] = cov[i, i:] = data[:, i] @ data[:, i:] / (rows - 1.0)
    return cov


def floyd_warshall(path: Array) -> None:
    for k in range(path.shape[0]):
        path[:] = np.minimum(path, np.add.outer(path[:, k], path[k, :]))


def accelerations(position: Array, mass: Array, softening: float) -> Array:
    x, y, z = position[:, 0:1], position[:, 1:2], position[:, 2:3]
    dx, dy, dz = x.T - x, y.T - y, z.T - z
    inverse_cube = dx**2 + dy**2 + dz**2 + softening**2
    inverse_cube[inverse_cube > 0] = inverse_cube[inverse_cube > 0] ** -1.5
    return np.hstack([(dx * inverse_cube) @ mass, (dy * inverse_cube) @ mass, (dz * inverse_cube) @ mass])


def nbody(steps: int, position: Array, velocity: Array, mass: Array, dt: float) -> None:
    acceleration = accelerations(position, mass, 0.1)
    for _ in range(steps):
        velocity += acceleration * dt / 2
        position += velocity * dt
        acceleration = accelerations(position, mass, 0.1)
        velocity += acceleration * dt / 2


def convolve(images: Array, filters: Array) -> Array:
    windows = np.lib.stride_tricks.sliding_window_view(images, filters.shape[:2], axis=(1, 2))
    return np.tensordot(windows, filters, axes=((4, 5, 3), (0, 1, 2)))


def pool(x: Array) -> Array:
    count, height, width, channels = x.shape
    return x.reshape(count, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))


def conv_net(images: Array, first: Array, second: Array, hidden: Array, last: Array) -> Array:
    x = pool(np.maximum(convolve(images, first), 0))
    x = pool(np.maximum(convolve(x, second), 0))
    return np.maximum(x.reshape(len(x), -1) @ hidden, 0) @ last


def kmeans(steps: int, points: Array, centres: Array) -> tuple[Array, Array]:
    for _ in range(steps):
        labels = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
        centres = np.array([points[labels == k].mean(axis=0) for k in range(len(centres))])
    return centres, labels


def _program(function: Any, inputs: Any, rtol: float = 1e-9) -> tuple[str, Workload]:
    return function.__name__, Workload("programs", function, inputs, rtol=rtol)


def _weights(*shapes: tuple[int, ...]) -> list[Array]:
    return [normal(*shape, scale=0.1) for shape in shapes]


PROGRAMS = dict(
    [
        _program(jacobi_2d, lambda: (10, *several(2, 500, 500, dtype=F64))),
        _program(heat_3d, lambda: (5, *several(2, 64, 64, 64, dtype=F64))),
        _program(horizontal_diffusion, lambda: (normal(132, 132, 60, dtype=F64), *several(2, 128, 128, 60, dtype=F64))),
        _program(fdtd_2d, lambda: (*several(3, 400, 500, dtype=F64), normal(20, dtype=F64))),
        _program(cavity_flow, lambda: (5, *(np.zeros((201, 201)) for _ in "uvp"), 1e-4, 0.01, 0.1)),
        _program(gemver, lambda: (1.5, 1.2, normal(1500, 1500, dtype=F64), *several(5, 1500, dtype=F64))),
        _program(atax, lambda: (normal(2000, 2500, dtype=F64), normal(2500, dtype=F64))),
        _program(covariance, lambda: (normal(600, 200, dtype=F64),)),
        _program(floyd_warshall, lambda: ((1 + 100 * abs(normal(200, 200))).astype(np.int32),), rtol=0),
        _program(nbody, lambda: (4, *several(2, 400, 3, dtype=F64), np.full((400, 1), 0.05), 0.01)),
        _program(
            conv_net,
            lambda: (normal(64, 32, 32, 3), *_weights((5, 5, 3, 8), (5, 5, 8, 16), (400, 120), (120, 10))),
            rtol=1e-4,
        ),
        _program(kmeans, lambda: (3, normal(20_000, 8, dtype=F64), normal(10, 8, dtype=F64))),
    ]
)
