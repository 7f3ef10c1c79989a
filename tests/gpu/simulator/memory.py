"""Memory that knows which bytes have been written, and by which threads in this launch."""

import bisect
from typing import NamedTuple

import numpy as np

from simulator import Fault

WARP = 32
POISON = 0xCD
NOBODY = -1


class Moment(NamedTuple):
    """Some threads at one instruction, and when each block and each warp last synchronised."""

    threads: np.ndarray  # numbered through the grid
    time: int
    block_size: int
    barriers: np.ndarray
    warp_syncs: np.ndarray

    def follows(self, mine, others, times):
        """Whether what `others` did at `times` surely came before what `mine` do now."""
        block, warp = mine // self.block_size, mine // WARP
        in_block = (others // self.block_size == block) & (times < self.barriers[block])
        in_warp = (others // WARP == warp) & (times < self.warp_syncs[warp])
        return (others == NOBODY) | (others == mine) | in_block | in_warp


class History:
    """For each grain of a buffer: its last writer, and the lowest and the highest of its readers since."""

    def __init__(self, nbytes, grain):
        self.grain = grain
        self.table = np.full((5, nbytes // grain), NOBODY, np.int32)

    def _grains(self, offsets, size, threads):
        if size < self.grain:
            self.table, self.grain = np.repeat(self.table, self.grain // size, axis=1), size
        count = size // self.grain
        return (offsets[:, None] // self.grain + np.arange(count)).ravel(), np.repeat(threads, count)

    def read(self, offsets, size, now):
        at, mine = self._grains(offsets, size, now.threads)
        writer, written, low, high, read = self.table
        _require_order(now.follows(mine, writer[at], written[at]), "reads what thread {} wrote", mine, writer[at])
        stale = now.follows(mine, low[at], read[at]) & now.follows(mine, high[at], read[at])
        forgotten = at[stale & ~np.isin(at, at[~stale])]  # readers that all of the present ones come after
        low[forgotten], high[forgotten] = np.iinfo(np.int32).max, NOBODY
        np.minimum.at(low, at, mine)
        np.maximum.at(high, at, mine)
        read[at] = now.time

    def write(self, offsets, size, now):
        at, mine = self._grains(offsets, size, now.threads)
        writer, written, low, high, read = self.table
        _require_order(now.follows(mine, writer[at], written[at]), "overwrites what thread {} wrote", mine, writer[at])
        for reader in (low[at], high[at]):
            _require_order(now.follows(mine, reader, read[at]), "overwrites what thread {} read", mine, reader)
        writer[at], written[at], low[at], high[at] = mine, now.time, NOBODY, NOBODY
        _require_order(writer[at] == mine, "writes where thread {} does", mine, writer[at])


def _require_order(ordered, what, mine, others):
    if not ordered.all():
        first = ordered.argmin()
        raise Fault(f"a race: thread {mine[first]} {what.format(others[first])}, with no barrier between")


class Buffer:
    def __init__(self, nbytes):
        self.nbytes, room = nbytes, -(-nbytes // 8) * 8
        self.data, self.written = np.full(room, POISON, np.uint8), np.zeros(room, bool)
        self.end_launch()

    def end_launch(self):
        self._history = None  # until the launch writes here, its reads need only be listed
        self._reads = []

    def load(self, offsets, dtype, now):
        size = dtype.itemsize
        if (self.written.view(f"u{size}")[offsets // size] != int.from_bytes(b"\1" * size)).any():
            raise Fault("a read of memory that was never written")
        if now and self._history:
            self._history.read(offsets, size, now)
        elif now:
            self._reads.append((offsets, size, now))
        return self.data.view(dtype)[offsets // size]

    def store(self, offsets, values, now):
        size = values.itemsize
        if now and not self._history:
            self._history = History(len(self.data), size)
            for read in self._reads:
                self._history.read(*read)
        if now:
            self._history.write(offsets, size, now)
        self.data.view(values.dtype)[offsets // size] = values
        self.written.view(f"u{size}")[offsets // size] = int.from_bytes(b"\1" * size)


class GlobalMemory:
    """No address is used twice, and none is valid on the host, so a use after free or a stray pointer shows."""

    def __init__(self):
        self._next = 0x7_0000_0000_0000
        self._starts, self.buffers = [], {}

    def reserve(self, nbytes):
        start, self._next = self._next, self._next + (nbytes + 8191) // 4096 * 4096 + 256
        return start

    def map(self, start, nbytes):
        bisect.insort(self._starts, start)
        self.buffers[start] = Buffer(nbytes)
        return self.buffers[start]

    def unmap(self, start):
        self._starts.remove(start)
        del self.buffers[start]

    def find(self, low, high):
        """The buffer that has all of these bytes, and its address."""
        start = self._starts[bisect.bisect_right(self._starts, low) - 1] if self._starts else 0
        if not (self._starts and start <= low and high <= start + self.buffers[start].nbytes):
            raise Fault(f"an access out of bounds, between {low:#x} and {high:#x}")
        return self.buffers[start], start
