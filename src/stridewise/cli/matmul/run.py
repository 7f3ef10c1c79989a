"""Making up a problem's data, and checking or timing it."""

from __future__ import annotations

from typing import Any

import numpy as np

from stridewise.cli.bench.timing import seconds_per_call
from stridewise.cli.matmul.formula import Array, expected
from stridewise.cli.matmul.problem import Operand, PostOp, Problem
from stridewise.layout.dtypes import F64, U8, DType
from stridewise.layout.layout import Layout
from stridewise.library.matmul import matmul, pack
from stridewise.library.reorder import reorder
from stridewise.library.tensor import Tensor

GUARD, FILLER = 64, 0xA5  # the bytes on each side of an array, and what they and its gaps hold
TIMED_SECONDS = 0.25
NAMES = {"src": "a", "wei": "b", "dst": "out"}


class Trial:
    """One problem with its data. With `small`, integers stay near zero; otherwise they fill their range."""

    def __init__(self, problem: Problem, small: bool = False) -> None:
        self._problem, self._small, self._random = problem, small, np.random.default_rng(0)
        layouts = problem.layouts
        self._dtype: DType = np.dtype(layouts["dst"].dtype)  # type: ignore[arg-type]
        self._values = {name: self._draw(layout.shape, layout.dtype) for name, layout in layouts.items()}
        for dtype in (post_op.dtype for post_op in problem.post_ops if post_op.dtype is not None):
            self._values["dst"] = self._draw(layouts["dst"].shape, dtype).view(self._dtype)
        self._a, self._b = self._operand("src"), self._operand("wei")
        # A blocked destination is a plain one and a reorder.
        plain = Layout(layouts["dst"].shape, dtype=self._dtype) if layouts["dst"].blocks else layouts["dst"]
        self._buffer, self._out = _placed(self._values["dst"], plain)
        self._plain = plain

        self._attributes: dict[str, Any] = {"post_ops": [self._post_op(post_op) for post_op in problem.post_ops]}
        if problem.bias:
            self._attributes["bias"] = self._array(problem.bias)
        for name, scale in problem.scales.items():
            powers = 2.0 ** self._random.integers(-3, 2, scale.shape)
            self._attributes[f"{NAMES[name]}_scale"] = self._array(scale, powers)
        for name, zero in problem.zero_points.items():
            near_zero = self._random.integers(0 if zero.dtype == U8 else -4, 5, zero.shape)
            self._attributes[f"{NAMES[name]}_zero_point"] = self._array(zero, near_zero)

    def _draw(self, shape: tuple[int, ...], dtype: Any) -> Array:
        if dtype.kind not in "iub":
            return self._random.standard_normal(shape).astype(dtype)
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if self._small or dtype.itemsize > 1:  # products of int32 would overflow
            limit = 4 if self._small else 1 << 9
            low, high = max(low, -limit), min(high, limit)
        return self._random.integers(low, high, shape, endpoint=True).astype(dtype)

    def _operand(self, name: str) -> Array | Tensor:
        layout, tag, values = self._problem.layouts[name], self._problem.tags[name], self._values[name]
        if name == "wei" and tag == "any":
            return pack(values)
        buffer, array = _placed(values, layout)
        if layout.blocks:
            return Tensor(buffer[GUARD:], layout)
        self._values[name] = array.copy()  # with strides that overlap, some of the values were overwritten
        return array

    def _array(self, operand: Operand, values: Array | None = None) -> Array | Tensor:
        if operand.value is not None:
            values = np.full(operand.shape, operand.value)
        values = self._draw(operand.shape, operand.dtype) if values is None else values.astype(operand.dtype)
        for axis, group in enumerate(operand.groups):
            values = values.take(np.arange(values.shape[axis]) // group * group, axis)
        return values if operand.tag == "abx" else reorder(values, operand.tag)

    def _post_op(self, post_op: PostOp) -> tuple[Any, ...]:
        if post_op.name != "sum":
            return post_op.name, *post_op.numbers, *map(self._array, post_op.operands)
        numbers = (int(x) if x.is_integer() and abs(x) < 2**24 else x for x in post_op.numbers)
        return "sum", *numbers, self._out if post_op.dtype is None else self._out.view(post_op.dtype)

    def run(self) -> Any:
        matmul(self._a, self._b, self._out, **self._attributes)
        return reorder(self._out, self._problem.tags["dst"]) if self._problem.layouts["dst"].blocks else self._out

    def fault(self) -> str | None:
        """Run once, and say what is wrong with the result, if anything is."""
        with np.errstate(all="ignore"):
            wanted = expected(self._values["src"], self._values["wei"], self._dtype, self._attributes)
            low, high = wanted.bounds(self._dtype)
            result = self.run()
            got = np.asarray(result).astype(F64)
        not_a_number = got == 0 if self._dtype.kind in "iu" else np.isnan(got)
        wrong = ~(((low <= got) & (got <= high)) | (wanted.undefined & not_a_number))
        if wrong.any():
            at = tuple(map(int, np.argwhere(wrong)[0]))
            right = f"{low[at]:.9g}" + f" to {high[at]:.9g}" * bool(low[at] != high[at])
            return f"{wrong.sum()} of {wrong.size} elements are wrong; at {at}, {got[at]:.9g} should be {right}"
        if not np.array_equal(self._buffer, _placed(self._out, self._plain)[0]):
            return "bytes outside the destination were written"
        if isinstance(result, Tensor) and np.count_nonzero(result.storage) != np.count_nonzero(got):
            return "the destination's padding is not zero"
        return None


def _placed(values: Array, layout: Layout) -> tuple[Array, Array]:
    """A guarded buffer with the values in it, and its storage. Padding is filler: nothing may depend on it."""
    spare = np.full(layout.extent + 3 * GUARD, FILLER, U8)
    buffer = spare[-spare.ctypes.data % GUARD :][: layout.extent + 2 * GUARD]
    storage = layout.view(buffer[GUARD:])
    if layout.blocks:
        buffer[GUARD:].view(values.dtype)[layout.offsets() // values.itemsize] = values
    else:
        storage[...] = values
    return buffer, storage


def check(problem: Problem) -> str | None:
    """Full-range integers saturate most of a narrow result, which would hide faults. So it gets small ones too."""
    source, result = problem.layouts["src"].dtype, problem.layouts["dst"].dtype
    narrow = source.itemsize == 1 and result.itemsize <= 2
    return Trial(problem).fault() or (Trial(problem, small=True).fault() if narrow else None)


def seconds(problem: Problem) -> float:
    trial = Trial(problem)
    trial.run()  # compiles
    return seconds_per_call(trial.run, TIMED_SECONDS)
