"""The dispatcher of a Python function. A call that can't be compiled whole is split at its breaks."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from typing import Any

from stridewise.backends.protocol import Backend
from stridewise.compiler import breaks, gain, policy
from stridewise.compiler.breaks import Split
from stridewise.compiler.dispatcher import Detour, Dispatcher
from stridewise.compiler.pieces import Piece
from stridewise.compiler.profile import BETWEEN, COMPILING, Clock, Profile, Timed, TimedAccelerator
from stridewise.compiler.report import Breaks, Report
from stridewise.errors import TraceError
from stridewise.frontends.protocol import Refusal
from stridewise.frontends.python import authors
from stridewise.frontends.python.frontend import PythonFunction, call
from stridewise.runtime.machine import prepare_runtime, runtime

MOST_SCALES = 6  # for one kind of call


class SplittingDispatcher(Dispatcher):
    _frontend: PythonFunction
    _has_plain_function = True

    def _sibling(self, backend: Backend) -> Dispatcher:
        return SplittingDispatcher(self._frontend, backend, self._strict)

    def _forget(self) -> None:
        super()._forget()
        self._splits: dict[tuple[str, ...], _Splits] = {}

    def _refused(self, refusal: Refusal, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._strict:
            return super()._refused(refusal, args, kwargs)
        # Refusals differ in many ways, such as a flag or a counter. Arguments of the same types share their pieces.
        kind = tuple(map(str, policy.outline(refusal.guards, policy.DETAILED_REFUSALS)))
        cause = authors.at_users_line(refusal, self._frontend.home)
        splits = self._splits.setdefault(kind, _Splits(self, cause))
        if not refusal.by_error:
            self._remember(refusal, Detour(splits))
        result = splits.run(args, kwargs)  # if the fault is the caller's, this raises, and nothing is remembered
        if refusal.by_error:
            self._remember(refusal, Detour(splits))
        return result

    def _report_refusal(self, refusal: Refusal, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Report:
        """A survey can't see past a value that only a break would give. An earlier call of this kind could."""
        if self._accelerator:
            return super()._report_refusal(refusal, args, kwargs)
        detour = self._run(self._refusals, args, kwargs, None)
        split = detour.route.suited(gain.scale_of(args, kwargs)) if type(detour) is Detour else None
        errors = {error.at: error for error in reversed(self._frontend.breaks(args, kwargs))}
        errors = (split.blockers if split else {}) | errors
        pieces = [piece.report() for piece in split.pieces] if split else []
        listed = _in_order(errors.values()) or [authors.at_users_line(refusal, self._frontend.home)]
        return Report(self._frontend.name, refusal.guards, Breaks(listed, pieces))

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Runs the call once. The printable report has the time of each step and line, and the `result`."""
        clock, name = Clock(), self._frontend.name
        backend = (TimedAccelerator if self._accelerator else Timed)(self._backend, clock)
        timed = SplittingDispatcher(copy.copy(self._frontend), backend, self._strict)
        timed._warned = True  # the report says as much
        with clock.following(self._frontend.home, _OURS):
            result = timed(*args, **kwargs)
        return Profile(name, clock, result)

    def _depart(self, departure: TraceError) -> None:
        """A library call between kernels costs nothing that the plain function would not pay."""
        if self._strict:
            raise departure


_NO_SOURCE = ", and its loops and branches can't be compiled without its source, which `exec` and `%%time` don't keep"
_COMPILERS = Dispatcher._compile_after, Dispatcher._remember, runtime, prepare_runtime, *breaks.COMPILERS
_OURS = {each.__code__: COMPILING for each in _COMPILERS} | {Piece.value.__code__: BETWEEN}


def _in_order(errors: Iterable[TraceError]) -> list[TraceError]:
    return sorted(errors, key=lambda error: error.at or ("", 0))


class _Splits:
    """Those for one kind of call. What gains on large arrays may lose on small ones, so each scale has its own."""

    def __init__(self, owner: SplittingDispatcher, cause: TraceError) -> None:
        self._owner, self._cause = owner, cause
        self._function = owner._frontend.function
        self._splits: tuple[Split, ...] = ()
        self._first: Split | None = None
        self.run = self._run_split

    def _run_split(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        scale, split = gain.scale_of(args, kwargs), self._first
        if not (split and split.least <= scale <= split.most) and not (split := self.suited(scale)):
            return self._first_run(scale, args, kwargs)
        result = call(self._function if split.is_idle else split.entry(), args, kwargs)
        if not self._owner._warned:
            self._warn(split)
        if split.is_idle and split.most == math.inf and split is self._first:  # at any scale
            self.run = self._owner._frontend.run_plain
        return result

    def suited(self, scale: int) -> Split | None:
        for split in self._splits:
            if split.least <= scale <= split.most:
                return split
        if len(self._splits) < MOST_SCALES:
            return None
        return min(self._splits, key=lambda each: max(each.scale / scale, scale / each.scale))

    def _first_run(self, scale: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        split = Split(self._owner._frontend, self._owner._backend, scale)
        self._splits += (split,)
        try:
            result = call(split.entry(), args, kwargs)
        except Exception:
            if split.met_error:  # it has taken bad arguments for a break
                self._splits = tuple(each for each in self._splits if each is not split)
            raise
        finally:
            self._first = next(iter(self._splits), None)
        self._warn(split)
        return result

    def _warn(self, split: Split) -> None:
        """After the call, when all its breaks are known."""
        blockers = _in_order(split.blockers.values()) or [self._cause]
        name, many = self._owner._frontend.name, len(blockers) > 1
        outcome = (
            f"{'these lines run' if many else 'that line runs'} in Python, and the rest is compiled where it gains"
        )
        if not split.pieces:
            outcome = "the function runs in NumPy" + _NO_SOURCE * self._owner._frontend.lacks_source()
        listed = "\n  ".join([f"in {name}, {outcome}:", *map(str, blockers)])
        self._owner._warn(listed if many else f"{blockers[0]}; {outcome}")
