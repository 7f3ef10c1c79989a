"""One matmul problem, from the values of benchdnn's options."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from stridewise.cli.matmul.formula import BINARY, ELTWISE
from stridewise.errors import Error
from stridewise.layout.dtypes import F32, I32, DType
from stridewise.layout.formats import element_type
from stridewise.layout.layout import Layout

Shape = tuple[int, ...]

TYPES = ("f64", "f32", "f16", "bf16", "s32", "s8", "u8")
SKIPPED_TYPES = dict.fromkeys(("f8_e4m3", "f8_e5m2", "e8m0"), "f8 types") | dict.fromkeys(
    ("s4", "u4", "f4_e2m1", "f4_e3m0"), "4-bit types"
)
ARGUMENTS = ("src", "wei", "dst")
MOST_ELEMENTS = 1 << 31
_SHAPE = r"[0-9]{1,18}(?:x[0-9]{1,18})+"


class Unsupported(Exception):
    """A sound problem that is skipped, and why."""


@dataclass(frozen=True)
class Operand:
    """An array to make up: of one `value` if that is given, and with each element repeated over `groups`."""

    dtype: DType
    shape: Shape
    value: float | None = None
    groups: Shape = ()
    tag: str = "abx"


@dataclass(frozen=True)
class PostOp:
    name: str
    numbers: tuple[float, ...] = ()
    operands: tuple[Operand, ...] = ()
    dtype: DType | None = None  # as which a sum reads the destination


@dataclass(frozen=True)
class Problem:
    layouts: dict[str, Layout]  # by argument, as are the next three
    tags: dict[str, str]
    scales: dict[str, Operand]
    zero_points: dict[str, Operand]
    bias: Operand | None
    post_ops: tuple[PostOp, ...]

    @property
    def operations(self) -> int:
        return 2 * self.layouts["dst"].size * self.layouts["src"].shape[-1]

    @staticmethod
    def of(descriptor: str, options: Mapping[str, str]) -> Problem:
        """`options` has one value for each option that is not at its default."""
        shapes = dict(zip(ARGUMENTS, _shapes(descriptor)))
        if "encoding" in options:
            raise Unsupported("sparse encodings")
        _check_inert(options)
        names = options.get("dt", "f32").split(":")
        strides = options.get("strides", "::").split(":")
        if len(names) not in (1, 3) or len(strides) != 3:
            raise Error("--strides takes SRC:WEI:DST" if len(strides) != 3 else "--dt takes one type, or SRC:WEI:DST")
        tags = {name: options.get(f"{name[0]}tag", "any") for name in ARGUMENTS}
        tags |= {name: "abx" for name, text in zip(ARGUMENTS, strides) if text and tags[name] == "any"}
        layouts = {
            name: _layout(shapes[name], _dtype(dtype), tags[name], text)
            for name, dtype, text in zip(ARGUMENTS, names * 3, strides)
        }
        if layouts["dst"].overlaps:
            raise Error(f"the strides {strides[2]} give two elements of the destination one address")
        bias, result = None, shapes["dst"]
        if (bias_type := options.get("bia-dt", "undef")) != "undef":
            if (mask := _integer(options.get("bia_mask", "2"), "--bia_mask")) >> len(result):
                raise Error(f"--bia_mask={mask} names axis {mask.bit_length() - 1}, but there are {len(result)} axes")
            bias = Operand(_dtype(bias_type), _masked(result, mask))
        return Problem(
            layouts,
            tags,
            _quantisation(options, "attr-scales", shapes, F32),
            _quantisation(options, "attr-zero-points", shapes, I32),
            bias,
            tuple(_post_op(text, layouts["dst"]) for text in _entries(options.get("attr-post-ops", ""))),
        )


def _shapes(descriptor: str) -> tuple[Shape, Shape, Shape]:
    match = re.fullmatch(rf"({_SHAPE}):({_SHAPE})(?::({_SHAPE}))?(?:_?n.*)?", descriptor.lower())
    if not match:
        raise Error(f'{descriptor!r} is not a problem: those look like 3x20:20x4 or 2x3x20:1x20x4_n"name"')
    a, b, given = (tuple(map(int, text.split("x"))) if text else () for text in match.groups())
    if len(a) != len(b):
        raise Error(f"in {descriptor}, the source has {len(a)} axes but the weights have {len(b)}")
    if a[-1] != b[-2]:
        raise Error(f"in {descriptor}, K is {a[-1]} in the source but {b[-2]} in the weights")
    if any(m != n and 1 not in (m, n) for m, n in zip(a[:-2], b[:-2])):
        raise Error(f"in {descriptor}, the batch axes do not broadcast")
    result = (*(n if m == 1 else m for m, n in zip(a[:-2], b[:-2])), a[-2], b[-1])
    if given not in ((), result):
        raise Error(f"in {descriptor}, the destination must be {'x'.join(map(str, result))}")
    return a, b, result


def _check_inert(options: Mapping[str, str]) -> None:
    """These change nothing: every size is a run-time value, and no precision is given up."""
    forms = {
        "runtime_dims_masks": (r"\d+(:\d+)?", "a mask, or SRC_MASK:WEI_MASK"),
        "attr-fpmath": (r"(strict|f16|bf16|tf32|any)(:(true|false|0|1))?", "strict, f16, bf16, tf32 or any"),
    }
    for name, (pattern, form) in forms.items():
        if name in options and not re.fullmatch(pattern, options[name]):
            raise Error(f"--{name} takes {form}, not {options[name]!r}")


def _dtype(name: str) -> DType:
    if name in SKIPPED_TYPES:
        raise Unsupported(SKIPPED_TYPES[name])
    if name not in TYPES:
        raise Error(f"unknown data type {name!r}; there are {', '.join(TYPES)}")
    dtype = element_type(name)
    assert isinstance(dtype, np.dtype)
    return dtype


def _integer(text: str, what: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise Error(f"{what} needs a whole number, not {text!r}")
    return int(text)


def _number(text: str, what: str) -> float:
    """As benchdnn holds it: in float32."""
    try:
        if abs(float(text)) <= float(np.finfo(F32).max):
            return float(np.float32(text))
    except ValueError:
        pass
    raise Error(f"{what} needs a finite number, not {text!r}")


def _layout(shape: Shape, dtype: DType, tag: str, strides: str) -> Layout:
    steps = [_integer(step, "--strides") for step in strides.split("x")] if strides else None
    layout = Layout.from_onednn(shape, dtype, "abx" if tag == "any" else tag, steps)
    if max(layout.extent // dtype.itemsize, math.prod(max(n, 1) for n in shape)) > MOST_ELEMENTS:
        raise Error(f"an array of shape {shape} would span more than {MOST_ELEMENTS:,} elements")
    return layout


def _entries(text: str) -> list[str]:
    return re.split(r"\+(?![0-9])", text) if text else []  # a plus before a digit is part of a number


def _masked(shape: Shape, mask: int) -> Shape:
    return tuple(n if mask >> axis & 1 else 1 for axis, n in enumerate(shape))


def _mask(policy: str, rank: int, channel: int) -> int:
    """Bit i is axis i. `channel` is the axis that per_oc means."""
    masks = {"common": 0, "per_oc": 1 << channel, "per_dim_1": 1 << channel, "per_tensor": -1}
    masks |= {"per_ocic": 3 << rank - 2, "per_dim_0": 1, "per_dim_01": 3, "per_dim_2": 4, "per_dim_3": 8}
    if policy not in masks and not policy.isdecimal():
        raise Error(f"unknown policy {policy!r}; there are {', '.join(masks)}, and masks")
    return masks[policy] if policy in masks else _integer(policy, "a mask")


def _quantisation(
    options: Mapping[str, str], option: str, shapes: dict[str, Shape], dtype: DType
) -> dict[str, Operand]:
    """Entries like ``ARG:common:VALUE[:TYPE]`` and ``ARG:POLICY[:TYPE[:GROUPS]]``."""
    found = {}
    for entry in _entries(options.get(option, "")):
        name, *fields = entry.split(":")
        if name not in shapes or not 1 <= len(fields) <= 3:
            raise Error(f"--{option} takes entries like src:common:2 or wei:per_oc, not {entry!r}")
        shape, value = shapes[name], None
        groups: Shape = ()
        mask = _mask(fields.pop(0), len(shape), len(shape) - 1)
        if not mask:
            value = _number(fields.pop(0) if fields else "", f"{entry} in --{option}")
        own = _dtype(fields.pop(0)) if fields else dtype
        if own.kind in "iu" and value is not None and (value % 1 or abs(value) > np.iinfo(I32).max):
            raise Error(f"{entry} in --{option} needs a 32-bit integer")
        shape = _masked(shape, mask)
        if fields:
            groups = (*[1] * (len(shape) - 2), *(_integer(n, f"a group in {entry}") for n in fields[0].split("x")))
            if len(groups) != len(shape) or any(not group or (n != 1 and n % group) for n, group in zip(shape, groups)):
                raise Error(f"the groups of {entry} must be two sizes that divide the last two of {shapes[name]}")
        found[name] = Operand(own if value is None or own.kind not in "iu" else I32, shape, value, groups)
    return found


def _post_op(text: str, result: Layout) -> PostOp:
    name, *fields = text.split(":")
    name = name.removeprefix("eltwise_").removeprefix("binary_").replace("clip_v2", "clip")
    if name not in ("sum", *ELTWISE, *BINARY):
        raise Error(f"unknown post-op {name!r}; there are sum, {', '.join([*ELTWISE, *BINARY])}")
    fields = ["f32", *fields] if name == "prelu" else fields
    if len(fields) > (2 if name in ELTWISE else 3):
        raise Error(f"the post-op {text} has too many fields")
    numbers = [] if name in BINARY else [_number(field, f"the post-op {name}") for field in fields[:2]]
    if name in ELTWISE:
        return PostOp(name, (*numbers, 0.0, 0.0)[: ELTWISE[name].__code__.co_argcount - 1])
    if name == "sum":
        dtype = _dtype(fields[2]) if fields[2:] else None
        if dtype is not None and dtype.itemsize != result.dtype.itemsize:
            raise Error(f"in {text}, the type must be as wide as the destination's")
        return PostOp(name, (*numbers, *(1.0, 0.0)[len(numbers) :]), dtype=dtype)
    if not fields:
        raise Error(f"the post-op {name} needs a data type, as in {name}:f32")
    dtype_name, policy, tag = (*fields, *("common", "abx")[len(fields) - 1 :])
    shape = _masked(result.shape, _mask(policy, result.ndim, 1))
    operand = Operand(_dtype(dtype_name), shape, tag="abx" if tag == "any" else tag)
    _layout(shape, operand.dtype, operand.tag, "")
    return PostOp(name, operands=(operand, Operand(np.dtype(np.bool_), result.shape))[: 1 + (name == "select")])
