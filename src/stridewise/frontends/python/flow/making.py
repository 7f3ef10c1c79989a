"""What stands for a list or a deque that the traced code makes: the real one, or one that is kept in arrays."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from stridewise.frontends.numpy.functions.arithmetic import extreme
from stridewise.frontends.numpy.numbers import as_size, of_size
from stridewise.frontends.numpy.scalars import is_number
from stridewise.frontends.numpy.trace import Site, current
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.python.flow import nested
from stridewise.frontends.python.flow.built import stays_real
from stridewise.frontends.python.flow.items import holds_lists
from stridewise.frontends.python.flow.lists import FIRST_ROOM, Growing, Queue, list_form
from stridewise.symbolic.varying import varies

LONG = 64  # copies, from which ``[0] * n`` is kept in an array from the start


def made(site: Site, items: list[Any] | deque[Any]) -> Any:
    if stays_real(site, items):
        return items
    room = max(len(items), FIRST_ROOM)
    growing = Queue(site, room, items.maxlen) if isinstance(items, deque) else nested.growing(site, room)
    if type(growing) is Queue and holds_lists(growing.form):
        growing.plain()
    growing.extend(items)
    return growing


def repeated(site: Site, item: Any, count: Any) -> Any:
    """``[item] * count``."""
    history, is_count = current().history, is_number(count) and issubclass(count.__class__, int | np.integer)
    if is_count and is_number(item) and site not in history.plain_lists:
        size = as_size(count)
        is_long = varies(size) or current().guards.value(size) > LONG or site in history.growing
        if is_long and (form := list_form([item], history.growing.get(site))):
            history.growing[site] = form
            length = as_size(extreme(lambda a, b: a > b, of_size(size), 0))
            growing = Growing(site, length + 1)
            for column, node in zip(growing.columns, form.parts(item)):
                column[...] = Tracer.new(node, scalar=True)
            growing.resize(of_size(length))
            return growing
    result = [item] * count
    return made(site, result) if type(result) is list and site not in history.growing else result
