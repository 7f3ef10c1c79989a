"""The words that benchdnn's values are made of: numbers, types, masks and layouts."""

from __future__ import annotations

import math
import re

import numpy as np

from stridewise.errors import Error
from stridewise.layout.checks import LayoutError
from stridewise.layout.dtypes import F32, DType
from stridewise.layout.formats import ElementType, PackedType, element_type, value_type
from stridewise.layout.layout import Layout

Shape = tuple[int, ...]

TYPES = ("f64", "f32", "f16", "bf16", "f8_e4m3", "f8_e5m2", "e8m0", "f4_e2m1", "s32", "s8", "u8", "s4", "u4")
MOST_ELEMENTS = 1 << 31


class Unsupported(Exception):
    """A sound problem that is skipped, and why."""


def element(name: str) -> ElementType:
    if name in ("f4_e3m0", "s2", "u2"):
        raise Unsupported(f"the type {name} is not supported")
    if name not in TYPES:
        raise Error(f"unknown data type {name!r}; there are {', '.join(TYPES)}")
    return element_type(name)


def dtype(name: str) -> DType:
    """With a byte for each 4-bit element."""
    return value_type(element(name))


def integer(text: str, what: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise Error(f"{what} needs a whole number, not {text!r}")
    return int(text)


def number(text: str, what: str) -> float:
    """As benchdnn holds it: in float32."""
    try:
        if abs(float(text)) <= float(np.finfo(F32).max):
            return float(np.float32(text))
    except ValueError:
        pass
    raise Error(f"{what} needs a finite number, not {text!r}")


def layout(shape: Shape, of: ElementType, tag: str = "any", strides: str = "") -> Layout:
    steps = [integer(step, "a stride") for step in strides.split("x")] if strides else None
    wide = Layout.from_onednn(shape, value_type(of), "abx" if tag == "any" else tag, steps)
    if max(wide.extent // wide.dtype.itemsize, math.prod(max(n, 1) for n in shape)) > MOST_ELEMENTS:
        raise Error(f"an array of shape {shape} would span more than {MOST_ELEMENTS:,} elements")
    if not isinstance(of, PackedType) or tag == "any":
        return wide
    try:
        return Layout.from_onednn(shape, of, tag, steps)
    except LayoutError as error:  # as in oneDNN
        raise Unsupported(str(error)) from None


def masked(shape: Shape, mask: int) -> Shape:
    return tuple(n if mask >> axis & 1 else 1 for axis, n in enumerate(shape))


def mask(policy: str, rank: int, channel: int) -> int:
    """Bit i is axis i. `channel` is the axis that per_oc means."""
    masks = {"common": 0, "host_scalar": 0, "per_oc": 1 << channel, "per_dim_1": 1 << channel, "per_tensor": -1}
    masks |= {"per_ocic": 3 << rank - 2, "per_dim_0": 1, "per_dim_01": 3, "per_dim_2": 4, "per_dim_3": 8}
    if policy not in masks and not policy.isdecimal():
        raise Error(f"unknown policy {policy!r}; there are {', '.join(masks)}, and masks")
    return masks[policy] if policy in masks else integer(policy, "a mask")
