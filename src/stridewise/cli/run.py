"""`stridewise run`: run a StableHLO module on arrays from files."""

import argparse
import importlib
import os
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stridewise import stablehlo
from stridewise.backends.table import BACKENDS
from stridewise.errors import Error
from stridewise.frontends.stablehlo.calling import dotted
from stridewise.frontends.stablehlo.files import other_format

_NUMPY = np.lib.format.MAGIC_PREFIX, b"PK"


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="stridewise run", description="Run a StableHLO module.")
    parser.add_argument("model", type=Path, metavar="MODEL", help="MLIR text, a portable artifact or a JAX export")
    parser.add_argument("inputs", nargs="*", type=Path, metavar="INPUT", help="a .npy, .npz or .safetensors file")
    parser.add_argument("-o", "--output", type=Path, metavar="OUT.npz", help="save the results as out0, out1 and so on")
    parser.add_argument("--backend", choices=BACKENDS, default="cpu", help="default: cpu")
    parser.add_argument("--explain", action="store_true", help="say how it would run, and do not run it")
    options = parser.parse_intermixed_args(argv)

    model = stablehlo.load(options.model, backend=options.backend)
    args, kwargs = _arguments(model, options.inputs)
    if options.explain:
        print(model.explain(*args, **kwargs))
        return 0
    try:
        results = {f"out{i}": array for i, array in enumerate(_flat(model(*args, **kwargs)))}
    except MemoryError:
        raise Error("there is not enough memory to run it") from None
    if options.output:
        _write(options.output, results)
    for name, array in results.items():
        print(f"{name}: {array.dtype}{list(array.shape)}" + ("" if options.output else f"\n{array}"))
    return 0


def _arguments(model: stablehlo.Model, paths: Sequence[Path]) -> tuple[list[Any], dict[str, Any]]:
    """Arrays whose names are the module's go by name, and the others fill the remaining arguments in order."""
    names = _aliases([each.name for each in model.inputs])
    named: dict[str, Any] = {}
    unnamed: list[Any] = []
    for path in paths:
        arrays, has_order = _read(path)
        if has_order and not all(dotted(key) in names for key in arrays):
            unnamed += arrays.values()
            continue
        for key, array in arrays.items():
            if named.setdefault(names.get(dotted(key), key), array) is not array:
                raise Error(f"{path} gives {key} a second time")
    free = [each.name for each in model.inputs if each.name not in named]
    if len(unnamed) > len(free):  # too many, unless the model is an export that dropped some
        return unnamed, named
    dtypes = {each.name: each.dtype for each in model.inputs}
    return [], {name: _typed(array, dtypes.get(name)) for name, array in (named | dict(zip(free, unnamed))).items()}


def _aliases(names: Sequence[str]) -> dict[str, str]:
    """A checkpoint seldom has the name of the argument that it is for: ``params['fc']['w']`` may be just ``fc.w``."""
    inner = {name: dotted(name).partition(".")[2] for name in names}
    uses = Counter(inner.values())
    return {short: name for name, short in inner.items() if short and uses[short] == 1} | {dotted(n): n for n in names}


def _read(path: Path) -> tuple[dict[str, Any], bool]:
    """The arrays in a file, and whether they come in the order that they were saved."""
    try:
        with path.open("rb") as file:
            start = file.peek()
            if start[8:9] == b"{" and not start.startswith(_NUMPY):
                return _safetensors(path), False
            if not start.startswith(_NUMPY):  # NumPy would take it for a pickle
                raise ValueError(f"it is {other_format(start) or 'none of those'}")
            loaded = np.load(file)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        if not all(isinstance(array, np.ndarray) for array in arrays.values()):
            raise ValueError("it is an archive of other files")
        return arrays, True
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or error
        raise Error(f"can't read {path} as .npy, .npz or .safetensors: {cause}") from None


def _safetensors(path: Path) -> dict[str, Any]:
    try:
        library = importlib.import_module("safetensors")
    except ImportError:
        raise ValueError("it needs the safetensors package: install it, or stridewise's extra `export`") from None
    importlib.import_module("ml_dtypes")  # which teaches NumPy the name bfloat16
    try:
        with library.safe_open(path, "numpy") as file:
            return {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except (library.SafetensorError, TypeError, AttributeError) as error:  # the last two, for a dtype that NumPy lacks
        raise ValueError(error) from None


def _typed(array: Any, dtype: Any) -> Any:
    """NumPy saves the types of ml_dtypes as plain bytes."""
    return array.view(dtype) if isinstance(dtype, np.dtype) and array.dtype == f"V{dtype.itemsize}" else array


def _flat(result: Any) -> Iterator[Any]:
    if isinstance(result, tuple | list | dict):
        for item in result.values() if isinstance(result, dict) else result:
            yield from _flat(item)
    elif result is not None:
        yield result


def _write(path: Path, results: dict[str, Any]) -> None:
    """Whole, or not at all."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            np.savez(draft := Path(folder, "results.npz"), **results)
            os.replace(draft, path)
    except OSError as error:
        raise Error(f"can't write {path}: {error.strerror}") from None
