"""Ops that raise: JAX's shape assertions, and the checks of upstream's test files, which NumPy judges."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stridewise.frontends.stablehlo.site import Site, Value, rule
from stridewise.frontends.stablehlo.syntax import Literal, ModuleError, NeedsMore
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import PRED, Element, unsigned
from stridewise.graph.nodes import Check
from stridewise.symbolic.guards import equal

Agreement = Callable[[Any, Any], Any]  # of two real arrays, for each element


@rule("@shape_assertion")
def shape_assertion(site: Site, holds: Tensor, *values: Tensor) -> list[Tensor]:
    site.of_kind("b", site.scalar(holds, "the condition"))
    message, at, folding = site.get("error_message", str), site.op.at, site.importer.folding
    details = [site.folded(x, 1, "a value for the message")[0] for x in values]

    def error(*numbers: Any) -> ModuleError:
        known = {f"{{{i}}}": str(number) for i, number in enumerate(numbers)}
        return ModuleError(re.sub(r"\{\d+\}", lambda field: known.get(field[0], field[0]), message), at)

    [flag] = folding.sizes(holds.node) or [0]
    if site.b.assuming:
        return []
    if not all(map(folding.is_known, [flag, *details])):
        site.b.graph.add(Check(PRED.dtype, (), tuple(x.node for x in (~holds, *values)), error))
    elif site.b.guards.decide(equal(flag, 0)):
        raise error(*map(site.b.guards.value, details))
    return []


def _expect(site: Site, operands: tuple[Tensor, ...], agree: Agreement) -> list[Tensor]:
    if site.op.name.endswith("_const"):
        operands += (Tensor.of(site.b, site.get("value", Literal)),)
    site.require(len(operands) == 2, "it compares two tensors")
    site.require(operands[0].element.name == operands[1].element.name, "the element types must agree")
    site.agree(operands[0].shape, operands[1].shape)
    name, at = site.b.subject, site.op.at

    def judge(got: Any, want: Any) -> list[Any]:
        holds = agree(got.real, want.real) & agree(got.imag, want.imag) if got.dtype.kind == "c" else agree(got, want)
        if len(wrong := np.argwhere(~holds)):
            first = tuple(wrong[0].tolist())
            summary = f"{len(wrong)} of {got.size} elements differ"
            raise ModuleError(f"{name}: {summary}; at {list(first)}, {got[first]} is not {want[first]}", at)
        return [True]

    return site.host(judge, operands, *[(PRED, ())] * len(site.types))


def _near(tolerance: float, got: Any, want: Any) -> Any:
    if got.dtype.kind in "biu":
        return got == want
    got, want = got.astype(float), want.astype(float)
    return (got == want) | (abs(got - want) <= tolerance) | np.isnan(got) & np.isnan(want)


def _close(of: Element, least: int, most: int, got: Any, want: Any) -> Any:
    def ordinal(x: Any) -> Any:
        bits, sign = x.astype(of.stored).view(unsigned(of.bits).dtype).astype(object), 1 << of.bits - 1
        return np.where(bits >= sign, np.asarray(sign - bits, object), bits)

    steps = np.asarray(abs(ordinal(got) - ordinal(want)), float)
    finite = np.isfinite(got) & np.isfinite(want)
    return np.where(finite, (least <= steps) & (steps <= most), _near(0, got, want))


@rule("check.expect_eq", "check.expect_eq_const", "@check.expect_eq", raw=True)
def expect_eq(site: Site, *operands: Tensor) -> list[Tensor]:
    return _expect(site, operands, np.equal)


@rule("check.expect_almost_eq", "check.expect_almost_eq_const", "@check.expect_almost_eq", "@check.eq", raw=True)
def expect_almost_eq(site: Site, *operands: Tensor) -> list[Tensor]:
    default = 1e-3 if site.b.subject == "@check.expect_almost_eq" else 1e-4
    return _expect(site, operands, partial(_near, site.real("tolerance", default)))


@rule("check.expect_close", "@check.expect_close")
def expect_close(site: Site, got: Tensor, want: Tensor) -> list[Tensor]:
    site.of_kind("fc", got, want)
    most = site.get("max_ulp_difference", int, 3 if site.op.name == "custom_call" else 1)
    return _expect(site, (got, want), partial(_close, got.element.part, site.get("min_ulp_difference", int, 0), most))


@rule("interpreter.print", "interpreter.probe", "check.expect_serialized_eq", any_type=True)
def upstream_only(site: Site, *operands: Value) -> None:
    raise NeedsMore(f"{site.op.name} needs upstream's own tool", site.op.at)
