"""What needs no shadow: values, and classes with no code or state of their own. Guards keep each as it was."""

from __future__ import annotations

import enum
import functools
import sys
import types
from collections import namedtuple
from collections.abc import Iterator
from typing import Any

import numpy as np

from stridewise.frontends.numpy.numbers import Number, is_scalar
from stridewise.frontends.numpy.trace import current
from stridewise.graph.sources import Attribute, Call, Equals, Guard, HasLength, HasType, Is, Item, Known, Source

FIELD = type(namedtuple("Pair", "first").first)  # type: ignore[attr-defined]
ABSENT = b"stridewise: absent"  # given to a piece, or handed back, for a variable that is to be left as it is
REAL_CLASS = "_stands_for_"
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_GENERATED = "__new__", "annotate", "__annotate__"  # the functions that Python gives a named tuple
_CODE = types.FunctionType, property, classmethod, staticmethod, functools.cached_property, enum.property


def is_a_value(real: Any) -> bool:
    """Whether it can't change, and holds nothing that can."""
    cls = type(real)
    if cls in (tuple, frozenset):
        return all(map(is_a_value, real))
    if issubclass(cls, np.dtype):
        return real.metadata is None
    return real is None or cls in (str, bytes, range) or (is_scalar(real) and cls is not Number) or is_plain_enum(real)


def is_a_key(real: Any) -> bool:
    """Whether it is a value, or else a class or a module, which is equal only to itself."""
    if type(real) is tuple:
        return all(map(is_a_key, real))
    cls: Any = type(real)
    return is_a_value(real) or (issubclass(cls, type | types.ModuleType) and cls.__eq__ is object.__eq__)


def guards_of_value(real: Any, source: Source) -> list[Guard]:
    """Equality is not enough: 1 == 1.0, ``range(0) == range(5, 5)``, and it ignores a dtype's metadata."""
    guards: list[Guard] = [HasType(source, type(real)), Equals(source, real)]
    if isinstance(real, np.dtype):
        guards.append(Is(Attribute(source, "metadata", label=f"{source}.metadata"), None))
    if type(real) is range:
        guards.append(Equals(Call(repr, (source,), label=f"repr({source})"), repr(real)))
    return guards


def guard_keys(real: Any, source: Source) -> None:
    """Of a dict or a set, in their order."""
    listed = tuple if set(map(type, real)) == {str} else _spelled_out
    current().guards.log.append(Equals(Call(listed, (source,), label=f"the keys of {source}"), listed(real)))
    if not is_a_value(tuple(real)):  # two classes may have one name
        current().guards.log.append(Equals(Call(tuple, (source,), label=f"the keys of {source}"), tuple(real)))
    guard_members(tuple(real))


def _spelled_out(keys: Any) -> str:
    return repr(tuple(keys))


def contents(cell: types.CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


# Classes


def is_immutable(cls: type) -> bool:
    return bool(cls.__flags__ & _IMMUTABLE_TYPE)


def _own_classes(cls: type) -> list[type]:
    """Those among its bases that a program may change. The standard library's are taken to stay as they are."""

    def is_standard(base: type) -> bool:
        module = str(base.__module__)
        exported = getattr(sys.modules.get(module), base.__name__, None) is base
        return exported and module != "__main__" and module.partition(".")[0] in sys.stdlib_module_names

    return [base for base in cls.__mro__ if not is_immutable(base) and not is_standard(base)]


def _is_reserved(name: str) -> bool:
    """Such as `__doc__`, an enum's `_value_` or a named tuple's `_fields`."""
    return name[:1] == name[-1:] == "_" or name in ("_fields", "_field_defaults", "_make", "_replace", "_asdict")


def _constants(cls: type) -> Iterator[tuple[type, str, Any]]:
    """All that its author put in a class, but for fields and members."""
    for base in _own_classes(cls):
        for name, member in vars(base).items():
            is_member = type(member) is FIELD or name in getattr(cls, "_member_map_", ())
            if not is_member and not _is_reserved(name):
                yield base, name, member


def is_plain(cls: type) -> bool:
    """Whether it has no code, and no attribute that can change unseen. Then traced code may hold the real class."""
    members = (getattr(x, "__func__", x) for base in _own_classes(cls) for x in vars(base).values())
    for member in members:
        if isinstance(member, _CODE) and getattr(member, "__module__", "") not in ("collections", "enum"):  # noqa: SIM102
            if not (issubclass(cls, tuple) and getattr(member, "__name__", "") in _GENERATED):
                return False
    return all(type(member) is not cls and is_a_value(member) for *_, member in _constants(cls))


def is_plain_namedtuple(cls: Any) -> bool:
    if cls.__bases__ != (tuple,) or not hasattr(cls, "_fields"):
        return False
    return is_plain(cls) and is_a_value(getattr(cls.__new__, "__defaults__", None))


def is_plain_enum(real: Any) -> bool:
    if not issubclass(type(real), enum.Enum):
        return False
    if type(real) is np._CopyMode:  # which the array API's helpers pass to `np.array`
        return True
    return is_plain(type(real)) and all(map(_is_reserved, vars(real))) and is_a_value(real.value)


def guard_class(cls: type) -> None:
    """That it has the same bases and names. To lack a `__bool__` or an `__init__` is behaviour too."""
    trace = current()
    if (guard_class, id(cls)) in trace.memo or not (bases := _own_classes(cls)):
        return
    trace.memo[guard_class, id(cls)] = cls
    trace.guards.log.append(Is(Attribute(Known(cls), "__mro__", label=f"{cls.__name__}.__mro__"), cls.__mro__))
    for base in bases:
        names = Call(tuple, (Known(vars(base)),), label=f"the names in {base.__name__}")
        trace.guards.log.append(Equals(names, tuple(vars(base))))


def guard_plain(cls: Any) -> None:
    """For a class that traced code holds, and so reads unseen."""
    trace = current()
    if (guard_plain, id(cls)) in trace.memo:
        return
    trace.memo[guard_plain, id(cls)] = cls
    guard_class(cls)
    for base, name, member in _constants(cls):
        trace.guards.log.append(Is(Item(Known(vars(base)), name, label=f"{base.__name__}.{name}"), member))
    if issubclass(cls, tuple) and type(new := cls.__new__) is types.FunctionType:
        defaults = Attribute(Attribute(Known(cls), "__new__"), "__defaults__", label=f"the defaults of {cls.__name__}")
        trace.guards.log.append(Is(defaults, new.__defaults__))


def guard_members(value: Any) -> None:
    """That the members of enums in a value stay plain."""
    if type(value) in (tuple, frozenset):
        for item in value:
            guard_members(item)
    elif isinstance(value, enum.Enum) and type(value) is not np._CopyMode:
        guard_plain(type(value))
        current().guards.log.append(HasLength(Known(vars(value), label=f"vars({value})"), len(vars(value))))
