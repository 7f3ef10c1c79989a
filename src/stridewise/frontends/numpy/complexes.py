"""How this NumPy computes with complex numbers. That depends on its compiler, its C library and even on strides.

The last bit matters, since an iteration such as a fractal's magnifies it. So each question is put to NumPy itself,
once, and what no kernel would match runs in NumPy.
"""

from __future__ import annotations

from functools import cache, partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np

from stridewise.frontends.numpy.numbers import derive, fixed
from stridewise.frontends.numpy.trace import abandon, current
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph import ops
from stridewise.graph.nodes import Node, Op
from stridewise.layout.dtypes import BOOL, DType
from stridewise.symbolic.guards import at_least

# With the times that the operands are repeated.
_ON_SCALARS: dict[np.ufunc, tuple[Op, int]] = {
    np.multiply: (ops.SCALAR_MULTIPLY, 1),
    np.square: (ops.SCALAR_MULTIPLY, 2),
    np.absolute: (ops.SCALAR_ABSOLUTE, 1),
}


def op_for(ufunc: np.ufunc, args: list[Any], out: Any, dtype: DType, on_scalars: bool) -> tuple[Op, int]:
    """The op for a ufunc that computes in any `dtype`, and the times that it takes the operands."""
    if dtype.kind == "c" and ufunc in _ON_SCALARS and (on_scalars or _leaves_its_loop(ufunc, args, out, dtype)):
        return _ON_SCALARS[ufunc]
    if dtype.kind == "c" and ufunc in (np.cos, np.cosh, np.tan, np.tanh) and not _has_our_infinities():
        return _in_numpy(ufunc), 1
    return ops.of(ufunc), 1


def power(x: Node, y: Node, exponent: Any) -> Node:
    """In ``exp(y * log(x))`` the logarithm's last bit is magnified, and for complex128 nothing wider absorbs it."""
    if isinstance(exponent, int | float) and derive(_is_small_and_whole, exponent):
        return _multiplied(x, int(fixed(exponent)))
    return current().graph.map(_in_numpy(np.power) if x.dtype.itemsize > 8 else ops.of(np.power), x.dtype, x, y)


def _is_small_and_whole(exponent: float) -> bool:
    return bool(-100 < exponent < 100 and exponent % 1 == 0)


def _multiplied(x: Node, count: int) -> Node:
    """By repeated squaring, as NumPy does. Beyond a cube it starts from 1, which an infinite part turns to NaN."""
    graph, size = current().graph, abs(count)
    times, number = partial(graph.map, ops.SCALAR_MULTIPLY, x.dtype), partial(graph.const, dtype=x.dtype, shape=x.shape)
    squares = accumulate(range(size.bit_length() - 1), lambda square, _: times(square, square), initial=x)
    factors = [square for bit, square in enumerate(squares) if size >> bit & 1]
    product = reduce(times, factors if 0 < count <= 3 else [number(1), *factors])
    if count >= 0:
        return product
    inverse = graph.map(ops.of(np.divide), x.dtype, number(1), product)
    is_zero = graph.map(ops.of(np.equal), BOOL, x, number(0))
    return graph.map(ops.WHERE, x.dtype, is_zero, number(complex(np.nan, np.nan)), inverse)


@cache
def _in_numpy(ufunc: np.ufunc) -> Op:
    """No back end has a kernel by this name."""
    return Op(f"np.{ufunc.__name__}", ufunc)


@cache
def _has_our_infinities() -> bool:
    """Kernels follow the C standard's latest table of special values. Windows' library does not."""
    with np.errstate(all="ignore"):
        return bool(np.cosh(complex(-np.inf, 2)).imag < 0 and np.tanh(complex(0, np.inf)).real == 0)


def _leaves_its_loop(ufunc: np.ufunc, args: list[Any], out: Any, dtype: DType) -> bool:
    """Whether NumPy takes the elements one at a time: in a product in place of just one, or in a reversed row."""
    arrays = [x for x in (*args, out) if type(x) is Tracer]
    if in_place := type(out) is Tracer and set(out.dims) <= {1}:
        leaves = any(x is out for x in args)
    else:
        rows = [x for x in arrays if set(x.dims) - {1}]
        if any(set(x.dims[:-1]) - {1} for x in rows) or _rounding(ufunc, dtype, in_place=False) == "arrays":
            return False
        backwards = [not current().guards.decide(at_least(x.steps[-1], 0)) for x in rows if x.dtype.char == dtype.char]
        leaves = any(backwards) and not (out is not None and all(backwards))  # then it walks from the other end
    if leaves and _rounding(ufunc, dtype, in_place) == "its own":
        abandon(f"this NumPy rounds a complex {ufunc.__name__} in a way of its own here, which is not compiled")
    return leaves and _rounding(ufunc, dtype, in_place) == "scalars"


@cache
def _rounding(ufunc: np.ufunc, dtype: DType, in_place: bool) -> str:
    """Whether its loop for single elements rounds as its "arrays" do, as its "scalars" do, or in "its own" way."""
    both = np.exp(np.arange(128).reshape(2, 64) * (0.1 + 1j)).astype(dtype)[: ufunc.nin, ::-1]
    op, copies = _ON_SCALARS[ufunc]
    if in_place:
        got = np.concatenate([ufunc(x, *rest, out=x) for x, *rest in both.T.copy()[..., None]])
    else:
        got = ufunc(*both)
    if np.array_equal(got, ufunc(*both.copy())):
        return "arrays"
    return "scalars" if np.array_equal(got, op.function(*[*both] * copies)) else "its own"
