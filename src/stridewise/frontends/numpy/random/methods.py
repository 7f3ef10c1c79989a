"""What each method of a generator takes, and the shape and type of what it gives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from stridewise.frontends.numpy.numbers import as_size
from stridewise.frontends.numpy.operands import broadcast_shapes, lift, node_of, shape_of
from stridewise.frontends.numpy.scalars import is_mixed, narrowed
from stridewise.frontends.numpy.trace import abandon
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.layout.dtypes import F64, I64, DType, native
from stridewise.symbolic.sizes import Shape

_OF_FLOATS = {
    "": "standard_cauchy",
    "loc scale": "normal laplace logistic gumbel",
    "low high": "uniform",
    "scale": "exponential rayleigh",
    "mean sigma": "lognormal",
    "mean scale": "wald",
    "shape scale": "gamma",
    "a b": "beta",
    "a": "pareto power weibull",
    "df": "chisquare standard_t",
    "dfnum dfden": "f",
    "mu kappa": "vonmises",
    "left mode right": "triangular",
}
_OF_INTS = {"lam": "poisson", "n p": "binomial negative_binomial", "p": "geometric logseries", "a": "zipf"}
_OF_INTS |= {"ngood nbad nsample": "hypergeometric"}
_COUNTS = {name for names in _OF_INTS.values() for name in names.split()}
PARAMETERS = {
    name: (*parameters.split(), "size")
    for table in (_OF_FLOATS, _OF_INTS)
    for parameters, names in table.items()
    for name in names.split()
}
PARAMETERS |= dict.fromkeys(("random", "standard_normal", "standard_exponential"), ("size", "dtype"))
PARAMETERS |= {
    "standard_gamma": ("shape", "size", "dtype"),
    "integers": ("low", "high", "size", "dtype", "endpoint"),
    "randint": ("low", "high", "size", "dtype"),
    "choice": ("a", "size", "replace", "p"),
    "permutation": ("x",),
    "multivariate_normal": ("mean", "cov", "size"),
    "dirichlet": ("alpha", "size"),
    "multinomial": ("n", "pvals", "size"),
}
_VECTORS = {"multivariate_normal": "mean", "dirichlet": "alpha", "multinomial": "pvals"}
_OPTIONS = "dtype", "endpoint", "replace"


@dataclass
class Request:
    """A call of a method. With no `shape` it gives a number, of the class `scalar`."""

    name: str
    operands: dict[str, Any]  # numbers and arrays
    options: dict[str, Any]  # known while tracing
    size: Shape | None
    shape: Shape | None = None
    dtype: DType = F64
    scalar: type = float


def request(name: str, is_legacy: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Request:
    if name in ("rand", "randn"):
        name, args = "random" if name == "rand" else "standard_normal", (args or None,)
        if kwargs or any(np.ndim(n) for n in args[0] or ()):
            raise TypeError("rand and randn take only integers")
    name = "random" if name == "random_sample" else name
    names = PARAMETERS.get(name, ())
    names = tuple(x for x in names if x != "dtype") if is_legacy and name != "randint" else names
    given = dict(zip(names, args))
    if not names or len(args) > len(names) or not kwargs.keys() <= set(names[len(args) :]):
        abandon(f"the random generator's {name} is not compiled{' with these arguments' * bool(names)}")
    given |= kwargs
    options = {key: given.pop(key) for key in _OPTIONS if key in given}
    if not all(type(options[key]) is bool for key in options.keys() - {"dtype"}):
        raise TypeError("a flag must be a bool")
    size = given.pop("size", None)
    may_be_none = {"choice": "p", "integers": "high", "randint": "high"}.get(name)
    operands = {key: _operand(x, name) for key, x in given.items() if x is not None or key != may_be_none}
    made = Request(name, operands, options, None if size is None else shape_of(size))
    (_items if name in ("choice", "permutation") else _numbers)(made, is_legacy)
    return made


def _operand(x: Any, name: str) -> Any:
    """A Python number keeps its class, which decides what ``choice(5)`` means."""
    if is_mixed(x) and name not in ("choice", "permutation", "integers", "randint", "binomial", "multinomial"):
        return Tracer.new(node_of(x, np.result_type(*x.flags)), scalar=True)
    x = narrowed(x)
    return x if x.__class__ in (bool, int, float) else lift(x)


def _long(is_legacy: bool) -> DType:
    return np.dtype("l") if is_legacy else I64


def _numbers(made: Request, is_legacy: bool) -> None:
    name, dims = made.name, {key: lift(x).dims for key, x in made.operands.items()}
    if name in _VECTORS:
        if len(dims[_VECTORS[name]]) != 1 or dims.get("n"):
            abandon(f"the random generator's {name} is compiled only for one vector")
        made.shape = (*(made.size or ()), *dims[_VECTORS[name]])
    else:
        made.shape = made.size if made.size is not None else broadcast_shapes((), *dims.values()) or None
    if name in ("integers", "randint"):
        asked = made.options.get("dtype", int if is_legacy else np.int64)
        made.dtype = _long(is_legacy) if asked is int else np.dtype(asked)
        made.scalar = asked if asked is int or asked is bool else made.dtype.type
    elif name in _COUNTS or name == "multinomial":
        made.dtype, made.scalar = _long(is_legacy), int
    else:
        made.dtype = np.dtype(made.options.get("dtype", F64))
    if not made.dtype.isnative or made.dtype.kind not in "biuf":
        raise TypeError("unsupported dtype")


def _items(made: Request, is_legacy: bool) -> None:
    """`choice` and `permutation` take a count, or an array to draw from."""
    pool = made.operands["a" if made.name == "choice" else "x"]
    if type(pool) is Tracer and pool.ndim:
        if not pool.is_contiguous() and pool.ndim > 1:
            abandon(f"the random generator's {made.name} is compiled only for C-contiguous arrays")
        if pool.dtype != native(pool.dtype):
            abandon(f"the random generator's {made.name} is compiled only for the native byte order")
        dims, made.dtype, made.scalar = pool.dims, pool.dtype, pool.dtype.type
    else:
        if type(pool) is Tracer and not pool.is_scalar:
            raise TypeError("a 0-d array is neither a count nor an array to draw from")
        count = as_size(pool)
        dims, made.dtype, made.scalar = (count,), _long(is_legacy), int
        if made.name == "permutation":
            dims = shape_of(pool)
    if made.name == "permutation":
        made.shape = dims
    else:
        made.shape = None if made.size is None and len(dims) == 1 else (*(made.size or ()), *dims[1:])
