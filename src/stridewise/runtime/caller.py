"""The thread that made a call: it lets go of the GIL while kernels run, and looks for Ctrl-C between their tasks."""

import sys
import threading

from stridewise.codegen import Builder, Module, Vec
from stridewise.layout.dtypes import I32, I64
from stridewise.runtime import cpython
from stridewise.runtime.link import Library

GIL_WORK = 1 << 13  # elements below which letting go of the GIL costs more than it gives
PATIENCE = 100  # milliseconds between two looks for a signal; each may wait for the GIL

# The words that describe a call. The routine fills them, the last three with zero.
SCRATCH, SCRATCH_EACH, THREADS, WORK, THREAD_STATE, DUE, STOPPED = range(0, 56, 8)
RAISED, FAILED, NO_MEMORY = 1, 2, 3  # why it has stopped. If Python has raised, the GIL is held
_COARSE_CLOCK = {"linux": 6, "darwin": 5}.get(sys.platform, 0)  # a few nanoseconds to read; 0 is POSIX's plain one


def define(module: Module) -> None:
    for name, body in (("release_gil", _release), ("acquire_gil", _acquire), ("interrupted", _interrupted)):
        body(module.function(name, I64))


def install(library: Library) -> None:
    """Name the thread that handles signals. A fork changes it."""
    cpython.word(library["main_thread"]).value = threading.main_thread().ident or 0


def _release(k: Builder) -> None:
    [call] = k.args
    with k.when(k.load(call, WORK) >= GIL_WORK):
        k.store(k.call("PyEval_SaveThread"), call, THREAD_STATE)


def _acquire(k: Builder) -> None:
    state = k.load(k.args[0], THREAD_STATE)
    with k.when(state != 0):
        k.run("PyEval_RestoreThread", state)


def _interrupted(k: Builder) -> None:
    """Nonzero if the call has stopped, as it does if a signal's handler raises. Any thread may ask."""
    [call] = k.args
    stopped = k.atomic_load(call, STOPPED)
    with k.when((stopped != 0) | (k.load(call, THREAD_STATE) == 0)):  # without the latter, the call is brief
        k.ret(stopped)
    with k.when(k.call("PyThread_get_thread_ident", returns=I32) == k.load(k.variable("main_thread", 8), 0, I32)):
        now, due = _milliseconds(k), k.load(call, DUE)
        with k.when(now >= due, likely=False):
            k.store(now + PATIENCE, call, DUE)
            with k.when(due != 0):
                k.run("acquire_gil", call)
                with k.when(k.call("PyErr_CheckSignals", returns=I32) != 0):
                    k.atomic_store(RAISED, call, STOPPED)
                    k.ret(RAISED)
                k.run("release_gil", call)
    k.ret(0)


def _milliseconds(k: Builder) -> Vec:
    if sys.platform == "win32":
        return k.call("clock", returns=I32).to(I64)  # there it counts milliseconds since the process began
    time = k.stack(16)
    k.call("clock_gettime", k.const(_COARSE_CLOCK, I32), time, returns=I32)
    return k.load(time) * 1000 + k.load(time, 8).quotient(k.const(10**6))
