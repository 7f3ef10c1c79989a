"""The constant filters of a convolution, packed in panels once, when the plan is made.

A deep layer has few pixels and many weights, so packing those on each call would take a quarter of its time.
The price is a second copy of them. Other constant matrices are left where they are, which may be in a mapped file.
"""

from __future__ import annotations

import weakref
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from stridewise.backends.cpu.matmul.forms import Form, Panels, Windows
from stridewise.backends.cpu.matmul.packing import Packed
from stridewise.backends.cpu.matmul.product import NO_LOOP, Product
from stridewise.codegen import Vec, where
from stridewise.graph.sources import Field, Immutable
from stridewise.loopir.kernel import Affine, Kernel, Load
from stridewise.planner.storage import ALIGNMENT
from stridewise.symbolic import sizes
from stridewise.symbolic.guards import Guards
from stridewise.symbolic.sizes import Symbol

_packed: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()  # the plans of a program share them


class Filters(Panels):
    """B's load is of panels: one step along its axis is a panel's bytes over its width."""

    description = "panels packed beforehand"
    take = Form.take

    def panels(self, column: Vec) -> Packed:
        load, loop = self.product.kernel.terms[self.product.b.term], self.product.b.axis.inner
        assert isinstance(load, Load)
        width, step = self.arithmetic.panel(self.k.target), self.frame.size(load.at.stride(loop))
        start = self.frame.size(load.at.base) + self.depth[0] * (width * self.dtype.itemsize)
        return Packed(start + column * step, step * width)


class FilteredWindows(Filters, Windows):
    """Each task has one block of columns, and the next task the next, so the filters are read from end to end."""

    description = "windows read in place, panels packed beforehand"

    def following(self) -> Vec:
        (first, last), (left, right) = self.depth, self.columns
        line, total = (
            self.arithmetic.panel(self.k.target) * self.dtype.itemsize,
            self.frame.size(self.product.depth.size),
        )
        beside = self.panels(right).address - self.panels(left).address - first * line
        return where(last == total, beside, (last - first) * line)


def packed(product: Product, width: int, guards: Guards) -> Product | None:
    """For `Filters`, if B is a constant matrix."""
    kernel, b, dtype = product.kernel, product.b, product.arithmetic.total
    load, loops = kernel.terms[b.term], (*product.depth.loops, *b.axis.loops)
    if not isinstance(load, Load) or load.args or load.stored != dtype or dtype.kind != "f" or len(b.axis.loops) > 1:
        return None
    uses = sum(term.args.count(b.term) for term in kernel.terms) + kernel.roots.count(b.term)
    if uses > 1 or product.batch.inner != NO_LOOP:
        return None
    if (matrix := _constant(load, kernel, loops)) is None:
        return None
    if (panels := _packed.get(key := (load.at, matrix.shape, width))) is None:
        panels = _packed[key] = _in_panels(matrix.reshape(-1, matrix.shape[-1]), width)
    address = Symbol("address(filters)", definition=Field(Immutable(panels), "address"))
    guards.values[address] = panels.ctypes.data
    load = Load(dtype, Affine(address.size, ((b.axis.inner, panels.strides[0] // width),)))
    return replace(product, kernel=replace(kernel, terms=(*kernel.terms[: b.term], load, *kernel.terms[b.term + 1 :])))


def _constant(load: Load, kernel: Kernel, loops: tuple[int, ...]) -> Any:
    """What the load reads, with an axis for each loop. None if that may differ from call to call."""
    offset = sizes.constant_of(load.at.base)
    shape: Any = tuple(kernel.extents[loop] for loop in loops)
    strides: Any = tuple(map(load.at.stride, loops))
    match sizes.as_symbol(load.at.base - offset):
        case Symbol(definition=Field(source=Immutable(object=array))) if array.dtype == load.stored:
            if all(isinstance(size, int) for size in shape + strides):
                corner = as_strided(array, (2,), (offset + load.at.offset,))[1:]
                return as_strided(corner, shape, strides)
    return None


def _in_panels(matrix: Any, width: int) -> Any:
    depth, columns = matrix.shape
    count = -(-columns // width)
    room = np.zeros(count * depth * width * matrix.itemsize + ALIGNMENT, np.uint8)
    panels = np.ndarray((count, depth, width), matrix.dtype, room, -room.ctypes.data % ALIGNMENT)
    for number, panel in enumerate(panels):
        part = matrix[:, number * width : (number + 1) * width]
        panel[:, : part.shape[1]] = part
    return panels
