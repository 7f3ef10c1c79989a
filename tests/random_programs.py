"""Random NumPy programs on random layouts and sizes, from the lines in `random_grammar`.

Each line is run as it is drawn, so the next can fit the shapes so far. ``python tests/random_programs.py MINUTES
[FIRST_SEED]`` runs many, each batch in a child so that a crash is reported too, on 1 to 4 threads, and with results and
temporary memory against unreadable pages, as arguments always are. It prints the fewest lines that show each fault.
"""

import ast
import copy
import ctypes
import math
import mmap
import os
import random
import re
import signal
import sys
import time
import warnings

import ml_dtypes
import numpy as np
import random_grammar as grammar
from fenced_memory import fenced_allocations
from judge import judge

import stridewise as sw
from stridewise.layout.dtypes import kind
from stridewise.runtime import memory
from stridewise.testing import LAYOUTS, place

DTYPES = [*["float32"] * 7, *["float64"] * 3, "float16", "bool", "int8", "uint8", "int16", "uint16", "int32", "int32"]
DTYPES += ["uint32", "int64", "uint64", "bfloat16", ">f4", ">i2"]
GLOBALS = {"np": np, "bfloat16": ml_dtypes.bfloat16}
SMALL, LARGE, HUGE = 20_000, 200_000, 2_000_000  # elements: then threads and tiles come in, and then streaming stores
MOST_MULTIPLICATIONS = 10**8  # NumPy's integer products are slow
BATCH = 500


class Slots(dict):
    """What goes in the slots of one line. Each is drawn when it is first needed, by the method of its name."""

    def __init__(self, program, name):
        super().__init__(v=name)
        self.program, self.rng = program, program.rng

    def __missing__(self, slot):
        name = slot.rstrip("2")
        self[slot] = self.rng.choice(grammar.WORDS[name].split()) if name in grammar.WORDS else getattr(self, name)()
        return self[slot]

    def _array(self, kinds):
        names = self.program.arrays + self.program.arrays[-2:] * 2
        return self.rng.choice([name for name in names if self._kind(name) in kinds])

    def _kind(self, name):
        return kind(np.asarray(eval(name, self.program.values)).dtype)

    def _rank(self):
        return self.program.values[self["x"]].ndim

    def x(self):
        return self._array("biuf")

    y = x

    def z(self):
        return self._array("c")

    def any(self):
        """An array that may be complex, in the place of `x`."""
        return self.setdefault("x", self._array("biufc"))

    def operand(self):
        return self.x() if self.rng.random() < 0.7 else self.rng.choice(["n", "t", "2", "0.5", "3", "True"])

    def small(self, slot="x", dtypes=("float32", "float32", "float64", "int32", "int64")):
        """Small whole numbers, in the shape of `x`. If it is such already, a kernel reads it as it lies."""
        x = self[slot]
        if x in self.program.whole and self.program.values[x].dtype.name in dtypes:
            return x
        return f"({x} > 1).astype({self.rng.choice(dtypes)!r})"

    def small_y(self):
        return self.small("y")

    def floats(self):
        return self.small("x", ("float32", "float64"))

    def integers(self, slot="x"):
        return self[slot] if self._kind(self[slot]) in "iu" else f"({self[slot]} > 0).astype('uint8')"

    def integers_y(self):
        return self.integers("y")

    def dtype(self):
        """One that every value of `x` converts to in a defined way."""
        name = self.rng.choice([d for d in DTYPES if kind(np.dtype(d)) in "fb" or self._kind(self["x"]) != "f"])
        return name if name in GLOBALS else repr(name)

    def axis(self):
        return self.rng.randrange(-self._rank(), self._rank())

    def over(self):
        axis = self.rng.choice([None, self.axis(), self.axis(), (self.axis(), self.axis())])
        return f"axis={axis}, keepdims={self.rng.random() < 0.6}"

    def permutation(self):
        return self.rng.sample(range(self._rank()), self._rank())

    def shape(self):
        shapes = "-1", "{x}.shape[0], -1", "-1, {x}.shape[-1]", "-1, 2", "3, -1", "{x}.shape[::-1]"
        return self.rng.choice(shapes).format_map(self)

    def key(self, steps=("::-1", "::2", "1::3", "-2::-2")):
        items = [":", ":", ":", "1:", ":-1", "n:", ":n", "-n:", "0", "-1", "n", "1:-1", *steps]
        key = [self.rng.choice(items) for _ in range(self.rng.randint(0, self._rank()))]
        for extra in ("None", "..."):
            if self.rng.random() < 0.25 or not key:
                key.insert(self.rng.randint(0, len(key)), extra)
        return ", ".join(key)

    def source(self, key="key2"):
        """A value to write to `x`, which may overlap it."""
        value = self.rng.choice([self.operand(), self.operand(), f"{self['x']}[{self[key]}]"])
        if self._kind(self["x"]) in "iu" and self._kind(value) == "f":
            raise TypeError
        return value

    # NumPy's 1-d assignment between overlapping views of different steps is not as if the value were read first.
    def unit_key(self):
        return self.key(steps=())

    def unit_source(self):
        value = self.source("unit_key2")
        return f"np.copy({value})" if value in self.program.arrays else value

    def _indices(self, length):
        choices = f"np.arange(7) * n % {length}", f"-1 - np.arange({length})[::2]", "np.array([[0, -1], [-1, 0]])"
        return self.rng.choice([*choices, f"np.minimum(({self.y()} > 0).ravel()[:40] * 5, {length} - 1)"])

    def rows(self):
        return self._indices(f"len({self['x']})")

    def columns(self):
        return self._indices(f"{self['x']}.shape[-1]")


