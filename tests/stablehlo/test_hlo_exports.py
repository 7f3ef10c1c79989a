"""Programs that JAX exports now, with a symbolic first axis. JAX itself judges them."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import stridewise as sw

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax


def gradient(function):
    return jax.grad(lambda x: jnp.sin(function(x)).sum())


def random_bits(algorithm, dtype):
    def draw(x):
        return lax.rng_bit_generator(x[0, 0].view(np.uint32), (3, 5), dtype, algorithm)

    return draw


def pool(x):
    return lax.reduce_window(x, -np.inf, lax.max, (1, 3, 2), (1, 2, 1), "SAME")


COMPILED = {
    "scan": gradient(lambda x: lax.scan(lambda h, w: (jnp.tanh(h @ w),) * 2, x[0], x)[1]),
    "pool": gradient(pool),
    "threefry": random_bits(lax.RandomAlgorithm.RNG_THREE_FRY, np.uint32),
    "philox": random_bits(lax.RandomAlgorithm.RNG_PHILOX, np.uint8),
    "approximate top k": lambda x: lax.approx_min_k(x, 2, reduction_dimension=1),
    "top k": lambda x: lax.top_k(x.round(), 3),
    "empty": lambda x: lax.empty(x.shape, x.dtype).at[:].set(x),
}
LAPACK = {
    "solve": lambda x: jnp.linalg.solve(x + 5 * np.eye(4)[::-1], x),
    "qr": lambda x: jnp.linalg.qr(x[..., :3] + 1j * x[..., 1:], "complete"),
    "eigh": lambda x: jax.tree.map(abs, jnp.linalg.eigh(x)),
    "svd": lambda x: (jnp.linalg.pinv(x[:, :2]), jnp.linalg.svdvals(x[..., :3])),
    "eig": lambda x: abs(jnp.linalg.eigvals(x)).sum(-1),
    "not definite": lambda x: jnp.linalg.cholesky(-x @ x.mT),
}


@pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")
@pytest.mark.parametrize("name", COMPILED | LAPACK)
def test_an_export_agrees_with_jax(name):
    function = jax.jit((COMPILED | LAPACK)[name])
    exported = jax.export.export(function)(jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 4, 4"), np.float32))
    x = np.random.default_rng(0).standard_normal((3, 4, 4), np.float32)
    results = sw.stablehlo.load(exported, strict=name in COMPILED)(x)
    for got, want in zip(jax.tree.leaves(results), jax.tree.leaves(function(x)), strict=True):
        tolerance = 2e-5 * (got.dtype.kind in "fc")
        np.testing.assert_allclose(got, np.asarray(want), tolerance, tolerance, strict=True)


def test_an_approximate_top_k_picks_its_elements():
    """Sorting whole rows, which needs no reduction, would be hundreds of times slower."""
    x = np.random.default_rng(0).standard_normal((4, 999), np.float32)
    exact, approximate = (
        sw.stablehlo.load(jax.export.export(jax.jit(lambda x, top=top: top(x, 5)))(x))
        for top in (lax.top_k, lax.approx_max_k)
    )
    np.testing.assert_equal(list(approximate(x)), list(exact(x)))
    assert "reduction" in str(approximate.explain(x))


def test_the_example_exports_and_then_runs_without_jax(tmp_path, monkeypatch, capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "jax_export.py"))
    example["export"](tmp_path)
    monkeypatch.setitem(sys.modules, "jax", None)
    example["run"](tmp_path)
    errors = re.findall(r"within (\S+) of JAX", capsys.readouterr().out)
    assert len(errors) == 3 and max(map(float, errors)) < 1e-5


def test_odd_and_even_sizes_share_a_trace():
    """JAX rounds a quotient down by asking whether there is a remainder, which can't matter for a size."""
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b"), np.float32)
    model = sw.stablehlo.load(jax.export.export(jax.jit(lambda x: x[::2] + x.size % 5))(x))
    traces = sw.stats().traces
    for n in (7, 10, 14):
        assert model(np.zeros(n, np.float32)).tolist() == [n % 5] * ((n + 1) // 2)
    assert sw.stats().traces == traces + 1


def test_typed_keys_go_in_and_their_words_come_out():
    function, key = jax.jit(lambda key: (jax.random.bits(key, (5,)), jax.random.split(key))), jax.random.key(7)
    bits, keys = sw.stablehlo.load(jax.export.export(function)(key))(key)
    np.testing.assert_array_equal(bits, function(key)[0])
    np.testing.assert_array_equal(keys, np.asarray(jax.random.key_data(function(key)[1])), strict=True)


def test_an_artifact_keeps_its_result_accuracy():
    x = np.linspace(-3, 3, 2000, dtype=np.float32)
    for asked in (jax.lax.AccuracyMode.HIGHEST, jax.lax.Tolerance(atol=1e-9, rtol=1e-7, ulps=1)):
        exported = jax.export.export(jax.jit(lambda x, asked=asked: jax.lax.tanh(x, accuracy=asked)))(x)
        got = sw.stablehlo.load(exported.mlir_module_serialized)(x)
        np.testing.assert_array_equal(got, np.tanh(x.astype(float)).astype(np.float32))
