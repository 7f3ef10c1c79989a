"""The two things that need JAX: reading MLIR bytecode, and calling a function that it exported with its pytrees."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import numpy as np

from stridewise.frontends.stablehlo.syntax import ModuleError

_BYTECODE = b"ML\xefR"
_HOW_TO_GET_TEXT = "write out `exported.mlir_module()`, or run `stablehlo-translate --deserialize` on it"


def as_text(data: bytes, file: str) -> bytes:
    if not data.startswith(_BYTECODE):
        return data
    try:
        mlir = importlib.import_module("jax.interpreters.mlir")
        dialect = importlib.import_module("jaxlib.mlir.dialects.stablehlo")
    except ImportError:
        raise ModuleError(f"{file} is MLIR bytecode, which needs JAX. To get text, {_HOW_TO_GET_TEXT}") from None
    try:
        with mlir.make_ir_context() as context:
            return str(dialect.deserialize_portable_artifact(context, data)).encode()
    except Exception as error:
        raise ModuleError(f"JAX can't read the bytecode in {file}: {error}. To get text, {_HOW_TO_GET_TEXT}") from None


def _raw(x: Any) -> Any:
    """A module takes a typed random key as its uint32 words."""
    jax = sys.modules.get("jax")
    if jax and isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(x)
    return x


class Convention:
    """How the arguments and results of a `jax.export.Exported` map to those of its module."""

    def __init__(self, exported: Any) -> None:
        self._in_tree, self._out_tree = exported.in_tree, exported.out_tree
        self._kept = tuple(exported.module_kept_var_idx)  # an argument that is never used may be left out
        platforms = tuple(exported.platforms)
        chosen = platforms.index("cpu") if "cpu" in platforms else 0
        self._platform = [np.array(chosen, np.int32)] if len(platforms) > 1 else []

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        try:
            leaves = self._in_tree.flatten_up_to((args, kwargs))
        except ValueError as error:
            if kwargs or len(args) != self._in_tree.num_leaves:
                raise ModuleError(f"the arguments must have the structure {self._in_tree}") from error
            leaves = args
        return (*self._platform, *(_raw(leaves[i]) for i in self._kept))

    def results(self, flat: Any) -> Any:
        return self._out_tree.unflatten(flat if isinstance(flat, tuple) else [flat])
