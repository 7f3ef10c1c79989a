"""Twenty programs in their natural form, with their logging, callbacks and draws. `breaks.py` times them."""

import collections
import contextlib
import io
import json
import logging
import time
import warnings
from dataclasses import dataclass, field

import numpy as np
import scipy.linalg
import scipy.ndimage
import scipy.sparse
import scipy.spatial

log = logging.getLogger("everyday")
PROGRAMS = {}


def program(inputs):
    """`inputs` takes a generator, and gives the arguments."""

    def register(function):
        PROGRAMS[function.__name__] = function, inputs
        return function

    return register


# Models


class LogisticRegression:
    def __init__(self, rate=0.1, epochs=40, penalty=1e-3):
        self.rate, self.epochs, self.penalty = rate, epochs, penalty

    def _sigmoid(self, z):
        return 1 / (1 + np.exp(-z))

    def fit(self, X, y):
        self.w, self.b, self.losses = np.zeros(X.shape[1]), 0.0, []
        for epoch in range(self.epochs):
            p = self._sigmoid(X @ self.w + self.b)
            loss = -np.mean(y * np.log(p + 1e-12) + (1 - y) * np.log(1 - p + 1e-12))
            self.w -= self.rate * (X.T @ (p - y) / len(y) + self.penalty * self.w)
            self.b -= self.rate * np.mean(p - y)
            self.losses.append(loss)
            if epoch % 10 == 0:
                print(f"epoch {epoch}: loss {loss:.4f}")
        return self


@program(lambda r: (r.normal(size=(50_000, 8)), r.integers(0, 2, 50_000).astype(float)))
def logistic_regression(X, y):
    model = LogisticRegression().fit(X, y)
    return model.w, model.losses


class KMeans:
    def __init__(self, k, max_iter=10, seed=0):
        self.k, self.max_iter, self.rng = k, max_iter, np.random.default_rng(seed)

    def fit(self, X):
        self.centres = X[self.rng.choice(len(X), self.k, replace=False)]
        for i in range(self.max_iter):
            distances = ((X[:, None, :] - self.centres[None]) ** 2).sum(axis=2)
            self.labels = distances.argmin(axis=1)
            moved = np.array([X[self.labels == j].mean(axis=0) for j in range(self.k)])
            shift = np.linalg.norm(moved - self.centres)
            self.centres = moved
            log.info("iteration %d moved the centres by %g", i, shift)
            if shift < 1e-6:
                break
        return self


@program(lambda r: (r.normal(size=(20_000, 8)),))
def k_means(X):
    return KMeans(8).fit(X).centres


@program(lambda r: (np.concatenate([r.normal(m, 1, 30_000) for m in (-3, 0, 4)]), 3))
def gaussian_mixture(x, k):
    mu, var, weight = np.quantile(x, np.linspace(0.2, 0.8, k)), np.ones(k), np.full(k, 1 / k)
    trail = []
    for _ in range(15):
        density = weight * np.exp(-0.5 * (x[:, None] - mu) ** 2 / var) / np.sqrt(2 * np.pi * var)
        total = density.sum(axis=1, keepdims=True)
        share = density / total
        counts = share.sum(axis=0)
        mu = (share * x[:, None]).sum(axis=0) / counts
        var = (share * (x[:, None] - mu) ** 2).sum(axis=0) / counts
        weight = counts / len(x)
        trail.append(float(np.log(total).sum()))
        if len(trail) > 1 and abs(trail[-1] - trail[-2]) < 1e-9:
            break
    else:
        warnings.warn("the mixture did not converge", ResourceWarning, stacklevel=2)
    return mu, var, weight


class Adam:
    def __init__(self, params, rate=1e-2):
        self.rate, self.t = rate, 0
        self.m = {name: np.zeros_like(p) for name, p in params.items()}
        self.v = {name: np.zeros_like(p) for name, p in params.items()}

    def step(self, params, grads):
        self.t += 1
        for name, g in grads.items():
            self.m[name] = 0.9 * self.m[name] + 0.1 * g
            self.v[name] = 0.999 * self.v[name] + 0.001 * g**2
            m, v = self.m[name] / (1 - 0.9**self.t), self.v[name] / (1 - 0.999**self.t)
            params[name] -= self.rate * m / (np.sqrt(v) + 1e-8)


