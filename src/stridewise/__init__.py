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
    "Tensor",
    "broadcast_in_dim",
    "clear_caches",
    "get_num_threads",
    "gguf",
    "jit",
    "matmul",
    "nn",
    "pack",
    "reorder",
    "set_num_threads",
    "stablehlo",
    "stats",
    "testing",
]

# What `jit` does not need is imported when it is first asked for: the module of each such name.
_LAZY = {
    "Layout": "layout.layout",
    "Tensor": "library.tensor",
    "broadcast_in_dim": "library.broadcast",
    "gguf": "gguf",
    "matmul": "library.matmul",
    "nn": "nn",
    "pack": "library.matmul",
    "reorder": "library.reorder",
    "stablehlo": "stablehlo",
    "testing": "testing",
}

if TYPE_CHECKING:
    from stridewise import gguf, nn, stablehlo, testing
    from stridewise.layout.layout import Layout
    from stridewise.library.broadcast import broadcast_in_dim
    from stridewise.library.matmul import matmul, pack
    from stridewise.library.reorder import reorder
    from stridewise.library.tensor import Tensor
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'stridewise' has no attribute {name!r}")
        module = importlib.import_module(f"stridewise.{_LAZY[name]}")
        return globals().setdefault(name, module if _LAZY[name] == name else getattr(module, name))
