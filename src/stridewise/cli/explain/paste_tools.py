"""Read the notations of compilers and their logs, which give sizes and strides by position and not by name.

Each is a pattern and a reader. The text is in lower case, with no spaces round punctuation.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from stridewise.cli.explain.pasted import ASSUMED_FLOAT32, Pasted, integer, integers
from stridewise.layout.checks import LayoutError
from stridewise.layout.formats import ElementType, PackedType, element_type, find_type, packed_type, value_type
from stridewise.layout.layout import Layout
from stridewise.layout.onednn import Block, Tag

Reader = Callable[[re.Match[str]], Pasted | None]
_READERS: list[tuple[re.Pattern[str], Reader]] = []

_LIST = r"[(\[{]([^()\[\]{}]*)[)\]}]"
_NUMBERS = r"(\d+(?:,\d+){0,3})"
_OTHER_NAMES = {
    **dict.fromkeys(("pred", "b8", "i1"), "bool"),
    **{"c64": "complex64", "c128": "complex128", "index": "int64", "i4": "int4", "si4": "int4", "ui4": "uint4"},
    **{"long": "int64", "int": "int32", "short": "int16", "char": "int8", "byte": "uint8"},
}


def parse(text: str) -> Pasted | None:
    text = re.sub(r" ?([^\w\s.]) ?", r"\1", text.lower())
    for pattern, reader in _READERS:
        matches = list(pattern.finditer(text))
        for number, match in enumerate(matches):
            if found := reader(match):
                others = ["The text has several tensors, and this is the first."] * (number + 1 < len(matches))
                return replace(found, notes=[*found.notes, *others])
    return None


def _reads(pattern: str) -> Callable[[Reader], Reader]:
    def register(reader: Reader) -> Reader:
        _READERS.append((re.compile(pattern), reader))
        return reader

    return register


def _type(name: str) -> ElementType | None:
    """These tools give a 4-bit element a byte, unless they say otherwise."""
    found = find_type(_OTHER_NAMES.get(name, name))
    return value_type(found) if isinstance(found, PackedType) else found


def _fixed(what: str, text: str) -> tuple[int, ...]:
    if symbol := re.search(r"\?|<=|\b[su]\d+\b", text):
        raise LayoutError(f"{symbol[0]!r} in the {what} is known only at run time: put a number in its place")
    return integers(what, text)


# llama.cpp. It comes first, since its `f32 [576, 64]` has the axes the other way round from XLA's.


def _ggml(name: str, ne: str) -> Pasted | None:
    return None if (dtype := find_type(name)) is None else Pasted("ggml", Layout.from_ggml(dtype, integers("ne", ne)))


@_reads(r"\b[a-z_\d]{2,30}\(((?:\w+=(?:\[[^\]]*\]|[\w.+-]+),?)+)\)")
def _backend_test(match: re.Match[str]) -> Pasted | None:
    """A line of test-backend-ops: ``CONT(type=f32,ne=[3,4,6,5],permute=[1,0,2,3])``. It gives the first operand."""
    given = {key: value.strip("[]") for key, value in re.findall(r"(\w+)=(\[[^\]]*\]|[^,]+)", match[1])}

    def first(key: str) -> str | None:
        return next((given[key + suffix] for suffix in ("", "_src", "_a") if key + suffix in given), None)

    name, sizes, axes = first("type"), first("ne"), integers("permute", first("permute") or given.get("per", ""))
    is_product = sizes is None and given.keys() >= {"k", "m", "bs"}
    if name is None or "nb" in given or not (sizes or is_product):
        return None
    ne = integers("ne", sizes or f"{given['k']},{given['m']},{given['bs']}")
    axes = axes if any(axes) else tuple(range(len(ne)))
    if sorted(axes) != list(range(len(ne))):
        raise LayoutError(f"permute={list(axes)} must name each of the {len(ne)} dims once")
    # Dim i goes to the place axes[i]. A product's sizes are those after that.
    dense = Layout.from_ggml(name, [ne[axis] for axis in axes] if is_product else ne)
    axes += tuple(range(len(axes), dense.ndim))
    layout = dense.permute([len(axes) - 1 - axes.index(place) for place in reversed(range(len(axes)))])
    is_view = given.get("v", "0") != "0"
    return Pasted("ggml", layout, ["The test takes a view of a larger tensor, whose gaps are left out here."] * is_view)


@_reads(rf"\btensor \d+:\S+ (\w+)\[{_NUMBERS}\]")
def _loader(match: re.Match[str]) -> Pasted | None:
    """``llama_model_loader: - tensor 3: blk.0.ffn_up.weight q4_0 [ 576, 1536, 1, 1 ]``"""
    return _ggml(match[1], match[2])


@_reads(rf"=\((\w+)\)\w+\(.{{0,400}}?\)=\{{{_NUMBERS}\}}|-->(\w+),shape=\{{{_NUMBERS}\}}")
def _type_then_sizes(match: re.Match[str]) -> Pasted | None:
    """``norm-0 = (f32) RMS_NORM(...) = {576, 5, 1, 1}``, or the converter's ``--> F16, shape = {576, 49152}``"""
    return _ggml(*filter(None, match.groups()))


@_reads(rf"-\[{_NUMBERS}\],type=(\w+)|\|{_NUMBERS}\|(\w+)\|")
def _sizes_then_type(match: re.Match[str]) -> Pasted | None:
    """llama-quantize's ``- [576, 192, 1, 1], type = f16``, or gguf-dump's ``| 576, 192, 1, 1 | Q8_0 |``"""
    return _ggml(*filter(None, match.groups()[::-1]))


