"""Kernels made of outer loops round a sequence of inner passes: everything but matrix products."""
