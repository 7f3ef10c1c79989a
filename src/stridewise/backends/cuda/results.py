"""The recipe for a result, changed so that arrays on the device reach the caller in the caller's library."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stridewise.backends.cuda import driver, transfers
from stridewise.graph.sources import Attribute, Buffer, Call, Integer, Known, Source, Window
from stridewise.layout.device import DeviceArray
from stridewise.layout.dtypes import DType


def on_device(recipes: Sequence[Source | None], inputs: Sequence[Source]) -> list[Any]:
    """`inputs` give the `DeviceArray`s of a call. With none, the outputs are ndarrays, and nothing changes."""
    if not inputs:
        return list(recipes)
    arrays: dict[Source, Source] = {source: source for source in inputs}  # recipes for DeviceArrays
    final: dict[Source | None, Source | None] = {source: Attribute(source, "given") for source in inputs}

    def on_host(source: Source) -> Any:
        return Call(_scalar, (arrays[source],)) if source in arrays else final[source]

    def visit(source: Source) -> None:
        match source:
            case Buffer():
                arrays[source] = Buffer(source.memory)
            case Window(base=base) if base in arrays:
                layout = (Call(None, tuple(map(Integer, each))) for each in (source.shape, source.strides))
                arrays[source] = Call(
                    DeviceArray.window, (arrays[base], Integer(source.offset), Known(source.dtype), *layout)
                )
            case Call(function=operator.getitem, args=[base, Call(function=None, args=indices)]) if base in arrays:
                arrays[source] = Call(_picked, (arrays[base], *map(on_host, indices)))
            case Call(function=np.ndarray.view, args=[base, dtype]) if base in arrays:
                arrays[source] = Call(_retyped, (arrays[base], dtype))
        if source in arrays:
            final[source] = Call(transfers.exported, (arrays[source], inputs[0]))
        elif isinstance(source, Call) and any(final[arg] is not arg for arg in source.args):
            # Containers hold arrays. Other functions, such as `float`, want the number that NumPy would give them.
            args = map(final.__getitem__ if source.function is None else on_host, source.args)
            final[source] = replace(source, args=tuple(args))  # type: ignore[arg-type]
        else:
            final[source] = source

    pending = [recipe for recipe in recipes if recipe]  # a chain of scalar arithmetic may be longer than the stack
    while pending:
        parts = (pending[-1].base,) if isinstance(pending[-1], Window) else getattr(pending[-1], "args", ())
        if missing := [part for part in parts if part not in final]:
            pending += missing
        elif (source := pending.pop()) not in final:
            visit(source)
    return [final.get(recipe) for recipe in recipes]


def _scalar(array: DeviceArray) -> Any:
    with (device := driver.device(array.gpu)).current():
        return transfers.download(device, array)[()]


def _picked(array: DeviceArray, *indices: int) -> DeviceArray:
    offset = sum(int(index) % n * stride for index, n, stride in zip(indices, array.shape, array.strides))
    return array.window(offset, array.dtype, array.shape[len(indices) :], array.strides[len(indices) :])


def _retyped(array: DeviceArray, dtype: DType) -> DeviceArray:
    return array.window(0, dtype, array.shape, array.strides)
