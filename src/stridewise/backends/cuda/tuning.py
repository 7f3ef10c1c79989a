"""Sizes that follow from the shape of a GPU, and that several passes must agree on. None has been tuned on one."""

from stridewise.codegen import ops
from stridewise.loopir.kernel import SHORT, Apply, Kernel
from stridewise.planner.device import Tuning
from stridewise.symbolic.guards import Condition, Guards
from stridewise.symbolic.sizes import Size
from stridewise.symbolic.varying import typical

WIDEST = 16  # bytes that a thread loads or stores at once
BLOCKS = 1024  # that fill a large GPU: eight for each of its multiprocessors
TASK = 4096  # elements that are worth a block of their own
MOST_CODE = 640  # the cost of all of a thread's lanes, beyond which they only add registers and compile time

TUNING = Tuning(
    round_trip=64,  # a GPU does more arithmetic than a CPU in the time of a load
    cheap=12,
    task=TASK,
    few_rows=128,
    few_columns=1 << 15,
    kept_row=11 << 10,  # float32 elements that fit in shared memory
    kept_column=1408,  # the same, for the eight columns of a sector side by side
    cached=1 << 62,  # whole sectors are read as fast in any order
)


def most_lanes(kernel: Kernel, itemsize: int) -> int:
    """A power of two: as many elements as one load brings, but fewer in a long kernel."""
    applied = [term for term in kernel.terms if isinstance(term, Apply)]
    cost = len(kernel.terms) + sum(ops.cost(term.op, kernel.terms[term.args[0]].dtype) for term in applied)
    return min(WIDEST // itemsize, 1 << max(MOST_CODE // cost, 1).bit_length() - 1)


def is_dense(stride: Size, itemsize: int) -> bool:
    """Whether neighbours along a loop share sectors. Such small steps are part of a layout's class."""
    return isinstance(stride, int) and 0 < abs(stride) <= SHORT * itemsize


def likely(guards: Guards, condition: Condition) -> bool:
    """For a question that affects speed alone. A size that changes as a loop runs is taken at its typical value."""
    return guards.decide(Condition(typical(guards.resolve(condition.size)), condition.relation))
