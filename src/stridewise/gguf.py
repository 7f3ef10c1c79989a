"""GGUF model files, mapped into memory.

The header is parsed here, because the gguf package makes several arrays for each string: a vocabulary takes it seconds.
"""

from __future__ import annotations

import itertools
import mmap
import os
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from stridewise.errors import Error
from stridewise.layout.checks import LayoutError
from stridewise.layout.formats import BlockType
from stridewise.layout.layout import Layout
from stridewise.library.tensor import Activations, Tensor, check_activations

__all__ = ["File", "FormatError", "load"]

# By ggml's number. The gaps are types that it has withdrawn.
_TENSOR_TYPES = {
    number: name
    for first, names in (
        (0, "f32 f16 q4_0 q4_1"),
        (6, "q5_0 q5_1 q8_0 q8_1 q2_K q3_K q4_K q5_K q6_K q8_K"),
        (16, "iq2_xxs iq2_xs iq3_xxs iq1_s iq4_nl iq3_s iq2_s iq4_xs i8 i16 i32 i64 f64 iq1_m bf16"),
        (34, "tq1_0 tq2_0"),
        (39, "mxfp4 nvfp4 q1_0 q2_0 f8_e4m3"),
    )
    for number, name in enumerate(names.split(), first)
}

# The types of metadata. Numbers have their code in `struct`.
_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 10: "Q", 11: "q", 12: "d"}
_BOOL, _STRING, _ARRAY = 7, 8, 9
_MOST_NESTED, _MOST_AXES = 16, 4


class FormatError(Error, ValueError):
    """A file is not GGUF, or is truncated or corrupt."""


@dataclass(frozen=True, eq=False, repr=False)
class File:
    """The tensors are read-only views of the file, which stays mapped for as long as any of them lives."""

    metadata: dict[str, Any]
    tensors: dict[str, NDArray[Any] | Tensor]

    def __repr__(self) -> str:
        return f"<stridewise.gguf.File with {len(self.metadata)} keys and {len(self.tensors)} tensors>"


def load(path: str | os.PathLike[str], *, activations: Activations = "float32") -> File:
    """Open a GGUF file without copying its tensors. Quantised ones are `Tensor`s, and the rest are ndarrays.

    With ``activations="int8"``, a product with a quantised tensor may round its other factor to int8, as ggml does.
    """
    check_activations(activations)
    with open(path, "rb") as file:
        empty = not os.fstat(file.fileno()).st_size  # which can't be mapped
        data = b"" if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        metadata, entries, start = _Header(data).parse()
        layouts = {name: _layout(name, entry, start, len(data)) for name, entry in entries.items()}
        _check_apart(layouts)
    except FormatError as error:
        raise FormatError(f"{os.fspath(path)}: {error}") from None

    def tensor(layout: Layout) -> NDArray[Any] | Tensor:
        quantized = isinstance(layout.dtype, BlockType)
        return Tensor(data, layout, activations=activations) if quantized else layout.view(data)

    return File(metadata, {name: tensor(layout) for name, layout in layouts.items()})


class _Entry(NamedTuple):
    shape: tuple[int, ...]
    type: int
    offset: int  # from the start of the tensors' data


def _layout(name: str, entry: _Entry, start: int, length: int) -> Layout:
    if entry.type not in _TENSOR_TYPES:
        raise FormatError(f"tensor {name!r} has the unknown type {entry.type}")
    try:
        layout = Layout(entry.shape, dtype=_TENSOR_TYPES[entry.type], offset=start + entry.offset)
    except LayoutError as error:
        raise FormatError(f"tensor {name!r}: {error}") from None
    if layout.size and (end := layout.bounds[1]) > length:
        raise FormatError(f"tensor {name!r} ends at byte {end:,}, but the file is truncated at {length:,}")
    return layout


def _check_apart(layouts: dict[str, Layout]) -> None:
    """A damaged offset or shape usually makes a tensor run into another."""
    spans = sorted((*layout.bounds, name) for name, layout in layouts.items() if layout.size)
    for (_, end, name), (start, _, following) in itertools.pairwise(spans):
        if end > start:
            raise FormatError(f"the tensors {name!r} and {following!r} overlap, so the file is corrupt")


