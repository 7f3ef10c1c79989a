"""Test any kernel on awkward layouts. Hypothesis is imported only when a strategy is made."""

from stridewise.testing.check import check_layouts
from stridewise.testing.placing import LAYOUTS, Placed, every_layout, place
from stridewise.testing.strategies import layouts, tail_sizes

__all__ = ["LAYOUTS", "Placed", "check_layouts", "every_layout", "layouts", "place", "tail_sizes"]
