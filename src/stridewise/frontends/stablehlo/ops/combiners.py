"""Recognising the regions that a kernel can fold with. Any other region runs in a loop, one element at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from stridewise.frontends.stablehlo.syntax import Name, Region
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import Element, element
from stridewise.graph import ops
from stridewise.graph.nodes import Op

# Each op's ufunc, the kinds that it takes, and its ufunc for booleans.
_FOLDS = {
    "add": (np.add, "biufc", np.logical_or),
    "multiply": (np.multiply, "biuf", np.logical_and),
    "maximum": (np.maximum, "biuf", np.logical_or),
    "minimum": (np.minimum, "biuf", np.logical_and),
    "and": (np.bitwise_and, "biu", np.logical_and),
    "or": (np.bitwise_or, "biu", np.logical_or),
    "xor": (np.bitwise_xor, "biu", np.logical_xor),
}
_EXTREMES = ops.of(np.minimum), ops.of(np.maximum)


def _formulas(region: Region) -> list[Any]:
    """What the region returns, as nested tuples of an op and its operands. An argument is its number."""
    found: dict[Name, Any] = {name: number for number, name in enumerate(region.arguments)}
    for op in region.operations:
        name = op.attributes.get("comparison_direction") if op.name == "compare" else op.name
        if op.attributes.get("compare_type") != "TOTALORDER":
            found |= dict.fromkeys(op.results, (name, *map(found.get, op.operands)))
    return [found.get(name) for name in region.returned]


def _is_plain(of: Element) -> bool:
    return not (of.quantization or of.is_narrow)


def separate_ops(region: Region, elements: list[Element]) -> list[Op] | None:
    """An op for each operand, if that is all that the region does to it."""
    found, count = [], len(elements)
    for i, (formula, of) in enumerate(zip(_formulas(region), elements)):
        for name, (ufunc, kinds, logical) in _FOLDS.items():
            if formula in ((name, i, count + i), (name, count + i, i)) and of.kind in kinds and _is_plain(of):
                found.append(ops.of(logical if of.kind == "b" else ufunc))
    return found if len(found) == count else None


def ordered(op: Op | None, x: Tensor) -> Tensor:
    """What to fold in place of `x`. A fold of floats may give either zero, but -0.0 is less than 0.0 in IEEE 754.

    So for an extreme they become integers in the same order, among which a NaN wins. `restored` turns those back.
    """
    if x.kind != "f" or op not in _EXTREMES:
        return x
    wide = x.widened()
    keys = _mirrored(wide.map(ops.BITCAST, result=element(f"i{wide.element.bits}")))
    return wide.differs(wide).pick(keys.element.limits[_EXTREMES.index(op)], keys)


def restored(folded: Tensor, of: Element) -> Tensor:
    if folded.kind != of.kind:
        folded = _mirrored(folded).map(ops.BITCAST, result=element(f"f{folded.element.bits}"))
    return folded.to(of)


def _mirrored(bits: Tensor) -> Tensor:
    """The bits of a negative float grow with its size, so they are flipped."""
    return bits ^ (bits >> bits.element.bits - 1) & bits.element.limits[1]


def overwrites(region: Region) -> bool:
    """Whether it returns the second half of its arguments."""
    return region.returned == region.arguments[len(region.arguments) // 2 :]


def search_op(region: Region, elements: list[Element]) -> Op | None:
    """Argmax or argmin, if the region is that on a value and an index, as JAX writes it."""
    if len(elements) != 2 or elements[0].kind == "c" or elements[1].kind not in "iu" or elements[1].quantization:
        return None
    for relation, op in (("GT", ops.ARGMAX), ("LT", ops.ARGMIN)):
        wins = ("or", (relation, 0, 2), ("NE", 0, 0))
        first = ("or", wins, ("and", ("EQ", 0, 2), ("LT", 1, 3)))
        if _formulas(region) == [("select", wins, 0, 2), ("select", first, 1, 3)]:
            return op
    return None


def is_identity(op: Op, x: Tensor) -> bool:
    """Whether folding with this scalar changes nothing."""
    if op.name not in ops.IDENTITIES or x.number is None:
        return False
    ends = (-np.inf, np.inf) if x.kind == "f" else x.element.limits  # which may be narrower than the dtype's
    identity = ops.IDENTITIES[op.name]
    return bool(x.number.item() == (ends[identity > 0] if np.isinf(identity) else identity))
