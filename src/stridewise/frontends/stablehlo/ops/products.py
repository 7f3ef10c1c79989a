"""Matrix products. A convolution is one too: its left operand is a view of sliding windows, and is never stored."""

from __future__ import annotations

import re
from collections.abc import Sequence

from stridewise.frontends.stablehlo.ops.conversion import converted
from stridewise.frontends.stablehlo.ops.reductions import folded
from stridewise.frontends.stablehlo.ops.windows import Padding, Window, sliding
from stridewise.frontends.stablehlo.site import Site, rule
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import INDEX, Element
from stridewise.graph import ops
from stridewise.graph.nodes import Scan
from stridewise.symbolic.guards import at_least, known
from stridewise.symbolic.sizes import Size

_TERM = r"[A-Za-z]*+(?:\.\.\.[A-Za-z]*+)?"
_EINSUM = re.compile(rf"{_TERM}(?:,{_TERM})?(?:->{_TERM})?")

FEW_FEATURES = 15  # in a group of the input: too few to fill a vector

Pair = tuple[Sequence[int], Sequence[int]]  # axes of the left operand, and the matching ones of the right


def _product(site: Site, a: Tensor, b: Tensor, batching: Pair, contracting: Pair) -> Tensor:
    """The batch axes, then the free axes of `a`, then those of `b`. Sums are kept in f32 or better."""
    free = []
    for x, batch, inner, side in zip((a, b), batching, contracting, ("lhs", "rhs")):
        taken = site.distinct([*batch, *inner], x.rank, f"the batching and contracting dimensions of {side}")
        free.append([axis for axis in range(x.rank) if axis not in taken])
    for (left, right), what in ((batching, "batching"), (contracting, "contracting")):
        site.agree([a.shape[axis] for axis in left], [b.shape[axis] for axis in right], f"the {what} dimensions")
    a, b = (_factor(x, site.element) for x in (a, b))
    a, b = (
        a.transpose([*batching[0], *free[0], *contracting[0]]),
        b.transpose([*batching[1], *contracting[1], *free[1]]),
    )
    total = a.holding(site.b.graph.dot(a.node, b.node, len(batching[0]), len(contracting[0])))
    return total.rounded().to(site.element)


def _factor(x: Tensor, result: Element) -> Tensor:
    in_f32 = x.kind == result.kind == "f" and max(x.element.bits, result.bits) <= 32
    return (x if in_f32 else converted(x, result)).widened()


def _pair(site: Site, what: str) -> Pair:
    return site.integers(f"lhs_{what}_dimensions"), site.integers(f"rhs_{what}_dimensions")


@rule("dot_general")
def dot_general(site: Site, a: Tensor, b: Tensor) -> Tensor:
    numbers = site.within("dot_dimension_numbers")
    return _product(site, a, b, _pair(numbers, "batching"), _pair(numbers, "contracting"))


@rule("dot")
def dot(site: Site, a: Tensor, b: Tensor) -> Tensor:
    site.require({a.rank, b.rank} <= {1, 2}, "it takes vectors and matrices")
    return _product(site, a, b, ([], []), ([a.rank - 1], [0]))


@rule("einsum", "unary_einsum")
def einsum(site: Site, first: Tensor, *others: Tensor) -> Tensor:
    """As in NumPy, but for a size of 1, which does not broadcast."""
    site.require(len(others) == (site.op.name == "einsum"), f"it takes {1 + (site.op.name == 'einsum')} operands")
    site.alike(first, *others)
    operands = [first, *others]
    labels, output = _subscripts(site, [x.rank for x in operands])
    sizes: dict[str, Size] = {}
    for x, own in zip(operands, labels):
        site.agree(x.shape, [sizes.setdefault(label, n) for label, n in zip(own, x.shape)], "the sizes of one label")
    for i, (x, own) in enumerate(zip(operands, labels)):
        wanted = output + "".join(labels[:i] + labels[i + 1 :])
        labels[i] = "".join(label for label in dict.fromkeys(own) if label in wanted)
        order = labels[i] + "".join(label for label in dict.fromkeys(own) if label not in wanted)
        steps = [tuple(int(each == label) for each in own) for label in order]  # a repeated label walks a diagonal
        operands[i] = x = x.view([sizes[label] for label in order], [0] * x.rank, steps)
        if order != labels[i]:
            operands[i] = folded(ops.OR if x.kind == "b" else ops.ADD, x.widened(), range(len(labels[i]), x.rank))
    result, order = operands[0], labels[0]
    if others:
        left, right = labels
        batch, inner = ([k for k in left if k in right and (k in output) == kept] for kept in (True, False))
        pairs = [([left.index(k) for k in each], [right.index(k) for k in each]) for each in (batch, inner)]
        result = _product(site, operands[0], operands[1], pairs[0], pairs[1])
        order = "".join([*batch, *(k for k in left + right if k not in (*batch, *inner))])
    return result.transpose([order.index(label) for label in output]).to(site.element)


