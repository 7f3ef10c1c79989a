"""A GPU in NumPy: it runs real PTX, and is far stricter than the hardware."""


class Fault(AssertionError):
    """A kernel, or a call of the driver, did something that is wrong or that the simulator does not know."""
