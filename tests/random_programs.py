"""Random NumPy programs whose every result is promised bit for bit, on random layouts and sizes.

Each line is run as it is drawn, so the next can fit the shapes so far. Sums and products are of small whole
numbers, where their order can't matter. ``python tests/random_programs.py MINUTES [FIRST_SEED]`` runs many, each
batch in a child so that a crash is reported too, on 1 to 4 threads, and with results and temporary memory against
unreadable pages, as arguments always are.
"""

import copy
import ctypes
import mmap
import os
import random
import signal
import sys
import time
import warnings

import ml_dtypes
import numpy as np
from fenced_memory import fenced_allocations
from judge import judge

import stridewise as sw
from stridewise.backends.cpu.runtime import memory
from stridewise.layout.dtypes import kind
from stridewise.testing import LAYOUTS, place

DTYPES = [*["float32"] * 6, *["float64"] * 3, "float16", "bool", "int8", "uint8", "int16", "uint16", "int32", "int32"]
DTYPES += ["uint32", "int64", "uint64", "bfloat16", ">f4", ">i2"]
UNARY = "-{} | abs({}) | ~{} | np.sqrt({}) | np.floor({}) | np.rint({}) | np.square({}) | np.isnan({}) | {}.copy()"
UNARY += " | np.sign({}) | np.ascontiguousarray({}) | np.copy({}) | np.asfortranarray({}) | np.zeros_like({})"
BINARY = "+ + + - - * * * / // % < >= == != & | ^ << >>".split()  # noqa: SIM905
IN_PLACE = {"+": "add", "-": "subtract", "*": "multiply"}
LARGEST = 600_000
MOST_BYTES = 32 * LARGEST  # of any one array; broadcasts and products can ask for far more
BATCH = 500