@program(lambda r: (r.normal(size=(4096, 4)), r.normal(size=(4096, 1)), collections.deque(maxlen=5).append))
def small_network(X, y, on_epoch):
    rng = np.random.default_rng(1)
    params = {"w1": rng.normal(0, 0.5, (4, 32)), "b1": np.zeros(32), "w2": rng.normal(0, 0.2, (32, 1))}
    optimiser = Adam(params)
    for epoch in range(40):
        hidden = np.tanh(X @ params["w1"] + params["b1"])
        error = hidden @ params["w2"] - y
        back = (error @ params["w2"].T) * (1 - hidden**2) / len(X)
        optimiser.step(params, {"w1": X.T @ back, "b1": back.sum(axis=0), "w2": hidden.T @ error / len(X)})
        on_epoch({"epoch": epoch, "loss": float(np.mean(error**2))})
    return params


@program(lambda r: (r.normal(size=(600, 3)), r.normal(size=600), r.normal(size=(2000, 3))))
def gaussian_process(X, y, queries, length=0.7):
    def kernel(a, b):
        return np.exp(-0.5 * np.sum((a[:, None] - b[None]) ** 2, axis=-1) / length**2)

    K = kernel(X, X)
    for jitter in (1e-2, 1e-1):
        try:
            factor = scipy.linalg.cho_factor(K + jitter * np.eye(len(X)))
            break
        except np.linalg.LinAlgError:
            log.warning("not positive definite with a jitter of %g", jitter)
    return kernel(queries, X) @ scipy.linalg.cho_solve(factor, y)


# Samplers


def banana(x, y):
    return -0.5 * (x**2 / 4 + (y - 0.3 * x**2 + 1) ** 2)


@program(lambda r: (20_000, 3))
def random_walk_sampler(draws, seed):
    rng = np.random.default_rng(seed)
    chain, x, y, accepted = np.empty((draws, 2)), 0.0, 0.0, 0
    for i in range(draws):
        u, v = x + rng.normal(), y + rng.normal()
        if np.log(rng.random()) < banana(u, v) - banana(x, y):
            x, y, accepted = u, v, accepted + 1
        chain[i] = x, y
    print(f"accepted {accepted / draws:.1%}")
    return chain


@program(lambda r: (r.normal(size=30).cumsum(), 50_000))
def particle_filter(observations, n):
    rng = np.random.default_rng(0)
    particles, means = rng.normal(size=n), []
    for t, seen in enumerate(observations):
        particles = 0.5 * particles + 25 * particles / (1 + particles**2) + 8 * np.cos(1.2 * t) + rng.normal(size=n)
        weights = np.exp(-0.5 * (seen - particles**2 / 20) ** 2 / 10)
        weights /= weights.sum()
        means.append(np.sum(weights * particles))
        log.debug("effective size %.0f", 1 / np.sum(weights**2))
        chosen = np.searchsorted(np.cumsum(weights), (np.arange(n) + rng.random()) / n)
        particles = particles[np.minimum(chosen, n - 1)]
    return np.array(means)


@program(lambda r: (64, 10, 2.3))
def ising_model(size, sweeps, temperature):
    np.random.seed(4)
    spins, magnetisation = np.random.choice([-1, 1], (size, size)), []
    for sweep in range(sweeps):
        for _ in range(size * size):
            i, j = np.random.randint(size), np.random.randint(size)
            near = spins[(i + 1) % size, j] + spins[i - 1, j] + spins[i, (j + 1) % size] + spins[i, j - 1]
            cost = 2 * spins[i, j] * near
            if cost <= 0 or np.random.rand() < np.exp(-cost / temperature):
                spins[i, j] *= -1
        magnetisation.append(spins.mean())
        log.info("sweep %d", sweep)
    return spins, magnetisation


# Simulations


@program(lambda r: (r.random((256, 256)), 100))
def reaction_diffusion(v, steps, feed=0.04, kill=0.06):
    def laplacian(a):
        return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a

    u, v, frames = np.ones_like(v), v * 0.2, io.BytesIO()
    for step in range(steps):
        reaction = u * v * v
        u += 0.16 * laplacian(u) - reaction + feed * (1 - u)
        v += 0.08 * laplacian(v) + reaction - (feed + kill) * v
        if step % 25 == 0:
            np.save(frames, (255 * v).astype(np.uint8))
    return u, v, frames.getvalue()


