"""What rewritten code calls in place of Python's loops, branches and jumps."""

from __future__ import annotations

import functools
import math
import operator
import sys
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from stridewise.errors import TraceError
from stridewise.frontends.numpy.functions.arithmetic import truth
from stridewise.frontends.numpy.numbers import Scalar, of_size
from stridewise.frontends.numpy.scalars import only_node, test
from stridewise.frontends.numpy.trace import Site, abandon, current, is_from_signal, stop_rolling, traced, user_line
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.numpy.turns import Turns
from stridewise.frontends.numpy.unrolling import SHORT, affordable
from stridewise.frontends.numpy.veil import foreseen
from stridewise.frontends.python.flow import iterables, state
from stridewise.frontends.python.flow.built import Built
from stridewise.frontends.python.flow.forms import Lost, Mark, Maybe
from stridewise.frontends.python.flow.joins import GONE, Block, Join, Jump, Scope
from stridewise.frontends.python.flow.rolling import Rolling, Unsettled
from stridewise.frontends.python.flow.words import Word
from stridewise.frontends.python.values import contents
from stridewise.graph import ops
from stridewise.graph.regions import Body
from stridewise.layout.dtypes import BOOL
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import at_least
from stridewise.symbolic.sizes import Size
from stridewise.symbolic.varying import varies

DEEPEST = 32  # regions inside one another
DEEPEST_RECURSION = 3  # each level is traced, on every path
MOST_PEELED = 2
Names = Collection[str] | None
# Raised while tracing one path, these mean that a call which takes it raises too.
_GENUINE = ArithmeticError, LookupError, ValueError, AssertionError, NameError


class Gone(TraceError):
    """No path goes on from here: each has failed."""


@dataclass
class _Loop:
    normal: Join  # where it ends, before any `else`
    broken: Join
    top: Names
    roots: Sequence[Any]
    next: Join | None = None  # the end of the current turn


@dataclass
class _Frame:
    scope: Scope
    is_in_loop: bool = False  # whether a rolled loop called it
    branches: int = 0  # round that call
    code: types.CodeType | None = None
    choices: tuple[int, int] = (0, 0)  # the regions and the jumps that lie before that call
    returned: Join | None = None
    loops: list[_Loop] = field(default_factory=list)


