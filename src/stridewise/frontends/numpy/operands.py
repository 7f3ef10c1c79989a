"""Turning whatever a NumPy function accepts into tracers and nodes: conversion, promotion and broadcasting."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from stridewise.frontends.numpy import strides as rules
from stridewise.frontends.numpy.alarms import discard_imaginary_part
from stridewise.frontends.numpy.inputs import literal_input
from stridewise.frontends.numpy.numbers import Number, Scalar, Symbolic, as_size, fixed
from stridewise.frontends.numpy.scalars import (
    apply,
    cases,
    distribute,
    is_mixed,
    narrowed,
    nodes_of,
    only_node,
    require,
    test,
)
from stridewise.frontends.numpy.sequences import Deferred
from stridewise.frontends.numpy.trace import abandon, current
from stridewise.frontends.numpy.tracer import Tracer, require_dtype
from stridewise.graph import ops
from stridewise.graph.nodes import Check, Node
from stridewise.layout.dtypes import BOOL, F64, I64, U64, DType, kind, native
from stridewise.symbolic.guards import at_least, equal
from stridewise.symbolic.sizes import Shape, Size
from stridewise.symbolic.varying import varies


def weak_type(x: Any) -> type | None:
    """int, float or complex for a Python number, which takes the dtype of the array that it meets."""
    found = x.__class__ if type(x) in (Number, Scalar) and not is_mixed(x) else type(x)
    return found if found in (int, float, complex) else None


def sample(x: Any) -> Any:
    """Something that NumPy promotes as it would `x`."""
    if isinstance(x, Number):
        return x.sample
    if type(x) is Scalar:
        return narrowed(x).__class__(1)
    return x if weak_type(x) else np.zeros((), lift(x).dtype)


def holds_symbols(x: Any) -> bool:
    if type(x) is dict:
        x = list(x.values())
    return any(map(holds_symbols, x)) if type(x) in (list, tuple) else isinstance(x, Symbolic | Deferred | Scalar)


def lift(x: Any) -> Tracer:
    """``np.asarray(x)``, except that a scalar stays one."""
    if type(x) is Tracer:
        return x
    if type(x) in (Number, Scalar):
        return Tracer.new(only_node(x if len(nodes_of(x)) == 1 else narrowed(x)), scalar=True)
    if holds_symbols(x):
        return current().library.call_numpy(np.asarray, x)  # type: ignore[no-any-return]
    array = np.asanyarray(x)
    if type(array) is not np.ndarray or not kind(array.dtype):
        abandon(f"a {type(x).__name__} of dtype {array.dtype} is not an array that stridewise computes with")
    if not array.ndim:
        return Tracer.new(current().graph.const(array, native(array.dtype)), scalar=not isinstance(x, np.ndarray))
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    return Tracer.new(literal_input(array), order, array.dtype)


def size_of(x: Any) -> Size:
    """What `as_size` gives for a `Scalar` or an array."""
    if type(x) is Scalar and x.polynomial is not None:
        return current().guards.resolve(x.polynomial)
    if type(x) is Tracer and (x.ndim or x.is_constant()):
        return operator.index(x)
    return current().graph.define(index_node(x))


def index_node(x: Any) -> Node:
    """``operator.index(x)``, as an int64."""
    if is_mixed(x):
        return only_node(distribute(lambda case: Scalar.of(int, index_node(case)), x))
    graph = current().graph
    node = graph.copy(x.node) if type(x) is Tracer else only_node(x)
    if node.dtype.kind not in "iu" and x.__class__ is not bool:
        raise TypeError(f"a {node.dtype} cannot be interpreted as an integer")
    if node.dtype == U64:
        current().fail_if(test(np.greater_equal, node, 2**63))
    return graph.cast(node, I64)


def fits(x: Any, dtype: DType) -> bool:
    """Whether a Python int is within the range of an integer dtype."""
    if type(x) is Scalar:
        return dtype == I64
    guards, size, limits = current().guards, as_size(x), np.iinfo(dtype)
    if isinstance(size, int):
        return limits.min <= size <= limits.max
    above = limits.min == -(2**63) or guards.decide(at_least(size, limits.min))
    return above and (dtype.itemsize == 8 or guards.decide(at_least(limits.max, size)))


def node_of(x: Any, dtype: DType, shape: Shape | None = None) -> Node:
    """`x` cast to a dtype, and broadcast. A Python number is converted as NumPy converts one."""
    require_dtype(dtype)
    graph, dtype = current().graph, native(dtype)
    weak = weak_type(x)
    if isinstance(x, Number) and kind(dtype) in {float: "iu", complex: "iuf"}.get(weak, "-"):  # type: ignore[arg-type]
        x = fixed(x)  # whether it converts at all depends on its value
    if is_mixed(x):
        node = only_node(distribute(lambda case: Tracer.new(node_of(case, dtype), scalar=True), x))
    elif not weak:
        node = lift(x).node
    elif type(x) is weak:
        with np.errstate(all="ignore"):
            node = graph.const(x, dtype)
    else:
        node = only_node(x)
        if type(x) is Scalar:
            _fail_unless_held(node, dtype)
        elif weak is int and kind(dtype) in "iu" and not fits(x, dtype):
            raise OverflowError(f"Python integer {x.sample} out of bounds for {dtype}")
        node = graph.cast(node, F64) if weak is int and kind(dtype) in "fc" else node
    return cast(node, dtype) if shape is None else graph.broadcast(cast(node, dtype), shape)


def _fail_unless_held(node: Node, dtype: DType) -> None:
    if node.dtype.kind == "c" and kind(dtype) in "iuf":
        raise TypeError("a complex number is not a real one")
    if kind(dtype) in "iu" and node.dtype != dtype:
        limits, is_float = np.iinfo(dtype), node.dtype == F64
        high = float(limits.max + 1) if is_float else min(limits.max + 1, 2**63 - 1)
        inside = test(ops.AND, test(np.greater, node, limits.min - 1), test(np.less, node, high))
        current().fail_if(test(np.logical_not, inside))


def cast(node: Node, dtype: DType) -> Node:
    """A cast that the user asked for."""
    if node.dtype.kind == "c" and kind(dtype) in "iuf":
        discard_imaginary_part()
    return current().graph.cast(node, dtype)


def dims_of(x: Any) -> Shape:
    return x.dims if type(x) is Tracer else ()


def operands(*values: Any) -> list[Any]:
    """Tracers, but for Python numbers."""
    values = tuple(x if weak_type(x) or is_mixed(x) else lift(x) for x in values)
    return [_beside(x, values) if is_mixed(x) else x for x in values]


def _beside(x: Scalar, values: Sequence[Any]) -> Any:
    """Next to an array, the cases of a number mostly come to one dtype."""
    others = [sample(other) for other in values if type(other) is Tracer]
    dtypes = {np.result_type(cls(1), *others) for cls in x.flags}
    return Tracer.new(node_of(x, dtypes.pop()), scalar=True) if len(dtypes) == 1 else operands(narrowed(x))[0]


def same_size(a: Size, b: Size) -> bool:
    """For what NumPy demands. If it can't be told until the call runs, it is tested then."""
    if a != b and varies(current().guards.resolve(a - b)):
        require(equal(a, b))
        return True
    return a == b or current().guards.decide(equal(a, b))


