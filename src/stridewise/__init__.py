"""A tensor compiler for NumPy: fused, vectorised, threaded native code on arrays of any layout."""

from stridewise.errors import Error, FallbackWarning

__all__ = ["Error", "FallbackWarning"]
