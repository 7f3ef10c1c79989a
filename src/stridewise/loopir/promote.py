"""Turns small buffers into variables, so that they live in registers, and each lane of a vector can have its own."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection

from stridewise.layout.dtypes import DType, native
from stridewise.loopir.statements import (
    Allocate,
    Compact,
    Fetch,
    Get,
    Integer,
    Memory,
    Nest,
    Put,
    Run,
    Set,
    Statement,
    Variable,
    blocks_of,
)
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Size

MOST_ELEMENTS = 64


def promote(nest: Nest, kept: Collection[Memory]) -> None:
    """Those that are only ever read and written at constant offsets, and are not among the `kept`."""
    items = list(nest.items(nest.body))
    places: dict[Memory, set[tuple[Size, DType]]] = defaultdict(set)
    for item in items:
        if isinstance(item, Fetch | Put):
            places[item.memory].add((item.offset, item.stored))
    seen = {*kept, *(memory for item in items if isinstance(item, Run | Compact) for memory in item.memories)}
    pointed_at = {symbol for item in items if isinstance(item, Integer) for symbol in sizes.symbols_in(item.size)}
    own = (item.memory for item in items if isinstance(item, Allocate))
    promoted = {x for x in own if x not in seen and x.base not in pointed_at and _are_fixed(places[x])}
    variables = {(memory, offset): Variable(native(stored)) for memory in promoted for offset, stored in places[memory]}

    for number, term in enumerate(nest.terms):
        if isinstance(term, Fetch) and term.memory in promoted:
            nest.terms[number] = Get(variables[term.memory, term.offset])

    def rewrite(block: list[Statement]) -> None:
        block[:] = (x for x in block if not (isinstance(x, Allocate) and x.memory in promoted))
        for place, statement in enumerate(block):
            if isinstance(statement, Put) and statement.memory in promoted:
                block[place] = Set(variables[statement.memory, statement.offset], statement.value)
            for inner in blocks_of(statement):
                rewrite(inner)

    rewrite(nest.body)


def _are_fixed(places: Collection[tuple[Size, DType]]) -> bool:
    spans = sorted((offset, offset + stored.itemsize) for offset, stored in places if isinstance(offset, int))
    are_apart = all(end <= start for (_, end), (start, _) in itertools.pairwise(spans))
    return len(spans) == len(places) <= MOST_ELEMENTS and are_apart