@dataclass
class Cluster:
    position: np.ndarray
    velocity: np.ndarray
    mass: np.ndarray
    energies: list = field(default_factory=list)

    def acceleration(self):
        apart = self.position[None] - self.position[:, None]
        inverse = (np.sum(apart**2, axis=-1) + 0.01) ** -1.5
        return np.sum(apart * (inverse * self.mass)[..., None], axis=1)

    def advance(self, dt):
        self.velocity += dt * self.acceleration()
        self.position += dt * self.velocity
        self.energies.append(0.5 * np.sum(self.mass[:, None] * self.velocity**2))


@program(lambda r: (r.normal(size=(400, 3)), r.random(400) / 400, 12))
def star_cluster(position, mass, steps):
    cluster, started = Cluster(position.copy(), np.zeros_like(position), mass), time.perf_counter()
    for step in range(steps):
        cluster.advance(0.01)
        log.info("step %d after %.2f s", step, time.perf_counter() - started)
    return cluster.position, cluster.energies


@contextlib.contextmanager
def stage(name):
    started = time.perf_counter()
    yield
    log.info("%s took %.3f s", name, time.perf_counter() - started)


@program(lambda r: (r.normal(size=(200, 200)),))
def poisson_solver(source):
    with stage("setting up"):
        u, h = np.zeros_like(source), 1 / len(source)
    with stage("relaxing"):
        change, sweeps = 1.0, 0
        while change > 1e-9 and sweeps < 300:
            new = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - h * h * source[1:-1, 1:-1])
            change = np.abs(new - u[1:-1, 1:-1]).max()
            u[1:-1, 1:-1] = new
            sweeps += 1
    print("stopped after", sweeps, "sweeps")
    return u


@program(lambda r: (r.uniform(5, 15, 5000), 300))
def spiking_neurons(current, steps):
    v, spikes = np.full(len(current), -65.0), collections.Counter()
    u = 0.2 * v
    for t in range(steps):
        v += 0.5 * (0.04 * v**2 + 5 * v + 140 - u + current)
        u += 0.5 * 0.02 * (0.2 * v - u)
        fired = v >= 30
        v[fired] = -65
        u[fired] += 8
        spikes[t // 50] += int(fired.sum())
    return v, dict(spikes)


@program(lambda r: (scipy.sparse.random_array((30_000, 30_000), density=1e-4, rng=r, format="csr"), r.random(30_000)))
def epidemic_on_a_network(contacts, risk):
    s, i, peaks = 1 - 0.01 * risk, 0.01 * risk, []
    for day in range(60):
        pressure = contacts @ i
        caught = s * (1 - np.exp(-0.8 * risk * pressure))
        s, i = s - caught, i + caught - 0.1 * i * (1 + 0.2 * np.tanh(day / 30 - risk))
        peaks.append(i.max())
    return s, i, json.dumps({"worst day": int(np.argmax(peaks))})


# Images


@program(lambda r: (r.integers(0, 256, (720, 960, 3), dtype=np.uint8),))
def find_edges(rgb):
    if rgb.ndim != 3:
        raise ValueError(f"expected a colour image, not {rgb.shape}")
    grey = (0.299 * rgb[..., 0] + 0.587 * rgb[..., 1] + 0.114 * rgb[..., 2]) / 255
    p = np.pad(grey, 1, mode="edge")
    gx = p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:] - p[:-2, :-2] - 2 * p[1:-1, :-2] - p[2:, :-2]
    gy = p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:] - p[:-2, :-2] - 2 * p[:-2, 1:-1] - p[:-2, 2:]
    strength = np.sqrt(gx**2 + gy**2)
    labels, count = scipy.ndimage.label(strength > 0.6 * strength.max())
    log.info("found %d edges", count)
    return np.where(labels > 0, 255, 255 * grey).astype(np.uint8)


@program(lambda r: (r.random((400, 400)).astype(np.float32), lambda done: print(f"\r{done:.0%}", end="")))
def bilateral_filter(image, progress, radius=3, spatial=2.0, tonal=0.1):
    padded, (rows, columns) = np.pad(image, radius, mode="reflect"), image.shape
    total, weights = np.zeros_like(image), np.zeros_like(image)
    for dy in range(2 * radius + 1):
        for dx in range(2 * radius + 1):
            near = padded[dy : dy + rows, dx : dx + columns]
            distance = (dy - radius) ** 2 + (dx - radius) ** 2
            w = np.exp(-distance / (2 * spatial**2) - (near - image) ** 2 / (2 * tonal**2))
            total += w * near
            weights += w
        progress((dy + 1) / (2 * radius + 1))
    return total / weights


