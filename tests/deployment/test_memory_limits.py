"""Huge arrays, allocations that fail, and memory that must not grow."""

import ctypes
import gc
import os
import sys

import fresh
import numpy as np
import pytest

import stridewise as sw
from stridewise.codegen import Module
from stridewise.codegen.target import host
from stridewise.runtime import cpython, link, machine, memory

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs overcommit and RLIMIT_AS")


def pooled():
    return cpython.word(machine.runtime().library["blocks"] + memory.HELD).value


def test_the_pool_has_a_cap_and_can_be_emptied():
    fill = sw.jit(lambda x: x + 1, strict=True)
    results = [fill(np.broadcast_to(np.uint8(1), memory.LIMIT // 5)) for _ in range(7)]
    del results
    assert memory.LIMIT // 2 < pooled() <= memory.LIMIT
    gc.collect()
    sw.clear_caches()
    assert pooled() == 0


def test_arrays_whose_size_varies_come_from_the_pool():
    select, x = sw.jit(lambda x: x[x > 0], strict=True), np.ones(1 << 20, np.uint8)
    gc.collect()
    sw.clear_caches()
    result = select(x)
    inside = pooled()
    assert inside > x.nbytes and result.flags.owndata and np.array_equal(result, x)
    del result
    assert 0 <= pooled() - inside - x.nbytes <= 1  # a nest asks for a byte more than it needs


def test_a_pool_whose_lock_is_taken_is_passed_by():
    """As in a child that was forked at that moment."""
    lock = cpython.word(machine.runtime().library["blocks"] + memory.LOCK)
    select, x = sw.jit(lambda x: x[x > 0], strict=True), np.ones(1 << 20)
    before, lock.value = pooled(), 1
    try:
        assert np.array_equal(select(x), x) and pooled() == before
    finally:
        lock.value = 0


def test_calls_and_new_shapes_leave_nothing_behind():
    """In a process of its own, where no other test's garbage or thread moves the counts."""
    code = """
        import gc, tracemalloc
        compiled = sw.jit(lambda x, s: (x / x.sum(axis=1, keepdims=True) * s, x.max(), x.T), strict=True)
        x = np.ones((70, 70))

        def sweep(start):
            for rows in range(start, 70, 2):
                for columns in range(20, 70):
                    compiled(x[:rows, :columns], rows / 2)
            gc.collect()
            return sys.getrefcount(x), sys.getrefcount(x.dtype)

        references = sweep(20)
        tracemalloc.start()
        assert sweep(21) == references
        print(tracemalloc.get_traced_memory()[0])
    """
    assert int(fresh.output(code)) < 5000


@linux
def test_offsets_past_4_gib():
    """Rows lie 64 MiB apart in pages that are never touched, so this takes little memory."""
    code = """
        import mmap
        whole = np.frombuffer(mmap.mmap(-1, 80 << 26, mmap.MAP_PRIVATE | 0x4000), np.uint8)  # MAP_NORESERVE
        x = whole.reshape(80, -1)[:, -400:].view(np.float32)
        x[:] = np.random.default_rng(0).integers(0, 99, x.shape)

        def f(x):
            return x * 2, x.sum(axis=0), x.argmax(), np.ascontiguousarray(x.T), x[np.arange(79, 0, -3)], x.T @ x

        compiled = sw.jit(f, strict=True)
        assert all(np.array_equal(*pair) for y in (x, x[::-1]) for pair in zip(compiled(y), f(y)))
        before = x.copy()
        sw.jit(lambda x, y: np.add(y, 1, out=x), strict=True)(x, np.asfortranarray(x))
        assert np.array_equal(x, before + 1)
    """
    fresh.output(code)


def test_counts_past_2_to_the_32():
    rows = np.broadcast_to(np.ones(1 << 16, np.uint8), ((1 << 16) + 3, 1 << 16))
    assert sw.jit(lambda x: x.sum(), strict=True)(rows) == rows.size


@pytest.mark.parametrize("size", [1 << 24, 1 << 40], ids=["too much", "more than 64 bits count"])
@pytest.mark.parametrize("function", [lambda x: x[:, None] + x, lambda x: np.cumsum(x[:, None] + x, axis=0)[-2].max()])
def test_an_impossible_allocation_raises_and_the_next_call_works(function, size):
    compiled, small = sw.jit(function, strict=True), np.broadcast_to(1.0, 3000)
    for _ in range(2):
        with pytest.raises(MemoryError if size < 1 << 32 else (MemoryError, ValueError)):
            compiled(np.broadcast_to(1.0, size))
        np.testing.assert_array_equal(compiled(small), function(small))


@linux
def test_under_a_limit_the_pool_gives_way_and_threads_are_done_without():
    code = """
        import resource
        fill = sw.jit(lambda x: x + 1, strict=True)
        ones = lambda megabytes: np.broadcast_to(np.uint8(1), megabytes << 20)
        fill(ones(100))  # it is freed into the pool

        used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
        resource.setrlimit(resource.RLIMIT_AS, (used + (60 << 20), -1))
        sw.set_num_threads(64)
        print(fill(ones(140)).min())
        try:
            fill(ones(200))
        except MemoryError:
            print(fill(ones(1)).min())
    """
    assert fresh.output(code, STRIDEWISE_NUM_THREADS=1) == "2\n2"


@linux
@pytest.mark.parametrize("megabytes", [20, 70, 130])
def test_compiling_close_to_a_memory_cap_never_aborts(megabytes):
    code = f"""
        import resource
        x = np.ones((300, 300))
        want = np.tanh(x @ x).sum()
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + {megabytes} * 2**20,) * 2)
        try:
            print(sw.jit(lambda a: np.tanh(a @ a).sum(), strict=True)(x) == want)
        except MemoryError as error:
            print(error)
    """
    said = fresh.output(code, STRIDEWISE_CACHE_DIR=os.devnull)
    assert said == "True" or (megabytes < 100 and "to compile" in said)


def test_a_linker_goes_with_its_last_library(monkeypatch):
    def library(number):
        module = Module(host())
        module.function("answer").ret(number)
        return link.Library(module)

    def answer(library):
        return ctypes.CFUNCTYPE(ctypes.c_int64)(library["answer"])()

    monkeypatch.setattr(link, "LINKER_TURNS", 2)
    monkeypatch.setattr(link._Linker, "_current", None)
    libraries, linkers = [], []
    for number in range(4):
        libraries.append(library(number))
        assert answer(libraries[-1]) == number
        linkers.append(link._Linker._current._jit)
    del libraries[:3]
    assert (answer(library(4)), answer(libraries[0])) == (4, 3)
    assert [linker.closed for linker in linkers] == [True, True, False, False]
