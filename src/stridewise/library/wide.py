"""Exact sums and post-ops on integers that may pass 64 bits, for which there is no wider type to work in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stridewise.layout.dtypes import F64, I64, DType
from stridewise.library.post_ops import BINARY
from stridewise.library.reorder import saturated

_NEAR = 2.0**62  # far more than the error of an estimate, and far less than a wrap


@dataclass(frozen=True)
class Wide:
    """Integers as their low 64 bits, and a float64 estimate that tells whether those have wrapped."""

    low: Any
    estimate: Any

    @staticmethod
    def of(x: Any) -> Wide:
        return Wide(x.astype(I64), x.astype(F64))

    def __getitem__(self, key: Any) -> Wide:
        return Wide(self.low[key], self.estimate[key])

    def __add__(self, other: Wide) -> Wide:
        return Wide(self.low + other.low, self.estimate + other.estimate)

    def __sub__(self, other: Wide) -> Wide:
        return Wide(self.low - other.low, self.estimate - other.estimate)

    def __mul__(self, other: Wide) -> Wide:
        return Wide(self.low * other.low, self.rounded() * other.rounded())

    def rounded(self) -> Any:
        """As float64, with the right sign even where the estimate has cancelled."""
        return np.where(np.abs(self.estimate) < _NEAR, self.low.astype(F64), self.estimate)

    def saturated(self, dtype: DType) -> Any:
        nearest = saturated(self.rounded(), dtype)
        if dtype.kind not in "iu" or dtype.itemsize < 8:
            return nearest
        exact = self.low.astype(dtype)
        end = np.where(nearest > 0, dtype.type(np.iinfo(dtype).max), dtype.type(np.iinfo(dtype).min))
        return np.where(np.abs(exact.astype(F64) - self.estimate) < _NEAR, exact, end)


def _where(condition: Any, x: Wide, y: Wide) -> Wide:
    return Wide(np.where(condition, x.low, y.low), np.where(condition, x.estimate, y.estimate))


def _comparison(compare: Callable[..., Any]) -> Callable[..., Wide]:
    return lambda x, y: Wide.of(compare((x - y).rounded(), 0))


EXACT: dict[str, Callable[..., Wide]] = {
    "abs": lambda x: _where(x.rounded() < 0, Wide(-x.low, -x.estimate), x),
    "relu": lambda x: _where(x.rounded() < 0, Wide(0, 0.0), x),
    "round": lambda x: x,
    "square": lambda x: x * x,
    "sum": lambda x, scale, zero, old: x + (old - zero) * scale,
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "min": lambda x, y: _where((x - y).rounded() < 0, x, y),
    "max": lambda x, y: _where((x - y).rounded() < 0, y, x),
    "prelu": lambda x, slope: _where(x.rounded() < 0, x * slope, x),
    "select": lambda x, other, condition: _where(condition.low != 0, x, other),
    **{name: _comparison(BINARY[name]) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}
