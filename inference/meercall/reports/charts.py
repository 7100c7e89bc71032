"""The data and the axis layout of charts.

The templates draw charts as SVG, because the base install has no plotting library.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

AXIS_LIMIT_MANTISSAS = (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10)  # half of each is also a round number
# An axis extends to cover intervals only up to this multiple of the largest value, so that very
# wide intervals do not flatten the bars.
MAX_INTERVAL_RATIO = 2
# In SVG units: the width of a digit of the 12-unit font in wide typefaces, and the space required
# between two axis labels.
CHARACTER_WIDTH, MIN_LABEL_GAP = 8, 16


class ChartBar(NamedTuple):
    """One bar of a chart.

    Attributes:
        name: The label on the category axis.
        value: The length of the bar. None means that there is no effort.
        low: The lower bound of the confidence interval, if there is one.
        high: Its upper bound.
    """

    name: str
    value: float | None
    low: float | None = None
    high: float | None = None


def compute_axis_limit(bars: Sequence[ChartBar]) -> float:
    """Return a round axis limit that covers the values, and intervals that are not too wide."""
    max_value = max((bar.value or 0 for bar in bars), default=0)
    max_high = max((bar.high or 0 for bar in bars), default=0)
    if max_value:
        max_high = min(max_high, MAX_INTERVAL_RATIO * max_value)
    min_limit = max(max_value, max_high) or 1
    magnitude = 10 ** math.floor(math.log10(min_limit))
    limits = (magnitude * mantissa for mantissa in AXIS_LIMIT_MANTISSAS)
    return next(limit for limit in limits if limit >= min_limit)


def compute_label_step(bars: Sequence[ChartBar], slot_width: float) -> int:
    """Return the smallest n for which a label under every n-th bar does not touch the next label.

    Args:
        bars: The bars, whose names are the labels.
        slot_width: The distance between the centres of adjacent bars, in SVG units.
    """
    label_width = CHARACTER_WIDTH * max(len(bar.name) for bar in bars)
    return math.ceil((label_width + MIN_LABEL_GAP) / slot_width)
