"""Instructions for sizes, Python values and guards. Each is computed once, into a register of its own."""

from __future__ import annotations

import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NewType

import numpy as np

from stridewise.graph import sources
from stridewise.graph.nodes import Node
from stridewise.graph.sources import Field, Guard, Source
from stridewise.layout.device import DeviceArray
from stridewise.layout.dtypes import DType
from stridewise.runtime import cpython, link
from stridewise.runtime.machine import CALL_WORDS, Opcode, runtime
from stridewise.symbolic.guards import Condition
from stridewise.symbolic.sizes import Atom, Monomial, Operation, Poly, Size, Symbol, from_terms

Register = NewType("Register", int)

_OPERATIONS = {"//": Opcode.DIVIDE, "min": Opcode.MIN, "max": Opcode.MAX}
_RELATIONS = {"==": Opcode.EQUAL, "!=": Opcode.UNEQUAL, ">=": Opcode.AT_LEAST}
_LOW_HALF = (1 << 32) - 1


class Routine(bytes):
    """Code for the interpreter, and the objects whose addresses are in it."""

    keeps: list[object]


def assemble_guards(guards: Iterable[Guard], result: Source) -> Routine:
    """A routine that has no effects."""
    asm = Assembler()
    for guard in guards:
        asm.guard(guard)
    return asm.finish(asm.value(result))


