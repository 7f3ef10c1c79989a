"""Reading operations, in the generic syntax and in the short one."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from stridewise.frontends.stablehlo.attributes import ALIAS, SHAPE_TYPES, Reader
from stridewise.frontends.stablehlo.scanner import WORD
from stridewise.frontends.stablehlo.syntax import Literal, Module, ModuleError, Name, Operation, Region, listed
from stridewise.frontends.stablehlo.types import PRED, FunctionType, TensorType, Type
from stridewise.graph.nodes import Origin

_USE = re.compile(rb"(%[\w$.\-]+)(?:#(\d{1,9}))?")
_DEFINITION = re.compile(rb"(%[\w$.\-]+)(?:\s*:\s*(\d{1,9}))?")
_KEY = re.compile(rb"(\w+)\s*=")
_LABEL = re.compile(rb"\^[\w$.\-]+")
_NAMED_LOCATION = re.compile(rb'loc\(\s*"([^"\\\n]*)"\s*[()]')
_VISIBILITY = re.compile(rb"(?:public|private|nested)\b")
_FORMAT = re.compile(r"e(\d{1,9})m(\d{1,9})")
_FLAGS = re.compile(rb"(?:overflow|fastmath)(?=<)")
_GIVES = re.compile(rb"->|to\b")
_UPSTREAM = "arith.", "tensor.", "shape."  # dialects with a short syntax of their own
_BARE = {"arith.cmpi": "predicate", "shape.const_shape": "shape", "shape.cstr_require": "msg"}

# What the short syntax calls an attribute, and its real name. Numbers stand for values that come with no key.
_RENAMED: dict[str, dict[str | int, str]] = {
    "broadcast": {"sizes": "broadcast_sizes"},
    "broadcast_in_dim": {"dims": "broadcast_dimensions"},
    "call": {0: "callee"},
    "check.expect_almost_eq_const": {0: "value"},
    "check.expect_eq_const": {0: "value"},
    "compare": {0: "comparison_direction", 1: "compare_type"},
    "composite": {0: "name"},
    "concatenate": {"dim": "dimension"},
    "convolution": {
        "dim_numbers": "dimension_numbers",
        "stride": "window_strides",
        "pad": "padding",
        "lhs_dilate": "lhs_dilation",
        "rhs_dilate": "rhs_dilation",
        "reverse": "window_reversal",
    },
    "custom_call": {0: "call_target_name"},
    "dynamic_broadcast_in_dim": {"dims": "broadcast_dimensions"},
    "dynamic_iota": {"dim": "iota_dimension"},
    "dynamic_slice": {"sizes": "slice_sizes"},
    "einsum": {"config": "einsum_config"},
    "fft": {"type": "fft_type", "length": "fft_length"},
    "get_dimension_size": {"dim": "dimension"},
    "iota": {"dim": "iota_dimension"},
    "pad": {"low": "edge_padding_low", "high": "edge_padding_high", "interior": "interior_padding"},
    "reverse": {"dims": "dimensions"},
    "rng": {"distribution": "rng_distribution"},
    "rng_bit_generator": {"algorithm": "rng_algorithm"},
    "set_dimension_size": {"dim": "dimension"},
    "transpose": {"dims": "permutation"},
}
_RENAMED["dynamic_conv"] = _RENAMED["convolution"]
_RENAMED["unary_einsum"] = _RENAMED["einsum"]

Arguments = Sequence[tuple[bytes, Type, str]]  # the name in the text, the type, and the label


@dataclass
class _Parts:
    """An operation while it is being read. `count` is the number of results that it has names for."""

    name: str
    count: int
    at: Origin
    operands: list[Name] = field(default_factory=list)
    types: Sequence[Type] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)


def parse(data: bytes, file: str, first_line: int = 1) -> Module:
    return _Parser(data, file, first_line).module()


class _Parser(Reader):
    def module(self) -> Module:
        self._module = Module(self.origin)
        self._names: ChainMap[bytes, list[Name]] = ChainMap()
        self._labels: dict[Name, str] = {}
        while self.position < len(self.data):
            if self.take(b"{-#"):
                self.resources()
            elif alias := self.match(ALIAS):
                self.expect(b"=")
                self.aliases[alias[0]] = self.attribute()
            else:
                self._declaration()
        self.fill_resources()
        return self._module.labelled(self._labels)

    # Modules and functions

    def _declaration(self) -> None:
        at, generic, name = self.origin, self.at(b'"'), self.word("a module or a function")
        if name not in ("module", "builtin.module", "func.func", "sdy.mesh"):
            raise ModuleError(f"expected a module or a function, found {name!r}", at)
        if generic:
            self._generic_declaration(name, at)
        elif name == "func.func":
            self._function(at)
        else:
            if self.at(b"@"):
                self.symbol()
            if name == "sdy.mesh":  # one process has nothing to shard
                self.expect(b"=")
                self.skip_brackets()
                self.optional_dictionary()
            else:
                self._keyword_attributes()
                self._declarations()
        self.skip_location()

    def _declarations(self) -> None:
        self.expect(b"{")
        with self.nested():
            while not self.take(b"}"):
                self._declaration()

    def _generic_declaration(self, name: str, at: Origin) -> None:
        self.expect(b"(", b")")
        attributes, body = self._properties(), None
        if self.take(b"("):
            body = self._region(at=at) if name == "func.func" else self._declarations()  # type: ignore[func-returns-value]
            self.expect(b")")
        attributes |= self.optional_dictionary()
        self.expect(b":", b"(", b")", b"->", b"(", b")")
        if body:
            symbol, signature = attributes.get("sym_name"), attributes.get("function_type")
            if not isinstance(symbol, str) or not isinstance(signature, FunctionType):
                raise ModuleError("a function needs a sym_name and a function_type", at)
            self._module.define(symbol, body, signature.results)

    def _function(self, at: Origin) -> None:
        def result() -> Type:
            found = self.type()
            self.optional_dictionary()
            return found

        self.match(_VISIBILITY)
        symbol, arguments = self.symbol(), self._arguments()
        results = self.result_types(result) if self.take(b"->") else []
        self._keyword_attributes()
        self._module.define(symbol, self._region(arguments, at), results)

    def _keyword_attributes(self) -> dict[str, Any]:
        return self.optional_dictionary() if self.take(b"attributes") else {}

    def _properties(self) -> dict[str, Any]:
        if not self.take(b"<"):
            return {}
        properties = self.optional_dictionary()
        self.expect(b">")
        return properties

    # Regions and values

    def _arguments(self) -> Arguments:
        def argument() -> tuple[bytes, Type, str]:
            name = self.need(_USE, "an argument")[0]
            self.expect(b":")
            found = self.type()
            self.optional_dictionary()
            located = _NAMED_LOCATION.match(self.data, self.position)  # as JAX names them: loc("params['w']")
            self.skip_location()
            return name, found, (located[1] if located else name[1:] * name[1:2].isalpha()).decode(errors="replace")

        self.expect(b"(")
        return self.until(b")", argument)

    def _region(self, arguments: Arguments = (), at: Origin | None = None) -> Region:
        at = at or self.origin
        self.expect(b"{")
        if self.match(_LABEL):
            arguments = self._arguments() if self.at(b"(") else arguments
            self.expect(b":")
        self._names = self._names.new_child()
        names = [self._define(name, [each], at)[0] for name, each, _ in arguments]
        self._labels.update(zip(names, (label for *_, label in arguments)))
        operations: list[Operation] = []
        with self.nested():
            while (operation := self._operation()).name != "return":
                operations.append(operation)
        self.expect(b"}")
        self._names = self._names.parents
        return Region(names, operations, operation.operands, at)

    def _define(self, text: bytes, types: Sequence[Type], at: Origin) -> list[Name]:
        if text in self._names.maps[0]:
            raise ModuleError(f"{text.decode()} is defined twice", at)
        self._names[text] = names = [Name(each) for each in types]
        return names

    def _use(self) -> Name:
        found = _USE.match(self.data, self.position) or self.expected("a value")
        names, number = self._names.get(found[1], ()), int(found[2] or 0)
        if number >= len(names):
            self.fail(f"{found[0].decode()} is not defined")
        self.move(found.end())
        return names[number]

    def _uses(self) -> list[Name]:
        self.expect(b"(")
        return self.until(b")", self._use)

    # Operations

    def _operation(self) -> Operation:
        at, groups = self.origin, []
        if self.at(b"%"):
            groups = [
                (found[1], int(found[2] or 1)) for found in self.several(lambda: self.need(_DEFINITION, "a name"))
            ]
            self.expect(b"=")
        generic, name = self.at(b'"'), self.word("an operation")
        op = _Parts(_unprefixed(name), sum(count for _, count in groups), at)
        usual = _Parser._upstream if op.name.startswith(_UPSTREAM) else _Parser._short
        (_Parser._generic if generic else _FORMS.get(op.name, usual))(self, op)
        self.skip_location()
        if groups and op.count != len(op.types):
            raise ModuleError(f"{op.name} has {len(op.types)} results, but {op.count} names for them", at)
        results: list[Name] = []
        for text, count in groups:
            results += self._define(text, op.types[len(results) : len(results) + count], at)
        return Operation(op.name, op.operands, results or list(map(Name, op.types)), op.attributes, op.regions, at)

    def _generic(self, op: _Parts) -> None:
        op.operands, op.attributes = self._uses(), self._properties()
        op.regions = self.until(b")", self._region) if self.take(b"(") else []
        self._signature(op)

    def _signature(self, op: _Parts) -> None:
        """What ends most operations. A plain list of types ends with those of the results."""
        op.attributes |= self.optional_dictionary()
        self.expect(b":")
        if self.at(b"("):
            signature = self.function_type()
            inputs, op.types = list(signature.inputs), signature.results
        else:
            inputs = self.several(self.type)
            if self.take(b"->"):
                op.types = self.result_types(self.type)
            else:
                op.types = inputs[-op.count :] if op.count else []
                if op.name in ("complex", "tuple") or len(inputs) != len(op.operands):
                    return
        if (given := [name.type for name in op.operands]) != inputs:
            raise ModuleError(f"the operands of {op.name} are {listed(given)}, not {listed(inputs)}", op.at)

    def _short(self, op: _Parts) -> None:
        """Most short forms are a run of operands, ``key = value`` pairs and bare values."""

        def item() -> None:
            if self.at(b"%"):
                op.operands.append(self._use())
            elif key := self.match(_KEY):
                found.update(self._keyed(key[1].decode()))
            else:
                found[len(found)] = self.attribute(typed=False)

        found: dict[str | int, Any] = {0: self.attribute()} if self.at((b"@", b'"')) else {}
        if self.take(b"("):
            self.until(b")", item)
        if not self.at((b":", b"{")):
            self.several(item)
        renamed = _RENAMED.get(op.name, {})
        op.attributes = {renamed.get(key, str(key)): value for key, value in found.items()}
        if isinstance(op.attributes.get("value"), Literal):  # its type has ended the operation
            op.attributes |= self.optional_dictionary()
        else:
            self._signature(op)

    def _keyed(self, key: str) -> dict[Any, Any]:
        if key == "dim_numbers":
            return {key: self.convolution_dimensions()}
        value = self.attribute(typed=False)
        if key == "window" and isinstance(value, dict):
            return value
        if key in ("batching_dims", "contracting_dims"):
            self.expect(b"x")
            return {f"lhs_{key[:-5]}_dimensions": value, f"rhs_{key[:-5]}_dimensions": self.attribute()}
        if key == "format" and (bits := _FORMAT.fullmatch(str(value))):
            return {"exponent_bits": int(bits[1]), "mantissa_bits": int(bits[2])}
        return {key: value}

    # The forms that are not such a run

    def _return(self, op: _Parts) -> None:
        if self.at(b"%"):
            op.operands = self.several(self._use)
            self._signature(op)

    def _constant(self, op: _Parts) -> None:
        op.attributes = self.optional_dictionary()
        op.attributes["value"] = value = self.attribute()
        op.types = [value.type if isinstance(value, Literal) else self.fail("a constant must be dense or a resource")]

    def _arith_constant(self, op: _Parts) -> None:
        if self.at((b"dense", b"{")):
            return self._constant(op)
        value, of = (self.attribute(), PRED) if self.at((b"true", b"false")) else self.typed_number()
        op.attributes["value"], op.types = value, [TensorType((), of or self.expected("a type"))]

    def _upstream(self, op: _Parts) -> None:
        """``%x, %i : T``, ``slt, %a, %b : T``, ``%x[%i] : T`` or ``%x : T to U``. A result's type may go unsaid."""

        def item() -> None:
            if self.at(b"%"):
                op.operands.append(self._use())
                op.operands += self.until(b"]", self._use) if self.take(b"[") else []
            else:
                op.attributes[_BARE.get(op.name, "value")] = self.attribute(typed=False)

        if not self.at(b":"):
            self.several(item)
        if self.match(_FLAGS):
            self.skip_brackets()
        op.attributes |= self.optional_dictionary()
        stated = self.several(self.type) if self.take(b":") else []
        op.types = [self.type()] if self.match(_GIVES) else _implied(op.name, stated)

    def _assuming(self, op: _Parts) -> None:
        op.operands = [self._use()]
        op.types = self.result_types(self.type) if self.take(b"->") else []
        op.regions = [self._region()]

    def _dot_general(self, op: _Parts) -> None:
        self._short(op)
        op.attributes.setdefault("dot_dimension_numbers", dict(op.attributes))

    def _get_tuple_element(self, op: _Parts) -> None:
        op.operands = [self._use()]
        self.expect(b"[")
        op.attributes["index"] = self.integer()
        self.expect(b"]")
        self._signature(op)

    def _sharding(self, op: _Parts) -> None:
        op.operands = [self._use()]
        self.skip_brackets()
        self._signature(op)

    def _slice(self, op: _Parts) -> None:
        def bounds() -> tuple[int, int, int]:
            start = self.integer()
            self.expect(b":")
            return start, self.integer(), self.integer() if self.take(b":") else 1

        op.operands = [self._use()]
        self.expect(b"[")
        axes = self.until(b"]", bounds)
        for i, name in enumerate(("start_indices", "limit_indices", "strides")):
            op.attributes[name] = [axis[i] for axis in axes]
        self._signature(op)

    def _reduce(self, op: _Parts) -> None:
        def pair() -> tuple[Name, Name]:
            self.expect(b"(")
            operand = self._use()
            self.expect(b"init", b":")
            initial = self._use()
            self.expect(b")")
            return operand, initial

        pairs = self.several(pair)
        op.operands = [operand for operand, _ in pairs] + [initial for _, initial in pairs]
        applied = self.take(b"applies") and _unprefixed(self.need(WORD, "an operation")[0].decode())
        self.expect(b"across", b"dimensions", b"=")
        op.attributes["dimensions"] = self.attribute()
        self._signature(op)
        if applied:
            result = op.types[0] if op.types and isinstance(op.types[0], TensorType) else self.expected("a tensor")
            a, b, c = (Name(TensorType((), result.element)) for _ in range(3))
            op.regions = [Region([a, b], [Operation(applied, [a, b], [c], {}, [], op.at)], [c], op.at)]
        else:
            self.expect(b"reducer")
            groups = [self._arguments() for _ in pairs]
            op.regions = [
                self._region([each for side in (slice(1), slice(1, None)) for g in groups for each in g[side]])
            ]

    def _while(self, op: _Parts) -> None:
        def binding() -> bytes:
            name = self.need(_USE, "an argument")[0]
            self.expect(b"=")
            op.operands.append(self._use())
            return name

        self.expect(b"(")
        if names := self.until(b")", binding):
            self.expect(b":")
            op.types = self.several(self.type)
        op.attributes = self._keyword_attributes()
        for keyword in (b"cond", b"do"):
            self.expect(keyword)
            op.regions.append(self._region([(name, each, "") for name, each in zip(names, op.types)]))

    def _scan(self, op: _Parts) -> None:
        op.operands = self._uses()
        op.attributes["operandSegmentSizes"] = [len(op.operands)]
        self.expect(b"inits")
        op.operands += self._uses()
        self.expect(b"dimension", b"=")
        op.attributes |= {"dimension": self.integer()} | self._keyword_attributes()
        op.regions = [self._region()]
        self._signature(op)


