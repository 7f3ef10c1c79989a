"""The tables of the block types. Those found by a search come from the gguf package; the rest are formulas."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stridewise.layout.checks import LayoutError
from stridewise.layout.fields import Codebook


def _in_gguf(name: str) -> Any:
    try:
        import gguf
    except ImportError:
        raise LayoutError(f"the codebook of {name} is in the gguf package: pip install 'stridewise[gguf]'") from None
    return getattr(gguf.quants, name)


def _grid(name: str) -> NDArray[np.int8]:
    quant = _in_gguf(name)
    quant.init_grid()
    return np.array(quant.grid[0, 0], np.int8)


def grid(name: str) -> Codebook:
    """Points in 4 or 8 dimensions."""
    return Codebook(name, partial(_grid, name))


def _shifted_grid() -> NDArray[np.int8]:
    """In eighths. A twelfth bit of the index moves the whole point down by one eighth, rather than up."""
    eighths = 8 * _grid("IQ1_S")
    return np.concatenate([eighths + 1, eighths - 1])


def _fields(width: int, count: int = 256) -> NDArray[np.int8]:
    """For each byte, the integers of `width` bits in it."""
    return (np.arange(count)[:, None] >> np.arange(0, 8, width) & (1 << width) - 1).astype(np.int8)


def _even_signs() -> NDArray[np.int8]:
    """Seven are stored, and the eighth makes the count of negative ones even."""
    signs = 1 - 2 * _fields(1, 128)
    signs[:, 7] = signs.prod(axis=1)
    return signs


def _values(name: str, count: int) -> NDArray[Any]:
    """What each bit pattern of a narrow float means."""
    import ml_dtypes

    return np.array(np.arange(count, dtype=np.uint8).view(getattr(ml_dtypes, name)), np.float32)


def _halved_e4m3() -> NDArray[Any]:
    """As ggml reads it: the sign bit is ignored, and the two NaNs are 0 and 480."""
    values = abs(_values("float8_e4m3fn", 256))
    values[[0x7F, 0xFF]] = 0, 480
    return values / 2


IQ4 = Codebook("IQ4_NL", lambda: np.array(_in_gguf("IQ4_NL").kvalues, np.int8))
IQ1 = Codebook("IQ1", _shifted_grid)
SIGNS = Codebook("signs", lambda: 1 - 2 * _fields(1))
EVEN_SIGNS = Codebook("even_signs", _even_signs)
ONE_BIT = Codebook("one_bit", lambda: 2 * _fields(1) - 1)
TWO_BITS = Codebook("two_bits", lambda: _fields(2) - 1)

# 4-bit floats are whole numbers once they are doubled, so their scales are halved.
DOUBLED_E2M1 = Codebook("e2m1", lambda: (2 * _values("float4_e2m1fn", 16)).astype(np.int8))
HALVED_E8M0 = Codebook("e8m0", lambda: np.ldexp(np.float32(1), np.arange(256) - 128))
HALVED_E4M3 = Codebook("e4m3", _halved_e4m3)
