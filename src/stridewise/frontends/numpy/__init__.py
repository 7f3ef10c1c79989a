"""NumPy while tracing: what stands for arrays and scalars, and the library's functions on those."""