def _subscripts(site: Site, ranks: Sequence[int]) -> tuple[list[str], str]:
    """A label for each axis of the operands and of the result. An ellipsis becomes labels that no text can have."""
    config = site.get("einsum_config", str).replace(" ", "")
    site.require(_EINSUM.fullmatch(config), f"{config!r} is not of the form 'ab,bc->ac'")
    inputs, arrow, output = config.partition("->")
    terms = inputs.split(",")
    site.require(len(terms) == len(ranks), f"{config!r} must have {len(ranks)} operands")
    unnamed = ["".join(map(chr, range(rank - len(term.replace("...", "")))))[::-1] for term, rank in zip(terms, ranks)]
    if not arrow:
        output = "..." + "".join(sorted(label for label in inputs if label.isalpha() and inputs.count(label) == 1))
    labels = [term.replace("...", dots) for term, dots in zip(terms, unnamed)]
    output = output.replace("...", max(unnamed, key=len))
    site.require([*map(len, labels)] == list(ranks), f"{config!r} must have a label for each dimension")
    is_sound = len(set(output)) == len(output) and set(output) <= set("".join(labels))
    site.require(is_sound, f"each label of the result in {config!r} must be an operand's, and must not repeat")
    return labels, output


@rule("chlo.ragged_dot")
def ragged_dot(site: Site, a: Tensor, b: Tensor, sizes: Tensor) -> Tensor:
    """`a` gains a last axis for the groups, and is zero along its ragged axis outside each."""
    site.of_kind("iu", sizes)
    numbers = site.within("ragged_dot_dimension_numbers")
    batching, contracting = _pair(numbers, "batching"), _pair(numbers, "contracting")
    [ragged] = numbers.axes("lhs_ragged_dimensions", a.rank, 1)
    if ragged in batching[0]:
        return _product(site, a, b, batching, contracting)
    outer = [axis for axis in range(a.rank) if axis not in (*batching[0], *contracting[0])]
    before = contracting[0] if ragged in contracting[0] else outer
    axes = [*batching[0], *before[: before.index(ragged)], a.rank] if sizes.rank > 1 else [a.rank]
    site.distinct(axes[:-1], a.rank, "the batching and contracting dimensions of lhs")
    site.require(sizes.rank == len(axes), f"group_sizes must have rank 1 or {len(axes)}")
    shape, sizes = (*a.shape, sizes.shape[-1]), sizes.to(INDEX)
    site.agree(sizes.shape, [shape[axis] for axis in axes], "group_sizes and the dimensions before the ragged one")
    ends = sizes.holding(site.b.graph.add(Scan(INDEX.dtype, sizes.shape, (sizes.node,), ops.ADD, sizes.rank - 1)))
    index = Tensor.iota(site.b, shape, ragged)
    inside = (index >= (ends - sizes).spread(axes, shape)) & (index < ends.spread(axes, shape))
    masked = inside.pick(a.spread(range(a.rank), shape), 0)
    if ragged in outer:
        group = numbers.axes("rhs_group_dimensions", b.rank, 1)
        return _product(site, masked, b, batching, ([a.rank, *contracting[0]], [*group, *contracting[1]]))
    result, group_axis = _product(site, masked, b, batching, contracting), len(batching[0]) + len(outer)
    return result.transpose([group_axis, *(axis for axis in range(result.rank) if axis != group_axis)])


@rule("convolution")
def convolution(site: Site, x: Tensor, kernel: Tensor) -> Tensor:
    return _convolution(site, x, kernel, site.integers("padding", 2 * max(x.rank - 2, 0), default=0))


@rule("dynamic_conv")
def dynamic_conv(site: Site, x: Tensor, kernel: Tensor, padding: Tensor) -> Tensor:
    return _convolution(site, x, kernel, site.sizes(padding, 2 * (x.rank - 2), "the padding"))


