"""The PTX instructions that only compute, written from NVIDIA's description of each. Any other is a fault."""

import ctypes
import operator
from functools import cache

import numpy as np

from simulator import Fault
from stridewise.codegen import Module
from stridewise.codegen.target import available
from stridewise.runtime.link import Library

TYPES = {
    "pred": np.dtype(bool),
    **{f"{letter}{bits}": np.dtype(f"u{bits // 8}") for letter in "bu" for bits in (8, 16, 32, 64)},
    **{f"s{bits}": np.dtype(f"i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)},
}
PRED, U32 = TYPES["pred"], TYPES["u32"]


def bits_of(x):
    return x.view(f"u{x.itemsize}")


def doubled(dtype):
    return np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")


@cache
def _fma_loop(dtype):
    """NumPy has no fused multiply-add, so this is the CPU's own, or its C library's."""
    word = np.dtype(np.int64)
    k = Module(available()[0]).function("fma_loop", word, word)
    (table, count), size = k.args, dtype.itemsize
    with k.loop(0, count) as i:
        a, b, c = (k.load(table, (i + count * row) * size, dtype) for row in range(3))
        k.store(k.call("fmaf" if size == 4 else "fma", a, b, c, returns=dtype), table, i * size)
    library = Library(k.module)
    return ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(library["fma_loop"]), library


def fma(a, b, c):
    table = np.array(np.broadcast_arrays(a, b, c))
    _fma_loop(table.dtype)[0](table.ctypes.data, table.shape[1])
    return table[0]


def wide_product(a, b):
    return a.astype(doubled(a.dtype)) * b.astype(doubled(b.dtype))


def high_product(a, b):
    if a.itemsize < 8:
        return (wide_product(a, b) >> 8 * a.itemsize).astype(a.dtype)
    (a1, a0), (b1, b0) = ((bits_of(x) >> 32, bits_of(x) & 0xFFFFFFFF) for x in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 32)
    high = (a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & 0xFFFFFFFF) >> 32)).view(a.dtype)
    return high - np.where(a < 0, b, 0) - np.where(b < 0, a, 0)


def remainder(a, b):
    if not b.all():
        raise Fault("an integer division by zero")
    return np.fmod(a, b)


def extreme(greatest, nan_wins=False):
    def choose(a, b):
        if a.dtype.kind != "f":
            return (np.maximum if greatest else np.minimum)(a, b)
        found = ((np.fmin, np.fmax), (np.minimum, np.maximum))[nan_wins][greatest](a, b)
        zeros = (operator.and_ if greatest else operator.or_)(bits_of(a), bits_of(b)).view(a.dtype)
        return np.where(a == b, zeros, found)

    return choose


def shift_right(a, count):
    width = 8 * a.itemsize
    shifted = a >> np.minimum(count, width - 1).astype(a.dtype)
    return shifted if a.dtype.kind == "i" else np.where(count < width, shifted, 0)


def shift_left(a, count):
    return np.where(count < 8 * a.itemsize, a << (count % 64).astype(a.dtype), 0)


def leading_zeros(a):
    for step in (1, 2, 4, 8, 16, 32):
        a = a | (a >> step)
    return 8 * a.itemsize - np.bitwise_count(a)


def reversed_bits(a):
    return np.packbits(np.unpackbits(a.byteswap().view(np.uint8)), bitorder="little").view(a.dtype)


def bit_field(a, start, length):
    width, start, length = 8 * a.itemsize, start & 255, length & 255
    spare = width - np.minimum(length, width)
    return np.where(length == 0, 0, shift_right(shift_left(shift_right(a, start), spare), spare))


def with_bit_field(field, base, start, length):
    mask = shift_left(shift_left(np.ones_like(base), length & 255) - 1, start & 255)
    return base & ~mask | shift_left(field, start & 255) & mask


def joined(low, high):
    return high.astype(np.uint64) << 32 | low


def permuted_bytes(a, b, selector):
    total = 0
    for place in range(4):
        choice = selector >> 4 * place & 15
        byte = (joined(a, b) >> 8 * (choice & 7)).astype(U32) & 255
        total = total | np.where(choice & 8, (byte >> 7) * 255, byte) << 8 * place
    return total


def _unordered(relation):
    return lambda a, b: relation(a, b) | (a != a) | (b != b)


RELATIONS = {name: getattr(operator, name) for name in ("eq", "lt", "le", "gt", "ge")}
RELATIONS["ne"] = lambda a, b: (a < b) | (a > b)
RELATIONS |= {f"{name}u": _unordered(relation) for name, relation in RELATIONS.items()}
RELATIONS |= {"nan": lambda a, b: (a != a) | (b != b), "num": lambda a, b: (a == a) & (b == b)}

