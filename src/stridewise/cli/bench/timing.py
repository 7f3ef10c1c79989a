"""The one way that every benchmark times a call."""

import time
from collections.abc import Callable


def seconds_per_call(run: Callable[[], object], budget: float) -> float:
    """The lower quartile of the calls that fit the budget, three at least."""
    samples: list[float] = []
    deadline = time.perf_counter() + budget
    while len(samples) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        samples.append(time.perf_counter() - start)
    return sorted(samples)[len(samples) // 4]
