"""How pieces are found: for an expression, for a run of statements, and for the turns of a loop."""

from __future__ import annotations

import ast
import math
import re
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

from stridewise.compiler import gain
from stridewise.compiler.pieces import Cells, Piece, unbound
from stridewise.errors import TraceError
from stridewise.frontends.protocol import Refusal, Traced
from stridewise.frontends.python import OnlyLibraryCalls, authors, liveness, source
from stridewise.frontends.python.breaks import turns
from stridewise.frontends.python.breaks.outline import (
    END,
    ITEMS,
    RESUME,
    RETURN,
    TURNS,
    Outlined,
    has_work,
    is_movable,
    jumps_out_of,
    lines_of,
)
from stridewise.graph.nodes import Origin
from stridewise.graph.regions import Loop
from stridewise.runtime.link import lock

if TYPE_CHECKING:
    from stridewise.compiler.breaks import Body

TRACE = 250  # guards that take as long to record as it takes to start a trace
MOST_SEARCHES = 3  # at one site
MOST_EXITS = 8  # that are found one by one
FEWEST_TURNS = 8  # of a loop, for its turns to get a piece
PATIENCE = 100  # short loops in a row, after which no long one is expected
BAR_STEPS = 100  # in which a progress bar moves, at the least
LEEWAY = 8  # the factor by which sizes may change before a verdict on gain is in doubt


class Search:
    """A site where pieces start. When all that it has decline a call, it looks for one more."""

    def __init__(self, body: Body, number: int, site: Any) -> None:
        self._body, self._number, self._site = body, number, site
        self.hook: Callable[..., Any] = self.enter
        self.forget()

    def do(self, piece: Piece, cells: Cells) -> Any:
        """Something false if the piece declines."""
        raise NotImplementedError

    def forget(self) -> None:
        self.pieces: tuple[Piece, ...] = ()
        self._searches = 0

    def enter(self, cells: Cells) -> Any:
        do, pieces = self.do, self.pieces
        for piece in pieces:
            if done := do(piece, cells):
                piece.credit += 1
                return done
            piece.credit -= 1
            if done is not None and piece.credit >= 0:  # most likely Python is about to raise an error
                return 0
        with lock:
            found = self._search_again(cells) if pieces is self.pieces else None
            changed = pieces is not self.pieces
        return (do(found, cells) if found else changed and self.pieces and self.enter(cells)) or 0

    def _search_again(self, cells: Cells) -> Piece | None:
        split, found = self._body.split, None
        if any(piece.has_lost for piece in self.pieces):
            split.bets, self.pieces = False, ()
        if self._searches < MOST_SEARCHES and split.budget > 0:
            self._searches += 1
            with suppress(RecursionError):
                found = self._search(cells)
        if found:
            self.pieces += (found,)
            split.pieces.append(found)
        if spent := [piece for piece in self.pieces if piece.credit < 0]:
            self.pieces = tuple(piece for piece in self.pieces if piece not in spent)
        self._close_if_spent()
        return found

    def _close_if_spent(self) -> None:
        if not self.pieces:
            self._body.close(self._number)

    def _search(self, cells: Cells) -> Piece | None:
        raise NotImplementedError

    def _lacking(self, statements: Sequence[ast.stmt], cells: Cells) -> liveness.Names:
        names = self._body.outliner.reads(statements) - self._body.outliner.free(statements)
        return unbound(cells, {name: self._body.numbers[name] for name in names})

    def _attempt(self, outlined: Outlined, cells: Cells) -> tuple[Piece, Traced | Refusal]:
        body, split = self._body, self._body.split
        part = split.whole.part(types.FunctionType(outlined.entry or outlined.code, body.scope), split.bets)
        first, last = outlined.lines[0], outlined.lines[-1]
        part.name += f", line {first}" if first == last else f", lines {first} to {last}"
        is_in_helper = body.outliner.code is not getattr(split.whole.function, "__code__", None)
        piece = Piece(part, split.backend, outlined, body.outliner.variables, body.scope, is_in_helper)
        outcome = piece.attempt(cells)
        split.budget -= TRACE + len(outcome.program.guards if isinstance(outcome, Traced) else outcome.guards)
        split.met_error |= isinstance(outcome, Refusal) and outcome.by_error
        return piece, outcome

    def _if_it_gains(self, piece: Piece, traced: Traced, nodes: Sequence[ast.AST]) -> Piece | None:
        factor = gain.break_even(traced, piece.is_in_helper)
        has_loop = any(isinstance(each, ast.For | ast.While | ast.comprehension) for each in source.in_scope(nodes))
        self._body.split.note_verdict(min(factor, LEEWAY) if has_loop else factor)  # more turns are more work too
        if factor <= 1:
            piece.is_weighed = True
            return piece
        self._body.traceable.update(each for node in nodes for each in ast.walk(node) if isinstance(each, ast.stmt))
        if not self.pieces and not gain.is_mostly_guards(traced):  # or else a part of it might gain
            self._body.leave_to_python(nodes)
        return None


