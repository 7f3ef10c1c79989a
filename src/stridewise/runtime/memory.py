"""New arrays, and an allocator for the large ones that keeps freed blocks: fresh pages cost as much as a copy.

It is a NumPy memory handler (NEP 49), so its arrays are ordinary ones that own their data. Compiled loops draw on
it too, without the GIL. Nobody waits for its lock: whoever finds that taken uses the C library instead.
"""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from stridewise.codegen import Builder, Module, Vec, minimum, where
from stridewise.layout.dtypes import I32, I64
from stridewise.runtime import cpython
from stridewise.runtime.link import Library

SMALLEST = 1 << 15  # bytes of a block that is worth keeping
LIMIT, BLOCKS = 256 << 20, 64  # what the pool may hold
LINE, PAGE, HUGE = 64, 4096, 4 << 20

# The pool's state. Blocks are listed oldest first.
HANDLER, ARRAY_TYPE, LOCK, COUNT, HELD, LIST = range(0, 48, 8)
# The words before a block's data.
START, CAPACITY = -16, -8


def define(module: Module) -> None:
    for name, count, body in (
        ("take_block", 1, _take),
        ("trim_pool", 2, _trim),
        ("empty_pool", 0, _empty),
        ("pool_malloc", 2, _malloc),
        ("pool_calloc", 3, _calloc),
        ("pool_free", 3, _free),
        ("pool_realloc", 3, _realloc),
        ("new_array", 4, _new_array),
        ("call_with_pool", 3, _call),
        ("new_window", 6, _new_window),
        ("adopt_block", 1, _adopt),
    ):
        body(module.function(name, *[I64] * count))


def install(library: Library) -> None:
    """Make the handler that `new_array` uses."""
    functions = [library[f"pool_{name}"] for name in ("malloc", "calloc", "realloc", "free")]
    cpython.word(library["blocks"] + HANDLER).value = cpython.immortal(handler(functions))
    cpython.word(library["blocks"] + ARRAY_TYPE).value = id(np.ndarray)


def handler(functions: list[int]) -> object:
    """NumPy's PyDataMem_Handler for the addresses of a malloc, a calloc, a realloc and a free."""
    fields = b"stridewise".ljust(127, b"\0") + b"\1" + bytes((ctypes.c_int64 * 5)(0, *functions))
    struct, name = (cpython.immortal(data) + cpython.BYTES_DATA for data in (fields, b"mem_handler"))
    return cpython.call("PyCapsule_New", struct, name, 0)


def _state(k: Builder) -> Vec:
    return k.variable("blocks", LIST + 8 * BLOCKS)


@contextmanager
def _if_unlocked(k: Builder) -> Iterator[None]:
    with k.when(k.swap_if(0, 1, _state(k), LOCK)):
        yield
        k.atomic_store(0, _state(k), LOCK)


def _take(k: Builder) -> None:
    """Remove a block from the list, and return it."""
    [place], state = k.args, _state(k)
    block, count = k.load(state + LIST, place * 8), k.load(state, COUNT) - 1
    with k.loop(place, count) as i:
        k.store(k.load(state + LIST + 8, i * 8), state + LIST, i * 8)
    k.store(count, state, COUNT)
    k.store(k.load(state, HELD) - k.load(block, CAPACITY), state, HELD)
    k.ret(block)


def _trim(k: Builder) -> None:
    """Free the oldest blocks until the pool holds no more than so many bytes and blocks."""
    (nbytes, count), state = k.args, _state(k)
    with k.forever() as leave_if:
        leave_if((k.load(state, HELD) <= nbytes) & (k.load(state, COUNT) <= count))
        k.run("free", k.load(k.call("take_block", 0), START))


def _empty(k: Builder) -> None:
    with _if_unlocked(k):
        k.run("trim_pool", 0, 0)


def _malloc(k: Builder) -> None:
    (_, size), state, found = k.args, _state(k), k.var(0)
    with k.when(size >= SMALLEST), _if_unlocked(k):
        count = k.load(state, COUNT)
        with k.loop(0, count) as age, k.when(found.value == 0):
            place = count - 1 - age  # the latest is the likeliest to be in cache
            capacity = k.load(k.load(state + LIST, place * 8), CAPACITY)
            with k.when((capacity >= size) & (capacity - size <= size >> 2)):
                found.value = k.call("take_block", place)
    with k.when(found.value != 0):
        k.ret(found.value)
    alignment = where(size >= SMALLEST, k.const(PAGE), LINE)
    start = k.var(k.call("malloc", size + 2 * alignment))
    with k.when(start.value == 0):
        k.run("empty_pool")
        start.value = k.call("malloc", size + 2 * alignment)
        with k.when(start.value == 0):
            k.ret(0)
    block = (start.value - START + alignment - 1) & -alignment
    k.store(start.value, block, START)
    k.store(size, block, CAPACITY)
    if sys.platform == "linux":
        with k.when(size >= HUGE):  # MADV_HUGEPAGE, as NumPy asks for its own
            k.call("madvise", block, size, k.const(14, I32), returns=I32)
    k.ret(block)


