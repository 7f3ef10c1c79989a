"""`jit`: ties a front end to a back end, and keeps what it has compiled."""

from stridewise.compiler.compiled import Compiled, clear_caches, jit

__all__ = ["Compiled", "clear_caches", "jit"]
