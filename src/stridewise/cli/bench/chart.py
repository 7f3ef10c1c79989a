"""The benchmark as a picture: a row for each workload, and a dot for each contender's speed-up over NumPy."""

import math
from collections.abc import Mapping
from html import escape

COLOURS = {"numexpr": "#999999", "numba": "#56b4e9", "jax": "#009e73", "torch": "#cc79a7", "stridewise": "#d55e00"}
LEFT, RIGHT, TOP, ROW = 170, 740, 76, 19
SLOWEST = 0.25  # what is slower than this is drawn at the edge


def svg(title: str, times: Mapping[str, Mapping[str, float]]) -> str:
    """`times` has, by workload, the seconds of each contender that ran it, NumPy among them."""
    ratios = {name: {c: row["numpy"] / row[c] for c in COLOURS if c in row} for name, row in times.items()}
    octaves = math.ceil(math.log2(max([2, *(ratio for row in ratios.values() for ratio in row.values())]) / SLOWEST))
    bottom = TOP + ROW * len(times)

    def x(ratio: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * math.log2(max(ratio / SLOWEST, 1)) / octaves, 1)

    def text(x: float, y: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    def dot(x: float, y: float, contender: str) -> str:
        return f'<circle cx="{x}" cy="{y}" r="{6 if contender == "stridewise" else 4}" fill="{COLOURS[contender]}"/>'

    parts = ['<rect width="100%" height="100%" fill="white"/>', text(LEFT, 20, title)]
    for place, contender in enumerate(c for c in reversed(COLOURS) if any(c in row for row in ratios.values())):
        parts += [dot(LEFT + 6 + 105 * place, 40, contender), text(LEFT + 17 + 105 * place, 44, contender)]
    for ratio in (SLOWEST * 2**octave for octave in range(octaves + 1)):
        parts.append(f'<path d="M{x(ratio)} {TOP - 6}V{bottom}" stroke="{"#555" if ratio == 1 else "#e4e4e4"}"/>')
        parts.append(text(x(ratio), TOP - 10, "NumPy" if ratio == 1 else f"{ratio:g}x", "middle"))
    for place, (name, row) in enumerate(ratios.items()):
        y = TOP + ROW * place + ROW // 2
        parts += [text(LEFT - 12, y + 4, name, "end"), f'<path d="M{LEFT} {y}H{RIGHT}" stroke="#f0f0f0"/>']
        parts += [dot(x(ratio), y, contender) for contender, ratio in reversed(row.items())]
    size = f'width="{RIGHT + 30}" height="{bottom + 12}" font-family="sans-serif" font-size="12" fill="#222"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
