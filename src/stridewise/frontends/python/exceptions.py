"""Traced code may catch only what the plain function would catch.

``try: len(w) except TypeError`` must not take its second path merely because a stand-in lacks something.
"""

from __future__ import annotations

import dis
import functools
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn

from stridewise.frontends.numpy.trace import abandon, current, is_library
from stridewise.frontends.numpy.veil import is_traced
from stridewise.frontends.python import values

_NEVER_SHADOWED = type(None), str, bytes, bool, int, float, complex, list, tuple, dict, set, frozenset
_RAISE = dis.opmap["RAISE_VARARGS"]


@contextmanager
def watching() -> Iterator[None]:
    """Ends the trace at an error that tracing has caused, before an `except` can hide it."""
    trace, outer = current(), sys.gettrace()

    def on_event(frame: FrameType, event: str, details: Any) -> Any:
        if event == "exception" and isinstance(details[1], Exception) and not _is_genuine(*details[1:]):
            trace.fail(details[1])
        return on_event

    def on_call(frame: FrameType, *_: Any) -> Any:
        if not is_traced(frame) or is_library(frame.f_code.co_filename):
            return None
        frame.f_trace_lines = False
        return on_event

    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(outer)


def _is_genuine(error: Exception, origin: Any) -> bool:
    if vars(error).get("is_foreseen") or origin is None:  # a StopIteration may have no traceback
        return True
    while origin.tb_next:
        origin = origin.tb_next
    if not is_traced(origin.tb_frame):
        return False
    if origin.tb_frame.f_code.co_code[origin.tb_lasti] == _RAISE:
        return True
    if isinstance(error, AttributeError):
        return error.name is not None and type(error.obj) in _NEVER_SHADOWED
    return not isinstance(error, TypeError | RecursionError | SystemError | MemoryError)


def summary(error: Exception) -> str:
    """With no `str` of its arguments, which may be stand-ins."""
    texts = [x for x in error.args if type(x) is str]
    return ": ".join([type(error).__name__, *texts[:1]])


def lines_of(error: Exception) -> list[tuple[str, int]]:
    return [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]


class _Unraisable(type):
    def __call__(cls, *_: Any, **__: Any) -> NoReturn:
        current().fail(error := RuntimeError(f"{cls.__name__} has code of its own, which is not traced"))
        raise error

    def __getattr__(cls, name: str) -> NoReturn:
        abandon(f"reading {name} from {cls.__name__} is not compiled")


@functools.lru_cache(256)
def unraisable(cls: type) -> type:
    """Stands for an exception class with code of its own, which must run only once: in the plain function.

    An `except` may name it. It catches nothing, and rightly, since making one ends the trace.
    """
    return _Unraisable(cls.__name__, (Exception,), {values.REAL_CLASS: cls})
