"""Read a layout from what people paste: logs, debugger output, Python reprs, StableHLO, or a .npy file."""

import io
import math
import re
import tokenize
import unicodedata
from dataclasses import dataclass
from typing import BinaryIO

from numpy.lib import format as npy

from stridewise.cli.explain import paste_onednn, paste_tools
from stridewise.cli.explain.pasted import ASSUMED_FLOAT32, Pasted, integer, integers
from stridewise.layout.checks import LayoutError, same_length, sizes
from stridewise.layout.formats import BLOCK_TYPES, ElementType, element_type, find_type, ggml_name
from stridewise.layout.layout import Layout
from stridewise.text import decode

MAX_TEXT = 1 << 16  # bytes

FORMS = """\
  f16 ne = [96, 128, 32, 1] nb = [2, 6144, 192, 6144]     ggml, also as gdb or lldb prints it
  shape=(2,3) strides=(24,8) float64                      NumPy: strides in bytes
  size=(2,3) stride=(3,1) torch.float16                   PyTorch: strides in elements
  20x4 f32 BA16a64b                                       oneDNN, also a line of its verbose log
  assert_size_stride(buf0, (2, 3), (1, 2))                Inductor, also an FX graph's f16[2, 3][1, 2]
  f32[2,9,16]{1,2,0}                                      XLA
  memref<4x8xf64, strided<[16, 2]>>                       MLIR
  CONT(type=f32,ne=[3,4,6,5],permute=[1,0,2,3])           llama.cpp's tests, also a tensor's line in its logs
  stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<3xf32>) -> tensor<2x3xf32>"""


@dataclass(frozen=True)
class Broadcast:
    """A `broadcast_in_dim`. A size of None is known only at run time."""

    operand: tuple[int | None, ...]
    result: tuple[int | None, ...]
    dims: tuple[int, ...]
    dtype: ElementType


def read(file: BinaryIO, argument: str | None = None) -> Pasted | Broadcast:
    """A .npy file, of which only the header is read, or text in UTF-8 or UTF-16."""
    data = file.read(MAX_TEXT + 1)
    if data.startswith(npy.MAGIC_PREFIX):
        length = (
            file.seek(0, io.SEEK_END)
            if file.seekable()
            else len(data) + sum(map(len, iter(lambda: file.read(1 << 20), b"")))
        )
        return _npy(io.BytesIO(data), length)
    if data.startswith(b"PK\x03\x04"):
        raise LayoutError("this is a zip or .npz archive: give one of the .npy files in it")
    if len(data) > MAX_TEXT:
        raise LayoutError(f"this is neither a .npy file nor a description of one layout: it has over {MAX_TEXT} bytes")
    return parse(decode(data).replace("\ufffd", " "), argument)


def parse(text: str, argument: str | None = None) -> Pasted | Broadcast:
    """`argument` picks one tensor from a line of oneDNN's verbose log."""
    if not (text := _tidy(text)):
        raise LayoutError("the input is empty")
    if paste_onednn.DESCRIPTOR.search(text):
        return Pasted("onednn", *paste_onednn.verbose(text, argument))
    if argument:
        raise LayoutError(
            "--arg picks a tensor from a model's file or a line of oneDNN's verbose log, and this is neither"
        )
    if "broadcast_in_dim" in text.lower():
        return _broadcast(text.lower())
    if found := paste_tools.parse(text):
        return found
    fields = _Fields(text)
    if fields.lists.keys() & {"ne", "nb"}:
        return _ggml(fields)
    if fields.lists:
        return _strided(fields)
    if short := paste_onednn.short(text):
        return Pasted("onednn", *short)
    raise LayoutError(f"found no layout in {text[:80]!r}. These forms are understood:\n{FORMS}")


def _tidy(text: str) -> str:
    """Undo what terminals, editors and web pages do to text, and leave it on one line."""
    text = re.sub(r"\x1b\[[0-9;]*m|\\\r?\n", " ", unicodedata.normalize("NFKC", text))
    text = "".join(c for c in text if unicodedata.category(c) != "Cf")  # byte-order marks, zero-width spaces
    return " ".join(text.translate({0x2212: "-", 0x2013: "-", 0xD7: "x", ord("`"): " "}).split())


