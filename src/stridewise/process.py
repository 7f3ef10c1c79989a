"""Settings and counters for the whole process."""

import operator
from typing import NamedTuple

from stridewise import settings
from stridewise.runtime import machine, threads


class Stats(NamedTuple):
    traces: int
    compiles: int  # kernels that LLVM built
    disk_hits: int


def stats() -> Stats:
    """What this process has done so far."""
    return Stats(*(settings.counters[name] for name in Stats._fields))


def get_num_threads() -> int:
    """How many threads a kernel may use, the caller's included."""
    return machine.thread_count().value


def set_num_threads(n: int) -> None:
    """Set how many threads a kernel may use. No result depends on it."""
    if not 1 <= operator.index(n) <= threads.MOST:
        raise ValueError(f"the number of threads must be from 1 to {threads.MOST}, not {n}")
    machine.thread_count().value = operator.index(n)


def _join_threadpoolctl() -> None:
    """scikit-learn, joblib and others limit native pools through it. It finds each pool by a loaded library."""
    try:
        from threadpoolctl import LibController, register
    except ImportError:
        return

    class Controller(LibController):  # type: ignore[misc]
        user_api = internal_api = "stridewise"
        filename_prefixes = ("libllvmlite", "llvmlite")

        def get_num_threads(self) -> int:
            return get_num_threads()

        def set_num_threads(self, num_threads: int) -> None:
            set_num_threads(min(max(num_threads, 1), threads.MOST))

        def get_version(self) -> None:
            return None

    register(Controller)


_join_threadpoolctl()
