"""``a[mask]``. Its length depends on values, so all of `a` stands for it, until it is written back or reduced."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from stridewise.frontends.numpy.constants import constant
from stridewise.frontends.numpy.numbers import Limited, fixed
from stridewise.frontends.numpy.operands import axis_of, lift, node_of, raise_if, require_broadcast, weak_type
from stridewise.frontends.numpy.trace import current, implements, traced
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph import ops
from stridewise.graph.nodes import Check, Node
from stridewise.layout.dtypes import BOOL, F32, F64, is_half, kind, native

_REDUCTIONS = ("sum", "prod", "mean", "var", "std", "min", "max", "any", "all")


def list_if_constant(mask: Node) -> None:
    """Before giving up on a mask: if no input has a say in it, trace again with the positions that it selects."""
    history = current().history
    if not history.lists_masks and mask.dtype == BOOL and constant(mask) is not None:
        history.lists_masks = True
        history.restart()


@dataclass(frozen=True)
class Mask:
    """Selects along adjacent axes of an array, which has `after` more."""

    node: Node
    after: int

    def padded(self) -> Any:
        return Tracer.new(self.node)[(..., *[None] * self.after)]

    def whole(self, x: Any) -> Any:
        """What an operand is for all the elements, and not only for the selected ones."""
        if type(x) is Selection and x.mask == self:
            return x.whole
        if weak_type(x):
            return x
        if lift(x).ndim > self.after:
            Selection(x, self).refuse()
        return lift(x)

    def assign(self, view: Tracer, value: Any) -> None:
        value = self.whole(value)
        require_broadcast(() if weak_type(value) else value.dims, view.dims)
        chosen = node_of(self.padded(), BOOL, view.dims), node_of(value, view.dtype, view.dims), view.node
        view.write(current().graph.map(ops.WHERE, native(view.dtype), *chosen))


class Selection(Limited):
    reason = "the length of what a mask selects depends on the values in an array"
    hint = "write the selection back with the same mask, reduce it, or use np.where"

    def __init__(self, whole: Any, mask: Mask) -> None:
        self.whole, self.mask = whole, mask

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        list_if_constant(self.mask.node)
        super().refuse()

    @property
    def dtype(self) -> Any:
        return self.whole.dtype

    @property
    def ndim(self) -> int:
        return int(self.whole.ndim - self.mask.node.rank + 1)

    def astype(self, dtype: Any) -> Any:
        return self.map(lambda x: x.astype(dtype), self)

    def clip(self, *args: Any, **options: Any) -> Any:
        return np.clip(self, *args, **options)

    def round(self, *args: Any, **options: Any) -> Any:
        return np.round(self, *args, **options)

    def copy(self) -> Any:
        return self.map(lambda x: x.copy(), self)

    def __getitem__(self, key: Any) -> Any:
        """Only along the axes that follow the selected one."""
        first, *rest = key if type(key) is tuple and key else [key]
        arrays = [item for item in rest if item is not None and type(item) is not slice]
        if self.ndim != self.mask.after + 1 or type(first) is not slice or first != slice(None) or len(arrays) > 1:
            self.refuse()
        return self.map(lambda x: x[(*[first] * self.mask.node.rank, *rest)], self, reshapes=True)

    @traced
    def map(self, function: Callable[..., Any], *args: Any, reshapes: bool = False) -> Any:
        """`function` works on each selected part by itself. It may change the axes that follow, if it `reshapes`."""
        nodes, wholes = current().graph.nodes, [self.mask.whole(x) for x in args]
        before, result = len(nodes), function(*wholes)
        if type(result) is not Tracer or any(isinstance(node, Check) for node in nodes[before:]):
            self.refuse()  # an element that is not selected must raise nothing
        mask = Mask(self.mask.node, self.mask.after + (result.ndim - self.whole.ndim) * reshapes)
        return self if result is self.whole else Selection(result, mask)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc.signature or options.keys() - {"exact_power"}:
            self.refuse()
        if getattr(np, ufunc.__name__, None) is not ufunc:  # another library's may report errors in its own way
            self.refuse()
        return self.map(ufunc, *inputs)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        name = {np.amin: "min", np.amax: "max"}.get(function, function.__name__)
        if name in _REDUCTIONS and args and args[0] is self:
            return self.reduce(name, *args[1:], **kwargs)
        if function in (np.round, np.around) and args and args[0] is self and len(args) < 3 and not kwargs:
            return self.map(lambda x: function(x, *args[1:]), self)
        if kwargs or len(args) != 3 or function not in (np.where, np.clip):
            self.refuse()
        return self.map(function, *args)

    @traced
    def reduce(self, name: str, axis: Any = None, *others: Any, **options: Any) -> Any:
        x, mask, rank = self.whole, self.mask.padded(), self.mask.node.rank
        first = x.ndim - mask.ndim
        along = first if axis is None else axis_of(fixed(axis), self.ndim)
        if along > first and not others and options.keys() <= {"keepdims"}:
            return self.map(lambda x: getattr(x, name)(along - self.ndim, **options), self, reshapes=True)
        if others or options or along != first:
            self.refuse()
        axes = None if axis is None else tuple(range(first, first + rank))
        if name == "mean":
            dtype = np.ones(1, x.dtype).mean().dtype
            total = x.sum(axes, F32 if is_half(dtype) else dtype, where=mask)
            count = mask.sum() * (1 if axes else x.size // max(mask.size, 1))
            return (total / count.astype(F64)).astype(dtype)
        if name in ("var", "std"):
            if x.dtype not in (F32, F64) or x.ndim != rank:
                self.refuse()
            variance = ((self - self.reduce("mean")) ** 2).reduce("mean")
            return np.sqrt(variance) if name == "std" else variance
        if name not in ("min", "max"):
            return getattr(x, name)(axes, where=mask)
        if x.dtype.kind not in "iuf" or 0 in x.dims:
            self.refuse()
        raise_if(~mask.any(), partial(_of_nothing, name))
        ends = (np.inf, -np.inf) if kind(x.dtype) == "f" else (np.iinfo(x.dtype).max, np.iinfo(x.dtype).min)
        return getattr(x, name)(axes, where=mask, initial=ends[name == "max"])


class Positions(Limited):
    """What `np.nonzero` gives for one axis. As an index, beside those for the other axes, it is the mask again."""

    reason = "the number of nonzero elements depends on the values in an array"
    hint = "index with the condition itself, or use np.where(condition, a, b)"

    def __init__(self, mask: Node, axis: int) -> None:
        self.mask, self.axis = mask, axis

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray


@implements(np.nonzero, "nonzero")
def nonzero(a: Any) -> tuple[Any, ...]:
    mask = lift(a).astype(BOOL)
    if not mask.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    if (known := constant(mask.node)) is not None:
        return tuple(map(lift, known.nonzero()))
    return tuple(Positions(mask.node, axis) for axis in range(mask.ndim))


def with_masks(items: Sequence[Any]) -> Iterator[Any]:
    """The parts of an index, with a mask for each full run of `Positions`."""
    rest = iter(items)
    for item in rest:
        if type(item) is Positions:
            run = [item, *itertools.islice(rest, item.mask.rank - 1)]
            if [x.axis for x in run if type(x) is Positions and x.mask is item.mask] != list(range(item.mask.rank)):
                item.refuse()
            item = Tracer.new(item.mask)
        yield item


def _of_nothing(name: str) -> Exception:
    return ValueError(f"zero-size array to reduction operation {name}imum which has no identity")


def _install() -> None:
    arithmetic = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor")
    others = ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert")
    for name in (*arithmetic, *(f"i{name}" for name in arithmetic), *others):
        apply = getattr(operator, f"__{name}__")
        setattr(Selection, f"__{name}__", lambda self, *args, apply=apply: self.map(apply, self, *args))
        if name in arithmetic:
            setattr(Selection, f"__r{name}__", lambda self, other, apply=apply: self.map(apply, other, self))
    for name in _REDUCTIONS:
        setattr(Selection, name, lambda self, *args, name=name, **options: self.reduce(name, *args, **options))


_install()
