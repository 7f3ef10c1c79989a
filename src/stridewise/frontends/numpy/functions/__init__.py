"""NumPy's functions on tracers. Importing a module registers what it implements."""

from stridewise.frontends.numpy.functions import creation, indexing, pointwise, products, reductions, shapes

__all__ = ["creation", "indexing", "pointwise", "products", "reductions", "shapes"]
