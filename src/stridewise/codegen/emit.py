"""From IR to object code. Call all of this with `link.lock` held.

Code generation is most of LLVM's work, and can run on other threads while Python builds a plan's next kernel.
"""

import ctypes
import mmap
import sys
import threading
from collections import defaultdict, deque
from contextlib import suppress
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding import ffi

from stridewise.codegen.builder import Module
from stridewise.codegen.departure import wait_until_gone
from stridewise.codegen.target import GENERIC, Target, available
from stridewise.errors import Error

LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))
PASSES = "sroa", "simplify_cfg"  # the IR is already vectorised and hoisted, so few passes pay for their time
MOST_THREADS = 4  # Python builds kernels no faster than so many compile them

# LLVM aborts the process if it runs out of memory, so room is tested for first.
ROOM, ROOM_PER_CHARACTER = 48 << 20, 200  # bytes: for any module, and for each character of its text
THREAD_ROOM = 256 << 20  # the C library reserves a stack and a heap for each thread


def _has_room(nbytes: int) -> bool:
    """The pages are never touched, so this costs microseconds."""
    try:
        mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY).close()
    except OSError:
        return False
    return True


def require_room(characters: int = 0) -> None:
    if not _has_room(ROOM + ROOM_PER_CHARACTER * characters):
        raise MemoryError("there is too little memory left to compile")


class _LlvmContext:
    """A context and a target machine. One module at a time has them, so LLVM needs no lock to work on it."""

    def __init__(self, target: Target) -> None:
        require_room()
        initialise()
        self.context = llvm.create_context()
        self.machine = llvm.Target.from_triple(_triple(target)).create_target_machine(**_options(target))
        _contexts.append(self)  # for good: a context must outlive its modules, whenever the collector finds them

    @staticmethod
    def take(target: Target) -> "_LlvmContext":
        return _free[target].pop() if _free[target] else _LlvmContext(target)

    def optimised(self, module: Module) -> Any:
        require_room(len(text := str(module)))
        parsed = llvm.parse_assembly(text, self.context)
        parsed.triple, parsed.data_layout = self.machine.triple, str(self.machine.target_data)
        parsed.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=2 if module.is_scalar else 1)
        options.slp_vectorization = options.loop_unrolling = False
        options.loop_vectorization = options.loop_interleaving = module.is_scalar
        with llvm.create_pass_builder(self.machine, options) as builder:
            passes = builder.getModulePassManager() if module.is_scalar else llvm.create_new_module_pass_manager()
            with passes:
                for name in () if module.is_scalar else PASSES:
                    getattr(passes, f"add_{name}_pass")()
                passes.run(parsed, builder)
        return parsed


_contexts: list[_LlvmContext] = []
_free: dict[Target, list[_LlvmContext]] = defaultdict(list)
_under_way: list["Emission"] = []
_helpers: deque[int] = deque(maxlen=2 * MOST_THREADS)  # the native ids of the latest background threads
_ending = threading.Condition()  # `join` may not be used: Ctrl-C there marks a running thread as ended


class Emission:
    """The object code of a module. With more `threads` than one, it is made in the background."""

    def __init__(self, module: Module, threads: int) -> None:
        wait(most=min(threads, MOST_THREADS) - 1)
        self._target, self._llvm_context = module.target, _LlvmContext.take(module.target)
        self._parsed, self._error = self._llvm_context.optimised(module), ffi.OutputString()
        self._buffer, self._code, self._reason = None, b"", ""
        self._done = False
        if not (threads > 1 and _has_room(MOST_THREADS * THREAD_ROOM) and self._started()):
            self._emit()
        _under_way.append(self)

    def _started(self) -> bool:
        with suppress(RuntimeError):  # this process may have no more threads
            (thread := threading.Thread(target=self._emit, name="stridewise-llvm")).start()
            _helpers.append(thread.native_id or 0)
            return True
        return False

    def _emit(self) -> None:
        locked = ffi.lib.LLVMPY_TargetMachineEmitToMemory  # llvmlite wraps every function in its one lock
        try:
            self._buffer = getattr(locked, "_cfn", locked)(self._llvm_context.machine, self._parsed, 1, self._error)
        finally:
            with _ending:
                self._done = True
                _ending.notify_all()

    def _collect(self) -> None:
        _first_done([self])
        if buffer := self._buffer:
            self._code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
        else:
            self._reason = str(self._error)
        _under_way.remove(self)
        if buffer:
            ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
        self._parsed.close()  # here, and not on whichever thread lets go last: that would take llvmlite's lock
        self._error.close()
        _free[self._target].append(self._llvm_context)

    def result(self) -> bytes:
        if self in _under_way:
            self._collect()
        if not self._code:
            raise Error(f"LLVM could not generate code: {self._reason}")
        return self._code


def wait(most: int = 0) -> None:
    """Until no more than so many are under way."""
    while len(_under_way) > most:
        _first_done(_under_way)._collect()


def before_fork() -> None:
    wait()
    while _helpers:
        wait_until_gone(_helpers.pop())


def _first_done(emissions: list[Emission]) -> Emission:
    with _ending:
        _ending.wait_for(lambda: any(each._done for each in emissions))
    return next(each for each in emissions if each._done)


def assembly(module: Module) -> str:
    llvm_context = _LlvmContext.take(module.target)
    with llvm_context.optimised(module) as parsed:
        text = str(llvm_context.machine.emit_assembly(parsed))
    _free[module.target].append(llvm_context)
    return text


def recipe(module: Module) -> str:
    """All that LLVM is given. So any change in our code that alters a module's object code alters this too."""
    versions = llvmlite.__version__, LLVM_VERSION
    return f"{versions} {_triple(module.target)} {_options(module.target)} {module.is_scalar or PASSES}\n{module}"


@cache
def initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _triple(target: Target) -> str:
    if target.is_gpu:
        return "nvptx64-nvidia-cuda"
    native = target.architecture in (available()[0].architecture, GENERIC.architecture)
    return str(llvm.get_process_triple()) if native else f"{target.architecture}-unknown-linux-gnu"


def _options(target: Target) -> dict[str, Any]:
    if target.is_gpu:
        return {"cpu": target.name, "features": ",".join(f"+{feature}" for feature in target.features), "opt": 2}
    return {
        "cpu": "x86-64" if target.architecture == "x86_64" else "generic",
        "features": ",".join(f"+{feature}" for feature in sorted(target.features)),
        "opt": 2,
        "reloc": "pic",
        "codemodel": "jitdefault" if sys.platform == "win32" else "small",  # llvmlite's way to ask for ELF there
    }
