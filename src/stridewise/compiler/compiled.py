"""`jit`: a dispatcher for a Python function, which looks, binds and pickles as that function does."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

from stridewise.backends.protocol import Accelerator
from stridewise.backends.table import backend_named
from stridewise.compiler.splitting import SplittingDispatcher
from stridewise.frontends.python import Inlined, sending
from stridewise.frontends.python.frontend import PythonFunction
from stridewise.graph.program import Program
from stridewise.runtime.machine import runtime

P = ParamSpec("P")
R = TypeVar("R")


class Compiled(SplittingDispatcher, Inlined, Generic[P, R]):
    """What `jit` returns. Call it as you would the function, from any number of threads."""

    def __init__(self, function: Callable[P, R], strict: bool, static_sizes: bool, backend: str) -> None:
        """Pickles name this class, and hold these arguments."""
        functools.update_wrapper(self, function, updated=())
        is_whole = isinstance(target := backend_named(backend), Accelerator) or strict
        super().__init__(PythonFunction(function, static_sizes, _evaluate, is_whole), target, strict)

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    @functools.cached_property
    def __annotations__(self) -> dict[str, Any]:  # type: ignore[override]
        """Since Python 3.14 they are evaluated on demand, so `update_wrapper` no longer copies them."""
        return getattr(self.__wrapped__, "__annotations__", {})

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"stridewise.jit({self.__wrapped__!r})"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if it can be imported. Nothing compiled goes with it, since another CPU may load it."""
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        options = self._strict, self._frontend.static_sizes, self._backend.name
        if found is not self:
            return Compiled, (self.__wrapped__, *options), sending.sources_for(self.__wrapped__)
        if self.__module__ == "__main__" and isinstance(self.__wrapped__, types.FunctionType):
            # cloudpickle sends this by value, as a notebook needs.
            return Compiled, (self._original, *options), sending.sources_for(self.__wrapped__)
        return name

    def __setstate__(self, sources: list[sending.Sent]) -> None:
        sending.receive(sources)

    @functools.cached_property
    def _original(self) -> Callable[..., Any]:
        """The function that this decorates, under a name by which pickle can find it: this has taken its own."""
        plain: Any = self.__wrapped__
        copy = types.FunctionType(plain.__code__, plain.__globals__, None, plain.__defaults__, plain.__closure__)
        copy.__kwdefaults__ = plain.__kwdefaults__
        functools.update_wrapper(copy, plain).__qualname__ += "._original"
        return copy


def _evaluate(program: Program) -> Any:
    reference = backend_named("reference")
    return runtime().run((reference.assemble(reference.schedule(program, {})),), (), {}, None)


@overload
def jit(
    function: Callable[P, R], /, *, strict: bool = False, static_sizes: bool = False, backend: str = "cpu"
) -> Compiled[P, R]: ...
@overload
def jit(
    *, strict: bool = False, static_sizes: bool = False, backend: str = "cpu"
) -> Callable[[Callable[P, R]], Compiled[P, R]]: ...
def jit(function: Any = None, /, *, strict: bool = False, static_sizes: bool = False, backend: str = "cpu") -> Any:
    """Compile a NumPy function. Also a decorator, with or without options.

    What can't be compiled runs in Python, between compiled parts, with one `FallbackWarning`.
    `strict` raises an `Error` instead.
    `static_sizes` compiles for each shape, with its sizes as constants.
    `backend="reference"` evaluates the traced graph in NumPy.
    """
    backend_named(backend)  # a wrong name is refused here, and not when the decorator is applied
    if function is None:
        return functools.partial(jit, strict=strict, static_sizes=static_sizes, backend=backend)
    if not callable(function):
        raise TypeError(f"jit needs a function, not {type(function).__name__}")
    return Compiled(function, strict, static_sizes, backend)
