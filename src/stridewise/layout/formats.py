"""Block-quantised types, and what each library calls each element type."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from stridewise.layout.checks import LayoutError
from stridewise.layout.dtypes import F32, DType


@dataclass(frozen=True)
class BlockType:
    """A type that stores `block` neighbouring elements together in `itemsize` bytes. They share one address."""

    name: str
    block: int
    itemsize: int

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class PackedType(BlockType):
    """One of oneDNN's 4-bit types: two elements to a byte, the first in its low half.

    `values` names the dtype of ml_dtypes that holds the same numbers, with a byte for each.
    """

    values: str


ElementType: TypeAlias = DType | BlockType
TypeLike: TypeAlias = DTypeLike | BlockType

BLOCK_TYPES = {
    row.name.lower(): row
    for row in (
        BlockType("q4_0", 32, 18),
        BlockType("q4_1", 32, 20),
        BlockType("q5_0", 32, 22),
        BlockType("q5_1", 32, 24),
        BlockType("q8_0", 32, 34),
        BlockType("q8_1", 32, 36),
        BlockType("q2_K", 256, 84),
        BlockType("q3_K", 256, 110),
        BlockType("q4_K", 256, 144),
        BlockType("q5_K", 256, 176),
        BlockType("q6_K", 256, 210),
        BlockType("q8_K", 256, 292),
        BlockType("iq2_xxs", 256, 66),
        BlockType("iq2_xs", 256, 74),
        BlockType("iq3_xxs", 256, 98),
        BlockType("iq1_s", 256, 50),
        BlockType("iq4_nl", 32, 18),
        BlockType("iq3_s", 256, 110),
        BlockType("iq2_s", 256, 82),
        BlockType("iq4_xs", 256, 136),
        BlockType("iq1_m", 256, 56),
        BlockType("tq1_0", 256, 54),
        BlockType("tq2_0", 256, 66),
        BlockType("mxfp4", 32, 17),
        BlockType("nvfp4", 64, 36),
        BlockType("q1_0", 128, 18),
        BlockType("q2_0", 64, 18),
    )
}

PACKED_TYPES = {
    name: PackedType(name, 2, 1, values)
    for name, values in (("s4", "int4"), ("u4", "uint4"), ("f4_e2m1", "float4_e2m1fn"))
}

# NumPy's name: ggml's, oneDNN's, and other spellings (MLIR's, PyTorch's).
_NAMES: dict[str, tuple[str | None, str | None, str]] = {
    "bool": (None, None, ""),
    "int8": ("i8", "s8", "si8"),
    "int16": ("i16", None, "si16 short"),
    "int32": ("i32", "s32", "si32"),
    "int64": ("i64", None, "si64 s64 long"),
    "uint8": (None, "u8", "ui8"),
    "uint16": (None, None, "ui16 u16"),
    "uint32": (None, None, "ui32 u32"),
    "uint64": (None, None, "ui64 u64"),
    "float16": ("f16", "f16", "fp16 half"),
    "float32": ("f32", "f32", "fp32 torch.float"),
    "float64": ("f64", "f64", "fp64 double"),
    "complex64": (None, None, "complex<f32> cfloat"),
    "complex128": (None, None, "complex<f64> cdouble"),
    "bfloat16": ("bf16", "bf16", ""),
    "float8_e5m2": (None, "f8_e5m2", "f8e5m2"),
    "float8_e4m3fn": ("f8_e4m3", "f8_e4m3", "f8e4m3fn"),
    "float8_e8m0fnu": (None, "e8m0", "f8e8m0fnu"),
    "float8_e5m2fnuz": (None, None, "f8e5m2fnuz"),
    "float8_e4m3fnuz": (None, None, "f8e4m3fnuz"),
    "float4_e2m1fn": (None, None, "f4e2m1fn"),
    "int4": (None, None, ""),
    "uint4": (None, None, ""),
}
_SPELLINGS = {
    spelling: name
    for name, (ggml, onednn, others) in _NAMES.items()
    for spelling in (name, ggml, onednn, *others.split())
    if spelling
} | {"torch.int": "int32"}
_PREFIXES = ("ggml_type_", "torch.", "numpy.", "np.", "jnp.", "dnnl_")


def find_type(name: str) -> ElementType | None:
    """The type that any library spells so, in either letter case. Digits count bits: i8 is int8, <i8 is int64."""
    word = name.lower()
    if word not in _SPELLINGS:
        word = next((word.removeprefix(prefix) for prefix in _PREFIXES if word.startswith(prefix)), word)
    if word in BLOCK_TYPES or word in PACKED_TYPES:
        return BLOCK_TYPES.get(word) or PACKED_TYPES[word]
    if word in _SPELLINGS:
        return _named(_SPELLINGS[word])
    codes = {np.dtype(code).str[1:] for code in "?bhiqBHIQefdFD"}
    return np.dtype(word) if word.startswith(("<", ">", "|")) and word[1:] in codes else None


def _named(name: str) -> DType:
    if not hasattr(np, name):
        import ml_dtypes  # noqa: F401  (teaches NumPy its names)

    return np.dtype(name)


def value_type(dtype: ElementType) -> DType:
    """The dtype of an array of the same values."""
    if isinstance(dtype, PackedType):
        return _named(dtype.values)
    return F32 if isinstance(dtype, BlockType) else dtype


def packed_type(dtype: ElementType) -> ElementType:
    """The type that holds a dtype's values in the fewest bytes."""
    return next((packed for packed in PACKED_TYPES.values() if packed.values == dtype.name), dtype)


def is_ggml_block(dtype: ElementType) -> bool:
    return isinstance(dtype, BlockType) and not isinstance(dtype, PackedType)


def element_type(dtype: TypeLike) -> ElementType:
    if isinstance(dtype, BlockType):
        return dtype
    try:
        found = find_type(dtype) if isinstance(dtype, str) else np.dtype(dtype)
    except (TypeError, ValueError):
        found = None
    if found is None:
        raise LayoutError(f"unknown type {dtype!r}: known ones are spelled like float32, f16, bf16, s8, <f4 or q4_K")
    if isinstance(found, np.dtype) and (found.hasobject or found.subdtype or not found.itemsize):
        raise LayoutError(f"the elements of type {found.name} are not plain values of a fixed size")
    return found


def type_name(dtype: ElementType) -> str:
    """NumPy's name, or its code where a name won't do: for swapped bytes, strings and records."""
    if isinstance(dtype, np.dtype) and (not dtype.isnative or issubclass(dtype.type, np.flexible)):
        return dtype.str
    return dtype.name


def ggml_name(dtype: ElementType) -> str:
    return dtype.name if is_ggml_block(dtype) else _name_in("ggml", 0, dtype)


def onednn_name(dtype: ElementType) -> str:
    return dtype.name if isinstance(dtype, PackedType) else _name_in("oneDNN", 1, dtype)


def _name_in(library: str, column: int, dtype: ElementType) -> str:
    row = _NAMES.get(type_name(dtype))
    if row and (name := row[column]):
        return name
    raise LayoutError(f"{library} has no type {type_name(dtype)}")
