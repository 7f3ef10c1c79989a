"""Draws that compiled code makes itself. A parameter that NumPy would refuse fails the call, so that NumPy can."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stridewise.frontends.numpy.functions.arithmetic import fail_if
from stridewise.frontends.numpy.functions.creation import uninitialised
from stridewise.frontends.numpy.numbers import as_size
from stridewise.frontends.numpy.operands import index_node, lift, node_of, require_broadcast, same_size
from stridewise.frontends.numpy.random.methods import Request
from stridewise.frontends.numpy.scalars import apply, number, test
from stridewise.frontends.numpy.sequences import for_each
from stridewise.frontends.numpy.trace import current
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph import generators
from stridewise.graph.nodes import Node
from stridewise.graph.regions import Draw
from stridewise.layout.dtypes import BOOL, F64, I64, DType
from stridewise.symbolic.sizes import Size


class Stream(NamedTuple):
    bitgen: Size
    legacy: Size | None  # for a `RandomState`

    def draw(self, function: str, *args: Node, dtype: DType = F64) -> Node:
        graph, state = current().graph, self.legacy if function.startswith("legacy_") else self.bitgen
        assert state is not None
        return graph.add(Draw(dtype, (), args, function, state))


# What a parameter must be


def _anything(x: Node) -> None:
    pass


def _natural(x: Node) -> None:
    fail_if(np.signbit, x)


def _within(low: float, high: float, x: Node) -> None:
    fail_if(np.less_equal, x, low)
    fail_if(np.greater, x, high)
    fail_if(np.isnan, x)


def _rate(x: Node) -> None:
    _natural(x)
    _within(-1, 2.0**30, x)


_positive, _chance = partial(_within, 0, math.inf), partial(_within, 0, 1)
Parameters = dict[str, tuple[float | None, Callable[[Node], None]]]
_LOCATED: Parameters = {"loc": (0.0, _anything), "scale": (1.0, _natural)}
_SCALED: Parameters = {"scale": (1.0, _natural)}

# Each is NumPy's ``random_<name>``, with the default and the check of each parameter.
DISTRIBUTIONS: dict[str, Parameters] = {
    **{name: {} for name in ("random", "standard_normal", "standard_exponential", "standard_cauchy")},
    **dict.fromkeys(("normal", "laplace", "logistic", "gumbel"), _LOCATED),
    **dict.fromkeys(("exponential", "rayleigh"), _SCALED),
    **{name: {"df": (None, _positive)} for name in ("chisquare", "standard_t")},
    "uniform": {"low": (0.0, _anything), "high": (1.0, _anything)},
    "lognormal": {"mean": (0.0, _anything), "sigma": (1.0, _natural)},
    "standard_gamma": {"shape": (None, _natural)},
    "gamma": {"shape": (None, _natural), **_SCALED},
    "beta": {"a": (None, _positive), "b": (None, _positive)},
    "poisson": {"lam": (1.0, _rate)},
    "geometric": {"p": (None, _chance)},
}
_SHARED = "random", "uniform", "laplace", "logistic", "gumbel", "poisson"  # a `RandomState` calls the same function
_OWN = "standard_normal", "normal", "standard_exponential", "exponential"


def drawn(request: Request, stream: Stream) -> Any:
    """None if NumPy must make this draw."""
    name, is_legacy = request.name, stream.legacy is not None
    if not generators.exported("random_bounded_uint64"):
        return None
    if name in ("integers", "randint"):
        return _integers(request, stream)
    if name == "choice":
        return _choice(request, stream)
    is_known = name in _SHARED or (name in _OWN and generators.has_plain_legacy_arithmetic()) if is_legacy else True
    if name not in DISTRIBUTIONS or not is_known or request.dtype not in (F64, I64):
        return None
    operands = [request.operands.get(key, default) for key, (default, _) in DISTRIBUTIONS[name].items()]
    if any(x is None or not np.can_cast(lift(x).dtype, F64) for x in operands):
        return None

    def one(*given: Any) -> Node:
        nodes = [current().graph.copy(node_of(x, F64)) for x in given]
        for node, (_, check) in zip(nodes, DISTRIBUTIONS[name].values()):
            check(node)
        return _distributed(name, stream, nodes, request.dtype)

    return _repeated(request, one, operands)


def _distributed(name: str, stream: Stream, args: list[Node], dtype: DType) -> Node:
    if name == "random":
        return stream.draw("next_double")
    if name == "uniform":
        width = apply(np.subtract, args[1], args[0])
        current().fail_if(test(np.logical_not, test(np.isfinite, width)))
        if stream.legacy is None:
            _natural(width)
        return stream.draw("random_uniform", args[0], width)
    if stream.legacy is None or name in _SHARED:
        return stream.draw(f"random_{name}", *args, dtype=dtype)
    standard = stream.draw("legacy_gauss" if name.endswith("normal") else "legacy_exponential")
    scaled = apply(np.multiply, args[-1], standard) if args else standard
    return apply(np.add, args[0], scaled) if name == "normal" else scaled


def _repeated(request: Request, one: Callable[..., Node], operands: list[Any]) -> Any:
    """An array is filled in row-major order."""
    if request.shape is None:
        return number(request.scalar, one(*operands))
    out = uninitialised(request.shape, request.dtype, range(len(request.shape)))
    spread = [lift(x) for x in operands]
    for x in spread:
        require_broadcast(x.dims, out.dims)
    if 0 in out.dims and operands:  # NumPy would still check them
        return None
    spread = [np.broadcast_to(x, out.shape) if x.ndim else x for x in spread]  # type: ignore[misc]

    def fill(*index: Any) -> None:
        if len(index) < out.ndim:
            return for_each(out.shape[len(index)], lambda turn: fill(*index, turn))
        out[index] = Tracer.new(one(*(x[index] if x.ndim else x for x in spread)), scalar=True)

    fill()
    return out


def _below(count: Node, stream: Stream) -> Node:
    """From 0 to ``count - 1``. A `RandomState` rejects by a mask, and a `Generator` by Lemire's method."""
    graph, last = current().graph, apply(np.subtract, count, 1)
    fail_if(np.less, count, 1)
    if stream.legacy is not None:
        return stream.draw("random_interval", last, dtype=I64)
    zero = graph.const(0, I64)
    return stream.draw("random_bounded_uint64", zero, last, zero, graph.const(False, BOOL), dtype=I64)


