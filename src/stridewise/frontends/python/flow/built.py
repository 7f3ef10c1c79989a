"""What the containers that traced code makes have in common.

Each starts as a real one. Once a trace finds that it can't follow it so, the next has a stand-in from that site on.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from stridewise.frontends.numpy.sequences import Deferred
from stridewise.frontends.numpy.trace import Site, current
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.python.flow import algorithms
from stridewise.symbolic.sizes import Size


def stays_real(site: Site, container: Any) -> bool:
    """For one that the traced code has just made."""
    trace = current()
    trace.memo[site_of, id(container)] = site, container
    return site not in trace.history.growing


def site_of(container: Any) -> Site | None:
    """None if it came from outside."""
    site: Site | None = current().memo.get((site_of, id(container)), [None])[0]
    return site


def run(algorithm: Callable[..., Any], *args: Any) -> Any:
    """Trace one of the `algorithms`."""
    trace = current()
    trace.want_regions()
    trace.history.branching.update(x for x in vars(algorithms).values() if type(x) is types.FunctionType)
    return trace.surroundings.shadow_of_source(algorithm)(*args)


class Built(Deferred):
    """The base of the stand-ins for containers that the traced code has made at a `site`."""

    site: Site

    def contents(self) -> Sequence[Any]:
        """Where its state is, if not in itself."""
        return ()

    def plain(self, *_: Any, **__: Any) -> NoReturn:
        history = current().history
        history.plain_lists.add(self.site)
        history.growing.pop(self.site, None)
        history.restart()

    def as_array(self, dtype: Any = None) -> Tracer:
        self.plain()

    __or__ = __ror__ = __ior__ = __and__ = __rand__ = __iand__ = plain
    __sub__ = __rsub__ = __isub__ = __xor__ = __rxor__ = __ixor__ = plain


class Numbered(Built):
    """One of several containers that an `outer` one holds. Which it is may depend on the path that a call takes."""

    outer: Any
    number: Size
