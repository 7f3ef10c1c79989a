"""Reading and writing a vector's worth of elements at any step, touching no byte beyond the last of them."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from stridewise.codegen import Builder, Vec, concatenate, maximum, minimum, where
from stridewise.codegen.vec import constant
from stridewise.layout.dtypes import I32, U8, DType, integer
from stridewise.loopir.kernel import SHORT
from stridewise.symbolic.sizes import Size

Step = Vec | int  # in bytes; an int when it is known
WORD = 4  # bytes


@dataclass(frozen=True)
class Span:
    """`lanes` iterations of a loop, from `start`. In the tail, only the first `active` of them exist."""

    start: Vec
    lanes: int
    active: Vec | None = None

    def mask(self) -> Vec:
        assert self.active is not None
        return constant(self.active.k, range(self.lanes), I32) < self.active.to(I32)


def spans(k: Builder, start: Vec, stop: Vec, lanes: int, unroll: int = 1, head: Vec | None = None) -> Iterator[Span]:
    """Loop over a range in vectors. The body of the ``for`` is emitted twice: unrolled, and masked for the tail.

    The first `head` iterations, which must not be all of them, go through the masked body too.
    """
    wide = lanes * unroll
    first = start if head is None else start + head
    middle = stop - ((stop - first) & (wide - 1))
    if head is None:
        with k.loop(start, middle, wide) as i:
            yield Span(i, wide)
        with k.loop(middle, stop, lanes) as i:
            yield Span(i, lanes, stop - i)
        return
    low, high = k.var(start), k.var(first)
    with k.forever() as leave_if:
        with k.loop(low.value, end := high.value, lanes) as i:
            yield Span(i, lanes, end - i)
        leave_if(end == stop)
        with k.loop(first, middle, wide) as i:
            yield Span(i, wide)
        low.value, high.value = middle, stop


def read(k: Builder, base: Vec, step: Step, dtype: DType, span: Span, extra: Vec | None = None) -> Vec:
    """Element `i` of the loop is at ``base + i * step``, plus the bytes in its lane of `extra`."""
    size, lanes, offset = dtype.itemsize, span.lanes, span.start * step
    ratio = step // size if isinstance(step, int) and step % size == 0 and extra is None else 0
    if span.active is not None:
        if 1 < ratio <= SHORT:
            parts = [read(k, base, size, dtype, part) for part in _parts(span, ratio, gap=ratio - 1)]
            return _joined(parts).shuffle(range(0, ratio * lanes, ratio))
        if abs(ratio) != 1:
            return _read_singly(k, base + offset, step, dtype, span, extra)
        first = base + offset if ratio == 1 else base + offset - (lanes - 1) * size
        if size in k.target.masked_sizes:
            return _facing(k.load(first, 0, dtype, lanes, _facing(span.mask(), ratio)), ratio)
        if ratio == 1 and WORD in k.target.masked_sizes and lanes * size > WORD:
            return _read_by_words(k, first, dtype, span)
        source = k.var(first)
        with k.when(span.active < lanes, likely=False):
            source.value = _spilled(k, k.const(0, dtype, lanes))
            _copy_active(k, source.value, first, ratio * size, span)
        return _facing(k.load(source.value, 0, dtype, lanes), ratio)
    if ratio == 1:
        return k.load(base, offset, dtype, lanes)
    if ratio < 0 and ratio >= -SHORT:
        lowest = Span(-span.start - (lanes - 1), lanes)
        return _facing(read(k, base, -ratio * size, dtype, lowest), ratio)
    if 1 < ratio <= min(SHORT, lanes):
        # The last vector is moved back so that it ends on the last element, and not in the gap after it.
        starts = [part * lanes for part in range(ratio - 1)] + [(ratio - 1) * (lanes - 1)]
        parts = [k.load(base, offset + start * size, dtype, lanes) for start in starts]
        picks = [i * ratio + (ratio - 1) * (i * ratio >= (ratio - 1) * lanes) for i in range(lanes)]
        return _joined(parts).shuffle(picks)
    result = Vec(k, dtype, lanes, "poison")
    for lane, address in enumerate(_addresses(base + offset, step, lanes, extra)):
        result = result.with_lane(lane, k.load(address, 0, dtype))
    return result


def _read_by_words(k: Builder, first: Vec, dtype: DType, span: Span) -> Vec:
    """Narrow elements, where only words have masked loads. Going through the stack would stall the wide load."""
    assert span.active is not None
    count, nbytes = span.lanes * dtype.itemsize // WORD, maximum(minimum(span.active, span.lanes), 0) * dtype.itemsize
    places, whole, rest = constant(k, range(count), I32), (nbytes >> 2).to(I32), nbytes & (WORD - 1)
    last = k.var(k.const(0, I32))
    with k.when(rest != 0):  # the first, middle and last of one to three bytes
        start = first + (nbytes - rest)
        parts = (k.load(start, at, U8).to(I32) << (8 * at).to(I32) for at in (k.const(0), rest >> 1, rest - 1))
        last.value = reduce(operator.or_, parts)
    return where(places == whole, last.value, k.load(first, 0, I32, count, places < whole)).view(dtype)


def read_widened(k: Builder, base: Vec, step: int, span: Span) -> Vec:
    """One channel of pixels of three or four bytes, as int32s. The span is whole, and has eight lanes or more.

    Four pixels come in 16 bytes, which one shuffle spreads out. Packing the channel first would take four.
    """
    last = (span.lanes - 1) * step + 1 - 16
    starts = [min(first * step, last) for first in range(0, span.lanes, 4)]
    pieces = concatenate([k.load(base, span.start * step + start, U8, 16) for start in starts])
    places = (lane // 4 * 16 + lane * step - starts[lane // 4] for lane in range(span.lanes))
    picks = [pick for place in places for pick in (place, *[pieces.lanes] * 3)]
    return pieces.shuffle(picks, k.const(0, U8, pieces.lanes)).view(I32)


def write(k: Builder, value: Vec, base: Vec, step: Step, span: Span, extra: Vec | None = None) -> None:
    """The inverse of `read`. Lanes are written in order, so of two at one address the later wins."""
    size, lanes, offset = value.dtype.itemsize, span.lanes, span.start * step
    if isinstance(step, int) and abs(step) == size and extra is None:
        value, offset = _facing(value, step), offset if step > 0 else offset - (lanes - 1) * size
        if span.active is None or k.target.has("avx512bw"):  # AVX2's masked stores are microcode on AMD's CPUs
            k.store(value, base, offset, None if span.active is None else _facing(span.mask(), step))
            return
        with k.when(span.active >= lanes, likely=True):
            k.store(value, base, offset)
        with k.when(span.active < lanes):
            _copy_active(k, base + offset, _spilled(k, value), step, span)
    elif span.active is not None:
        slot = _spilled(k, value)
        for lane, address in _each_active(k, base + offset, step, span, extra):
            k.store(k.load(slot, lane * size, value.dtype), address)
    else:
        for number, address in enumerate(_addresses(base + offset, step, lanes, extra)):
            k.store(value[number], address)


def read_interleaved(k: Builder, base: Vec, count: int, dtype: DType, span: Span) -> list[Vec]:
    """Each field of records that are `count` adjacent elements."""
    whole = _joined([read(k, base, dtype.itemsize, dtype, part) for part in _parts(span, count)])
    return [whole.shuffle(range(field, count * span.lanes, count)) for field in range(count)]


def write_interleaved(k: Builder, fields: Sequence[Vec], base: Vec, span: Span) -> None:
    count, lanes, whole = len(fields), span.lanes, _joined(fields)
    for number, part in enumerate(_parts(span, count)):
        picks = [i % count * lanes + i // count for i in range(number * lanes, (number + 1) * lanes)]
        write(k, whole.shuffle(picks), base, whole.dtype.itemsize, part)


def _parts(span: Span, count: int, gap: int = 0) -> list[Span]:
    """The spans of elements that make up a span of records, but for a `gap` at the end of the last."""
    firsts = range(0, count * span.lanes, span.lanes)
    active = None if span.active is None else span.active * count - gap
    return [Span(span.start * count + i, span.lanes, None if active is None else active - i) for i in firsts]


def _joined(parts: Sequence[Vec]) -> Vec:
    return concatenate([*parts, parts[0]] if len(parts) == 3 else parts)


def _facing(value: Vec, step: int) -> Vec:
    """Lanes in the order of memory, from those in the order of a loop; and back."""
    return value if step > 0 else value.shuffle(reversed(range(value.lanes)))


def _copy_active(k: Builder, target: Vec, source: Vec, step: int, span: Span) -> None:
    """Where there are no masked moves: less than a whole vector, in a piece for each bit of its length."""
    assert span.active is not None
    size, width = abs(step), abs(step) * span.lanes
    nbytes = maximum(span.active, 0) * size
    start = 0 if step > 0 else width - nbytes
    while (width := width // 2) >= size:
        with k.when(nbytes & width != 0):
            place, word = (nbytes & -2 * width) + start, integer(min(width, 8))
            k.store(k.load(source, place, word, width // word.itemsize), target, place)


def _addresses(first: Vec, step: Step, lanes: int, extra: Vec | None) -> Iterator[Vec]:
    for lane in range(lanes):
        yield first if extra is None else first + extra[lane]
        first = first + step


def _spilled(k: Builder, value: Vec) -> Vec:
    slot = k.stack(value.lanes * value.dtype.itemsize)
    k.store(value, slot)
    return slot


def _each_active(k: Builder, first: Vec, step: Step, span: Span, extra: Vec | None) -> Iterator[tuple[Vec, Vec]]:
    """A run-time loop over the lanes of a tail: much less code than a test for each."""
    assert span.active is not None
    extras = None if extra is None else _spilled(k, extra.splat(span.lanes))
    with k.loop(0, minimum(span.active, span.lanes)) as lane:
        address = first + lane * step
        yield lane, address if extras is None else address + k.load(extras, lane * 8)


def _read_singly(k: Builder, first: Vec, step: Step, dtype: DType, span: Span, extra: Vec | None) -> Vec:
    slot = _spilled(k, k.const(0, dtype, span.lanes))
    for lane, address in _each_active(k, first, step, span, extra):
        k.store(k.load(address, 0, dtype), slot, lane * dtype.itemsize)
    return k.load(slot, 0, dtype, span.lanes)


def is_quick(stride: Size, itemsize: int) -> bool:
    """Whether `read` takes whole vectors at this stride, and not one element after another."""
    return isinstance(stride, int) and stride % itemsize == 0 and abs(stride) <= SHORT * itemsize
