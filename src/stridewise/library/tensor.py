"""`Tensor`: data in a layout that an ndarray can't describe."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from stridewise.compiler import jit
from stridewise.frontends.numpy import Wrapper
from stridewise.frontends.numpy.numbers import as_size
from stridewise.frontends.numpy.operands import same_size
from stridewise.frontends.numpy.trace import current
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.graph.indexing import IndexMap, unit
from stridewise.layout.checks import LayoutError
from stridewise.layout.dtypes import DType
from stridewise.layout.formats import BlockType, type_name
from stridewise.layout.layout import Layout


class Piece(NamedTuple):
    """A box of whole blocks, or of ragged last ones."""

    region: tuple[slice, ...]  # of the elements that it holds
    padded: tuple[int, ...]  # the region's shape, rounded up to whole blocks
    storage: NDArray[Any]  # a view that reads, in C order, as an array of the padded shape


@jit
def empty(shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    """Compiled, since what compiled code allocates is aligned, and comes from the pool."""
    return np.empty(shape, dtype)


@jit
def assign(target: NDArray[Any], source: NDArray[Any]) -> None:
    target[...] = source


@jit
def _product(a: Any, b: Any, **options: Any) -> Any:
    return np.matmul(a, b, **options)


class Tensor(NDArrayOperatorsMixin, Wrapper):
    """A read-only array whose elements lie in `buffer` as `layout` says. `pack` and `reorder` make them.

    Inside `jit`, and in a matrix product, it is read where it lies. Anything else gets an unpacked copy.
    """

    def __init__(self, buffer: Any, layout: Layout) -> None:
        if isinstance(layout.dtype, BlockType):
            raise LayoutError(f"a Tensor can't hold {layout.dtype}")
        self.layout, self.shape, self.dtype, self.ndim = layout, layout.shape, layout.dtype, layout.ndim
        self.storage = layout.view(buffer)
        """The data, with the shape of ``layout.storage``."""
        self._blocking = str(layout.blocks)

    def __repr__(self) -> str:
        return f"<stridewise.Tensor of {type_name(self.dtype)}, shape {self.shape}, in {self.layout}>"

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a Tensor can't be unpacked without a copy")
        result = empty(self.shape, self.dtype)
        for region, padded, storage in self._pieces():
            part = result[(*region, ...)]
            whole = part if part.shape == padded else empty(padded, self.dtype)
            assign(whole.reshape(storage.shape), storage)
            if whole is not part:
                assign(part, whole[tuple(map(slice, part.shape))])
        return result if dtype is None else result.astype(dtype, copy=False)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        written = (*options.get("out", ()), *inputs[: method == "at"])
        if any(isinstance(x, Tensor) for x in written):
            raise ValueError("a Tensor is read-only")
        if ufunc is np.matmul and method == "__call__":
            return _product(*inputs, **{name: x[0] if name == "out" else x for name, x in options.items()})
        return getattr(ufunc, method)(*(np.asarray(x) if isinstance(x, Tensor) else x for x in inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        return getattr(self._unpacked(), name)

    def __getitem__(self, key: Any) -> Any:
        return self._unpacked()[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._unpacked())

    def _unpacked(self) -> NDArray[Any]:
        """Read-only, so that a write that would be lost is an error."""
        array = np.asarray(self)
        array.flags.writeable = False
        return array

    def _digits(self) -> list[list[int]]:
        """For each axis, the axes of `storage` that make it up, the most significant first."""
        inner = list(enumerate(self.layout.blocks, self.ndim))
        return [[axis, *(place for place, block in inner if block.axis == axis)] for axis in range(self.ndim)]

    def _pieces(self) -> Iterator[Piece]:
        blocks, order = self.layout.block_shape, [*itertools.chain(*self._digits())]
        ranges = [[(0, n // block), (n // block, -(-n // block))] for n, block in zip(self.shape, blocks)]
        for box in itertools.product(*ranges):
            padded = tuple((stop - start) * block for (start, stop), block in zip(box, blocks))
            if math.prod(padded):
                region = tuple(slice(start * block, stop * block) for (start, stop), block in zip(box, blocks))
                yield Piece(region, padded, self.storage[(*itertools.starmap(slice, box), ...)].transpose(order))

    def _fill(self, source: NDArray[Any], copy: Callable[[NDArray[Any], NDArray[Any]], None]) -> None:
        """Take the elements of an array, by ``copy(target, source)``, and zeros for the padding."""
        for region, padded, storage in self._pieces():
            whole = part = source[(*region, ...)]
            if part.shape != padded:
                whole = np.zeros(padded, source.dtype)
                assign(whole[tuple(map(slice, part.shape))], part)
            copy(storage, whole.reshape(storage.shape))

    def as_tracer(self, read: Callable[[str], Any]) -> Tracer:
        """The storage with each axis's digits merged, less its padding. The planner turns that back into loops."""
        graph, guards = current().graph, current().guards
        read("_blocking")
        storage, shape = read("storage"), [guards.extent(as_size(n)) for n in read("shape")]
        for extent in storage.dims[self.ndim :]:
            guards.fix(extent)
        digits = [[axis for axis in axes if storage.dims[axis] != 1] or axes[:1] for axes in self._digits()]
        node = graph.merge(graph.transpose(storage.node, [*itertools.chain(*digits)]), tuple(map(len, digits)))
        whole = Tracer.new(node, dtype=storage.dtype)
        for wanted, padded in zip(shape, whole.dims):
            same_size(wanted, padded)  # where there is no padding, the two become one size
        steps = [unit(axis, self.ndim) for axis in range(self.ndim)]
        view = whole.viewed(IndexMap.of([*map(guards.resolve, shape)], unit(None, self.ndim), steps))
        view.writeable = False
        return view
