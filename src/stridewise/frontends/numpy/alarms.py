"""What NumPy reports besides its result, and kernels do not: floating-point errors, and `ComplexWarning`."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import numpy as np
from numpy.exceptions import ComplexWarning

from stridewise.frontends.numpy.trace import abandon, current, user_frame
from stridewise.graph.sources import Call, Is, Known

QUIET_MODES = frozenset({"ignore", "warn"})
_ERROR_STATE = np._core.umath._extobj_contextvar  # type: ignore[attr-defined]


@functools.lru_cache(64)
def _is_quiet(state: Any) -> bool:
    """`np.geterr` costs more than a small call, so its answer is kept for each of NumPy's immutable states."""
    return QUIET_MODES.issuperset(np.geterr().values())


_STATE = Call(_ERROR_STATE.get, (), needs_no_guards=True)
_IS_QUIET = Call(_is_quiet, (_STATE,), needs_no_guards=True, label="that np.errstate only ignores or warns")


def require_quiet_caller() -> None:
    """Only NumPy can tell at which operation to raise a `FloatingPointError`, or to call or log."""
    current().guards.log.append(Is(_IS_QUIET, quiet := _is_quiet(_ERROR_STATE.get())))
    if not quiet:
        abandon("np.errstate asks for floating-point errors, which compiled code does not detect")


def _may_raise_complex_warning() -> bool:
    for action, message, category, module, line in warnings.filters:
        if issubclass(ComplexWarning, category) and (action == "error" or not (message or module or line)):
            return action == "error"
    return False


def discard_imaginary_part() -> None:
    """Each call will warn before its first step. If that would raise, the place matters, and NumPy runs instead."""
    trace, frame = current(), user_frame()
    raises = Call(_may_raise_complex_warning, (), needs_no_guards=True, label="that a ComplexWarning is an error")
    trace.guards.log.append(Is(raises, _may_raise_complex_warning()))
    if _may_raise_complex_warning():
        abandon("this discards an imaginary part, and a ComplexWarning is an error", "take .real first")
    if (place := (frame.f_code.co_filename, frame.f_lineno)) not in trace.memo:
        message = "Casting complex values to real discards the imaginary part"
        shown: dict[Any, Any] = trace.memo.setdefault(place, {})  # as a module's `__warningregistry__`
        details = message, ComplexWarning, *place, frame.f_globals.get("__name__") or "<unknown>", shown
        trace.actions.append(Call(None, tuple(map(Known, (warnings.warn_explicit, *details)))))