_SIZES, _STRIDES = ("shape", "size", "sizes", "dims"), ("strides", "stride")
_KEY = "|".join(("ne", "nb", *_SIZES, *_STRIDES))
_LIST = re.compile(
    rf"""\b(?P<key>{_KEY})\b (?:\(\))? ["']? \s? (?:\$\d+\s?)? (?:[=:]\s?)? (?:torch\.size\s?\(\s?)?
    (?: [(\[{{] (?P<items>[^(\[{{)\]}}]*) [)\]}}]
      | (?P<bare>[-+]?\d\w*(?:\.\d+)?(?:\s?[,\s]\s?[-+]?\d\w*(?:\.\d+)?)*) )""",
    re.IGNORECASE | re.VERBOSE,
)
_ENTRY = re.compile(r"\b(ne|nb)\s?(?:\[\s?(\d)\s?\]|(\d?\d))\s?[=:]\s?([-+]?[\w.]+)", re.IGNORECASE)
_SCALAR = re.compile(
    r"""\b(storage_offset|offset|buffer_bytes)\b(?:\(\))?["']?\s?[=:]\s?([-+]?[\w.]+)""", re.IGNORECASE
)
_NAMED_TYPE = re.compile(
    r"""\b(?:d?type|typestr)\b["']?\s?(?:\$\d+\s?)?[=:(]\s?(?:dtype\()?["']?([<>|]?[\w.]+)""", re.IGNORECASE
)
_WORD = re.compile(r"(?<![\w.-])[<>|]?[A-Za-z][\w.]*(?:<f\d\d>)?")
_UNITS = {"bytes": "bytes", "byte": "bytes", "elements": "elements", "element": "elements"}
_FILLER = {"in", "and", "with", "of", "tensor", "array", "ggml", "numpy", "torch", "pytorch", "nvfuser", *_UNITS}


class _Fields:
    """The lists, numbers and type that a text names, in any order and among any other words."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.lists: dict[str, tuple[int, ...]] = {}
        self.scalars: dict[str, int] = {}
        entries: dict[str, list[int]] = {}
        rest = re.sub(r'\bname\s?=\s?"[^"]*"', " ", text, flags=re.IGNORECASE)  # a tensor's name may be anything
        for key, index, digits, value in _ENTRY.findall(rest):  # ne[0] = 96, or ggml's locals: ne00 = 96
            found = entries.setdefault(key.lower(), [])
            if int(index or digits[-1]) != len(found):
                raise LayoutError(f"the entries of {key} must come once each, in order from 0")
            found.append(integer(key, value))
        self.lists.update((key, tuple(values)) for key, values in entries.items())
        rest = re.sub(r"\[\d\]\s?=\s?", "", _ENTRY.sub(" ", rest))  # lldb numbers the entries
        for match in _LIST.finditer(rest):
            key = match["key"].lower()
            values = integers(key, match["items"] or match["bare"] or "")
            if self.lists.setdefault(key, values) != values:
                raise LayoutError(f"{key} is given twice, with different values: paste one tensor at a time")
        rest = _LIST.sub(" ", rest)
        self.scalars.update((key.lower(), integer(key, value)) for key, value in _SCALAR.findall(rest))
        self.rest = _SCALAR.sub(" ", rest)
        self.words = [word.rstrip(".") for word in _WORD.findall(_NAMED_TYPE.sub(" ", self.rest))]

    def type(self) -> ElementType | None:
        named = [element_type(name) for name in _NAMED_TYPE.findall(self.rest)]
        found = {str(it): it for it in named or map(find_type, self.words) if it is not None}
        if len(found) > 1:
            raise LayoutError(f"several types are named ({', '.join(found)}): paste one tensor at a time")
        if not found and (strange := self.strange_words()):
            return element_type(next((word for word in strange if word[-1].isdigit()), strange[0]))
        return next(iter(found.values()), None)

    def strange_words(self) -> list[str]:
        """Words that mean nothing here, and don't just label some other value or own a field."""
        return [
            word
            for word in self.words
            if word.lower() not in _FILLER
            and find_type(word) is None
            and not re.search(rf"{re.escape(word)}(\s?[=:(]|\.|->)", self.rest)
        ]

    def check_nothing_is_missed(self, wanted: str) -> None:
        """Before strides are taken to be dense, be sure that they weren't given in a way that we failed to read."""
        left = _NAMED_TYPE.sub(" ", self.rest)
        for word in re.findall(r"[<>|]?\w[\w.]*", left):
            if word.lower() not in _FILLER and find_type(word) is None:
                raise LayoutError(f"found no list of {wanted}, and can't tell what {word!r} means")


