"""A benchmark workload, and the data that workloads are given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # whatever a contender passes


@dataclass(frozen=True)
class Workload:
    """A plain NumPy function that names only `np`, so that one source runs on every contender."""

    group: str
    function: Callable[..., Any]
    inputs: Callable[[], tuple[Any, ...]]
    numexpr: str | None = None  # the same maths, over the function's argument names
    rtol: float = 1e-4  # of the largest magnitude in each result


def normal(*shape: int, dtype: Any = np.float32, scale: float = 1.0) -> Any:
    return (np.random.default_rng(shape).standard_normal(shape) * scale).astype(dtype)


def integers(*shape: int, dtype: Any) -> Any:
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def several(count: int, *shape: int, dtype: Any = np.float32) -> tuple[Any, ...]:
    return tuple(array.copy() for array in normal(count, *shape, dtype=dtype))
