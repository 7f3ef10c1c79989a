"""Functions that run in NumPy between kernels. That takes only a result whose shape does not depend on values."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stridewise.errors import Error
from stridewise.frontends.numpy.numbers import fixed, mapped
from stridewise.frontends.numpy.operands import axes_of, lift, shape_of
from stridewise.frontends.numpy.trace import abandon, current, implements, public_name
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph.nodes import Host, Op, Result
from stridewise.layout.classes import memory_order
from stridewise.layout.dtypes import BOOL, kind

# Takes the function's own arguments, and gives the shape of each result.
Rule = Callable[..., list[tuple[Any, ...]]]


def _stand_in(x: Tracer) -> Any:
    """A real array like `x`. A matrix is the identity, which every routine of LAPACK accepts."""
    order, shape = x.order(), [current().guards.value(n) for n in x.dims]
    dummy = np.empty([shape[axis] for axis in order], x.dtype).transpose(np.argsort(order))
    dummy[...] = np.eye(shape[-2], shape[-1], dtype=bool) if x.ndim > 1 else 1
    return dummy


def run_in_numpy(function: Any, rule: Rule | None, /, *args: Any, **kwargs: Any) -> Any:
    """A trial on stand-ins gives the results' types and orders. Without a rule for their shapes, sizes are fixed."""
    trace, name = current(), public_name(function)
    if kwargs.get("out") is not None or kwargs.get("overwrite_input"):
        abandon(f"{name} is not compiled when it writes to an argument")
    arrays: list[Tracer] = []

    def slot(x: Any) -> Any:
        if type(x) is not Tracer:
            return fixed(x)
        arrays.append(x)
        return _Slot(len(arrays) - 1, x.is_scalar)

    template = mapped((args, kwargs), slot)

    def call(*given: Any) -> Any:
        positional, named = mapped(template, lambda x: x.fill(given) if type(x) is _Slot else x)
        return function(*positional, **named)

    dummies = list(map(_stand_in, arrays))
    with np.errstate(all="ignore"):
        trial = call(*dummies)
    parts = list(trial) if isinstance(trial, tuple | list) else [trial]
    for part in parts:
        plain = type(part) is np.ndarray or isinstance(part, np.generic)
        if not (plain and kind(part.dtype) and part.dtype.isnative) or any(
            np.may_share_memory(part, x) for x in dummies
        ):
            abandon(f"{name} is not compiled with these arguments")
    shapes = [shape_of(shape) for shape in rule(*args, **kwargs)] if rule else []
    if [tuple(map(trace.guards.value, shape)) for shape in shapes] != [part.shape for part in parts]:
        for extent in (n for x in arrays for n in x.dims):
            trace.guards.fix(extent)
        shapes = [part.shape for part in parts]

    def run(*given: Any) -> list[Any]:
        returned = call(*given[: len(arrays)])
        found = list(returned) if isinstance(returned, tuple | list) else [returned]
        if tuple(n for part in found for n in part.shape) != given[len(arrays) :]:
            raise Error(f"{name} gave a result of an unforeseen shape")
        return found

    extents, nodes = tuple(n for shape in shapes for n in shape), tuple(x.node for x in arrays)
    host = trace.add_fallible(Host(BOOL, (), nodes, Op(name, run), f"{name} has no kernel", extents))
    results = []
    for number, (part, shape) in enumerate(zip(parts, shapes)):
        order = memory_order(part.strides) if not part.flags.c_contiguous else tuple(range(part.ndim))
        node = trace.graph.add(Result(part.dtype, shape, (host,), number, tuple(order)))
        results.append(Tracer.on(node, order) if type(part) is np.ndarray else Tracer.new(node, scalar=True))
    if not isinstance(trial, tuple | list):
        return results[0]
    return getattr(type(trial), "_make", type(trial))(results)


class _Slot:
    def __init__(self, number: int, scalar: bool) -> None:
        self.number, self.scalar = number, scalar

    def fill(self, arrays: Any) -> Any:
        return arrays[self.number][()] if self.scalar else arrays[self.number]


def _shape(x: Any) -> tuple[Any, ...]:
    return lift(x).shape


def _same(a: Any, *_: Any, **__: Any) -> list[tuple[Any, ...]]:
    return [_shape(a)]


def _second(_: Any, v: Any, *__: Any, **___: Any) -> list[tuple[Any, ...]]:
    return [_shape(v)]


