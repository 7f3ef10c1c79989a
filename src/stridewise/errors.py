"""The errors and the warning that stridewise itself raises, and where an error of compiled code shows."""

import ast
import functools
import types
from collections.abc import Callable
from typing import Any

COMPILED = "<compiled>"  # the name of a frame that stands for a line of compiled code


def at_line(function: Callable[..., None], origin: tuple[str, int] | None) -> Callable[..., None]:
    """The function, called from a frame that a traceback shows as the user's line."""
    if origin is None:
        return function
    code = _caller().replace(co_filename=origin[0], co_firstlineno=max(origin[1], 1), co_name=COMPILED)
    return types.FunctionType(code, {"function": function})


@functools.cache
def _caller() -> Any:
    tree = ast.parse("lambda *args: function(*args)", mode="eval")
    for node in ast.walk(tree):
        vars(node).update(col_offset=-1, end_col_offset=-1)  # so that no part of the line is underlined
    return eval(compile(tree, "", "eval")).__code__


class Error(Exception):
    """The base of stridewise's own errors."""


class FallbackWarning(UserWarning):
    """Part or all of a function ran in NumPy instead of compiled code. Its answer is still right."""


class TraceError(Error):
    """The function does something that can't be compiled. Raised to the caller only under ``strict=True``."""

    def __init__(self, reason: str, at: tuple[str, int] | None = None, hint: str | None = None) -> None:
        super().__init__(reason, at, hint)
        self.reason, self.at, self.hint = reason, at, hint

    @property
    def advice(self) -> str:
        return self.reason + (f" ({self.hint})" if self.hint else "")

    def __str__(self) -> str:
        place = f"{self.at[0]}:{self.at[1]}: " if self.at else ""
        return place + self.advice


class Abandoned(Error):
    """Compiled loops met what they do not handle, and undid the call. The plain function runs in its place."""
