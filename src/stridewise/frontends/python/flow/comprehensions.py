"""What rewritten code calls in place of lists, comprehensions and the builtins that go over them."""

from __future__ import annotations

import functools
import operator
import sys
import types
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

from stridewise.frontends.numpy.functions.arithmetic import extreme
from stridewise.frontends.numpy.numbers import as_size
from stridewise.frontends.numpy.operands import weak_type
from stridewise.frontends.numpy.scalars import choose, is_number, require
from stridewise.frontends.numpy.trace import Site, abandon, traced, user_line
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.numpy.veil import foreseen
from stridewise.frontends.python import texts
from stridewise.frontends.python.flow import indexed, iterables, lists, making, nested, ordering, tables
from stridewise.frontends.python.flow.forms import Maybe
from stridewise.frontends.python.flow.items import Comparand, are_equal, compared, is_open, is_tuple, item_form
from stridewise.frontends.python.flow.joins import GONE, Block, Jump
from stridewise.frontends.python.flow.runner import Gone, Runner
from stridewise.frontends.python.proxies import is_proxy
from stridewise.frontends.python.standins import unwrapped
from stridewise.frontends.python.values import contents
from stridewise.symbolic.guards import equal
from stridewise.symbolic.varying import varies

_SEQUENCES = list, tuple, Tracer, lists.Growing, nested.Inner, tables.View
_WRAPPERS: dict[type, Callable[[Any], Any]] = {
    **dict.fromkeys((list, tuple, deque), indexed.Indexed),
    **dict.fromkeys((dict, defaultdict), indexed.Keyed),
    str: texts.Indexed,
}


