"""NumPy's random generators. Every draw is made from the caller's own, in the program's order."""

from stridewise.frontends.numpy.random.generator import Random, is_generator, maker_for, method_of, with_loan

__all__ = ["Random", "is_generator", "maker_for", "method_of", "with_loan"]
