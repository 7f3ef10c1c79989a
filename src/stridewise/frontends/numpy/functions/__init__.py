"""NumPy's functions on tracers. Importing a module registers what it implements."""

from stridewise.frontends.numpy.functions import (
    arranging,
    composites,
    creation,
    einsum,
    hosted,
    indexing,
    pointwise,
    products,
    ranges,
    reductions,
    shapes,
)

__all__ = [
    "arranging",
    "composites",
    "creation",
    "einsum",
    "hosted",
    "indexing",
    "pointwise",
    "products",
    "ranges",
    "reductions",
    "shapes",
]
