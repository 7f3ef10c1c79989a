"""A nest as the runtime sees it: ``kernel(parameters, call)``, run once, by the calling thread."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from stridewise.backends.cpu.job import Code, Frame, code_for
from stridewise.backends.cpu.nests import calls
from stridewise.backends.cpu.nests.statements import Statements
from stridewise.backends.cpu.nests.unit import Function, Unit
from stridewise.backends.cpu.nests.values import Values
from stridewise.backends.protocol import HostJob
from stridewise.backends.undo import Undo
from stridewise.codegen import Builder, Module
from stridewise.codegen.target import host
from stridewise.graph.program import Program
from stridewise.loopir.statements import Nest
from stridewise.planner.steps import Launch
from stridewise.symbolic.sizes import Poly, Size

_TITLE = "loops and branches"


@dataclass(frozen=True)
class _Written:
    """Code that is known by its text."""

    text: str
    k: Builder = field(compare=False)

    def emit(self, frame: Frame) -> None:
        frame.k = self.k

    def __str__(self) -> str:
        return _TITLE


class NestJob:
    tasks, schedule = 1, _TITLE

    def __init__(self, nest: Nest, program: Program, jobs: Mapping[Launch, HostJob]) -> None:
        self._nest, self._program, self._jobs = nest, program, jobs

    @cached_property
    def _function(self) -> Function:
        k = Frame(host()).k
        k.module.is_scalar = True
        function = Function(
            Unit(self._nest, k.module, self._jobs, Undo(self._program, self._nest)), k, k.args[0], k.args[1]
        )
        calls.open_journal(function)
        Statements(Values(function)).block(self._nest.body)
        function.finish()
        calls.close_journal(function)
        return function

    @property
    def args(self) -> Sequence[Size]:
        return [arg if isinstance(arg, int | Poly) else arg.address for arg in self._function.unit.args]

    @property
    def keeps(self) -> Sequence[object]:
        return self._function.unit.keeps

    def module(self) -> Module:
        return self._function.k.module

    def compile(self) -> Code:
        return code_for(_Written(str(self.module()), self._function.k), host())
