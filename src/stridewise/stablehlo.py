"""Run StableHLO modules, such as `jax.export` makes, on NumPy arrays."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from stridewise.backends.table import backend_named
from stridewise.compiler.dispatcher import Dispatcher
from stridewise.compiler.pipeline import compiling
from stridewise.compiler.report import Report
from stridewise.errors import TraceError
from stridewise.frontends import stablehlo as frontend
from stridewise.frontends.protocol import Traced
from stridewise.frontends.stablehlo import ModuleError, from_jax
from stridewise.frontends.stablehlo.types import TupleType, Type
from stridewise.graph.nodes import Origin
from stridewise.layout import foreign
from stridewise.runtime.link import lock

__all__ = ["Model", "ModuleError", "load"]


def load(source: Any, /, *, strict: bool = False, backend: str = "cpu") -> Model:
    """Read a module from a path, from MLIR text or bytecode, or from a `jax.export.Exported`.

    `strict` and `backend` are as for `jit`. A module that is malformed or unsupported raises `ModuleError`.
    """
    backend_named(backend)  # a wrong name is refused before a large module is read
    if hasattr(source, "mlir_module"):
        text, name, convention = source.mlir_module().encode(), f"<{source.fun_name}>", from_jax.Convention(source)
    else:
        text, name, convention = *_read(source), None
    module = frontend.parser.parse(from_jax.as_text(text, name), name)
    with lock, compiling():
        frontend.verify(module)
    return Model(module, convention, strict, backend)


def _read(source: Any) -> tuple[bytes, str]:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), "<bytes>"
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"load takes a path, MLIR text or a jax.export.Exported, not {type(source).__name__}")
    if (
        isinstance(source, str)
        and (not source or re.search(r"[\n{]|func\.func", source))
        and not os.path.isfile(source[:4096])
    ):
        return source.encode(errors="replace"), "<text>"
    try:
        return Path(source).read_bytes(), os.fsdecode(source)
    except (OSError, ValueError) as error:
        raise ModuleError(f"can't read {source}: {getattr(error, 'strerror', error)}") from None


class Model:
    """What `load` returns. Call it with the arguments of the module's entry function, from any number of threads.

    It gives one new array, or a tuple of them. Pickling it keeps the module, and nothing that was compiled.
    """

    def __init__(
        self, module: frontend.Module, convention: from_jax.Convention | None, strict: bool, backend: str
    ) -> None:
        self._recipe = module, convention, strict, backend
        self._convention, self._compiled = convention, Dispatcher(_Entry(module), backend_named(backend), strict)
        self._types = [name.type for name in module.functions[module.entry].arguments]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        results = self._compiled(*self._arguments(args, kwargs))
        return self._convention.results(results) if self._convention else results

    def explain(self, /, *args: Any, **kwargs: Any) -> Report:
        """A printable report of how this call would run. Nothing is run."""
        return self._compiled.explain(*self._arguments(args, kwargs))

    def __repr__(self) -> str:
        module = self._recipe[0]
        return f"<StableHLO @{module.entry}({', '.join(map(str, self._types))}) from {module.at[0]}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, self._recipe

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if self._convention:
            args = self._convention.arguments(args, kwargs)
        elif kwargs:
            raise TypeError("a StableHLO function takes no keyword arguments")
        return (*map(_adopted, args, self._types), *args[len(self._types) :])


def _adopted(given: Any, declared: Type) -> Any:
    """An argument as an ndarray, if it stands for one. A Python number takes the declared type, as in NumPy."""
    if type(given) is np.ndarray:
        return given
    if isinstance(declared, TupleType):
        fits = isinstance(given, tuple | list) and len(given) == len(declared.items)
        return tuple(map(_adopted, given, declared.items)) if fits else given
    if isinstance(given, np.generic):
        return np.asarray(given)
    if isinstance(given, int | float | complex):
        kinds = {"b": "biufc", "i": "iufc", "f": "fc", "c": "c"}.get(np.asarray(given).dtype.kind, "iufc")
        kind, (low, high) = declared.element.kind, declared.element.limits
        fits = kind in kinds and (kind not in "iu" or low <= given.real <= high)
        return np.asarray(given, declared.element.stored if fits else None)
    return (
        foreign.as_ndarray(given)
        if foreign.is_foreign(given)
        else np.asarray(given)
        if foreign.is_buffer(given)
        else given
    )


class _Entry:
    """A module's entry function as a front end. It has no plain form to fall back to."""

    static_sizes = True

    def __init__(self, module: frontend.Module) -> None:
        self._module, self.name = module, f"@{module.entry}"
        self.origin: Origin | None = module.functions[module.entry].at

    def trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced:
        return Traced(*frontend.import_call(self._module, args))

    def run_plain(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise ModuleError("a size does not fit in 64 bits", self.origin)

    def expects(self, departure: TraceError) -> bool:
        return frontend.is_check(departure.reason)  # NumPy is meant to judge those

    def forget(self) -> None:
        """Each import starts afresh."""
