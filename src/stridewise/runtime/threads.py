"""One pool of native threads. Each thread starts on its own share of the tasks, then takes what others have left.

A worker is IDLE (spinning), OFFERED a job, RUNNING it, or ASLEEP on its lock. The caller never waits for a worker
to wake: when the tasks run out, it takes back any offer that is still open.
"""

import ctypes
import math
import os
import sys
from pathlib import Path

from stridewise import settings
from stridewise.codegen import Builder, Module, Vec, minimum, where
from stridewise.codegen.departure import wait_until_gone
from stridewise.layout.dtypes import I32, I64
from stridewise.runtime import caller, cpython
from stridewise.runtime.link import Library

MOST = 256
IDLE, OFFERED, RUNNING, ASLEEP = range(4)
SPINS = 1 << 13  # pauses before a worker sleeps: some hundred microseconds

# The pool's state: these words, then a seat for each thread. Seat 0 is the caller's.
BUSY, STARTED, KERNEL, PARAMETERS, SCRATCH, SCRATCH_EACH, SHARES, FLOAT_MODES = range(0, 64, 8)  # the last is a fenv_t
SEAT = 256
STATE, LOCK, NATIVE_ID, NEXT, STOP = 0, 8, 16, 128, 136
STATE_BYTES = SEAT * (MOST + 1)