class Assembler:
    def __init__(self) -> None:
        self.keeps: list[object] = []
        self.bound: dict[Atom, Register] = {}  # symbols that stand for the addresses of buffers go here too
        self.buffers: dict[Node, Register] = {}
        self._library = runtime().library
        self._code = array.array("i")
        self._constants: dict[int, Register] = {}
        self._registers, self._owned = 2, 0
        self._computed: dict[tuple[Opcode, int, int], Register] = {}
        self._sizes: dict[Size, Register] = {}
        self._values: dict[Source, Register] = {}
        self._tuples: set[Source] = set()
        self._functions: dict[str, Register] = {}

    def finish(self, result: Register) -> Routine:
        self.emit(Opcode.RETURN, result)
        words = [len(self._constants), self._registers, self._owned, *reversed(self._constants)]
        routine = Routine(array.array("q", words).tobytes() + self._code.tobytes())
        routine.keeps = self.keeps
        return routine

    # Instructions

    def emit(self, opcode: Opcode, a: int = 0, b: int = 0, into: Register | None = None) -> Register:
        target = self.fresh() if into is None else into
        self._code.extend((opcode, target, a, b))
        return target

    def fresh(self, count: int = 1) -> Register:
        self._registers += count
        return Register(self._registers - count)

    def compute(self, opcode: Opcode, a: Register, b: Register) -> Register:
        if (opcode, a, b) not in self._computed:
            self._computed[opcode, a, b] = self.emit(opcode, a, b)
        return self._computed[opcode, a, b]

    def const(self, value: int) -> Register:
        if not -(2**63) <= value < 2**63:
            return self.emit(Opcode.MULTIPLY, self.const(2**62), self.const(2))  # fails, as any overflow does
        return self._constants.setdefault(value, Register(-1 - len(self._constants)))

    def object(self, thing: object) -> Register:
        self.keeps.append(thing)
        return self.const(id(thing))

    def load(self, address: Register, offset: int, opcode: Opcode = Opcode.LOAD) -> Register:
        return self.compute(opcode, address, self.const(offset))

    def pack(self, words: Sequence[Register], room: int = 0) -> Register:
        target = self.emit(Opcode.PACK, 0, len(words), into=self.fresh(1 + max(len(words), room)))
        self._code.extend(words)
        return target

    def call(self, function: str, *args: Register) -> Register:
        """Call a function of the runtime, or of the C API."""
        if function not in self._functions:
            self._functions[function] = self.const(self._library.find(function) or link.address_of(function))
        return self.emit(Opcode.CALL, self._functions[function], self.pack(args, CALL_WORDS))

    def new(self, function: str, *args: Register) -> Register:
        """Call a function that returns a new reference, or null with an exception set."""
        made = self.call(function, *args)
        self.emit(Opcode.OWN, made)
        self._owned += 1
        return made

    def expect(self, status: Register, value: int) -> None:
        """Fail unless a C function returned this int."""
        self.emit(Opcode.EQUAL, self.emit(Opcode.AND, status, self.const(_LOW_HALF)), self.const(value))

    @contextmanager
    def only_if(self, flag: Register) -> Iterator[None]:
        """The block must end in failure or compute no size, since what it computes is remembered."""
        self.emit(Opcode.SKIP_IF_ZERO, flag)
        start = len(self._code)
        yield
        self._code[start - 1] = len(self._code) - start

    def guarded_by(self, address: Register) -> AbstractContextManager[None]:
        """`only_if` the bool at the address is true."""
        return self.only_if(self.emit(Opcode.LOAD8, address, self.const(0)))

    @contextmanager
    def temporaries(self) -> Iterator[None]:
        """The objects that the block makes are released at its end."""
        before = self._owned
        yield
        self.emit(Opcode.DISOWN, 0, self._owned - before)

    # Sizes

    def size(self, size: Size) -> Register:
        if not isinstance(size, Poly):
            return self.const(size)
        if size not in self._sizes:
            total, *rest = (self._term(*term) for term in sorted(size.terms.items(), key=lambda term: -len(term[0])))
            for term in rest:
                total = self.compute(Opcode.ADD, total, term)
            self._sizes[size] = total
        return self._sizes[size]

    def sizes(self, sizes: Sequence[Size]) -> Register:
        return self.pack([self.size(size) for size in sizes])

    def _term(self, monomial: Monomial, factor: int) -> Register:
        result, *rest = [*map(self._atom, monomial), *[self.const(factor)] * (factor != 1 or not monomial)]
        for other in rest:
            result = self.compute(Opcode.MULTIPLY, result, other)
        return result

    def _atom(self, atom: Atom) -> Register:
        if atom not in self.bound:
            if isinstance(atom, Operation):
                self.bound[atom] = self.compute(_OPERATIONS[atom.op], self.size(atom.a), self.size(atom.b))
            else:
                assert isinstance(atom, Symbol)
                definition = atom.definition
                assert isinstance(definition, Field | Poly | int), f"nothing gives {atom} a value"
                self.bound[atom] = self._field(definition) if isinstance(definition, Field) else self.size(definition)
        return self.bound[atom]

    def _field(self, field: Field) -> Register:
        owner = self.value(field.source)
        match field.name:
            case "int":
                number = self.call("PyLong_AsLongLong", owner)
                self.emit(Opcode.EQUAL, self.call("PyErr_Occurred"), self.const(0))
                return number
            case "shape" | "strides":
                words = self.load(owner, cpython.SHAPE if field.name == "shape" else cpython.STRIDES)
                return self.load(words, 8 * field.axis)
            case "address":
                return self.load(owner, cpython.DATA)
            case "payload":
                return self.compute(Opcode.ADD, owner, self.const(cpython.PAYLOAD))
            case "id":
                return owner
            case "writeable":
                return self._writeable(owner)

    def _writeable(self, ndarray: Register) -> Register:
        return self.compute(Opcode.AND, self.load(ndarray, cpython.FLAGS, Opcode.LOAD32), self.const(cpython.WRITEABLE))

    # Python values

    def value(self, value: Source) -> Register:
        pending = [value]  # a chain of scalar arithmetic may be longer than Python's stack
        while pending:
            missing = [arg for arg in getattr(pending[-1], "args", ()) if arg not in self._values]
            if missing:
                pending += missing
            elif (ready := pending.pop()) not in self._values:
                self._values[ready] = self._make(ready)
        return self._values[value]

    def _make(self, value: Source) -> Register:
        match value:
            case sources.Arguments():
                return Register(int(value.keywords))
            case sources.Known():
                return self.object(value.object)
            case sources.Item() if value.owner in self._tuples:
                return self.load(self.value(value.owner), cpython.TUPLE_ITEMS + 8 * value.key)
            case sources.Item():
                return self.new("PyObject_GetItem", self.value(value.owner), self.object(value.key))
            case sources.Attribute():
                return self.new("PyObject_GetAttr", self.value(value.owner), self.object(value.name))
            case sources.Call():
                return self.apply(value.function, [self._values[arg] for arg in value.args])
            case sources.Integer():
                return self.new("PyLong_FromLongLong", self.size(value.size))
            case sources.Buffer(scalar=False):
                return self.buffers[value.memory]
            case sources.Buffer():
                owner = self.buffers[value.memory]
                return self.new(
                    "PyArray_Scalar", self.load(owner, cpython.DATA), self.object(value.memory.dtype), owner
                )
            case sources.Window():
                base = self.value(value.base)
                address = self.compute(Opcode.ADD, self.load(base, cpython.DATA), self.size(value.offset))
                flags = self._writeable(base) if value.writeable else self.const(0)
                return self.window(value.dtype, value.shape, value.strides, address, flags, base)
        raise TypeError(type(value))

    def apply(self, function: Any, args: Sequence[Register]) -> Register:
        packed = self.new("new_tuple", self.pack(args), self.const(len(args)))
        return packed if function is None else self.new("PyObject_CallObject", self.object(function), packed)

    def window(
        self,
        dtype: DType,
        shape: Sequence[Size],
        strides: Sequence[Size],
        address: Register,
        flags: Register,
        base: Register,
    ) -> Register:
        layout = self.sizes([*shape, *strides])
        return self.new("new_window", self.object(dtype), self.const(len(shape)), layout, address, flags, base)

    # Guards

    def guard(self, guard: Guard) -> None:
        match guard:
            case Condition(size=Poly() as size):
                left = from_terms({monomial: factor for monomial, factor in size.terms.items() if factor > 0})
                self.emit(_RELATIONS[guard.relation], self.size(left), self.size(left - size))
            case sources.Is():
                self.emit(Opcode.EQUAL, self.value(guard.source), self.object(guard.object))
            case sources.Equals():
                self._equals(self.value(guard.source), guard.object)
            case sources.HasType():
                self._has_type(guard.source, guard.type)
            case sources.HasLength():
                self.emit(Opcode.EQUAL, self.load(self.value(guard.source), cpython.LENGTH), self.const(guard.length))
                if isinstance(guard.source, sources.Arguments) and not guard.source.keywords:
                    self._tuples.add(guard.source)
            case sources.IsArray():
                self._has_type(guard.source, DeviceArray if guard.on_gpu else np.ndarray)
                ndarray = self.value(guard.source)
                self.emit(Opcode.EQUAL, self.load(ndarray, cpython.RANK, Opcode.LOAD32), self.const(guard.rank))
                self._equals(dtype := self.load(ndarray, cpython.DESCRIPTOR), guard.dtype)
                # Equality sees neither metadata, nor that `long` and `long long` have different scalar types.
                self.emit(Opcode.EQUAL, self.load(dtype, cpython.TYPE), self.object(type(guard.dtype)))
                self.emit(Opcode.EQUAL, self.load(dtype, cpython.METADATA), self.const(0))
            case sources.Fits():
                self.size(guard.size)
            case sources.Apart():
                spans = [word for span in (*guard.written, *guard.others) for word in span]
                counts = self.const(len(guard.written)), self.const(len(spans) // 3)
                self.emit(Opcode.EQUAL, self.call("apart", self.sizes(spans), *counts), self.const(1))

    def _has_type(self, value: Source, kind: type) -> None:
        self.emit(Opcode.EQUAL, self.load(self.value(value), cpython.TYPE), self.object(kind))
        if kind is tuple:
            self._tuples.add(value)

    def _equals(self, thing: Register, other: Any) -> None:
        self.expect(self.call("PyObject_RichCompareBool", thing, self.object(other), self.const(cpython.PY_EQ)), 1)
