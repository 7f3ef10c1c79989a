"""Calls, loops, branches, tuples and tokens; and the collectives, as they are when there is one process."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from stridewise.frontends.stablehlo import flow
from stridewise.frontends.stablehlo.ops.conversion import converted
from stridewise.frontends.stablehlo.site import Site, Value, rule
from stridewise.frontends.stablehlo.syntax import NeedsMore
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import PRED, TOKEN, Element, TupleType, element


@rule("call", "composite", any_type=True, pointwise=True)
def call(site: Site, *arguments: Value) -> list[Value]:
    return site.importer.call(site.get("callee" if site.op.name == "call" else "decomposition", str), arguments)


_PLACEMENTS = "@Sharding", "@annotate_device_placement", "@LayoutConstraint", "sdy.sharding_constraint", "sdy.reshard"


@rule("optimization_barrier", *_PLACEMENTS, any_type=True, pointwise=True)
def unchanged(site: Site, *operands: Value) -> list[Value]:
    return list(operands)


@rule("tuple", any_type=True, pointwise=True)
def tuple_(site: Site, *items: Value) -> Value:
    return items


@rule("get_tuple_element", any_type=True, pointwise=True)
def get_tuple_element(site: Site, items: Value) -> Value:
    return items[site.axis("index", len(items))] if isinstance(items, tuple) else site.fail("it takes a tuple")


@rule("after_all", "create_token", any_type=True)
def after_all(site: Site, *tokens: Value) -> Tensor:
    site.require(all(isinstance(x, Tensor) and x.element is TOKEN for x in tokens), "it takes tokens")
    return Tensor.full(site.b, 0, TOKEN)


@rule("async_start", regions=1, any_type=True)
def async_start(site: Site, *operands: Value) -> Value:
    return tuple(site.importer.run(site.op.regions[0], operands))


@rule("async_done", any_type=True)
def async_done(site: Site, future: Value) -> list[Value]:
    return list(future) if isinstance(future, tuple) else site.fail("it takes a future")


# Loops and branches


def _flat(values: Sequence[Value]) -> list[Tensor]:
    return [leaf for value in values for leaf in (_flat(value) if isinstance(value, tuple) else [value])]


def _nested(leaves: Iterator[Tensor], model: Any) -> Any:
    """The next of the leaves, in tuples as a value or a type has them."""
    items = model.items if isinstance(model, TupleType) else model
    return tuple(_nested(leaves, item) for item in items) if isinstance(items, tuple) else next(leaves)


def _condition(site: Site, values: Sequence[Value], of: Element) -> Tensor:
    match values:
        case [Tensor(rank=0) as x] if x.element == of:
            return x
    site.fail(f"the condition must be a tensor<{of}>")


@rule("while", regions=2, any_type=True)
def while_(site: Site, *initial: Value) -> list[Value]:
    condition, body = site.op.regions
    outline = [[_skeleton(name.type) for name in names] for names in (site.op.operands, body.arguments, body.returned)]
    site.require(outline[0] == outline[1] == outline[2], "the body must take and return the types of the operands")
    # What the body only passes on, such as weights, is read where it lies.
    carried = [i for i, (given, returned) in enumerate(zip(body.arguments, body.returned)) if given is not returned]

    def whole(state: flow.State) -> list[Value]:
        leaves = iter(state)
        return [_nested(leaves, value) if i in carried else value for i, value in enumerate(initial)]

    def goes_on(state: flow.State) -> Tensor:
        return _condition(site, site.importer.run(condition, whole(state)), PRED)

    def step(state: flow.State) -> flow.State:
        following = site.importer.run(body, whole(state))
        return _flat([following[i] for i in carried])

    return whole(flow.loop(_flat([initial[i] for i in carried]), goes_on, step))


def _skeleton(declared: Any) -> Any:
    """A type without its sizes, which may be static in one place and dynamic in another."""
    if isinstance(declared, TupleType):
        return [_skeleton(item) for item in declared.items]
    return declared.element, len(declared.shape)


@rule("if", regions=2, any_type=True)
def if_(site: Site, flag: Value) -> list[Value]:
    flag = _condition(site, [flag], PRED)
    return _branches(site, [flag, ~flag])


@rule("case", regions=None, any_type=True)
def case(site: Site, index: Value) -> list[Value]:
    """An index that is out of range chooses the last branch."""
    index, last = _condition(site, [index], element("i32")), len(site.op.regions) - 1
    site.require(last >= 0, "it needs a branch")
    return _branches(site, [*map(index.equals, range(last)), (index < 0) | (index >= last)])


def _branches(site: Site, flags: Sequence[Tensor]) -> list[Value]:
    for region in site.op.regions:
        returned = [_skeleton(name.type) for name in region.returned]
        site.require(returned == [*map(_skeleton, site.types)], "each branch must return the types of the results")

    def branch(number: int) -> flow.State:
        return _flat(site.importer.run(site.op.regions[number], []))

    leaves = iter(flow.choose([(flag, partial(branch, number)) for number, flag in enumerate(flags)]))
    return [_nested(leaves, declared) for declared in site.types]


@rule("chlo.scan", regions=1)
def scan(site: Site, *operands: Tensor) -> list[Tensor]:
    """The body takes a slice of each input and the carries. It gives a slice of each output, and the next carries."""
    count, body = [*site.integers("operandSegmentSizes"), 0][0], site.op.regions[0]
    site.require(1 <= count <= len(operands), "it needs an input")
    inputs, carries, split = operands[:count], operands[count:], len(site.types) - len(operands) + count
    axis = site.axis("dimension", min(x.rank for x in inputs))
    length = inputs[0].shape[axis]
    site.agree([x.shape[axis] for x in inputs], [length] * count, "the lengths of the inputs")
    outline = [_skeleton(name.type) for name in body.returned]
    shapes = [site.static_shape(i) for i in range(split)]
    site.agree([n for shape in shapes for n in shape[axis : axis + 1]], [length] * split, "the lengths of the outputs")
    wanted = [(site.result(i).element, len(site.result(i).shape) - (i < split)) for i in range(len(site.types))]
    site.require(split >= 0 and outline == wanted, "the body must return a slice of each output, and the carries")
    site.require(wanted[split:] == [(x.element, x.rank) for x in carries], "the carries must keep their types")

    def row(x: Tensor, i: Tensor) -> Tensor:
        at = length - 1 - i if site.get("is_reverse", int, False) else i
        return x.transpose([axis, *(other for other in range(x.rank) if other != axis)]).take(at)

    def step(i: Tensor, state: flow.State) -> flow.State:
        results = site.importer.run(body, [*(row(x, i) for x in inputs), *state[split:]])
        outputs = [x.stored() for x in state[:split]]
        for x, value in zip(outputs, results):
            site.agree(value.shape, row(x, i).shape)
        return [*(x.updated(row(x, i), value) for x, value in zip(outputs, results)), *results[split:]]

    outputs = [Tensor.full(site.b, 0, site.result(i).element, shape) for i, shape in enumerate(shapes)]
    return list(flow.repeat(site.b, length, [*outputs, *carries], step))


# One process


@rule("replica_id", "partition_id")
def process_id(site: Site) -> Tensor:
    return Tensor.full(site.b, 0, element("ui32"))


_COLLECTIVES = "all_gather", "all_reduce", "all_to_all", "collective_broadcast", "collective_reduce", "reduce_scatter"


@rule(*_COLLECTIVES, regions=None, moves=True)
def collective(site: Site, *operands: Tensor) -> list[Tensor]:
    if any(site.integers("replica_groups")):
        several_processes(site)
    if site.get("has_dynamic_root", int, False):  # the last operand picks a process for each other, and there is one
        site.require(operands and operands[-1].element == element("i32"), "the last operand must hold roots in i32")
        site.agree(operands[-1].shape, [len(operands) - 1], "the shape of the roots and the number of other operands")
        operands = operands[:-1]
    return [converted(x, site.result(i).element) for i, x in enumerate(operands)]


@rule("collective_permute", moves=True)
def collective_permute(site: Site, x: Tensor) -> Tensor:
    if any(pairs := site.integers("source_target_pairs")):
        several_processes(site)
    return x if pairs else x.like(0).spread([], x.shape)


@rule("send", "recv", "infeed", "outfeed", "interpreter.run_parallel", regions=None, any_type=True)
def several_processes(site: Site, *operands: Value) -> None:
    raise NeedsMore(f"{site.op.name} needs several processes", site.op.at)