class Program:
    def __init__(self, rng):
        self.rng, self.lines = rng, []
        self.large = rng.random() < 0.3  # enough to be threaded, chunked and unrolled
        self.rank = rng.choice([1, 2, 2, 2, 3, 3, 4])
        self.specs = [self._spec(full=not i) for i in range(rng.randint(1, 3))]
        self.names = [f"a{i}" for i in range(len(self.specs))] + ["n", "t"]
        self.first_args = self.arguments()
        self.values = {"np": np, "bfloat16": ml_dtypes.bfloat16, **dict(zip(self.names, self.first_args))}
        self.arrays = self.names[:-2]
        for name in self.arrays:
            self.values[name] = self.values[name].copy()
        for _ in range(rng.randint(1, 9)):
            self._grow()
        results = {self.arrays[-1], *rng.sample(self.arrays, min(len(self.arrays), rng.randint(0, 2)))}
        body = [*self.lines, f"return {', '.join(sorted(results))}"]
        self.source = f"def f({', '.join(self.names)}):\n" + "".join(f"    {line}\n" for line in body)
        scope = {"np": np, "bfloat16": ml_dtypes.bfloat16}
        exec(self.source, scope)
        self.function = scope["f"]

    def _spec(self, full):
        rng, axes = self.rng, list(range(self.rank))
        if not full and rng.random() < 0.5:
            axes = [axis if rng.random() < 0.8 else None for axis in axes[rng.randrange(self.rank + 1) :]]
        return axes, rng.choice(DTYPES), rng.choice(LAYOUTS) if rng.random() < 0.6 else "dense"

    def arguments(self):
        rng = self.rng
        sizes = [rng.choice([0, 1, 1, 2, 3, 3, 4, 8, 16, *rng.sample(range(2, 70), 12)]) for _ in range(self.rank)]
        if self.rank > 1 and rng.random() < 0.3:
            sizes[-1] = sizes[-2]
        while np.prod(sizes) > 20_000:
            sizes[sizes.index(max(sizes))] //= 2
        if self.large:
            axis = rng.randrange(self.rank)
            sizes[axis] = 1
            sizes[axis] = rng.randint(35_000, 200_000) // max(int(np.prod(sizes)), 1)
        data = np.random.default_rng(rng.getrandbits(32))
        arrays = []
        for axes, dtype, layout in self.specs:
            shape = [1 if axis is None else sizes[axis] for axis in axes]
            values = data.standard_normal(shape) * 20
            if kind(np.dtype(dtype)) == "f" and rng.random() < 0.3:
                values = np.where(data.random(shape) < 0.03, data.choice([np.nan, np.inf, -0.0, 1e-40], shape), values)
            values = np.asarray(values if kind(np.dtype(dtype)) == "f" else np.int64(values) // 4).astype(dtype)
            if layout == "broadcast" and values.ndim and values.size:
                arrays.append(np.broadcast_to(values[:1], values.shape))
            else:
                arrays.append(place(values, layout).array)
        return *arrays, rng.randint(0, 5), rng.uniform(-3, 3)

    def _grow(self):
        kinds = [self._pointwise] * 5 + [self._view] * 4 + [self._reduction] * 3 + [self._write] * 3 + [self._other] * 2
        kinds += [self._product] * 2
        for _ in range(20):
            name, draw = f"v{len(self.lines)}", self.rng.choice(kinds)
            try:
                with np.errstate(all="ignore"), warnings.catch_warnings(), fenced_allocations(MOST_BYTES):
                    warnings.simplefilter("error")
                    line = draw() if draw == self._write else f"{name} = {draw()}"
                    exec(line, self.values)
            except (ValueError, TypeError, IndexError, OverflowError, MemoryError, Warning):
                continue
            if draw == self._write or (kind(self.values[name].dtype) and self.values[name].size <= LARGEST):
                self.lines.append(line)
                self.arrays += [name] * (draw != self._write)
                return

    def _array(self):
        return self.rng.choice(self.arrays + self.arrays[-2:] * 2)

    def _operand(self):
        return self._array() if self.rng.random() < 0.75 else self.rng.choice(["n", "t", "2", "0.5", "3", "True"])

    def _axis(self, x):
        return self.rng.randrange(-self.values[x].ndim, self.values[x].ndim)

    def _dtype(self, x):
        """One that every value of `x` converts to in a defined way."""
        name = self.rng.choice([d for d in DTYPES if kind(np.dtype(d)) in "fb" or kind(self.values[x].dtype) != "f"])
        return name if name == "bfloat16" else repr(name)

    def _small(self, x):
        return f"({x} > 1).astype({self.rng.choice(['float32', 'float32', 'float64', 'int32', 'int64'])!r})"

    def _pointwise(self):
        rng, x, y = self.rng, self._array(), self._operand()
        choices = [
            rng.choice(UNARY.split(" | ")).format(x),
            *(f" {rng.choice(BINARY)} ".join(rng.sample([x, y], 2)) for _ in range(4)),
            f"np.where({self._array()} > 0, {x}, {y})",
            f"np.add(np.{rng.choice(['maximum', 'minimum'])}({x}, {y}), False)",  # which zero wins is left open
            f"np.add(np.clip({x}, 1, 7), False)",
            f"{x}.astype({self._dtype(x)})",
        ]
        return rng.choice(choices)

    def _key(self, x):
        rng = self.rng
        items = [":", ":", ":", "1:", ":-1", "::-1", "::2", "1::3", "n:", ":n", "-n:", "-2::-2", "0", "-1", "n", "1:-1"]
        key = [rng.choice(items) for _ in range(rng.randint(0, self.values[x].ndim))]
        for extra in ("None", "..."):
            if rng.random() < 0.25 or not key:
                key.insert(rng.randint(0, len(key)), extra)
        return f"{x}[{', '.join(key)}]"

    def _view(self):
        rng, x = self.rng, self._array()
        rank = self.values[x].ndim
        shapes = ["-1", f"{x}.shape[0], -1", f"-1, {x}.shape[-1]", "-1, 2", "3, -1", f"{x}.shape[::-1]"]
        choices = [
            *(self._key(x) for _ in range(3)),
            f"{x}.T",
            f"{x}.transpose({rng.sample(range(rank), rank)})",
            f"{x}.reshape({rng.choice(shapes)})",
            f"{x}.reshape({rng.choice(shapes)})",
            f"{x}.{rng.choice(['ravel', 'flatten'])}({rng.choice('CCF')!r})",
            f"np.broadcast_to({x}, (2, *{x}.shape))",
        ]
        return rng.choice(choices)

    def _reduction(self):
        rng, x = self.rng, self._array()
        axis = rng.choice([None, self._axis(x), self._axis(x), (self._axis(x), self._axis(x))])
        options = f"axis={axis}, keepdims={rng.random() < 0.6}"
        choices = [
            f"{self._small(x)}.sum({options})",
            f"{self._small(x)}.sum({options})",
            f"np.add({x}.{rng.choice(['max', 'min'])}({options}), False)",
            f"np.add({x} - {x}.max(axis={axis}, keepdims=True), False)",
            f"{x}.{rng.choice(['argmax', 'argmin', 'any', 'all'])}({options})",
            f"({x} > 0).astype('uint8').prod({options})",
            f"{self._small(x)}.cumsum(axis={self._axis(x)})",
        ]
        return rng.choice(choices)

    def _write(self):
        rng, x = self.rng, self._array()
        target, operator = rng.choice([x, self._key(x)]), rng.choice(list(IN_PLACE))
        value = rng.choice([self._operand(), self._operand(), self._key(x), self._key(self._array())])
        if self.values[x].ndim == 0 or not isinstance(eval(target, self.values), np.ndarray):
            raise TypeError
        if kind(self.values[x].dtype) in "iu" and kind(np.asarray(eval(value, self.values)).dtype) == "f":
            raise TypeError
        choices = [f"{target} {operator}= {value}", f"np.{IN_PLACE[operator]}({value}, 1, out={target})"]
        choices.append(rng.choice([f"{x}[{x} > 1] = n", f"{x}[np.arange(len({x}))[::-2]] {operator}= n", choices[0]]))
        # NumPy 1-d assignment between overlapping views of different steps is not as if the value were read first.
        return rng.choice([*choices, f"{target}[...] = {value}" if "::" not in target + value else choices[0]])

    def _other(self):
        rng, x, y = self.rng, self._array(), self._array()
        choices = [
            f"np.concatenate([{x}, {y}], axis={self._axis(x)})",
            f"np.stack([{x}, {y}], axis={self._axis(x)})",
            f"np.roll({x}, n, axis={self._axis(x)})",
            f"np.pad({x}, [(0, 0)] * ({x}.ndim - 1) + [(1, 2)])",
            f"np.take({x}, np.arange(7) * n % {x}.shape[-1], axis=-1)",
        ]
        return rng.choice(choices)

    def _product(self):
        rng, x, y = self.rng, self._array(), self._array()
        if self.values[x].size * self.values[y].size > 1e8:
            y = f"{y}[..., :3, :]"
        a, b = self._small(x), self._small(y)
        if rng.random() < 0.5 and all(kind(eval(v, self.values).dtype) in "iu" for v in (x, y)):
            a, b = (f"{v}.astype({rng.choice(['int8', 'uint8', 'int16'])!r}).astype('int32')" for v in (x, y))
        choices = [f"{a} @ {b}.swapaxes(-1, -2)", f"{a} @ {b}", f"{a}.swapaxes(-1, -2) @ {b}"]
        return f"np.add({rng.choice(choices)}, False)"

    def _is_modest(self, args):
        try:
            with warnings.catch_warnings(action="ignore"), fenced_allocations(MOST_BYTES):
                self.function(*map(copy.copy, args))
        except Exception as error:
            return not isinstance(error, MemoryError)
        return True

    def check(self, backend="cpu", wrap=lambda compiled: compiled):
        """Judge three calls: the second and third have other values and sizes, for which NumPy may raise."""
        compiled = wrap(sw.jit(self.function, strict=True, backend=backend))
        for args in filter(self._is_modest, (self.first_args, self.arguments(), self.arguments())):
            try:
                judge(self.function, *args, compiled=compiled, at_end=self.rng.random() < 0.7, raises=None)
            except Exception as error:
                layouts = [(x.dtype, x.shape, x.strides) if isinstance(x, np.ndarray) else x for x in args]
                error.add_note(f"{self.source}{layouts}")
                raise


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