# PyTorch and Inductor


def _torch(sizes: str, strides: str | None, dtype: ElementType | None, offset: int = 0) -> Pasted:
    notes, shape = [ASSUMED_FLOAT32] * (dtype is None), _fixed("size", sizes)
    dtype = element_type("float32") if dtype is None else dtype
    if strides is None:
        notes.append("No strides were given, so the tensor is taken to be dense and row-major.")
        return Pasted("torch", Layout(shape, dtype=dtype), notes)
    return Pasted("torch", Layout.from_torch(shape, _fixed("stride", strides), dtype, offset), notes)


def _torch_type(text: str) -> ElementType | None:
    named = (_type(name) for name in re.findall(r"(?:torch\.|at::k)(\w+)", text))
    return next((dtype for dtype in named if dtype is not None), None)


@_reads(
    r"\b(?:assert_size_stride|reinterpret_tensor|alloc_from_pool|(?:as|empty|rand)_strided\w{0,8}(?:\.default)?)"
    rf"\((?:[\w.\[\]]{{1,80}},){{0,3}}?{_LIST},{_LIST}(?:,(\d+)\b)?"
)
def _call(match: re.Match[str]) -> Pasted:
    """``reinterpret_tensor(buf0, (40, 24), (1, 40), 0)``"""
    return _torch(match[1], match[2], _torch_type(match.string), integer("the offset", match[3] or "0"))


@_reads(rf"(?<![=:])\btorch\.size\({_LIST}\),?{_LIST}(?:,?(\d+)\b)?")
def _printed(match: re.Match[str]) -> Pasted:
    """``print(x.shape, x.stride())``"""
    words = (find_type(word) for word in re.findall(r"[\w.]+", match.string))
    dtype = next((dtype for dtype in words if dtype is not None), None)
    return _torch(match[1], match[2], dtype, integer("the offset", match[3] or "0"))


@_reads(r"\b([a-z]\w{0,15})\(((?:\d+,)+)strides=\[([^\]]*)\]")
def _torchscript(match: re.Match[str]) -> Pasted | None:
    """``Float(2, 3, strides=[3, 1], device=cpu)``"""
    return None if (dtype := _type(match[1])) is None else _torch(match[2], match[3], dtype)


# FX, XLA and JAX


@_reads(r"(?<![\w.])([a-z]\w{1,15})\[([^\[\]]*)\](?:\[([^\[\]]*)\]|\{([\d,]*)(?::([^{}]*))?\})?")
def _shape(match: re.Match[str]) -> Pasted | None:
    """``f16[4, 6][1, 4]`` has strides, and ``f16[4,6]{0,1}`` lists its axes from the fastest to the slowest."""
    if (dtype := _type(match[1])) is None or re.search(r"\bn[eb]=", match.string):  # a debugger's char[64]
        return None
    if match[4] is None:
        return _torch(match[2], match[3], dtype)
    shape, order, more = _fixed("shape", match[2]), integers("the layout", match[4])[::-1], match[5] or ""
    if sorted(order) != list(range(len(shape))):
        raise LayoutError(f"the layout {{{match[4]}}} must name each of the {len(shape)} axes once")
    tiles = re.search(r"(?<![a-z])t((?:\([^()]*\))+)", more)
    tag = Tag(order, _tiled(order, re.findall(_LIST, tiles[1])) if tiles else ())
    if "e(4)" in more:
        dtype = packed_type(dtype)
    if not shape:
        return Pasted("numpy", Layout((), dtype=dtype))
    return Pasted("numpy", Layout.from_onednn(shape, dtype, str(tag)))


def _tiled(order: Sequence[int], tiles: Sequence[str]) -> tuple[Block, ...]:
    """XLA's first tile cuts the fastest axes, and each later one cuts the tile before it."""
    first, *later = (integers("a tile", tile) for tile in tiles)
    blocks = [Block(axis, size) for axis, size in zip(order[-len(first) :], first)]
    if len(blocks) != len(first) or min(first, default=0) < 1:
        raise LayoutError(f"the tile {first} does not fit a tensor of {len(order)} axes")
    for tile in later:
        cut = list(zip(blocks[-len(tile) :], tile))
        if not tile or len(cut) != len(tile) or any(size < 1 or block.size % size for block, size in cut):
            raise LayoutError(f"the tile {tile} does not divide the one before it")
        blocks[-len(tile) :] = (Block(block.axis, block.size // size) for block, size in cut)
        blocks += (Block(block.axis, size) for block, size in cut)
    return tuple(block for block in blocks if block.size > 1)


# MLIR


@_reads(r"\b(?:memref|tensor|vector)<((?:[\d?]+ ?x ?)*)(complex<\w+>|\w+)(?:,([^>]*(?:>\([^>]*)?))?>")
def _mlir(match: re.Match[str]) -> Pasted:
    """``memref<4x8xf64, strided<[16, 2], offset: 3>>``"""
    sizes, more = match[1].replace("x", ","), match[3] or ""
    dtype = _type(match[2]) or element_type(match[2])
    if strided := re.search(r"(?:strided<|strides:)\[([^\]]*)\]", more):
        offset = re.search(r"offset:(\d+)", more)  # one that is known only at run time changes nothing here
        found = _torch(sizes, strided[1], dtype, integer("the offset", offset[1]) if offset else 0)
        return replace(found, dialect="numpy")  # strides may be negative
    if not re.fullmatch(r"\d*|#gpu.*", more):
        raise LayoutError(f"can't read the layout {more[:40]!r}: write it as strided<[...]>")
    return Pasted("numpy", Layout(_fixed("shape", sizes), dtype=dtype))
