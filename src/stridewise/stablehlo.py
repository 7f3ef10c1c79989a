"""Run StableHLO modules, such as `jax.export` makes, on NumPy arrays."""

from __future__ import annotations

import mmap
import os
import re
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np

from stridewise.backends.table import backend_named
from stridewise.compiler import jit
from stridewise.compiler.dispatcher import Dispatcher
from stridewise.compiler.pipeline import compiling
from stridewise.compiler.report import Report
from stridewise.errors import TraceError
from stridewise.frontends import stablehlo as frontend
from stridewise.frontends.protocol import Traced
from stridewise.frontends.python import Wrapper
from stridewise.frontends.stablehlo import ModuleError, calling, files, inlining
from stridewise.frontends.stablehlo.calling import Input
from stridewise.frontends.stablehlo.from_jax import Convention
from stridewise.frontends.stablehlo.types import TupleType, Type
from stridewise.graph.nodes import Origin
from stridewise.layout import foreign
from stridewise.library.tensor import Tensor
from stridewise.runtime.link import lock

__all__ = ["Model", "ModuleError", "load"]


def load(source: Any, /, *, strict: bool = False, backend: str = "cpu") -> Model:
    """Read a module: MLIR text, a portable artifact or a serialized `jax.export`, or a path to one; or an `Exported`.

    `strict` and `backend` are as for `jit`. A module that is malformed or unsupported raises `ModuleError`.
    """
    backend_named(backend)  # a wrong name is refused before a large module is read
    module, convention = files.exported(source) if hasattr(source, "mlir_module") else files.read(*_contents(source))
    with lock, compiling():
        frontend.verify(module)
    return Model(module, convention, strict, backend)


def _contents(source: Any) -> tuple[bytes | mmap.mmap, str]:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), "<bytes>"  # a copy, if the caller could change it
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"load takes a path, MLIR text, bytes or a jax.export.Exported, not {type(source).__name__}")
    if (
        isinstance(source, str)
        and (not source or re.search(r"[\n{]|func\.func", source))
        and not os.path.isfile(source[:4096])
    ):
        return source.encode(errors="replace"), "<text>"
    return files.contents(source), os.fsdecode(source)


class Model(Wrapper):
    """What `load` returns. Call it with the arguments of the module's entry function, from any number of threads.

    It gives one new array, or a tuple of them. Pickling it keeps the module, and nothing that was compiled.
    """

    def __init__(self, module: frontend.Module, convention: Convention | None, strict: bool, backend: str) -> None:
        self._recipe = module, convention, strict, backend
        self._module, self._convention = module, convention
        self._entry = _Entry(module, strict, backend)
        self._traced = jit(self._entry, strict=strict, backend=backend)  # the tracer is what reads packed weights
        inputs = map(Input.of, module.names, self._entry.types)
        self.inputs: tuple[Input, ...] = tuple(inputs)[convention.hidden if convention else 0 :]
        """The name, dtype and shape of each argument."""
        self._names = [each.name for each in self.inputs]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        flat = self._arguments(args, kwargs)
        return self._results((self._traced if Tensor in map(type, flat) else self._entry)(*flat))

    def explain(self, /, *args: Any, **kwargs: Any) -> Report:
        """A printable report of how this call would run. Nothing is run."""
        flat = self._arguments(args, kwargs)
        if Tensor in map(type, flat):
            return self._traced.explain(*flat)
        return self._entry.dispatcher.explain(*map(_adopted, flat, self._entry.types))

    def as_tracer(self, read: Any) -> Any:
        """Inside `jit`, the module's ops join the caller's graph."""
        entry = read("_entry")
        return lambda *args, **kwargs: self._results(entry(*self._arguments(args, kwargs)))

    def __repr__(self) -> str:
        return f"<StableHLO {self._entry.name}({', '.join(map(str, self._entry.types))}) from {self._module.at[0]}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, self._recipe

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Any]:
        try:
            if self._convention:
                return self._convention.arguments(self._names, args, kwargs)
            return calling.bind(self._names, args, kwargs) if kwargs or len(args) != len(self._names) else args
        except ModuleError as error:
            raise ModuleError(f"{self._entry.name}: {error.cause}", self._entry.origin) from None

    def _results(self, flat: Any) -> Any:
        return self._convention.results(flat) if self._convention else flat


def _adopted(given: Any, declared: Type) -> Any:
    """An argument as an ndarray, if it stands for one. A Python number takes the declared type, as in NumPy."""
    if type(given) is np.ndarray:
        return given
    if isinstance(declared, TupleType):
        fits = isinstance(given, tuple | list) and len(given) == len(declared.items)
        return tuple(map(_adopted, given, declared.items)) if fits else given
    if isinstance(given, np.generic | Tensor):
        return np.asarray(given)
    if isinstance(given, int | float | complex):
        kinds = {"b": "biufc", "i": "iufc", "f": "fc", "c": "c"}.get(np.asarray(given).dtype.kind, "iufc")
        kind, (low, high) = declared.element.kind, declared.element.limits
        fits = kind in kinds and (kind not in "iu" or low <= given.real <= high)
        return np.asarray(given, declared.element.stored if fits else None)
    return (
        foreign.as_operand(given)
        if foreign.is_foreign(given)
        else np.asarray(given)
        if foreign.is_buffer(given)
        else given
    )


class _Entry(Wrapper):
    """A module's entry function: a front end with no plain form, and a function that `jit` can trace."""

    static_sizes = True

    def __init__(self, module: frontend.Module, strict: bool, backend: str) -> None:
        main = module.functions[module.entry]
        self._module, self._identity = module, uuid.uuid4().hex
        self.name = self.__name__ = f"@{module.entry}"
        self.origin: Origin | None = main.at
        self.types = [name.type for name in main.arguments]
        self.dispatcher = Dispatcher(self, backend_named(backend), strict)

    def __call__(self, *args: Any) -> Any:
        return self.dispatcher(*map(_adopted, args, self.types))

    def as_tracer(self, read: Any) -> Any:
        read("_identity")  # tells one module from another
        return lambda *args: inlining.call(self._module, args)

    def trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced:
        return Traced(*frontend.import_call(self._module, args))

    def run_plain(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise ModuleError("a size does not fit in 64 bits", self.origin)

    def expects(self, departure: TraceError) -> bool:
        return frontend.is_check(departure.reason)  # NumPy is meant to judge those

    def forget(self) -> None:
        """Each import starts afresh."""
