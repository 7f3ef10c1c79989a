"""`stridewise run`: run a StableHLO module on arrays from files."""

import argparse
import os
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stridewise import stablehlo
from stridewise.backends.table import BACKENDS
from stridewise.errors import Error
from stridewise.frontends.stablehlo.types import TensorType


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="stridewise run", description="Run a StableHLO module.")
    parser.add_argument("model", type=Path, metavar="MODEL.mlir")
    parser.add_argument("inputs", nargs="*", type=Path, metavar="INPUT", help="a .npy file, or a .npz file of several")
    parser.add_argument("-o", "--output", type=Path, metavar="OUT.npz", help="save the results as out0, out1 and so on")
    parser.add_argument("--backend", choices=BACKENDS, default="cpu", help="default: cpu")
    parser.add_argument("--explain", action="store_true", help="say how it would run, and do not run it")
    options = parser.parse_intermixed_args(argv)

    model = stablehlo.load(options.model, backend=options.backend)
    arrays = [array for path in options.inputs for array in _read(path)]
    arrays[: len(model._types)] = map(_typed, arrays, model._types)
    if options.explain:
        print(model.explain(*arrays))
        return 0
    try:
        results = {f"out{i}": array for i, array in enumerate(_flat(model(*arrays)))}
    except MemoryError:
        raise Error("there is not enough memory to run it") from None
    if options.output:
        _write(options.output, results)
    for name, array in results.items():
        print(f"{name}: {array.dtype}{list(array.shape)}" + ("" if options.output else f"\n{array}"))
    return 0


def _read(path: Path) -> list[Any]:
    """The arrays of an archive come in the order that they were saved."""
    try:
        with path.open("rb") as file:
            if not file.peek().startswith((np.lib.format.MAGIC_PREFIX, b"PK")):  # NumPy would take it for a pickle
                raise ValueError("it is neither")
            loaded = np.load(file)
            arrays = [loaded] if isinstance(loaded, np.ndarray) else list(loaded.values())
        if not all(isinstance(array, np.ndarray) for array in arrays):
            raise ValueError("it is an archive of other files")
        return arrays
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise Error(f"can't read {path} as .npy or .npz: {getattr(error, 'strerror', None) or error}") from None


def _typed(array: Any, declared: Any) -> Any:
    """NumPy saves the types of ml_dtypes as plain bytes."""
    if isinstance(declared, TensorType) and array.dtype == f"V{declared.element.stored.itemsize}":
        return array.view(declared.element.stored)
    return array


def _flat(result: Any) -> Iterator[Any]:
    if isinstance(result, tuple):
        for item in result:
            yield from _flat(item)
    else:
        yield result


def _write(path: Path, results: dict[str, Any]) -> None:
    """Whole, or not at all."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            np.savez(draft := Path(folder, "results.npz"), **results)
            os.replace(draft, path)
    except OSError as error:
        raise Error(f"can't write {path}: {error.strerror}") from None
