"""Matching the arguments of a call with those of a module: by place, by name, or by the pytrees that JAX recorded."""

from __future__ import annotations

import re
from collections import OrderedDict, namedtuple
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

from stridewise.frontends.stablehlo.syntax import ModuleError
from stridewise.frontends.stablehlo.types import TupleType, Type

MOST_LISTED = 8  # names in a message


class Input(NamedTuple):
    """An argument of a module. A dynamic size is None. A tuple has a tuple of dtypes, and one of shapes."""

    name: str
    dtype: Any
    shape: tuple[Any, ...]

    @staticmethod
    def of(name: str, declared: Type) -> Input:
        if not isinstance(declared, TupleType):
            return Input(name, declared.element.stored, declared.shape)
        items = [Input.of(name, item) for item in declared.items]
        return Input(name, tuple(item.dtype for item in items), tuple(item.shape for item in items))


def dotted(name: str) -> str:
    """JAX's ``params['layers'][0].w`` is a checkpoint's ``params.layers.0.w``."""
    return ".".join(re.findall(r"[^\[\]'\"./]+", name))


def bind(names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any], spare: int = 0) -> list[Any]:
    """A value for each name. `spare` keywords may match none, for the arguments that an exporter dropped."""
    known = {dotted(name): name for name in names} | {name: name for name in names}
    bound, unused = dict(zip(names, args)), [f"argument {i}" for i in range(len(names), len(args))]
    for key, value in (leaf for pair in kwargs.items() for leaf in _named_leaves(*pair, known)):
        if (name := known.get(key) or known.get(dotted(key))) is None:
            unused.append(key)
        elif name in bound:
            raise ModuleError(f"{name} is given twice")
        else:
            bound[name] = value
    missing = [name for name in names if name not in bound]
    if missing or len(unused) > spare:
        count = len(bound) + len(unused)
        takes = f"it takes {len(names)} argument{'s' * (len(names) != 1)}" + f", not {count}" * (count != len(names))
        faults = [_listed(each, what) for each, what in ((missing, "missing"), (unused, "unused")) if each]
        raise ModuleError(f"{takes}: {'; '.join(faults)}")
    return [bound[name] for name in names]


def _named_leaves(name: str, value: Any, known: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    """``params={"w": w}`` gives ``params['w']``."""
    if name in known or not isinstance(value, Mapping | list | tuple | None):
        yield name, value
        return
    fields = getattr(value, "_fields", None)
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value or ()):
        yield from _named_leaves(f"{name}.{fields[key]}" if fields else f"{name}[{key!r}]", item, known)


def _listed(names: Sequence[str], what: str) -> str:
    more = f" and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else ""
    return f"{', '.join(names[:MOST_LISTED])}{more} {'is' if len(names) == 1 else 'are'} {what}"


@dataclass(frozen=True)
class Tree:
    """The structure of a pytree, with as much of the interface of JAX's PyTreeDef as a call needs.

    A `custom` node is a class of the exporter's, which we lack. It is a named tuple if it has `keys`, or else a tuple.
    """

    kind: Literal["leaf", "none", "tuple", "list", "dict", "ordered", "custom"]
    items: tuple[Tree, ...] = ()
    keys: tuple[str, ...] = ()

    @cached_property
    def num_leaves(self) -> int:
        return 1 if self.kind == "leaf" else sum(item.num_leaves for item in self.items)

    def children(self) -> Sequence[Tree]:
        return self.items

    def __str__(self) -> str:
        return repr(self.unflatten([...] * self.num_leaves)).replace("Ellipsis", "*")

    def flatten_up_to(self, value: Any) -> list[Any]:
        if self.kind == "leaf":
            return [value]
        return [leaf for item, part in zip(self.items, self._parts(value)) for leaf in item.flatten_up_to(part)]

    def _parts(self, value: Any) -> Sequence[Any]:
        if isinstance(value, Mapping) and (self.keys or self.kind in ("dict", "ordered")):
            missing, unused = [k for k in self.keys if k not in value], value.keys() - set(self.keys)
            if missing or unused:
                raise ValueError(_listed(missing, "missing") if missing else _listed([*map(str, unused)], "unused"))
            return [value[key] for key in self.keys]
        if self.kind == "custom" and self.keys and all(hasattr(value, key) for key in self.keys):
            return [getattr(value, key) for key in self.keys]
        if self.kind in ("tuple", "list", "custom") and isinstance(value, tuple | list):
            if len(value) != len(self.items):
                raise ValueError(f"there are {len(value)} items where it has {len(self.items)}")
            return value
        if self.kind != "none" or value is not None:
            raise ValueError(f"there is a {type(value).__name__} where it has {self}")
        return ()

    def unflatten(self, leaves: Sequence[Any]) -> Any:
        return self._built(iter(leaves))

    def _built(self, leaves: Iterator[Any]) -> Any:
        parts = [item._built(leaves) for item in self.items]
        match self.kind:
            case "leaf" | "none":
                return next(leaves) if self.kind == "leaf" else None
            case "dict" | "ordered":
                return (dict if self.kind == "dict" else OrderedDict)(zip(self.keys, parts))
            case "list":
                return parts
        return _record(self.keys)(*parts) if self.keys else tuple(parts)


@cache
def _record(keys: tuple[str, ...]) -> Any:
    return namedtuple("Record", keys, rename=True)
