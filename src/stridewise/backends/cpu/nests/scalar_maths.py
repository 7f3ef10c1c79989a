"""Functions of one number, where each turn of a loop waits for the last.

The vector routines are made for throughput. The C library's have tables and branches, so they answer sooner; and they
are what Python's `math` calls, so a chaotic recurrence keeps the plain function's bits.
"""

from __future__ import annotations

from stridewise.codegen import Builder, Vec
from stridewise.codegen.vmath.powers import by_products
from stridewise.layout.dtypes import F64

_NAMES = {name: name for name in ("exp", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "tanh")}
_NAMES |= {"sinh": "sinh", "cosh": "cosh", "power": "pow", "arctan2": "atan2"}
_NAMES |= {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan")}


def from_c_library(k: Builder, op: str, *args: Vec) -> Vec | None:
    """It is declared to be pure, so that LLVM may hoist it. Nothing reads the `errno` that it may set."""
    if op not in _NAMES or args[0].dtype != F64:
        return None
    if op == "power" and (product := by_products(*args)) is not None:
        return product
    name, parameters = _NAMES[op], ", ".join(x.type for x in args)
    k.module.declare(name, f"declare double @{name}({parameters}) nobuiltin nounwind willreturn memory(none)")
    return k.assign(F64, 1, f"call double @{name}({', '.join(map(str, args))})")
