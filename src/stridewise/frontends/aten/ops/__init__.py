"""A few lines for each op, in files by family. Importing a file puts its ops in the table."""

from stridewise.frontends.aten.ops import creation, indexing, pointwise, products, reductions, views, windows

__all__ = ["creation", "indexing", "pointwise", "products", "reductions", "views", "windows"]
