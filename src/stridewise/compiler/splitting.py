"""The dispatcher of a Python function. A call that can't be compiled whole is split at its breaks."""

from __future__ import annotations

from typing import Any

from stridewise.compiler import gain
from stridewise.compiler.breaks import Split
from stridewise.compiler.dispatcher import Detour, Dispatcher
from stridewise.errors import TraceError
from stridewise.frontends.protocol import Refusal
from stridewise.frontends.python import authors
from stridewise.frontends.python.frontend import PythonFunction, call

MOST_SCALES = 6  # for one kind of call


class SplittingDispatcher(Dispatcher):
    _frontend: PythonFunction

    def _refused(self, refusal: Refusal, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._strict:
            return super()._refused(refusal, args, kwargs)
        splits = _Splits(self, authors.at_users_line(refusal, self._frontend.home))
        if not refusal.by_error:
            self._remember(refusal, Detour(splits.run))
        result = splits.run(args, kwargs)  # if the fault is the caller's, this raises, and nothing is remembered
        if refusal.by_error:
            self._remember(refusal, Detour(splits.run))
        return result

    def _depart(self, departure: TraceError) -> None:
        """A library call between kernels costs nothing that the plain function would not pay."""
        if self._strict:
            raise departure


class _Splits:
    """Those for one kind of call. What gains on large arrays may lose on small ones, so each scale has its own."""

    def __init__(self, owner: SplittingDispatcher, cause: TraceError) -> None:
        self._owner, self._cause = owner, cause
        self._function = owner._frontend.function
        self._splits: tuple[Split, ...] = ()

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        scale = gain.scale_of(args, kwargs)
        for split in self._splits:
            if split.least <= scale <= split.most:
                break
        else:
            if len(self._splits) < MOST_SCALES:
                return self._first_run(scale, args, kwargs)
            split = min(self._splits, key=lambda each: max(each.scale / scale, scale / each.scale))
        result = call(split.hooked(self._function), args, kwargs)
        if not self._owner._warned:
            self._warn(split)
        return result

    def _first_run(self, scale: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        split = Split(self._owner._frontend, self._owner._backend, scale)
        self._splits += (split,)
        try:
            result = call(split.hooked(self._function), args, kwargs)
        except Exception:
            if split.met_error:  # it has taken bad arguments for a break
                self._splits = tuple(each for each in self._splits if each is not split)
            raise
        self._warn(split)
        return result

    def _warn(self, split: Split) -> None:
        """After the call, when all its breaks are known."""
        blockers = sorted(split.blockers.values(), key=lambda error: error.at or ("", 0)) or [self._cause]
        name, many = self._owner._frontend.name, len(blockers) > 1
        outcome = (
            f"{'these lines run' if many else 'that line runs'} in Python, and the rest is compiled where it gains"
        )
        outcome = outcome if split.pieces else "the function runs in NumPy"
        listed = "\n  ".join([f"in {name}, {outcome}:", *map(str, blockers)])
        self._owner._warn(listed if many else f"{blockers[0]}; {outcome}")