class Value(Search):
    do = staticmethod(Piece.value)  # type: ignore[assignment]

    def _search(self, cells: Cells) -> Piece | None:
        if self.pieces:
            return None
        piece, outcome = self._attempt(self._body.outliner.expression(self._site.node), cells)
        return self._if_it_gains(piece, outcome, [self._site.node]) if isinstance(outcome, Traced) else None


class Run(Search):
    do = staticmethod(Piece.run)  # type: ignore[assignment]

    def _search(self, cells: Cells) -> Piece | None:
        """A refusal tells which statement to stop before. If it does not, bisect."""
        outliner, statements = self._body.outliner, self._site.statements
        if not self.pieces and self._body.is_housekeeping(statements[0], cells):
            self._body.split.note_verdict(LEEWAY if self._body.split.scale < gain.FEW**2 else math.inf)
            self._body.leave_to_python([each for each in ast.walk(statements[0]) if isinstance(each, ast.stmt)], True)
            return None
        count = outliner.longest(statements, self._body.suppresses)
        if not count:
            self._blame_exposure(statements[0])
        count = next((at for at, each in enumerate(statements[:count]) if at and each in self._body.stops), count)
        best: tuple[Piece, Traced] | None = None
        good, bad = 0, count + 1
        while good < count < bad:
            outcome = self._try(statements[:count], cells)
            if isinstance(outcome, tuple):
                best, good, count = outcome, count, (count + bad) // 2
            elif outcome is None:
                bad, count = count, (good + count) // 2
            else:
                bad, count = outcome + 1, outcome
        return best and self._if_it_gains(*best, statements[:good])

    def _try(self, statements: Sequence[ast.stmt], cells: Cells) -> tuple[Piece, Traced] | int | None:
        """A piece; or else the number of the statement that is in its way, if that is known."""
        body, outliner = self._body, self._body.outliner
        if not has_work(statements):
            return 0
        lacking = self._lacking(statements, cells)
        for known in self.pieces:
            if (known.outlined.count, known.outlined.unbound) == (len(statements), lacking):
                return self._culprit(statements, known.trouble, ()) if known.trouble else 0
        if (outlined := outliner.statements(statements, lacking)) is None:
            return None
        piece, outcome = self._attempt(outlined, cells)
        if isinstance(outcome, Traced):
            return piece, outcome
        return self._culprit(statements, authors.at_users_line(outcome, body.split.whole.home), outcome.stack)

    def _culprit(self, statements: Sequence[ast.stmt], error: TraceError, stack: Sequence[Origin]) -> int | None:
        file, is_break = self._body.outliner.code.co_filename, not isinstance(error, OnlyLibraryCalls)
        lines = [line for name, line in (*stack, error.at or ("", 0)) if name == file]
        spans = [lines_of(each, each) for each in statements]
        found = next((at for line in lines for at, span in enumerate(spans) if line in span), None)
        if found is None:
            # A guard that keeps failing is named by its variable.
            named = {word for quoted in re.findall(r"`(.*?)`", error.reason) for word in re.findall(r"\w+", quoted)}
            found = next((at for at, each in enumerate(statements) if named & liveness.reads([each])), None)
            found = 0 if len(statements) == 1 else found
            error = TraceError(error.reason, (file, statements[found or 0].lineno), error.hint)
        if found is not None:
            self._body.stops.add(statements[found])
        if found == 0 and statements[0] not in self._body.traceable and is_break:
            self._body.split.blame(error)
        return found

    def _blame_exposure(self, statement: ast.stmt) -> None:
        outliner = self._body.outliner
        names = sorted(outliner.exposed(statement, self._body.suppresses))
        if names and isinstance(statement, ast.For | ast.While) and not source.suspends([statement]):
            reason = f"this loop assigns to {names[0]}, which the handling of an error may read"
            hint = "move the loop into a function of its own"
            self._body.split.blame(TraceError(reason, (outliner.code.co_filename, statement.lineno), hint))


