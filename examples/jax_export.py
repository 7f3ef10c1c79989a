"""Export a model from JAX once, and run it wherever stridewise is installed.

usage: python examples/jax_export.py export FOLDER    (needs JAX)
       python examples/jax_export.py run FOLDER       (needs only the extra `export`)
"""

import argparse
from pathlib import Path

import numpy as np

import stridewise as sw

IMAGE, FEATURES, CLASSES = (28, 28, 1), 16, 10


def export(folder: Path) -> None:
    """Write the module, its weights, and JAX's answer for some images."""
    import jax

    def classify(kernel, matrix, images):
        x = jax.lax.conv_general_dilated(images, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        x = jax.lax.reduce_window(jax.nn.relu(x), -np.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return jax.nn.softmax(x.mean(axis=(1, 2)) @ matrix)

    random = np.random.default_rng(0)
    shapes = (3, 3, 1, FEATURES), (FEATURES, CLASSES), (100, *IMAGE)
    kernel, matrix, images = (random.standard_normal(shape, np.float32) / 3 for shape in shapes)
    any_batch = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *IMAGE), np.float32)
    exported = jax.export.export(jax.jit(classify))(kernel, matrix, any_batch)

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.jax").write_bytes(exported.serialize())
    np.savez(folder / "weights.npz", kernel, matrix)
    np.savez(folder / "sample.npz", images=images, answer=classify(kernel, matrix, images))


def run(folder: Path) -> None:
    model = sw.stablehlo.load(folder / "model.jax", strict=True)
    weights, sample = list(np.load(folder / "weights.npz").values()), dict(np.load(folder / "sample.npz"))
    print(model)
    for batch in (40, 70, 100):
        error = abs(model(*weights, sample["images"][:batch]) - sample["answer"][:batch]).max()
        print(f"batch {batch}: within {error:.0e} of JAX, {sw.stats()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["export", "run"])
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    (export if options.step == "export" else run)(options.folder)
