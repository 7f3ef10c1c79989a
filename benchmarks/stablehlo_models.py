"""A transformer encoder and a residual CNN, exported from JAX with a symbolic batch, timed beside `jax.jit`.

    python benchmarks/stablehlo_models.py [--batch 1 8] [--rounds 2] [--inline] [encoder] [cnn]

Each contender runs in a fresh process, with no compiled code on disk. "first" is the time from the start of that
process to its first result, so it includes importing, loading and compiling. Each figure is the best of the rounds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

LAYERS, WIDTH, HEADS, SEQUENCE = 6, 384, 6, 128
CHANNELS, IMAGE = (32, 64, 128), 32


def encoder(x, weight):
    import jax

    def dense(x, size):
        return x @ weight(x.shape[-1], size) + weight(size)

    def normalize(x):
        return jax.nn.standardize(x) * weight(WIDTH) + weight(WIDTH)

    for _ in range(LAYERS):
        h = normalize(x)
        q, k, v = (dense(h, WIDTH).reshape(-1, SEQUENCE, HEADS, WIDTH // HEADS) for _ in range(3))
        scores = jax.numpy.einsum("bqhd,bkhd->bhqk", q, k) / (WIDTH // HEADS) ** 0.5
        x += dense(jax.numpy.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(x.shape), WIDTH)
        x += dense(jax.nn.gelu(dense(normalize(x), 4 * WIDTH)), WIDTH)
    return x


def cnn(x, weight):
    import jax

    def convolve(x, channels, size=3, stride=1):
        kernel, axes = weight(size, size, x.shape[-1], channels), ("NHWC", "HWIO", "NHWC")
        x = jax.lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", dimension_numbers=axes)
        return x * weight(channels) + weight(channels)  # a folded batch norm

    x = jax.nn.relu(convolve(x, CHANNELS[0]))
    for channels in (n for n in CHANNELS for _ in range(2)):
        stride = channels // x.shape[-1]
        residual = convolve(jax.nn.relu(convolve(x, channels, stride=stride)), channels)
        x = jax.nn.relu(residual + (x if stride == 1 else convolve(x, channels, 1, stride)))
    return x.mean((1, 2)) @ weight(CHANNELS[-1], 10)


MODELS = {"encoder": (encoder, (SEQUENCE, WIDTH)), "cnn": (cnn, (IMAGE, IMAGE, 3))}


def with_weights(name, inline=()):
    """The model as a function of its input and its weights, unless those are `inline`."""

    def function(x, *weights):
        remaining = iter(inline or weights)
        return MODELS[name][0](x, lambda *shape: next(remaining))

    return function


def export(name, folder, inline):
    import jax

    model, shape = MODELS[name]
    random, weights = np.random.default_rng(0), []

    def new_weight(*shape):
        weights.append(random.standard_normal(shape, np.float32) / np.float32(np.prod(shape[:-1]) ** 0.5))
        return weights[-1]

    x = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *shape), np.float32)
    jax.eval_shape(lambda x: model(x, new_weight), x)
    function, arguments = (with_weights(name, weights), []) if inline else (with_weights(name), weights)
    (folder / "model.mlir").write_text(jax.export.export(jax.jit(function))(x, *arguments).mlir_module())
    np.savez(folder / "weights.npz", *weights)


def contend(contender, name, folder, inline, batches):
    """In a process of its own: print when the first result came, and the seconds per call for each batch."""
    weights = [] if inline and contender != "jax" else list(np.load(folder / "weights.npz").values())
    if contender == "jax":
        import jax

        model = jax.jit(with_weights(name, weights if inline else ()))
        weights = [] if inline else jax.device_put(weights)
    else:
        import stridewise

        model = stridewise.stablehlo.load(folder / "model.mlir", strict=True)
    first, seconds = None, []
    for batch in batches:
        x = np.random.default_rng(1).standard_normal((batch, *MODELS[name][1]), np.float32)
        result = np.asarray(model(x, *weights))
        first = first or time.time()
        from stridewise.cli.bench.timing import seconds_per_call  # only now, so that JAX does not wait for it

        seconds.append(seconds_per_call(lambda x=x: np.asarray(model(x, *weights)), budget=0.7))
    np.save(folder / f"{contender}.npy", result)
    print(json.dumps([first, *seconds]))


def measure(contender, name, folder, options):
    command = [sys.executable, __file__, name, "--batch", *map(str, options.batch), *["--inline"] * options.inline]
    command += ["--contend", contender, str(folder)]
    environment = os.environ | {"STRIDEWISE_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
    start = time.time()
    first, *seconds = json.loads(subprocess.check_output(command, env=environment))
    return [first - start, *seconds]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--batch", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--inline", action="store_true", help="make the weights constants, not arguments")
    parser.add_argument("--contend", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contend:
        contend(options.contend[0], options.models[0], Path(options.contend[1]), options.inline, options.batch)
        return
    print(f"{'ms':20}{'jax.jit':>10}{'stridewise':>12}{'ratio':>8}")
    for name in options.models:
        with tempfile.TemporaryDirectory() as directory:
            export(name, folder := Path(directory), options.inline)
            contenders = ["jax", "stridewise"]
            rounds = [[measure(each, name, folder, options) for each in contenders] for _ in range(options.rounds)]
            ours, theirs = np.load(folder / "stridewise.npy"), np.load(folder / "jax.npy")
            np.testing.assert_allclose(ours, theirs, atol=1e-4 * abs(theirs).max())
        for label, theirs, ours in zip(["first", *(f"batch {n}" for n in options.batch)], *np.min(rounds, axis=0)):
            print(f"{f'{name}, {label}':20}{1e3 * theirs:10.2f}{1e3 * ours:12.2f}{theirs / ours:7.2f}x")


if __name__ == "__main__":
    main()
