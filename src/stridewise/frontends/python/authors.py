"""Whose code a file is. Users can act on a line of their own, and not on one deep in a library."""

from __future__ import annotations

import functools
import os
import re

from stridewise.errors import TraceError
from stridewise.frontends.numpy.trace import is_library
from stridewise.frontends.protocol import Refusal

_STANDARD = os.path.dirname(os.__file__) + os.sep, "<frozen "
_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\]([^/\\.]+)")


@functools.lru_cache(1024)
def _package_of(filename: str) -> str | None:
    if filename == "<string>":
        return "generated code"
    if found := _INSTALLED.match(filename):
        return found[1]
    return "Python's library" if filename.startswith(_STANDARD) else None


def is_installed(filename: str) -> bool:
    return _package_of(filename) is not None


def is_users(filename: str, home: str) -> bool:
    """Whether it is not installed, or else is of the same package as the file of the decorated function."""
    return filename == home or (not is_library(filename) and _package_of(filename) in (None, _package_of(home)))


def at_users_line(refusal: Refusal, home: str) -> TraceError:
    """Its error, moved out of any library to the line that called it."""
    error = refusal.error
    lines = [line for line in refusal.stack if is_users(line[0], home)]
    if not error.at or not lines or is_users(error.at[0], home):
        return error
    return TraceError(f"inside {_package_of(error.at[0])}, {error.reason}", lines[-1])
