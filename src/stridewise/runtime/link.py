"""From IR to machine code in this process: by way of the disk cache or of LLVM, and then the linker."""

import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from stridewise.codegen import disk, emit
from stridewise.codegen.builder import Module
from stridewise.codegen.target import Target
from stridewise.errors import Error

# One thread at a time traces and compiles, and a fork waits for it: a child must not inherit a change halfway through.
# It is never held while a compiled function runs.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=emit.before_fork)  # these run last to first, so the lock is held by then
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

# LLVM may itself call these; any other unresolved symbol makes the link fail.
_IMPLICIT = ["memcpy", "memset", "memmove"] + (["__chkstk"] if sys.platform == "win32" else [])

LINKER_TURNS = 256  # libraries that one linker takes

_shared: dict[tuple[Target, str], "Library"] = {}
_unused: list[tuple["_Linker", Any]] = []  # unloaded at the next link, since the collector runs without the lock
_ON_WINDOWS = {"hypotf": "_hypotf"}  # its headers define the standard name
_provided: dict[str, int] = {}
_recipes: dict[str, Callable[[Module], None]] = {}


class Library:
    """Loaded machine code. It is unloaded some time after this object dies.

    It is linked when an address is first asked for. Until then, up to `threads` libraries compile side by side.
    """

    def __init__(self, module: Module, threads: int = 1) -> None:
        self._target, self._imports, self._exports = module.target, {*module.imports}, {*module.exports}
        self._tracker: Any = None
        with lock:
            self._entry = disk.Entry(emit.recipe(module))
            self._code = self._entry.read() or emit.Emission(module, threads)
            for name in sorted(self._imports & _recipes.keys()):
                if (self._target, name) not in _shared:
                    _shared[self._target, name] = Library(_define(name, self._target), threads)
        self.from_disk = isinstance(self._code, bytes)

    def object_code(self) -> bytes:
        """Waits for LLVM. Only until it is linked."""
        with lock:
            if isinstance(self._code, emit.Emission):
                self._code = self._code.result()
                self._entry.write(self._code)
            return self._code

    def _link(self) -> None:
        emit.require_room()
        while _unused:
            _Linker.unload(*_unused.pop())
        builder = llvm.JITLibraryBuilder().add_object_img(self.object_code())
        for name in {*self._imports, *_IMPLICIT}:
            builder.import_symbol(name, _resolve(name, self._target))
        for name in self._exports:
            builder.export_symbol(name)
        linker = _Linker.current()
        try:
            self._tracker = linker.load(builder)
        except RuntimeError as error:
            raise Error(f"generated code could not be linked: {error}") from None
        weakref.finalize(self, _unused.append, (linker, self._tracker)).atexit = False
        del self._code

    def __getitem__(self, name: str) -> int:
        with lock:
            if self._tracker is None:
                self._link()
        return int(self._tracker[name])

    def find(self, name: str) -> int | None:
        return self[name] if name in self._exports else None


def share(name: str, recipe: Callable[[Module], None]) -> str:
    """Offer a function that any module may call by `name`. `recipe` defines it, and runs on first use."""
    _recipes.setdefault(name, recipe)
    return name


def provide(name: str, address: int) -> None:
    """Let modules call, by `name`, a function that the process does not export."""
    _provided[name] = address


def assembly(module: Module) -> str:
    """Its code, and then that of the shared functions that it calls."""
    shared = [_define(name, module.target) for name in sorted(module.imports & _recipes.keys())]
    with lock:
        return "\n".join([emit.assembly(module), *map(assembly, shared)])


def address_of(name: str) -> int:
    """Something that was provided, or that is in the interpreter or the C library."""
    if name in _provided:
        return _provided[name]
    for library in _c_libraries():
        if found := getattr(library, _ON_WINDOWS.get(name, name) if sys.platform == "win32" else name, None):
            return ctypes.cast(found, ctypes.c_void_p).value or 0
    raise Error(f"this process has no symbol {name!r}")


def _resolve(name: str, target: Target) -> int:
    return _shared[target, name][name] if name in _recipes else address_of(name)


def _define(name: str, target: Target) -> Module:
    module = Module(target)
    _recipes[name](module)
    return module


@cache
def _c_libraries() -> list[ctypes.CDLL]:
    names = ["ucrtbase", "ntdll"] if sys.platform == "win32" else [None]
    return [ctypes.pythonapi, *map(ctypes.CDLL, names)]


class _Linker:
    """LLVM keeps 8 KB for each library that it has unloaded. So linkers take turns, and go with their last library."""

    _current: "_Linker | None" = None

    def __init__(self) -> None:
        emit.initialise()
        # JITLink keeps an object's sections together. The older linker may map them out of each other's reach.
        self._jit = llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32", suppress_errors=True)
        # The collector must never close it: workers and NumPy's deallocator outlive the interpreter.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._jit))
        self._turns = self._loaded = 0

    @classmethod
    def current(cls) -> "_Linker":
        if cls._current is None or cls._current._turns == LINKER_TURNS:
            cls._current = cls()
        return cls._current

    def load(self, builder: Any) -> Any:
        self._turns, self._loaded = self._turns + 1, self._loaded + 1
        return builder.link(self._jit, f"stridewise{self._turns}")

    def unload(self, tracker: Any) -> None:
        tracker.close()
        self._loaded -= 1
        if not self._loaded and self._turns == LINKER_TURNS:
            self._jit.close()
