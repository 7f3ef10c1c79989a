"""The time and the peak memory that it takes to load a module whose weights are inline, and to call it once.

    python benchmarks/stablehlo_loading.py [MEGABYTES...]

Each module is loaded by a fresh process. The memory is what that gained after importing stridewise. Not for Windows.
JAX writes the portable artifact and the serialized export.
"""

import functools
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

WIDTH = 1024
MATRIX, VECTOR = f"tensor<{WIDTH}x{WIDTH}xf32>", f"tensor<{WIDTH}xf32>"


def export(path, megabytes, spelling):
    import jax

    shape = max(1, round(megabytes * 1e6 / (4 * WIDTH * WIDTH))), WIDTH, WIDTH
    layers = np.random.default_rng(0).standard_normal(shape, np.float32) / 32
    function = jax.jit(lambda x: functools.reduce(lambda x, w: jax.numpy.dot(w, x), layers, x))
    exported = jax.export.export(function)(np.ones(WIDTH, np.float32))
    Path(path).write_bytes(exported.mlir_module_serialized if spelling == "artifact" else exported.serialize())


def write(path, megabytes, spelling):
    weights = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / 32
    if spelling == "hex":
        constant = f'"0x{weights.tobytes().hex()}"'
    else:
        constant = "[" + ", ".join("[" + ", ".join(f"{x:e}" for x in row) + "]" for row in weights.tolist()) + "]"
    layers = max(1, round(megabytes * 1e6 / len(constant)))
    with open(path, "w") as file:
        print(f"func.func @main(%x0: {VECTOR}) -> {VECTOR} {{", file=file)
        for i in range(layers):
            print(f"%w{i} = stablehlo.constant dense<{constant}> : {MATRIX}", file=file)
            print(f"%x{i + 1} = stablehlo.dot %w{i}, %x{i} : ({MATRIX}, {VECTOR}) -> {VECTOR}", file=file)
        print(f"return %x{layers} : {VECTOR}\n}}", file=file)


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def load(path):
    from stridewise import stablehlo

    size, before, start = path.stat().st_size, peak_bytes(), time.perf_counter()
    model = stablehlo.load(path)
    seconds = time.perf_counter() - start
    model(np.ones(WIDTH, np.float32))
    print(f"{path.stem:10}{size / 1e6:6.0f}{seconds:9.2f}{(peak_bytes() - before) / size:15.2f}")


def main(sizes):
    print(f"{'spelling':10}{'MB':>6}{'seconds':>9}{'memory / file':>15}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for spelling in ("artifact", "export", "hex", "decimal"):
            for megabytes in sizes:
                # A child starts from its parent's peak, so this process must stay small.
                for step in (["write", str(megabytes), spelling], ["load"]):
                    subprocess.run([sys.executable, __file__, Path(folder, f"{spelling}.mlir"), *step], check=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [path, "write", megabytes, spelling]:
            (write if spelling in ("hex", "decimal") else export)(path, float(megabytes), spelling)
        case [path, "load"]:
            load(Path(path))
        case sizes:
            main([float(size) for size in sizes] or [50, 200])
