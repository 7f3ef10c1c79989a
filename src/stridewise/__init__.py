"""A tensor compiler for NumPy: fused, vectorised, threaded native code on arrays of any layout."""

import importlib
from typing import TYPE_CHECKING

from stridewise.compiler import clear_caches, jit
from stridewise.errors import Error, FallbackWarning
from stridewise.process import get_num_threads, set_num_threads, stats

__all__ = [
    "Error",
    "FallbackWarning",
    "Layout",
    "clear_caches",
    "get_num_threads",
    "jit",
    "set_num_threads",
    "stats",
    "testing",
]

# What `jit` does not need is imported when it is first asked for: the module of each such name.
_LAZY = {
    "Layout": "layout.layout",
    "Tensor": "library.tensor",
    "broadcast_in_dim": "library.broadcast",
    "matmul": "library.matmul",
    "nn": "nn",
    "pack": "library.matmul",
    "stablehlo": "stablehlo",
    "testing": "testing",
}

if TYPE_CHECKING:
    from stridewise import testing
    from stridewise.layout.layout import Layout
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'stridewise' has no attribute {name!r}")
        module = importlib.import_module(f"stridewise.{_LAZY[name]}")
        return globals().setdefault(name, module if _LAZY[name] == name else getattr(module, name))