def _solved(a: Any, b: Any) -> list[tuple[Any, ...]]:
    return [np.broadcast_shapes(_shape(a)[:-2], _shape(b)[:-2]) + _shape(b)[-2:] if lift(a).ndim > 2 else _shape(b)]


def _reduced(a: Any, axis: Any = None, *, keepdims: Any = False) -> list[tuple[Any, ...]]:
    axes = axes_of(axis, lift(a).ndim)
    return [tuple(1 if each in axes else n for each, n in enumerate(_shape(a)) if keepdims or each not in axes)]


def _transformed(length: Callable[[Any, Any], Any]) -> Rule:
    def rule(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> list[tuple[Any, ...]]:
        shape = list(_shape(a))
        shape[axis] = length(shape[axis], n)
        return [tuple(shape)]

    return rule


def _unless_resized(a: Any, s: Any = None, *_: Any, **__: Any) -> list[tuple[Any, ...]]:
    return [_shape(a)] if s is None else []


def _convolved(default: str) -> Rule:
    def rule(a: Any, v: Any, mode: Any = default) -> list[tuple[Any, ...]]:
        short, long = sorted((lift(a).size, lift(v).size))
        return [({"full": long + short - 1, "same": long, "valid": long - short + 1}[mode],)]

    return rule


def _covariance(m: Any, y: Any = None, rowvar: Any = True, *_: Any, **__: Any) -> list[tuple[Any, ...]]:
    return [(_shape(m)[0 if rowvar else 1],) * 2] if y is None and lift(m).ndim == 2 else []


def _binned(a: Any, bins: Any = 10, *_: Any, **__: Any) -> list[tuple[Any, ...]]:
    if isinstance(bins, str):
        abandon("the number of these bins depends on the values in an array")
    count = lift(bins).size - 1 if lift(bins).ndim else fixed(bins if type(bins) is not Tracer else bins.concrete())
    return [(count,), (count + 1,)]


def _sorted(a: Any, axis: Any = -1, *_: Any, **__: Any) -> list[tuple[Any, ...]]:
    return [_shape(a) if axis is not None else (lift(a).size,)]


_fft, _linalg = np.fft, np.linalg
RULES: list[tuple[Rule | None, list[Any]]] = [
    (_same, [_linalg.inv, _linalg.cholesky, np.interp, np.digitize, np.isin, np.unwrap, np.i0]),
    (_sorted, [np.sort, np.argsort]),
    (lambda a, kth, *args, **options: _sorted(a, *args, **options), [np.partition, np.argpartition]),
    (_second, [np.searchsorted]),
    (_solved, [_linalg.solve]),
    (lambda a: [_shape(a)[:-2]], [_linalg.det]),
    (lambda a: [_shape(a)[:-2]] * 2, [_linalg.slogdet]),
    (lambda a, UPLO="L": [_shape(a)[:-1]], [_linalg.eigvalsh]),
    (lambda a, UPLO="L": [_shape(a)[:-1], _shape(a)], [_linalg.eigh]),
    (lambda x: [_shape(x)] * 2, [np.frexp]),
    (_reduced, [np.median, np.nanmedian]),
    (_transformed(lambda m, n: m if n is None else n), [_fft.fft, _fft.ifft]),
    (_transformed(lambda m, n: (m if n is None else n) // 2 + 1), [_fft.rfft]),
    (_transformed(lambda m, n: 2 * (m - 1) if n is None else n), [_fft.irfft]),
    (_unless_resized, [_fft.fft2, _fft.ifft2, _fft.fftn, _fft.ifftn]),
    (_convolved("full"), [np.convolve]),
    (_convolved("valid"), [np.correlate]),
    (_covariance, [np.cov, np.corrcoef]),
    (_binned, [np.histogram]),
    (None, [_linalg.qr, _linalg.svd, _linalg.svdvals, _linalg.pinv, _linalg.cond, _linalg.matrix_rank]),
    (None, [_fft.rfft2, _fft.irfft2, _fft.rfftn, _fft.irfftn]),
    (None, [np.percentile, np.quantile, np.nanpercentile, np.nanquantile, np.lexsort, np.packbits, np.unpackbits]),
]
HOSTED = [function for _, functions in RULES for function in functions]

for _rule, _functions in RULES:
    for _function in _functions:
        implements(_function)(partial(run_in_numpy, _function, _rule))
implements("argsort")(partial(run_in_numpy, np.argsort, _sorted))


@implements("sort")
def sort(a: Tracer, axis: Any = -1, *args: Any, **options: Any) -> None:
    a[...] = run_in_numpy(np.sort, _sorted, a, fixed(axis) + 0, *args, **options)
