"""One small function for each op, in files by family. Importing a file puts its ops in the table."""

from stridewise.frontends.stablehlo.ops import (
    checks,
    control,
    conversion,
    elementwise,
    indexing,
    lapack,
    linear_algebra,
    normalization,
    products,
    random,
    reductions,
    shapes,
    sorting,
    special,
    upstream,
)
from stridewise.frontends.stablehlo.site import RULES

__all__ = [
    "RULES",
    "checks",
    "control",
    "conversion",
    "elementwise",
    "indexing",
    "lapack",
    "linear_algebra",
    "normalization",
    "products",
    "random",
    "reductions",
    "shapes",
    "sorting",
    "special",
    "upstream",
]