def _ggml(fields: _Fields) -> Pasted:
    if "ne" not in fields.lists:
        raise LayoutError("found nb but no list of ne")
    notes = []
    if (dtype := fields.type()) is None:
        dtype = _likely_type(fields.lists["ne"], fields.lists.get("nb", ()))
        notes.append(f"No type was given, so it is taken to be {ggml_name(dtype)}.")
    if "nb" not in fields.lists:
        fields.check_nothing_is_missed("nb")
        notes.append("No nb was given, so the tensor is taken to be dense.")
    layout = Layout.from_ggml(dtype, fields.lists["ne"], fields.lists.get("nb"))
    return Pasted("ggml", _in_buffer(layout, fields, 1), notes)


def _likely_type(ne: tuple[int, ...], nb: tuple[int, ...]) -> ElementType:
    """The least stride is usually the size of an item."""
    for block_type in BLOCK_TYPES.values():
        if nb and ne and nb[0] == min(nb) == block_type.itemsize and ne[0] % block_type.block == 0:
            return block_type
    return element_type({1: "i8", 2: "f16", 4: "f32"}[math.gcd(4, *nb)])


def _strided(fields: _Fields) -> Pasted:
    size_keys, stride_keys = ([key for key in keys if key in fields.lists] for keys in (_SIZES, _STRIDES))
    if len(size_keys) > 1 and len(fields.lists.get("size", ())) == 1:
        size_keys.remove("size")  # beside a shape, it is NumPy's count of elements
    if len(size_keys) != 1 or len(stride_keys) > 1:
        raise LayoutError(f"expected one shape and one list of strides, and found {', '.join(fields.lists)}")
    shape, dtype, notes = sizes(size_keys[0], fields.lists[size_keys[0]]), fields.type(), []
    if stride_keys:
        strides = fields.lists[stride_keys[0]]
        unit = _unit(fields, size_keys[0], stride_keys[0], dtype)
    else:
        fields.check_nothing_is_missed("strides")
        strides, unit = None, "bytes" if size_keys == ["shape"] else "elements"
        notes.append("No strides were given, so the tensor is taken to be dense and row-major.")
    if dtype is None:
        if strides is not None and unit == "bytes":
            raise LayoutError("found no type, and strides in bytes mean nothing without one: add one, such as float32")
        dtype = element_type("float32")
        notes.append(ASSUMED_FLOAT32)
    if unit == "bytes" or strides is None:
        layout = Layout(shape, strides, dtype)
    else:
        layout = Layout.from_torch(shape, strides, dtype)
    torch = unit == "elements" and (stride_keys == ["stride"] or "torch" in fields.text.lower())
    return Pasted(
        "torch" if torch else "numpy", _in_buffer(layout, fields, 1 if unit == "bytes" else dtype.itemsize), notes
    )


