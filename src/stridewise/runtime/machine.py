"""The interpreter that runs a whole call: it tests the arguments, allocates, launches kernels, builds the result.

A routine is a header, its constants, and instructions of four int32 words: opcode, target, a, b. Registers hold
int64s, and constants are the registers below zero. Until COMMIT, any failure just means that the routine does not
fit the call, and the next is tried.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from enum import IntEnum, auto
from functools import cache
from typing import Any

from stridewise.codegen import Builder, Module, Vec, maximum, minimum, where
from stridewise.codegen.target import available
from stridewise.layout.dtypes import BOOL, I32, I64, U8
from stridewise.runtime import caller, cpython, link, memory, threads


class Opcode(IntEnum):
    ADD = auto()  # these three fail on overflow or division by zero
    MULTIPLY = auto()
    DIVIDE = auto()
    MIN = auto()
    MAX = auto()
    AND = auto()
    LOAD = auto()  # the word at a + b
    LOAD32 = auto()
    LOAD8 = auto()
    EQUAL = auto()  # these three fail unless a and b compare so
    UNEQUAL = auto()
    AT_LEAST = auto()
    PACK = auto()  # the b registers that are listed next go in those after the target, which gets their address
    CALL = auto()  # the C function at a, with the six words at b
    OWN = auto()  # fails if a is null; otherwise it is an object to release on the way out
    DISOWN = auto()  # releases the last b objects now
    SKIP_IF_ZERO = auto()  # b words of code if a is zero
    COMMIT = auto()
    RETURN = auto()


CONSTANTS, REGISTERS, OWNED, HEADER = 0, 8, 16, 24
CALL_WORDS = 6
SMALL_FRAME = 8192
_FOR_NESTS = "launch", "interrupted", "acquire_gil", "release_gil", "new_window", "new_tuple", "adopt_block"
_POOL = "pool_malloc", "pool_free", "call_with_pool"


class Runtime:
    """`run(routines, args, kwargs, miss)` gives the result of the first routine that fits, or else `miss`."""

    def __init__(self, library: link.Library) -> None:
        self.library = library
        cpython.immortal(library)
        caller.install(library)
        memory.install(library)
        for name in (*_FOR_NESTS, *_POOL):
            link.provide(name, library[name])
        title = cpython.immortal(b"run") + cpython.BYTES_DATA
        method = bytes((ctypes.c_int64 * 4)(title, library["run"], cpython.METH_FASTCALL, 0))
        self.run: Callable[..., Any] = cpython.call(
            "PyCFunction_NewEx", cpython.immortal(method) + cpython.BYTES_DATA, 0, 0
        )  # type: ignore[assignment]
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=lambda: threads.dismiss(library), after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        ctypes.memset(self.library["pool"], 0, threads.STATE_BYTES)  # a child has no workers, and starts its own
        caller.install(self.library)

    def empty_pool(self) -> None:
        ctypes.PYFUNCTYPE(None)(self.library["empty_pool"])()


@cache
def _library() -> link.Library:
    cpython.expose_numpy()
    module = Module(available()[0])
    for part in (caller, threads, memory):
        part.define(module)
    for name, count, body in _FUNCTIONS:
        body(module.function(name, *[I64] * count))
    return link.Library(module, thread_count().value)


@cache
def _runtime() -> Runtime:
    return Runtime(_library())


def prepare_runtime() -> None:
    """Let LLVM work on the runtime while Python traces and plans."""
    with link.lock:
        _library()


def runtime() -> Runtime:
    with link.lock:
        return _runtime()


@cache
def thread_count() -> ctypes.c_int64:
    """The word that each call reads the number of threads from."""
    count = ctypes.c_int64(threads.default_count())
    cpython.immortal(count)
    return count


def _checked(k: Builder, operation: str, a: Vec, b: Vec) -> tuple[Vec, Vec]:
    pair = k.invoke(f"llvm.{operation}.with.overflow.i64", "{i64, i1}", a, b)
    return tuple(k.assign(t, 1, f"extractvalue {{i64, i1}} {pair}, {i}") for i, t in enumerate((I64, BOOL)))  # type: ignore[return-value]


def _interpret(k: Builder) -> None:
    """``interpret(code, registers, status)``. `status` is two words: the top of the owned stack, and COMMIT's flag."""
    code, registers, status = k.args
    cursor = k.var(code)
    with k.forever():
        at = cursor.value
        cursor.value = at + 16
        opcode, target, first, second = (k.load(at, 4 * i, I32).to(I64) for i in range(4))
        a = k.load(registers, first * 8)

        def b() -> Vec:
            return k.load(registers, second * 8)

        def put(value: Vec) -> None:
            k.store(value, registers, target * 8)

        def require(condition: Vec) -> None:
            with k.when(~condition, likely=False):
                k.ret(0)

        def arithmetic(operation: str) -> None:
            result, overflowed = _checked(k, operation, a, b())
            require(~overflowed)
            put(result)

        def divide() -> None:
            require((b() != 0) & (a != -(2**63)))
            put(a.quotient(b()) - ((a.remainder(b()) != 0) & ((a ^ b()) < 0)).to(I64))

        def pack() -> None:
            words = registers + (target + 1) * 8
            with k.loop(0, second) as i:
                k.store(k.load(registers, k.load(at + 16, i * 4, I32).to(I64) * 8), words, i * 8)
            put(words)
            cursor.value += second * 4

        def own() -> None:
            require(a != 0)
            k.store(a, top := k.load(status))
            k.store(top + 8, status)

        def disown() -> None:
            top = k.load(status)
            k.store(top - second * 8, status)
            with k.loop(top - second * 8, top, 8) as slot:
                k.run("Py_DecRef", k.load(slot))

        def skip() -> None:
            cursor.value += where(a == 0, second * 4, 0)

        cases: dict[int, Callable[[], None]] = {
            Opcode.ADD: lambda: arithmetic("sadd"),
            Opcode.MULTIPLY: lambda: arithmetic("smul"),
            Opcode.DIVIDE: divide,
            Opcode.MIN: lambda: put(minimum(a, b())),
            Opcode.MAX: lambda: put(maximum(a, b())),
            Opcode.AND: lambda: put(a & b()),
            Opcode.LOAD: lambda: put(k.load(a, b())),
            Opcode.LOAD32: lambda: put(k.load(a, b(), I32).to(I64)),
            Opcode.LOAD8: lambda: put(k.load(a, b(), U8).to(I64)),
            Opcode.EQUAL: lambda: require(a == b()),
            Opcode.UNEQUAL: lambda: require(a != b()),
            Opcode.AT_LEAST: lambda: require(a >= b()),
            Opcode.PACK: pack,
            Opcode.CALL: lambda: put(k.call(a, *(k.load(b(), 8 * i) for i in range(CALL_WORDS)))),
            Opcode.OWN: own,
            Opcode.DISOWN: disown,
            Opcode.SKIP_IF_ZERO: skip,
            Opcode.COMMIT: lambda: k.store(1, status, 8),
            Opcode.RETURN: lambda: k.ret(a),
        }
        k.switch(opcode, cases)


