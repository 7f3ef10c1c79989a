"""Reading types and attributes. An attribute becomes a plain Python value, a type or a `Literal`."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from stridewise.frontends.stablehlo import dense, types
from stridewise.frontends.stablehlo.scanner import WORD, Scanner
from stridewise.frontends.stablehlo.syntax import MOST_RANK, Literal, ModuleError
from stridewise.frontends.stablehlo.types import Element, FunctionType, Quantization, TensorType, TupleType, Type
from stridewise.graph.nodes import Origin

T = TypeVar("T")

ALIAS = re.compile(rb"[#!][\w$.\-]+")
_SYMBOL = re.compile(rb"[\w$.\-]+")
_PLAIN_TENSOR = re.compile(rb"tensor<[\w?]*>")
_SIZE = re.compile(rb"(\d{1,18}|\?)\s*x")
_ELEMENT = re.compile(rb"complex<\s*(\w+)\s*>|[A-Za-z]\w*")
_REAL = re.compile(rb"[-+]?\d+(?:\.\d*(?:[eE][-+]?\d+)?|[eE][-+]?\d+)")
_SCALAR_TYPE = re.compile(rb"(?:[su]?i\d+|index|b?f\d\w*)\b")
_NUMBER_TYPE = re.compile(rb":\s*(?=%s)" % _SCALAR_TYPE.pattern)
_ENUM = re.compile(rb"<\s*\w+\s+(\w+)\s*>")
_LOCATION = re.compile(rb"loc\s*(?=\()")
_TYPES = (b"tensor<", b"tuple<", b"!")
SHAPE_TYPES = {
    b"!shape.shape": TensorType((None,), types.INDEX),
    b"!shape.size": TensorType((), types.INDEX),
    b"!shape.witness": TensorType((), types.PRED),
}


class Reader(Scanner):
    def __init__(self, data: bytes, file: str, first_line: int) -> None:
        super().__init__(data, file, first_line)
        self.aliases: dict[bytes, Any] = {}
        self._plain: dict[bytes, Type] = {}
        self._resources: dict[str, tuple[int, int]] = {}
        self._waiting: list[tuple[Literal, str, Origin]] = []  # for a resource, which may come later in the text

    # Types

    def type(self) -> Type:
        if plain := _PLAIN_TENSOR.match(self.data, self.position):
            if plain[0] not in self._plain:
                self._plain[plain[0]] = self._tensor_type()
            self.move(plain.end())
            return self._plain[plain[0]]
        if self.at(b"tensor"):
            return self._tensor_type()
        if self.take(b"tuple") or self.take(b"!stablehlo.future"):  # nothing is ever waited for
            self.expect(b"<")
            return TupleType(tuple(self.until(b">", self.type)))
        if self.take(b"!stablehlo.token"):
            return TensorType((), types.TOKEN)
        if _SCALAR_TYPE.match(self.data, self.position):
            return TensorType((), self._element())
        name = self.need(ALIAS, "a type")[0]
        found = self.aliases.get(name, SHAPE_TYPES.get(name))
        return found if isinstance(found, TensorType) else self.fail(f"unknown type {name.decode()}")

    def function_type(self) -> FunctionType:
        self.expect(b"(")
        inputs = self.until(b")", self.type)
        self.expect(b"->")
        return FunctionType(tuple(inputs), tuple(self.result_types(self.type)))

    def result_types(self, item: Callable[[], Type]) -> list[Type]:
        return self.until(b")", item) if self.take(b"(") else [self.type()]

    def _tensor_type(self) -> TensorType:
        self.expect(b"tensor", b"<")
        shape: list[int | None] = []
        while size := self.match(_SIZE):
            shape.append(None if size[1] == b"?" else int(size[1]))
        if len(shape) > MOST_RANK:
            self.fail(f"a tensor may have {MOST_RANK} dimensions, not {len(shape)}")
        element = self._quantized() if self.take(b"!quant.uniform") else self._element()
        if self.take(b","):
            self.attribute()  # bounds on the dynamic sizes, which need none here
        self.expect(b">")
        return self._valid(types.tensor, shape, element)

    def _element(self) -> Element:
        found = self.need(_ELEMENT, "an element type")
        name = f"complex<{found[1].decode()}>" if found[1] else found[0].decode()
        return _element_named(name) or self.fail(f"unknown element type {name}")

    def _quantized(self) -> Element:
        def pair() -> tuple[float, int]:
            return float(self._number()), self.integer() if self.take(b":") else 0

        self.expect(b"<")
        storage = self._element()
        low, high = storage.limits
        if self.take(b"<"):
            low, _, high, _ = self.integer(), self.expect(b":"), self.integer(), self.expect(b">")  # type: ignore[func-returns-value]
        self.expect(b":")
        expressed = self._element()
        axis = self.integer() if self.take(b":") else None
        self.expect(b",")
        pairs = self.until(b"}", pair) if self.take(b"{") else [pair()]
        self.expect(b">")
        scales, zeros = tuple(scale for scale, _ in pairs), tuple(zero for _, zero in pairs)
        return self._valid(types.quantized, storage, Quantization(expressed, scales, zeros, axis, (low, high)))

    def _valid(self, make: Callable[..., T], *parts: Any) -> T:
        try:
            return make(*parts)
        except ValueError as error:
            self.fail(str(error))

    # Attributes

    def dictionary(self, closer: bytes = b"}") -> dict[str, Any]:
        """After its opening bracket."""
        return dict(self.until(closer, lambda: (self.word(), self.attribute() if self.take(b"=") else True)))

    def optional_dictionary(self) -> dict[str, Any]:
        return self.dictionary() if self.take(b"{") else {}

    def symbol(self) -> str:
        self.expect(b"@")
        return self.string() if self.at(b'"') else self.need(_SYMBOL, "a name")[0].decode()

    def skip_location(self) -> None:
        if self.match(_LOCATION):
            self.skip_brackets()

    def attribute(self, typed: bool = True) -> Any:
        """`typed` says whether a colon after a number starts that number's type."""
        if self.take(b"["):
            return self.until(b"]", self.attribute)
        if self.take(b"{"):
            return self.dictionary()
        if self.take(b"<"):
            return self.dictionary(b">")
        if self.at(b'"'):
            return self.string()
        if self.at(b"@"):
            return self.symbol()
        if self.at(b"#"):
            return self._dialect_attribute()
        if self.at(b"("):
            return self.function_type()
        if self.at(_TYPES):
            return self.type()
        if found := self.match(WORD):
            return self._after_word(found[0].decode())
        return self.typed_number()[0] if typed else self._number()

    def typed_number(self) -> tuple[float, Element | None]:
        """A float in hexadecimal, such as ``0x7F800000 : f32``, is its bits."""
        is_hexadecimal, number = self.at(b"0x"), self._number()
        name = self.match(_NUMBER_TYPE) and self.need(_SCALAR_TYPE, "a type")[0].decode()
        of = _element_named(name) if name else None
        if of and of.kind == "f" and is_hexadecimal:
            text = b"%#x" % int(number)
            return float(self._valid(dense.from_text, text, 0, len(text), TensorType((), of))), of
        return number, of

    def _number(self) -> float:
        return float(real[0]) if (real := self.match(_REAL)) else self.integer()

    def _after_word(self, word: str) -> Any:
        if word in ("dense", "dense_resource"):
            self.expect(b"<")
            return self._dense() if word == "dense" else self._resource()
        if word == "array":
            self.expect(b"<")
            self._element()
            self.take(b":")
            return self.until(b">", self.attribute)
        if self.at((b"<", b"(")):
            self.skip_brackets()
        return {"true": True, "false": False}.get(word, word)

    def _dialect_attribute(self) -> Any:
        name = self.need(ALIAS, "an attribute")[0]
        if not self.at(b"<"):
            return self.aliases.get(name, name.decode())
        if enum := self.match(_ENUM):
            return enum[1].decode()
        if name == b"#complex.number":  # <:f32 1.0, 0.0> : complex<f32>
            self.expect(b"<", b":")
            self._element()
            parts = self.until(b">", self._number)
            if self.take(b":"):
                self._element()
            return complex(*parts) if len(parts) == 2 else self.fail("a complex number has two parts")
        if name == b"#stablehlo.conv":
            self.expect(b"<")
            if self.take(b"raw"):
                return self.dictionary(b">")
            numbers = self.convolution_dimensions()
            self.expect(b">")
            return numbers
        if name == b"#stablehlo.result_accuracy_mode":
            self.expect(b"<")
            mode = self.word()
            self.expect(b">")
            return mode
        if name in (
            b"#stablehlo.result_accuracy",
            b"#stablehlo.dot",
            b"#stablehlo.gather",
            b"#stablehlo.scatter",
            b"#chlo.ragged_dot",
        ):
            return self.attribute()
        self.skip_brackets()
        return name.decode()

    def convolution_dimensions(self) -> dict[str, Any]:
        """``[b, 0, f]x[0, i, o]->[b, 0, f]``, under the names that the raw form gives."""
        plain = {"b": "batch", "f": "feature"}
        kernel = {"i": "input_feature", "o": "output_feature"}
        numbers: dict[str, Any] = {}
        for before, role, letters in ((b"", "input", plain), (b"x", "kernel", kernel), (b"->", "output", plain)):
            self.expect(before, b"[")
            labels = self.until(b"]", self.attribute)
            spatial = range(len(labels) - 2)
            if len(labels) > MOST_RANK or not all(label in labels for label in (*letters, *spatial)):
                self.fail(f"the {role} dimensions must be {', '.join(letters)} and the numbers from 0, once each")
            numbers |= {f"{role}_{name}_dimension": labels.index(letter) for letter, name in letters.items()}
            numbers[f"{role}_spatial_dimensions"] = [labels.index(n) for n in spatial]
        return numbers

    # Tensor constants

    def _literal_type(self) -> TensorType:
        self.expect(b":")
        found = self.type()
        if not isinstance(found, TensorType) or found.element is types.TOKEN:
            self.fail(f"a constant can't be a {found}")
        return found

    def _dense(self) -> Literal:
        at, quoted = self.origin, self.take(b'"')
        span = self.span_until(b'"' if quoted else b">")
        if quoted:
            self.expect(b">")
        literal = Literal(self._literal_type(), None)
        _fill(literal, partial(dense.from_hex if quoted else dense.from_text, self.data, *span), at)
        return literal

    def _resource(self) -> Literal:
        at, name = self.origin, self.word()
        self.expect(b">")
        self._waiting.append((literal := Literal(self._literal_type(), None), name, at))
        return literal

    def resources(self) -> None:
        """The section ``{-# dialect_resources: {builtin: {name: "0x..."}} #-}``, after its opening."""

        def entry() -> None:
            name = self.word()
            self.expect(b":")
            if self.take(b"{"):
                self.until(b"}", entry)
            elif self.at(b'"0x') and self.take(b'"'):
                self._resources[name] = self.span_until(b'"')
            else:
                self.attribute()

        self.until(b"#-}", entry)

    def fill_resources(self) -> None:
        read: dict[tuple[str, TensorType], Literal] = {}
        for literal, name, at in self._waiting:
            if name not in self._resources:
                raise ModuleError(f"the module does not hold the resource {name}", at)
            first = read.setdefault((name, literal.type), literal)
            if first is literal:  # a resource starts with its alignment
                _fill(literal, partial(dense.from_hex, self.data, *self._resources[name], header=4), at)
            literal.array = first.array


def _element_named(name: str) -> Element | None:
    name = {"index": "i64", "tf32": "f32"}.get(name, re.sub(r"^si|^(u)(?=\d)", r"\1i", name))
    return types.element(name) if types.is_element(name) else None


def _fill(literal: Literal, read: Callable[[TensorType], Any], at: Origin) -> None:
    try:
        literal.array = read(literal.type)
    except ValueError as error:
        raise ModuleError(f"this is not a {literal.type}: {str(error)[:100]}", at) from None
