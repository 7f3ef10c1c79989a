"""sw.nn, against formulas in float64 and against libggml's answers."""

from pathlib import Path

import numpy as np
import pytest
from scipy import special

import stridewise as sw

UNARY = Path(__file__).parents[3] / "shared" / "conformance" / "ggml" / "unary.npz"
X = np.random.default_rng(0).normal(0, 3, (5, 37)).astype(np.float32)

GGML = {
    "abs": np.abs,
    "sgn": np.sign,
    "neg": np.negative,
    "step": lambda x: np.heaviside(x, 0),
    "tanh": np.tanh,
    "elu": lambda x: np.where(x > 0, x, np.exp(x) - 1),
    "relu": lambda x: x * (x > 0),
    "sigmoid": special.expit,
    "gelu": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "gelu_quick": lambda x: x * special.expit(1.702 * x),
    "silu": lambda x: x * special.expit(x),
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "hardsigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "sqr": np.square,
}
FORMULAS = GGML | {
    "gelu_erf": lambda x: x * special.ndtr(x),
    "silu_gradient": lambda x: (GGML["silu"](x + 1e-5) - GGML["silu"](x - 1e-5)) / 2e-5,
    "softmax": lambda x: special.softmax(x, axis=-1),
    "layer_norm": lambda x: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5),
    "rms_norm": lambda x: x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5),
}


@pytest.mark.parametrize("name", sw.nn.__all__)
def test_formula_on_a_view_and_in_place(name):
    function, want, wide = getattr(sw.nn, name), FORMULAS[name](X.astype(float)), np.tile(X, 3)
    view = wide[:, :37]
    got = function(view)
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-6)
    assert function(view, out=view) is view
    np.testing.assert_array_equal(wide, np.hstack([got, X, X]))


@pytest.mark.skipif(not UNARY.exists(), reason="../shared is absent")
@pytest.mark.parametrize("name", GGML)
def test_libggml_agrees(name):
    data, args = np.load(UNARY), [0.1] * (name == "leaky_relu")
    tolerance = 0 if name in ("abs", "sgn", "neg", "step", "relu") else 1e-3 if "gelu" in name else 1e-6
    for x, want in [(data["x"], data[name]), (data["view_base"][..., :7], data[f"{name}_view"])]:
        np.testing.assert_allclose(getattr(sw.nn, name)(x, *args), want, rtol=tolerance, atol=tolerance)


def test_options_and_dtypes():
    gain, bias = X[0], X[1]
    want = FORMULAS["layer_norm"](X.astype(float)) * gain + bias
    np.testing.assert_allclose(sw.nn.layer_norm(X, gain, bias), want, atol=1e-5)
    np.testing.assert_allclose(sw.nn.softmax(X, axis=0), special.softmax(X, axis=0), atol=1e-6)
    assert sw.nn.gelu(X.astype(np.float16)).dtype == np.float16
    assert sw.nn.sigmoid(np.arange(3)).dtype == np.float64
    with pytest.raises(TypeError, match="real numbers"):
        sw.nn.relu(X + 1j)


def test_it_fuses_inside_jit():
    layer = sw.jit(lambda x: sw.nn.gelu_erf(x @ x.T), strict=True)
    np.testing.assert_allclose(layer(X), FORMULAS["gelu_erf"](X @ X.T), rtol=1e-5, atol=1e-5)
    assert "1 kernel" in str(layer.explain(X))
