"""VHLO's attributes and types, decoded when first used, into the same values that the text gives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from stridewise.frontends.stablehlo import dense, types
from stridewise.frontends.stablehlo.bytecode.container import Container, Cursor, Entry
from stridewise.frontends.stablehlo.syntax import MOST_NESTING, MOST_RANK, Literal
from stridewise.frontends.stablehlo.types import Element, FunctionType, Quantization, TensorType, TupleType, Type

T = TypeVar("T")

_DYNAMIC = -(1 << 63)
# A number starts each attribute and type, and says what it is. Upstream never changes one.
_ELEMENTS = {
    **{0: "i1", 9: "i64", 31: "i2", 10: "i4", 11: "i8", 12: "i16", 13: "i32", 14: "i64"},
    **{32: "ui2", 15: "ui4", 16: "ui8", 17: "ui16", 18: "ui32", 19: "ui64"},
    **{2: "bf16", 3: "f16", 4: "f32", 5: "f64", 34: "f32", 37: "f4E2M1FN", 38: "f6E2M3FN", 39: "f6E3M2FN"},
    **{6: "f8E4M3FN", 7: "f8E5M2", 27: "f8E4M3FNUZ", 28: "f8E5M2FNUZ", 29: "f8E4M3B11FNUZ"},
    **{35: "f8E4M3", 36: "f8E3M4", 40: "f8E8M0FNU"},
}
_UNSUPPORTED = {25: "an unranked tensor", 26: "a witness", 41: "a buffer", 43: "f8E5M3FNU"}
_ENUMS = {
    3: ("EQ", "NE", "GE", "GT", "LE", "LT"),
    4: ("NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"),
    7: ("FFT", "IFFT", "RFFT", "IRFFT"),
    12: ("DEFAULT", "THREE_FRY", "PHILOX"),
    13: ("INVALID", "UNIFORM", "NORMAL"),
    16: ("TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"),
    19: ("DEFAULT", "HIGHEST", "TOLERANCE"),
}


class Decoder:
    """Entries refer to each other, so 60 of them can spell a tuple of 2**60. Each use spends an entry's whole size."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self._decoded: dict[int, tuple[Any, int]] = {}  # by the entry's id: its value and its size
        self._depth, self._spent, self._budget = 0, 0, 1_000_000 + 64 * container.operations.left

    def attribute(self, cursor: Cursor) -> Any:
        return self._entry(cursor.lookup(self._container.attributes, "attribute"), self._attribute)

    def type(self, cursor: Cursor, index: int | None = None) -> Type:
        """That of a value."""
        found = self._any_type(cursor, index)
        return found if isinstance(found, TensorType | TupleType) else cursor.fail(f"a value can't be a {found}")

    def label(self, cursor: Cursor) -> str:
        """The name that a location gives, if any."""
        entry = cursor.lookup(self._container.attributes, "location")
        within = entry.cursor.copy()
        is_named = entry.dialect == "builtin" and entry.encoded and within.number() == 14
        return _expect(within, self.attribute(within), str, "a name") if is_named else ""

    def _any_type(self, cursor: Cursor, index: int | None = None) -> Any:
        return self._entry(cursor.lookup(self._container.types, "type", index), self._type)

    def _entry(self, entry: Entry, decode: Callable[[Entry, Cursor], Any]) -> Any:
        if (key := id(entry)) in self._decoded:
            self._spent += self._decoded[key][1]
        else:
            if self._depth == MOST_NESTING:
                entry.cursor.fail(f"this is nested more than {MOST_NESTING} deep, or holds itself")
            before, self._spent, self._depth = self._spent, self._spent + 1, self._depth + 1
            try:
                self._decoded[key] = decode(entry, entry.cursor.copy()), self._spent - before
            except ValueError as error:
                entry.cursor.fail(str(error))
            self._depth -= 1
        if self._spent > self._budget:
            entry.cursor.fail("the attributes and types are too large, once those that they share are written out")
        return self._decoded[key][0]

    # Attributes

    def _attribute(self, entry: Entry, cursor: Cursor) -> Any:
        """One that no op reads, such as a sharding or a precision, becomes just the name of its dialect."""
        match entry.dialect, cursor.number() if entry.encoded else None:
            case "vhlo", 1:
                return cursor.several(lambda: self.attribute(cursor))
            case "vhlo", 2:
                return bool(cursor.number())
            case ("vhlo", 6) | ("builtin", 1):
                pairs = cursor.several(lambda: (self.attribute(cursor), self.attribute(cursor)))
                return {_expect(cursor, key, str, "a key"): value for key, value in pairs}
            case "vhlo", 8 | 9:
                return _scalar(cursor, self._element(cursor))
            case ("vhlo", 14) | ("builtin", 2):
                return cursor.lookup(self._container.strings, "string")
            case "vhlo", 15:
                return self._literal(cursor)
            case "vhlo", 17:
                return self._any_type(cursor)
            case "vhlo", 20:
                atol, rtol = _scalar(cursor, types.DOUBLE), _scalar(cursor, types.DOUBLE)
                return {"atol": atol, "rtol": rtol, "ulps": cursor.signed(), "mode": self.attribute(cursor)}
            case "vhlo", int(code) if code in _ENUMS:
                return cursor.lookup(_ENUMS[code], "choice")
        return f"#{entry.dialect}"

    def _literal(self, cursor: Cursor) -> Literal:
        of = self.type(cursor)
        if not isinstance(of, TensorType) or of.element is types.TOKEN:
            cursor.fail(f"a constant can't be a {of}")
        try:
            return Literal(of, dense.from_bytes(cursor.take(cursor.number()), of))
        except ValueError as error:
            raise ValueError(f"this is not a {of}: {error}") from None

    # Types

    def _type(self, entry: Entry, cursor: Cursor) -> Any:
        if entry.dialect != "vhlo" or not entry.encoded:
            cursor.fail(f"a type of the {entry.dialect} dialect is not portable")
        match code := cursor.number():
            case 1:
                name = f"complex<{self._element(cursor)}>"
                return types.element(name) if types.is_element(name) else cursor.fail(f"unknown element type {name}")
            case 8:
                return FunctionType(self._types(cursor), self._types(cursor))
            case 20 | 21:
                if code == 21:
                    cursor.number()  # bounds on the dynamic sizes, which need none here
                return self._tensor(cursor)
            case 22:
                return TensorType((), types.TOKEN)
            case 23 | 42:  # a future is a tuple, since nothing is ever waited for
                return TupleType(self._types(cursor))
            case 24 | 30:
                return self._quantized(cursor, per_axis=code == 30)
            case 33:
                return None
        if code not in _ELEMENTS:
            cursor.fail(f"{_UNSUPPORTED[code]} is not supported" if code in _UNSUPPORTED else f"unknown type {code}")
        return types.element(_ELEMENTS[code])

    def _types(self, cursor: Cursor) -> tuple[Type, ...]:
        return tuple(cursor.several(lambda: self.type(cursor)))

    def _element(self, cursor: Cursor) -> Element:
        return _expect(cursor, self._any_type(cursor), Element, "an element type")

    def _tensor(self, cursor: Cursor) -> TensorType:
        shape = cursor.several(cursor.signed)
        if len(shape) > MOST_RANK:
            cursor.fail(f"a tensor may have {MOST_RANK} dimensions, not {len(shape)}")
        if not all(n == _DYNAMIC or 0 <= n < 10**18 for n in shape):
            cursor.fail(f"a tensor can't have the shape {shape}")
        return types.tensor([None if n == _DYNAMIC else n for n in shape], self._element(cursor))

    def _quantized(self, cursor: Cursor, per_axis: bool) -> Element:
        def scale() -> float:
            return float(_scalar(cursor, types.DOUBLE))

        is_signed, storage, expressed = cursor.number() & 1, self._element(cursor), self._element(cursor)
        if storage.kind in "iu":
            storage = types.element(f"{'i' if is_signed else 'ui'}{storage.bits}")
        if per_axis:
            axis, limits = cursor.number(), (cursor.signed(), cursor.signed())
            scales, zeros = cursor.several(scale), cursor.several(cursor.signed)
        else:
            axis, scales, zeros, limits = None, [scale()], [cursor.signed()], (cursor.signed(), cursor.signed())
        return types.quantized(storage, Quantization(expressed, tuple(scales), tuple(zeros), axis, limits))


def _expect(cursor: Cursor, found: object, kind: type[T], what: str) -> T:
    return found if isinstance(found, kind) else cursor.fail(f"expected {what}")


def _scalar(cursor: Cursor, of: Element) -> int | float:
    """Integers and floats alike are held as their bits."""
    if of.kind == "c":
        cursor.fail(f"a number can't be a {of}")
    bits = (cursor.byte() if of.bits <= 8 else cursor.signed()) & (1 << of.bits) - 1
    value = np.array(bits, types.unsigned(of.bits).dtype).view(of.stored)
    return float(value) if of.kind == "f" else int(value)
