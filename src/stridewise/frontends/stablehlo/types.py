"""The types of StableHLO, and the dtypes that stand for them."""

from __future__ import annotations

import importlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from stridewise.layout.dtypes import BOOL, F32, DType, integer

_SMALL_FLOATS = (
    *("f4E2M1FN", "f6E2M3FN", "f6E3M2FN", "f8E3M4", "f8E4M3", "f8E4M3FN"),
    *("f8E4M3FNUZ", "f8E4M3B11FNUZ", "f8E5M2", "f8E5M2FNUZ", "f8E8M0FNU"),
)
# For each element type: NumPy's letter for its kind, its bits, and its name in NumPy or ml_dtypes.
_ELEMENTS = {
    "i1": ("b", 1, "bool"),
    **{f"i{bits}": ("i", bits, f"int{bits}") for bits in (2, 4, 8, 16, 32, 64)},
    **{f"ui{bits}": ("u", bits, f"uint{bits}") for bits in (2, 4, 8, 16, 32, 64)},
    **{f"f{bits}": ("f", bits, f"float{bits}") for bits in (16, 32, 64)},
    "bf16": ("f", 16, "bfloat16"),
    **{name: ("f", int(name[1]), f"float{name[1]}_{name[2:].lower()}") for name in _SMALL_FLOATS},
    "complex<f32>": ("c", 64, "complex64"),
    "complex<f64>": ("c", 128, "complex128"),
}


@dataclass(frozen=True)
class Quantization:
    """A stored integer `q` stands for ``(q - zero_point) * scale``. With an `axis`, each index has its own pair."""

    expressed: Element
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None
    limits: tuple[int, int]


@dataclass(frozen=True)
class Element:
    """`stored` is the dtype that callers see. Graphs compute in `dtype`, which is wider for what kernels can't load."""

    name: str
    kind: str
    bits: int
    stored: DType
    dtype: DType
    quantization: Quantization | None = None

    def __str__(self) -> str:
        return f"!quant.uniform<{self.name}:{self.quantization.expressed}, ...>" if self.quantization else self.name

    @property
    def is_narrow(self) -> bool:
        return self.stored != self.dtype

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        low = -(1 << self.bits - 1) if self.kind == "i" else 0
        return low, low + (1 << self.bits) - 1

    @property
    def part(self) -> Element:
        """The type of the real part."""
        return element(f"f{self.bits // 2}") if self.kind == "c" else self

    @property
    def finfo(self) -> Any:
        return (np if self.stored.type.__module__ == "numpy" else _ml_dtypes()).finfo(self.stored)


def _ml_dtypes() -> Any:
    return importlib.import_module("ml_dtypes")


def is_element(name: str) -> bool:
    return name in _ELEMENTS


@cache
def element(name: str) -> Element:
    kind, bits, numpy_name = _ELEMENTS[name]
    stored = np.dtype(getattr(np, numpy_name, None) or getattr(_ml_dtypes(), numpy_name))
    if kind == "f" and bits <= 8:
        return Element(name, kind, bits, stored, F32)
    return Element(name, kind, bits, stored, integer(1, kind == "i") if bits in (2, 4) else stored)


def unsigned(bits: int) -> Element:
    """The narrowest unsigned type of whole bytes that has these bits."""
    return element(f"ui{max(bits, 8)}")


PRED, INDEX, SINGLE, DOUBLE = map(element, ("i1", "i64", "f32", "f64"))
TOKEN = Element("!stablehlo.token", "t", 0, BOOL, BOOL)  # it orders effects, which are in order here anyway


@dataclass(frozen=True)
class TensorType:
    shape: tuple[int | None, ...]  # None is a dynamic size
    element: Element

    def __str__(self) -> str:
        sizes = "".join(f"{'?' if n is None else n}x" for n in self.shape)
        return TOKEN.name if self.element is TOKEN else f"tensor<{sizes}{self.element}>"


@dataclass(frozen=True)
class TupleType:
    items: tuple[Type, ...]

    def __str__(self) -> str:
        return f"tuple<{', '.join(map(str, self.items))}>"


@dataclass(frozen=True)
class FunctionType:
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]


Type: TypeAlias = TensorType | TupleType


# Both readers make types through these, which raise ValueError for one that breaks the specification.


def quantized(storage: Element, how: Quantization) -> Element:
    low, high = how.limits
    if storage.kind not in "iu" or how.expressed.kind != "f":
        raise ValueError("a quantized type stores integers and expresses floats")
    if not storage.limits[0] <= low <= high <= storage.limits[1]:
        raise ValueError(f"the limits {low} and {high} do not fit in {storage}")
    if not all(0 < scale < math.inf for scale in how.scales) or not all(low <= z <= high for z in how.zero_points):
        raise ValueError("scales must be positive and finite, and zero points within the storage limits")
    if len(how.scales) != len(how.zero_points):
        raise ValueError("each scale needs a zero point")
    return replace(storage, quantization=how)


def tensor(shape: Sequence[int | None], of: Element) -> TensorType:
    if how := of.quantization:
        if how.axis is not None and not 0 <= how.axis < len(shape):
            raise ValueError(f"the quantization dimension {how.axis} is out of range")
        if not how.scales or (1 if how.axis is None else shape[how.axis]) not in (None, len(how.scales)):
            raise ValueError(f"{len(how.scales)} scales do not fit the quantization dimension")
    return TensorType(tuple(shape), of)
