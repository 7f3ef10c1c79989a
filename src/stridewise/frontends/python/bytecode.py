"""What a function's code does that no stand-in can see happen."""

from __future__ import annotations

import dis
import functools
import itertools
import re
import types
from typing import NamedTuple, TypeAlias

# The right side of an `is`: an instruction that loads a name, that name, and its attributes. Empty if it is more.
Operand: TypeAlias = tuple[str, ...]


class BytecodeFacts(NamedTuple):
    matches_classes: bool
    has_while: bool
    handles_errors: bool  # with `except`, `finally` or a context manager of its own
    compared: frozenset[Operand]  # with `is`. None is left out, since nothing stands in for it
    names: frozenset[str]  # of globals and attributes, even in a string such as "{0.dims}"
    assigned: frozenset[str]  # globals


@functools.lru_cache(1024)
def facts_of(code: types.CodeType) -> BytecodeFacts:
    """Those of the code, and of any that is nested in it."""
    instructions = list(dis.get_instructions(code))
    pairs = set(itertools.pairwise(instruction.opname for instruction in instructions))
    comparisons = [at for at, each in enumerate(instructions) if each.opname == "IS_OP"]
    fields = (name for text in code.co_consts if type(text) is str for name in re.findall(r"\{\w*\.(\w+)", text))
    # ``case Point(x=0)`` reads `x` as `getattr` would, by a name that is among the constants.
    patterns = [before.argval for before, each in itertools.pairwise(instructions) if each.opname == "MATCH_CLASS"]
    matched = [name for keywords in filter(None, patterns) for name in ("getattr", *keywords)]
    nested = [facts_of(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)]
    handles = code.co_name == "__exit__" or any(a == "PUSH_EXC_INFO" and b != "WITH_EXCEPT_START" for a, b in pairs)
    compared = (_operand(instructions, at) for at in comparisons if not _is_with_singleton(instructions, at))
    return BytecodeFacts(
        bool(patterns) or any(each.matches_classes for each in nested),
        _has_while(instructions) or any(each.has_while for each in nested),
        handles or any(each.handles_errors for each in nested),
        frozenset(compared).union(*(each.compared for each in nested)),
        frozenset(code.co_names).union(fields, matched, *(each.names for each in nested)),
        frozenset(x.argval for x in instructions if x.opname == "STORE_GLOBAL").union(*(x.assigned for x in nested)),
    )


def _has_while(instructions: list[dis.Instruction]) -> bool:
    """It is the one loop that jumps back to something else than the next item of an iterator."""
    names = {each.offset: each.opname for each in instructions}
    starts = {at for at, name in names.items() if name == "FOR_ITER"}
    starts |= {at - 2 for at in starts if names.get(at - 2) == "EXTENDED_ARG"}
    is_back = (each for each in instructions if "JUMP_BACKWARD" in each.opname and "NO_INTERRUPT" not in each.opname)
    return any(each.argval not in starts for each in is_back)


def _is_with_singleton(instructions: list[dis.Instruction], at: int) -> bool:
    """Since 3.14, ``all(x for ...)`` first tests whether `all` is the builtin. Either answer gives the same result."""
    before = instructions[at - 1]
    if instructions[at].is_jump_target or before.opname not in ("LOAD_CONST", "LOAD_COMMON_CONSTANT"):
        return False
    return before.argrepr in ("None", "Ellipsis", "tuple", "list", "set") or before.argrepr.startswith("<")


def _operand(instructions: list[dis.Instruction], at: int) -> Operand:
    names: Operand = ()
    while not instructions[at].is_jump_target:
        each = instructions[at := at - 1]
        if each.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            return each.opname, each.argval, *names
        if each.opname != "LOAD_ATTR":
            break
        names = each.argval, *names
    return ()
