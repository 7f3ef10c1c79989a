"""NumPy's functions on tracers. Importing a module registers what it implements."""

from stridewise.frontends.numpy.functions import creation, einsum, indexing, pointwise, products, reductions, shapes

__all__ = ["creation", "einsum", "indexing", "pointwise", "products", "reductions", "shapes"]
