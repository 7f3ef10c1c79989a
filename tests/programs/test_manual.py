"""The table of functions in docs/jit.md comes from the code. Run this file to write it again."""

import inspect
from collections import defaultdict
from pathlib import Path

import numpy as np

from stridewise.frontends.numpy.trace import IMPLEMENTATIONS, public_name

PAGE = Path(__file__).parents[2] / "docs/jit.md"
MARK = "writes the rest of this page -->\n"
TITLES = {
    "New arrays": ["creation", "ranges"],
    "Views and joins": ["shapes", "retyping", "attributes"],
    "Rearranging": ["arranging", "editing"],
    "Indexing": ["indexing"],
    "Shapes from values": ["masks", "grouping"],
    "Element by element, and running folds": ["pointwise", "composites"],
    "Reductions": ["reductions", "statistics"],
    "Searches and short convolutions": ["searching"],
    "Products": ["products", "einsum"],
    "Small matrices; larger ones run in NumPy": ["linalg"],
    "Other libraries": ["maths", "scipy"],
    "In NumPy, between kernels": ["hosted"],
}


def name_of(original):
    if isinstance(original, str):
        return original if "." in original else f".{original}"
    if getattr(original, "__objclass__", None) is np.ufunc:
        return original.__qualname__
    grids = {np.mgrid: "np.mgrid", np.ogrid: "np.ogrid"}
    return grids.get(original) or public_name(original)


def table():
    names = defaultdict(set)
    for original, implementation in IMPLEMENTATIONS.items():
        function = inspect.unwrap(implementation)
        module = getattr(function, "func", function).__module__
        if ".functions." in module and not name_of(original).startswith(".__"):
            names[module.rpartition(".")[2]].add(name_of(original))
    rows = {
        title: sorted(name for module in modules for name in names.pop(module)) for title, modules in TITLES.items()
    }
    assert not names, "these modules need a title"
    lines = [f"| {title} | {', '.join(f'`{name}`' for name in row)} |" for title, row in rows.items()]
    return "\n".join(["", "| Kind | Functions |", "|---|---|", *lines, ""])


def test_the_table_of_functions_is_current():
    assert PAGE.read_text(encoding="utf-8").partition(MARK)[2] == table()


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + table(), encoding="utf-8")
