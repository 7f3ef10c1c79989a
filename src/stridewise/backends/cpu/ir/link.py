"""From IR to machine code in this process."""

import ctypes
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from stridewise.backends.cpu.ir import disk
from stridewise.backends.cpu.ir.builder import Module
from stridewise.backends.cpu.target import GENERIC, Target, available
from stridewise.errors import Error

# One thread at a time traces and compiles, and a fork waits for it: a child must not inherit a change halfway through.
# It is never held while a compiled function runs.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

PASSES = "sroa", "simplify_cfg"  # the IR is already vectorised and hoisted, so few passes pay for their time
# LLVM may itself call these; any other unresolved symbol makes the link fail.
_IMPLICIT = ["memcpy", "memset", "memmove"] + (["__chkstk"] if sys.platform == "win32" else [])

_library_numbers = itertools.count()
_shared: dict[tuple[Target, str], "Library"] = {}
_unused: list[Any] = []  # unloaded at the next link, since the collector runs without the lock
_provided: dict[str, int] = {}
_recipes: dict[str, Callable[[Module], None]] = {}


class Library:
    """Loaded machine code. It is unloaded some time after this object dies."""

    def __init__(self, module: Module) -> None:
        self._exports = frozenset(module.exports)
        with lock:
            while _unused:
                _unused.pop().close()
            code, self.from_disk = _cached_object(module)
            builder = llvm.JITLibraryBuilder().add_object_img(code)
            for name in {*module.imports, *_IMPLICIT}:
                builder.import_symbol(name, _resolve(name, module.target))
            for name in module.exports:
                builder.export_symbol(name)
            try:
                self._tracker = builder.link(_linker(), f"stridewise{next(_library_numbers)}")
            except RuntimeError as error:
                raise Error(f"generated code could not be linked: {error}") from None
        weakref.finalize(self, _unused.append, self._tracker).atexit = False

    def __getitem__(self, name: str) -> int:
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
        return "\n".join([_machine(module.target).emit_assembly(_optimised(module)), *map(assembly, shared)])


def address_of(name: str) -> int:
    """Something that was provided, or that is in the interpreter or the C library."""
    if name in _provided:
        return _provided[name]
    for library in _c_libraries():
        if hasattr(library, name):
            return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0
    raise Error(f"this process has no symbol {name!r}")


def _cached_object(module: Module) -> tuple[bytes, bool]:
    """The key is all that LLVM is given. So any change in our code that alters a kernel alters its key too."""
    versions = llvmlite.__version__, llvm.llvm_version_info
    entry = disk.Entry(f"{versions} {_triple(module.target)} {_options(module.target)} {PASSES}\n{module}")
    if (code := entry.read()) is not None:
        return code, True
    entry.write(code := _machine(module.target).emit_object(_optimised(module)))
    return code, False


def _resolve(name: str, target: Target) -> int:
    if name not in _recipes:
        return address_of(name)
    if (target, name) not in _shared:
        _shared[target, name] = Library(_define(name, target))
    return _shared[target, name][name]


def _define(name: str, target: Target) -> Module:
    module = Module(target)
    _recipes[name](module)
    return module


@cache
def _c_libraries() -> list[ctypes.CDLL]:
    names = ["ucrtbase", "ntdll"] if sys.platform == "win32" else [None]
    return [ctypes.pythonapi, *map(ctypes.CDLL, names)]


def _triple(target: Target) -> str:
    native = target.architecture in (available()[0].architecture, GENERIC.architecture)
    return str(llvm.get_process_triple()) if native else f"{target.architecture}-unknown-linux-gnu"


def _options(target: Target) -> dict[str, Any]:
    return {
        "cpu": "x86-64" if target.architecture == "x86_64" else "generic",
        "features": ",".join(f"+{feature}" for feature in sorted(target.features)),
        "opt": 2,
        "reloc": "pic",
        "codemodel": "jitdefault" if sys.platform == "win32" else "small",  # llvmlite's way to ask for ELF there
    }


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(_triple(target)).create_target_machine(**_options(target))


@cache
def _linker() -> Any:
    _machine(available()[0])
    # JITLink keeps an object's sections together. The older linker may map them out of each other's reach, and abort.
    linker = llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32", suppress_errors=True)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(linker))  # workers and NumPy's deallocator outlive the interpreter
    return linker


def _optimised(module: Module) -> Any:
    machine = _machine(module.target)
    parsed = llvm.parse_assembly(str(module))
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    parsed.verify()
    passes = llvm.create_new_module_pass_manager()
    for name in PASSES:
        getattr(passes, f"add_{name}_pass")()
    passes.run(parsed, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
    return parsed
