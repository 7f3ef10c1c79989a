"""Making up a problem's data, and checking or timing it."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from stridewise.cli.bench.timing import seconds_per_call
from stridewise.cli.matmul.attributes import Operand, PostOp
from stridewise.cli.matmul.formula import Array, dynamic_scales, expected, is_integer, value_range
from stridewise.cli.matmul.problem import Problem
from stridewise.compiler import jit
from stridewise.layout.dtypes import BOOL, F32, F64, U8, DType
from stridewise.layout.formats import PackedType, value_type
from stridewise.layout.layout import Layout
from stridewise.layout.narrow import limits
from stridewise.library.matmul import matmul, pack
from stridewise.library.reorder import reorder, saturated
from stridewise.library.tensor import Tensor

GUARD, FILLER = 64, 0xA5  # the bytes on each side of an array, and what they and its gaps hold
TIMED_SECONDS = 0.25
NAMES = {"src": "a", "wei": "b", "dst": "out"}


@jit(strict=True)
def _quantise(y: Array, out: Array, groups: tuple[int, ...], mode: str, own: DType, least: float) -> Any:
    """Store `y` with each group scaled to fill the range of `out`. Returns the scales, whose values `own` holds."""
    split = y.reshape([n for extent, group in zip(y.shape, groups) for n in (extent // group, group)])
    peak, top = np.abs(split).max(axis=tuple(range(1, split.ndim, 2)), keepdims=True), limits(out.dtype)[1]
    if mode == "mx":
        scale = (peak.view(np.int32) & 0x7F800000).view(F32) / 2.0 ** (int(top).bit_length() - 1)
    else:
        scale = saturated(peak / top, own).astype(F32)
    scale = np.maximum(scale, least)
    out[...] = saturated((split / scale).reshape(y.shape), out.dtype)
    return scale.reshape(scale.shape[::2])


class Trial:
    """One problem with its data. With `small`, integers stay near zero; otherwise they fill their range."""

    def __init__(self, problem: Problem, small: bool = False) -> None:
        self._problem, self._small, self._random = problem, small, np.random.default_rng(0)
        layouts, scales = problem.layouts, dict(problem.scales)
        self._dtype = value_type(layouts["dst"].dtype)
        self._a, self._b, old = self._placed(layouts["src"]), self._placed(layouts["wei"]), self._draw(layouts["dst"])
        if problem.tags["wei"] == "any":
            self._b = pack(self._b[1]), self._b[1]
        for dtype in (post_op.dtype for post_op in problem.post_ops if post_op.dtype is not None):
            old = self._draw(Layout(old.shape, dtype=dtype)).view(self._dtype)
        # A blocked destination is a plain one and a reorder.
        self._plain = Layout(old.shape, dtype=self._dtype) if layouts["dst"].blocks else layouts["dst"]
        self._buffer, self._out = _guarded(old, self._plain)
        self._dynamic = scales.pop("dst") if "dst" in scales and scales["dst"].dynamic else None

        self._attributes: dict[str, Any] = {"post_ops": [x for each in problem.post_ops for x in self._post_op(each)]}
        if problem.bias:
            self._attributes["bias"] = self._placed(problem.bias.layout)[0]
        for name, scale in scales.items():
            powers = 2.0 ** self._random.integers(-3, 2, scale.layout.shape)
            self._attributes[f"{NAMES[name]}_scale"] = _attribute(name, scale, powers)
        for name, zero in problem.zero_points.items():
            near_zero = self._random.integers(0 if "uint" in zero.layout.dtype.name else -4, 5, zero.layout.shape)
            self._attributes[f"{NAMES[name]}_zero_point"] = _attribute(name, zero, near_zero)

    def _draw(self, layout: Layout) -> Array:
        dtype = value_type(layout.dtype)
        if dtype != BOOL and not is_integer(dtype):
            return self._random.standard_normal(layout.shape, F64 if dtype == F64 else F32).astype(dtype)
        low, high = (0, 1) if dtype == BOOL else map(int, value_range(dtype))
        if self._small or dtype.itemsize > 1:  # products of int32 would saturate
            limit = 4 if self._small else 1 << 9
            low, high = max(low, -limit), min(high, limit)
        return self._random.integers(low, high, layout.shape, np.int16, endpoint=True).astype(dtype)

    def _placed(self, layout: Layout, values: Array | None = None) -> tuple[Array | Tensor, Array]:
        """An operand in its layout, and its values."""
        values = self._draw(layout) if values is None else values
        buffer, array = _guarded(values, layout)
        # With strides that overlap, some of the values were overwritten.
        return (Tensor(buffer[GUARD:], layout), values) if layout.blocks else (array, array)

    def _post_op(self, post_op: PostOp) -> list[tuple[Any, ...]]:
        if post_op.name == "dropout":
            (share, seed), layout = post_op.numbers, post_op.operands[0].layout
            kept = np.random.Generator(np.random.Philox(int(seed))).random(layout.shape) >= share
            return [("select", 0, self._placed(layout, kept)[0]), ("div", np.float32(1 - share or 1))]
        if post_op.name != "sum":
            return [(post_op.name, *post_op.numbers, *(self._placed(each.layout)[0] for each in post_op.operands))]
        numbers = (int(x) if x.is_integer() and abs(x) < 2**24 else x for x in post_op.numbers)
        return [("sum", *numbers, self._out if post_op.dtype is None else self._out.view(post_op.dtype))]

    def run(self) -> Any:
        if self._dynamic is None:
            matmul(self._a[0], self._b[0], self._out, **self._attributes)
        else:
            y = matmul(self._a[0], self._b[0], dtype=F32, **self._attributes)
            mode, own = str(self._dynamic.dynamic), value_type(self._dynamic.layout.dtype)
            least = float(ml_dtypes.finfo(own).smallest_subnormal)  # type: ignore[no-untyped-call]
            self._scales = _quantise(y, self._out, _blocks(self._dynamic, y.shape), mode, own, least)
        return reorder(self._out, self._problem.tags["dst"]) if self._problem.layouts["dst"].blocks else self._out

    def fault(self) -> str | None:
        """Run once, and say what is wrong with the result, if anything is."""
        with np.errstate(all="ignore"):
            wanted = expected(self._a[1], self._b[1], self._dtype, self._attributes)
            result = self.run()
            got = np.asarray(result).astype(F64)
            if self._dynamic is not None:
                groups, own = _blocks(self._dynamic, got.shape), value_type(self._dynamic.layout.dtype)
                right = dynamic_scales(wanted, groups, str(self._dynamic.dynamic), self._dtype, own)
                if fault := _outside("scales", self._scales, *right, False):
                    return fault
                wanted = wanted.through(np.divide, np.kron(self._scales, np.ones(groups)))
            has_nan = np.isnan(np.array(np.nan).astype(self._dtype).astype(F64))
            excused = wanted.undefined & (np.isnan(got) if has_nan else got == 0)
            if fault := _outside("elements", got, *wanted.bounds(self._dtype), excused):
                return fault
        if not np.array_equal(self._buffer, _guarded(self._out, self._plain)[0]):
            return "bytes outside the destination were written"
        if isinstance(result, Tensor):
            zero_padded = _guarded(self._out, result.layout, filler=0)[1]
            if result.storage.tobytes() != zero_padded.tobytes():
                return "the destination's padding is not zero"
        return None


def _outside(what: str, got: Array, low: Array, high: Array, excused: Array | bool) -> str | None:
    wrong = ~(((low <= got) & (got <= high)) | excused)
    if not wrong.any():
        return None
    at = tuple(map(int, np.argwhere(wrong)[0]))
    right = f"{low[at]:.9g}" + f" to {high[at]:.9g}" * bool(low[at] != high[at])
    return f"{wrong.sum()} of {wrong.size} {what} are wrong; at {at}, {got[at]:.9g} should be {right}"


def _blocks(scales: Operand, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of what each scale serves."""
    return tuple(extent // count for extent, count in zip(shape, scales.layout.shape))


def _attribute(argument: str, operand: Operand, drawn: Array) -> Array | int:
    """A scale or a zero point. `matmul` takes groups along K, so those along other axes are spelt out."""
    dtype = value_type(operand.layout.dtype)
    if operand.value is not None:
        return int(operand.value) if is_integer(dtype) else np.full(drawn.shape, operand.value).astype(dtype)
    depth = {"src": drawn.ndim - 1, "wei": drawn.ndim - 2}.get(argument)
    for axis, group in enumerate(operand.groups):
        drawn = drawn if axis == depth else drawn.repeat(group, axis)
    return drawn.astype(dtype)


def _guarded(values: Array, layout: Layout, filler: int = FILLER) -> tuple[Array, Array]:
    """A guarded buffer with the values in it, and its storage. Padding is filler: nothing may depend on it."""
    spare = np.full(layout.extent + 3 * GUARD, filler, U8)
    buffer = spare[-spare.ctypes.data % GUARD :][: layout.extent + 2 * GUARD]
    storage = layout.view(buffer[GUARD:])
    if isinstance(layout.dtype, PackedType):
        is_high = np.indices(layout.shape, sparse=True)[layout.blocks[-1].axis] % 2 == 1
        is_high, offsets = np.broadcast_arrays(is_high, layout.offsets() + GUARD)
        for shift, half in (0, ~is_high), (4, is_high):
            at = offsets[half]
            buffer[at] = buffer[at] & (0xF0 >> shift) | (values.view(U8)[half] & 15) << shift
    elif layout.blocks:
        buffer[GUARD:].view(values.dtype)[layout.offsets() // values.itemsize] = values
    else:
        storage[...] = values
    return buffer, storage


def check(problem: Problem) -> str | None:
    """Full-range integers saturate most of a narrow result, which would hide faults. So it gets small ones too."""
    source, result = problem.layouts["src"].dtype, problem.layouts["dst"].dtype
    narrow = is_integer(value_type(source)) and source.itemsize == 1 and result.itemsize <= 2
    return Trial(problem).fault() or (Trial(problem, small=True).fault() if narrow else None)


def seconds(problem: Problem) -> float:
    trial = Trial(problem)
    trial.run()  # compiles
    return seconds_per_call(trial.run, TIMED_SECONDS)