class Turns(Search):
    """A loop that could not be compiled whole. `breaks.turns` says how its piece hands over to Python."""

    def __init__(self, body: Body, number: int, site: Any) -> None:
        super().__init__(body, number, site)
        self._items, self._turns, self._resume = (body.numbers[name] for name in (ITEMS, TURNS, RESUME))
        self._exits = turns.last_branches(site.loop)
        self._item = ""  # the expression for an item, which all its pieces share
        self._plans: dict[Piece, tuple[list[turns.Path], float]] = {}  # its exits, and the turns that pay for a call
        self._fewest, self._patience = FEWEST_TURNS, PATIENCE
        self._idle = self._backoff = 0  # turns to leave to Python, after a piece has declined
        self._was_undone = False
        self.hook = self._test if isinstance(site.loop, ast.While) else self._iterable

    def _test(self, cells: Cells) -> Any:
        return self._try(cells) and (bool(cells[self._resume].cell_contents),)

    def _iterable(self, iterable: Any, cells: Cells) -> Any:
        if type(iterable) is range and not iterable[self._fewest - 1 :]:
            return self._too_short(iterable)
        if not (iterators := turns.iterators_of(iterable)):
            self._body.close(self._number)
            return iterable
        rest = turns.rest_of(iterators[-1])
        if not rest or rest.left < self._fewest or self._item not in ("", rest.item):
            return self._too_short(iterators[0])
        self._item, self._patience = rest.item, PATIENCE
        return self._items_for_python(iterators, rest, cells)

    def _too_short(self, iterable: Any) -> Any:
        """The next may be longer, as in a triangular nest."""
        self._patience -= 1
        if self._patience < 0 or (not self.pieces and not self._body.outliner.may_vary(self._site.loop)):
            self._body.split.note_verdict(LEEWAY)
            self._give_up()
        return iterable

    def _items_for_python(self, iterators: list[Iterator[Any]], rest: Any, cells: Cells) -> Iterator[Any]:
        """For a turn that is resumed, any will do."""
        most = max(rest.left // BAR_STEPS, self._fewest) if iterators[1:] else math.inf
        while self._is_open and rest and rest.left > 0:
            cells[self._items].cell_contents = min(rest.left, most), *rest.parts
            begun = self._try(cells)
            del cells[self._items].cell_contents
            for iterator in iterators[not begun :]:
                turns.advance(iterator, begun or 1)
            if not begun:
                yield from islice(iterators[0], 1)
            elif cells[self._resume].cell_contents:
                yield None
            elif begun == rest.left:
                break
            rest = turns.rest_of(iterators[-1])
        yield from islice(iterators[0], None)

    @property
    def _is_open(self) -> bool:
        return bool(self.pieces) or self._searches < MOST_SEARCHES

    def _try(self, cells: Cells) -> Any:
        """A piece that was undone may be so again, a turn later. So each wait is twice as long as the last."""
        if self._idle > 0:
            self._idle -= 1
            return 0
        self._was_undone = False
        done = self.enter(cells)
        waits = not done and (self._was_undone or not self.pieces)  # one whose guards fail soon runs out of credit
        self._idle, self._backoff = (self._backoff, 2 * self._backoff + 1) if waits else (0, 0)
        return done

    def do(self, piece: Piece, cells: Cells) -> Any:
        """Gives how many turns it has begun, or 1 if a `while` has none left."""
        if not (returned := piece.value(cells)):
            self._was_undone |= returned is not None
            return returned
        way, (paths, least) = piece.hand_back(returned, cells), self._plans[piece]
        begun = cells[self._turns].cell_contents
        if way != END:
            cells[self._resume].cell_contents += [RETURN] if way == RETURN else paths[way - 1][::-1]
        piece.credit += int(min(begun / least, 100)) - 2  # and `enter` adds 1
        if piece.credit < 0:
            self._give_up()
        return begun or 1

    def _give_up(self) -> None:
        self.pieces, self._searches = (), MOST_SEARCHES
        self._body.close(self._number)

    def _close_if_spent(self) -> None:
        """What fails in the first turn may work in the next, when all variables have their values and types."""
        if not self._is_open or self._body.split.budget <= 0:
            self._give_up()

    def _search(self, cells: Cells) -> Piece | None:
        body, loop, places = self._body, self._site.loop, turns.places(self._site.loop)
        for _ in range(MOST_EXITS):
            statements = turns.statements_of(loop, self._item, self._exits)
            made: Any = statements[-1]
            breaks = any(isinstance(each, ast.Break) for each in jumps_out_of(made.body))
            if breaks or not is_movable(made) or body.outliner.exposed(loop, body.suppresses, made):
                break
            lacking = self._lacking(statements, cells)
            if (outlined := body.outliner.loop(loop, statements, self._exits, lacking)) is None:
                return None
            piece, outcome = self._attempt(outlined, cells)
            if isinstance(outcome, Traced):
                rolled = [x for x in outcome.program.nodes if isinstance(x, Loop) and x.origin == self._line(loop)]
                if not rolled:
                    break
                least = gain.turns_to_gain(outcome, rolled[-1])
                self._plans[piece] = [places[x] for x in self._exits], least
                self._fewest = math.ceil(least)
                return piece
            lines = [line for file, line in outcome.stack if file == self._line(loop)[0]]
            if not (line := next((x for x in lines[::-1] if x > loop.lineno and x in lines_of(loop, loop)), None)):
                return None
            if not (more := turns.exits_for(loop, line, self._exits)):
                break
            self._exits = [*self._exits, *more]
        self._searches = MOST_SEARCHES
        return None

    def _line(self, statement: ast.stmt) -> Origin:
        return self._body.outliner.code.co_filename, statement.lineno