def _run(k: Builder) -> None:
    """The entry from Python. Registers 0 and 1 start as the call's tuple and dict."""
    routines, args, kwargs, miss = (k.load(k.args[1], 8 * i) for i in range(4))
    status, small = k.stack(16), k.stack(SMALL_FRAME)
    with k.loop(0, k.load(routines, cpython.LENGTH)) as number:
        routine = k.load(routines + cpython.TUPLE_ITEMS, number * 8) + cpython.BYTES_DATA
        constants, used, owned = (k.load(routine, field) * 8 for field in (CONSTANTS, REGISTERS, OWNED))
        frame = k.var(small)
        with k.when(constants + used + owned > SMALL_FRAME):
            frame.value = k.call("malloc", constants + used + owned)
            with k.when(frame.value == 0):
                k.ret(k.call("PyErr_NoMemory"))
        registers = k.call("memcpy", frame.value, routine + HEADER, constants) + constants
        for i, value in enumerate((args, kwargs)):
            k.store(value, registers, 8 * i)
        k.store(registers + used, status)
        k.store(0, status, 8)
        result = k.call("interpret", routine + HEADER + constants, registers, status)
        k.run("Py_IncRef", result)
        with k.loop(registers + used, k.load(status), 8) as slot:
            k.run("Py_DecRef", k.load(slot))
        with k.when(frame.value != small):
            k.run("free", frame.value)
        with k.when(result != 0):
            k.ret(result)
        raised = k.call("PyErr_Occurred") != 0
        with k.when(k.load(status, 8) != 0):
            with k.when(~raised):  # a size overflowed
                k.call("PyErr_NoMemory")
            k.ret(0)
        with k.when(raised):
            exception = k.load(k.external("PyExc_Exception"))
            with k.when(k.call("PyErr_ExceptionMatches", exception, returns=I32) == 0):  # an interrupt
                k.ret(0)
            k.run("PyErr_Clear")
    k.run("Py_IncRef", miss)
    k.ret(miss)


def _new_tuple(k: Builder) -> None:
    items, count = k.args
    made = k.call("PyTuple_New", count)
    with k.when(made != 0), k.loop(0, count) as i:
        k.run("Py_IncRef", item := k.load(items, i * 8))
        k.call("PyTuple_SetItem", made, i, item, returns=I32)
    k.ret(made)


def _apart(k: Builder) -> None:
    """``apart(spans, written, count)``: 0 if one of the first `written` spans meets a later one of another group."""
    spans, written, count = k.args
    with k.loop(spans, spans + written * 24, 24) as a, k.loop(a + 24, spans + count * 24, 24) as b:
        meet = (k.load(a) < k.load(b, 8)) & (k.load(b) < k.load(a, 8))
        with k.when(meet & (k.load(a, 16) != k.load(b, 16))):
            k.ret(0)
    k.ret(1)


_FUNCTIONS = (
    ("interpret", 3, _interpret),
    ("run", 3, _run),
    ("new_tuple", 2, _new_tuple),
    ("apart", 3, _apart),
)
