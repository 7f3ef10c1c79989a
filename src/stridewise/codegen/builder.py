"""Functions in LLVM IR: control flow, memory and calls. Addresses are int64 values, and count bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from stridewise.codegen.target import Target
from stridewise.codegen.vec import Vec, constant, suffix_of, type_of
from stridewise.layout.dtypes import BOOL, I64, U8, DType

Int = Vec | int


class Module:
    """Functions that are compiled together. ``str()`` gives the IR."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.is_scalar = False  # then it leaves hoisting and the like to LLVM
        self.exports: list[str] = []
        self.imports: set[str] = set()
        self._declarations: dict[str, str] = {}
        self._functions: dict[str, Builder] = {}

    def function(self, name: str, *params: DType | tuple[DType, int], export: bool = True) -> Builder:
        """Start a function, never inlined. A parameter is a dtype, or a dtype and its lanes."""
        if export:
            self.exports.append(name)
        return self.add(Builder(self, name, [p if isinstance(p, tuple) else (p, 1) for p in params]))

    def add(self, function: Builder) -> Builder:
        self._functions[function.name] = function
        return function

    def __len__(self) -> int:
        return len(self._functions)

    def defines(self, name: str) -> bool:
        return name in self._functions

    def declare(self, name: str, text: str) -> None:
        if not self.defines(name):
            self._declarations[name] = text
            if text.startswith("declare") and not name.startswith("llvm."):
                self.imports.add(name)

    def __str__(self) -> str:
        return "\n".join([*self._declarations.values(), *map(str, self._functions.values())])


class Var:
    """A variable. It lives in a register once SROA has run."""

    def __init__(self, k: Builder, first: Vec) -> None:
        self._k, self.dtype, self.lanes = k, first.dtype, first.lanes
        # LLVM takes more bools than a register holds from one block to the next a lane at a time.
        self._held = U8 if self.dtype == BOOL and self.lanes > k.target.vector_bytes else self.dtype
        self._slot = k.allocate(type_of(self._held, self.lanes))
        self.value = first

    @property
    def value(self) -> Vec:
        held = self._k.assign(self._held, self.lanes, f"load {type_of(self._held, self.lanes)}, ptr {self._slot}")
        return held.to(self.dtype)

    @value.setter
    def value(self, new: Vec | float) -> None:
        new = new.splat(self.lanes) if isinstance(new, Vec) else self._k.const(new, self.dtype, self.lanes)
        if new.dtype != self.dtype:
            raise TypeError(f"a {self.dtype} variable can't hold {new.dtype}")
        self._k.emit(f"store {new.to(self._held)}, ptr {self._slot}")


