"""What a function's code does that no stand-in can see happen."""

from __future__ import annotations

import dis
import functools
import itertools
import types
from typing import NamedTuple


class BytecodeFacts(NamedTuple):
    compares_identity: bool  # with `is`, of anything but a constant such as None; or by matching a class
    handles_errors: bool  # with `except`, `finally` or a context manager of its own
    probes_attributes: bool  # so that it may matter that one is missing


@functools.lru_cache(1024)
def facts_of(code: types.CodeType) -> BytecodeFacts:
    """Those of the code, and of any that is nested in it."""
    pairs = set(itertools.pairwise(instruction.opname for instruction in dis.get_instructions(code)))
    own = BytecodeFacts(
        any(name == "MATCH_CLASS" or (name == "IS_OP" and before != "LOAD_CONST") for before, name in pairs),
        code.co_name == "__exit__" or any(a == "PUSH_EXC_INFO" and b != "WITH_EXCEPT_START" for a, b in pairs),
        not {"hasattr", "getattr", "vars", "__dict__"}.isdisjoint(code.co_names),
    )
    nested = [facts_of(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)]
    return BytecodeFacts(*map(any, zip(own, *nested)))
