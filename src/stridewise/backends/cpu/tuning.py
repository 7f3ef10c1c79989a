"""Sizes that follow from a core's caches and from the price of a task, and that several passes must agree on."""

from stridewise.planner.device import Tuning

LONG = 1 << 15  # elements that are worth a task of their own, or a kernel that is specialised for them
NARROW = 40  # iterations of a loop that are too few to fill vectors well
LAG = 256  # bytes by which a prefetch trails the reads, if rows whole pages apart would put both in one cache set
KEPT_ROW = 240_000  # the longest whose float32 terms go from one pass to the next in a thread's 1 MB of scratch
KEPT_COLUMN = 1280  # the same, for a tile of columns

TUNING = Tuning(
    round_trip=24,
    cheap=6,
    task=LONG,
    few_rows=32,
    few_columns=1 << 15,
    kept_row=KEPT_ROW,
    kept_column=KEPT_COLUMN,
    cached=1 << 21,  # 8 MB of float32, in the last-level cache
    short_run=128,
)
