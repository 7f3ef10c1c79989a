"""`Tensor`: data in a layout that an ndarray can't describe."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from stridewise.compiler import jit
from stridewise.errors import TraceError
from stridewise.frontends.numpy.narrow import Narrow
from stridewise.frontends.numpy.numbers import as_size
from stridewise.frontends.numpy.operands import same_size
from stridewise.frontends.numpy.trace import current
from stridewise.frontends.numpy.tracer import Tracer
from stridewise.frontends.python import Wrapper
from stridewise.graph.nodes import Dequantize
from stridewise.layout.checks import LayoutError
from stridewise.layout.dtypes import F32, U8, DType
from stridewise.layout.encodings import check_readable
from stridewise.layout.formats import BlockType, PackedType, is_ggml_block, type_name, value_type
from stridewise.layout.layout import Layout
from stridewise.layout.narrow import is_narrow
from stridewise.library import packed
from stridewise.symbolic.indexing import IndexMap, unit

Activations: TypeAlias = Literal["float32", "int8"]


class Piece(NamedTuple):
    """A box of whole blocks, or of ragged last ones."""

    region: tuple[slice, ...]  # of the elements that it holds
    padded: tuple[int, ...]  # the region's shape, rounded up to whole blocks
    storage: NDArray[Any]  # a view that reads, in C order, as an array of the padded shape


# These are strict, since they meet more kinds of call than a plain `jit` puts up with.


@jit(strict=True)
def empty(shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    """Compiled, since what compiled code allocates is aligned, and comes from the pool."""
    return np.empty(shape, dtype)


@jit(strict=True)
def assign(target: NDArray[Any], source: NDArray[Any]) -> None:
    target[...] = source


@jit(strict=True)
def _product(a: Any, b: Any, **options: Any) -> Any:
    return np.matmul(np.asarray(a), np.asarray(b), **options)


@jit(strict=True)
def _decoded(tensor: Tensor) -> NDArray[Any]:
    return np.array(tensor)


def check_activations(activations: str) -> None:
    if activations not in get_args(Activations):
        raise ValueError(f"activations must be 'float32' or 'int8', not {activations!r}")


class Tensor(NDArrayOperatorsMixin, Wrapper):
    """A read-only array whose elements lie in `buffer` as `layout` says. `pack`, `reorder` and `gguf.load` make them.

    Inside `jit`, and in a matrix product, it is read where it lies. Anything else gets an unpacked copy.
    Block-quantised data reads as float32. With ``activations="int8"``, a product with it may round the other factor.
    4-bit data reads as the type of ml_dtypes that has a byte for each element.
    """

    def __init__(self, buffer: Any, layout: Layout, *, activations: Activations = "float32") -> None:
        check_activations(activations)
        self.layout, self.shape, self.ndim = layout, layout.shape, layout.ndim
        self.dtype = value_type(layout.dtype)
        self.storage: NDArray[Any] = layout.view(buffer)
        """The data, with the shape of ``layout.storage``."""
        self._buffer, self._activations = buffer, activations
        self._encoding = f"{layout.dtype} {layout.blocks} {activations}"  # one thing for a trace to guard
        self._blocks = layout.blocks
        if isinstance(layout.dtype, PackedType):
            words, self._blocks = packed.in_words(layout)
            self._words, self._encoding = words.view(buffer), f"{layout.dtype} {self._blocks} {activations}"
        elif isinstance(layout.dtype, BlockType):
            self._axis = layout.blocks[0].axis
            self._rows = np.moveaxis(self.storage, self._axis, -1)[..., None].view(U8)  # (..., blocks, itemsize)
            if layout.size and self._rows.shape[-2] > 1 and self._rows.strides[-2] != layout.dtype.itemsize:
                raise LayoutError(f"a Tensor of {layout.dtype} needs the blocks of each row to be adjacent")

    def __repr__(self) -> str:
        return f"<stridewise.Tensor of {type_name(self.layout.dtype)}, shape {self.shape}, in {self.layout}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """With its own bytes only, since the buffer may be a whole file."""
        (low, high), old = self.layout.bounds, self.layout
        layout = Layout(old.shape, old.strides, old.dtype, old.offset - low, old.blocks)
        return partial(Tensor, activations=self._activations), (np.frombuffer(self._buffer, U8)[low:high], layout)

    @cached_property
    def T(self) -> Tensor:
        return Tensor(self._buffer, self.layout.permute(range(self.ndim)[::-1]), activations=self._activations)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a Tensor can't be unpacked without a copy")
        if is_ggml_block(self.layout.dtype):
            check_readable(self.layout.dtype)
        result = _decoded(self) if isinstance(self.layout.dtype, BlockType) else self._from_pieces()
        return result if dtype is None else result.astype(dtype, copy=False)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        written = (*options.get("out", ()), *inputs[: method == "at"])
        if any(isinstance(x, Tensor) for x in written):
            raise ValueError("a Tensor is read-only")
        if ufunc is np.matmul and method == "__call__":
            with suppress(TraceError):
                return _product(*inputs, **{name: x[0] if name == "out" else x for name, x in options.items()})
        return getattr(ufunc, method)(*(np.asarray(x) if isinstance(x, Tensor) else x for x in inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        return getattr(self._unpacked(), name)

    def __getitem__(self, key: Any) -> Any:
        """Of a quantised table, only the rows that are asked for are unpacked."""
        block_type = self.layout.dtype
        if not is_ggml_block(block_type) or not 0 < self._axis == self.ndim - 1 or not _picks_rows(key):
            return self._unpacked()[key]
        rows = np.ascontiguousarray(self._rows[key])
        picked = Tensor(rows, Layout((*rows.shape[:-2], self.shape[-1]), dtype=block_type))
        return picked._unpacked()

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        options["copy"] = False  # unpacking has made one
        return np.asarray(self).astype(dtype, *args, **options)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._unpacked())

    def _unpacked(self) -> NDArray[Any]:
        """Read-only, so that a write that would be lost is an error."""
        array = np.asarray(self)
        array.flags.writeable = False
        return array

    def _from_pieces(self) -> NDArray[Any]:
        bits = U8 if is_narrow(self.dtype) else self.dtype
        result = empty(self.shape, bits)
        for region, padded, storage in self._pieces():
            part = _view(result, region)
            whole = part if part.shape == padded else empty(padded, bits)
            assign(whole.reshape(storage.shape), storage.view(bits))
            if whole is not part:
                assign(part, whole[tuple(map(slice, part.shape))])
        return result if bits == self.dtype else result.view(self.dtype)

    def _digits(self) -> list[list[int]]:
        """For each axis, the axes of `storage` that make it up, the most significant first."""
        inner = list(enumerate(self._blocks, self.ndim))
        return [[axis, *(place for place, block in inner if block.axis == axis)] for axis in range(self.ndim)]

    def _pieces(self) -> Iterator[Piece]:
        blocks, order = self.layout.block_shape, [*itertools.chain(*self._digits())]
        ranges = [[(0, n // block), (n // block, -(-n // block))] for n, block in zip(self.shape, blocks)]
        for box in itertools.product(*ranges):
            padded = tuple((stop - start) * block for (start, stop), block in zip(box, blocks))
            if math.prod(padded):
                region = tuple(slice(start * block, stop * block) for (start, stop), block in zip(box, blocks))
                yield Piece(region, padded, _view(self.storage, itertools.starmap(slice, box)).transpose(order))

    def _fill(self, source: NDArray[Any], copy: Callable[[NDArray[Any], NDArray[Any]], None]) -> None:
        """Take the elements of an array, by ``copy(target, source)``, and zeros for the padding."""
        for region, padded, storage in self._pieces():
            whole = part = _view(source, region)
            if part.shape != padded:
                whole = np.zeros(padded, source.dtype)
                assign(whole[tuple(map(slice, part.shape))], part)
            copy(storage, whole.reshape(storage.shape))

    def as_tracer(self, read: Callable[[str], Any]) -> Tracer | Narrow:
        read("_encoding")
        element = self.layout.dtype
        if isinstance(element, PackedType):
            tracer = packed.traced_values(read("_words"), self.dtype, self._activations == "int8")
            tracer = self._traced_pieces(tracer, read("shape"))
        elif isinstance(element, BlockType):
            tracer = self._traced_blocks(read("_rows"), element)
        else:
            storage = read("storage")
            tracer = self._traced_pieces(storage.values if is_narrow(element) else storage, read("shape"))
        tracer.writeable = False
        return Narrow(tracer, self.dtype) if is_narrow(self.dtype) else tracer

    def _traced_blocks(self, rows: Tracer, block_type: BlockType) -> Tracer:
        graph, guards = current().graph, current().guards
        guards.fix(rows.dims[-1])
        check_readable(block_type)
        shape = (*rows.dims[:-2], rows.dims[-2] * block_type.block)
        whole = Tracer.new(graph.add(Dequantize(F32, shape, (rows.node,), block_type, self._activations == "int8")))
        axes = [*range(self._axis), self.ndim - 1, *range(self._axis, self.ndim - 1)]
        return whole.viewed(IndexMap.picking(whole.dims, axes))

    def _traced_pieces(self, storage: Tracer, extents: tuple[Any, ...]) -> Tracer:
        """The storage with each axis's digits merged, less its padding. The planner turns that back into loops."""
        graph, guards = current().graph, current().guards
        shape = [guards.extent(as_size(n)) for n in extents]
        for extent in storage.dims[self.ndim :]:
            guards.fix(extent)
        digits = [[axis for axis in axes if storage.dims[axis] != 1] or axes[:1] for axes in self._digits()]
        node = graph.merge(graph.transpose(storage.node, [*itertools.chain(*digits)]), tuple(map(len, digits)))
        whole = Tracer.new(node, dtype=storage.dtype)
        for wanted, padded in zip(shape, whole.dims):
            same_size(wanted, padded)  # where there is no padding, the two become one size
        steps = [unit(axis, self.ndim) for axis in range(self.ndim)]
        return whole.viewed(IndexMap.of([*map(guards.resolve, shape)], unit(None, self.ndim), steps))


def _view(array: NDArray[Any], region: Iterable[slice]) -> NDArray[Any]:
    key: Any = (*region, ...)  # with the ellipsis, even an array of no axes gives a view
    view: NDArray[Any] = array[key]
    return view


def _picks_rows(key: Any) -> bool:
    """Whether an index touches the first axis alone."""
    if isinstance(key, list | np.ndarray):
        return np.ndim(key) == 1 or np.asarray(key).dtype != np.bool_
    return isinstance(key, int | np.integer | slice)