def broadcast_shapes(*shapes: Shape) -> Shape:
    result: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = extent
            elif extent != 1 and not same_size(result[axis], extent):
                raise ValueError("operands could not be broadcast together")
    return tuple(map(current().guards.resolve, result))


def without_leading_ones(value: Any, rank: int) -> Any:
    """What is assigned may have more axes than its destination, if they are of size 1."""
    while len(dims := dims_of(value)) > rank and dims[0] == 1:
        value = value[0, ...]
    return value


def require_broadcast(source: Shape, target: Shape) -> None:
    shape = broadcast_shapes(source, target)
    if len(shape) != len(target) or not all(map(same_size, shape, target)):
        raise ValueError("could not broadcast an array into the shape of its destination")


def result_order(values: Sequence[Any], rank: int, order: Any = "K") -> rules.Order:
    """The memory order of a ufunc's result."""
    arrays = [x for x in values if type(x) is Tracer and x.ndim]
    if order in ("A", "a"):
        order = "F" if all(x.is_contiguous("F") for x in arrays) else "C"
    if order not in ("K", "k", None) or rank < 2:
        return rules.named_order(order if rank > 1 else "C", rank)
    return rules.common_order(list(dict.fromkeys((0,) * (rank - x.ndim) + x.steps for x in arrays)), rank)