def _unit(fields: _Fields, size_key: str, stride_key: str, dtype: ElementType | None) -> str:
    """Whether strides count bytes or elements. A wrong guess would explain another tensor, so never guess."""
    stated = {_UNITS[word.lower()] for word in fields.words if word.lower() in _UNITS}
    shape, strides = fields.lists[size_key], fields.lists[stride_key]
    if len(stated) == 1:
        return stated.pop()
    torch, numpy_keys = "torch" in fields.text.lower(), (size_key, stride_key) == ("shape", "strides")
    if stated:
        why = "both units are named"
    elif dtype is not None and dtype.itemsize == 1:
        return "elements" if torch or stride_key == "stride" else "bytes"
    elif torch and numpy_keys and dtype is not None and not any(step % dtype.itemsize for step in strides):
        why = "shape with strides is NumPy's spelling, but PyTorch is named"
    elif torch or (size_key, stride_key) in (("size", "stride"), ("sizes", "strides")):
        return "elements"
    elif not numpy_keys:
        why = f"{size_key} with {stride_key} is neither NumPy's spelling nor PyTorch's"
    elif dtype is None:
        why = "no type is named"
    elif odd := [step for size, step in zip(shape, strides) if size > 1 and 0 < abs(step) < dtype.itemsize]:
        why = f"NumPy's strides count bytes, but {odd[0]} is less than one {dtype.name}"
    else:
        return "bytes"
    raise LayoutError(f"the strides' unit is ambiguous: {why}. Add the word 'bytes' or 'elements'")


def _in_buffer(layout: Layout, fields: _Fields, unit: int) -> Layout:
    offset = fields.scalars.get("offset", layout.offset // unit) * unit
    if "storage_offset" in fields.scalars:
        offset = fields.scalars["storage_offset"] * layout.dtype.itemsize
    layout = Layout(layout.shape, layout.strides, layout.dtype, offset, layout.blocks)
    if "buffer_bytes" in fields.scalars:
        layout.check_fits(fields.scalars["buffer_bytes"])
    elif layout.size and layout.bounds[0] < 0:
        raise LayoutError(f"the layout reaches outside its buffer: it starts {-layout.bounds[0]} bytes before it")
    return layout


_TENSOR = r"tensor<((?:(?:-?\d+|\?)x)*)(complex<\w+>|[^<>,]+)(?:,[^<>]*(?:<[^<>]*>)?)?>"


def _broadcast(text: str) -> Broadcast:
    if len(ops := re.findall(r"hlo\s?\.\s?(?:dynamic_)?broadcast_in_dim", text)) > 1:
        raise LayoutError(f"found {len(ops)} broadcasts: paste one at a time")
    dims = re.search(
        r"\b(?:dims|broadcast_dimensions)\s?=\s?(?:\[([^\]]*)\]|array\s?<\s?i64\s?:?([^>]*)>|dense\s?<([^>]*)>)", text
    )
    types = re.search(rf":\({_TENSOR}[^()]*\)->\(?{_TENSOR}", text.replace(" ", ""))
    if not dims or not types:
        missing = "types" if dims else "dims"
        raise LayoutError(f"found no {missing} in this broadcast. It should read like\n{FORMS.splitlines()[-1]}")
    operand, result = (
        tuple(None if word == "?" else integer("a shape", word) for word in shape.split("x")[:-1])
        for shape in (types[1], types[3])
    )
    for shape in (operand, result):
        Layout([1 if size is None else size for size in shape])  # refuses negative sizes, and too many axes
    if types[2] != types[4]:
        raise LayoutError(f"a broadcast keeps its element type, and this one goes from {types[2]!r} to {types[4]!r}")
    words = re.findall(r"[^\s,\[\]]+", dims[1] or dims[2] or dims[3] or "")
    same_length(dims=words, operand_shape=operand)
    dtype = element_type("bool" if types[2] == "i1" else types[2])  # only here: NumPy's i1 is int8
    return Broadcast(operand, result, tuple(integer("dims", word) for word in words), dtype)


def _npy(head: io.BytesIO, length: int) -> Pasted:
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
        shape, column_major, dtype = read_header(head)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError, tokenize.TokenError) as error:
        raise LayoutError(f"the .npy header is damaged: {str(error)[:200]!r}") from None
    layout = Layout(shape, dtype=dtype)
    if column_major:
        layout = Layout(shape[::-1], dtype=dtype).permute(range(len(shape))[::-1])
    layout.check_fits(length - head.tell())
    return Pasted("numpy", layout)