_FORMS: dict[str, Callable[[_Parser, _Parts], None]] = {
    "arith.constant": _Parser._arith_constant,
    "chlo.constant": _Parser._constant,
    "chlo.scan": _Parser._scan,
    "constant": _Parser._constant,
    "dot_general": _Parser._dot_general,
    "get_tuple_element": _Parser._get_tuple_element,
    "reduce": _Parser._reduce,
    "return": _Parser._return,
    "sdy.reshard": _Parser._sharding,
    "sdy.sharding_constraint": _Parser._sharding,
    "shape.assuming": _Parser._assuming,
    "slice": _Parser._slice,
    "while": _Parser._while,
}


def _unprefixed(name: str) -> str:
    return "return" if name == "shape.assuming_yield" else name.removeprefix("stablehlo.").removeprefix("func.")


def _implied(name: str, stated: Sequence[Type]) -> Sequence[Type]:
    match name, stated:
        case "tensor.extract", [TensorType(element=of)]:
            return [TensorType((), of)]
        case "arith.cmpi", [TensorType(shape=shape)]:
            return [TensorType(shape, PRED)]
        case "shape.from_extents" | "shape.from_extent_tensor", _:
            return [SHAPE_TYPES[b"!shape.shape"]]
        case "tensor.dim" | "shape.const_size" | "shape.index_to_size" | "shape.size_to_index", _:
            return [SHAPE_TYPES[b"!shape.size"]]
    is_witness = name.startswith(("shape.cstr_", "shape.const_witness", "shape.assuming_all"))
    return [SHAPE_TYPES[b"!shape.witness"]] if is_witness else stated[-1:]