def _calloc(k: Builder) -> None:
    _, count, size = k.args
    block = k.call("pool_malloc", 0, count * size)
    with k.when(block != 0):
        k.call("memset", block, k.const(0, I32), count * size)
    k.ret(block)


def _free(k: Builder) -> None:
    (_, block, _), state, is_kept = k.args, _state(k), k.var(0)
    with k.when(block != 0):
        capacity = k.load(block, CAPACITY)
        with k.when((capacity >= SMALLEST) & (capacity <= LIMIT)), _if_unlocked(k):
            k.run("trim_pool", LIMIT - capacity, BLOCKS - 1)
            count = k.load(state, COUNT)
            k.store(block, state + LIST, count * 8)
            k.store(count + 1, state, COUNT)
            k.store(k.load(state, HELD) + capacity, state, HELD)
            is_kept.value = 1
        with k.when(is_kept.value == 0):
            k.run("free", k.load(block, START))


def _realloc(k: Builder) -> None:
    _, old, size = k.args
    block = k.call("pool_malloc", 0, size)
    with k.when((block != 0) & (old != 0)):
        k.call("memcpy", block, old, minimum(size, k.load(old, CAPACITY)))
        k.run("pool_free", 0, old, 0)
    k.ret(block)


def _make(k: Builder, dtype: Vec, rank: Vec, layout: Vec, data: Vec | int, flags: Vec) -> Vec:
    k.run("Py_IncRef", dtype)
    array_type = k.load(_state(k), ARRAY_TYPE)
    return k.call("PyArray_NewFromDescr", array_type, dtype, rank.to(I32), layout, layout + rank * 8, data, flags, 0)


def _new_array(k: Builder) -> None:
    """``new_array(dtype, rank, shape and then strides, bytes)``."""
    dtype, rank, layout, nbytes = k.args
    _return_made(k, nbytes, lambda: _make(k, dtype, rank, layout, 0, k.const(0, I32)))


def _call(k: Builder) -> None:
    """``call_with_pool(function, args, bytes of its arrays)``: what is given large arrays mostly makes large ones."""
    function, args, nbytes = k.args
    _return_made(k, nbytes, lambda: k.call("PyObject_CallObject", function, args))


def _return_made(k: Builder, nbytes: Vec, make: Callable[[], Vec]) -> None:
    """From `SMALLEST` bytes on, the pool is NumPy's allocator meanwhile."""
    with k.when(nbytes < SMALLEST):
        k.ret(make())
    previous = k.call("PyDataMem_SetHandler", k.load(_state(k), HANDLER))
    with k.when(previous == 0):
        k.ret(0)
    made = make()
    error = k.stack(24)  # the C API must not be called with an exception pending
    k.run("PyErr_Fetch", error, error + 8, error + 16)
    k.run("Py_DecRef", k.call("PyDataMem_SetHandler", previous))
    k.run("PyErr_Restore", k.load(error), k.load(error, 8), k.load(error, 16))
    k.run("Py_DecRef", previous)
    k.ret(made)


def _new_window(k: Builder) -> None:
    """``new_window(dtype, rank, shape and then strides, address, flags, base or null)``."""
    dtype, rank, layout, address, flags, base = k.args
    array = _make(k, dtype, rank, layout, address, flags.to(I32))
    with k.when((array != 0) & (base != 0)):
        k.run("Py_IncRef", base)
        k.call("PyArray_SetBaseObject", array, base, returns=I32)
    k.ret(array)


def _adopt(k: Builder) -> None:
    """Make a window the owner of the block that it starts at, as if NumPy had allocated it from the pool."""
    [array], pool = k.args, k.load(_state(k), HANDLER)
    k.run("Py_IncRef", pool)
    k.store(pool, array, cpython.MEMORY_HANDLER)
    k.store(k.load(array, cpython.FLAGS, I32) | cpython.OWNS_DATA, array, cpython.FLAGS)