def _integers(request: Request, stream: Stream) -> Any:
    bounds = [request.operands[key] for key in ("low", "high") if key in request.operands]
    if request.dtype != I64 or "low" not in request.operands:
        return None
    if any(lift(x).ndim or lift(x).dtype.kind not in "iu" for x in bounds):
        return None
    low, high = (index_node(x) for x in [0, *bounds][-2:])
    fail_if(np.greater, low, high)  # then a difference that wraps is negative
    count = apply(np.add, apply(np.subtract, high, low), int(request.options.get("endpoint", False)))
    return _repeated(request, lambda: apply(np.add, low, _below(count, stream)), [])


def _choice(request: Request, stream: Stream) -> Any:
    pool, chances = request.operands["a"], request.operands.get("p")
    is_array = type(pool) is Tracer and pool.ndim > 0
    if not request.options.get("replace", True) or (is_array and pool.ndim > 1) or request.shape == ():
        return None
    count = pool.dims[0] if is_array else as_size(pool)
    if chances is None:
        one = partial(_below, current().graph.size(count), stream)
    elif type(chances) is Tracer and chances.ndim == 1 and chances.dtype == F64 and same_size(chances.dims[0], count):
        running = chances.cumsum()
        total = running[-1]
        current().fail_if(((chances < 0).any() | ~(abs(total - 1) < 1.4e-8)).node)  # NumPy allows 1.49e-8
        one = partial(_weighted, running / total, stream)
    else:
        return None
    indices = _repeated(Request("choice", {}, {}, None, request.shape, I64, int), one, [])
    return pool[indices] if is_array else indices if request.shape is None else indices.astype(request.dtype)


def _weighted(running: Tracer, stream: Stream) -> Node:
    found: Node = np.searchsorted(running, number(np.float64, stream.draw("next_double")), "right").node
    return found
