"""Functions of one number, where each turn of a loop waits for the last.

The vector routines are made for throughput. The C library's have tables and branches, so they answer sooner; and they
are what Python's `math` calls, so a chaotic recurrence keeps the plain function's bits.
"""

from __future__ import annotations

import numpy as np

from stridewise.codegen import Builder, Vec
from stridewise.codegen.vmath.powers import is_a_product
from stridewise.layout.dtypes import F64
from stridewise.loopir.kernel import Apply, Constant
from stridewise.loopir.statements import Nest

_NAMES = {name: name for name in ("exp", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "tanh")}
_NAMES |= {"sinh": "sinh", "cosh": "cosh", "power": "pow", "arctan2": "atan2"}
_NAMES |= {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan")}


def is_in_c_library(nest: Nest, term: object) -> bool:
    if not isinstance(term, Apply) or term.op not in _NAMES or term.dtype != F64:
        return False
    last = nest.terms[term.args[-1]]
    return not (term.op == "power" and isinstance(last, Constant) and is_a_product(np.frombuffer(last.data)[0]))


def from_c_library(k: Builder, op: str, *args: Vec) -> Vec:
    """It is declared to be pure, so that LLVM may hoist it. Nothing reads the `errno` that it may set."""
    name, parameters = _NAMES[op], ", ".join(x.type for x in args)
    k.module.declare(name, f"declare double @{name}({parameters}) nobuiltin nounwind willreturn memory(none)")
    return k.assign(F64, 1, f"call double @{name}({', '.join(map(str, args))})")
