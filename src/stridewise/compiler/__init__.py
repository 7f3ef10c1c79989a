"""`jit`: ties a front end to a back end, and keeps what it has compiled."""

from stridewise.compiler.compiled import Compiled, jit
from stridewise.compiler.dispatcher import clear_caches

__all__ = ["Compiled", "clear_caches", "jit"]
