"""NumPy's functions on tracers. Importing a module registers what it implements."""

from stridewise.frontends.numpy.dispatch import call_numpy
from stridewise.frontends.numpy.functions import (  # noqa: F401
    arithmetic,
    arranging,
    attributes,
    composites,
    creation,
    editing,
    einsum,
    grouping,
    hosted,
    indexing,
    linalg,
    masks,
    maths,
    pointwise,
    products,
    ranges,
    reductions,
    retyping,
    scipy,
    searching,
    shapes,
    statistics,
)
from stridewise.frontends.numpy.functions.pointwise import call_ufunc
from stridewise.frontends.numpy.operands import size_of

__all__ = ["call_numpy", "call_ufunc", "size_of"]
