"""NumPy's functions on tracers. Importing a module registers what it implements."""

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
    selection,
    shapes,
    statistics,
)
