"""A picture of a layout as lines of text. It uses only ASCII, and reads without its colours too."""

from collections.abc import Iterator

from rich.text import Text

from stridewise.layout.picture import Cell, Grid, Picture

INDENT = "  "


def to_lines(picture: Picture, width: int) -> Iterator[Text]:
    yield Text(picture.grid_caption, "bold")
    panels = [list(_grid(picture, grid)) for grid in picture.grids]
    pitch = max((len(line) for panel in panels for line in panel), default=1)
    abreast = max(width // pitch, 1)
    for first in range(0, len(panels), abreast):
        for parts in zip(*panels[first : first + abreast]):
            yield Text.assemble(*(Text.assemble(part, " " * (pitch - len(part))) for part in parts))
    yield Text()
    yield Text(picture.strip_caption, "bold")
    run: list[Cell] = []
    for cell in picture.strip:
        if run and len(INDENT) + sum(map(_width, [*run, cell])) > width:
            yield from _strip(picture, run)
            run = []
        run.append(cell)
    yield from _strip(picture, run) if run else ()


def _grid(picture: Picture, grid: Grid) -> Iterator[Text]:
    width = 2 + max(map(len, [*grid.columns, *(cell.text for _, row in grid.rows for cell in row)]))
    gutter = max(len(label) for label, _ in grid.rows)
    if grid.caption:
        yield Text(INDENT + grid.caption)
    if any(grid.columns):
        yield Text(f"{INDENT}{'':{gutter + 1}}" + "".join(f"{label:>{width - 1}} " for label in grid.columns), "dim")
    for (label, cells), starts_block in zip(grid.rows, grid.block_rows):
        if starts_block:
            yield Text(f"{INDENT}{'':{gutter + 1}}" + "-" * (width * len(cells)))
        yield Text.assemble((f"{INDENT}{label:>{gutter}} ", "dim"), *(_cell(picture, cell, width) for cell in cells))


def _strip(picture: Picture, cells: list[Cell]) -> Iterator[Text]:
    yield Text(INDENT + "".join(f"{'' if c.kind == 'more' else c.address:>{_width(c) - 1}} " for c in cells), "dim")
    yield Text.assemble(INDENT, *(_cell(picture, cell, _width(cell)) for cell in cells))
    if any(cell.repeats for cell in cells):
        yield Text(INDENT + "".join(f"{cell.repeats:>{_width(cell) - 1}} " for cell in cells), "red")


def _cell(picture: Picture, cell: Cell, width: int) -> tuple[str, str]:
    style = "{1} on {0}".format(*picture.colours[cell.address]) if cell.kind == "element" else "dim"
    return f"{'|' if cell.starts_block else ' '}{cell.text:>{width - 2}} ", style


def _width(cell: Cell) -> int:
    return 2 + max(len(cell.text), len(str(cell.address)), len(cell.repeats))
