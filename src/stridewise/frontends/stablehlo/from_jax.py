"""How a function from `jax.export` is called, and the flatbuffer that its `serialize()` writes. JAX is not needed."""

from __future__ import annotations

import importlib
import json
import struct
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stridewise.frontends.stablehlo.bytecode import Cursor
from stridewise.frontends.stablehlo.calling import Tree, bind
from stridewise.frontends.stablehlo.syntax import MOST_NESTING, Module, ModuleError, Offset

MOST_NODES = 200_000  # of a pytree. JAX numbers the leaves in 16 bits
# The places of the fields that we read, in the schema's tables Exported and PyTreeDef.
_IN_TREE, _OUT_TREE, _PLATFORMS, _MODULE, _KEPT = 2, 4, 9, 13, 15
_KIND, _CHILDREN, _KEYS, _CLASS, _CLASS_DATA = range(5)
_KINDS: tuple[Any, ...] = "leaf", "none", "tuple", "list", "dict", "custom"


def _raw(x: Any) -> Any:
    """A module takes a typed random key as its uint32 words."""
    jax = sys.modules.get("jax")
    if jax and isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(x)
    return x


class Convention:
    """How the arguments and results of an exported function map to those of its module."""

    def __init__(self, in_tree: Tree, out_tree: Tree, kept: Sequence[int], platforms: Sequence[str]) -> None:
        self._in_tree, self._out_tree = in_tree, out_tree
        self._kept = tuple(kept)  # an argument that is never used may be left out
        chosen = platforms.index("cpu") if "cpu" in platforms else 0
        self._platform = [np.array(chosen, np.int32)] if len(platforms) > 1 else []

    @property
    def hidden(self) -> int:
        """How many of the module's first arguments are not the caller's to give."""
        return len(self._platform)

    @property
    def leaves(self) -> int:
        """Of the function's arguments, with those that it never uses."""
        return self._in_tree.num_leaves

    def checked(self, module: Module) -> Module:
        main = module.functions[module.entry]
        counts = self.hidden + len(self._kept), self._out_tree.num_leaves
        in_order = list(self._kept) == sorted(set(self._kept) & set(range(self.leaves)))
        is_a_call = len(self._in_tree.children()) == 2
        if counts != (len(main.arguments), len(main.returned)) or not in_order or not is_a_call:
            raise ModuleError("the pytrees of the export do not fit its module, which may have effects", main.at)
        return module

    def arguments(self, names: Sequence[str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """As the function was called, or as its leaves in order, or with the last of them by name."""
        try:
            leaves = self._in_tree.flatten_up_to((args, kwargs))
        except ValueError as error:
            leaves = list(args) if len(args) == self.leaves and not kwargs else self._first(args, error)
        given = [leaves[i] for i in self._kept if i < len(leaves)]
        if len(leaves) < self.leaves:
            given = bind(names, given, kwargs, spare=self.leaves - len(self._kept))
        return [*self._platform, *map(_raw, given)]

    def _first(self, args: tuple[Any, ...], error: ValueError) -> list[Any]:
        """The leaves of the arguments that are given by place, when others remain."""
        trees = self._in_tree.children()[0].children()
        try:
            leaves = [leaf for tree, x in zip(trees, args) for leaf in tree.flatten_up_to(x)]
            if len(args) <= len(trees) and len(leaves) < self.leaves:
                return leaves
        except ValueError:
            pass
        raise ModuleError(f"the arguments must have the structure {self._in_tree}: {error}") from None

    def results(self, flat: Any) -> Any:
        return self._out_tree.unflatten(flat if isinstance(flat, tuple) else [flat])


def is_serialized(data: memoryview) -> bool:
    """The file has no magic number. It starts with where its first table is, which is never far."""
    return len(data) > 8 and data[0] % 4 == 0 < data[0] and data[1:4] == bytes(3)


def of_file(data: memoryview, file: str) -> tuple[Cursor, Convention]:
    try:
        flatbuffers = importlib.import_module("flatbuffers")
    except ImportError:
        need = "which needs the flatbuffers package: install it, or stridewise's extra `export`"
        raise ModuleError(f"{file} is from jax.export's serialize(), {need}") from None
    reader = _Reader(flatbuffers.table.Table(data, data[0]), file)
    try:
        return reader.exported()
    except (struct.error, TypeError, ValueError, RecursionError) as error:  # flatbuffers checks nothing itself
        cause = "it points outside the file" if isinstance(error, struct.error | TypeError) else error
        at = file, Offset(reader.table.Pos)
        raise ModuleError(f"this is not a whole file from jax.export's serialize(): {cause}", at) from None


@dataclass
class _Reader:
    """`table` moves about the file, so it is left where anything goes wrong."""

    table: Any
    file: str
    nodes: int = 0

    def exported(self) -> tuple[Cursor, Convention]:
        root = self.table.Pos
        trees = [self._tree(self.table.Indirect(root + self._field(root, each)), 0) for each in (_IN_TREE, _OUT_TREE)]
        kept = np.frombuffer(self._bytes(root, _KEPT, 2), "<u2").tolist()
        module = self._vector(root, _MODULE, 1)
        convention = Convention(trees[0], trees[1], kept, self._strings(root, _PLATFORMS))
        return Cursor(self.table.Bytes, self.file, module.start, module.stop), convention

    def _field(self, table: int, number: int) -> int:
        """How far into the table it lies; 0 if it is absent."""
        self.table.Pos = table
        return int(self.table.Offset(4 + 2 * number))

    def _vector(self, table: int, number: int, size: int) -> range:
        """Where each of its items starts."""
        if not (field := self._field(table, number)):
            return range(0)
        start, count = self.table.Vector(field), self.table.VectorLen(field)
        if start + count * size > len(self.table.Bytes):
            raise ValueError(f"it is cut short within {count} items")
        return range(start, start + count * size, size)

    def _bytes(self, table: int, number: int, size: int = 1) -> bytes:
        places = self._vector(table, number, size)
        return bytes(self.table.Bytes[places.start : places.stop])

    def _strings(self, table: int, number: int) -> list[str]:
        return [self._counted(self.table.String(place)).decode() for place in self._vector(table, number, 4)]

    def _counted(self, data: bytes) -> bytes:
        """Tables can share their parts, so a small file can spell a huge tree."""
        self.nodes += 1 + len(data) // 256
        if self.nodes > MOST_NODES:
            raise ValueError(f"its pytrees have more than {MOST_NODES:,} nodes and keys")
        return data

    def _tree(self, table: int, depth: int) -> Tree:
        code = self.table.Bytes[table + field : table + field + 1] if (field := self._field(table, _KIND)) else b"\0"
        if depth > MOST_NESTING or not code or code[0] >= len(_KINDS):
            raise ValueError(f"a pytree has an unknown kind of node, or is nested more than {MOST_NESTING} deep")
        kind, keys, described = _KINDS[code[0]], self._strings(table, _KEYS), self._bytes(table, _CLASS_DATA)
        self._counted(described)
        items = tuple(self._tree(self.table.Indirect(place), depth + 1) for place in self._vector(table, _CHILDREN, 4))
        if kind == "custom":
            keys = _fields(described, len(items))
            kind = "ordered" if self._counted(self._bytes(table, _CLASS)) == b"collections.OrderedDict" else kind
        if len(keys) != len(items) * (kind in ("dict", "ordered") or bool(keys)) or (items and kind in _KINDS[:2]):
            raise ValueError(f"a pytree's {kind} can't have {len(items)} children and {len(keys)} keys")
        return Tree(kind, items, tuple(keys))


def _fields(described: bytes, count: int) -> list[str]:
    """JAX describes a named tuple or an OrderedDict by its keys, in JSON. Other classes write what they like."""
    try:
        keys = json.loads(described)
    except ValueError:
        return []
    return keys if isinstance(keys, list) and len(keys) == count and all(type(key) is str for key in keys) else []
