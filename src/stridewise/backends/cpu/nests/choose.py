"""Which loops of a nest share threads, and which share vectors. Neither changes a result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from stridewise.backends.cpu.nests import ahead
from stridewise.backends.cpu.nests.divergence import Divergence
from stridewise.backends.cpu.nests.scalar_maths import is_in_c_library
from stridewise.backends.cpu.nests.tasks import TASK_WORK
from stridewise.backends.cpu.nests.work import OPEN_TURNS, cost, work
from stridewise.codegen.target import Target
from stridewise.layout.dtypes import kind
from stridewise.loopir.kernel import Apply
from stridewise.loopir.statements import (
    Fetch,
    For,
    Get,
    Nest,
    Put,
    Run,
    Set,
    Statement,
    Variable,
    When,
    blocks_of,
    walk,
)
from stridewise.planner.steps import HostCall
from stridewise.symbolic.guards import Guards, at_least
from stridewise.symbolic.varying import typical

FEW_TURNS = 8
VECTORS = 2  # in flight at once, so that one's arithmetic hides the other's latency
MISPREDICTION = 4  # what a branch on data costs one turn, on average
SPLITTING, PASSING = 8, 2  # for each turn of a split loop, and for each value that it hands from one part to the other
_ONE_AT_A_TIME = {"floor_divide", "remainder", "fmod", "quotient", "multiply_overflows", "c_hypot", "gcd", "lcm"}


def choose(nest: Nest, guards: Guards, target: Target) -> None:
    for loop in (each for each in walk(nest.body) if isinstance(each, For)):
        if not loop.dependence and any(isinstance(x, Run) and isinstance(x.step, HostCall) for x in walk(loop.body)):
            loop.dependence = "it calls NumPy"
    _threads(nest, nest.body, guards, is_repeated=False)
    _lanes(nest, nest.body, target)
    _splits(nest, nest.body, target, ahead.variables_in(nest, nest.body))


def _threads(nest: Nest, block: Sequence[Statement], guards: Guards, is_repeated: bool) -> None:
    """The outermost independent loops. One that is entered again and again must have work enough each time."""
    for each in block:
        if isinstance(each, For) and not each.dependence and each.count is not None:
            each.work, turns = guards.resolve(work(nest, each.body)), guards.resolve(typical(each.count))
            inner = list(walk(each.body))
            has_rivals = any(isinstance(x, Run) or (isinstance(x, For) and not x.dependence) for x in inner)
            is_few = isinstance(turns, int) or any(isinstance(x, Run) for x in inner)
            each.threads = not (has_rivals and is_few and guards.decide(at_least(FEW_TURNS - 1, turns)))
            if each.threads and (is_repeated or isinstance(turns * each.work, int)):
                each.threads = guards.decide(at_least(turns, 4 * TASK_WORK // (each.work + 1)))
            if each.threads:
                continue
        for inner_block in blocks_of(each):
            _threads(nest, inner_block, guards, is_repeated or isinstance(each, For))


def _lanes(nest: Nest, block: Sequence[Statement], target: Target) -> bool:
    """The innermost loops that gain by it. Returns whether there are any."""
    found = False
    for each in block:
        is_inside = any([_lanes(nest, inner, target) for inner in blocks_of(each)])  # noqa: C419
        if isinstance(each, For) and not each.dependence and not is_inside:
            each.lanes = _best_lanes(nest, each, target)
        found |= is_inside or (isinstance(each, For) and each.lanes > 1)
    return found


def _splits(nest: Nest, block: Sequence[Statement], target: Target, mentions: Counter[Variable]) -> None:
    """The innermost loops that go in order, but have enough work that need not."""
    for each in block:
        if isinstance(each, For) and each.lanes > 1:
            continue
        for inner in blocks_of(each):
            _splits(nest, inner, target, mentions)
        if not (isinstance(each, For) and each.dependence and each.origin):
            continue
        if any(isinstance(x, For) and (x.lanes > 1 or x.threads or x.split) for x in walk(each.body)):
            continue
        if split := ahead.split(nest, each, mentions):
            split.ahead.lanes = _best_lanes(nest, split.ahead, target, PASSING * len(split.passed) + SPLITTING)
            each.split = split if split.ahead.lanes > 1 else None


def _best_lanes(nest: Nest, loop: For, target: Target, price: int = 0) -> int:
    """The `price` is what each turn pays besides."""
    divergence = Divergence(nest, loop)
    if divergence.obstacle():
        return 1
    types = [term.dtype for x in divergence.differing if isinstance(x, int) for term in [nest.terms[x]]]
    widest = max([x.itemsize for x in types if kind(x) == "f"] or [x.itemsize for x in types] or [8])
    native = target.lanes(max(widest, 4))
    alone, together = _Costs(nest, divergence, native).of(loop.body, False)
    is_short = isinstance(loop.count, int) and loop.count < VECTORS * native
    return VECTORS * native if together < 0.8 * native * (alone - price) and not is_short else 1


class _Costs:
    def __init__(self, nest: Nest, divergence: Divergence, lanes: int) -> None:
        self._nest, self._divergence, self._lanes = nest, divergence, lanes

    def of(self, block: Sequence[Statement], is_recurrent: bool) -> tuple[float, float]:
        """Of one turn alone, and of a vector of them. In a recurrence, a turn alone waits for each float operation."""
        alone = together = 0.0
        for each in block:
            item = self._nest.item(each)
            if isinstance(item, For):
                floats = any(isinstance(x, Set) and x.variable.dtype.kind == "f" for x in item.body)
                one, all_ = self.of(item.body, floats)
                waste = 1.5 if self._divergence.loses_lanes(item) else 1
                alone, together = alone + OPEN_TURNS * (one + 1), together + OPEN_TURNS * waste * (all_ + 1)
            elif isinstance(item, When):
                (a, b), (c, d) = self.of(item.then, is_recurrent), self.of(item.otherwise, is_recurrent)
                differs = item.flag in self._divergence.differing
                alone += (a + c) / 2 + MISPREDICTION * differs / 2
                together += b + d + 2 if differs else (b + d) / 2
            elif not isinstance(item, Get | Set):
                one = cost(self._nest, each)
                waits = is_recurrent and isinstance(item, Apply) and item.dtype.kind == "f"
                alone += one * (2 if waits or is_in_c_library(self._nest, item) else 1)
                together += one * self._slowdown(each)
        return alone, together

    def _slowdown(self, statement: Statement) -> float:
        item, divergence = self._nest.item(statement), self._divergence
        if isinstance(item, Fetch | Put):
            step, is_masked = divergence.step(item.memory.base.size + item.offset), statement in divergence.masked
            if step in (0, item.stored.itemsize):
                return 1 + 2 * (is_masked and step != 0) * (1 + self._lanes * isinstance(item, Put))
            return self._lanes * (3 if step is None or is_masked else 1.5)
        if isinstance(item, Apply) and statement in divergence.differing:
            is_integer = kind(self._nest.terms[item.args[-1]].dtype) in "iu"
            if item.op in _ONE_AT_A_TIME and (is_integer or item.op == "c_hypot"):
                return 1.5 * self._lanes
            return 6 if is_integer and (item.op == "multiply" or kind(item.dtype) == "f") else 1  # AVX2 lacks these
        return 1
