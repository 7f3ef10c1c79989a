"""One matmul problem, from the values of benchdnn's options."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from stridewise.cli.matmul import attributes, fields
from stridewise.cli.matmul.attributes import Operand, PostOp
from stridewise.cli.matmul.fields import Shape, Unsupported
from stridewise.cli.matmul.options import check_supported
from stridewise.errors import Error
from stridewise.layout.dtypes import F32, I32
from stridewise.layout.layout import Layout

ARGUMENTS = ("src", "wei", "dst")
_SHAPE = r"[0-9]{1,18}(?:x[0-9]{1,18})+"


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
    def of(descriptor: str, options: Mapping[str, str], inherits_mask: bool = False) -> Problem:
        """`options` has one value for each option that is not at its default.

        A bias mask that is left over from an earlier problem may name axes that this one lacks.
        """
        check_supported(options)
        shapes = dict(zip(ARGUMENTS, _shapes(descriptor)))
        names = options.get("dt", "f32").split(":")
        strides = options.get("strides", "::").split(":")
        if len(names) not in (1, 3) or len(strides) != 3:
            raise Error("--strides takes SRC:WEI:DST" if len(strides) != 3 else "--dt takes one type, or SRC:WEI:DST")
        tags = {name: options.get(f"{name[0]}tag", "any") for name in ARGUMENTS}
        tags |= {name: "abx" for name, text in zip(ARGUMENTS, strides) if text and tags[name] == "any"}
        layouts = {
            name: fields.layout(shapes[name], fields.element(dtype), tags[name], text)
            for name, dtype, text in zip(ARGUMENTS, names * 3, strides)
        }
        if "e8m0" in names:
            raise Unsupported("e8m0 is only for scales")
        if layouts["dst"].overlaps:
            raise Error(f"the strides {strides[2]} give two elements of the destination one address")
        bias, result = None, shapes["dst"]
        if (bias_type := options.get("bia-dt", "undef")) != "undef":
            if (mask := fields.integer(options.get("bia_mask", "2"), "--bia_mask")) >> len(
                result
            ) and not inherits_mask:
                raise Error(f"--bia_mask={mask} names axis {mask.bit_length() - 1}, but there are {len(result)} axes")
            bias = Operand(fields.layout(fields.masked(result, mask), fields.dtype(bias_type)))
        # Sums of the source that a caller has at hand are only a shortcut, so they are read and then left unused.
        scales, zero_points, _ = (
            attributes.by_argument(option, options.get(option, ""), shapes, dtype)
            for option, dtype in (("attr-scales", F32), ("attr-zero-points", I32), ("attr-precomputed-reductions", I32))
        )
        if (
            "dst" in scales
            and scales["dst"].dynamic
            and ("dst" in zero_points or not names[-1].startswith(("f8", "f4")))
        ):
            raise Unsupported("dynamic scales are only for an f8 or f4 destination with no zero point")
        post_ops = (
            *attributes.dropout(options.get("attr-dropout", ""), layouts["dst"]),
            *attributes.post_ops(options.get("attr-post-ops", ""), layouts["dst"]),
        )
        return Problem(layouts, tags, scales, zero_points, bias, post_ops)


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
