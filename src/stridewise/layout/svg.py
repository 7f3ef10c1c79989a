"""A picture of a layout as SVG."""

import textwrap
from collections.abc import Iterable
from html import escape

from stridewise.layout.picture import Cell, Grid, Picture, printable

WIDTH, MARGIN, ROW, CHAR = 900, 20, 24, 6.7  # pixels: lines wrap at WIDTH, and CHAR is the 11-pixel font's advance
INK, FAINT, PALE = "#1f2328", "#656d76", "#d0d7de"
_BLANKS = {"padding": 'fill="#e4e7eb"', "gap": f'fill="#ffffff" stroke="{PALE}" stroke-dasharray="3 2"'}


def to_svg(picture: Picture) -> str:
    canvas = _Canvas(picture)
    y: float = MARGIN
    for line in textwrap.wrap(printable(picture.title), 100):
        y = canvas.caption(y, line, 'font-weight="bold"') - 6
    y = canvas.caption(y + 8, picture.grid_caption)
    y = canvas.grids(y)
    y = canvas.caption(y + 8, picture.strip_caption)
    y = canvas.strip(y)
    width, height = round(canvas.right + MARGIN), round(y + MARGIN / 2)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="11" role="img">\n'
        f"<title>{escape(printable(picture.title))}</title>\n"
        f'<rect width="{width}" height="{height}" rx="6" fill="#ffffff"/>\n' + "\n".join(canvas.parts) + "\n</svg>\n"
    )


class _Canvas:
    """Each method that draws a section takes the y of its top and returns that of its bottom."""

    def __init__(self, picture: Picture) -> None:
        self.picture = picture
        self.parts: list[str] = []
        self.right = 0.0

    def caption(self, y: float, text: str, style: str = "") -> float:
        self.text(MARGIN, y + 8, text, INK, "start", f'font-size="12" {style}')
        self.right = max(self.right, MARGIN + len(text) * CHAR * 12 / 11)
        return y + ROW

    def grids(self, y: float) -> float:
        x, bottom = float(MARGIN), y
        grids = self.picture.grids
        width = _width(text for g in grids for text in (*g.columns, *(c.text for _, row in g.rows for c in row)))
        for grid in grids:
            gutter = max(len(label) for label, _ in grid.rows) * CHAR + 6
            whole = max(gutter + width * len(grid.columns), gutter + len(grid.caption) * CHAR)
            if x > MARGIN and x + whole > WIDTH - MARGIN:
                x, y = MARGIN, bottom
            bottom = self.grid(x + gutter, y, width, grid) + 10
            self.right = max(self.right, x + whole)
            x += whole + 18
        return bottom

    def grid(self, x: float, y: float, width: float, grid: Grid) -> float:
        if grid.caption:
            self.text(x, y + 6, grid.caption, INK, "start")
            y += 16
        for column, label in enumerate(grid.columns):
            self.text(x + (column + 0.5) * width, y + 7, label, FAINT)
        y += 16
        for (label, cells), starts_block in zip(grid.rows, grid.block_rows):
            self.text(x - 5, y + ROW / 2, label, FAINT, "end")
            for column, cell in enumerate(cells):
                self.cell(x + column * width, y, width, cell)
            if starts_block:
                self.rule(x, y, width * len(cells), 0)
            y += ROW
        return y

    def strip(self, y: float) -> float:
        cells = self.picture.strip
        pitch = ROW + (34 if any(cell.repeats for cell in cells) else 22)
        x = float(MARGIN)
        for cell in cells:
            width = _width([cell.text, str(cell.address), cell.repeats])
            if x + width > WIDTH - MARGIN:
                x, y = MARGIN, y + pitch
            if cell.kind != "more":
                self.text(x + width / 2, y + 6, str(cell.address), FAINT)
            self.cell(x, y + 14, width, cell)
            self.text(x + width / 2, y + ROW + 21, cell.repeats, "#b3261e")
            x += width
        return y + pitch if cells else y

    def cell(self, x: float, y: float, width: float, cell: Cell) -> None:
        paint, ink = _BLANKS.get(cell.kind), FAINT
        if cell.kind == "element":
            fill, ink = self.picture.colours[cell.address]
            paint = f'fill="{fill}"'
        if paint:
            self.parts.append(f'<rect x="{x + 1:g}" y="{y + 1:g}" width="{width - 2:g}" height="{ROW - 2}" {paint}/>')
        self.text(x + width / 2, y + ROW / 2, cell.text, ink)
        if cell.starts_block:
            self.rule(x, y, 0, ROW)
        self.right = max(self.right, x + width)

    def rule(self, x: float, y: float, across: float, down: float) -> None:
        self.parts.append(f'<path d="M{x:g} {y:g}l{across:g} {down:g}" stroke="{INK}" stroke-width="2.5"/>')

    def text(self, x: float, y: float, text: str, ink: str, anchor: str = "middle", style: str = "") -> None:
        if text:
            attributes = f'x="{x:g}" y="{y + 4:g}" fill="{ink}" text-anchor="{anchor}" {style}'.strip()
            self.parts.append(f"<text {attributes}>{escape(text)}</text>")


def _width(texts: Iterable[str]) -> int:
    return round(max([3, *map(len, texts)]) * CHAR + 9)