@program(lambda r: (r.random((300, 300)),))
def total_variation(noisy, weight=0.1):
    px, py, u = np.zeros_like(noisy), np.zeros_like(noisy), noisy
    for i in range(40):
        gx, gy = np.roll(u, -1, axis=1) - u, np.roll(u, -1, axis=0) - u
        norm = 1 + 0.25 / weight * np.sqrt(gx**2 + gy**2)
        px, py = (px + 0.25 * gx) / norm, (py + 0.25 * gy) / norm
        before, u = u, noisy + px - np.roll(px, 1, axis=1) + py - np.roll(py, 1, axis=0)
        error = np.linalg.norm(u - before) / np.sqrt(u.size)
        log.debug("%d: %g", i, error)
        if error < 1e-7:
            break
    return u


@program(lambda r: (r.random((2000, 2)), r.normal(size=2000), 200))
def grid_by_inverse_distance(points, values, size):
    x, y = np.meshgrid(np.linspace(0, 1, size), np.linspace(0, 1, size))
    distance, nearest = scipy.spatial.KDTree(points).query(np.column_stack([x.ravel(), y.ravel()]), k=6)
    weights = 1 / (distance**2 + 1e-12)
    height = (np.sum(weights * values[nearest], axis=1) / np.sum(weights, axis=1)).reshape(size, size)
    dy, dx = np.gradient(height)
    slope, aspect = np.arctan(np.hypot(dx, dy)), np.arctan2(-dx, dy)
    return height, np.cos(0.8) * np.cos(slope) + np.sin(0.8) * np.sin(slope) * np.cos(5.5 - aspect)


# Markets


@program(lambda r: (100 * np.exp(r.normal(0, 0.01, 30_000).cumsum()),))
def trailing_stop_backtest(prices, fast=0.1, slow=0.02):
    log.info("testing on %d bars", len(prices))
    quick = lazy = peak = prices[0]
    cash, shares, trades, equity = 1e4, 0.0, 0, np.empty(len(prices))
    for t, price in enumerate(prices):
        quick += fast * (price - quick)
        lazy += slow * (price - lazy)
        peak = max(peak, price)
        if shares == 0 and quick > lazy:
            shares, cash, peak, trades = cash / price, 0.0, price, trades + 1
        elif shares > 0 and price < 0.95 * peak:
            cash, shares = shares * price * 0.999, 0.0
        equity[t] = cash + shares * price
    drawdown = 1 - equity / np.maximum.accumulate(equity)
    print(f"{trades} trades, worst drawdown {drawdown.max():.1%}")
    return equity


@program(lambda r: (r.normal(3e-4, 0.01, (2500, 200)),))
def momentum_sweep(returns):
    level, results = np.cumsum(np.log1p(returns), axis=0), {}
    for window in (5, 10, 20, 40, 60, 120):
        signal = level[window:-1] - level[: -window - 1]
        score = (signal - signal.mean(axis=1, keepdims=True)) / signal.std(axis=1, keepdims=True)
        weights = np.clip(score, -2, 2) / np.abs(np.clip(score, -2, 2)).sum(axis=1, keepdims=True)
        costs = 5e-4 * np.abs(np.diff(weights, axis=0)).sum(axis=1)
        profit = (weights * returns[window + 1 :]).sum(axis=1)[1:] - costs
        results[f"{window} days"] = sharpe = np.sqrt(252) * profit.mean() / profit.std()
        print(f"{window:4d} {sharpe:6.2f}")
    return results


@program(lambda r: (40_000, 50))
def american_put(paths, dates, spot=36.0, strike=40.0, rate=0.06, vol=0.2):
    dt, noise = 1 / dates, np.random.default_rng(7).standard_normal((dates, paths))
    prices = spot * np.exp(np.cumsum((rate - vol**2 / 2) * dt + vol * np.sqrt(dt) * noise, axis=0))
    value = np.maximum(strike - prices[-1], 0)
    for t in range(dates - 2, -1, -1):
        value = value * np.exp(-rate * dt)
        payoff = np.maximum(strike - prices[t], 0)
        fit = np.polyfit(prices[t, :2000], value[:2000], 3)
        value = np.where((payoff > 0) & (payoff > np.polyval(fit, prices[t])), payoff, value)
    return value.mean() * np.exp(-rate * dt)
