"""MLIR's bytecode, whatever the dialect: numbers, sections, and the tables that operations refer to by index.

Nothing is copied. No count is believed unless the bytes for it are there, so memory is linear in the file.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, NoReturn, TypeVar

from stridewise.frontends.stablehlo.syntax import ModuleError, Offset
from stridewise.graph.nodes import Origin

T = TypeVar("T")

MAGIC = b"ML\xefR"
OLDEST, NEWEST = (1, 0), (1, 27)  # of StableHLO. A patch release changes nothing in an artifact
FORMAT = 6  # the version of MLIR's bytecode that all of those are written in
_PRODUCER = re.compile(rb"StableHLO_v(\d{1,9})\.(\d{1,9})\.(\d{1,9})\0")


class Section(IntEnum):
    STRINGS = 0
    DIALECTS = 1
    ENTRIES = 2
    ENTRY_SIZES = 3
    OPERATIONS = 4
    PROPERTIES = 8


@dataclass(slots=True)
class Cursor:
    """The bytes from `position` to `stop`. `data` is the whole file, so that an error can say where it is."""

    data: memoryview
    file: str
    position: int
    stop: int

    @property
    def origin(self) -> Origin:
        return self.file, Offset(self.position)

    @property
    def left(self) -> int:
        return self.stop - self.position

    def fail(self, cause: str) -> NoReturn:
        raise ModuleError(cause, self.origin)

    def copy(self) -> Cursor:
        return Cursor(self.data, self.file, self.position, self.stop)

    def part(self, size: int) -> Cursor:
        self.take(size)
        return Cursor(self.data, self.file, self.position - size, self.position)

    def take(self, size: int) -> memoryview:
        if size > self.left:
            self.fail(f"this is cut short: it needs {size} more bytes, and has {self.left}")
        self.position += size
        return self.data[self.position - size : self.position]

    def byte(self) -> int:
        return self.take(1)[0]

    def number(self) -> int:
        """The trailing zeros of the first byte count the bytes that follow: 0b101 is 2, and 0b110, 0b1 is 65."""
        first = self.byte()
        if first & 1:
            return first >> 1
        if first == 0:
            return int.from_bytes(self.take(8), "little")
        size = (first & -first).bit_length()
        return (first | int.from_bytes(self.take(size - 1), "little") << 8) >> size

    def signed(self) -> int:
        number = self.number()
        return (number >> 1) ^ -(number & 1)

    def flagged(self) -> tuple[int, bool]:
        number = self.number()
        return number >> 1, bool(number & 1)

    def times(self, count: int) -> range:
        """For items that take a byte or more each."""
        return range(count) if count <= self.left else self.fail(f"{count} items can't fit in {self.left} bytes")

    def several(self, item: Callable[[], T]) -> list[T]:
        return [item() for _ in self.times(self.number())]

    def lookup(self, table: Sequence[T], what: str, index: int | None = None) -> T:
        index = self.number() if index is None else index
        return table[index] if index < len(table) else self.fail(f"there is no {what} {index}, of {len(table)}")

    def section(self, start: int = 0) -> tuple[int, Cursor]:
        """Its number and its contents. Those may be aligned, counting from `start`."""
        code, size = self.byte(), self.number()
        if code & 0x80:
            alignment = max(self.number(), 1)
            self.take((start - self.position) % alignment)
        return code & 0x7F, self.part(size)


class Entry(NamedTuple):
    """An attribute or a type. It is `encoded` by its dialect, or else is MLIR text."""

    dialect: str
    encoded: bool
    cursor: Cursor


class Container:
    def __init__(self, cursor: Cursor) -> None:
        self.start = cursor.position
        _check_header(cursor)
        sections: dict[int, Cursor] = {}
        while cursor.left:
            code, contents = cursor.section(self.start)
            if sections.setdefault(code, contents) is not contents:
                contents.fail(f"there are two sections with the number {code}")
        for each in Section:
            if each not in sections:
                cursor.fail(f"this is cut short: it has no section of {each.name.lower().replace('_', ' ')}")
        self.strings = _strings(sections[Section.STRINGS])
        self._read_dialects(sections[Section.DIALECTS])
        self._read_entries(sections[Section.ENTRY_SIZES], sections[Section.ENTRIES])
        packed = sections[Section.PROPERTIES]
        self.properties = packed.several(lambda: packed.part(packed.number()))
        self.operations = sections[Section.OPERATIONS]

    def _read_dialects(self, cursor: Cursor) -> None:
        def dialect() -> str:
            name, has_version = cursor.flagged()
            if has_version:
                cursor.section(self.start)
            return cursor.lookup(self.strings, "string", name)

        self._dialects = cursor.several(dialect)
        cursor.number()  # how many names there are
        self.names = [(of, cursor.lookup(self.strings, "string", name)) for of, name, _ in self._grouped(cursor)]

    def _read_entries(self, sizes: Cursor, contents: Cursor) -> None:
        attributes, types = sizes.number(), sizes.number()
        entries = [Entry(of, encoded, contents.part(size)) for of, size, encoded in self._grouped(sizes)]
        if len(entries) != attributes + types:
            sizes.fail(f"there are {len(entries)} attributes and types, where {attributes + types} are declared")
        self.attributes, self.types = entries[:attributes], entries[attributes:]

    def _grouped(self, cursor: Cursor) -> Iterator[tuple[str, int, bool]]:
        """Runs of flagged numbers, each run after its dialect."""
        while cursor.left:
            dialect = cursor.lookup(self._dialects, "dialect")
            for number, flag in cursor.several(cursor.flagged):
                yield dialect, number, flag


def _check_header(cursor: Cursor) -> None:
    if cursor.take(len(MAGIC)) != MAGIC:
        cursor.fail("this is not MLIR bytecode")
    format_ = cursor.number()
    if not (producer := _PRODUCER.match(cursor.data, cursor.position, cursor.stop)):
        cursor.fail(
            "this MLIR bytecode is not a portable artifact: it names no version of StableHLO. "
            "Make one with `stablehlo-translate --serialize`, or write the module as text"
        )
    if not OLDEST <= (version := (int(producer[1]), int(producer[2]))) <= NEWEST:
        age, known = "older" if version < OLDEST else "newer", "{}.{}.0 to {}.{}".format(*OLDEST, *NEWEST)
        cursor.fail(
            f"this artifact is of StableHLO {b'.'.join(producer.groups()).decode()}, which is {age} "
            f"than the versions that stridewise reads, {known}. Serialize it for one of those"
        )
    if format_ != FORMAT:
        cursor.fail(f"a portable artifact is in version {FORMAT} of MLIR's bytecode, not {format_}")
    cursor.take(len(producer[0]))


def _strings(cursor: Cursor) -> list[str]:
    """Their sizes come first, from the last string to the first. Each ends in a zero."""
    return [str(cursor.take(size)[:-1], "utf-8", "replace") for size in reversed(cursor.several(cursor.number))]
