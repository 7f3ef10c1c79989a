"""From a file of any form to a module."""

from __future__ import annotations

import mmap
import os
import re
from pathlib import Path
from typing import Any

from stridewise.frontends.stablehlo import bytecode, from_jax, parser
from stridewise.frontends.stablehlo.syntax import Module, ModuleError

LEAST_MAPPED = 1 << 22  # bytes. A smaller file is read, so that it may be written again while its module is in use
_OTHER_FORMATS = {
    rb"GGUF": "a GGUF file, which has weights and no program: sw.gguf.load reads it",
    rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]": "an ONNX model, which stridewise does not read",
    rb".{4}TFL3": "a TensorFlow Lite model, which stridewise does not read",
    rb".{4}\0{4}\{[\"} ]": "a safetensors file, which has arrays and no program",
    rb"\x93NUMPY": "a .npy file, which has an array and no program",
    rb"PK\x03\x04": "a zip archive, such as a .npz file or one that PyTorch saved",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text: save it as UTF-8",
}


def contents(path: str | os.PathLike[str]) -> bytes | mmap.mmap:
    """A large binary file is mapped, so that its weights are read where they lie, and only once they are needed."""
    try:
        with Path(path).open("rb") as file:
            if os.fstat(file.fileno()).st_size >= LEAST_MAPPED and not is_text(file.peek()):
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return file.read()
    except (OSError, ValueError) as error:
        raise ModuleError(f"can't read {path}: {getattr(error, 'strerror', error)}") from None


def other_format(data: bytes | mmap.mmap) -> str | None:
    return next((what for magic, what in _OTHER_FORMATS.items() if re.match(magic, data[:16], re.DOTALL)), None)


def is_text(data: bytes | mmap.mmap) -> bool:
    return not (data[:4] == bytecode.MAGIC or other_format(data) or from_jax.is_serialized(memoryview(data)))


def read(data: bytes | mmap.mmap, file: str) -> tuple[Module, from_jax.Convention | None]:
    if what := other_format(data):
        raise ModuleError(f"{file} is not StableHLO. It is {what}")
    if is_text(data):
        return parser.parse(bytes(data), file), None
    if data[:4] == bytecode.MAGIC:
        return bytecode.read(bytecode.Cursor(memoryview(data), file, 0, len(data))), None
    artifact, convention = from_jax.of_file(memoryview(data), file)
    return convention.checked(bytecode.read(artifact)), convention


def exported(source: Any) -> tuple[Module, from_jax.Convention]:
    """A `jax.export.Exported` can give text, so the JAX that made it may be newer than any artifact that we know."""
    convention = from_jax.Convention(source.in_tree, source.out_tree, source.module_kept_var_idx, source.platforms)
    return convention.checked(parser.parse(source.mlir_module().encode(), f"<{source.fun_name}>")), convention
