"""The tensors of a .gguf or .safetensors file. Only its header is read."""

import importlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

from stridewise import gguf
from stridewise.cli.explain.pasted import Pasted
from stridewise.cli.explain.report import Report
from stridewise.errors import Error
from stridewise.layout.formats import type_name
from stridewise.layout.layout import Layout
from stridewise.library.tensor import Tensor

_SAFETENSORS_NAMES = {"F4": "f4_e2m1", "F8_E8M0": "e8m0", "C64": "complex64"}


@dataclass(frozen=True)
class Model:
    dialect: Literal["ggml", "torch"]
    layouts: dict[str, Layout]

    def pick(self, name: str) -> Pasted:
        if name not in self.layouts:
            hint = "".join(f"; did you mean {close!r}?" for close in get_close_matches(name, self.layouts, 1))
            raise Error(f"the file has no tensor {name!r}{hint}")
        return Pasted(self.dialect, self.layouts[name])


def read(path: str, start: bytes) -> Model | None:
    """None for any other kind of file. `start` is its first bytes."""
    if start.startswith(b"GGUF") or path.lower().endswith(".gguf"):
        tensors = gguf.load(path).tensors.items()
        layouts = {name: x.layout if isinstance(x, Tensor) else Layout.of(x) for name, x in tensors}
        return Model("ggml", {name: Layout(each.shape, dtype=each.dtype) for name, each in layouts.items()})
    if re.match(rb".{4}\0{4}\{", start, re.DOTALL) or path.lower().endswith(".safetensors"):
        return Model("torch", _safetensors(path))
    return None


def _safetensors(path: str) -> dict[str, Layout]:
    try:
        library = importlib.import_module("safetensors")
    except ImportError:
        raise Error(f"{path} needs the safetensors package: install it, or stridewise's extra `export`") from None
    try:
        with library.safe_open(path, "numpy") as file:
            slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118  (it is no dict)
            found = {name: (each.get_shape(), each.get_dtype()) for name, each in slices.items()}
    except library.SafetensorError as error:
        raise Error(f"{path} is damaged, or is not a safetensors file: {error}") from None
    return {name: Layout(shape, dtype=_SAFETENSORS_NAMES.get(dtype, dtype)) for name, (shape, dtype) in found.items()}


def explain_model(path: str, model: Model) -> Report:
    tensors = [
        {"name": name, "dtype": type_name(layout.dtype), "shape": layout.shape, "extent_bytes": layout.extent}
        for name, layout in model.layouts.items()
    ]
    rows: list[tuple[str, ...]] = []
    counts, sizes = Counter[str](), Counter[str]()
    for name, layout in model.layouts.items():
        dtype = type_name(layout.dtype)
        shape = f"ne = {list(layout.shape[::-1])}" if model.dialect == "ggml" else str(layout.shape)
        rows.append((name if name.isprintable() else ascii(name), dtype, shape, f"{layout.extent:,} bytes"))
        counts[dtype] += 1
        sizes[dtype] += layout.extent
    totals = [(dtype, f"{counts[dtype]:,} of them", f"{size:,} bytes") for dtype, size in sizes.most_common()]
    elements = sum(layout.size for layout in model.layouts.values())
    verdict = (
        f"Tensors: {len(rows):,}, with {elements:,} elements in {sizes.total():,} bytes. Pick one with --arg NAME."
    )
    facts = {"legal": True, "summary": verdict, "tensors": tensors}
    return Report(path, verdict, {"Tensors": _table(rows), "Types": _table(totals)}, facts, None)


def _table(rows: Sequence[tuple[str, ...]]) -> list[str]:
    """The last column holds numbers."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])]) for row in rows]
