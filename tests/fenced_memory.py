"""A NumPy allocator whose every block ends at an unreadable page, and starts full of rubbish."""

import mmap
import sys
from contextlib import contextmanager
from functools import cache

from stridewise.codegen import Module, minimum
from stridewise.codegen.target import available
from stridewise.layout.dtypes import I32, I64
from stridewise.runtime import cpython, link, memory

PAGE = mmap.PAGESIZE
SIZE = -8  # the word before a block


def _mapped_bytes(size):
    return ((size - SIZE + PAGE - 1) & -PAGE) + PAGE


def _allocate(k, most):
    size, fill = k.args
    with k.when(size > most):
        k.ret(0)
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    start = k.call("mmap", 0, _mapped_bytes(size), access, flags, -1, 0)
    with k.when(start == -1):
        k.ret(0)
    fence = start + _mapped_bytes(size) - PAGE
    k.call("mprotect", fence, PAGE, 0, returns=I32)
    k.store(size, fence - size, SIZE)
    k.ret(k.call("memset", fence - size, fill.to(I32), size))


def _free(k):
    block = k.args[1]
    with k.when(block != 0):
        size = k.load(block, SIZE)
        k.call("munmap", block + size + PAGE - _mapped_bytes(size), _mapped_bytes(size), returns=I32)


def _reallocate(k):
    _, old, size = k.args
    block = k.call("fenced", size, 0xA5)
    with k.when((old != 0) & (block != 0)):
        k.call("memcpy", block, old, minimum(size, k.load(old, SIZE)))
        k.run("fenced_free", 0, old, 0)
    k.ret(block)


@cache
def _handler(most):
    cpython.expose_numpy()
    module = Module(available()[0])
    _allocate(module.function("fenced", I64, I64), most)
    functions = {
        "fenced_malloc": lambda k: k.ret(k.call("fenced", k.args[1], 0xA5)),
        "fenced_calloc": lambda k: k.ret(k.call("fenced", k.args[1] * k.args[2], 0)),
        "fenced_realloc": _reallocate,
        "fenced_free": _free,
    }
    for k, body in [(module.function(name, I64, I64, I64), body) for name, body in functions.items()]:
        body(k)
    cpython.immortal(library := link.Library(module))
    return memory.handler([library[name] for name in functions])


@contextmanager
def fenced_allocations(most=1 << 40):
    """A request for more than `most` bytes raises MemoryError. On Windows, which has no mmap, this does nothing."""
    if sys.platform == "win32":
        yield
        return
    handler = _handler(most)
    previous = cpython.call("PyDataMem_SetHandler", handler)
    try:
        yield
    finally:
        cpython.call("PyDataMem_SetHandler", previous)