# An opcode with its modifiers: the kinds of type that it takes, the types of its result and operands, and what it does.
# In a signature, T is the instruction's type, W is twice as wide, U is u32 and P is a predicate.
TABLE = {
    "mov": ("biuf", "TT", lambda a: a),
    "selp": ("iuf", "TTTP", lambda a, b, p: np.where(p, a, b)),
    **{f"setp.{name}": ("iuf", "PTT", relation) for name, relation in RELATIONS.items()},
    **{f"cvta{way}.global": ("u", "TT", lambda a: a) for way in ("", ".to")},
    # A float's add or multiply with no rounding named may be fused by the assembler, so it is refused.
    "add": ("iu", "TTT", operator.add),
    "sub": ("iu", "TTT", operator.sub),
    "add.rn": ("f", "TTT", operator.add),
    "sub.rn": ("f", "TTT", operator.sub),
    "mul.rn": ("f", "TTT", operator.mul),
    "div.rn": ("f", "TTT", operator.truediv),
    "rcp.rn": ("f", "TT", lambda a: 1 / a),
    "sqrt.rn": ("f", "TT", np.sqrt),
    "fma.rn": ("f", "TTTT", fma),
    "copysign": ("f", "TTT", lambda sign, size: np.copysign(size, sign)),
    "neg": ("if", "TT", operator.neg),
    "abs": ("if", "TT", np.abs),
    "min": ("iuf", "TTT", extreme(False)),
    "max": ("iuf", "TTT", extreme(True)),
    "mul.lo": ("iu", "TTT", operator.mul),
    "mul.hi": ("iu", "TTT", high_product),
    "mul.wide": ("iu", "WTT", wide_product),
    "mad.lo": ("iu", "TTTT", lambda a, b, c: a * b + c),
    "mad.wide": ("iu", "WTTW", lambda a, b, c: wide_product(a, b) + c),
    "div": ("iu", "TTT", lambda a, b: (a - remainder(a, b)) // b),
    "rem": ("iu", "TTT", remainder),
    "and": ("bu", "TTT", operator.and_),
    "or": ("bu", "TTT", operator.or_),
    "xor": ("bu", "TTT", operator.xor),
    "not": ("bu", "TT", operator.invert),
    "shl": ("u", "TTU", shift_left),
    "shr": ("iu", "TTU", shift_right),
    "popc": ("u", "UT", np.bitwise_count),
    "clz": ("u", "UT", leading_zeros),
    "brev": ("u", "TT", reversed_bits),
    "bfe": ("iu", "TTUU", bit_field),
    "bfi": ("u", "TTTUU", with_bit_field),
    "prmt": ("u", "TTTT", permuted_bytes),
    "shf.l.wrap": ("u", "TTTU", lambda a, b, n: joined(a, b) << (n & 31) >> 32),
    "shf.r.wrap": ("u", "TTTU", lambda a, b, n: joined(a, b) >> (n & 31)),
}
_WHOLE = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


def _saturated(x, dtype):
    """A float that is out of range gives the nearest integer, and NaN gives zero."""
    limits, x = np.iinfo(dtype), x.astype(np.float64)
    inside = np.where((x > limits.min) & (x < limits.max), x, 0).astype(dtype)
    return np.where(x >= limits.max, dtype.type(limits.max), np.where(x <= limits.min, dtype.type(limits.min), inside))


def _conversion(rounding, new, old):
    if old.kind == "f" and rounding in _WHOLE:
        return _WHOLE[rounding] if new == old else lambda x: _saturated(_WHOLE[rounding](x), new)
    is_exact = new.itemsize > old.itemsize if new.kind == old.kind == "f" else "f" not in (new.kind, old.kind)
    if rounding == ("" if is_exact else "rn") and (new.kind == "f" or old.kind != "f"):
        return lambda x: x.astype(new)
    return None


def lookup(opcode, types):
    """The dtypes of an instruction's result and operands, and its function; or None."""
    if opcode.partition(".")[0] == "cvt" and len(types) == 2:
        function = _conversion(opcode[4:], *types)
        return function and (types, function)
    kinds, signature, function = TABLE.get(opcode, ("", "", None))
    if len(types) != 1 or types[0].kind not in kinds:
        return None
    fixed = {"T": types[0], "U": U32, "P": PRED}
    return [fixed[letter] if letter != "W" else doubled(types[0]) for letter in signature], function
