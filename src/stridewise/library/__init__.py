"""What NumPy has no word for. Each works inside and outside `jit`."""