def _roles(site: Site, rank: int, role: str, first: str, last: str) -> list[int]:
    """The axes of an operand or of the result, with the spatial ones in the middle."""
    numbers = site.within("dimension_numbers")
    ends = [numbers.axis(f"{role}_{name}_dimension", rank, default=0) for name in (first, last)]
    axes = [ends[0], *numbers.integers(f"{role}_spatial_dimensions", rank - 2), ends[1]]
    return site.distinct(axes, rank, f"the {role} dimensions")


def _split(site: Site, x: Tensor, axis: int, groups: int, what: str) -> Tensor:
    """With a new first axis, for the groups that this one is cut into."""
    each = x.shape[axis] // groups
    site.agree([x.shape[axis]], [each * groups], f"{what} and a multiple of {groups} groups")
    x = x.reshape([*x.shape[:axis], groups, *site.b.extents([each]), *x.shape[axis + 1 :]])
    return x.transpose([axis, *(other for other in range(x.rank) if other != axis)])


def _depthwise(patches: Tensor, kernel: Tensor, result: Element) -> Tensor:
    """With one feature in a group there is no matrix to multiply by, so vectors run across the groups instead."""
    rank = kernel.rank - 1
    window = range(rank + 1, 2 * rank - 1)
    # (batch, *places, group, output feature, *window)
    patches = patches.transpose([*range(1, rank), 0, None, *range(rank, 2 * rank - 2)])
    shape = (*patches.shape[:rank], kernel.shape[-1], *patches.shape[rank + 1 :])
    kernel = kernel.transpose([0, rank, *range(2, rank)]).spread([rank - 1, rank, *window], shape)
    patches = patches.spread(range(len(shape)), shape)
    return folded(ops.ADD, _factor(patches, result) * _factor(kernel, result), window).to(result)


def _convolution(site: Site, x: Tensor, kernel: Tensor, edges: Sequence[Size]) -> Tensor:
    rank, count = x.rank, x.rank - 2
    site.require(count >= 0 and kernel.rank == rank, "the operands must have one rank, of at least 2")
    x = x.transpose(_roles(site, rank, "input", "batch", "feature"))
    kernel = kernel.transpose(roles := _roles(site, rank, "kernel", "input_feature", "output_feature"))
    if kernel.shape[0] == 1 or (roles[-1] != rank - 1 and known(at_least(FEW_FEATURES, kernel.shape[0]))):
        # Vectors must run across the output features, so the filters are copied to have those last.
        # Depthwise ones are half of all that is loaded, and the copy aligns them, which a mapped file does not.
        kernel = kernel.transpose([*range(1, rank - 1), 0, rank - 1]).stored()
        kernel = kernel.transpose([rank - 2, *range(rank - 2), rank - 1])
    kernel = kernel.reverse([i + 1 for i, flag in enumerate(site.integers("window_reversal", count, 0)) if flag])
    factors = [site.integers(name, count, 1, least=1) for name in ("window_strides", "rhs_dilation", "lhs_dilation")]
    windows = [
        Window(size, stride, dilation, Padding(low, high, spacing - 1))
        for size, stride, dilation, spacing, low, high in zip(kernel.shape[1:], *factors, edges[::2], edges[1::2])
    ]
    features, batches = site.get("feature_group_count", int, 1), site.get("batch_group_count", int, 1)
    site.require(min(features, batches) == 1, "the group counts must be positive, and one of them must be 1")

    patches = sliding(x, x.like(0), [Window(), *windows, Window()])
    patches = patches.transpose([*range(rank - 1), *range(rank + 1, 2 * rank - 1), rank - 1])
    if batches > 1:
        patches = _split(site, patches, 0, batches, "the batch")
    else:
        patches = _split(site, patches, patches.rank - 1, features, "the input features")
    kernel = _split(site, kernel, rank - 1, features * batches, "the output features")
    # patches: (group, batch, *places, *window, feature); kernel: (group, feature, *window, output feature)
    site.agree(patches.shape[-1:], kernel.shape[1:2], "the features in a group of the input and in the kernel")
    if features > 1 and kernel.shape[1] == 1 and x.kind == site.element.kind == "f":
        result = _depthwise(patches, kernel, site.element)
    else:
        result = _product(site, patches, kernel, ([0], [0]), (range(rank, patches.rank), [*range(2, rank), 1]))
        result = result.transpose([*range(1, rank), 0, rank])
    result = result.reshape([*result.shape[:-2], result.shape[-2] * result.shape[-1]])
    output = _roles(site, rank, "output", "batch", "feature")
    return result.transpose([output.index(axis) for axis in range(rank)])
