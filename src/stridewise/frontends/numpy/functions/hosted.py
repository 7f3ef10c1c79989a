"""Functions that run in NumPy between kernels."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

import numpy as np

from stridewise.errors import Error, TraceError
from stridewise.frontends.numpy.functions import arranging, composites, reductions, searching, statistics  # noqa: F401
from stridewise.frontends.numpy.numbers import Scalar, fixed, is_scalar, mapped, of_size
from stridewise.frontends.numpy.operands import axes_of, lift, shape_of
from stridewise.frontends.numpy.sequences import Deferred, Exporter
from stridewise.frontends.numpy.trace import IMPLEMENTATIONS, abandon, current, implements, public_name
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph.nodes import Host, Node, Op, Result
from stridewise.layout.classes import memory_order
from stridewise.layout.dtypes import BOOL, I64, kind
from stridewise.symbolic import sizes
from stridewise.symbolic.sizes import Size
from stridewise.symbolic.varying import typical, varies

# Takes the function's own arguments, and gives the shape of each result. An extent is None if values decide it.
Rule = Callable[..., list[tuple[Any, ...]]]
_PLAIN = str, range, np.dtype, type, np.ndarray  # a real array is one that we made, of a constant


def _stand_in(x: Tracer) -> Any:
    """A real array like `x`. A square matrix is the identity, which every routine of LAPACK accepts."""
    order, shape = x.order(), [max(current().guards.value(n), 2 * varies(n)) for n in x.dims]
    dummy = np.empty([shape[axis] for axis in order], x.dtype).transpose(np.argsort(order))
    dummy[...] = np.eye(shape[-2], shape[-1], dtype=bool) if x.ndim > 1 else 1
    if x.ndim > 1 and shape[-2] < shape[-1]:  # it may hold the diagonals of a banded one
        dummy[...] = np.arange(shape[-2] * shape[-1]).reshape(shape[-2:]) % 11 + 1
    dummy.flags.writeable = False  # so a call that writes to an argument is found out
    return dummy


class _Call:
    """A call with holes where its arrays go."""

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.name = function, public_name(function)
        self.arrays: list[Tracer] = []
        self._args, self._kwargs = mapped((args, kwargs), self._hole)
        self._holes_lead = all(type(x) is _Hole and not x.scalar for x in self._args[: len(self.arrays)])
        self._holes_lead &= len(self._args) >= len(self.arrays)

    def _hole(self, x: Any) -> Any:
        if isinstance(x, Deferred):
            return self._hole(x.as_array()) if type(x) is Exporter else mapped(x.plain(), fixed)
        if type(x) is Scalar:
            x = lift(x) if x.__class__ is not int else x.refuse()  # an int may decide a shape
        if not (type(x) is Tracer or x is None or is_scalar(x) or issubclass(type(x), _PLAIN)):
            abandon(f"{self.name} is not compiled with these arguments")
        if type(x) is not Tracer:
            return fixed(x)
        self.arrays.append(x)
        return _Hole(len(self.arrays) - 1, x.is_scalar)

    def on_arrays(self) -> Callable[..., Any]:
        """As a function of its arrays. Most often they are all of its arguments, and small ones should not wait."""
        if not self._holes_lead:
            return lambda *arrays, **more: self(arrays, **more)
        function, rest, options = self.function, self._args[len(self.arrays) :], self._kwargs
        return (lambda *arrays, **more: function(*arrays, *rest, **options, **more)) if rest or options else function

    def __call__(self, arrays: Sequence[Any], **more: Any) -> Any:
        args, kwargs = mapped((self._args, self._kwargs), lambda x: x.fill(arrays) if type(x) is _Hole else x)
        return self.function(*args, **kwargs, **more)


@dataclass(frozen=True)
class _Hole:
    number: int
    scalar: bool

    def fill(self, arrays: Sequence[Any]) -> Any:
        return arrays[self.number][()] if self.scalar else arrays[self.number]


def _parts(returned: Any) -> Sequence[Any]:
    return returned if isinstance(returned, tuple | list) else [returned]


def _trial(call: _Call) -> Any:
    """What the call gives for stand-ins, which tells the types and orders of its results."""
    dummies = list(map(_stand_in, call.arrays))
    with np.errstate(all="ignore"):
        trial = call(dummies)
    for part in _parts(trial):
        plain = (type(part) is np.ndarray or isinstance(part, np.generic)) and kind(part.dtype) and part.dtype.isnative
        if not plain or any(np.may_share_memory(part, x) for x in dummies):
            abandon(f"{call.name} is not compiled with these arguments")
    return trial


def _runner(call: _Call) -> Callable[..., Sequence[Any]]:
    """Takes the arrays, then the extents that the results must have."""
    function, count, call.arrays = call.on_arrays(), len(call.arrays), []  # the plan outlives the trace

    def run(*given: Any, out: Any = None) -> Sequence[Any]:
        if out is not None:
            return [function(*given[:count], out=out)]
        result = function(*given[:count])
        if type(result) is np.ndarray and result.shape == given[count:]:
            return [result]
        return _checked(call, _parts(result), given[count:])

    return run


def _checked(call: _Call, parts: Sequence[Any], extents: tuple[int, ...]) -> Sequence[Any]:
    if sum([part.shape for part in parts], ()) != extents:
        raise Error(f"{call.name} gave a result of an unforeseen shape")
    return parts


def _unless_it_shapes(x: Any) -> Any:
    """An integer, or a few, may well decide the shape of a result."""
    few = type(x) is Tracer and x.dtype.kind in "iu" and current().guards.value(sizes.product(x.dims)) <= 8
    return x.concrete("the shape of this result") if few else x


def _from_values(*_: Any, **__: Any) -> list[tuple[Any, ...]]:
    """The rule for results of which no extent can be foreseen."""
    return []


def run_in_numpy(function: Any, rule: Rule | None, /, *args: Any, **kwargs: Any) -> Any:
    """Without a rule for the shapes of the results, the sizes of the operands are fixed."""
    if args and isinstance(args[0], Deferred) and isinstance(args[0], list):
        args = (args[0].as_array(), *args[1:])
    if rule is None:
        rest, kwargs = mapped((args[1:], kwargs), _unless_it_shapes)
        args = (*args[:1], *rest)
    trace, call = current(), _Call(function, args, kwargs)
    parts, dims = _parts(trial := _trial(call)), [n for x in call.arrays for n in x.dims]
    ruled = rule(*args, **kwargs) if rule else []
    shapes: list[Any] = [tuple(n if n is None else shape_of(n)[0] for n in shape) for shape in ruled]
    if len(shapes) != len(parts) or not all(map(_agrees, shapes, parts)):
        is_open = rule is _from_values or varies(*dims)
        shapes = [(None,) * part.ndim if is_open else part.shape for part in parts]
        for extent in () if is_open else dims:
            trace.guards.fix(extent)

    nodes, reason = tuple(x.node for x in call.arrays), f"{call.name} has no kernel"
    if any(n is None for shape in shapes for n in shape):
        guess = max([typical(n) for n in dims] or [0], key=trace.guards.value) // 2
        host, shapes = _measured(call, nodes, shapes, guess)
    else:
        fills, extents = function in _FILLERS and len(args) <= 4 and "out" not in kwargs, sum(shapes, ())
        op = Op(call.name, trace.in_error_state(_runner(call)))
        host = trace.add_fallible(Host(BOOL, (), nodes, op, reason, extents, fills))
    results = []
    for number, (part, shape) in enumerate(zip(parts, shapes)):
        order = memory_order(part.strides) if not part.flags.c_contiguous else tuple(range(part.ndim))
        node = trace.graph.add(Result(part.dtype, shape, (host,), number, tuple(order)))
        results.append(Tracer.on(node, order) if type(part) is np.ndarray else Tracer.new(node, scalar=True))
    if not isinstance(trial, tuple | list):
        return results[0]
    return getattr(type(trial), "_make", type(trial))(results)


def _agrees(shape: tuple[Any, ...], part: Any) -> bool:
    value = current().guards.value
    return len(shape) == part.ndim and all(n is None or value(n) == m for n, m in zip(shape, part.shape))


def _measured(call: _Call, operands: tuple[Node, ...], shapes: list[Any], guess: Size) -> tuple[Node, list[Any]]:
    """One step makes the call and gives the extents. Once there is room for the results, a second hands them over."""
    function, call.arrays = call.on_arrays(), []  # the plan outlives the trace
    trace, graph, key = current(), current().graph, object()
    foreseen, notes = sum(shapes, ()), (trace.notes_id,)

    def measure(*given: Any) -> Sequence[Any]:
        given[-1][key] = parts = _parts(function(*given[:-1]))
        return [np.int64(n) for part in parts for n in part.shape]

    def hand_over(*given: Any) -> Sequence[Any]:
        return _checked(call, given[-1].pop(key), given[:-1])

    op = Op(call.name, trace.in_error_state(measure))
    first = trace.add_fallible(Host(BOOL, (), operands, op, f"{call.name} has no kernel", objects=notes))
    measured = {at: graph.add(Result(I64, (), (first,), at, ())) for at, n in enumerate(foreseen) if n is None}
    found = {at: graph.define(graph.copy(node), typical=guess, lowest=0) for at, node in measured.items()}
    extents = tuple(found.get(at, n) for at, n in enumerate(foreseen))
    second, rest = graph.add(Host(BOOL, (), (), Op("result", hand_over), "", extents, objects=notes)), iter(extents)
    return second, [tuple(next(rest) for _ in shape) for shape in shapes]


def _or_in_numpy(function: Any, compiled: Callable[..., Any], rule: Rule | None = None) -> Callable[..., Any]:
    @wraps(compiled)
    def either(*args: Any, **options: Any) -> Any:
        with current().attempt(TraceError, TypeError):
            return compiled(*args, **options)
        return run_in_numpy(function, rule, *args, **options)

    return either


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
        return [(None,), (None,)]
    count = lift(bins).size - 1 if lift(bins).ndim else fixed(bins if type(bins) is not Tracer else bins.concrete())
    return [(count,), (count + 1,)]


def _fitted(a: Any, b: Any, rcond: Any = None) -> list[tuple[Any, ...]]:
    """There are residuals only if the rank is full."""
    return [(_shape(a)[1], *_shape(b)[1:]), (None,), (), (of_size(sizes.minimum(*lift(a).dims)),)]


def _sorted(a: Any, axis: Any = -1, *_: Any, **__: Any) -> list[tuple[Any, ...]]:
    return [_shape(a) if axis is not None else (lift(a).size,)]


@wraps(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None, out: Any = None) -> Any:
    if out is None:
        return np.sort(a, axis, kind, order, stable=stable)
    out[...] = np.ravel(a) if axis is None else a
    out.sort(axis or 0, kind, order, stable=stable)
    return out


_fft, _linalg = np.fft, np.linalg
RULES: list[tuple[Rule | None, list[Any]]] = [
    (_same, [_linalg.inv, _linalg.cholesky, np.interp, np.digitize, np.isin, np.unwrap, np.i0]),
    (_sorted, [np.argsort]),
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
    (_fitted, [_linalg.lstsq]),
    (_from_values, [np.unique, np.unique_all, np.unique_counts, np.unique_inverse, np.unique_values]),
    (_from_values, [np.intersect1d, np.union1d, np.setdiff1d, np.setxor1d]),
    (None, [_linalg.qr, _linalg.svd, _linalg.svdvals, _linalg.pinv, _linalg.cond, _linalg.matrix_rank]),
    (None, [_fft.rfft2, _fft.irfft2, _fft.rfftn, _fft.irfftn, _fft.hfft, _fft.ihfft]),
    (None, [_linalg.tensorinv, np.histogram2d]),
    (None, [np.percentile, np.quantile, np.nanpercentile, np.nanquantile, np.lexsort, np.packbits, np.unpackbits]),
]
_FILLERS = _fft.fft, _fft.ifft, _fft.rfft, _fft.irfft, _sort  # given `out`, they save a copy

for _rule, _functions in RULES:
    for _function in _functions:
        if _function in IMPLEMENTATIONS:
            implements(_function)(_or_in_numpy(_function, IMPLEMENTATIONS[_function], _rule))
        else:
            implements(_function)(partial(run_in_numpy, _function, _rule))
implements(np.sort)(partial(run_in_numpy, _sort, _sorted))
implements("searchsorted")(IMPLEMENTATIONS[np.searchsorted])
implements("argsort")(partial(run_in_numpy, np.argsort, _sorted))


@implements("sort")
def sort(a: Tracer, axis: Any = -1, *args: Any, **options: Any) -> None:
    a[...] = run_in_numpy(_sort, _sorted, a, fixed(axis) + 0, *args, **options)


def _as_method(function: Any) -> Callable[..., Any]:
    return wraps(function)(lambda a, *args, **options: getattr(a, function.__name__)(*args, **options))


# These are compiled, but not with all of their options.
for _function in (np.mean, np.var, np.std, np.nanvar, np.nanstd, np.average, np.pad, np.cross, _linalg.norm):
    implements(_function)(_or_in_numpy(_function, IMPLEMENTATIONS[_function]))
for _function in (np.mean, np.var, np.std):
    implements(_function.__name__)(_or_in_numpy(_as_method(_function), IMPLEMENTATIONS[_function.__name__]))


# SciPy's are known by name, so that it need not be imported.
SCIPY = {
    "scipy.linalg": "solve solve_triangular solve_banded inv det cholesky expm pinv qr svd",
    "scipy.fft": "fft ifft rfft irfft fft2 ifft2 rfft2 irfft2 fftn ifftn dct idct dst idst dctn idctn",
    "scipy.signal": "convolve correlate convolve2d correlate2d fftconvolve lfilter",
    "scipy.ndimage": "convolve correlate convolve1d gaussian_filter uniform_filter median_filter laplace sobel",
    "scipy.spatial.distance": "cdist pdist",
}


def _in_scipy(module: str, name: str, /, *args: Any, **options: Any) -> Any:
    function = getattr(sys.modules[module], name)
    given = inspect.signature(function).bind(*args, **options).arguments
    if any(key.startswith(("overwrite", "out")) for key in given):
        abandon(f"{module}.{name} is not compiled if it may write to an argument")
    return run_in_numpy(function, None, *args, **options)


for _module, _names in SCIPY.items():
    for _name in _names.split():
        implements(f"{_module}.{_name}")(partial(_in_scipy, _module, _name))
