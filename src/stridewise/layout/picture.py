"""What a picture of a layout shows: grids of indices above a strip of memory. Renderers only place and paint it."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from stridewise.layout.formats import BlockType
from stridewise.layout.placement import Placement

ROWS, COLUMNS, PANELS, SLOTS = 8, 12, 3, 48  # the most that are drawn without abridging
_SEARCH = 2000  # steps spent finding the elements in one slot

# From low addresses to high. Lightness rises all the way, so the order survives in grey and for colour-blind eyes.
_RAMP = ((54, 60, 140), (40, 120, 170), (50, 170, 150), (150, 205, 100), (250, 225, 90))


@dataclass(frozen=True)
class Cell:
    kind: Literal["element", "padding", "gap", "more"]
    text: str
    address: int = 0
    repeats: str = ""
    """In the strip, how many indices reach this slot, if several do."""
    starts_block: bool = False


@dataclass(frozen=True)
class Grid:
    caption: str
    columns: list[str]
    rows: list[tuple[str, list[Cell]]]
    block_rows: list[bool]
    """Which rows start a new block. Cells say the same of columns."""


@dataclass(frozen=True)
class Picture:
    title: str
    grid_caption: str
    grids: list[Grid]
    strip_caption: str
    strip: list[Cell]
    colours: dict[int, tuple[str, str]]
    """By address, a background and an ink that can be read on it."""


MORE = Cell("more", "...")


def axis_names(rank: int, innermost_first: bool) -> list[str]:
    return [f"dim {rank - 1 - axis}" if innermost_first else f"axis {axis}" for axis in range(rank)]


def draw(layout: Placement, title: str, innermost_first: bool = False) -> Picture:
    """`innermost_first` numbers the axes and writes indices as ggml does."""
    names, turn = axis_names(layout.ndim, innermost_first), -1 if innermost_first else 1
    if not layout.size:
        return Picture(title, "There are no elements.", [], "No memory is used.", [], {})
    item = "element"
    if isinstance(layout.dtype, BlockType):
        item, layout = f"{layout.dtype.name} {'pair' if layout.dtype.block == 2 else 'block'}", layout.opaque
    storage, itemsize = layout.storage, layout.dtype.itemsize
    slot = math.gcd(itemsize, *(stride for size, stride in zip(storage.shape, storage.strides) if size > 1))
    unit, scale = (f"{item}s", itemsize) if slot == itemsize else ("bytes", 1)
    axes = _drawn_axes(layout)
    grids, strip = list(_grids(layout, axes, scale, turn)), list(_strip(layout, slot, scale, turn))
    cells = [*strip, *(cell for grid in grids for _, row in grid.rows for cell in row)]
    addresses = sorted({cell.address for cell in cells if cell.kind == "element"})
    directions = [
        f"{names[axis]} {way}" for axis, way in zip(axes, ("in panels", "down", "across")) if axis is not None
    ]
    return Picture(
        title,
        f"Offsets in {unit}" + (f" ({', '.join(directions)})" if directions else ""),
        grids,
        f"Memory: the index of the {item} at each offset",
        strip,
        # By rank and not by distance, or all of a large tensor's first rows would have one colour.
        {address: _colour(rank / max(len(addresses) - 1, 1)) for rank, address in enumerate(addresses)},
    )


def _drawn_axes(layout: Placement) -> list[int | None]:
    """The axes for the panels, the rows and the columns: blocked ones if there are any, and else the last."""
    axes = sorted(
        (a for a, size in enumerate(layout.padded_shape) if size > 1), key=lambda a: layout.block_shape[a] > 1
    )
    return [None, None, None, *axes[-3:-2], *sorted(axes[-2:])][-3:]


def _grids(layout: Placement, axes: Sequence[int | None], scale: int, turn: int) -> Iterator[Grid]:
    padded = Placement(
        layout.padded_shape, layout.strides, layout.dtype, layout.offset - layout.bounds[0], layout.blocks
    )

    def shown(axis: int | None, most: int) -> list[int | None]:
        if axis is None:
            return [0]
        size, block = padded.shape[axis], layout.block_shape[axis]
        if size <= most:
            return list(range(size))
        edges = {edge + side for edge in (block, layout.shape[axis]) if 1 < edge < size for side in (-1, 0)}
        return list(_abridged({*range(max(2, most // 2 - len(edges) // 2)), *edges, size - 1}))

    def starts_block(axis: int | None, i: int | None) -> bool:
        return (
            axis is not None and bool(i) and layout.block_shape[axis] > 1 and (i or 0) % layout.block_shape[axis] == 0
        )

    def cell(*place: int | None) -> Cell:
        if None in place:
            return MORE
        index = [dict(zip(axes, place)).get(axis) or 0 for axis in range(layout.ndim)]
        address = padded.offset_of(index) // scale
        edge = starts_block(axes[2], place[2])
        if not _inside(index, layout.shape):
            return Cell("padding", "pad", address, starts_block=edge)
        return Cell("element", str(address), address, starts_block=edge)

    def label(axis: int | None, i: int | None) -> str:
        return "" if axis is None or i is None else str(i)

    rows, columns = shown(axes[1], ROWS), shown(axes[2], COLUMNS)
    count = 1 if axes[0] is None else layout.shape[axes[0]]
    for panel in range(count) if count <= PANELS else (0, 1, count - 1):
        index = [":" if axis in axes[1:] else str(panel if axis == axes[0] else 0) for axis in range(layout.ndim)]
        yield Grid(
            f"[{', '.join(index[::turn])}]" if layout.ndim > 2 else "",
            [label(axes[2], column) for column in columns],
            [(label(axes[1], row), [cell(panel, row, column) for column in columns]) for row in rows],
            [starts_block(axes[1], row) for row in rows],
        )


def _strip(layout: Placement, slot: int, scale: int, turn: int) -> Iterator[Cell]:
    storage, itemsize = layout.storage, layout.dtype.itemsize
    total = layout.extent // slot
    wanted = set(range(min(total, SLOTS)))
    if total > SLOTS:  # keep both ends, and the places where each axis takes its first step and its last
        steps = sorted((abs(stride) // slot, size) for size, stride in zip(storage.shape, storage.strides) if size > 1)
        run_ends = itertools.accumulate(step * (size - 1) for step, size in steps)
        marks = sorted({total - 1, *(step for step, _ in steps), *run_ends})
        near = {mark + side for mark in (*marks[:7], total - 1) for side in (-1, 0, 1)}
        wanted = {place for place in {*range(6), *near} if 0 <= place < total}
    block_bytes = math.prod(layout.block_shape) * itemsize
    copies = math.prod(size for size, stride in zip(storage.shape, storage.strides) if stride == 0)
    for place in _abridged(wanted):
        found, complete = ([], False) if place is None else _holders(storage, place * slot)
        if place is None or not (found or complete):
            yield MORE
            continue
        address = place * slot // scale
        edge = bool(layout.blocks) and place > 0 and place * slot % block_bytes == 0
        indices = sorted(index for index in (_logical(layout, it) for it in found) if _inside(index, layout.shape))
        if indices:
            count = len(indices) * copies
            repeats = f"x{count}{'' if complete else '+'}" if count > 1 else ""
            yield Cell("element", ",".join(map(str, indices[0][::turn])) or "()", address, repeats, edge)
        else:
            yield Cell("padding", "pad", address, "", edge) if found else Cell("gap", "gap", address)


def _holders(storage: Placement, byte: int) -> tuple[list[list[int]], bool]:
    """The indices whose item covers a byte (counted from the lowest), and whether those are all of them.

    Axes of stride 0 stay at 0.
    """
    axes = sorted(
        (a for a, n in enumerate(storage.shape) if n > 1 and storage.strides[a]), key=lambda a: -abs(storage.strides[a])
    )
    found: list[list[int]] = []
    index, budget = [0] * storage.ndim, _SEARCH

    def search(depth: int, left: int, reach: int) -> None:
        nonlocal budget
        if depth == len(axes):
            found.append(index.copy())
            return
        axis = axes[depth]
        size, stride = storage.shape[axis], abs(storage.strides[axis])
        reach -= stride * (size - 1)  # how far the axes inside this one can still go
        for i in range(max(0, -((reach - left) // stride)), min(size - 1, left // stride) + 1):
            if (budget := budget - 1) < 0:
                return
            index[axis] = i if storage.strides[axis] > 0 else size - 1 - i
            search(depth + 1, left - i * stride, reach)

    search(0, byte, storage.extent - 1)
    return found, budget >= 0


def _logical(layout: Placement, stored: Sequence[int]) -> list[int]:
    index = list(stored[: layout.ndim])
    for (axis, size), within in zip(layout.blocks, stored[layout.ndim :]):
        index[axis] = index[axis] * size + within
    return index


def _inside(index: Sequence[int], shape: Sequence[int]) -> bool:
    return all(i < size for i, size in zip(index, shape))


def _abridged(places: Iterable[int]) -> Iterator[int | None]:
    """The places in order, with None for each run that is left out. A run of one is drawn instead."""
    last = -1
    for place in sorted(places):
        if place > last + 1:
            yield last + 1 if place == last + 2 else None
        yield (last := place)


def _colour(fraction: float) -> tuple[str, str]:
    position = fraction * (len(_RAMP) - 1)
    stop = min(int(position), len(_RAMP) - 2)
    mixed = (round(a + (b - a) * (position - stop)) for a, b in zip(_RAMP[stop], _RAMP[stop + 1]))
    return "#" + bytes(mixed).hex(), "#ffffff" if fraction < 0.36 else "#101418"


def printable(text: str) -> str:
    """Text from outside, with control characters spelled out so that no terminal or XML parser acts on them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
