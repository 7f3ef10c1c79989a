"""Kernels and statements, with no schedule in them."""
