"""`matmul` with oneDNN's attributes, and `pack`. The attributes are plain NumPy, which fuses into the product."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from stridewise.backends.cpu.matmul.arithmetic import Arithmetic
from stridewise.codegen.target import host
from stridewise.compiler import jit
from stridewise.layout.dtypes import F32, F64, I32, I64, DType, integer, native
from stridewise.layout.formats import PackedType, packed_type
from stridewise.layout.layout import Layout
from stridewise.layout.narrow import is_narrow, widened
from stridewise.layout.onednn import Block, Tag
from stridewise.library import integer_sums
from stridewise.library.packed import PER_WORD
from stridewise.library.post_ops import BINARY, ELTWISE
from stridewise.library.primitive import Primitive
from stridewise.library.reorder import laid_out, refuse_tensor, saturated
from stridewise.library.tensor import Activations, Tensor, check_activations
from stridewise.library.wide import EXACT, Wide

_ON_COMPLEX = ("sum", "add", "sub", "mul", "div", "eq", "ne", "select")


def _pack(w: ArrayLike | Tensor, *, activations: Activations = "float32") -> Tensor:
    """A copy of the right-hand matrix of a product, as this CPU's kernels read it best.

    4 bits are stored as 4 bits. With ``activations="int8"``, a product with such integers may round its other factor.
    """
    check_activations(activations)
    w = np.asarray(w)
    if w.ndim < 2:
        raise ValueError(f"pack needs a matrix or a stack of them, not an array of shape {w.shape}")
    dtype, (*batch, depth, columns) = native(w.dtype), range(w.ndim)
    element = packed_type(dtype)
    if is_narrow(w.dtype):  # in rows. With 4 bits, each lane loads a word that lasts it for several steps along K
        tag = Tag((*batch, depth, columns), (Block(depth, PER_WORD),) * isinstance(element, PackedType))
    else:
        arithmetic = Arithmetic.of(dtype, dtype, dtype, host())
        # One instruction multiplies several narrow integers along K, so those lie in whole columns.
        tag = Tag((*batch, columns, depth), (Block(columns, arithmetic.panel(host())),) * (arithmetic.group == 1))
    return laid_out(w, Layout.from_onednn(w.shape, element, str(tag)), activations)


pack = Primitive(_pack, lambda w, **_: refuse_tensor())


@jit(strict=True)  # so that it never gives up tracing, however many kinds of call it meets
def matmul(
    a: ArrayLike | Tensor,
    b: ArrayLike | Tensor,
    out: NDArray[Any] | None = None,
    *,
    dtype: DTypeLike | None = None,
    bias: ArrayLike | None = None,
    a_scale: ArrayLike | None = None,
    b_scale: ArrayLike | None = None,
    out_scale: ArrayLike | None = None,
    a_zero_point: ArrayLike | None = None,
    b_zero_point: ArrayLike | None = None,
    out_zero_point: ArrayLike | None = None,
    post_ops: Sequence[str | tuple[Any, ...]] = (),
) -> Any:
    """A matrix product, with `np.matmul`'s shapes::

        y = ((a - a_zero_point) * a_scale) @ ((b - b_zero_point) * b_scale) + bias
        y = each of post_ops in turn
        result = y / out_scale + out_zero_point

    Each attribute broadcasts to the array that it belongs to. One of `a` or `b` may instead have an entry for each
    group along K: a `b_scale` of shape (K // 32, N) serves groups of 32.

    A post-op is a name, or a tuple of a name and its arguments: ``"gelu_erf"``, ``("clip", 0, 6)``, ``("add", array)``,
    or ``("sum", scale, zero_point)``, which adds ``scale * (out - zero_point)``. Narrow integers are summed exactly,
    and their default `dtype` is int32. An integer result is rounded half to even, and saturates.
    """
    left, right = _values(a), _values(b)
    shape = _result_shape(left, right)
    if out is not None and not isinstance(out, np.ndarray):
        raise TypeError(f"matmul: out must be an ndarray, not a {type(out).__name__}")
    if out is not None and out.shape != shape:
        raise ValueError(f"matmul: out must be an ndarray of shape {shape}, not of shape {out.shape}")
    shifted = a_zero_point is not None or b_zero_point is not None
    result, summed = _dtypes(left.dtype, right.dtype, dtype, out, shifted)
    real = F64 if _is_double(summed) or _is_double(result) or (result.kind in "iu" and result.itemsize >= 4) else F32

    # Every check comes before any work.
    if isinstance(post_ops, str):
        raise TypeError(f"matmul: post_ops is a list, such as [{post_ops!r}]")
    factors = [
        (x, _grouped(f"{name}_zero_point", zero, x.shape, k), _grouped(f"{name}_scale", scale, x.shape, k))
        for name, x, zero, scale, k in (
            ("a", left, a_zero_point, a_scale, -1),
            ("b", right, b_zero_point, b_scale, -min(right.ndim, 2)),
        )
    ]
    steps = [
        *_binary_step("add", "bias", bias, shape),
        *(_post_op(post_op, out, shape) for post_op in post_ops),
        *_binary_step("div", "out_scale", out_scale, shape),
        *_binary_step("add", "out_zero_point", out_zero_point, shape),
    ]
    for name, *_ in steps:
        if summed.kind == "c" and name not in _ON_COMPLEX:
            raise TypeError(f"matmul: the post-op {name} needs a real product, and this one is {summed}")

    rows = [x if x is None or left.ndim > 1 else x[None] for x in factors[0]]
    columns = [x if x is None or right.ndim > 1 else x[:, None] for x in factors[1]]
    y = _scaled_product(rows, columns, summed, real)
    y = y[..., slice(None) if left.ndim > 1 else 0, slice(None) if right.ndim > 1 else 0]
    y = _finished(y, steps, real, result)
    if out is None:
        return y if shape else y[()]
    out[...] = y
    return out


def _values(x: Any) -> Any:
    """As an array. f8 and 4-bit types have no arithmetic, so kernels widen them as they are read."""
    x = np.asarray(x)
    return x.astype(widened(x.dtype)) if is_narrow(x.dtype) else x


def _result_shape(a: Any, b: Any) -> tuple[int, ...]:
    if not a.ndim or not b.ndim:
        raise ValueError("matmul: an operand is a scalar, and each needs at least one axis")
    depth = b.shape[-2 if b.ndim > 1 else 0]
    if a.shape[-1] != depth:
        raise ValueError(f"matmul: K is {a.shape[-1]} in a, of shape {a.shape}, but {depth} in b, of shape {b.shape}")
    if any(m != 1 and n != 1 and m != n for m, n in zip(a.shape[-3::-1], b.shape[-3::-1])):
        raise ValueError(f"matmul: the batch axes of the shapes {a.shape} and {b.shape} do not broadcast")
    return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *b.shape[1:][-1:])


def _is_integer(x: Any) -> bool:
    return x.dtype.kind in "biu"


def _is_double(dtype: DType) -> bool:
    return dtype.char in "dD"


def _dtypes(a: DType, b: DType, wanted: DTypeLike | None, out: Any, shifted: bool) -> tuple[DType, DType]:
    """That of the result, and the one in which products are summed. `shifted` operands have a zero point."""
    if wanted is not None and out is not None and np.result_type(wanted) != out.dtype:
        raise TypeError(f"matmul: dtype is {np.result_type(wanted)}, but out has {out.dtype}")
    # NumPy has no common type for bfloat16 and most others.
    natural = np.result_type(*(F32 if x.kind == "V" and a != b else x for x in (a, b)))
    summed = natural if natural.itemsize >= 4 else I32 if natural.kind in "biu" else F32
    default = summed if natural.kind in "biu" else natural
    result = out.dtype if out is not None else default if wanted is None else np.result_type(wanted)
    if summed.kind in "iu":  # the most that it may take
        summed = integer(8, signed=summed.kind == "i" or shifted)
    elif summed.kind in "fc" and _is_double(result):
        summed = np.result_type(summed, F64)
    return result, summed


def _attribute(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    """As an array with an axis for each of `shape`."""
    if value is None:
        return None
    x = _values(value)
    if x.dtype.kind not in "biufV":
        raise TypeError(f"matmul: {name} must hold real numbers, not {x.dtype}")
    if x.ndim > len(shape) or any(m != 1 and m != n for m, n in zip(x.shape[::-1], shape[::-1])):
        raise ValueError(_misfit(name, x, shape))
    return x[(*[None] * (len(shape) - x.ndim), ...)]


def _grouped(name: str, value: Any, shape: tuple[int, ...], k: int) -> Any:
    """An attribute of a factor whose axis `k` is K. To have groups it must spell out both axes of a matrix."""
    if value is None:
        return None
    x = integer_sums.narrowed(value) if name.endswith("zero_point") else value
    x, depth = _values(x), shape[k]
    if x.ndim < min(len(shape), 2) or x.shape[k] == 1 or x.shape[k] == depth:
        return _attribute(name, x, shape)
    groups = x.shape[k]
    if not 0 < groups < depth or depth % groups:
        raise ValueError(f"{_misfit(name, x, shape)}, and {groups} groups do not divide K, which is {depth}")
    if x.ndim > len(shape) or any(x.shape[n] != 1 and x.shape[n] != shape[n] for n in range(-x.ndim, 0) if n != k):
        raise ValueError(f"{_misfit(name, x, shape)}, even as {groups} groups along K")
    size = operator.index(depth // groups)  # a kernel is made for one size of group, and any number of them
    return _attribute(name, np.repeat(x, size, axis=k), shape)


def _misfit(name: str, x: Any, shape: tuple[int, ...]) -> str:
    return f"matmul: {name} has the shape {x.shape}, which does not broadcast to {shape}"


def _binary_step(operation: str, name: str, value: Any, shape: tuple[int, ...]) -> list[tuple[Any, ...]]:
    return [] if value is None else [(operation, _attribute(name, value, shape))]


def _post_op(post_op: Any, out: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    name, *args = post_op if isinstance(post_op, tuple | list) and post_op else [post_op]
    if not isinstance(name, str) or not (name in ELTWISE or name in BINARY or name == "sum"):
        raise ValueError(f"matmul: unknown post-op {name!r}; there are sum, {', '.join([*ELTWISE, *BINARY])}")
    if name in ELTWISE:
        function = ELTWISE[name]
        most = function.__code__.co_argcount - 1
        least = most - len(function.__defaults__ or ())
    else:
        least, most = {"sum": (0, 3), "select": (2, 2)}.get(name, (1, 1))
    if not least <= len(args) <= most:
        count = most if least == most else f"{least} to {most}"
        raise ValueError(f"matmul: the post-op {name} takes {count} argument{'s' * (count != 1)}, not {len(args)}")
    if name in ELTWISE:
        return name, *map(float, args)
    if name == "sum":
        args = [*map(integer_sums.narrowed, [*args, *[1, 0, out][len(args) :]])]
        if args[2] is None:
            raise ValueError("matmul: the post-op sum adds what is in out, so it needs out=")
    return name, *(_attribute(f"an argument of the post-op {name}", x, shape) for x in args)


def _finished(y: Any, steps: list[tuple[Any, ...]], real: DType, result: DType) -> Any:
    """A product after each step, as the result's dtype."""
    if isinstance(y, Wide) or (steps and _is_integer(y) and _may_wrap(y, steps)):
        wide = y if isinstance(y, Wide) else Wide.of(y)
        while steps and _is_exact(*steps[0]):
            (name, *args), *steps = steps
            wide = EXACT[name](wide, *map(Wide.of, args))
        if not steps:
            return wide.saturated(result)
        y = wide.rounded()
    for name, *args in steps:
        y = _apply(name, y, args, real)
    return saturated(y, result)


def _may_wrap(y: Any, steps: list[tuple[Any, ...]]) -> bool:
    """Whether the dtypes allow a value to pass int64 before it meets a fraction."""
    most = integer_sums.reach(y)
    for name, *args in takewhile(lambda step: _is_exact(*step), steps):
        sizes = list(map(integer_sums.reach, args))
        if name == "sum":
            most += sizes[0] * (sizes[1] + sizes[2])
        else:
            most = most * sizes[0] if name in ("mul", "prelu") else most + sum(sizes)
    return most >= 2**63


def _is_exact(name: str, *args: Any) -> bool:
    return name in EXACT and (not args if name in ELTWISE else all(map(_is_integer, args)))


def _apply(name: str, y: Any, args: list[Any], real: DType) -> Any:
    """Integers stay exact, in int64, until they meet a fraction."""
    if name in ELTWISE:
        return ELTWISE[name](y.astype(real), *args)
    if name == "sum":
        scale, zero, old = args
        return _apply("add", y, [_apply("mul", _apply("sub", old, [zero], real), [scale], real)], real)
    whole = name != "div" and all(map(_is_integer, (y, *args)))
    dtype = I64 if whole else y.dtype if y.dtype.kind == "c" else real
    return BINARY[name](y.astype(dtype), *(x.astype(dtype) for x in args))


def _scaled_product(left: list[Any], right: list[Any], summed: DType, real: DType) -> Any:
    """Of matrices, each with its zero point and its scale. A scale that is the same all along K can wait."""
    (a, a_zero, a_scale), (b, b_zero, b_scale) = left, right
    early = [
        scale if scale is not None and scale.shape[k] != 1 else None for scale, k in ((a_scale, -1), (b_scale, -2))
    ]
    fractions = any(x is not None for x in early) or not all(x is None or _is_integer(x) for x in (a_zero, b_zero))
    if summed.kind in "iu" and not fractions:
        y = integer_sums.product(a, b, a_zero, b_zero, summed)
    else:
        summed = real if summed.kind in "iu" else summed
        y = _dequantised(a, a_zero, early[0], summed) @ _dequantised(b, b_zero, early[1], summed)
    for scale, done in zip((a_scale, b_scale), early):
        if scale is not None and done is None:
            y = _apply("mul", y.rounded() if isinstance(y, Wide) else y, [scale.astype(real)], real)
    return y


def _dequantised(x: Any, zero: Any, scale: Any, dtype: DType) -> Any:
    x = x.astype(dtype) if zero is None else x.astype(dtype) - zero.astype(dtype)
    return x if scale is None else x * scale.astype(dtype)