class _Header:
    """A cursor over the start of a file. No count is believed until the file is known to be long enough for it."""

    def __init__(self, data: mmap.mmap | bytes) -> None:
        self._data, self._at, self._reading = data, 0, "the header"

    def parse(self) -> tuple[dict[str, Any], dict[str, _Entry], int]:
        """The metadata, the list of tensors, and where their data starts."""
        if self._data[:4] != b"GGUF":
            raise FormatError("this is not a GGUF file: it does not start with the bytes GGUF")
        _, version, tensors, keys = self._unpack("4sIQQ")
        if version not in (2, 3):
            big_endian = version in (2 << 24, 3 << 24)
            what = "a big-endian file" if big_endian else f"version {version}"
            raise FormatError(f"{what} can't be read: only little-endian files of versions 2 and 3")

        metadata: dict[str, Any] = {}
        for _ in range(keys):
            key = self._name("key", metadata)
            [number] = self._unpack("I")
            [metadata[key]] = self._values(number, 1)
        alignment = metadata.get("general.alignment", 32)
        if type(alignment) is not int or alignment < 1 or (alignment % 8 and 8 % alignment):  # ggml allows 1, 2 and 4
            raise FormatError(f"general.alignment is {alignment!r:.40}, which is not a positive multiple of 8")

        entries: dict[str, _Entry] = {}
        for _ in range(tensors):
            name = self._name("tensor", entries)
            entries[name] = self._entry(alignment)
        return metadata, entries, self._at + -self._at % alignment

    def _entry(self, alignment: int) -> _Entry:
        [rank] = self._unpack("I")
        if rank > _MOST_AXES:
            raise FormatError(f"{self._reading} has {rank} axes, and GGUF allows {_MOST_AXES}")
        *extents, number, offset = self._unpack(f"{rank}QIQ")
        if offset % alignment:
            raise FormatError(f"{self._reading} has the offset {offset}, which is not a multiple of {alignment}")
        return _Entry(tuple(reversed(extents)), number, offset)

    def _name(self, what: str, taken: dict[str, Any]) -> str:
        self._reading = f"the name of {what} {len(taken)}"
        name = self._string()
        self._reading = f"{what} {name[:80]!r}"
        if not name or name in taken:
            raise FormatError(f"{self._reading} appears twice" if name else f"{what} {len(taken)} has no name")
        return name

    def _values(self, number: int, count: int, *, depth: int = 0) -> list[Any]:
        self._require(count)
        if number == _BOOL:
            if max(flags := self._take(count), default=0) > 1:
                raise FormatError(f"{self._reading} has the bool {max(flags)}, which is neither 0 nor 1")
            return list(map(bool, flags))
        if number in _SCALARS:
            return list(self._unpack(f"{count}{_SCALARS[number]}"))
        if number == _STRING:
            return [self._string() for _ in range(count)]
        if number != _ARRAY:
            raise FormatError(f"{self._reading} has a value of the unknown type {number}")
        if depth == _MOST_NESTED:
            raise FormatError(f"{self._reading} has arrays nested more than {_MOST_NESTED} deep")
        return [self._values(*self._unpack("IQ"), depth=depth + 1) for _ in range(count)]

    def _string(self) -> str:
        """Some vocabularies have tokens that are not UTF-8. The escapes keep their bytes."""
        return self._take(int.from_bytes(self._take(8), "little")).decode("utf-8", "surrogateescape")

    def _unpack(self, codes: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{codes}", self._take(struct.calcsize(f"<{codes}")))

    def _take(self, count: int) -> bytes:
        self._require(count)
        self._at += count
        return self._data[self._at - count : self._at]

    def _require(self, count: int) -> None:
        if self._at + count > len(self._data):
            raise FormatError(f"{self._reading} reaches past the end of the file, which is truncated or corrupt")
