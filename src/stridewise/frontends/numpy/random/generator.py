"""What stands for a `Generator` or a `RandomState`. In a loop most draws are native, and elsewhere NumPy makes them."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from stridewise.errors import Error
from stridewise.frontends.numpy.numbers import Limited, Number
from stridewise.frontends.numpy.operands import lift
from stridewise.frontends.numpy.random import native
from stridewise.frontends.numpy.random.methods import Request, request
from stridewise.frontends.numpy.scalars import number
from stridewise.frontends.numpy.trace import abandon, current, stop_rolling, traced
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.numpy.veil import instances_have, no_attribute
from stridewise.graph import generators
from stridewise.graph.nodes import Host, Node, Op, Result
from stridewise.graph.sources import Attribute, Call, Field, HasType, Known, Source
from stridewise.layout.dtypes import BOOL
from stridewise.symbolic.sizes import Symbol

_BIT_GENERATORS = "PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"  # whose `state` is known to be all of it


def _is_loaded() -> bool:
    """NumPy imports it on first use, and so do we."""
    return "numpy.random" in sys.modules


def is_generator(x: Any) -> bool:
    if not _is_loaded() or type(x) not in (np.random.Generator, np.random.RandomState):
        return False
    is_plain = type(x._bit_generator) in (getattr(np.random, name) for name in _BIT_GENERATORS)
    return is_plain and (type(x) is np.random.Generator or generators.legacy_offset() is not None)


def method_of(x: Any) -> tuple[Any, str] | None:
    """The generator and the name, for such as `np.random.rand`."""
    if _is_loaded() and x is np.random.mtrand.seed and type(np.random.mtrand.get_bit_generator()) is np.random.MT19937:
        x = np.random.mtrand._rand.seed
    if type(x) not in (types.MethodType, types.BuiltinMethodType) or not is_generator(x.__self__):
        return None
    return (x.__self__, name) if getattr(x.__self__, name := getattr(x, "__name__", ""), None) == x else None


class Random(Limited):
    reason, hint = "this use of a random generator is not compiled", "only draw from it"

    def __init__(self, source: Source, cls: type) -> None:
        self.source, self._cls = source, cls
        self._id = Symbol(f"id({source})", definition=Field(source, "id")).size
        bitgen = Symbol(f"bitgen({source})", definition=Field(Call(generators.bitgen_of, (source,)), "int")).size
        is_legacy = cls is np.random.RandomState
        self._stream = native.Stream(bitgen, self._id + (generators.legacy_offset() or 0) if is_legacy else None)
        self._is_callers = False

    @staticmethod
    def of(real: Any, source: Source) -> Random:
        bits = Attribute(source, "_bit_generator", label=f"{source}.bit_generator")
        current().guards.log.append(HasType(bits, type(real._bit_generator)))
        made = Random(source, type(real))
        made._is_callers = True
        return made

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._cls

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        if not instances_have(self._cls, name):
            raise no_attribute(self._cls, name)
        if name.startswith("_") or not callable(getattr(self._cls, name)):
            self.refuse()
        return partial(self._call, name)

    @traced
    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        trace = current()
        if self._is_callers and self.source not in trace.generators:
            trace.generators.append(self.source)
        if name == "seed":
            return self._seed(*args, **kwargs)
        if name == "shuffle":
            return self._shuffle(*args, **kwargs)
        asked = request(name, self._stream.legacy is not None, *trace.surroundings.unwrapped((args, kwargs)))
        made = native.drawn(asked, self._stream) if trace.graph.loops else None
        return self._in_numpy(asked) if made is None else made

    def _seed(self, seed: Any = None) -> None:
        self._host(Request("seed", {} if seed is None else {"seed": seed}, {}, None), None)

    def _shuffle(self, x: Any) -> None:
        """`permutation` shuffles a copy, with the same draws."""
        if type(x) is not Tracer or not x.ndim:
            abandon("only the shuffling of an array is compiled")
        x[...] = self._call("permutation", x.copy())

    def _in_numpy(self, asked: Request) -> Any:
        graph, shape = current().graph, asked.shape or ()
        host = self._host(asked, asked.scalar if asked.shape is None else np.ndarray)
        made = graph.add(Result(asked.dtype, shape, (host,), 0, order := tuple(range(len(shape)))))
        if asked.shape is not None:
            return Tracer.on(made, order)
        return number(asked.scalar, graph.cast(graph.copy(made), np.dtype(asked.scalar)))

    def _host(self, asked: Request, gives: type | None) -> Node:
        trace, title = current(), f"{self._cls.__name__}.{asked.name}"
        forms = {key: x.__class__ for key, x in asked.operands.items()}
        rank = None if asked.size is None else len(asked.size)
        op = Op(title, partial(_draw_in_numpy, asked.name, forms, asked.options, rank, gives, asked.dtype))
        nodes, extents = (
            tuple(lift(x).node for x in asked.operands.values()),
            (*(asked.size or ()), *(asked.shape or ())),
        )
        objects = self._id, trace.notes_id
        return trace.add_fallible(Host(BOOL, (), nodes, op, f"{title} draws in NumPy", extents, objects=objects))


def _draw_in_numpy(
    name: str, forms: dict[str, type], options: dict[str, Any], rank: int | None, gives: Any, dtype: Any, *given: Any
) -> Sequence[Any]:
    """It is given the operands, the extents of `size` and then of the result, the generator, and the notes."""
    *extents, generator, notes = given[len(forms) :]
    operands = {key: x if cls is np.ndarray else cls(x[()]) for (key, cls), x in zip(forms.items(), given)}
    size, shape = {} if rank is None else {"size": tuple(extents[:rank])}, tuple(extents[rank:])
    with generators.given_back(generator, notes):
        first = [operands.pop("x")] if name == "permutation" else []  # which has no name in older versions
        made = getattr(generator, name)(*first, **operands, **size, **options)
    if gives and (type(made) is not gives or (gives is np.ndarray and (made.shape, made.dtype) != (shape, dtype))):
        raise Error(f"{name} gave a result of an unforeseen kind")
    return [made]


def maker_for(thing: Any) -> Callable[..., Random] | None:
    """What stands for `np.random.default_rng` or `RandomState`."""
    if not _is_loaded() or not (thing is np.random._generator.default_rng or thing is np.random.mtrand.RandomState):
        return None
    cls = np.random.RandomState if thing is np.random.RandomState else np.random.Generator

    @traced
    def make(seed: Any = None) -> Random:
        """Each call makes it before the first step, so the seed must be known by then, and be a valid one."""
        if type(seed) is Random and seed.__class__ is cls is np.random.Generator:
            return seed
        if current().graph.loops:
            stop_rolling("making a random generator in a loop is not compiled", "make one before the loop")
        is_int = type(seed) in (int, Number) and seed.__class__ is not bool and isinstance(seed, int | np.integer)
        if seed is not None and not (is_int and seed >= 0 and (cls is np.random.Generator or seed < 2**32)):
            abandon("making a random generator is compiled only with no seed, or with one that is a known integer")
        if cls is np.random.RandomState and generators.legacy_offset() is None:
            abandon("this NumPy's RandomState is not compiled")
        return Random(
            Call(thing, (seed.recipe if type(seed) is Number else Known(seed),), label="a new generator"), cls
        )

    return make


def with_loan(prologue: Source | None) -> Source | None:
    """For a program that may draw natively, and may have to undo its draws."""
    trace = current()
    loan = Call(generators.Loan, (trace.notes, *trace.generators))
    return Call(None, (loan, prologue or Known(None))) if trace.generators else prologue