class Builder:
    """One function under construction. A ``with`` block emits its body once, under run-time control."""

    def __init__(self, module: Module, name: str, params: Sequence[tuple[DType, int]]) -> None:
        self.module, self.name, self.target = module, name, module.target
        self.args = [Vec(self, dtype, lanes, f"%arg{i}") for i, (dtype, lanes) in enumerate(params)]
        self._returns = "void"
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def head(self) -> str:
        linkage = "" if self.name in self.module.exports else "internal "
        return f"define {linkage}{self._returns} @{self.name}({', '.join(map(str, self.args))}) noinline nounwind"

    def __str__(self) -> str:
        last = "ret void" if self._returns == "void" else "unreachable"
        return "\n  ".join([self.head() + " {", *self._entry, *self._lines, last]) + "\n}"

    # Instructions

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def emit(self, instruction: str) -> None:
        self._lines.append(instruction)

    def define(self, instruction: str) -> str:
        """Emit an instruction and return the name of its result."""
        name = self._fresh("%v")
        self._lines.append(f"{name} = {instruction}")
        return name

    def assign(self, dtype: DType, lanes: int, instruction: str) -> Vec:
        return Vec(self, dtype, lanes, self.define(instruction))

    def const(self, value: float | Sequence[float], dtype: DType = I64, lanes: int = 1) -> Vec:
        return constant(self, value, dtype, lanes)

    def int64(self, value: Int) -> Vec:
        return value if isinstance(value, Vec) else self.const(value)

    def var(self, first: Int) -> Var:
        return Var(self, self.int64(first))

    # Calls

    def intrinsic(self, name: str, dtype: DType, lanes: int, *args: Vec) -> Vec:
        return self.call(name, *args, returns=dtype, lanes=lanes)

    def invoke(self, callee: str, returns: str, *args: Vec | str) -> str:
        """Call a function by name, with types and arguments spelt as in IR."""
        types = ", ".join(a.type if isinstance(a, Vec) else a.rsplit(" ", 1)[0] for a in args)
        self.module.declare(callee, f"declare {returns} @{callee}({types})")
        text = f"call {returns} @{callee}({', '.join(map(str, args))})"
        if returns != "void":
            return self.define(text)
        self.emit(text)
        return ""

    def call(self, callee: str | Vec, *args: Int, returns: DType = I64, lanes: int = 1) -> Vec:
        """Call a function of this module, a symbol that the linker knows, or an address."""
        values, result = [self.int64(a) for a in args], type_of(returns, lanes)
        if isinstance(callee, str):
            return Vec(self, returns, lanes, self.invoke(callee, result, *values))
        return self.assign(returns, lanes, f"call {result} {self.pointer(callee)[4:]}({', '.join(map(str, values))})")

    def run(self, callee: str | Vec, *args: Int) -> None:
        """Call a function that returns nothing."""
        values = [self.int64(a) for a in args]
        if isinstance(callee, str):
            self.invoke(callee, "void", *values)
        else:
            self.emit(f"call void {self.pointer(callee)[4:]}({', '.join(map(str, values))})")

    def address_of(self, symbol: str) -> Vec:
        return self.assign(I64, 1, f"ptrtoint ptr @{symbol} to i64")

    def external(self, symbol: str) -> Vec:
        """The address of a variable that the linker knows."""
        self.module.declare(symbol, f"@{symbol} = external global i8")
        self.module.imports.add(symbol)
        return self.address_of(symbol)

    # Control flow

    @contextmanager
    def prologue(self) -> Iterator[None]:
        """The block is emitted at the start of the function. It may not branch."""
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    def label(self, word: str) -> str:
        return self._fresh(word)

    def place(self, label: str) -> None:
        self._fall_into(label)

    def goto(self, label: str) -> None:
        self.emit(f"br label %{label}")
        self._start(self._fresh("dead"))

    def goto_if(self, condition: Vec, label: str, likely: bool | None = None) -> None:
        self._branch(condition, label, rest := self._fresh("stay"), likely)
        self._start(rest)

    def _start(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def _fall_into(self, label: str) -> None:
        self.emit(f"br label %{label}")
        self._start(label)

    def _branch(self, condition: Vec, yes: str, no: str, likely: bool | None = None) -> None:
        odds = "" if likely is None else f', !prof !{{!"branch_weights", i32 {999 * likely}, i32 {999 * (not likely)}}}'
        self.emit(f"br {condition}, label %{yes}, label %{no}{odds}")

    def ret(self, value: Int | None = None) -> None:
        if value is not None:
            value = self.int64(value)
            self._returns = value.type
        self.emit(f"ret {'void' if value is None else value}")
        self._start(self._fresh("dead"))

    @contextmanager
    def when(self, condition: Vec, likely: bool | None = None) -> Iterator[None]:
        body, after = self._fresh("then"), self._fresh("endif")
        self._branch(condition, body, after, likely)
        self._start(body)
        yield
        self._fall_into(after)

    @contextmanager
    def forever(self) -> Iterator[Callable[[Vec], None]]:
        """A loop. It yields a function that leaves the loop if its argument is true."""
        head, after = self._fresh("loop"), self._fresh("done")

        self._fall_into(head)
        yield lambda condition: self.goto_if(condition, after)
        self.emit(f"br label %{head}")
        self._start(after)

    @contextmanager
    def loop(self, start: Int, stop: Int, step: Int = 1) -> Iterator[Vec]:
        """``for i in range(start, stop, step)``, for a positive step."""
        counter = self.var(start)
        with self.when(self.int64(start) < stop, likely=True), self.forever() as leave_if:
            i = counter.value
            yield i
            counter.value = following = self.assign(I64, 1, f"add nsw {i}, {self.int64(step).name}")
            leave_if(following >= stop)

    def switch(self, value: Vec, cases: Mapping[int, Callable[[], None]]) -> None:
        """Run the case that `value` names, which must be one of them."""
        labels, never, after = {key: self._fresh("case") for key in cases}, self._fresh("never"), self._fresh("end")
        table = " ".join(f"{value.type} {int(key)}, label %{label}" for key, label in labels.items())
        self.emit(f"switch {value}, label %{never} [{table}]")
        for key, body in cases.items():
            self._start(labels[key])
            body()
            self.emit(f"br label %{after}")
        self._start(never)
        self.emit("unreachable")
        self._start(after)

    # Memory. Nothing is assumed about alignment, and a bool takes a byte only once it is converted to one.

    def allocate(self, type_: str) -> str:
        name = self._fresh("%slot")
        self._entry.append(f"{name} = alloca {type_}")
        return name

    def stack(self, size: int) -> Vec:
        """The address of `size` bytes in this function's frame, aligned for any vector."""
        slot = self.allocate(f"[{size} x i8], align {self.target.vector_bytes}")
        return self.assign(I64, 1, f"ptrtoint ptr {slot} to i64")

    def table(self, name: str, values: Sequence[float], dtype: DType) -> Vec:
        """The address of read-only data, defined once in the module."""
        items = self.const([*values, 0], dtype).name[1:-1]
        text = f"@table.{name} = private constant [{len(values) + 1} x {type_of(dtype)}] [{items}], align 64"
        self.module.declare(f"table.{name}", text)
        return self.address_of(f"table.{name}")

    def variable(self, name: str, size: int) -> Vec:
        """The address of `size` zeroed bytes that the module exports as `name`."""
        if name not in self.module.exports:
            self.module.exports.append(name)
            self.module.declare(name, f"@{name} = global [{size} x i8] zeroinitializer, align 128")
        return self.address_of(name)

    def pointer(self, address: Int, offset: Int = 0) -> str:
        name = self.define(f"inttoptr {self.int64(address)} to ptr")
        if isinstance(offset, Vec) or offset:
            name = self.define(f"getelementptr i8, ptr {name}, {self.int64(offset)}")
        return f"ptr {name}"

    def load(
        self,
        address: Int,
        offset: Int = 0,
        dtype: DType = I64,
        lanes: int = 1,
        mask: Vec | None = None,
        *,
        family: int | None = None,
    ) -> Vec:
        """Read adjacent elements. Lanes outside the mask are not touched, and come back as zero."""
        pointer, type_ = self.pointer(address, offset), type_of(dtype, lanes)
        if mask is None:
            return self.assign(dtype, lanes, f"load {type_}, {pointer}, align 1{_tag(family)}")
        name = f"llvm.masked.load.{suffix_of(dtype, lanes)}.p0"
        return Vec(self, dtype, lanes, self.invoke(name, type_, pointer, "i32 1", mask, self.const(0, dtype, lanes)))

    def store(
        self, value: Int, address: Int, offset: Int = 0, mask: Vec | None = None, *, family: int | None = None
    ) -> None:
        value, pointer = self.int64(value), self.pointer(address, offset)
        if mask is None:
            self.emit(f"store {value}, {pointer}, align 1{_tag(family)}")
        else:
            name = f"llvm.masked.store.{suffix_of(value.dtype, value.lanes)}.p0"
            self.invoke(name, "void", value, pointer, "i32 1", mask)

    def stream(self, value: Vec, address: Int, offset: Int = 0) -> None:
        """Store past the caches, at an address aligned for a vector. Other threads see it after a `fence`."""
        pointer = self.pointer(address, offset)
        self.emit(f"store {value}, {pointer}, align {self.target.vector_bytes}, !nontemporal !{{i32 1}}")

    def fence(self) -> None:
        if self.target.architecture == "x86_64":
            self.invoke("llvm.x86.sse.sfence", "void")

    def pause(self) -> None:
        """Tell the core that this is a spin loop."""
        if self.target.architecture == "x86_64":
            self.invoke("llvm.x86.sse2.pause", "void")
        elif self.target.architecture == "aarch64":
            self.invoke("llvm.aarch64.isb", "void", "i32 15")

    def prefetch(self, address: Int, offset: Int = 0, write: bool = False, locality: int = 3) -> None:
        hints = f"i32 {int(write)}", f"i32 {locality}", "i32 1"
        self.invoke("llvm.prefetch.p0", "void", self.pointer(address, offset), *hints)

    # Atomics, on int64 words

    def atomic_load(self, address: Int, offset: int = 0) -> Vec:
        return self.assign(I64, 1, f"load atomic i64, {self.pointer(address, offset)} acquire, align 8")

    def atomic_store(self, value: Int, address: Int, offset: int = 0) -> None:
        self.emit(f"store atomic {self.int64(value)}, {self.pointer(address, offset)} release, align 8")

    def atomic(self, operation: str, value: Int, address: Int, offset: int = 0) -> Vec:
        """Apply `add` or `xchg` to a word, and return what it held."""
        return self.assign(
            I64, 1, f"atomicrmw {operation} {self.pointer(address, offset)}, {self.int64(value)} seq_cst"
        )

    def swap_if(self, old: Int, new: Int, address: Int, offset: int = 0) -> Vec:
        """Replace a word if it holds `old`, and return whether it did."""
        pointer = self.pointer(address, offset)
        pair = self.define(f"cmpxchg {pointer}, {self.int64(old)}, {self.int64(new)} seq_cst seq_cst")
        return self.assign(BOOL, 1, f"extractvalue {{i64, i1}} {pair}, 1")


def _tag(family: int | None) -> str:
    """Tells LLVM that accesses of different families never overlap."""
    kind = f'!{{!"family{family}", !{{!"memory"}}, i64 0}}'
    return "" if family is None else f", !tbaa !{{{kind}, {kind}, i64 0}}"
