"""NumPy's random generators as compiled code sees them: C functions of a `bitgen_t`, to be called under its lock."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from stridewise.layout.dtypes import F64, DType

NEXT = {"next_uint32": 16, "next_double": 24}  # in a `bitgen_t`, whose first word is the state to call them with
TWISTER = 4 * 625  # bytes of an MT19937's state: its key, and a position in that
Notes = dict[Any, Any]
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Legacy(ctypes.Structure):
    """The part of a `RandomState` that holds the second of each pair of normal draws."""

    _fields_ = ("bitgen", ctypes.c_void_p), ("has_gauss", ctypes.c_int), ("gauss", ctypes.c_double)


def bitgen_of(generator: Any) -> int:
    return int(_pointer_in(generator._bit_generator.capsule, b"BitGenerator"))


@cache
def exported(name: str) -> int | None:
    """The address of one of the C distributions, which NumPy exports for compiled code to call."""
    function = getattr(ctypes.CDLL(np.random._generator.__file__), name, None)
    return function and ctypes.cast(function, ctypes.c_void_p).value


@cache
def legacy_offset() -> int | None:
    """Where that part lies in the object. It is found by looking, since NumPy does not say."""
    state = np.random.RandomState(0)
    state.standard_normal()
    spare = state.get_state()[-1]  # type: ignore[index]
    for offset in range(0, type(state).__basicsize__ - ctypes.sizeof(Legacy) + 1, 8):
        if (found := Legacy.from_address(id(state) + offset)).has_gauss == 1 and found.gauss == spare:
            return offset
    return None


@cache
def has_plain_legacy_arithmetic() -> bool:
    """A C compiler may have fused a multiply and an add in NumPy's legacy distributions, as it does on Arm."""
    ours, theirs = np.random.RandomState(1), np.random.RandomState(1)
    legacy = id(ours) + (legacy_offset() or 0)
    return all(0.3 + 1.7 * _legacy_normal("legacy_gauss", legacy) == theirs.normal(0.3, 1.7) for _ in range(64))


# Each draw in Python, as the definition of a `Draw`


def draw(name: str, state: int, dtype: DType, *args: Any) -> Any:
    """The `state` is a `bitgen_t`; or for the legacy ones, which NumPy does not export, a `Legacy`."""
    if name.startswith("legacy_"):
        return _legacy_normal(name, state) if name in PAIRS else -math.log(1.0 - _legacy_double(state))
    address, word = exported(name), ctypes.c_void_p.from_address
    if name in NEXT:
        address, state = word(state + NEXT[name]).value, word(state).value or 0
    result, *types = (np.ctypeslib.as_ctypes_type(each) for each in (dtype, *(x.dtype for x in args)))
    return ctypes.CFUNCTYPE(result, ctypes.c_void_p, *types)(address or 0)(state, *(x.item() for x in args))


def _legacy_double(address: int) -> float:
    return float(draw("next_double", Legacy.from_address(address).bitgen, F64))


def _legacy_normal(name: str, address: int) -> float:
    legacy = Legacy.from_address(address)
    drawn, spare = (legacy.gauss, 0.0) if legacy.has_gauss else PAIRS[name](partial(_legacy_double, address))
    legacy.has_gauss, legacy.gauss = not legacy.has_gauss, spare
    return drawn


def _polar(uniform: Callable[[], float]) -> tuple[float, float]:
    """Marsaglia's method, which is NumPy's."""
    square = 0.0
    while not 0 < square < 1:
        x, y = (2.0 * uniform() - 1.0 for _ in range(2))
        square = x * x + y * y
    factor = math.sqrt(-2.0 * math.log(square) / square)
    return factor * y, factor * x


def _box_muller(uniform: Callable[[], float]) -> tuple[float, float]:
    """That of Python's `random.gauss`."""
    angle, radius = uniform() * math.tau, math.sqrt(-2.0 * math.log(1.0 - uniform()))
    return math.cos(angle) * radius, math.sin(angle) * radius


PAIRS = {"legacy_gauss": _polar, "legacy_box_muller": _box_muller}  # each gives a draw, and one to keep for the next


# Lending them to a call


class Loan:
    """Holds the generators' locks while it lives, which is for one call. The notes learn how to undo its draws."""

    def __init__(self, notes: Notes, *generators: Any) -> None:
        self._held = notes["locks"] = []
        for lock in sorted({each._bit_generator.lock for each in generators}, key=id):  # in one order for all threads
            lock.acquire()
            self._held.append(lock)
        notes["undo"] = [restore for each in generators for restore in _restorers(each)]

    def __del__(self) -> None:
        for lock in self._held:
            lock.release()


def _restorers(generator: Any) -> Iterator[Callable[[], object]]:
    bits = generator._bit_generator
    if type(bits) is np.random.MT19937 and knows_twister():  # whose `state` takes 30 µs to read
        yield _restorer(state_of(generator), TWISTER)
    else:
        yield partial(setattr, bits, "state", bits.state)
    if type(generator) is np.random.RandomState:
        yield _restorer(id(generator) + (legacy_offset() or 0), ctypes.sizeof(Legacy))


def _restorer(address: int, size: int) -> Callable[[], object]:
    return partial(ctypes.memmove, address, ctypes.string_at(address, size), size)


def state_of(generator: Any) -> int:
    return ctypes.c_void_p.from_address(bitgen_of(generator)).value or 0


@cache
def knows_twister() -> bool:
    generator = np.random.RandomState(0)
    generator.random()
    _, key, position, *_ = generator.get_state()
    return ctypes.string_at(state_of(generator), TWISTER) == np.append(key, position).astype(np.uint32).tobytes()


@contextmanager
def given_back(generator: Any, notes: Notes) -> Iterator[None]:
    """For a call of one of its methods, which takes the lock itself."""
    held, lock = notes.get("locks", ()), generator._bit_generator.lock
    if lock not in held:
        yield
        return
    held.remove(lock)
    lock.release()
    try:
        yield
    finally:
        lock.acquire()
        held.append(lock)