class Flow(Runner):
    list = staticmethod(making.made)
    repeated = staticmethod(making.repeated)

    @staticmethod
    def indexed(x: Any) -> Any:
        wrapper = _WRAPPERS.get(type(x))
        return wrapper(x) if wrapper else x

    @staticmethod
    def receiver(x: Any, name: str) -> Any:
        """`x`, just as its method of that name is about to be called."""
        if name == "sort" and type(x) in (list, lists.Growing, nested.Inner):
            return types.SimpleNamespace(sort=functools.partial(ordering.sort, x))
        return types.SimpleNamespace(**{name: found}) if (found := indexed.method(x, name)) else x

    @staticmethod
    def comparand(x: Any) -> Any:
        return Comparand(x) if is_tuple(x) else x

    def unpacked(self, x: Any, pattern: tuple[Any, ...] | None) -> Any:
        """A list that is kept in arrays is taken to have an item for each target."""
        if pattern and issubclass(type(x), lists.Growing):
            traced(require)(equal(as_size(x.length()), len(pattern)))
            x = tuple(x.item(place) for place in range(len(pattern)))
        if pattern and type(x) is tuple and len(x) == len(pattern) and any(pattern):
            return tuple(map(self.unpacked, x, pattern))
        return x

    def each(self, site: Site, iterable: Any, body: Block) -> Jump | None:
        """A loop of a comprehension."""
        return self.for_(site, iterable, body, None, (), None, None, None)  # type: ignore[no-any-return]

    def contains(self, item: Any, items: Any) -> Any:
        if type(items) is Tracer and items.ndim and is_number(item):
            return self.truth((items == item).any())
        if issubclass(type(items), tables.Table):
            return items.has(item)
        if type(items) in (dict, defaultdict, set, frozenset) and is_open(item):
            return indexed.Keyed(items).has(item)
        is_searched = issubclass(type(items), lists.Growing) and item_form([item], items.form)
        if not (
            is_searched or (type(items) in (tuple, list) and is_open((item, *items)) and item_form([item, *items]))
        ):
            return item in items
        site = (*user_line(), -1)
        return self.consume(site, any, lambda take: self.each(site, items, lambda x: take(are_equal(x, item))))

    def built(self, site: Site, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A call of what should be `deque`, `dict`, `defaultdict` or `set`."""
        if function is set and len(args) == 1 and not kwargs and type(args[0]) in _SEQUENCES:
            return self.table(site, True, lambda take: self.each(site, args[0], take))
        made = function(*args, **kwargs)
        if function is deque:
            return making.made(site, made)
        is_new = function is dict or function is defaultdict or function is set
        return tables.made(site, made) if is_new and not made else made

    def table(self, site: Site, is_set: bool, produce: Callable[[Block], Any]) -> Any:
        """A set, or a dict of the pairs that are produced."""
        made = tables.made(site, set() if is_set else {})

        def take(item: Any) -> None:  # it holds `made` itself, where a region will look for what may change
            target = indexed.Keyed(made) if type(made) in (set, dict) else made
            if is_set:
                target.add(item)
            else:
                target[item[0]] = item[1]

        self._produce(produce, take)
        return made

    def display(self, site: Site, is_set: bool, items: tuple[Any, ...]) -> Any:
        return self.table(site, is_set, lambda take: self.each(site, items, take))

    def collect(self, site: Site, produce: Callable[[Block], Any]) -> Any:
        self._produce(produce, (items := making.made(site, [])).append)
        return items

    def row(self, site: Site, iterable: Any, item: Callable[[Any], Any]) -> Any:
        """``[item(x) for x in iterable]``, as an item of another comprehension. Its length is known beforehand."""
        found = iterables.counted(iterator := iter(iterable))
        counts = found[0].counts() if found else ()
        items = self.collect(site, lambda take: self.each(site, iterator, lambda x: take(item(x))))
        if type(items) is lists.Growing and len(counts) == 1 and not varies(*counts):
            items.make_row(counts[0])
        return items

    def extend(self, items: Any, produce: Callable[[Block], Any], plain: Callable[[Any], Any]) -> Any:
        """``items.extend(x for ...)``. Any other method of that name might not use up its argument at once."""
        if items.__class__ not in (list, deque) or is_proxy(items):
            return plain(items)
        return self._produce(produce, items.append)

    def listed(self, site: Site, function: Any, items: Any) -> Any:
        """``list(items)``."""
        if function is list and (type(items) in (Tracer, map) or iterables.may_roll(items)):
            return self.collect(site, lambda take: self.each(site, items, take))
        return function(items)

    def _produce(self, produce: Callable[[Block], Any], take: Block) -> None:
        if produce(take) is GONE:
            raise foreseen(Gone("this comprehension always raises an error", user_line()))

    def consume(self, site: Site, function: Any, produce: Callable[[Block], Any], *start: Any) -> Any:
        """``function(x for ...)``, where the function should be a builtin that uses up its argument."""
        if (real := unwrapped(function)) in (any, all):
            return self._search(produce, real is any)
        if real not in (sum, min, max):
            if real is not list and real is not sorted:
                abandon("a builtin's name has been given to another function")
            items = self.collect(site, produce)
            if real is sorted:
                ordering.sort(items)
            return items
        so_far = types.CellType(*(start or [0]) if real is sum else [])

        def take(x: Any) -> None:
            if real is sum:
                so_far.cell_contents = _added(self.read(so_far.cell_contents), x)
            elif not contents(so_far):
                so_far.cell_contents = x
            else:
                best = so_far.cell_contents
                so_far.cell_contents = self._better(operator.lt if real is min else operator.gt, best, x)

        self._produce(produce, take)
        if not contents(so_far):
            raise ValueError(f"{real.__name__}() arg is an empty sequence")
        return self.read(so_far.cell_contents)

    def best(self, site: Site, function: Any, items: Any, key: Callable[[Any], Any]) -> Any:
        """``max(items, key=key)``, or `min`."""
        so_far, wins = types.CellType(), operator.lt if function is min else operator.gt
        if type(items) is tables.Dict and type(key) is types.MethodType and key == items.get:
            key = items.__getitem__

        def take(x: Any) -> None:
            new, [old] = (key(x), x), contents(so_far) or [None]
            is_first = self.is_none(old)

            def better() -> Any:
                known = old.value if type(old) is Maybe else old
                return self.choose(self.truth(compared(wins, new[0], known[0])), lambda: new, lambda: known)

            so_far.cell_contents = self.choose(is_first, lambda: new, better)

        self._produce(lambda take: self.each(site, items, take), take)
        if not contents(so_far):
            raise ValueError(f"{function.__name__}() arg is an empty sequence")
        return self.read(so_far.cell_contents)[1]

    def _better(self, wins: Callable[[Any, Any], Any], best: Any, x: Any) -> Any:
        if type(best) is Maybe and is_number(x):
            return choose([(best.present, extreme(wins, best.value, x)), (best.present, x)])
        best = self.read(best)
        if is_number(best) and is_number(x):
            return traced(extreme)(wins, best, x)
        return self.choose(self.truth(compared(wins, x, best)), lambda: x, lambda: best)

    def _search(self, produce: Callable[[Block], Any], wanted: bool) -> Any:
        with self._join(None, [produce]) as found:

            def take(x: Any) -> Jump | None:
                flag = self.truth(x)
                return self.if_(flag if wanted else self.not_(flag), lambda: Jump(found, wanted), None)

            ending = self._close(found, produce(take) or Jump(found, not wanted))
        if not ending or ending is GONE:
            raise foreseen(Gone("this comprehension always raises an error", user_line()))
        return ending.value


def _added(total: Any, x: Any) -> Any:
    if sys.version_info >= (3, 12) and weak_type(total) in (float, complex) and weak_type(x) in (float, complex):
        abandon("Python sums its own floats with compensation, which is not compiled", "use np.sum")
    return total + x
