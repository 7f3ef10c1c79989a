"""What `stridewise explain` says of a `broadcast_in_dim`."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from stridewise.cli.explain.libraries import Facts
from stridewise.cli.explain.paste import Broadcast
from stridewise.cli.explain.pasted import Pasted
from stridewise.cli.explain.report import Report, explain_layout
from stridewise.layout.checks import LayoutError
from stridewise.layout.formats import type_name
from stridewise.layout.layout import Layout
from stridewise.layout.picture import draw
from stridewise.layout.strided import check_broadcast

EXAMPLE_SIZE = 36  # the most elements in a worked example

_ROLES = {
    "new": "is new: everything repeats along it",
    "stretched": "is operand axis {source}, stretched from size 1",
    "kept": "is operand axis {source}",
    "unknown": "is operand axis {source}, stretched if that has size 1 at run time",
}


def explain_broadcast(op: Broadcast) -> Report:
    title = (
        f"broadcast_in_dim of {type_name(op.dtype)} {_shape(op.operand)} to {_shape(op.result)}, dims = {list(op.dims)}"
    )
    facts: Facts = {"operand_shape": op.operand, "result_shape": op.result, "dims": op.dims}
    nothing = dict.fromkeys(("numpy", "torch", "ggml", "nvfuser", "onednn"))
    try:
        check_broadcast(op.operand, op.result, op.dims)
    except LayoutError as error:
        verdict = f"Not legal: {error}."
        return Report(title, verdict, {}, {"legal": False, "summary": verdict, "broadcast": facts, **nothing}, None)

    sources = [op.dims.index(axis) if axis in op.dims else None for axis in range(len(op.result))]
    roles = [_role(op, axis, source) for axis, source in enumerate(sources)]
    operand, result = _example_shapes(op, roles)
    view = Layout(operand, dtype="uint8").broadcast(result, op.dims)
    values = np.arange(1, math.prod(operand) + 1, dtype=np.uint8)
    example = {"operand": values.reshape(operand), "result": view.view(values)}
    facts |= {
        "operand_axes": sources,
        **{role: [axis for axis, its in enumerate(roles) if its == role] for role in ("stretched", "new", "unknown")},
        "example": {name: array.tolist() for name, array in example.items()},
    }
    verdict = "Legal: a view of the operand, with stride 0 on each new or stretched axis. Nothing is copied."
    axes = [
        f"Result axis {axis} (size {_size(size)}) {_ROLES[role].format(source=source)}."
        for axis, (size, role, source) in enumerate(zip(op.result, roles, sources))
    ]
    if list(op.dims) != sorted(op.dims):
        axes.append("dims is not in rising order, so the operand is transposed too.")
    index = ", ".join("0" if roles[dim] == "stretched" else f"i{dim}" for dim in op.dims)
    axes.append(f"result[{', '.join(f'i{axis}' for axis in range(len(roles))) or '()'}] = operand[{index or '()'}]")
    heading = "Example" if (operand, result) == (op.operand, op.result) else f"Example, from {operand} to {result}"
    sections = {"Axes": axes, heading: [line for name, array in example.items() for line in _printed(name, array)]}

    if None in (*op.operand, *op.result):
        picture = draw(view, f"{title}, drawn from {operand} to {result}")
        return Report(
            title, verdict, sections, {"legal": True, "summary": verdict, "broadcast": facts, **nothing}, picture
        )
    layout = Layout([n or 0 for n in op.operand], dtype=op.dtype).broadcast([n or 0 for n in op.result], op.dims)
    inner = explain_layout(Pasted("numpy", layout))
    sections["What each library calls this view of a dense operand"] = inner.sections["What each library calls it"]
    sections["Free views"] = inner.sections["Free views"]
    return Report(title, verdict, sections, inner.facts | {"summary": verdict, "broadcast": facts}, draw(layout, title))


def _role(op: Broadcast, axis: int, source: int | None) -> str:
    if source is None:
        return "new"
    if op.result[axis] == 1:
        return "kept"
    return {1: "stretched", None: "unknown"}.get(op.operand[source], "kept")


def _example_shapes(op: Broadcast, roles: Sequence[str]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The operand's and the result's, shrunk until they are short enough to read."""
    wanted = (
        size if role != "kept" else op.operand[op.dims.index(axis)] or size
        for axis, (size, role) in enumerate(zip(op.result, roles))
    )
    result = [min(size or 2, EXAMPLE_SIZE) for size in wanted]
    while math.prod(result) > EXAMPLE_SIZE or max(result, default=0) > 4:
        result[result.index(max(result))] -= 1
    return tuple(1 if roles[dim] == "stretched" else result[dim] for dim in op.dims), tuple(result)


def _printed(name: str, array: np.typing.NDArray[np.uint8]) -> Iterator[str]:
    """One line for each entry of the first axis."""
    rows = [str(row) for row in array.tolist()] if array.ndim > 1 else []
    text = "[" + f",\n{'':11}".join(rows) + "]" if rows else str(array.tolist())
    yield from f"{name:7} = {text}".splitlines()


def _size(size: int | None) -> str:
    return "?" if size is None else str(size)


def _shape(shape: Sequence[int | None]) -> str:
    return f"({', '.join(map(_size, shape))}{',' * (len(shape) == 1)})"
