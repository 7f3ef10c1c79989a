"""What `stridewise explain` says of a layout: the facts, and the same in plain words."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from stridewise.cli.explain.libraries import Facts, library_facts, library_words
from stridewise.cli.explain.pasted import Pasted
from stridewise.layout.checks import LayoutError
from stridewise.layout.formats import BlockType, PackedType, ggml_name, type_name
from stridewise.layout.origin import Origin, origin
from stridewise.layout.picture import Picture, axis_names, draw


@dataclass(frozen=True)
class Report:
    title: str
    verdict: str
    sections: dict[str, list[str]]
    facts: Facts
    picture: Picture | None


def explain_layout(pasted: Pasted) -> Report:
    words, layout = _Words(pasted), pasted.layout
    libraries = library_facts(layout, pasted.tag)
    fault = _fault(pasted)
    verdict = f"Not legal: {fault}." if fault else f"Legal: {words.kind()}."
    remarks = [*pasted.notes, *words.remarks()]
    facts = {
        "legal": not fault,
        "summary": verdict,
        "notes": remarks,
        "dtype": type_name(layout.dtype),
        "shape": layout.shape,
        "strides": layout.strides,
        "offset": layout.offset,
        "blocks": layout.blocks,
        "extent_bytes": layout.extent,
        "contiguous": layout.is_contiguous,
        "overlaps": words.overlaps,
        "irrelevant_strides": words.unit_axes,
        "origin": words.recipe(),
        "free_views": {"flatten": words.flattens, "merge": words.merges},
        **libraries,
    }
    sections = {
        "": remarks,
        "How it arises": list(words.arises()),
        "What each library calls it": list(library_words(libraries)),
        "Free views": list(words.free_views()),
    }
    return Report(words.title(), verdict, sections, facts, draw(layout, words.title(), words.ggml))


def _fault(pasted: Pasted) -> str | None:
    """Why the library in whose words the layout came would refuse it."""
    layout = pasted.layout
    if pasted.dialect in ("ggml", "torch") and any(stride < 0 for stride in layout.strides):
        return f"{'ggml' if pasted.dialect == 'ggml' else 'PyTorch'} has no negative strides"
    try:
        if pasted.dialect == "onednn":
            layout.to_onednn()
    except LayoutError as error:
        return str(error)
    return None


class _Words:
    """Sentences about a layout, with its axes named as its own library names them."""

    def __init__(self, pasted: Pasted) -> None:
        self.pasted, self.layout, self.ggml = pasted, pasted.layout, pasted.dialect == "ggml"
        layout, rank = self.layout, self.layout.ndim
        self.names = axis_names(rank, self.ggml)
        self.quantised = isinstance(layout.dtype, BlockType)
        self.tiled = len(layout.blocks) > self.quantised
        self.counts = layout.storage.shape[:rank]
        # Taking each inner block as one item leaves a plain strided layout.
        self.item_bytes = layout.dtype.itemsize * math.prod(layout.storage.shape[rank:])
        rows = layout.blocks[-1].axis if self.quantised else None
        self.origin = origin(self.counts, layout.strides, self.item_bytes, rows) if layout.size else None
        self.unit_axes = [axis for axis, count in enumerate(self.counts) if count == 1]
        self.repeated = [axis for axis in range(rank) if self.counts[axis] > 1 and not layout.strides[axis]]
        self.overlaps = _attempt(lambda: layout.overlaps)
        self.flattens = _attempt(lambda: layout.reshape(layout.size)) is not None
        long = [axis for axis, size in enumerate(layout.shape) if size > 1]
        self.pairs = list(itertools.pairwise(long))
        self.merges = [pair for pair in self.pairs if self.can_merge(*pair)]

    def can_merge(self, outer: int, inner: int) -> bool:
        shape = self.layout.shape
        merged = (*shape[:outer], shape[outer] * shape[inner], *shape[inner + 1 :])
        return _attempt(lambda: self.layout.reshape(merged)) is not None

    def title(self) -> str:
        layout, name = self.layout, type_name(self.layout.dtype)
        if self.ggml:
            return f"{ggml_name(layout.dtype)} ne = {list(layout.shape[::-1])} nb = {list(layout.strides[::-1])}"
        if self.pasted.tag:
            return f"{'x'.join(map(str, layout.shape))} {name} {self.pasted.tag}"
        return f"{name}, shape {layout.shape}, strides {layout.strides} in bytes"

    def kind(self) -> str:
        layout, found = self.layout, self.origin
        if not layout.size:
            return "an empty tensor, whose strides mean nothing"
        if self.tiled:
            return "a blocked layout" + (", padded to whole blocks" if layout.padded_shape != layout.shape else "")
        if found is None and self.overlaps is not False:
            return "a view whose elements overlap" if self.overlaps else "a view whose axes interleave"
        if found is None:
            return "a view whose axes interleave" if self.gaps() is None else "a dense tensor spread out by padding"
        traits = {
            "a slice": any(len(range(n)[cut]) < n for n, cut in zip(found.base, found.slices)),
            "a reversal": any((cut.step or 1) < 0 for cut in found.slices),
            "a permutation": self.permuted(found),
            "a broadcast": bool(self.repeated),
        }
        steps = [trait for trait, present in traits.items() if present]
        return " of ".join([*reversed(steps), "a dense tensor"]) if steps else "dense and contiguous"

    def gaps(self) -> dict[int, int] | None:
        """By axis, innermost first, the bytes that each step skips. None if a step lands inside an inner axis."""
        gaps, span = {}, self.item_bytes
        for stride, axis in sorted((abs(stride), axis) for axis, stride in enumerate(self.layout.strides)):
            if self.counts[axis] > 1 and stride:
                if stride < span:
                    return None
                gaps[axis] = stride - span
                span += stride * (self.counts[axis] - 1)
        return {axis: gap for axis, gap in gaps.items() if gap}

    def permuted(self, found: Origin) -> bool:
        return found.axes != tuple(range(len(found.axes)))

    def remarks(self) -> Iterator[str]:
        layout = self.layout
        if not layout.size:
            return
        for axis in self.unit_axes:
            last = axis == (0 if self.ggml else layout.ndim - 1)
            which = f"Its last stride ({self.names[axis]})" if last else f"The stride of {self.names[axis]}"
            why = "has size 1" if layout.shape[axis] == 1 else "is a single block"
            yield f"{which} is irrelevant, because that axis {why}."
        stored = layout.storage.size * layout.dtype.itemsize
        count = f"Its {_count(layout.size, 'element')} span{'s' * (layout.size == 1)} {_count(layout.extent, 'byte')}"
        if self.overlaps is None:
            yield f"{count}. The strides interleave too intricately to tell whether elements overlap."
        elif self.overlaps:
            yield f"{count}. Some share memory, so it is safe to read but not to write."
        else:
            yield f"{count}, " + (
                f"of which {layout.extent - stored:,} are gaps." if layout.extent > stored else "with no gaps."
            )
        if layout.padded_shape != layout.shape:
            padding = stored - layout.size * layout.dtype.itemsize // (2 if self.quantised else 1)
            yield f"Padding takes {_count(padding, 'byte')} of those, and must be zero."
        if any(count > 1 and stride % layout.dtype.itemsize for count, stride in zip(self.counts, layout.strides)):
            yield f"Not every stride is a multiple of an item's {layout.dtype.itemsize} bytes, so some are unaligned."

    def arises(self) -> Iterator[str]:
        layout, found = self.layout, self.origin
        if not layout.size:
            return
        if isinstance(layout.dtype, PackedType):
            along = self.names[layout.blocks[-1].axis]
            yield f"{layout.dtype} keeps two neighbours along {along} in each byte, the first in its low half."
        elif isinstance(layout.dtype, BlockType):
            run = f"{layout.dtype.block} elements along {self.names[layout.blocks[0].axis]}"
            yield f"{layout.dtype} keeps each run of {run} in a block of {layout.dtype.itemsize} bytes."
        if self.tiled:
            if layout.padded_shape != layout.shape:
                yield f"Pad {layout.shape} with zeros to {layout.padded_shape}."
            inner = ", then ".join(f"{size} along {self.names[axis]}" for axis, size in layout.blocks)
            yield f"Cut it into blocks of shape {layout.block_shape}. Inside a block, outermost first: {inner}."
            yield f"The blocks form a tensor of shape {self.counts}, with strides {layout.strides} in bytes."
            return
        if found is None:
            yield "No slice, permutation or broadcast of a dense tensor has these strides: they were set directly."
            for axis, gap in (self.gaps() or {}).items():
                yield f"Each step along {self.names[axis]} leaves a gap of {_count(gap, 'byte')}."
            return
        source = [found.axes.index(place) for place in range(layout.ndim)]  # by axis of the dense tensor
        base = tuple(size * layout.block_shape[axis] for size, axis in zip(found.base, source))
        yield f"Start from a dense tensor with {f'ne = {list(base[::-1])}' if self.ggml else f'shape {base}'}."
        for place, (length, cut) in enumerate(zip(found.base, found.slices)):
            kept, unit = range(length)[cut], "blocks" if layout.block_shape[source[place]] > 1 else "entries"
            if len(kept) < length:
                which = f"{len(kept)} of its {length} {unit}" + (
                    f", {abs(kept.step)} apart" if abs(kept.step) > 1 else ""
                )
                yield f"Along {self.names[place]}, keep {which}."
            if kept.step < 0:
                yield f"Reverse {self.names[place]}."
        if self.permuted(found) and self.ggml:
            axes = [layout.ndim - 1 - axis for axis in reversed(source)] + list(range(layout.ndim, 4))
            yield f"Permute it: ggml_permute(ctx, t, {', '.join(map(str, axes))})."
        elif self.permuted(found):
            yield f"Permute its axes to the order {found.axes}."
        for axis in self.repeated:
            yield f"Along {self.names[axis]}, repeat it {self.counts[axis]} times, with stride 0."
        if recipe := self.recipe():
            yield f"In NumPy: {recipe}"

    def recipe(self) -> str | None:
        if (found := self.origin) is None or self.layout.blocks:
            return None
        code = f"np.empty({found.base}, {type_name(self.layout.dtype)!r})"
        if any(cut != slice(None) for cut in found.slices):
            cuts = (
                ":".join("" if n is None else str(n) for n in (cut.start, cut.stop, cut.step)) for cut in found.slices
            )
            code += f"[{', '.join(cut.removesuffix(':') for cut in cuts)}]"
        if self.permuted(found):
            code += f".transpose{found.axes}"
        return f"np.broadcast_to({code}, {self.layout.shape})" if self.repeated else code

    def free_views(self) -> Iterator[str]:
        if blocked := sorted({axis for axis, _ in self.layout.blocks}):
            yield f"Permuting is free, and so is slicing, but only between blocks along {self.listed(blocked)}."
        else:
            yield "Permuting, slicing, reversing, broadcasting and splitting an axis are always free."
        if self.flattens:
            yield "So is any reshape" + (
                " that keeps blocks whole." if self.layout.blocks else ", flattening included."
            )
            return
        for pair in self.merges:
            yield f"Merging {self.listed(pair)} is free."
        copies = [self.listed(pair) for pair in self.pairs if pair not in self.merges]
        yield f"Flattening needs a copy{', as does merging ' if copies else ''}{', or '.join(copies)}."

    def listed(self, axes: Sequence[int]) -> str:
        return " and ".join(self.names[axis] for axis in sorted(axes, reverse=self.ggml))


def _attempt(question: Callable[[], Any]) -> Any:
    try:
        return question()
    except LayoutError:
        return None


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
