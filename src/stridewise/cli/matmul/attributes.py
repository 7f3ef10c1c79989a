"""Scales, zero points and post-ops, from the values of benchdnn's ``--attr-`` options."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from stridewise.cli.matmul import fields
from stridewise.cli.matmul.fields import Shape, Unsupported
from stridewise.cli.matmul.formula import BINARY, ELTWISE
from stridewise.errors import Error
from stridewise.layout.dtypes import BOOL, I32, DType
from stridewise.layout.layout import Layout
from stridewise.layout.narrow import widened

DYNAMIC = ("mx", "dynamic_fp")  # ways to work out the destination's scales from its values


@dataclass(frozen=True)
class Operand:
    """An array to make up, of one `value` if that is given. Each element serves a block of the shape `groups`."""

    layout: Layout
    value: float | None = None
    groups: Shape = ()
    dynamic: str | None = None


@dataclass(frozen=True)
class PostOp:
    name: str
    numbers: tuple[float, ...] = ()
    operands: tuple[Operand, ...] = ()
    dtype: DType | None = None  # as which a sum reads the destination


def _entries(text: str) -> list[str]:
    return re.split(r"\+(?![0-9])", text) if text else []  # a plus before a digit is part of a number


def by_argument(option: str, text: str, shapes: dict[str, Shape], dtype: DType) -> dict[str, Operand]:
    """Entries like ``ARG:common:VALUE[:TYPE]`` and ``ARG:POLICY[:TYPE[:GROUPS]][:MODE]``."""
    found = {}
    for entry in _entries(text):
        name, *rest = entry.split(":")
        name = "src" if name == "src0" else name
        if re.fullmatch(r"src1|msrc\d+|attr_post_op_dw_(wei|dst)", name):
            raise Unsupported(f"a product has no argument {name}")
        mode = rest.pop() if rest[1:] and rest[-1] in ("sazp", "sbzp", *DYNAMIC) else None
        if name not in shapes or not 1 <= len(rest) <= 3:
            raise Error(f"--{option} takes entries like src:common:2 or wei:per_oc, not {entry!r}")
        if rest[0] in DYNAMIC:
            mode, rest[0] = rest[0], "per_tensor"
        if mode == "sbzp":
            raise Unsupported("scales before zero points are not supported")
        if mode in DYNAMIC and (option, name) != ("attr-scales", "dst"):
            raise Error(f"in {entry}, {mode} is only for the scales of dst")
        found[name] = _operand(f"{entry} in --{option}", rest, shapes[name], dtype, mode if mode in DYNAMIC else None)
    return found


def _operand(where: str, words: list[str], whole: Shape, dtype: DType, dynamic: str | None) -> Operand:
    mask, value = fields.mask(words.pop(0), len(whole), len(whole) - 1), None
    if not mask:
        value = fields.number(words.pop(0).removesuffix("*") if words else "", where)  # a star once meant run-time
    dtype = fields.dtype(words.pop(0)) if words else dtype
    if value is not None and widened(dtype).kind in "iu":
        if value % 1 or abs(value) > np.iinfo(I32).max:
            raise Error(f"{where} needs a 32-bit integer")
        dtype = I32
    shape, groups = fields.masked(whole, mask), (1,) * len(whole)
    if words:
        groups = (*groups[2:], *(fields.integer(n, f"a group of {where}") for n in words[0].split("x")))
        if len(groups) != len(shape):
            raise Error(f"the groups of {where} must be two sizes, as in 32x1")
        for extent, group in zip(shape, groups):
            if not group or (extent != 1 and extent % group):
                raise Error(f"in {where}, groups of {group} do not divide the size {extent}")
        groups = tuple(1 if extent == 1 else group for extent, group in zip(shape, groups))
    counts = tuple(extent // group for extent, group in zip(shape, groups))
    return Operand(fields.layout(counts, dtype), value, groups, dynamic)


def dropout(text: str, result: Layout) -> list[PostOp]:
    """``PROBABILITY[:SEED[:TAG[:OFFSET[:HOST_SCALARS]]]]``. It comes before any post-op."""
    probability, *rest = (text or "0").split(":")
    if not 0 <= (share := fields.number(probability, "--attr-dropout")) <= 1 or len(rest) > 4:
        raise Error(f"--attr-dropout takes PROBABILITY[:SEED[:TAG]], with a probability from 0 to 1, not {text!r}")
    seed, tag = fields.integer(rest[0], "the seed of --attr-dropout") if rest else 0, rest[1] if rest[1:] else "any"
    mask = Operand(fields.layout(result.shape, BOOL, "any" if tag == "undef" else tag))
    return [PostOp("dropout", (share, seed), (mask,))] if share else []


def post_ops(text: str, result: Layout) -> list[PostOp]:
    return [post_op for entry in _entries(text) for post_op in _post_op(entry, result)]


def _post_op(text: str, result: Layout) -> list[PostOp]:
    name, *words = text.split(":")
    if re.fullmatch(r"dw(_k\ds\dp\d)?", name):
        raise Unsupported("depthwise convolutions are not supported")
    # An eltwise op that ends in _dst differs only in its backward pass.
    name = re.sub(r"^(eltwise|binary)_|(_v2)?(_dst|_use_dst_for_bwd)?$", "", name)
    name = {"srelu": "soft_relu", "gelu": "gelu_tanh"}.get(name, name)
    if name not in ("sum", *ELTWISE, *BINARY):
        raise Error(f"unknown post-op {name!r}; there are sum, {', '.join([*ELTWISE, *BINARY])}")
    words = ["f32", *words] if name == "prelu" else words
    if len(words) > (2 if name == "select" else 4 if name in BINARY else 3):
        raise Error(f"the post-op {text} has too many fields")
    if name in BINARY:
        return [PostOp(name, operands=_binary_operands(name, words, result.shape))]
    numbers = [fields.number(word, f"the post-op {name}") for word in words[: 2 if name == "sum" else 3]]
    if name in ELTWISE:
        alpha, beta, scale = *numbers, *(0.0, 0.0, 1.0)[len(numbers) :]
        eltwise = PostOp(name, (alpha, beta)[: ELTWISE[name].__code__.co_argcount - 1])
        return [eltwise] if scale == 1 else [eltwise, PostOp("linear", (scale, 0.0))]
    dtype = fields.dtype(words[2]) if words[2:] else None
    if dtype is not None and dtype.itemsize != result.dtype.itemsize:
        raise Error(f"in {text}, the type must be as wide as the destination's")
    return [PostOp(name, (*numbers, *(1.0, 0.0)[len(numbers) :]), dtype=dtype)]


def _binary_operands(name: str, words: list[str], shape: Shape) -> tuple[Operand, ...]:
    """``TYPE[:MASK[:TAG[:STRIDES]]]``, or for select ``TYPE[.MASK[.TAG]][:MASK[.TAG]]`` with its condition last."""

    def operand(dtype: DType, policy: str = "common", tag: str = "any", strides: str = "") -> Operand:
        return Operand(fields.layout(fields.masked(shape, fields.mask(policy, len(shape), 1)), dtype, tag, strides))

    if not words:
        raise Error(f"the post-op {name} needs a data type, as in {name}:f32")
    if name != "select":
        return (operand(fields.dtype(words[0]), *words[1:]),)
    other, condition = words[0].split(".", 2), (words[1] if words[1:] else "per_tensor").split(".", 1)
    return operand(fields.dtype(other[0]), *other[1:]), operand(BOOL, *condition)
