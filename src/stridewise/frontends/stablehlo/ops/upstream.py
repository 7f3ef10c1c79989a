"""What exporters borrow from MLIR's own dialects to work out shapes, and CHLO's ops that broadcast.

A scalar such as an `index` is a tensor with no axes, a `!shape.shape` is a vector, and a witness is a boolean.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial

from stridewise.frontends.stablehlo.ops.conversion import converted
from stridewise.frontends.stablehlo.ops.elementwise import RELATIONS, Function
from stridewise.frontends.stablehlo.ops.shapes import joined
from stridewise.frontends.stablehlo.site import RULES, Site, Value, rule
from stridewise.frontends.stablehlo.syntax import Literal
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import INDEX, PRED, element
from stridewise.symbolic.guards import equal
from stridewise.symbolic.sizes import Poly, Shape, Size, product

# arith. Its integers have no sign: each op says how to read them.

_SAME_AS = {
    "add": ("arith.addi", "arith.addf", "shape.add"),
    "subtract": ("arith.subi", "arith.subf"),
    "multiply": ("arith.muli", "arith.mulf", "shape.mul"),
    "divide": ("arith.divsi", "arith.divf", "shape.div"),
    "remainder": ("arith.remsi",),
    "maximum": ("arith.maxsi", "arith.maximumf"),
    "minimum": ("arith.minsi", "arith.minimumf"),
    "negate": ("arith.negf",),
    "and": ("arith.andi",),
    "or": ("arith.ori",),
    "xor": ("arith.xori",),
    "select": ("arith.select",),
}
RULES.update({name: RULES[same] for same, names in _SAME_AS.items() for name in names})
_PREDICATES = "eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"  # the generic syntax numbers them


def _signed(x: Tensor) -> Tensor:
    return -x.to(element("i8")) if x.kind == "b" else x.to(element(f"i{x.element.bits}"))


def _integers(read: Function, function: Function, site: Site, a: Tensor, b: Tensor) -> Tensor:
    site.of_kind("iu", a, b)
    return function(read(a), read(b)).to(a.element)


for _name, _read, _function in [
    ("divui", Tensor.bits, operator.floordiv),
    ("remui", Tensor.bits, operator.mod),
    ("floordivsi", _signed, operator.floordiv),
    ("ceildivsi", _signed, lambda a, b: a // b + (a % b).differs(0).to(a.element)),
]:
    rule(f"arith.{_name}")(partial(_integers, _read, _function))


@rule("arith.cmpi")
def compare_integers(site: Site, a: Tensor, b: Tensor) -> Tensor:
    site.of_kind("biu", a, b)
    if isinstance(site.attributes.get("predicate"), int):
        predicate = _PREDICATES[site.axis("predicate", len(_PREDICATES))]
    else:
        predicate = site.choice("predicate", *_PREDICATES)
    read = Tensor.bits if predicate[0] == "u" else _signed
    return RELATIONS[predicate[-2:].upper()](read(a), read(b))


@rule("arith.index_cast", "arith.extsi", "arith.sitofp")
def from_signed(site: Site, x: Tensor) -> Tensor:
    site.of_kind("biu", x)
    return converted(_signed(x), site.element)


@rule("arith.index_castui", "arith.extui", "arith.uitofp", "arith.trunci")
def from_unsigned(site: Site, x: Tensor) -> Tensor:
    site.of_kind("biu", x)
    return x.bits().from_bits(PRED) if site.element is PRED else converted(x.bits(), site.element)


@rule("arith.extf", "arith.truncf", "arith.fptosi")
def from_float(site: Site, x: Tensor) -> Tensor:
    site.of_kind("f", x)
    return converted(x, site.element)


@rule("arith.constant", "shape.const_size", "shape.const_witness")
def constant(site: Site) -> Tensor:
    if isinstance(site.attributes.get("value"), Literal):
        return RULES["constant"].function(site)  # type: ignore[no-any-return]
    site.require(site.op.name != "shape.const_witness" or site.attributes.get("value"), "its constraint never holds")
    return _number(site, ())


@rule("chlo.constant_like")
def constant_like(site: Site, x: Tensor) -> Tensor:
    return _number(site, x.shape)


def _number(site: Site, shape: Shape) -> Tensor:
    value, of = site.attributes.get("value"), site.element
    kinds = {"f": int | float, "c": int | float | complex}.get(of.kind, int)
    site.require(isinstance(value, kinds), f"its value must be a number of type {of}")
    return Tensor.full(site.b, value, of, shape).rounded()  # type: ignore[arg-type]


# tensor and shape


def _vector(site: Site, sizes: Sequence[Size]) -> Tensor:
    return from_elements(site, *(Tensor.full(site.b, size, INDEX) for size in sizes))


def _extents(site: Site, shape: Tensor) -> list[Size]:
    site.require(shape.rank == 1 and isinstance(shape.shape[0], int), "a shape must be a vector of a static length")
    return site.sizes(shape, site.b.guards.fix(shape.shape[0]), "a shape")


def _place(site: Site, index: Tensor, extent: Size) -> Size:
    [place] = site.sizes(index, 1, "the index")
    site.b.require_order(0, place, extent - 1, cause="the index is out of range")
    return place


@rule("tensor.cast", "shape.to_extent_tensor", "shape.from_extent_tensor", "shape.index_to_size", "shape.size_to_index")
def cast(site: Site, x: Tensor) -> Tensor:
    return x


@rule("tensor.dim", "shape.dim")
def dim(site: Site, x: Tensor, axis: Tensor) -> Tensor:
    place = _place(site, axis, x.rank)
    is_made_up = site.b.assuming and isinstance(place, Poly)
    return Tensor.full(site.b, site.b.made_up() if is_made_up else x.shape[site.b.guards.fix(place)], INDEX)


@rule("tensor.extract", "shape.get_extent")
def extract(site: Site, x: Tensor, *indices: Tensor) -> Tensor:
    site.require(len(indices) == x.rank, f"it takes {x.rank} indices")
    return x.view((), [_place(site, index, n) for index, n in zip(indices, x.shape)], ())


@rule("tensor.from_elements", "shape.from_extents")
def from_elements(site: Site, *items: Tensor) -> Tensor:
    shape = [len(items) if n is None else n for n in site.result().shape]
    site.agree([product(shape)], [len(items)], "the numbers of elements")
    if not items:
        return Tensor.full(site.b, 0, site.element, tuple(shape))
    site.alike(*items)
    return joined([site.scalar(x, "each element").spread([], (1,)) for x in items], 0).reshape(shape)


@rule("shape.shape_of")
def shape_of(site: Site, x: Tensor) -> Tensor:
    return _vector(site, x.shape)


@rule("shape.const_shape")
def const_shape(site: Site) -> Tensor:
    return _vector(site, site.integers("shape", least=0))


@rule("shape.rank")
def rank(site: Site, shape: Tensor) -> Tensor:
    return Tensor.full(site.b, len(_extents(site, shape)), INDEX)


@rule("shape.num_elements")
def num_elements(site: Site, shape: Tensor) -> Tensor:
    return Tensor.full(site.b, product(_extents(site, shape)), INDEX)


@rule("shape.broadcast", "shape.cstr_broadcastable")
def broadcast(site: Site, *shapes: Tensor) -> Tensor:
    common = _common(site, [_extents(site, shape) for shape in shapes])
    return _vector(site, common) if site.op.name == "shape.broadcast" else _holds(site)


@rule("shape.cstr_eq")
def require_equal(site: Site, first: Tensor, *others: Tensor) -> Tensor:
    for other in others:
        site.agree(_extents(site, first), _extents(site, other))
    return _holds(site)


@rule("shape.cstr_require")
def require(site: Site, condition: Tensor) -> Tensor:
    [flag] = site.sizes(converted(condition, INDEX), 1, "the condition")
    site.require(site.b.holds(equal(flag, 1)), site.get("msg", str, "a constraint does not hold"))
    return _holds(site)


@rule("shape.assuming_all")
def _holds(site: Site, *witnesses: Tensor) -> Tensor:
    """A constraint that fails has raised by now."""
    return Tensor.full(site.b, 1, PRED)


@rule("shape.assuming", regions=1, any_type=True)
def assuming(site: Site, witness: Value) -> list[Value]:
    return site.importer.run(site.op.regions[0], [])


def _common(site: Site, shapes: Sequence[Sequence[Size]]) -> Shape:
    """The shape that they broadcast to, as in NumPy."""
    b, common = site.b, []
    for back in range(max(map(len, shapes), default=0), 0, -1):
        sizes = [*dict.fromkeys(shape[-back] for shape in shapes if len(shape) >= back and shape[-back] != 1)]
        if b.assuming and len(sizes) > 1:  # a size that is made up may turn out to be 1
            sizes = [n for n in sizes if isinstance(n, int)] or [b.made_up()]
        elif not b.assuming:
            sizes = [n for n in sizes if not b.guards.decide(equal(n, 1))]
        if not all(b.holds(equal(n, sizes[0])) for n in sizes[1:]):
            site.fail(f"the shapes {' and '.join(map(b.show, shapes))} do not broadcast")
        common.append(sizes[0] if sizes else 1)
    return b.extents(common)


# CHLO's broadcasting forms


def _broadcasting(plain: str, site: Site, *operands: Tensor) -> Tensor:
    """As in NumPy, unless `broadcast_dimensions` says where the axes of the operand with fewer go."""
    site.require(len(operands) == 2 + (plain == "select"), f"it takes {2 + (plain == 'select')} operands")
    most, placed = max(x.rank for x in operands), []
    for x in operands:
        is_placed = 0 < x.rank < most and "broadcast_dimensions" in site.attributes
        axes = site.axes("broadcast_dimensions", most, x.rank) if is_placed else list(range(most - x.rank, most))
        placed.append(x.transpose([axes.index(axis) if axis in axes else None for axis in range(most)]))
    shape = _common(site, [x.shape for x in placed])
    return RULES[plain].function(site, *(x.spread(range(most), shape) for x in placed))  # type: ignore[no-any-return]


for _name in (
    *("add", "subtract", "multiply", "divide", "remainder", "power", "atan2", "maximum", "minimum", "complex"),
    *("and", "or", "xor", "shift_left", "shift_right_arithmetic", "shift_right_logical", "compare", "select"),
    *("chlo.next_after", "chlo.polygamma", "chlo.zeta"),
):
    rule(f"chlo.broadcast_{_name.removeprefix('chlo.')}")(partial(_broadcasting, _name))
