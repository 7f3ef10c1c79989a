"""Running a kernel. Each thread has a place in the code of its own, and those at one place take a step together."""

import re
from collections import Counter
from functools import partial

import numpy as np

from simulator import Fault, arithmetic
from simulator.arithmetic import PRED, TYPES, U32
from simulator.memory import WARP, Buffer, Moment
from simulator.ptx import COLLECTIVE, Program

BATCH = 1 << 15  # threads that are simulated at once
DONE = 1 << 30
SECTOR = 32
EVERYONE = 0xFFFFFFFF
I64 = TYPES["s64"]
_ADDRESS = re.compile(r"\[([%\w$]+)(?:\+(-?\d+))?\]")


class Traffic:
    """Global memory, in bytes of whole sectors.

    `requested` counts a sector again for each warp's instruction that touches it, as if there were no cache.
    `by_block` counts it once for each block, as if each had a first-level cache, and `by_launch` once.
    """

    def __init__(self):
        self.requested = self.by_block = self.by_launch = 0
        self._touched = {"ld": [], "st": []}

    def note(self, way, addresses, now):
        sectors = addresses // SECTOR
        self.requested += SECTOR * _distinct(sectors, now.threads // WARP).shape[1]
        self._touched[way].append(_distinct(sectors, now.threads // now.block_size))

    def end_launch(self):
        for touched in filter(None, self._touched.values()):
            sectors, blocks = np.concatenate(touched, axis=1)
            self.by_block += SECTOR * _distinct(sectors, blocks).shape[1]
            self.by_launch += SECTOR * len(np.unique(sectors))
            touched.clear()


def _distinct(sectors, groups):
    keys = np.unique((sectors - (low := sectors.min())) << 24 | groups)
    return np.array([(keys >> 24) + low, keys & 0xFFFFFF])


class Kernel:
    """A loaded module. Every instruction is decoded now, so one that is unknown fails even if no thread gets there."""

    def __init__(self, text, memory):
        self.program, self.memory, self.symbols = Program(text), memory, {}
        for name, data in self.program.tables.items():
            self.symbols[name] = memory.reserve(len(data))
            buffer = memory.map(self.symbols[name], len(data))
            buffer.data[: len(data)], buffer.written[:] = np.frombuffer(data, np.uint8), True
        self.symbols |= self.program.shared
        self.code = [[self._decode(each) for each in block.instructions] for block in self.program.blocks]
        self.opcodes = Counter(each.opcode for block in self.program.blocks for each in block.instructions)

    def launch(self, blocks, threads, shared, parameters, traffic=None):
        """`parameters` has the bytes of each."""
        shared += self.program.shared_bytes
        if threads % WARP or threads > self.program.most_threads or shared > 48 << 10 or not 0 < blocks < 1 << 31:
            raise Fault(f"a launch of {blocks} blocks of {threads} threads, with {shared} shared bytes")
        launch = Launch(self, blocks, threads, shared, dict(zip(self.program.parameters, parameters)), traffic)
        try:
            with np.errstate(all="ignore"):
                for first in range(0, blocks, step := max(BATCH // threads, 1)):
                    launch.run(first, min(step, blocks - first))
        finally:
            for buffer in self.memory.buffers.values():
                buffer.end_launch()
            if traffic:
                traffic.end_launch()

    # Decoding. An operand becomes a function of the launch that reads it, or one that writes it.

    def reader(self, operand, dtype):
        if operand in self.program.registers:
            held = self.program.registers[operand]
            if held.itemsize < dtype.itemsize or (held == PRED) != (dtype == PRED):
                raise Fault(f"{operand} is no register for {dtype}")
            if held.itemsize > dtype.itemsize:
                return lambda run: run.registers[operand][run.lanes].astype(f"u{dtype.itemsize}").view(dtype)
            return lambda run: run.registers[operand][run.lanes].view(dtype)
        if operand in Launch.SPECIAL:
            return lambda run: Launch.SPECIAL[operand](run).astype(dtype)
        if operand.startswith("!"):
            plain = self.reader(operand[1:], dtype)
            return lambda run: ~plain(run)
        value = np.array([self._number(operand) % (1 << 8 * dtype.itemsize)], f"u{dtype.itemsize}")
        value = value != 0 if dtype == PRED else value.view(dtype)
        return lambda run: value

    def _number(self, operand):
        if operand in self.symbols:
            return self.symbols[operand]
        if not re.fullmatch(r"-?\d+U?|0[fdx][0-9A-F]+U?", operand, re.IGNORECASE):
            raise Fault(f"an unknown operand: {operand}")
        digits = operand.rstrip("U")
        return int(digits[2:], 16) if digits[1:2].isalpha() else int(digits)

    def writer(self, operand, dtype):
        if operand == "_":
            return lambda run, value: None
        held = self.program.registers[operand]

        def write(run, value):
            value = value.astype(dtype, copy=False)
            run.registers[operand][run.lanes] = value.view(held) if held.itemsize == dtype.itemsize else value

        return write

    def _decode(self, instruction):
        opcode, types, operands = instruction.opcode, instruction.types, instruction.operands
        if found := re.fullmatch(r"(ld|st)(\.volatile)?\.(global|shared|param)(?:\.nc)?(?:\.v[24])?", opcode):
            step = self._access(*found.groups(), *types, operands)
        elif opcode == "mov" and any(isinstance(operand, list) for operand in operands):
            step = self._packing(*types, *operands)
        elif opcode.partition(".")[0] in COLLECTIVE and not instruction.guard:
            step = self._collective(opcode, types, operands)
        elif found := arithmetic.lookup(opcode, types):
            (result, *dtypes), function = found
            write = self.writer(operands[0], result)
            reads = [self.reader(operand, dtype) for operand, dtype in zip(operands[1:], dtypes, strict=True)]
            step = lambda run: write(run, function(*[read(run) for read in reads]))  # noqa: E731
        else:
            step = None
        if step is None:
            raise Fault(f"an unknown instruction: {instruction.text}")
        return (
            partial(Launch.only_if, flag=self.reader(instruction.guard, PRED), step=step) if instruction.guard else step
        )

    def _packing(self, dtype, target, source):
        parts = target if isinstance(target, list) else source
        part, width = np.dtype(f"u{dtype.itemsize // len(parts)}"), 8 * dtype.itemsize // len(parts)
        if parts is source:
            write, reads = self.writer(target, dtype), [self.reader(each, part) for each in parts]
            return lambda run: write(run, sum(read(run).astype(dtype) << i * width for i, read in enumerate(reads)))
        read, writes = self.reader(source, dtype), [self.writer(each, part) for each in parts]
        return lambda run: [write(run, read(run) >> i * width) for i, write in enumerate(writes)]

    def _access(self, way, volatile, space, dtype, operands):
        values, address = operands if way == "ld" else operands[::-1]
        values, (base, offset) = values if isinstance(values, list) else [values], _ADDRESS.fullmatch(address).groups()
        offset, size = int(offset or 0), dtype.itemsize
        moves = [(self.writer if way == "ld" else self.reader)(value, dtype) for value in values]
        if space == "param":
            if way == "st" or offset + size * len(values) > self.program.parameters.get(base, 0):
                return None
            places = [(move, offset + i * size) for i, move in enumerate(moves)]
            return lambda run: [move(run, np.frombuffer(run.parameters[base], dtype, 1, at)) for move, at in places]
        start = self.reader(base, held := self.program.registers.get(base, I64))
        reach = EVERYONE if held == U32 else -1

        def access(run):
            addresses = np.broadcast_to(start(run).astype(I64) + offset & reach, run.count)
            buffer, offsets, now = run.locate(way, space, addresses, size * len(values))
            now = None if volatile else now  # such accesses do not race with each other
            for i, move in enumerate(moves):
                if way == "ld":
                    move(run, buffer.load(offsets + i * size, dtype, now))
                else:
                    buffer.store(offsets + i * size, np.broadcast_to(move(run), run.count), now)

        return access

    def _collective(self, opcode, types, operands):
        if opcode in ("bar.sync", "barrier.sync") and operands == ["0"]:
            return Launch.barrier
        mask = self.reader(operands[-1], U32)
        if opcode == "bar.warp.sync":
            work = Launch.sync_warp
        elif found := re.fullmatch(r"shfl\.sync\.(idx|bfly|up|down)", opcode):
            target, _, flag = operands[0].partition("|")
            writes = self.writer(target, U32), self.writer(flag or "_", PRED)
            work = partial(
                Launch.shuffle, mode=found[1], reads=[self.reader(x, U32) for x in operands[1:4]], writes=writes
            )
        elif opcode in ("vote.sync.any", "match.any.sync"):
            read, write = self.reader(operands[1], *types), self.writer(operands[0], PRED if "vote" in opcode else U32)
            work = partial(Launch.vote if "vote" in opcode else Launch.match, read=read, write=write)
        else:
            return None

        def step(run):
            if (mask(run) != EVERYONE).any():
                raise Fault("an unknown instruction: one for part of a warp")
            work(run)

        return step


class Registers(dict):
    def __init__(self, dtypes, count):
        self._dtypes, self._count = dtypes, count

    def __missing__(self, name):
        return self.setdefault(name, np.full(self._count, 0x5D5D5D5D5D5D5D5D).astype(self._dtypes[name]))


class Launch:
    SPECIAL = {  # noqa: RUF012
        "%tid.x": lambda run: run.threads() % run.block_size,
        "%ntid.x": lambda run: np.array([run.block_size]),
        "%ctaid.x": lambda run: run.threads() // run.block_size,
        "%nctaid.x": lambda run: np.array([run.blocks]),
    }

    def __init__(self, kernel, blocks, block_size, shared, parameters, traffic):
        self.kernel, self.blocks, self.block_size, self.parameters = kernel, blocks, block_size, parameters
        self._shared_bytes, self._traffic, self._time = shared, traffic, 0
        self._barriers, self._warp_syncs = np.zeros(blocks, np.int32), np.zeros(blocks * block_size // WARP, np.int32)

    def run(self, first, blocks):
        program, count = self.kernel.program, blocks * self.block_size
        self._first, self._threads = first, np.arange(count, dtype=np.int32) + first * self.block_size
        self._pitch = -(-self._shared_bytes // 16) * 16
        self.registers, self._shared = Registers(program.registers, count), Buffer(blocks * self._pitch)
        numbers = {block: number for number, block in enumerate(program.blocks)}
        places = np.zeros(count, np.int32)
        while (number := self._choose(places)) != DONE:
            block = program.blocks[number]
            for step, instruction in zip(self.kernel.code[number], block.instructions):
                try:
                    step(self)
                except Fault as fault:
                    raise Fault(f"{fault}, at `{instruction.text}`") from None
            following = numbers.get(block.following, DONE)
            target = following if block.target is None else numbers.get(program.labels.get(block.target), DONE)
            taken = self.kernel.reader(block.guard, PRED)(self) if block.guard else True
            places[self.lanes] = np.where(taken, target, following)

    def _choose(self, places):
        """Select the threads of the earliest block that can run. A barrier can once all who still live are at it."""
        number = places.min()
        while number != DONE:
            here, instructions = places == number, self.kernel.program.blocks[number].instructions
            if instructions and (opcode := instructions[0].opcode).partition(".")[0] in COLLECTIVE:
                size = self.block_size if opcode in ("bar.sync", "barrier.sync") else WARP
                here &= np.repeat((here | (places == DONE)).reshape(-1, size).all(axis=1), size)
            self.count = np.count_nonzero(here)
            if self.count:
                self.lanes = slice(None) if self.count == len(here) else np.flatnonzero(here)
                return number
            if (number := places.min(where=places > number, initial=DONE)) == DONE:
                raise Fault("a deadlock: threads wait at different barriers")
        return DONE

    def threads(self):
        return self._threads[self.lanes]

    def only_if(self, flag, step):
        saved = self.lanes, self.count
        self.lanes = (self.threads() - self._threads[0])[flag(self)]
        self.count = len(self.lanes)
        if self.count:
            step(self)
        self.lanes, self.count = saved

    def locate(self, way, space, addresses, size):
        """The buffer that an access is in, and its offsets there."""
        now = Moment(self.threads(), self._time, self.block_size, self._barriers, self._warp_syncs)
        low, high = int(addresses.min()), int(addresses.max()) + size
        if (addresses & size - 1).any():
            raise Fault(f"a misaligned access of {size} bytes")
        if space == "shared":
            if low < 0 or high > self._shared_bytes:
                raise Fault(f"an access out of bounds, between {low} and {high} in shared memory")
            return self._shared, addresses + (now.threads // self.block_size - self._first) * self._pitch, now
        buffer, start = self.kernel.memory.find(low, high)
        if self._traffic:
            self._traffic.note(way, addresses, now)
        return buffer, addresses - start, now

    # Between threads. Only barriers order memory: a shuffle does not.

    def _synchronised(self, times, size):
        self._time += 1
        times = times.copy()  # earlier moments keep theirs
        times[self.threads() // size] = self._time
        return times

    def barrier(self):
        self._barriers = self._synchronised(self._barriers, self.block_size)

    def sync_warp(self):
        self._warp_syncs = self._synchronised(self._warp_syncs, WARP)

    def _by_warp(self, values):
        """Each thread's row has the values of its warp; and which of those threads are here."""
        mine = self.threads() - self._threads[0]
        table, present = np.zeros(len(self._threads), values.dtype), np.zeros(len(self._threads), bool)
        table[mine], present[mine] = values, True
        return table.reshape(-1, WARP), present.reshape(-1, WARP), mine // WARP, mine % WARP

    def shuffle(self, mode, reads, writes):
        value, b, c = (read(self) for read in reads)
        table, present, warp, lane = self._by_warp(value)
        b, segment = (b & 31).astype(I64), (c >> 8 & 31).astype(I64)
        bound = lane & segment | c & 31 & ~segment
        source = {"up": lane - b, "down": lane + b, "bfly": lane ^ b, "idx": lane & segment | b & ~segment}[mode]
        inside = source >= bound if mode == "up" else source <= bound
        source = np.where(inside, source, lane)
        if not present[warp, source].all():
            raise Fault("a shuffle from a thread that has ended")
        writes[0](self, table[warp, source])
        writes[1](self, inside)

    def vote(self, read, write):
        table, _, warp, _ = self._by_warp(read(self))
        write(self, table.any(axis=1)[warp])

    def match(self, read, write):
        table, present, warp, lane = self._by_warp(read(self))
        same = (table[warp] == table[warp, lane][:, None]) & present[warp]
        write(self, np.packbits(same, axis=1, bitorder="little").view(U32)[:, 0])
