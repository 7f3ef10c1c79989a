"""NumPy's functions on tracers. Importing a module registers what it implements."""

from stridewise.frontends.numpy.dispatch import call_numpy
from stridewise.frontends.numpy.functions import (  # noqa: F401
    arranging,
    attributes,
    composites,
    creation,
    editing,
    einsum,
    extracted,
    hosted,
    indexing,
    pointwise,
    products,
    ranges,
    reductions,
    retyping,
    scipy,
    searching,
    selection,
    shapes,
    statistics,
)
from stridewise.frontends.numpy.functions.pointwise import call_ufunc

__all__ = ["call_numpy", "call_ufunc"]