def _expecting_none(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


class Runner:
    def __init__(self) -> None:
        self._frames = [_Frame(Scope())]
        self._open: list[Join] = []
        self._cleanups = 0
        self.rolled: list[Site] = []  # the loops that could be unrolled instead
        self.blamed: list[Site] | None = None  # those of them that were open when the trace failed

    # Joins and jumps

    @contextmanager
    def _join(self, live: Names, roots: Sequence[Any], title: str = "join") -> Iterator[Join]:
        self._open.append(join := Join(self._frames[-1].scope, live, roots, title))
        join.cleanups = self._cleanups
        try:
            yield join
        except Exception as error:
            if join.edges:  # nothing may catch it, since those paths would lead nowhere
                current().fail(error)
            raise
        finally:
            self._open.pop()

    def _take(self, jump: Jump) -> None:
        """From here on, the jump is part of the graph."""
        if jump.target is not None:
            if self._cleanups > jump.target.cleanups:
                abandon("leaving a `with` or a `try` is not compiled when that depends on the values in an array")
            jump.target.arrive(jump.value)

    def _close(self, join: Join, ending: Jump | None) -> Jump | None:
        """Takes how the straight path ended. If any path comes to the join, gives None or a jump with their value."""
        arrives = ending is None or ending.target is join
        if not join.edges:
            return ending
        if arrives:
            join.arrive(ending and ending.value, jumps=False)
        else:
            self._take(ending or GONE)
        return Jump(join, join.close())

    def _past(self, join: Join, ending: Jump | None) -> Jump | None:
        ending = self._close(join, ending)
        return None if ending and ending.target is join else ending

    def _run(self, block: Block | None, *args: Any) -> Jump | None:
        try:
            return block(*args) if block else None
        except Gone:
            return GONE

    def _fail(self) -> Jump:
        graph = current().graph
        graph.cut()
        graph.fail_if(graph.const(True, BOOL))
        return GONE

    def jump(self, kind: str, value: Any = None) -> Jump:
        frame = self._frames[-1]
        if kind == "return":
            return Jump(frame.returned, value)
        loop = frame.loops[-1]
        return Jump({"break": loop.broken, "continue": loop.next, "leave": loop.normal}[kind])

    def raising(self) -> Jump | None:
        """If only some calls come to a `raise`, those are abandoned, and the plain function raises."""
        return self._fail() if any(self._choices()) else None

    def _choices(self) -> tuple[int, int]:
        """Unless both are 0, only some calls come here."""
        return current().graph.depth, sum(len(join.edges) for join in self._open)

    def telling(self) -> Jump | None:
        """A helper's ``if d == 0: print("singular")`` would keep the loop that calls it in Python. Bet against it."""
        trace, frame = current(), self._frames[-1]
        is_conditional = trace.graph.depth - trace.graph.loops > frame.branches or (
            frame.returned and frame.returned.edges
        )
        if not (trace.history.bets and frame.is_in_loop and is_conditional):
            return None
        trace.history.has_bet = True
        return self._fail()

    @contextmanager
    def cleanup(self) -> Iterator[None]:
        self._cleanups += 1
        try:
            yield
        finally:
            self._cleanups -= 1

    # Functions and variables

    def call(self, body: Any, own: Collection[str]) -> Any:
        cells = dict(zip(body.__code__.co_freevars, body.__closure__ or ()))
        given = [value for cell in cells.values() for value in contents(cell)]
        code, choices = body.__code__, self._choices()
        if len({choices, *(each.choices for each in self._frames if each.code is code)}) > DEEPEST_RECURSION:
            abandon("how deep this recursion goes depends on the values in an array", "keep a stack in a list")
        graph, scope = current().graph, Scope(cells, frozenset(own).intersection(cells), given)
        self._frames.append(frame := _Frame(scope, graph.loops > 0, graph.depth - graph.loops, code, choices))
        try:
            with self._join((), (), "return") as frame.returned:
                frame.returned.is_last = is_last = sys._getframe(2).f_back is current().base
                ending = self._close(frame.returned, self._run(body))
        finally:
            self._frames.pop()
        if ending is GONE:
            raise foreseen(Gone("every path through this function raises an error", user_line()))
        value = ending and ending.value
        if type(value) is Maybe and value.missing is None and sys._getframe(2).f_code is _expecting_none.__code__:
            return value
        if type(value) is Maybe and frame.is_in_loop and current().history.bets:  # None is how it says that it failed
            current().history.has_bet, value = True, self.read(value)
        if type(value) is Lost or (type(value) is Maybe and not is_last):
            value.refuse()
        return value

    @staticmethod
    def or_none(function: Any) -> Any:
        """For a call whose result will be tested before it is used. No C code may come between, as `map` would."""
        is_python = type(function.__func__ if type(function) is types.MethodType else function) is types.FunctionType
        return functools.partial(_expecting_none, function) if is_python else function

    def rebind(self, old: Any, new: Any) -> None:
        for cell in self._frames[-1].scope.cells.values():
            if any(value is old for value in contents(cell)):
                cell.cell_contents = new

    @staticmethod
    def read(value: Any) -> Any:
        if type(value) is Maybe:
            current().fail_if(test(ops.NOT, value.present))
            return value.value
        return value.refuse() if type(value) is Lost else value

    def unless_none(self, value: Any) -> Any:
        """Reads a variable for a use that can deal with None."""
        return value if type(value) is Maybe and value.missing is None else self.read(value)

    @staticmethod
    def is_none(value: Any) -> Any:
        return Scalar.of(bool, test(ops.NOT, value.present)) if type(value) is Maybe else value is None

    # Branches

    def truth(self, value: Any) -> Any:
        if type(value) is Maybe:
            return self.and_(Scalar.of(bool, value.present), lambda: self.truth(value.value))
        if issubclass(type(value), Built):
            value = value.length()
        elif type(value) is Word:
            value = operator.ne(value, "")
        return traced(truth)(value) if type(value) in (Scalar, Tracer) else bool(value)

    @staticmethod
    def not_(flag: Any) -> Any:
        return not flag if type(flag) is bool else Scalar.of(bool, test(ops.NOT, only_node(flag)))

    def if_(self, flag: Any, then: Block | None, otherwise: Block | None, live: Names = None) -> Jump | None:
        if type(flag) is bool:
            return self._run(then if flag else otherwise)
        with self._join(live, [then, otherwise]) as join:
            self._branch(flag, join, then, otherwise)
            return self._past(join, GONE)

    def _branch(self, flag: Any, join: Join, *arms: Block | None, roots: Sequence[Any] = ()) -> None:
        graph, origin = current().graph, user_line()
        self._enter([*roots] or arms)
        before, bodies = self._frames[-1].scope.state(None, [*roots, *arms]), [Body(), Body()]
        for arm, body in zip(arms, bodies):
            state.restore(before)
            with graph.inside(body):
                ending = self._path(arm)
                if ending is None or ending.target is join:
                    join.arrive(ending and ending.value, jumps=False)
                else:
                    self._take(ending)
        graph.origin = origin
        graph.branch(only_node(flag), *bodies)

    def _enter(self, blocks: Sequence[Any]) -> None:
        if current().graph.depth >= DEEPEST:
            abandon(f"loops, branches and the calls in them are nested more than {DEEPEST} deep")
        state.require_no_iterator(blocks)

    def _path(self, arm: Block | None) -> Jump | None:
        trace = current()
        earlier, edges = trace.failure, [len(join.edges) for join in self._open]
        try:
            return self._run(arm)
        except Exception as error:
            is_clean = trace.failure in (earlier, error) and edges == [len(join.edges) for join in self._open]
            if not (isinstance(error, _GENUINE) and is_clean) or is_from_signal(error):
                trace.fail(error)
                raise
        trace.failure = earlier
        return self._fail()

    def choose(self, flag: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        if type(flag) is bool:
            return then() if flag else otherwise()
        with self._join(None, [then, otherwise]) as join:
            self._branch(
                flag, join, lambda: Jump(join, then()), lambda: Jump(join, otherwise()), roots=[then, otherwise]
            )
            ending = self._close(join, GONE)
        if not ending or ending is GONE:
            raise foreseen(Gone("both sides of this expression raise an error", user_line()))
        return ending.value.refuse() if type(ending.value) in (Lost, Maybe) else ending.value

    def and_(self, first: Any, rest: Callable[[], Any]) -> Any:
        """A bool is known on the path that it chooses, so ``x[i] > 0 and False`` is False while tracing."""
        return self.choose(flag := self.truth(first), rest, lambda: False if flag is first else first)

    def or_(self, first: Any, rest: Callable[[], Any]) -> Any:
        return self.choose(flag := self.truth(first), lambda: True if flag is first else first, rest)

    def compare(self, relations: Sequence[Callable[[Any, Any], Any]], left: Any, right: Any, *rest: Any) -> Any:
        """A chain of comparisons. Each operand after the second is a function that gives it."""
        first = relations[0](left, right)
        return self.and_(first, lambda: self.compare(relations[1:], right, rest[0](), *rest[1:])) if rest else first

    # Loops

    @contextmanager
    def _loop(self, lives: Sequence[Names], roots: Sequence[Any]) -> Iterator[_Loop]:
        top, before_else, after = lives
        loops = self._frames[-1].loops
        with self._join(after, roots, "break") as broken, self._join(before_else, roots, "done") as normal:
            loops.append(loop := _Loop(normal, broken, top, roots))
            try:
                yield loop
            finally:
                loops.pop()

    def _finish(self, loop: _Loop, ending: Jump | None, otherwise: Block | None) -> Jump | None:
        if (ending := self._past(loop.normal, ending)) is None and otherwise:
            self._frames[-1].loops.pop()  # a `break` in it leaves the loop round this one
            try:
                ending = self._run(otherwise)
            finally:
                self._frames[-1].loops.append(loop)
        return self._past(loop.broken, ending)

    def _turn(self, loop: _Loop, body: Block, *item: Any) -> Jump | None:
        with self._join(loop.top, loop.roots, "continue") as loop.next:
            return self._past(loop.next, self._run(body, *item))

    def for_(
        self, site: Site, iterable: Any, body: Block, otherwise: Block | None, assigned: Names, *lives: Names
    ) -> Any:
        iterator = iter(iterable)
        found = None if type(iterable) is range and not iterable[SHORT:] else iterables.counted(iterator)
        with self._loop(lives, [body, otherwise]) as loop:
            if site not in current().history.unrolled and (turns := iterables.neighbours(iterable, body)):
                ending = self._over_turns(site, loop, turns, turns.counts(), body, assigned or ())
            elif found and self._rolls(site, counts := found[0].counts(), bool(found[0].owners)):
                ending = self._over_turns(site, loop, found[0], counts, body, assigned or ())
                for turns in found[1]:
                    turns.use_up()
            else:
                count = math.prod(map(current().guards.value, counts)) if found else operator.length_hint(iterator)
                is_fused = count <= current().history.fused.get(site, -1)
                items = iterator if is_fused else affordable(iterator, count)
                ending = next(filter(None, (self._turn(loop, body, item) for item in items)), None)
            return self._finish(loop, ending, otherwise)

    @staticmethod
    def _rolls(site: Site, counts: Sequence[Size], is_of_list: bool) -> bool:
        """A list that is kept in arrays can't be gone over otherwise, however short it is."""
        history, counts = current().history, [*map(current().guards.resolve, counts)]
        if varies(*counts) or is_of_list:
            return varies(*counts) or site not in history.unrolled
        is_short = all(isinstance(count, int) and count <= SHORT for count in counts)
        most = history.fused.get(site)
        is_fused = most is not None and current().guards.decide(at_least(most, sizes.product(counts)))
        return not (is_short or is_fused or site in history.unrolled)

    def _over_turns(
        self, site: Site, loop: _Loop, turns: Turns, counts: Sequence[Size], body: Block, assigned: Names
    ) -> Any:
        def nested(*indices: Size) -> Jump | None:
            if len(indices) == len(counts):
                return self._turn(loop, lambda: body(turns.item(*indices)))
            with self._join(loop.top, loop.roots, "done") as done:
                count = counts[len(indices)] - sum(indices) * turns.is_triangular
                ending = self._roll(site, loop, done, count, lambda turn: nested(*indices, turn), assigned)
                return self._past(done, ending)

        def while_it_lasts(turn: Size) -> Jump | None:
            """The body may append to the list."""
            is_over = self.truth(of_size(turn) >= of_size(turns.counts()[0]))
            return self.if_(is_over, lambda: Jump(loop.normal), None, None) or nested(turn)

        if state.may_change(body, turns.owners):
            return self._roll(site, loop, loop.normal, None, while_it_lasts, assigned)
        if len(counts) == 1:
            return self._roll(site, loop, loop.normal, counts[0], nested, assigned)
        return nested()

    def while_(self, site: Site, body: Block, otherwise: Block | None, assigned: Names, *lives: Names) -> Jump | None:
        """The body starts with the test."""
        trace = current()
        with self._loop(lives, [body, otherwise]) as loop:
            if site not in trace.history.unrolled:
                ending = self._roll(site, loop, loop.normal, None, lambda _: self._turn(loop, body), assigned)
                return self._finish(loop, ending, otherwise)
            choices = self._choices()
            for _ in affordable(trace.turns(range(sys.maxsize), is_counted=False), 0):
                if ending := self._turn(loop, body):
                    break
                if self._choices() > choices:
                    stop_rolling("when this loop ends depends on the values in an array")
            return self._finish(loop, ending, otherwise)

    def _roll(
        self, site: Site, loop: _Loop, done: Join, count: Size | None, turn: Block, assigned: Names
    ) -> Jump | None:
        """A count that is known at entry is guarded to be positive, so what the body assigns is sure to be bound."""
        trace, scope = current(), self._frames[-1].scope
        if count is not None and not varies(count) and not trace.guards.decide(at_least(count, 1)):
            return None
        self._enter(loop.roots)
        mine = [site] * (count is None or not varies(count))
        self.rolled += mine
        rolling = Rolling(site, scope, Join(scope, loop.top, loop.roots), assigned or (), self._open)
        try:
            for peeled in range(MOST_PEELED + 1):
                trace.graph.origin, left = site[:2], None if count is None else count - peeled
                try:
                    return self._rolled(rolling, done, left, lambda index, skip=peeled: turn(index + skip), peeled)
                except Unsettled:
                    is_over = False if left is None else self.truth(of_size(left) <= 0)
                    if ending := self.if_(is_over, lambda: Jump(done), None, None) or turn(peeled):
                        return ending
            stop_rolling("the types of the variables in this loop keep changing")
        except Exception as error:
            trace.fail(error)
            self.blamed = mine + (self.blamed or [])
            raise

    def _rolled(self, rolling: Rolling, done: Join, count: Size | None, turn: Block, peeled: int) -> Jump | None:
        trace, mark, edges = current(), Mark.now(), len(done.edges)
        if count is not None and not (peeled == 0 and trace.guards.proves(at_least(count, 1))):
            done.arrive(jumps=False)  # for when it has no turns

        def traced_turn(index: Size) -> bool:
            may_be_skipped = count is not None and varies(count)  # then, as in a branch, an error belongs to the turn
            if (ending := self._path(lambda: turn(index)) if may_be_skipped else turn(index)) is not None:
                self._take(ending)
            elif count is not None:
                done.arrive(jumps=False)  # each turn overwrites what the one before left there
            return ending is None

        try:
            rolling.roll(count, traced_turn, may_peel=peeled < MOST_PEELED)
        except Unsettled:
            del done.edges[edges:]
            raise
        for join in self._open:
            if join.edges:
                join.since = min(join.since or mark, mark)
        return GONE