def default_count() -> int:
    """``STRIDEWISE_NUM_THREADS``, or the CPUs that this process may use, within its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(settings.requested_threads() or min(count, quota(Path("/"))), MOST)


def quota(root: Path) -> int:
    """The tightest CPU quota of this process's cgroup and those above it, rounded up."""
    base, own = root / "sys/fs/cgroup", [line.split(":", 2) for line in _words(root / "proc/self/cgroup")]

    def folders(controller: str) -> list[Path]:
        """Version 2 has one tree, whose line names no controller. Version 1 has a tree for each."""
        path = Path(next((x[2].lstrip("/") for x in own if len(x) == 3 and controller in x[1].split(",")), ""))
        return [base / controller / folder for folder in (path, *path.parents)]

    limits = [_words(folder / "cpu.max") for folder in folders("")]
    limits += [_words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us") for folder in folders("cpu")]
    shares = [int(x[0]) / int(x[1]) for x in limits if len(x) == 2 and all(w.isdecimal() and int(w) for w in x)]
    return math.ceil(min(shares, default=MOST))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def define(module: Module) -> None:
    _work(module.function("work", I64, I64, export=False))
    _worker(module.function("worker", I64, export=False))
    _launch(module.function("launch", *[I64] * 4))
    _dismiss(module.function("dismiss_workers"))


def dismiss(library: Library) -> None:
    """End the workers, unless another thread is using them. Python warns of a fork while there are other threads."""
    count = ctypes.PYFUNCTYPE(ctypes.c_int64)(library["dismiss_workers"])()
    for thread in range(1, count + 1):
        wait_until_gone(cpython.word(library["pool"] + (thread + 1) * SEAT + NATIVE_ID).value)


def _pool(k: Builder) -> Vec:
    return k.variable("pool", STATE_BYTES)


def _seat(k: Builder, thread: Vec) -> Vec:
    return _pool(k) + (thread + 1) * SEAT


def _work(k: Builder) -> None:
    """``work(thread, call)`` runs tasks until none is left. The caller passes its `call`, to look for Ctrl-C."""
    (me, call), pool = k.args, _pool(k)
    kernel, parameters, shares = (k.load(pool, field) for field in (KERNEL, PARAMETERS, SHARES))
    scratch = k.load(pool, SCRATCH) + me * k.load(pool, SCRATCH_EACH)
    with k.loop(me, me + shares) as turn:
        seat = _seat(k, where(turn < shares, turn, turn - shares))
        stop = k.load(seat, STOP)
        with k.forever() as leave_if:
            leave_if(k.atomic_load(seat, NEXT) >= stop)  # reading alone does not take the line from other cores
            task = k.atomic("add", 1, seat, NEXT)
            leave_if(task >= stop)
            with k.when(call != 0), k.when(k.call("interrupted", call) != 0):
                with k.loop(0, shares) as thread:
                    k.atomic_store(k.load(_seat(k, thread), STOP), _seat(k, thread), NEXT)
                k.ret()
            k.run(kernel, parameters, task, scratch)


def _worker(k: Builder) -> None:
    [me] = k.args
    seat = _seat(k, me)
    with k.forever():
        spins = k.var(0)
        with k.forever() as leave_if:
            leave_if(k.atomic_load(seat, STATE) == OFFERED)
            k.pause()
            spins.value += 1
            with k.when(spins.value >= SPINS), k.when(k.swap_if(IDLE, ASLEEP, seat, STATE)):
                k.call("PyThread_acquire_lock", k.load(seat, LOCK), k.const(1, I32), returns=I32)
                spins.value = 0
        with k.when(k.swap_if(OFFERED, RUNNING, seat, STATE)):
            with k.when(k.load(_pool(k), KERNEL) == 0):
                k.store(k.call("PyThread_get_thread_native_id"), seat, NATIVE_ID)
                k.atomic_store(IDLE, seat, STATE)
                k.ret()
            k.call("fesetenv", _pool(k) + FLOAT_MODES, returns=I32)  # the caller may flush subnormals to zero
            k.run("work", me, 0)
            k.atomic_store(IDLE, seat, STATE)


def _launch(k: Builder) -> None:
    """``launch(call, kernel, parameters, tasks)`` runs every task and returns 1, unless it is interrupted."""
    call, kernel, parameters, tasks = k.args
    scratch, each = k.load(call, caller.SCRATCH), k.load(call, caller.SCRATCH_EACH)
    pool, wanted = _pool(k), minimum(tasks, k.load(call, caller.THREADS))
    with k.when(wanted > 1), k.when(k.swap_if(0, 1, pool, BUSY)):
        _start_workers(k, wanted)
        shares = minimum(wanted, k.load(pool, STARTED) + 1)
        for field, value in zip(
            (KERNEL, PARAMETERS, SCRATCH, SCRATCH_EACH, SHARES), (kernel, parameters, scratch, each, shares)
        ):
            k.store(value, pool, field)
        k.call("fegetenv", pool + FLOAT_MODES, returns=I32)
        with k.loop(0, shares) as thread:
            k.store((tasks * thread).quotient(shares), _seat(k, thread), NEXT)
            k.store((tasks * (thread + 1)).quotient(shares), _seat(k, thread), STOP)
        _offer(k, shares)
        k.run("work", 0, call)
        with k.loop(1, shares) as thread, k.when(~k.swap_if(OFFERED, IDLE, seat := _seat(k, thread), STATE)):
            _wait_while(k, seat, RUNNING, call)
        k.atomic_store(0, pool, BUSY)
        k.ret((k.load(call, caller.STOPPED) == 0).to(I64))
    with k.loop(0, tasks) as task:  # little work, or another caller has the pool
        with k.when(k.call("interrupted", call) != 0):
            k.ret(0)
        k.run(kernel, parameters, task, scratch)
    k.ret(1)


def _offer(k: Builder, shares: Vec) -> None:
    with k.loop(1, shares) as thread, k.when(k.atomic("xchg", OFFERED, seat := _seat(k, thread), STATE) == ASLEEP):
        k.run("PyThread_release_lock", k.load(seat, LOCK))


def _dismiss(k: Builder) -> None:
    """A worker ends when it is offered no kernel. Returns how many did."""
    pool = _pool(k)
    with k.when(~k.swap_if(0, 1, pool, BUSY)):
        k.ret(0)
    count = k.load(pool, STARTED)
    k.store(0, pool, KERNEL)
    _offer(k, count + 1)
    with k.loop(1, count + 1) as thread:
        _wait_while(k, seat := _seat(k, thread), OFFERED)
        _wait_while(k, seat, RUNNING)
        k.run("PyThread_free_lock", k.load(seat, LOCK))
    k.store(0, pool, STARTED)
    k.atomic_store(0, pool, BUSY)
    k.ret(count)


def _start_workers(k: Builder, wanted: Vec) -> None:
    """If the system refuses a thread, the work is shared among those that there are."""
    pool = _pool(k)
    with k.forever() as leave_if:
        thread = k.load(pool, STARTED) + 1
        leave_if(thread >= wanted)
        lock = k.call("PyThread_allocate_lock")
        leave_if(lock == 0)
        k.call("PyThread_acquire_lock", lock, k.const(1, I32), returns=I32)
        k.store(lock, _seat(k, thread), LOCK)
        refused = k.call("PyThread_start_new_thread", k.address_of("worker"), thread).to(I32) == -1
        with k.when(refused):
            k.run("PyThread_free_lock", lock)
        leave_if(refused)
        k.store(thread, pool, STARTED)


def _wait_while(k: Builder, seat: Vec, state: int, call: Vec | None = None) -> None:
    spins = k.var(0)
    with k.forever() as leave_if:
        leave_if(k.atomic_load(seat, STATE) != state)
        k.pause()
        spins.value += 1
        if call is not None:  # the worker may be in a loop that only Ctrl-C will end
            with k.when(spins.value >= SPINS):
                k.call("interrupted", call)
        if sys.platform != "win32":
            with k.when(spins.value >= SPINS):  # the worker may be waiting for this very core
                k.call("sched_yield", returns=I32)
