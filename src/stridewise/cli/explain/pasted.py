"""What a paste turns out to be."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from stridewise.layout.checks import LayoutError
from stridewise.layout.layout import Layout

ASSUMED_FLOAT32 = "No type was given, so it is taken to be float32."


@dataclass(frozen=True)
class Pasted:
    dialect: Literal["ggml", "numpy", "torch", "onednn"]
    layout: Layout
    notes: Sequence[str] = ()
    tag: str | None = None


def integer(key: str, word: str) -> int:
    match = re.fullmatch(r"([-+]?)(?:0x([0-9a-f]{1,16})|([0-9][0-9_]{0,25}))u?l{0,2}", word.lower())
    if not match:
        raise LayoutError(f"{key} must hold integers, and has {word[:40]!r}")
    return int(match[1] + (match[2] or match[3].replace("_", "")), 16 if match[2] else 10)


def integers(key: str, text: str) -> tuple[int, ...]:
    return tuple(integer(key, word) for word in re.split(r"\s?[,;]\s?|\s", text.strip(" ,;")) if text.strip(" ,;"))