def deliver(node: Node, order: Sequence[int] | None, out: Any, casting: Any = "same_kind") -> Any:
    """A result as a new array or scalar, or in `out`."""
    if out is None:
        return Tracer.new(node, order, scalar=True)
    if type(out) is not Tracer or out.is_scalar:
        abandon("`out` is not a traced array")
    if out.ndim != node.rank or not all(map(same_size, out.dims, node.shape)):
        raise ValueError("the output array has the wrong shape")
    if not np.can_cast(node.dtype, out.dtype, casting):
        raise TypeError(f"cannot cast {node.dtype} to {out.dtype}")
    out.write(cast(node, native(out.dtype)))
    return out


def scalar_if_bare(x: Any) -> Any:
    return x if x.ndim else x[()]


def raise_if(condition: Any, error: Callable[..., Exception], *details: Tracer, sizes: Shape = ()) -> None:
    """When the program gets here and any of `condition` is true, it raises ``error(*details, *sizes)``."""
    flag = current().only_in_case(condition.any().node)
    current().add_fallible(Check(BOOL, (), (flag, *(x.node for x in details)), error, sizes))


def require_range(x: Any, dtype: DType) -> None:
    """NumPy stores one of its scalars in a signed array as it would ``int(x)``, so a NaN raises and nothing wraps."""
    if is_mixed(x):
        for flag, case in cases(x):
            with current().in_case(flag):  # type: ignore[arg-type]
                require_range(case, dtype)
    is_scalar = x.is_scalar if type(x) is Tracer else isinstance(x, np.generic) and not is_mixed(x)
    if not is_scalar or dtype.kind != "i" or x.dtype.kind not in "iufc" or np.can_cast(x.dtype, dtype):
        return
    x, limits = lift(x), np.iinfo(dtype)
    if x.dtype.kind in "iu":
        outside = (x < limits.min) | (x > limits.max)
    else:
        whole = np.trunc(x.real.astype(F64))
        outside = ~((whole >= float(limits.min)) & (whole < -float(limits.min)))
    raise_if(outside, partial(_error_of_storing, dtype), x)


def _error_of_storing(dtype: DType, value: Any) -> Exception:
    try:
        np.empty(1, dtype)[0] = value[()].real
    except (OverflowError, ValueError) as error:
        return error
    raise AssertionError(value)


def shape_of(shape: Any) -> Shape:
    """A shape argument: sizes, each specialised if it is 0 or 1."""
    guards = current().guards
    given = (
        shape
        if isinstance(shape, tuple | list) or (type(shape) is not Scalar and getattr(shape, "ndim", False))
        else [shape]
    )
    if any(type(n) is bool for n in given):
        raise TypeError("an integer is required")
    found = tuple(guards.extent(as_size(n)) for n in given)
    for extent in filter(varies, found):
        require(at_least(extent, 0))
    if any(guards.bounds().highest(extent) is None for extent in filter(varies, found)):
        _fail_if_huge(found)
    if any(isinstance(n, int) and n < 0 for n in found):
        raise ValueError("negative dimensions are not allowed")
    return found


def _fail_if_huge(shape: Shape) -> None:
    """Its count of bytes must not wrap. NumPy refuses such an array in its own words."""
    graph = current().graph
    elements = reduce(partial(apply, np.multiply), (graph.cast(graph.size(n), F64) for n in shape))
    current().fail_if(test(np.greater, elements, 2.0**56))


def axis_of(axis: Any, rank: int) -> int:
    if isinstance(axis, bool):
        raise TypeError("an integer is required for the axis")
    return int(normalize_axis_index(operator.index(axis), rank))


def axes_of(axes: Any, rank: int) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(rank))
    return normalize_axis_tuple([operator.index(a) for a in (axes if isinstance(axes, tuple | list) else [axes])], rank)
