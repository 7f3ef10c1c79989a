"""Self-checking StableHLO files, in the form of upstream's interpreter tests."""

import re
from collections.abc import Iterator
from pathlib import Path

from stridewise.backends.table import BACKENDS
from stridewise.cli.tally import Tally, Verdict, with_progress
from stridewise.errors import Error
from stridewise.frontends import stablehlo
from stridewise.frontends.stablehlo import Module, ModuleError, files
from stridewise.frontends.stablehlo.syntax import NeedsMore
from stridewise.graph.nodes import Host
from stridewise.graph.regions import all_nodes
from stridewise.planner.steps import HostCall
from stridewise.runtime.machine import runtime

_SUFFIXES = ".mlir", ".mlirbc"
_SEPARATOR = re.compile(rb"// -----(?!-)")
_DISABLED = re.compile(rb"^// RUN-DISABLED(?:\(([^)\n]*)\))?", re.MULTILINE)


def run(paths: list[str], backend: str) -> int:
    tally = Tally()
    for file in with_progress([file for path in paths for file in _files(Path(path))]):
        verdict, reason = outcome(file, backend)
        placed = reason if reason.startswith(f"{file}:") else f"{file}: {reason}"
        tally.add(verdict, reason and f"{verdict.upper()} {placed}")
    return tally.close()


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise Error(f"there is no file or folder {path}")
    found = sorted(x for x in path.rglob("*") if x.suffix in _SUFFIXES and not x.is_dir()) if path.is_dir() else [path]
    if not found:
        raise Error(f"there is no .mlir file, and no .mlirbc file, in {path}")
    return found


def outcome(file: Path, backend: str) -> tuple[Verdict, str]:
    """A file passes if no part of it fails, and at least one checks something."""
    checked, excuse = False, "it checks nothing"
    try:
        is_text = files.is_text(data := file.read_bytes())
        if disabled := is_text and _DISABLED.search(data):
            return "skipped", f"upstream disables it ({(disabled[1] or b'no reason given').decode(errors='replace')})"
        for module in _modules(data, str(file)) if is_text else files.read(data, str(file))[:1]:
            try:
                checked |= _check(module, backend)
            except NeedsMore as error:
                excuse = str(error)
    except (Error, OSError, MemoryError) as error:
        return "failed", str(error) or "there is not enough memory"
    return ("passed", "") if checked else ("skipped", excuse)


def _modules(text: bytes, file: str) -> Iterator[Module]:
    line = 1
    for chunk in _SEPARATOR.split(text):
        if (module := stablehlo.parser.parse(chunk, file, line)).functions:
            yield module
        line += chunk.count(b"\n")


def _check(module: Module, backend: str) -> bool:
    """Run it, if it checks something."""
    if module.functions[module.entry].arguments:
        stablehlo.verify(module)
        return False
    stablehlo.check_calls(module)
    program, values = stablehlo.import_call(module, ())
    if not any(isinstance(node, Host) and stablehlo.is_check(node.name) for node in all_nodes(program.nodes)):
        return False
    scheduled = BACKENDS[backend].schedule(program, values)
    for step in scheduled.plan.steps:
        if isinstance(step, HostCall) and isinstance(node := step.node, Host) and stablehlo.should_compile(node):
            raise ModuleError(f"{node.name} ran on the reference back end: {node.reason}", node.origin)
    if runtime().run((BACKENDS[backend].assemble(scheduled),), (), {}, NotImplemented) is NotImplemented:
        raise ModuleError("a size does not fit in 64 bits", module.at)
    return True