class Program:
    def __init__(self, rng):
        self.rng, self.lines, self.rtol = rng, [], 0
        [self.size] = rng.choices([SMALL, LARGE, HUGE], [69, 30, 1])
        self.largest = 3 * max(self.size, LARGE)  # of any value; broadcasts and products can ask for far more
        self.rank = rng.choice([1, 2, 2, 2, 3, 3, 4])
        self.specs = [self._spec(full=not i) for i in range(rng.randint(1, 3))]
        self.arrays = [f"a{i}" for i in range(len(self.specs))]
        self.parameters = [*self.arrays, "n", "t"]
        self.has_whole_arguments = rng.random() < 0.35
        self.whole = set(self.arrays if self.has_whole_arguments else ())  # the names of small whole numbers
        self.first_args = self.arguments()
        self.values = GLOBALS | dict(zip(self.parameters, map(copy.copy, self.first_args)))
        for _ in range(rng.randint(1, 9)):
            self._grow(*zip(*grammar.WEIGHTS))
        self.results = sorted({self.arrays[-1], *rng.sample(self.arrays, min(len(self.arrays), rng.randint(0, 2)))})
        if rng.random() < 0.1 and self._grow([grammar.ENDINGS], [1]):
            self.results, self.rtol = self.arrays[-1:], 2e-3  # NumPy sums an outer axis one by one, in float32

    def _spec(self, full):
        rng, axes = self.rng, list(range(self.rank))
        if not full and rng.random() < 0.5:
            axes = [axis if rng.random() < 0.8 else None for axis in axes[rng.randrange(self.rank + 1) :]]
        return axes, rng.choice(DTYPES), rng.choice(LAYOUTS) if rng.random() < 0.6 else "dense"

    def _sizes(self):
        rng = self.rng
        sizes = [rng.choice([0, 1, 1, 2, 3, 3, 4, 8, 16, *rng.sample(range(2, 70), 12)]) for _ in range(self.rank)]
        if self.rank > 1 and rng.random() < 0.3:
            sizes[-1] = sizes[-2]
        while math.prod(sizes) > SMALL:
            sizes[sizes.index(max(sizes))] //= 2
        if self.size > SMALL:
            long = rng.sample(range(self.rank), rng.randint(1, min(2, self.rank)))
            rest = math.prod(n or 1 for axis, n in enumerate(sizes) if axis not in long)  # an argument may lack the 0
            for axis in long:
                sizes[axis] = int((rng.randint(self.size // 6, self.size) / rest) ** (1 / len(long)))
        return sizes

    def arguments(self):
        rng, sizes, arrays = self.rng, self._sizes(), []
        data = np.random.default_rng(rng.getrandbits(32))
        for axes, dtype, layout in self.specs:
            shape = [1 if axis is None else sizes[axis] for axis in axes]
            values = data.standard_normal(shape) * 20
            if self.has_whole_arguments:
                values = data.integers(-2, 4, shape)
            elif kind(np.dtype(dtype)) != "f":
                values = np.int64(values) // 4
            elif rng.random() < 0.3:
                values = np.where(data.random(shape) < 0.03, data.choice([np.nan, np.inf, -0.0, 1e-40], shape), values)
            values = np.asarray(values).astype(dtype)
            if layout == "broadcast" and values.ndim and values.size:
                arrays.append(np.broadcast_to(values[:1], values.shape))
            else:
                arrays.append(place(values, layout).array)
        return *arrays, rng.randint(0, 5), rng.uniform(-3, 3)

    def _grow(self, kinds, weights):
        """Add a line that NumPy accepts, if one turns up."""
        for _ in range(20):
            [templates], slots = self.rng.choices(kinds, weights), Slots(self, name := f"v{len(self.lines)}")
            template = self.rng.choice(templates)
            writes = templates is grammar.WRITES
            try:
                line = (template if writes or "{v}" in template else "{v} = " + template).format_map(slots)
                if templates is grammar.PRODUCTS and self._is_slow_product(slots):
                    continue
                with np.errstate(all="ignore"), warnings.catch_warnings(action="error"), self._modest():
                    exec(line, self.values)
            except (ValueError, TypeError, IndexError, AttributeError, OverflowError, MemoryError, Warning):
                continue
            if writes:
                self.whole.clear()
            elif kind(self.values[name].dtype) and self.values[name].size <= self.largest:
                self.arrays.append(name)
                if templates is grammar.VIEWS and slots["x"] in self.whole:
                    self.whole.add(name)
            else:
                continue
            self.lines.append(line)
            return True
        return False

    def _is_slow_product(self, slots):
        return "y" in slots and max(self.values[slots[x]].size for x in "xy") ** 1.5 > MOST_MULTIPLICATIONS

    def _modest(self):
        return fenced_allocations(32 * self.largest)

    @property
    def source(self):
        body = [*self.lines, f"return {', '.join(self.results)}"]
        return f"def f({', '.join(self.parameters)}):\n" + "".join(f"    {line}\n" for line in body)

    def _function(self):
        """Each operand gets a name, or NumPy would reuse a large one for the result, and so change its order."""
        tree = ast.parse(self.source)
        for number, node in enumerate([node for node in ast.walk(tree) if isinstance(node, ast.BinOp)]):
            for side in "left", "right":
                setattr(node, side, ast.NamedExpr(ast.Name(f"_{side}{number}", ast.Store()), getattr(node, side)))
        exec(compile(ast.fix_missing_locations(tree), "<program>", "exec"), scope := dict(GLOBALS))
        return scope["f"]

    def _is_modest(self, args):
        try:
            with warnings.catch_warnings(action="ignore"), self._modest():
                results = self._function()(*map(copy.copy, args))
        except Exception as error:
            return not isinstance(error, MemoryError)
        return all(np.size(x) <= 4 * self.largest for x in (results if isinstance(results, tuple) else [results]))

    def _fault(self, calls, wrap, strict=True, **options):
        """What the first call that goes wrong raises. NumPy may raise too, for other sizes than the first."""
        function = self._function()
        compiled = wrap(sw.jit(function, strict=strict, **options))
        for args, at_end in calls:
            fenced = at_end and (strict or all(map(np.size, args)))  # NumPy reads past some empty arrays
            try:
                judge(function, *args, compiled=compiled, at_end=fenced, raises=None, rtol=self.rtol)
            except Exception as error:
                if strict and isinstance(error, sw.Error) and re.search(grammar.DECLINED, str(error)):
                    with warnings.catch_warnings(action="ignore", category=sw.FallbackWarning):
                        return self._fault(calls, wrap, strict=False, **options)
                layouts = [(x.dtype, x.shape, x.strides) if isinstance(x, np.ndarray) else x for x in args]
                error.add_note(f"{self.source}{layouts} {options}")
                return error
        return None

    def _simpler(self):
        changes = [{"lines": self.lines[:i] + self.lines[i + 1 :]} for i in reversed(range(len(self.lines)))]
        first = min(self.results, key=self.arrays.index)
        earlier = self.arrays[: self.arrays.index(first) + (len(self.results) > 1)]
        for change in [
            *({"results": [name]} for name in {*earlier, *self.results} if [name] != self.results),
            *changes,
        ]:
            vars(simpler := copy.copy(self)).update(change)
            yield simpler

    def check(self, backend="cpu", wrap=lambda compiled: compiled):
        """Judge three calls, each with other values and sizes. A fault is raised for the least program that has it."""
        every = self.first_args, self.arguments(), self.arguments()
        calls = [(args, self.rng.random() < 0.7) for args in filter(self._is_modest, every)]
        options = {"backend": backend, "static_sizes": self.rng.random() < 0.1}
        program, fault = self, self._fault(calls, wrap, **options)
        while fault:
            attempts = ((simpler, simpler._fault(calls, wrap, **options)) for simpler in program._simpler())
            if not (same := next((pair for pair in attempts if type(pair[1]) is type(fault)), None)):
                raise fault
            program, fault = same


def run_batch(progress, deadline):
    """Check programs from `progress.seed` on. This is a child, so `progress` is all that its parent sees."""
    memory.SMALLEST = 1 << 62  # every result goes to NumPy's current allocator, and none to our pool
    for _ in range(BATCH):
        if time.monotonic() > deadline:
            return
        signal.alarm(600)
        sw.set_num_threads(1 + progress.seed % 4)
        try:
            Program(random.Random(progress.seed)).check(wrap=fenced_allocations())
        except Exception as error:
            progress.failed += 1
            print(f"seed {progress.seed}: {error!r:.400}", *getattr(error, "__notes__", ()), sep="\n", flush=True)
        progress.seed += 1


class Progress(ctypes.Structure):
    _fields_ = (("seed", ctypes.c_int64), ("failed", ctypes.c_int64))


def main(minutes, first=0):
    os.environ["STRIDEWISE_CACHE_DIR"] = os.devnull
    deadline = time.monotonic() + 60 * float(minutes)
    progress = Progress.from_buffer(mmap.mmap(-1, ctypes.sizeof(Progress)))
    progress.seed = int(first)
    while time.monotonic() < deadline:
        if (child := os.fork()) == 0:
            run_batch(progress, deadline)
            os._exit(0)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            source = Program(random.Random(progress.seed)).source
            print(f"seed {progress.seed}: the process ended with status {status}\n{source}", flush=True)
            progress.seed, progress.failed = progress.seed + 1, progress.failed + 1
    print(f"{progress.seed - int(first) - progress.failed} passed, {progress.failed} failed")
    return bool(progress.failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
