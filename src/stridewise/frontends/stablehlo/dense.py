"""The elements of a tensor constant, from any of their spellings. Time and memory are linear in the text."""

from __future__ import annotations

import binascii
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stridewise.frontends.stablehlo.types import Element, TensorType, unsigned

PIECE = 1 << 16  # bytes of text that are converted at a time

_ALL_BUT_PUNCTUATION = bytes(set(range(256)) - set(b"[](),"))
_PUNCTUATION_TO_BLANKS = bytes.maketrans(b"[](),", b"     ")
_COMMENT = re.compile(rb"//[^\n]*")
_NOT_IN_A_NUMBER = re.compile(rb"[^-+.0-9a-fA-Fx\s]")


def _shape(of: TensorType) -> list[int]:
    shape = [n for n in of.shape if n is not None]
    if len(shape) < len(of.shape):
        raise ValueError("its shape must be static")
    if math.prod(filter(None, shape)) >= 1 << 58:
        raise ValueError("it is too large to allocate")
    return shape


def from_hex(data: bytes, start: int, stop: int, of: TensorType, header: int = 0) -> Any:
    """From ``0x`` and then little-endian raw data, of which the first `header` bytes are not elements."""
    if not data.startswith(b"0x", start):
        raise ValueError("a string of elements must start with 0x")
    return from_bytes(binascii.a2b_hex(memoryview(data)[start + 2 + 2 * header : stop]), of)


def from_bytes(data: bytes | memoryview, of: TensorType) -> Any:
    """A view of little-endian raw data, unless its elements are smaller than a byte. One may stand for all."""
    raw: Any = np.frombuffer(data, np.uint8)
    shape, item = _shape(of), of.element
    count, size = math.prod(shape), item.stored.itemsize
    if item.kind == "b":  # a bit each, or in newer files a byte each
        packed = len(raw) == -(-count // 8) and len(raw) != count
        raw = np.unpackbits(raw, count=count, bitorder="little") if packed else (raw != 0).view(np.uint8)
    elif item.bits < 8:
        raw = raw & (1 << item.bits) - 1
    if len(raw) not in (count * size, size):
        raise ValueError(f"it needs {count * size} bytes, not {len(raw)}")
    return raw.view(item.stored).reshape(shape if len(raw) == count * size else ())


def from_text(data: bytes, start: int, stop: int, of: TensorType) -> Any:
    """From nested lists of numbers, or from one number that stands for all."""
    if data.find(b"//", start, stop) >= 0:
        data = _COMMENT.sub(b"", memoryview(data)[start:stop])
        start, stop = 0, len(data)
    shape, item = _shape(of), of.element
    if start == stop and 0 in shape:
        return np.empty(shape, item.stored)
    if not data.startswith(b"[", start):
        shape = []
    outline = b"".join(piece.translate(None, _ALL_BUT_PUNCTUATION) for piece in _pieces(data, start, stop))
    if outline != _outline(shape, b"(,)" if item.kind == "c" else b"", len(outline)):
        raise ValueError("the elements do not have its shape")
    array = np.empty(shape, item.stored)
    part = item.part
    flat, done = array.reshape(-1).view(part.stored), 0
    for piece in _pieces(data, start, stop):
        numbers = _numbers(piece.translate(_PUNCTUATION_TO_BLANKS), part)
        if (done := done + len(numbers)) <= len(flat):
            flat[done - len(numbers) : done] = numbers
    if done != len(flat):
        raise ValueError(f"it needs {len(flat)} numbers, not {done}")
    return array


def _pieces(data: bytes, start: int, stop: int) -> Iterator[bytes]:
    while start < stop:
        end = data.find(b",", start + PIECE, stop) + 1 or stop
        yield data[start:end]
        start = end


def _outline(shape: Sequence[int], text: bytes, longest: int) -> bytes | None:
    """The punctuation of a list of this shape, unless that is longer than `longest`."""
    for n in reversed(shape[: shape.index(0) + 1] if 0 in shape else shape):
        if n * (len(text) + 1) > longest:
            return None
        text = b"[" + ((text + b",") * n)[:-1] + b"]"
    return text


def _numbers(text: bytes, item: Element) -> Any:
    if item.kind == "b":
        text = text.replace(b"true", b"1").replace(b"false", b"0")
    if odd := _NOT_IN_A_NUMBER.search(text):
        raise ValueError(f"{odd[0].decode(errors='replace')!r} is no part of a number")
    words = text.split()
    if item.kind != "f":
        values = [int(word, 16 if b"x" in word else 10) for word in words]
        low, high = item.limits[0], (1 << item.bits) - 1  # a signless type may be spelt either way
        if values and not low <= min(values) <= max(values) <= high:
            raise ValueError(f"an element does not fit in {item}")
        return _from_bits([value & high for value in values], item)
    patterns = {i: int(word, 16) for i, word in enumerate(words) if word.startswith(b"0x")} if b"x" in text else {}
    for i, bits in patterns.items():
        words[i] = b"0"
        if bits >> item.bits:
            raise ValueError(f"a bit pattern does not fit in {item}")
    with np.errstate(all="ignore"):
        numbers = np.array(list(map(float, words))).astype(item.stored)
    numbers[list(patterns)] = _from_bits(list(patterns.values()), item)
    return numbers


def _from_bits(values: list[int], item: Element) -> Any:
    return np.array(values, unsigned(item.bits).dtype).view(item.stored)
