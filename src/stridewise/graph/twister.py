"""Python's `random` module, for compiled code. It is a Mersenne Twister, as a `RandomState` is.

It has no lock, so a call draws from a `mirror` that has one, and copies the state there and back. If another thread
has drawn meanwhile, the call is abandoned: otherwise both would have had the same numbers.
"""

from __future__ import annotations

import ctypes
import random
from functools import cache, partial
from typing import Any

import numpy as np

from stridewise.graph import generators
from stridewise.graph.generators import TWISTER, Legacy, Notes

HIDDEN: Any = random.random.__self__  # type: ignore[attr-defined]
_POSITION = 4  # bytes. CPython has it before the key, and NumPy after


@cache
def mirror() -> Any:
    return np.random.RandomState(0)


def legacy_address() -> int:
    return id(mirror()) + (generators.legacy_offset() or 0)


def _state(real: Any) -> tuple[bytes, float | None]:
    """As NumPy lays it out, with the second of a pair of normal draws."""
    raw = ctypes.string_at(id(real) + object.__basicsize__, TWISTER)
    return raw[_POSITION:] + raw[:_POSITION], real.gauss_next


def _set_state(real: Any, raw: bytes, spare: float | None) -> None:
    ctypes.memmove(id(real) + object.__basicsize__, raw[-_POSITION:] + raw[:-_POSITION], TWISTER)
    real.gauss_next = spare


@cache
def is_understood() -> bool:
    real = random.Random(1)
    real.random()
    is_alike = _state(real)[0] == np.array(real.getstate()[1], np.uint32).tobytes()
    return is_alike and generators.knows_twister() and generators.legacy_offset() is not None


def _copy_in(raw: bytes, spare: float | None) -> None:
    ctypes.memmove(generators.state_of(mirror()), raw, TWISTER)
    legacy = Legacy.from_address(legacy_address())
    legacy.has_gauss, legacy.gauss = spare is not None, spare or 0.0


def borrow(notes: Notes) -> None:
    notes[HIDDEN] = _state(HIDDEN)
    _copy_in(*notes[HIDDEN])


def seed(*given: Any) -> None:
    _copy_in(*_state(random.Random(*map(int, given))))


def give_back(notes: Notes) -> None:
    legacy, raw = Legacy.from_address(legacy_address()), ctypes.string_at(generators.state_of(mirror()), TWISTER)
    if _state(HIDDEN) != notes[HIDDEN] or len(vars(HIDDEN)) > 1:
        raise RuntimeError("the generator was used or patched meanwhile")
    _set_state(HIDDEN, raw, legacy.gauss if legacy.has_gauss else None)
    notes["undo"].append(partial(_set_state, HIDDEN, *notes[HIDDEN]))
